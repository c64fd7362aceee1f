import os
import shutil
from unittest.mock import Mock

import numpy as np
import pytest
import torch

from mfpipe.pipeline.backends import openvino_backend, openvino_cache
from mfpipe.pipeline.backends.compute import Compute
from mfpipe.pipeline.backends.execution import create_backend
from mfpipe.pipeline.base.progress import observe_progress

openvino = pytest.importorskip("openvino")

STATIC_SHAPE = (3, 64)
WEIGHT = np.random.default_rng(0).normal(size=(64, 64)).astype(np.float32)


class Product(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.from_numpy(WEIGHT))

    def forward(self, x):
        return (x @ self.weight,)


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("MFPIPE_CACHE", str(tmp_path))
    return tmp_path / "openvino"


def load_backend(build=Product):
    example = [np.zeros((2, 64), np.float32)]
    return create_backend(build, "product", example, (0,), Compute("cpu", "fp32"), [STATIC_SHAPE])


def assert_correct_outputs(backend):
    batches = [[np.ones(shape, np.float32)] for shape in (STATIC_SHAPE, (5, 64))]
    for (x,), (output,) in zip(batches, backend.run(batches), strict=True):
        np.testing.assert_allclose(output, x @ WEIGHT, atol=1e-4)


def test_only_first_load_converts_compiles_and_reports_progress(monkeypatch):
    events = []
    with observe_progress(events.append):
        assert_correct_outputs(load_backend())
        assert events[0].stage.startswith("Converting") and events[-1].fraction == 1
        events.clear()
        monkeypatch.setattr(openvino.Core, "compile_model", Mock(side_effect=AssertionError))
        load_backend(Mock(side_effect=AssertionError)).run([[np.ones(STATIC_SHAPE, np.float32)]])
    assert not events


def overwrite_middle(path):
    with path.open("r+b") as file:
        file.seek(path.stat().st_size // 2)
        file.write(bytes(64))


@pytest.mark.parametrize("pattern", ["model.bin", "model.xml", "*.blob"])
@pytest.mark.parametrize("damage", [overwrite_middle, lambda path: os.truncate(path, 100), os.remove])
def test_damaged_cache_file_is_rebuilt(pattern, damage, cache_directory):
    assert_correct_outputs(load_backend())
    (path,) = cache_directory.glob(f"*/{pattern}")
    damage(path)
    assert_correct_outputs(load_backend())
    assert openvino_cache.has_valid_checksum(path.parent)
    assert pattern != "*.blob" or openvino_cache.read_blob(path)


def test_entry_evicted_during_use_is_converted_again(cache_directory):
    backend = load_backend()
    shutil.rmtree(cache_directory)
    assert_correct_outputs(backend)


def test_run_succeeds_after_interrupted_run(monkeypatch):
    backend = load_backend()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(openvino_backend, "_wait_for_outputs", Mock(side_effect=KeyboardInterrupt))
        backend.run([[np.zeros(STATIC_SHAPE, np.float32)]] * 4)
    assert_correct_outputs(backend)


def create_entry(directory, age_days):
    directory.mkdir()
    (directory / "model.bin").write_bytes(bytes(100))
    timestamp = directory.stat().st_mtime - age_days * 24 * 3600
    os.utime(directory, (timestamp, timestamp))
    return directory


def test_evict_entries_removes_other_versions_unused_and_excess_entries(cache_directory, monkeypatch):
    entries = [create_entry(openvino_cache.get_entry_directory(str(age)), age) for age in (0, 1, 2, 100)]
    create_entry(cache_directory / "digest-0.1.0-2026.0.0", 0)
    openvino_cache.evict_entries(entries[0])
    assert set(cache_directory.iterdir()) == set(entries[:3])
    openvino_cache.mark_used(entries[2])
    monkeypatch.setattr(openvino_cache, "MAX_CACHE_BYTES", 250)
    openvino_cache.evict_entries(entries[0])
    assert set(cache_directory.iterdir()) == {entries[0], entries[2]}


def test_write_blob_deletes_nothing_outside_the_cache(tmp_path):
    entry, sibling = (create_entry(tmp_path / name, 100) for name in ("entry", "sibling"))
    openvino_cache.write_blob(entry / "0.blob", memoryview(b"compiled"))
    assert (sibling / "model.bin").exists()


def test_write_blob_limits_blob_count():
    entry = create_entry(openvino_cache.get_entry_directory("product"), 0)
    for index in range(10):
        openvino_cache.write_blob(entry / f"{index}.blob", memoryview(b"compiled"))
        os.utime(entry / f"{index}.blob", (index, index))
    assert sorted(path.stem for path in entry.glob("*.blob")) == list("456789")
