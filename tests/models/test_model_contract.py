"""The contract of each trainable architecture and each starter. An architecture needs an entry in TINY."""

import numpy as np
import pytest
import supervision as sv
from support.fakes import BLUE, GREEN, RED, draw_blobs

from mfpipe.pipeline.backends import execution
from mfpipe.pipeline.backends.compute import Compute
from mfpipe.pipeline.backends.openvino_backend import _create_requests
from mfpipe.pipeline.backends.openvino_cache import get_entry_directory
from mfpipe.pipeline.base.geometry import compute_iou
from mfpipe.pipeline.base.protocols import Detector, Recognizer
from mfpipe.pipeline.demo.synthetic_video import Reef
from mfpipe.pipeline.models.manifest import load_manifest
from mfpipe.pipeline.models.plugins import SupportsTrain, list_plugin_names, load_plugin
from mfpipe.pipeline.models.registry import (
    CONFIGS,
    compute_network_key,
    load_detector,
    load_recognizer,
    resolve_model_compute,
)

FP32 = Compute("cpu", "fp32")
BLOBS = [(10, 10, 42, 36, RED), (100, 60, 132, 86, GREEN), (0, 94, 32, 120, BLUE)]
WIDE, TALL = draw_blobs(BLOBS), draw_blobs(BLOBS[:1], width=90, height=150)
BOXES = sv.Detections(np.array([blob[:4] for blob in BLOBS], np.float32))


def list_trainable_names(role):
    """Without the probe, which the starter recognizer represents: a tiny one has the same two backbones."""
    names = [name for name in list_plugin_names(role) if name != "probe"]
    return [name for name in names if isinstance(load_plugin(role, name), SupportsTrain)]


def load_on_both_backends(load, spec, monkeypatch):
    """Return the model on the CPU's default backend, and on torch, which GPUs use."""
    default = load(spec, FP32)
    monkeypatch.setattr(execution, "uses_openvino", lambda compute: False)
    return default, load(spec, FP32)


@pytest.mark.parametrize("name", [*list_trainable_names("recognizer"), "starter"])
def test_recognizer_follows_protocol(name, tiny_model, monkeypatch):
    model, torch_model = load_on_both_backends(
        load_recognizer, name if name == "starter" else tiny_model(name).directory, monkeypatch
    )
    assert isinstance(model, Recognizer)
    frames = [(WIDE, BOXES), (WIDE, BOXES[:0]), (TALL, BOXES[:1])]
    batch_result = model.recognize(frames)
    assert batch_result.scores.shape == (4, len(model.info.labels))
    np.testing.assert_allclose(batch_result.scores.sum(axis=1), 1, atol=1e-5)
    np.testing.assert_allclose(np.linalg.norm(batch_result.embeddings, axis=1), 1, atol=1e-3)
    np.testing.assert_allclose(
        model.recognize([(WIDE, BOXES[1:2])]).scores, batch_result.scores[1:2], atol=1e-3
    )
    np.testing.assert_allclose(torch_model.recognize(frames).scores, batch_result.scores, atol=1e-3)
    large_batch_result = model.recognize([(WIDE, sv.Detections.merge([BOXES] * 14))])
    np.testing.assert_allclose(
        large_batch_result.scores, np.tile(batch_result.scores[:3], (14, 1)), atol=1e-3
    )
    assert model.recognize([]).scores.shape == (0, len(model.info.labels))


@pytest.mark.parametrize("name", [*list_trainable_names("detector"), "starter"])
def test_detector_follows_protocol(name, tiny_model, monkeypatch):
    model, torch_model = load_on_both_backends(
        load_detector, name if name == "starter" else tiny_model(name).directory, monkeypatch
    )
    assert isinstance(model, Detector)
    images = [WIDE, TALL, WIDE]
    detections = model.detect(images, 1e-6)
    for image, boxes, torch_boxes in zip(images, detections, torch_model.detect(images, 1e-6), strict=True):
        assert len(boxes) and boxes.confidence.min() >= 1e-6
        assert boxes.xyxy.min() >= 0 and (boxes.xyxy[:, 2:] <= image.shape[1::-1]).all()
        assert set(boxes.class_id) <= set(range(len(model.info.labels)))
        assert boxes.confidence.max() == pytest.approx(torch_boxes.confidence.max(), rel=0.01)
        assert np.abs(torch_boxes.xyxy - boxes.xyxy[0]).max(axis=1).min() < 0.5
    np.testing.assert_allclose(model.detect([TALL], 1e-6)[0].xyxy, detections[1].xyxy, atol=1e-3)
    assert len(model.detect([WIDE], 1.0)[0]) == 0
    assert model.detect([], 0.5) == []


def test_detections_do_not_depend_on_batch_size():
    """A large batch runs in throughput mode, and a common video shape has its own compiled network."""
    model, images = load_detector("starter", FP32), [WIDE, TALL, WIDE[::-1], WIDE[:, ::-1], TALL]
    single_results = [model.detect([image], 0.01)[0] for image in images]
    for single_result, batch_result in zip(single_results, model.detect(images, 0.01), strict=True):
        assert len(single_result)
        np.testing.assert_allclose(batch_result.xyxy, single_result.xyxy, atol=0.01)


def test_starter_detector_in_int8_is_close_to_fp32():
    pytest.importorskip("openvino")
    image, ground_truth = Reef().render_image(2)
    fp32_boxes, int8_boxes = (
        load_detector("starter", c).detect([image], 0.3)[0] for c in (FP32, Compute("cpu", "int8"))
    )
    fp32_boxes = fp32_boxes[fp32_boxes.confidence > 0.45]
    overlaps = compute_iou(fp32_boxes.xyxy[:, None], int8_boxes.xyxy[None])
    assert len(fp32_boxes) >= len(ground_truth) / 2 and overlaps.max(axis=1).min() > 0.9
    np.testing.assert_allclose(
        int8_boxes.confidence[overlaps.argmax(axis=1)], fp32_boxes.confidence, atol=0.05
    )


def test_starter_detector_runs_quantized_convolutions_in_uint8():
    """A conversion that loses the rounding operator gives the same boxes, but runs in floats."""
    pytest.importorskip("openvino")
    detector = load_detector("starter", Compute("cpu"))
    assert resolve_model_compute(detector).precision == "int8"
    directory = CONFIGS / "starter/detector"
    entry_directory = get_entry_directory(compute_network_key(directory, load_manifest(directory), True))
    (request, *_) = _create_requests(entry_directory, Compute("cpu"), None, throughput_mode=False)
    layers = [layer.get_rt_info() for layer in request.get_compiled_model().get_runtime_model().get_ops()]
    kinds = [(layer["layerType"].astype(str), layer["runtimePrecision"].astype(str)) for layer in layers]
    quantized_block_count = max(load_manifest(directory).settings["taps"]) - 1
    assert kinds.count(("Convolution", "u8")) == 6 * quantized_block_count
