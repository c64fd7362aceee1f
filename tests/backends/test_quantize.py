import json
import shutil
from unittest.mock import Mock

import numpy as np
import pytest
import supervision as sv
from click.testing import CliRunner
from safetensors.numpy import load_file, save_file
from support.fakes import GREEN, RED, draw_blobs

from mfpipe.pipeline.annotations.reading import read_annotations
from mfpipe.pipeline.backends.compute import Compute
from mfpipe.pipeline.base.errors import InputError, UsageError
from mfpipe.pipeline.cli import main
from mfpipe.pipeline.evaluation.quantization_metrics import Agreement, compare_labels
from mfpipe.pipeline.models.manifest import load_manifest, write_manifest
from mfpipe.pipeline.models.registry import (
    CONFIGS,
    INT8_CALIBRATION,
    WEIGHTS,
    load_detector,
    load_recognizer,
    loads_in_int8,
    resolve_model_compute,
)
from mfpipe.pipeline.workflows import quantize as workflow

pytest.importorskip("openvino")


@pytest.fixture
def model_directory(tiny_model, tmp_path_factory, monkeypatch):
    monkeypatch.setattr(workflow, "MIN_VALIDATION_BOXES", 5)
    monkeypatch.setattr("mfpipe.pipeline.backends.int8._FLOAT_BLOCK_COUNT", 0)  # The tiny model has only one.
    copy = shutil.copytree(tiny_model("dino-yolo").directory, tmp_path_factory.mktemp("int8") / "model")
    # Without pretraining, the block's output is scaled to almost nothing.
    weights = {name: x + 0.1 if "gamma" in name else x for name, x in load_file(copy / WEIGHTS).items()}
    save_file(weights, copy / WEIGHTS)
    return copy


def detect_boxes(model, precision):
    image = draw_blobs([(10, 10, 42, 36, RED), (100, 60, 132, 86, GREEN)])
    return load_detector(model, Compute("cpu", precision)).detect([image], 0.01)[0]


def get_max_confidence(model, precision):
    return detect_boxes(model, precision).confidence.max()


def test_copy_that_agrees_with_fp32_defaults_to_int8(model_directory, tiny_boxes, tmp_path, monkeypatch):
    monkeypatch.setattr(
        "mfpipe.pipeline.evaluation.quantization_metrics.MAX_METRIC_LOSS", 0.1
    )  # There are few boxes.
    before, out = {path: path.read_bytes() for path in model_directory.iterdir()}, tmp_path / "int8"
    result = CliRunner().invoke(
        main, ["quantize", str(model_directory), "--gt", str(tiny_boxes), "--out", str(out)]
    )

    assert result.exit_code == 0 and "100.00% of labels equal" in result.output
    assert before == {path: path.read_bytes() for path in model_directory.iterdir()}
    assert json.loads((out / "model.json").read_text())["provenance"]["int8"]["matching_recall"][1] > 0.5
    fp32, int8 = get_max_confidence(model_directory, "fp32"), get_max_confidence(out, "int8")
    assert get_max_confidence(out, "fp32") == fp32 != int8 == pytest.approx(fp32, abs=0.03)
    assert detect_boxes(out, "auto") == detect_boxes(out, "int8") != detect_boxes(model_directory, "auto")

    (out / INT8_CALIBRATION).write_bytes(b"cut")
    with pytest.raises(InputError, match=r"int8\.safetensors: is damaged"):
        get_max_confidence(out, "int8")


def test_copy_that_disagrees_with_fp32_defaults_to_floats(model_directory, tiny_boxes, tmp_path, monkeypatch):
    monkeypatch.setattr("mfpipe.pipeline.evaluation.quantization_metrics.MIN_EQUAL_LABEL_FRACTION", 1.01)
    assert not workflow.quantize(model_directory, tiny_boxes, out=tmp_path / "int8").is_acceptable
    assert detect_boxes(tmp_path / "int8", "auto") == detect_boxes(model_directory, "auto")


@pytest.mark.parametrize("architecture", ["yolo", "dino-yolo"])
def test_int8_is_refused_where_a_detector_lacks_it(tiny_model, architecture):
    with pytest.raises(InputError, match="has no int8 form"):
        get_max_confidence(tiny_model(architecture).directory, "int8")


def test_quantize_rejects_invalid_input(model_directory, tiny_model, tiny_boxes, tmp_path, monkeypatch):
    with pytest.raises(InputError, match="exists already"):
        workflow.quantize(model_directory, tiny_boxes, out=tmp_path)
    with pytest.raises(UsageError, match="no int8 form"):
        workflow.quantize(tiny_model("yolo").directory, tiny_boxes, out=tmp_path / "int8")
    with pytest.raises(UsageError, match="none of the recordings"):
        workflow.quantize("starter", tiny_boxes, out=tmp_path / "int8")
    with pytest.raises(UsageError, match="tsvt recognizer has no int8 form"):
        workflow.quantize(tiny_model("tsvt").directory, tiny_boxes, out=tmp_path / "int8")
    monkeypatch.setattr(workflow, "MIN_VALIDATION_BOXES", 500)
    with pytest.raises(UsageError, match="takes at least 500"):
        workflow.quantize(model_directory, tiny_boxes, out=tmp_path / "int8")


def recognize_blobs(model, precision):
    blobs = [(10, 10, 42, 36, RED), (100, 60, 132, 86, GREEN)]
    recognizer = load_recognizer(model, Compute("cpu", precision))
    boxes = sv.Detections(np.array([blob[:4] for blob in blobs], np.float32))
    return resolve_model_compute(recognizer).precision, recognizer.recognize([(draw_blobs(blobs), boxes)])


def test_recognizer_that_agrees_with_fp32_defaults_to_int8(tiny_model, tiny_boxes, tmp_path, monkeypatch):
    monkeypatch.setattr(workflow, "MIN_VALIDATION_BOXES", 5)
    source, out = tiny_model("matanet").directory, tmp_path / "int8"
    result = CliRunner().invoke(main, ["quantize", str(source), "--gt", str(tiny_boxes), "--out", str(out)])
    assert result.exit_code == 0 and f"--recognizer {out} uses int8 on x86" in result.output

    monkeypatch.setattr("torch.export.export", Mock(side_effect=AssertionError("a second conversion")))
    (precision, int8), (_, fp32) = recognize_blobs(out, "auto"), recognize_blobs(out, "fp32")
    assert precision == "int8" and not np.array_equal(int8.embeddings, fp32.embeddings)
    np.testing.assert_allclose(int8.scores, fp32.scores, atol=0.02)
    np.testing.assert_array_equal(fp32.scores, recognize_blobs(source, "fp32")[1].scores)

    manifest = load_manifest(out)
    manifest.int8_by_default = False
    write_manifest(out, manifest)
    assert recognize_blobs(out, "int8")[0] == "int8"
    assert not loads_in_int8(out, manifest, Compute("cpu"))


@pytest.mark.parametrize(
    ("refit", "trained", "held_out", "expected"),
    [
        (False, "01234567", "01", "01"),
        (False, "01234567", "0", "089"),
        (True, "01234567", "01", "89"),
        (True, "012345678", "01", "019"),
        (False, "0123456789", "", "13579"),
    ],
)
def test_check_prefers_unseen_recordings(refit, trained, held_out, expected, tiny_boxes, monkeypatch):
    """Each of the ten recordings has six boxes."""
    monkeypatch.setattr(workflow, "MIN_VALIDATION_BOXES", 12)
    manifest = load_manifest(CONFIGS / "starter" / "recognizer")
    manifest.settings["refit"] = refit
    manifest.provenance.recordings = [f"dive {index}" for index in trained]
    manifest.provenance.held_out = [f"dive {index}" for index in held_out]
    training, validation = workflow._load_split([tiny_boxes], None, None, manifest)
    assert set(validation.boxes["group"]) == {f"dive {index}" for index in expected}
    assert set(training.boxes["group"]) == {f"dive {index}" for index in set(trained) - set(expected)}


def test_check_is_limited_to_whole_frames_of_all_recordings(tiny_boxes, monkeypatch):
    monkeypatch.setattr(workflow, "TARGET_VALIDATION_BOXES", 19)
    limited = workflow._limit_box_count(read_annotations(tiny_boxes))
    assert len(limited.boxes) == 20 and len(limited.frames) == limited.frames["group"].nunique() == 10


def test_agreement_counts_labels_among_the_boxes_found():
    truth, fp32, int8 = (np.array(row, object) for row in (list("aabb"), list("aaba"), ["a", "b", "b", None]))
    assert compare_labels(truth, fp32, int8) == Agreement(4, 2 / 3, (0.75, 2 / 3), (1, 0.75))


@pytest.mark.parametrize(
    "equal, accuracy, recall, kept",
    [(0.99, 0.898, 0.898, True), (0.989, 0.9, 0.9, False), (1, 0.896, 0.9, False), (1, 0.9, 0.896, False)],
)
def test_each_limit_can_refuse(equal, accuracy, recall, kept):
    assert Agreement(1000, equal, (0.9, accuracy), (0.9, recall)).is_acceptable == kept
