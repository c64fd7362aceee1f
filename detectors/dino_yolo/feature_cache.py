"""Encoding a site's frames once with the initial backbone, so that only the head runs in training."""

import time
from collections.abc import Callable, Sequence
from itertools import product
from typing import NamedTuple

from mfpipe.detectors.dino_yolo.network import DinoYolo  # isort: skip

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from mfpipe.detectors.dino_yolo.frames import TrainingFrame
from mfpipe.detectors.dino_yolo.mosaic import Sample, create_mosaic
from mfpipe.detectors.dino_yolo.settings import DinoYoloSettings, Tuning
from mfpipe.detectors.dino_yolo.shapes import MAX_STRIDE, STRIDES, preprocess_image
from mfpipe.pipeline.annotations.records import shuffle_round_robin
from mfpipe.pipeline.backends.compute import Compute
from mfpipe.pipeline.backends.execution import create_backend
from mfpipe.pipeline.models.registry import compute_network_key, loads_in_int8
from mfpipe.pipeline.training.augmentation import augment_appearance
from mfpipe.pipeline.training.initial_model import InitialModel
from mfpipe.pipeline.training.job import TrainingJob
from mfpipe.pipeline.training.loop import seed_step

type Encoder = Callable[[Sequence[NDArray]], list[Tensor]]
"""Takes batches of images, and returns `DinoYolo.encode` of each."""

_CHUNK_SIZE = 8


class EncodedSample(NamedTuple):
    sample: Sample
    features: Tensor
    """1 x channels x rows x columns, in half precision on the CPU."""
    recording: str
    is_augmented: bool


class _Backbone(nn.Module):
    def __init__(self, network: DinoYolo) -> None:
        super().__init__()
        self.network = network

    def forward(self, images: Tensor) -> tuple[Tensor]:
        return (self.network.encode(images),)


def create_encoder(initial: InitialModel, compute: Compute) -> Encoder:
    """The backbone as inference runs it, so that the head trains on int8 features if it will get those."""
    is_int8 = loads_in_int8(initial.directory, initial.manifest, compute)

    def build_network() -> nn.Module:
        return _Backbone(DinoYolo.from_directory(initial.directory, is_int8))

    name = compute_network_key(initial.directory, initial.manifest, is_int8) + "-backbone"
    example = np.zeros((2, 3 * MAX_STRIDE, 4 * MAX_STRIDE, 3), np.uint8)
    backend = create_backend(build_network, name, [example], (0, 1, 2), compute)

    def encode_batches(batches: Sequence[NDArray]) -> list[Tensor]:
        outputs = backend.run(([batch] for batch in batches), throughput_mode=len(batches) > 1)
        return [torch.from_numpy(features) for (features,) in outputs]

    return encode_batches


def encode_frames(
    job: TrainingJob,
    settings: DinoYoloSettings,
    tuning: Tuning,
    encoder: Encoder,
    frames: Sequence[TrainingFrame],
    table: pd.DataFrame,
    timeout_s: float,
) -> list[EncodedSample]:
    """Encode each frame as it is, and then augmented copies, until the limits of `tuning` or `timeout_s`.

    `table` has the group of each of `frames`.
    """
    is_validation = table["group"].isin(job.held_out)
    rows = [
        row
        for part in (~is_validation, is_validation)
        for row in shuffle_round_robin(table[part], "group").index
    ]
    requests = list(product(range(1 + tuning.augmented_copy_count), rows))[: tuning.max_image_count]
    start_time, encoded = time.monotonic(), list[EncodedSample]()
    fraction = 0.0
    while fraction < 1:
        chunk = requests[len(encoded) :][:_CHUNK_SIZE]
        rng = seed_step(job, len(encoded))
        samples = [_create_sample(frames[row], settings, rng if copy else None) for copy, row in chunk]
        features = encoder([sample.image[None] for sample in samples])
        encoded += [
            EncodedSample(sample, tensor.half(), table["group"].iat[row], copy > 0)
            for sample, tensor, (copy, row) in zip(samples, features, chunk, strict=True)
        ]
        fraction = max(len(encoded) / len(requests), (time.monotonic() - start_time) / max(timeout_s, 1e-9))
        job.progress("Encoding frames", min(1.0, fraction))
    return encoded


def _create_sample(
    frame: TrainingFrame, settings: DinoYoloSettings, rng: np.random.Generator | None
) -> Sample:
    """A sample of the shape that inference gives the frame. It is augmented if `rng` is given."""
    image, factors = preprocess_image(frame.image, settings.image_size, settings.min_image_size)
    height, width = image.shape[:2]
    if rng is None:
        targets = frame.targets.copy()
        targets[:, :4] /= np.tile(factors, 2)
        weights = np.full((height // STRIDES[0], width // STRIDES[0]), frame.background_weight, np.float32)
        return Sample(image, targets, weights)
    sample = create_mosaic([frame], (width, height), settings.zoom, rng)
    pixels = augment_appearance(
        torch.from_numpy(sample.image).permute(2, 0, 1)[None] / 255, settings.appearance
    )
    return sample._replace(image=(pixels[0].permute(1, 2, 0) * 255).round().byte().contiguous().numpy())
