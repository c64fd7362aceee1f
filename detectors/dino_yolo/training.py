"""Training the DINOv2 detector, validating it, and writing its model directory."""

import time
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial

from mfpipe.detectors.dino_yolo.network import DinoYolo  # isort: skip

import numpy as np
import torch
from torch import Tensor

from mfpipe.detectors.dino_yolo.batches import Batch, BatchSampler, collate_samples
from mfpipe.detectors.dino_yolo.frames import load_training_frames
from mfpipe.detectors.dino_yolo.loss import DetectionLoss
from mfpipe.detectors.dino_yolo.mosaic import Sample
from mfpipe.detectors.dino_yolo.settings import DinoYoloSettings
from mfpipe.detectors.dino_yolo.shapes import NMS_IOU, preprocess_image
from mfpipe.detectors.dino_yolo.tuning import tune_detector
from mfpipe.detectors.inference import DenseDetector
from mfpipe.detectors.validation import MIN_FRAME_COUNT, validate_detector
from mfpipe.pipeline.annotations.records import shuffle_round_robin
from mfpipe.pipeline.backends.devices import resolve_torch_device, resolve_torch_dtype
from mfpipe.pipeline.backends.execution import TorchBackend
from mfpipe.pipeline.base.errors import UsageError
from mfpipe.pipeline.base.records import ModelInfo
from mfpipe.pipeline.models.registry import WEIGHTS
from mfpipe.pipeline.training.data import limit_frames_per_source
from mfpipe.pipeline.training.initialization import load_initial_weights
from mfpipe.pipeline.training.job import TrainingJob, measure_duration
from mfpipe.pipeline.training.loop import STEP_COST, fit_network, save_weights, seed_step
from mfpipe.pipeline.training.presets import parse_settings
from mfpipe.pipeline.training.teachers import create_pseudo_labels

_VALIDATION_TIME_FRACTION, _CACHING_TIME_FRACTION = 0.1, 0.4
_MIN_VALIDATION_COST = MIN_FRAME_COUNT + 4
"""In forward passes, with the timing of one and the saving of the model."""
_MAX_CACHED_COPIES = 4
_GPU_PREFETCH_STEPS = 3


def train_detector(job: TrainingJob) -> None:
    if job.initial:
        tune_detector(job, job.initial)
        return
    settings = parse_settings(DinoYoloSettings, job.settings)
    if settings.cached_pictures and settings.frozen_blocks < max(settings.taps):
        raise UsageError("cached_pictures needs a frozen backbone: set it to null, or raise frozen_blocks.")
    table = limit_frames_per_source(job.data.frames, settings.max_frames_per_video)
    refit = settings.refit and bool(job.held_out)
    frame_s = _measure_forward_time(job, settings) if job.has_deadline else 0.0
    step_s = frame_s * settings.optimizer.batch * (1 if settings.cached_pictures else STEP_COST)
    job.require_time(step_s * (1 + refit) + frame_s * _MIN_VALIDATION_COST, "for this network")
    used = table if refit else table[~table["group"].isin(job.held_out)]
    if settings.cached_pictures:
        table = used = shuffle_round_robin(used, "group").head(settings.cached_pictures)
    pseudo_labels = create_pseudo_labels(job, settings.teachers, table)
    frames, table = load_training_frames(job, settings, used, pseudo_labels)

    def train_on_rows(rows: np.ndarray, time_fraction: float, stage: str) -> tuple[DinoYolo, int]:
        sampler = BatchSampler(job, settings, [frames[row] for row in rows], table.iloc[rows])
        return _fit_detector(job, settings, sampler, len(rows), time_fraction, stage)

    training_rows = np.flatnonzero(~table["group"].isin(job.held_out))
    validation_fraction = max(
        _VALIDATION_TIME_FRACTION, frame_s * _MIN_VALIDATION_COST / max(job.seconds_left(), 1)
    )
    network, steps = train_on_rows(training_rows, (0.5 if refit else 1) - validation_fraction, "Training")
    if not refit:  # Saved first, because TorchBackend changes the network's dtype.
        save_weights(network, job.out / WEIGHTS, half=True)
    preprocess = partial(preprocess_image, size=settings.image_size, min_size=settings.min_image_size)
    info = ModelInfo("", "", tuple(job.labels))
    detector = DenseDetector(info, TorchBackend(network, job.compute), preprocess, NMS_IOU)
    confidence, metrics = validate_detector(
        detector, job, job.seconds_left() * (0.1 if refit else 0.6), settings.max_frames_per_video
    )
    if refit:
        network, steps = train_on_rows(np.arange(len(table)), 0.97, "Refitting")
        save_weights(network, job.out / WEIGHTS, half=True)
    job.write_manifest(
        settings.model_dump(mode="json"),
        metrics,
        steps=steps,
        default_conf=settings.default_conf or confidence,
        model_labelled_boxes=int(pseudo_labels.merge(table[["source", "frame"]])["is_accepted"].sum()),
    )


def _measure_forward_time(job: TrainingJob, settings: DinoYoloSettings) -> float:
    """Seconds for one frame."""
    backend = TorchBackend(DinoYolo(settings, len(job.labels), settings.pretrained), job.compute)
    image = preprocess_image(np.zeros((480, 640, 3), np.uint8), settings.image_size)[0]
    return measure_duration(lambda: backend.run([[image[None]]]))


def _fit_detector(
    job: TrainingJob,
    settings: DinoYoloSettings,
    sampler: BatchSampler,
    frame_count: int,
    time_fraction: float,
    stage: str,
) -> tuple[DinoYolo, int]:
    deadline = time.monotonic() + job.seconds_left() * time_fraction
    device = resolve_torch_device(job.compute)
    torch.manual_seed(job.seed)
    network = DinoYolo(settings, len(job.labels), settings.pretrained).to(device)
    if settings.initial_model:
        load_initial_weights(network, settings.initial_model, job, "labeller")
    criterion = DetectionLoss()
    cache = _encode_samples(job, settings, sampler, network, frame_count) if settings.cached_pictures else []
    prefetch_count = 0 if device.type == "cpu" else _GPU_PREFETCH_STEPS
    pending: dict[int, Future[Batch]] = {}

    def load_batch(step: int) -> tuple[Batch, Tensor]:
        rng = seed_step(job, step)
        if cache:
            indices = rng.integers(len(cache), size=settings.optimizer.batch)
            samples, features = zip(*(cache[index] for index in indices), strict=True)
            with torch.autocast(device.type, enabled=False):  # A CPU's autocast to bf16 cannot stack fp16.
                return collate_samples(samples).to(device), torch.stack(features).to(device).float()
        for next_step in set(range(step, step + prefetch_count + 1)) - pending.keys():
            pending[next_step] = pool.submit(lambda s: collate_samples(sampler.create_samples(s)), next_step)
        batch = sampler.augment_batch(pending.pop(step).result().to(device))
        return batch, network.encode(batch.images)

    def compute_losses(step: int) -> Iterator[Tensor]:
        batch, features = load_batch(step)
        outputs = network.predict(batch.images, features)
        with torch.autocast(device.type, enabled=False):
            loss = criterion(*outputs, batch)
        yield loss

    with ThreadPoolExecutor(max(1, prefetch_count)) as pool:
        return network, fit_network(
            network, compute_losses, frame_count, settings.optimizer, job, deadline, stage
        )


def _encode_samples(
    job: TrainingJob, settings: DinoYoloSettings, sampler: BatchSampler, network: DinoYolo, frame_count: int
) -> list[tuple[Sample, Tensor]]:
    """Augmented samples with the frozen backbone's features, as many as the settings and the time allow."""
    device = resolve_torch_device(job.compute)
    dtype = resolve_torch_dtype(job.compute, device, training=True)
    requested_count = min(settings.cached_pictures or 0, _MAX_CACHED_COPIES * frame_count)
    start_time, timeout_s = time.monotonic(), job.seconds_left() * _CACHING_TIME_FRACTION
    cache: list[tuple[Sample, Tensor]] = []
    fraction = 0.0
    while fraction < 1:
        seed_step(job, len(cache))
        samples = sampler.create_samples(len(cache))
        images = sampler.augment_batch(collate_samples(samples).to(device)).images
        with torch.autocast(device.type, dtype, enabled=dtype != torch.float32):
            features = network.encode(images).half().cpu()
        augmented = [s._replace(image=image) for s, image in zip(samples, images.cpu().numpy(), strict=True)]
        cache += zip(augmented, features, strict=True)
        fraction = max(len(cache) / requested_count, (time.monotonic() - start_time) / max(timeout_s, 1e-9))
        job.progress("Encoding frames", min(1.0, fraction))
    return cache
