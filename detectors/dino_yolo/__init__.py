"""An Ultralytics YOLO head and loss on a pretrained DINOv2 backbone."""

from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from mfpipe.detectors.dino_yolo.shapes import MAX_STRIDE, NMS_IOU, get_input_shape, preprocess_image
from mfpipe.detectors.inference import DenseDetector
from mfpipe.pipeline.backends.compute import Compute
from mfpipe.pipeline.backends.execution import create_backend
from mfpipe.pipeline.base.records import Image
from mfpipe.pipeline.models.manifest import load_manifest
from mfpipe.pipeline.models.registry import INT8_CALIBRATION, compute_network_key, loads_in_int8

if TYPE_CHECKING:
    from torch import nn

    from mfpipe.pipeline.training.job import TrainingJob

_COMMON_VIDEO_SIZES = ((1920, 1080), (1440, 1080), (640, 480), (320, 240))


def load(model_directory: Path, compute: Compute) -> DenseDetector:
    manifest = load_manifest(model_directory, "detector")
    info, sizes = manifest.build_model_info(model_directory), _get_input_sizes(manifest.settings)
    int8 = loads_in_int8(model_directory, manifest, compute)

    def build_network() -> nn.Module:
        from mfpipe.detectors.dino_yolo.network import DinoYolo

        return DinoYolo.from_directory(model_directory, int8)

    # A CPU takes one image at a time, and a fixed batch size exports faster.
    example = np.zeros((1, 3 * MAX_STRIDE, 4 * MAX_STRIDE, 3), np.uint8)
    common_shapes = {(1, *get_input_shape(*size, **sizes)[::-1], 3) for size in _COMMON_VIDEO_SIZES}
    key = compute_network_key(model_directory, manifest, int8)
    backend = create_backend(build_network, key, [example], (1, 2), compute, common_shapes)
    return DenseDetector(info, backend, partial(preprocess_image, **sizes), NMS_IOU)


def train(job: TrainingJob) -> None:
    from mfpipe.detectors.dino_yolo.training import train_detector

    train_detector(job)


def quantize(model_directory: Path, images: Iterable[Image]) -> None:
    """Add an int8 form, calibrated on `images`, to the model in `model_directory`."""
    import torch
    from safetensors.torch import save

    from mfpipe.detectors.dino_yolo.network import DinoYolo
    from mfpipe.pipeline.backends.int8_calibration import calibrate_int8

    network = DinoYolo.from_directory(model_directory)
    sizes = _get_input_sizes(load_manifest(model_directory, "detector").settings)
    with torch.no_grad(), calibrate_int8(network.backbone.blocks) as calibration:
        for image in images:
            network.encode(torch.from_numpy(preprocess_image(image, **sizes)[0])[None])
    (model_directory / INT8_CALIBRATION).write_bytes(save(calibration))


def _get_input_sizes(settings: dict[str, Any]) -> dict[str, Any]:
    """Read from the manifest directly, since importing DinoYoloSettings would import torch."""
    return {"size": settings["image_size"], "min_size": settings.get("min_image_size")}
