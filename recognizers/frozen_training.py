"""Training only a recognizer's classifier, on features that are computed once for each box."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from mfpipe.pipeline.annotations.records import shuffle_round_robin
from mfpipe.pipeline.training.job import TrainingJob
from mfpipe.recognizers.calibration import find_prototypes
from mfpipe.recognizers.training import Trainer

_EXTRACTION_TIME_FRACTION = 0.7
_MAX_ITERATIONS = 150


class FrozenTrainer(Trainer, ABC):
    @abstractmethod
    def _fit_classifier(self, rows: NDArray) -> int:
        """Update `network.classifier` in place, and return the iteration count."""

    @property
    def features(self) -> Tensor:
        """The classifier's input for each sample; NaN for those that did not fit the deadline."""
        return self._outputs[0]

    @property
    def embeddings(self) -> Tensor:
        return self._outputs[1]

    @cached_property
    def _outputs(self) -> tuple[Tensor, Tensor]:
        job, boxes, batch_size = self.job, self.samples.boxes, self.settings.optimizer.batch
        deadline = time.monotonic() + job.seconds_left() * _EXTRACTION_TIME_FRACTION
        # The first rows have every label, in training and in validation.
        strata = boxes.groupby(["label", boxes["group"].isin(job.held_out)]).ngroup()
        rows = shuffle_round_robin(strata.to_frame("stratum"), "stratum").index.to_numpy()
        min_count, parts = strata.nunique(), []
        with (
            torch.no_grad(),
            torch.autocast(self.device.type, self.dtype, enabled=self.dtype != torch.float32),
        ):
            for batch in self.samples.iter_batches(rows, batch_size):
                outputs = self.network.eval()(*(torch.from_numpy(array).to(self.device) for array in batch))
                parts.append([outputs.fused.float().cpu(), functional.normalize(outputs.roi.float()).cpu()])
                count = min(len(rows), len(parts) * batch_size)
                job.progress("Encoding boxes", count / len(rows))
                if time.monotonic() > deadline and count >= min_count:
                    break
        features, embeddings = (
            torch.full((len(rows), tensors[0].shape[1]), torch.nan).index_copy(
                0, torch.from_numpy(rows[:count].copy()), torch.cat(tensors)
            )
            for tensors in zip(*parts, strict=True)
        )
        return features, embeddings

    def _get_min_forward_count(self) -> int:
        return max(self.settings.optimizer.batch, 2 * self.job.data.boxes["label"].nunique())

    @torch.no_grad()
    def _compute_logits(self, features: Tensor) -> Tensor:
        return self.network.get_submodule("classifier")(features.to(self.device)).cpu()

    def _score_rows(self, rows: NDArray) -> tuple[NDArray, NDArray]:
        return self._compute_logits(self.features[rows.tolist()]).numpy(), self.embeddings[
            rows.tolist()
        ].numpy()

    def _train_on_rows(
        self, rows: NDArray, validation_rows: NDArray, time_fraction: float, stage: str
    ) -> tuple[int, NDArray, NDArray]:
        is_extracted = self.features[:, 0].isfinite().numpy()
        rows, validation_rows = rows[is_extracted[rows]], validation_rows[is_extracted[validation_rows]]
        self.job.progress(stage, 0)
        steps = self._fit_classifier(rows)
        self.job.progress(stage, 1)
        return steps, self._find_prototypes(rows), validation_rows

    def _find_prototypes(self, rows: NDArray) -> NDArray:
        return find_prototypes(self.embeddings[rows.tolist()].numpy(), self.samples.classes[rows])


def limit_boxes_per_label(job: TrainingJob, max_count: int) -> TrainingJob:
    """Keep `max_count` boxes of each label in each data set, from as many recordings as possible."""
    tables = [
        shuffle_round_robin(boxes, "group").head(max_count)
        for _, boxes in job.data.boxes.groupby(["dataset", "label"])
    ]
    return replace(job, data=replace(job.data, boxes=pd.concat(tables).sort_index().reset_index(drop=True)))


def minimize_loss(compute_loss: Callable[[], Tensor], parameters: list[Tensor]) -> int:
    """Run L-BFGS on `parameters`, and return its iteration count."""
    optimizer = torch.optim.LBFGS(parameters, max_iter=_MAX_ITERATIONS, line_search_fn="strong_wolfe")

    def compute_gradients() -> Tensor:
        optimizer.zero_grad()
        loss = compute_loss()
        loss.backward()
        return loss

    optimizer.step(compute_gradients)
    return optimizer.state[parameters[0]]["n_iter"]
