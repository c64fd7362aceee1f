"""Training a recognizer, calibrating it on the validation recordings, and writing its model directory."""

import time
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors.numpy import save
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from mfpipe.pipeline.annotations.records import shuffle_round_robin
from mfpipe.pipeline.backends.devices import resolve_torch_device, resolve_torch_dtype
from mfpipe.pipeline.backends.fusing import unfuse_attention
from mfpipe.pipeline.base.errors import UsageError
from mfpipe.pipeline.evaluation.classification import score_labels
from mfpipe.pipeline.models.registry import WEIGHTS
from mfpipe.pipeline.training.initialization import load_initial_weights
from mfpipe.pipeline.training.job import TrainingJob, measure_duration
from mfpipe.pipeline.training.loop import STEP_COST, fit_network, save_weights, seed_step
from mfpipe.pipeline.training.presets import parse_settings
from mfpipe.recognizers.calibration import (
    MIN_VALIDATION_BOXES,
    PROTOTYPES,
    Calibration,
    calibrate_scores,
    compute_novelty,
    find_prototypes,
)
from mfpipe.recognizers.distillation import Teacher
from mfpipe.recognizers.losses import Objective, build_descendant_matrix
from mfpipe.recognizers.model_labels import add_model_labelled_boxes
from mfpipe.recognizers.network import Network, Scorer
from mfpipe.recognizers.samples import Samples
from mfpipe.recognizers.views import CPU_BATCH_PIXELS

_MAX_PROTOTYPE_BOXES_PER_CLASS = 100
_MAX_VALIDATION_BOXES = 4000
_MIN_SCORED_BOXES = MIN_VALIDATION_BOXES
_SCORING_TIME_FRACTION = 1 / 3
_FINALIZATION_S = 5.0


def train_recognizer(network_type: type[Network], job: TrainingJob) -> None:
    from mfpipe.recognizers.tuning import Tuner  # It imports this module.

    (Tuner(network_type, job, job.initial) if job.initial else Trainer(network_type, job)).run()


class Trainer:
    def __init__(self, network_type: type[Network], job: TrainingJob) -> None:
        self.network_type = network_type
        self.settings = parse_settings(network_type.settings_type, job.settings)
        self.job = job = self._prepare_job(job)
        self.device = resolve_torch_device(job.compute)
        self.dtype = resolve_torch_dtype(job.compute, self.device, training=True)
        self.labels = job.labels
        if len(self.labels) < 2:
            raise UsageError(
                f"A recognizer needs two or more labels; the annotations have only {self.labels}."
            )
        # Built before the views are extracted, so that invalid settings fail at once.
        self.network, self.objective = self._create_network()
        self.teacher = self._create_teacher(self.settings.teacher)
        self.per_box_s = self._measure_scoring_time() if job.has_deadline else 0.0
        job.require_time(self.per_box_s * self._get_min_forward_count() + _FINALIZATION_S, "for this network")
        self.samples = Samples(job, self.settings)

    def run(self) -> None:
        job, settings = self.job, self.settings
        is_validation = self.samples.boxes["group"].isin(job.held_out).to_numpy()
        rng = np.random.default_rng(job.seed)
        validation_rows = rng.permutation(np.flatnonzero(is_validation))[:_MAX_VALIDATION_BOXES]
        refit = settings.refit and is_validation.any()
        steps, prototypes, validation_rows = self._train_on_rows(
            np.flatnonzero(~is_validation), validation_rows, 0.5 if refit else 1, "Training"
        )
        calibration, metrics = Calibration(), dict[str, Any]()
        if len(validation_rows):
            calibration, metrics = self._validate_network(validation_rows, prototypes)
        calibration = self._select_calibration(calibration)
        if refit:
            self.network, self.objective = self._create_network()
            self.teacher = self._create_teacher(settings.refit_teacher) or self.teacher
            all_rows = np.arange(len(is_validation))
            steps, prototypes, _ = self._train_on_rows(all_rows, validation_rows[:0], 1, "Refitting")
        save_weights(self.network, job.out / WEIGHTS, half=settings.lora_rank is not None)
        (job.out / PROTOTYPES).write_bytes(save({"prototypes": prototypes.astype(np.float16)}))
        job.write_manifest(
            settings.model_dump(mode="json"),
            metrics,
            steps=steps,
            model_labelled_boxes=int(self.samples.boxes["is_model_labelled"].sum()),
            temperature=calibration.temperature,
            naming=calibration.naming,
        )

    def _prepare_job(self, job: TrainingJob) -> TrainingJob:
        return add_model_labelled_boxes(job, self.settings)

    def _select_calibration(self, calibration: Calibration) -> Calibration:
        return replace(calibration, naming=self.settings.naming or calibration.naming)

    def _get_min_forward_count(self) -> int:
        """The cost of the shortest training, in forward passes of one box."""
        stage_count = 2 if self.settings.refit and self.job.held_out else 1
        scored_count = max(_MIN_SCORED_BOXES, len(self.labels))
        return stage_count * (STEP_COST * self.settings.optimizer.batch + scored_count) + scored_count

    def _score_rows(self, rows: NDArray) -> tuple[NDArray, NDArray]:
        """The logits and embeddings of those samples."""
        return self._score_batches(self.samples.iter_batches(rows, self._get_micro_batch_size()))

    def _score_batches(self, batches: Iterable[list[NDArray]]) -> tuple[NDArray, NDArray]:
        scorer, dtype = Scorer(self.network).eval(), self.dtype
        with torch.no_grad(), torch.autocast(self.device.type, dtype, enabled=dtype != torch.float32):
            outputs = [
                scorer(*(torch.from_numpy(array).to(self.device) for array in batch)) for batch in batches
            ]
        logits, embeddings = (torch.cat(parts).float().cpu().numpy() for parts in zip(*outputs, strict=True))
        return logits, embeddings

    def _create_network(self) -> tuple[Network, Objective]:
        torch.manual_seed(self.job.seed)
        network = self.network_type(self.settings, len(self.labels), self.settings.pretrained)
        if self.settings.initial_model:
            load_initial_weights(network, self.settings.initial_model, self.job, "classifier")
        if self.device.type == "cpu" and self.dtype != torch.float32:
            unfuse_attention(network)  # The fused kernel's backward pass is slow there.
        objective = Objective(self.settings.loss, self.labels, self.job.taxonomy, network.width)
        return network.to(self.device), objective.to(self.device)

    def _create_teacher(self, spec: str | None) -> Teacher | None:
        return Teacher(self.network_type, spec, self.settings, self.job).to(self.device) if spec else None

    def _train_on_rows(
        self, rows: NDArray, validation_rows: NDArray, time_fraction: float, stage: str
    ) -> tuple[int, NDArray, NDArray]:
        """Return the step count, the prototypes, and those of `validation_rows` that fit the deadline."""
        job, samples, batch_size = self.job, self.samples, self.settings.optimizer.batch
        weights = samples.compute_sampling_weights(rows)
        prior = np.bincount(samples.classes[rows], weights, len(self.labels)).clip(min=1e-6)
        offsets = torch.tensor(self.settings.loss.logit_adjustment * np.log(prior), dtype=torch.float32)
        offsets = offsets.to(self.device)
        shuffled = samples.boxes.iloc[rows].sample(frac=1, random_state=job.seed)
        capped = shuffled.groupby("label").head(_MAX_PROTOTYPE_BOXES_PER_CLASS)
        prototype_rows = shuffle_round_robin(capped, "label").index.to_numpy()

        def compute_losses(step: int) -> Iterator[Tensor]:
            rng = seed_step(job, step)
            return self._compute_losses(rng.choice(rows, batch_size, p=weights), offsets, rng)

        per_box_s, timeout_s = self.per_box_s, job.seconds_left() * time_fraction
        scoring_s = per_box_s * (len(prototype_rows) + len(validation_rows))
        if scoring_s > timeout_s * _SCORING_TIME_FRACTION:
            fraction = timeout_s * _SCORING_TIME_FRACTION / scoring_s
            min_count = max(_MIN_SCORED_BOXES, len(self.labels))
            prototype_rows, validation_rows = (
                part[: max(min_count, int(fraction * len(part)))]
                for part in (prototype_rows, validation_rows)
            )
        prototype_rows, validation_rows = np.sort(prototype_rows), np.sort(validation_rows)
        reserved_s = per_box_s * (len(prototype_rows) + len(validation_rows)) + _FINALIZATION_S
        deadline = time.monotonic() + timeout_s - reserved_s
        modules = nn.ModuleDict({**dict(self.network.named_children()), "objective": self.objective})
        steps = fit_network(modules, compute_losses, len(rows), self.settings.optimizer, job, deadline, stage)
        prototypes = find_prototypes(self._score_rows(prototype_rows)[1], samples.classes[prototype_rows])
        return steps, prototypes, validation_rows

    def _compute_losses(self, rows: NDArray, offsets: Tensor, rng: np.random.Generator) -> Iterator[Tensor]:
        inputs = self.samples.create_augmented_batch(rows, self.device)
        classes = torch.from_numpy(self.samples.classes[rows]).to(self.device, non_blocking=True)
        mixup_weight = rng.uniform(0, 0.5) if rng.random() < self.settings.augmentation.mixup else 0.0
        if mixup_weight:
            inputs = [torch.lerp(images, images.roll(1, 0), mixup_weight) for images in inputs]
        size = self._get_micro_batch_size()
        for start in range(0, len(rows), size):
            part = slice(start, start + size)
            part_inputs = [images[part] for images in inputs]
            outputs = self.network(*part_inputs)
            adjusted = outputs._replace(logits=outputs.logits + offsets)
            loss = self.objective(adjusted, classes, part)
            if mixup_weight:
                loss = (1 - mixup_weight) * loss + mixup_weight * self.objective(
                    adjusted, classes.roll(1, 0), part
                )
            if self.teacher:
                fraction = len(outputs.logits) / len(rows)
                loss = loss + fraction * self.teacher(part_inputs, outputs.logits, classes[part])
            yield loss

    def _get_micro_batch_size(self) -> int:
        """A CPU takes a batch in parts that fit its cache, where that gives the same gradients."""
        views = self.settings.views
        has_batch_norm = any(isinstance(layer, _BatchNorm) for layer in self.network.modules())
        if self.device.type != "cpu" or has_batch_norm or self.objective.is_contrastive:
            return self.settings.optimizer.batch
        return max(1, CPU_BATCH_PIXELS // (views.size**2 * (1 + len(views.scales) + views.full_frame)))

    def _measure_scoring_time(self) -> float:
        """Seconds for one box, with a margin, so that time is reserved for calibration."""
        count = self._get_micro_batch_size()
        frame = np.zeros((32, 32, 3), np.uint8), np.array([[4, 4, 20, 20]], np.float32)
        batch = self.settings.views.extract_batch([frame] * count)
        return 1.3 * measure_duration(lambda: self._score_batches([batch])) / count

    def _validate_network(self, rows: NDArray, prototypes: NDArray) -> tuple[Calibration, dict[str, Any]]:
        """The calibration from all `rows`, and the metrics from those that are not model-labelled."""
        logits, embeddings = self._score_rows(rows)
        boxes, taxonomy = self.samples.boxes.iloc[rows], self.job.taxonomy
        is_correct = build_descendant_matrix(self.labels, taxonomy, boxes["label"].tolist())
        novelty = compute_novelty(embeddings, prototypes)
        calibration = calibrate_scores(logits, is_correct, novelty, self.settings.doubtful_share)
        predicted_classes = logits.argmax(axis=1)
        boxes = boxes.assign(
            predicted_label=np.array(self.labels)[predicted_classes],
            is_below=is_correct[np.arange(len(rows)), predicted_classes],
        )[~boxes["is_model_labelled"].to_numpy(bool)]
        if boxes.empty:
            return calibration, {}
        self.job.on_validation(boxes)
        expected, predicted = boxes["label"].to_numpy(), boxes["predicted_label"].to_numpy()
        if self.job.initial:  # It has many classes below the site's broad labels.
            predicted = np.where(boxes["is_below"], expected, predicted)
        metrics = score_labels(expected, predicted, taxonomy)
        recalls = [(predicted[expected == label] == label).mean() for label in np.unique(expected)]
        return calibration, {
            "boxes": len(expected),
            "accuracy": metrics.accuracy,
            "mean_recall": float(np.mean(recalls)),
            "macro_f1": metrics.macro_f1,
            "hd": metrics.hd,
        }
