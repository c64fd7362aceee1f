"""Training a probe: a classifier on both embeddings, starting from that of the initial model."""

import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from mfpipe.pipeline.store.corrections import NOT_AN_ANIMAL
from mfpipe.pipeline.training.job import TrainingJob
from mfpipe.recognizers.frozen_training import FrozenTrainer, limit_boxes_per_label, minimize_loss
from mfpipe.recognizers.losses import MixedRankCrossEntropy, build_descendant_matrix
from mfpipe.recognizers.probe.network import Probe, ProbeSettings
from mfpipe.recognizers.tuning import Tuner


class ProbeTrainer(FrozenTrainer):
    network: Probe
    settings: ProbeSettings

    def _prepare_job(self, job: TrainingJob) -> TrainingJob:
        return limit_boxes_per_label(super()._prepare_job(job), self.settings.max_boxes_per_label)

    def _fit_classifier(self, rows: NDArray) -> int:
        """Minimize the mixed-rank loss, with a penalty on the distance from the initial classifier."""
        settings, classifier = self.settings, self.network.classifier
        features, classes = self.features[rows.tolist()], torch.from_numpy(self.samples.classes[rows])
        weights = torch.tensor(self.samples.compute_sampling_weights(rows), dtype=torch.float32)
        prior = torch.bincount(classes, weights, len(self.labels)).clamp(min=1e-6)
        descendants = torch.from_numpy(build_descendant_matrix(self.labels, self.job.taxonomy))
        criterion = MixedRankCrossEntropy(
            descendants, settings.loss.descendant_weight, settings.loss.label_smoothing
        )
        penalties = torch.full((features.shape[1],), settings.l2_penalty)
        penalties[: self.network.width] = settings.tuned_l2_penalty
        with torch.no_grad():
            initial_logits = classifier(features.to(self.device)).cpu()
        initial_logits += settings.loss.logit_adjustment * prior.log()
        mean = weights @ features
        centred = features - mean
        weight = torch.zeros(classifier.weight.shape, requires_grad=True)
        bias = torch.zeros(len(self.labels), requires_grad=True)

        def compute_loss() -> Tensor:
            losses = criterion.compute_losses(
                initial_logits + functional.linear(centred, weight, bias), classes
            )
            return weights @ losses + (penalties * weight**2).sum()

        iteration_count = minimize_loss(compute_loss, [weight, bias])
        with torch.no_grad():
            offsets = settings.non_animal_offset * torch.tensor(
                [label == NOT_AN_ANIMAL for label in self.labels]
            )
            classifier.weight.add_(weight.to(self.device))
            classifier.bias.add_((bias - weight @ mean - offsets).to(self.device))
        return iteration_count


def train_probe(job: TrainingJob) -> None:
    (Tuner(Probe, job, job.initial) if job.initial else ProbeTrainer(Probe, job)).run()
