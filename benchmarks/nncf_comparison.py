"""A starter model's int8 form against NNCF's, on every fourth validation still of the aquarium set.

python benchmarks/nncf_comparison.py DATA {detector,recognizer} [--model DIRECTORY]

It needs `pip install nncf`. NNCF is calibrated on training stills of the same set, with its transformer
recipe, which includes SmoothQuant. Importing mfpipe first switches its telemetry off.
"""

import argparse
import time
from pathlib import Path
from unittest.mock import patch

from public_data import load_aquarium, select_frames
from splits import AQUARIUM_TEST, VALIDATION

from mfpipe.pipeline.annotations.records import Annotations, shuffle_round_robin
from mfpipe.pipeline.backends import openvino_cache
from mfpipe.pipeline.backends.compute import Compute
from mfpipe.pipeline.backends.openvino_backend import OpenVinoBackend
from mfpipe.pipeline.evaluation.quantization_metrics import compare_labels, predict_ground_truth_labels
from mfpipe.pipeline.models.manifest import Role, load_manifest
from mfpipe.pipeline.models.registry import (
    INT8_CALIBRATION,
    compute_network_key,
    load_detector,
    load_recognizer,
    resolve_model_path,
)

CALIBRATION_FRAME_COUNT = 8


def load_models(role: Role, directory: Path, precision: str) -> tuple:
    compute = Compute("cpu", precision, threads=1)
    if role == "detector":
        return load_detector(directory, compute), None
    return None, load_recognizer(directory, compute)


def predict_labels(data: Annotations, models: tuple) -> tuple:
    """The labels, and the core-seconds inside the backend."""
    run, durations_s = OpenVinoBackend.run, []

    def run_timed(backend, batches, throughput_mode=False):
        batches = list(batches)
        for batch in batches:  # Compilation is not timed.
            backend._get_requests(backend._get_static_shape(batch), False)
        start_time = time.process_time()
        outputs = run(backend, batches)
        durations_s.append(time.process_time() - start_time)
        return outputs

    with patch.object(OpenVinoBackend, "run", run_timed):
        return predict_ground_truth_labels(data, *models), sum(durations_s)


def quantize_with_nncf(entry_directory: Path, data: Annotations, models: tuple, out: Path) -> float:
    """Write a cache entry to `out`, and return the core-seconds that NNCF took."""
    import nncf
    import openvino

    run, inputs = OpenVinoBackend.run, []

    def record_inputs(backend, batches, throughput_mode=False):
        batches = list(batches)
        inputs.extend(batch[0] for batch in batches)
        return run(backend, batches)

    with patch.object(OpenVinoBackend, "run", record_inputs):
        predict_ground_truth_labels(data, *models)
    start_time = time.process_time()
    model = openvino.Core().read_model(entry_directory / openvino_cache.MODEL_FILE)
    samples = [row[None] for batch in inputs for row in batch]
    quantized = nncf.quantize(
        model, nncf.Dataset(samples), model_type=nncf.ModelType.TRANSFORMER, subset_size=len(samples)
    )
    openvino.save_model(quantized, out / openvino_cache.MODEL_FILE, compress_to_fp16=False)
    openvino_cache.write_checksum(out)
    return time.process_time() - start_time


def main(data: Path, role: Role, model: str) -> None:
    stills, directory = load_aquarium(data), resolve_model_path(role, model)
    validation = stills.select_recordings(VALIDATION)
    validation = select_frames(validation, validation.frames[::4])
    training = stills.select_recordings(set(stills.frames["group"]) - VALIDATION - AQUARIUM_TEST)
    training = select_frames(
        training, shuffle_round_robin(training.frames, "group")[:CALIBRATION_FRAME_COUNT]
    )
    ground_truth, fp32_models = (
        validation.boxes["label"].to_numpy(object),
        load_models(role, directory, "fp32"),
    )
    fp32_labels, fp32_s = predict_labels(validation, fp32_models)

    def print_comparison(name: str, models: tuple, path: Path) -> None:
        labels, duration_s = predict_labels(validation, models)
        print(f"{name}: {fp32_s / duration_s:.2f}x fp32's speed, {path.stat().st_size / 1e6:.1f} MB,")
        print(f"  {compare_labels(ground_truth, fp32_labels, labels)}", flush=True)

    print_comparison("mfpipe", load_models(role, directory, "int8"), directory / INT8_CALIBRATION)
    entry = openvino_cache.get_entry_directory(
        compute_network_key(directory, load_manifest(directory), False)
    )
    out = openvino_cache.get_entry_directory(f"nncf-{time.time_ns()}")
    out.mkdir()
    print(f"NNCF took {quantize_with_nncf(entry, training, fp32_models, out):.0f} core-seconds")
    with patch("mfpipe.pipeline.backends.execution.convert_network", return_value=out):
        print_comparison("NNCF", load_models(role, directory, "fp32"), out / "model.bin")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("role", choices=["detector", "recognizer"])
    parser.add_argument("--model", default="starter")
    main(**vars(parser.parse_args()))
