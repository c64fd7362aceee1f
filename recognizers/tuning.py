"""Continuing a recognizer at a site: its classifier learns the new labels, and replays the old ones."""

from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional

from mfpipe.pipeline.store.corrections import NOT_AN_ANIMAL
from mfpipe.pipeline.training.initial_model import UNNAMED_ANIMAL, InitialModel
from mfpipe.pipeline.training.job import TrainingJob
from mfpipe.recognizers.calibration import PROTOTYPES, Calibration
from mfpipe.recognizers.frozen_training import FrozenTrainer, limit_boxes_per_label, minimize_loss
from mfpipe.recognizers.losses import build_descendant_matrix
from mfpipe.recognizers.network import Network
from mfpipe.recognizers.settings import Tuning

_REPLAY_COUNT = 2400
_SUPERSEDING_SIMILARITY = 0.6
_SUPERSEDED_WEIGHT = 0.02


class Tuner(FrozenTrainer):
    def __init__(self, network_type: type[Network], job: TrainingJob, initial: InitialModel) -> None:
        self.initial = initial
        self.initial_prototypes = load_file(initial.directory / PROTOTYPES)["prototypes"].float()
        super().__init__(network_type, job)

    @cached_property
    def tuning(self) -> Tuning:
        return self.settings.tuning or Tuning()

    def _prepare_job(self, job: TrainingJob) -> TrainingJob:
        boxes = job.data.boxes.sample(frac=1, random_state=job.seed)
        index_in_track = boxes.groupby(["source", "track_id", "label"]).cumcount().fillna(0)
        boxes = boxes[index_in_track < self.tuning.max_boxes_per_track].sort_index()
        job = replace(job, data=replace(job.data, boxes=boxes))
        return super()._prepare_job(limit_boxes_per_label(job, self.tuning.max_boxes_per_label))

    def _select_calibration(self, calibration: Calibration) -> Calibration:
        """The initial one: limits from one site's few boxes would not suit the inherited classes."""
        manifest = self.initial.manifest
        return Calibration(manifest.temperature, self.settings.naming or manifest.naming)

    def _find_prototypes(self, rows: NDArray) -> NDArray:
        rows = rows[~self.samples.boxes["label"].isin(self.job.rank_labels).to_numpy()[rows]]
        added = [super()._find_prototypes(rows)] if len(rows) else []
        return np.concatenate([self.initial_prototypes.numpy(), *added])

    def _fit_classifier(self, rows: NDArray) -> int:
        """Minimize the mixed-rank loss on `rows`, the replay loss, and a penalty on the weights' change."""
        classifier, tuning = self.network.get_submodule("classifier"), self.tuning
        assert isinstance(classifier, nn.Linear)
        temperature, inherited_count = self.initial.manifest.temperature, len(self.initial.manifest.labels)
        replayed, replay_weights = self._create_replay_samples(rows)
        inputs = torch.cat([self.features[rows.tolist()], replayed])
        # The offset lowers `not an animal` on purpose, so training must not compensate for it.
        offsets = getattr(self.settings, "non_animal_offset", 0) * (np.array(self.labels) == NOT_AN_ANIMAL)
        initial_logits = (self._compute_logits(inputs) + torch.from_numpy(offsets).float()) / temperature
        replay_targets = (
            initial_logits[len(rows) :, :inherited_count].softmax(dim=1) * replay_weights[:, None]
        )
        targets = self._build_targets(rows)
        sample_weights = torch.tensor(self.samples.compute_sampling_weights(rows), dtype=torch.float32)
        # Replay cannot protect the weights of features that the prototypes lack, so those stay unchanged.
        inputs = inputs[:, : self.initial_prototypes.shape[1] if len(replayed) else None]
        mean = inputs.mean(dim=0)
        scale = (inputs - mean).std().clamp(min=1e-6)
        normalized = (inputs - mean) / scale
        weight = torch.zeros(len(self.labels), inputs.shape[1], requires_grad=True)
        bias = torch.zeros(len(self.labels), requires_grad=True)

        def compute_loss() -> Tensor:
            log_scores = (initial_logits + functional.linear(normalized, weight, bias)).log_softmax(dim=1)
            exact, below = torch.where(targets, log_scores[: len(rows)], -torch.inf).logsumexp(dim=2)
            return (
                -sample_weights @ torch.lerp(exact, below, tuning.descendant_weight)
                - tuning.replay_weight * (replay_targets * log_scores[len(rows) :, :inherited_count]).sum()
                + tuning.l2_penalty * weight.square().sum()
            )

        iteration_count = minimize_loss(compute_loss, [weight, bias])
        with torch.no_grad():
            update = weight * temperature / scale
            classifier.weight[:, : update.shape[1]] += update.to(self.device)
            classifier.bias.add_((bias * temperature - update @ mean).to(self.device))
        return iteration_count

    def _build_targets(self, rows: NDArray) -> Tensor:
        """2 x rows x classes: the classes that are exactly right, and those at or below the box's label."""
        labels, classes = self.samples.boxes["label"].iloc[rows], np.array(self.labels, object)
        is_below = build_descendant_matrix(self.labels, self.job.taxonomy, labels.tolist())
        is_below |= (labels == UNNAMED_ANIMAL).to_numpy()[:, None] & (classes != NOT_AN_ANIMAL)
        is_rank_label = labels.isin(self.job.rank_labels).to_numpy()[:, None]
        is_exact = np.where(is_rank_label, is_below, labels.to_numpy()[:, None] == classes)
        return torch.from_numpy(np.stack([is_exact, is_below]))

    def _create_replay_samples(self, rows: NDArray) -> tuple[Tensor, Tensor]:
        """Return classifier inputs and their weights. Prototypes lack the context, if a network has any."""
        manifest, features = self.initial.manifest, self.features[rows.tolist()]
        if self.settings.views.scales or self.settings.views.full_frame:
            return features[:0], torch.zeros(0)
        prototypes = self.initial_prototypes.repeat(max(1, _REPLAY_COUNT // len(self.initial_prototypes)), 1)
        class_indices = pd.factorize(self.samples.boxes["label"].iloc[rows])[0]
        replayed = create_replay_features(
            prototypes, features, class_indices, self.network.width, self.job.seed
        )
        # Where a shipped model knew only a broad group, the site's labels for similar animals supersede it.
        is_broad = torch.tensor(
            [
                manifest.requires_species_admission
                and label not in manifest.admitted_labels
                and self.job.taxonomy.get_rank(label) != "species"
                for label in manifest.labels
            ]
        )[self._compute_logits(replayed)[:, : len(manifest.labels)].argmax(dim=1)]
        is_similar = (prototypes @ self.embeddings[rows.tolist()].T).amax(dim=1) >= _SUPERSEDING_SIMILARITY
        return replayed, torch.where(is_broad & is_similar, _SUPERSEDED_WEIGHT, 1.0) / len(replayed)


def create_replay_features(
    prototypes: Tensor, features: Tensor, class_indices: NDArray, width: int, seed: int
) -> Tensor:
    """Synthetic classifier inputs for the initial model's training data, of which only `prototypes` remain.

    A prototype holds the directions of the first blocks of `width` features. Each result is a prototype at
    the mean norms of `features`, plus the deviation of one of `features` from the mean of its class.
    """
    generator = torch.Generator().manual_seed(seed)
    classes, column_count = torch.from_numpy(class_indices), prototypes.shape[1]
    means = torch.stack([features[classes == index].mean(dim=0) for index in range(int(classes.max()) + 1)])
    norms = features[:, :column_count].unflatten(1, (-1, width)).norm(dim=2, keepdim=True).mean(dim=0)

    def rescale_blocks(vectors: Tensor) -> Tensor:
        return (functional.normalize(vectors.unflatten(1, (-1, width)), dim=2) * norms).flatten(1)

    centres = rescale_blocks(prototypes)
    rows = torch.randint(len(features), (len(centres),), generator=generator)
    deviations = (features - means[classes])[rows, :column_count]
    others = features[:, column_count:].mean(dim=0).expand(len(centres), -1)
    return torch.cat([rescale_blocks(centres + deviations), others], dim=1)
