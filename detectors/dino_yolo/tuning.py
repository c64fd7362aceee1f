"""Continuing a detector at a site: its backbone stays unchanged, and its head gains a SiteUpdate."""

import copy
import time
from collections.abc import Iterator, Sequence
from functools import partial

from mfpipe.detectors.dino_yolo.network import DinoYolo  # isort: skip

import numpy as np
import pandas as pd
import torch
from sklearn.cluster import KMeans
from torch import Tensor
from torch.nn import functional

from mfpipe.detectors.dino_yolo.batches import collate_samples
from mfpipe.detectors.dino_yolo.feature_cache import (
    EncodedSample,
    Encoder,
    create_encoder,
    encode_frames,
)
from mfpipe.detectors.dino_yolo.frames import load_training_frames
from mfpipe.detectors.dino_yolo.loss import DetectionLoss
from mfpipe.detectors.dino_yolo.settings import DinoYoloSettings, Tuning
from mfpipe.detectors.dino_yolo.shapes import NMS_IOU, preprocess_image
from mfpipe.detectors.dino_yolo.site_update import (
    PROTOTYPE_COUNT,
    SiteUpdate,
    compute_descriptors,
    find_updated_layers,
)
from mfpipe.detectors.inference import DenseDetector
from mfpipe.detectors.validation import MIN_FRAME_COUNT, validate_detector
from mfpipe.pipeline.annotations.records import shuffle_round_robin
from mfpipe.pipeline.backends.devices import resolve_torch_device
from mfpipe.pipeline.backends.execution import TorchBackend
from mfpipe.pipeline.base.records import ModelInfo
from mfpipe.pipeline.models.registry import WEIGHTS
from mfpipe.pipeline.training.data import limit_frames_per_source
from mfpipe.pipeline.training.initial_model import InitialModel
from mfpipe.pipeline.training.initialization import load_initial_weights
from mfpipe.pipeline.training.job import TrainingJob, measure_duration
from mfpipe.pipeline.training.loop import fit_network, save_weights, seed_step
from mfpipe.pipeline.training.presets import parse_settings
from mfpipe.pipeline.training.teachers import DetectorTeacher, create_pseudo_labels

_ENCODING_TIME_FRACTION = 0.35
_REFIT_FRACTION = 0.3
"""The epochs of the refit, relative to those of the first stage, from whose weights it starts."""
_FINALIZATION_S = 3.0
_PRIOR_BOX_COUNT = 50
"""The initial confidence threshold has the weight of this many validation boxes."""
_SIMILARITY_QUANTILE = 0.1


class _DinoYoloWithEncoder(DinoYolo):
    """Runs its backbone on an inference backend, which is several times faster on a CPU."""

    encoder: Encoder

    def encode(self, images: Tensor) -> Tensor:
        return self.encoder([images.cpu().numpy()])[0].to(self.merge.conv.weight)


def tune_detector(job: TrainingJob, initial: InitialModel) -> None:
    settings = parse_settings(DinoYoloSettings, job.settings)
    tuning = settings.tuning or Tuning()
    network = _DinoYoloWithEncoder(settings, len(job.labels), settings.pretrained)
    class_layers = [f"site_updates.{index}.up.labeller" for index in range(settings.site_update_count)]
    load_initial_weights(network, str(initial.directory), job, "labeller", *class_layers)
    network.eval().to(resolve_torch_device(job.compute))
    job.progress("Preparing the backbone", 0)
    network.encoder = create_encoder(initial, job.compute)
    job.progress("Preparing the backbone", 1)
    refit = settings.refit and bool(job.held_out)
    table = limit_frames_per_source(job.data.frames, settings.max_frames_per_video)
    table = table if refit else table[~table["group"].isin(job.held_out)]
    table = shuffle_round_robin(table, "group").head(tuning.max_image_count)
    if job.has_deadline:
        image = preprocess_image(np.zeros((480, 640, 3), np.uint8), settings.image_size)[0]
        frame_s = measure_duration(lambda: network.encoder([image[None]]))
        job.require_time(3 * MIN_FRAME_COUNT * frame_s + _FINALIZATION_S, "for this detector")
    # In a partly annotated data set, the initial model's detections are not learned as background.
    teachers = settings.teachers or (DetectorTeacher(detector=str(initial.directory)),)
    pseudo_labels = create_pseudo_labels(job, teachers, table)
    frames, table = load_training_frames(job, settings, table, pseudo_labels)
    timeout_s = job.seconds_left() * _ENCODING_TIME_FRACTION
    samples = encode_frames(job, settings, tuning, network.encoder, frames, table, timeout_s)

    head = _copy_head(network)
    training_samples = [sample for sample in samples if sample.recording not in job.held_out]
    steps = _fit_head(job, settings, head, training_samples, 1, 0.6 if refit else 0.85, "Training")
    tuned = _add_site_update(network, head, training_samples, tuning)
    save_weights(tuned, job.out / WEIGHTS, half=True)  # Before TorchBackend changes the network's dtype.
    preprocess = partial(preprocess_image, size=settings.image_size, min_size=settings.min_image_size)
    info = ModelInfo("", "", tuple(job.labels))
    detector = DenseDetector(info, TorchBackend(tuned, job.compute), preprocess, NMS_IOU)
    timeout_s = job.seconds_left() * (0.3 if refit else 0.6)
    confidence, metrics = validate_detector(detector, job, timeout_s, settings.max_frames_per_video)
    if refit:
        steps += _fit_head(job, settings, head, samples, _REFIT_FRACTION, 1, "Refitting")
        save_weights(_add_site_update(network, head, samples, tuning), job.out / WEIGHTS, half=True)
    weights = [metrics.get("boxes", 0), _PRIOR_BOX_COUNT]
    confidence = round(float(np.average([confidence, initial.manifest.default_conf], weights=weights)), 2)
    job.write_manifest(
        settings.model_dump(mode="json") | {"site_update_count": settings.site_update_count + 1},
        metrics,
        steps=steps,
        default_conf=settings.default_conf or confidence,
        model_labelled_boxes=int(pseudo_labels["is_accepted"].sum()),
    )


def _copy_head(network: DinoYolo) -> DinoYolo:
    """A copy without a backbone, in which only the weights of `find_updated_layers` train."""
    head = copy.deepcopy(network, {id(network.backbone): None}).requires_grad_(False)
    for layer in find_updated_layers(head).values():
        layer.weight.requires_grad_(True)
    return head


def _fit_head(
    job: TrainingJob,
    settings: DinoYoloSettings,
    head: DinoYolo,
    samples: Sequence[EncodedSample],
    epoch_fraction: float,
    time_fraction: float,
    stage: str,
) -> int:
    deadline = time.monotonic() + (job.seconds_left() - _FINALIZATION_S) * time_fraction
    device, criterion, batch_size = (
        resolve_torch_device(job.compute),
        DetectionLoss(),
        settings.optimizer.batch,
    )

    def compute_losses(step: int) -> Iterator[Tensor]:
        head.eval()  # The batch normalization keeps its initial statistics.
        for index in seed_step(job, step).integers(len(samples), size=batch_size):
            batch = collate_samples([samples[index].sample]).to(device)
            features = samples[index].features.to(device, torch.float32, memory_format=torch.channels_last)
            outputs = head.predict(batch.images, features)
            with torch.autocast(device.type, enabled=False):
                loss = criterion(*outputs, batch) / batch_size
            yield loss

    frame_count = sum(not sample.is_augmented for sample in samples)
    optimizer = settings.optimizer.model_copy(update={"epochs": settings.optimizer.epochs * epoch_fraction})
    return fit_network(head, compute_losses, frame_count, optimizer, job, deadline, stage)


def _add_site_update(
    network: DinoYolo, head: DinoYolo, samples: Sequence[EncodedSample], tuning: Tuning
) -> DinoYolo:
    """A copy of `network`, with a SiteUpdate that makes it act like `head` on images like `samples`."""
    layers = find_updated_layers(network)
    update = SiteUpdate(layers)
    for name, layer in find_updated_layers(head).items():
        update.set_difference(name, (layer.weight - layers[name].weight).detach())
    originals = [sample for sample in samples if not sample.is_augmented]
    descriptors = torch.cat([compute_descriptors(sample.features.float()) for sample in originals])
    recordings = torch.from_numpy(pd.factorize(pd.Series([sample.recording for sample in originals]))[0])
    # How near a further recording of the site is likely to come to its nearest training frame.
    similarities = (descriptors @ descriptors.T).masked_fill(recordings[:, None] == recordings, 0).amax(dim=1)
    update.min_similarity[:] = similarities.quantile(_SIMILARITY_QUANTILE).clamp(*tuning.min_similarity_range)
    descriptors = descriptors.unique(dim=0)
    if len(descriptors) > PROTOTYPE_COUNT:
        centres = KMeans(PROTOTYPE_COUNT, n_init=1, random_state=0).fit(descriptors).cluster_centers_
        descriptors = functional.normalize(torch.from_numpy(centres))
    update.prototypes[: len(descriptors)] = descriptors
    tuned = copy.deepcopy(network)
    tuned.site_updates.append(update.to(network.merge.conv.weight.device))
    return tuned
