"""From the few-shot classifier's probabilities to labels and taxa, given what the recognizer reports.

A recognizer's taxon may always be made more exact. It is contradicted only as far as reviewers have
contradicted it too.
"""

from collections.abc import Iterable

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mfpipe.pipeline.base.records import UNKNOWN, NamingRule
from mfpipe.pipeline.results.counts import get_enclosing_taxa
from mfpipe.pipeline.results.schemas import get_codes
from mfpipe.pipeline.results.taxon_assignment import predict_taxa
from mfpipe.pipeline.store.corrections import NOT_AN_ANIMAL
from mfpipe.pipeline.taxonomy.tree import Taxonomy

MIN_TAXON_PROBABILITY = 0.5
"""A lower --name-threshold does not apply, because it would give every animal one of the few taxa."""


class TrackNamer:
    def __init__(
        self,
        labels: list[str],
        reported_by_prediction: dict[str, str],
        examples: pd.DataFrame,
        taxonomy: Taxonomy,
        threshold: float,
    ) -> None:
        """`labels` are the classes that may be given. `reported_by_prediction` maps the recognizer's taxa
        to those that the survey admits. `examples` has `taxon`, and `reported`: the taxon without review.
        """
        reported = list(reported_by_prediction.values())
        self._labels, self._reported, self._taxonomy = labels, reported, taxonomy
        self._rule = NamingRule(max(threshold, MIN_TAXON_PROBABILITY))
        # An improbable label must not hide a species that the recognizer predicts and the survey withholds.
        self._min_scores = np.where(
            self._mark_compatible_labels(reported_by_prediction),
            MIN_TAXON_PROBABILITY / len(labels) ** 2,
            MIN_TAXON_PROBABILITY,
        )
        pairs = examples[["reported", "taxon"]].value_counts().reset_index()
        pairs["errors"] = pairs["count"] * [
            not self._is_compatible(*pair) for pair in pairs[["reported", "taxon"]].to_numpy().tolist()
        ]
        totals = pairs.groupby("reported")[["errors", "count"]].sum().reindex(reported, fill_value=0)
        error_rates = (totals["errors"] / (totals["count"] + 1)).to_numpy(np.float32)
        self._odds_factors = np.where(
            self._mark_compatible_labels(reported), np.float32(1), error_rates[:, None]
        )
        self.names: list[str] = []
        self._name_indices: dict[str, int] = {}

    def name_tracks(
        self, probabilities: NDArray, reported_indices: NDArray
    ) -> tuple[NDArray, NDArray, NDArray]:
        """Return each track's label and taxon, as indices into `names`, and the label's probability.

        `reported_indices` are indices into `reported_by_prediction`. A result of -1 keeps the recognizer's.
        """
        weighted = probabilities * self._odds_factors[reported_indices]
        probabilities = weighted / (weighted + 1 - probabilities).clip(min=1e-9)
        predictions = predict_taxa(probabilities, self._labels, self._taxonomy, self._rule)
        label_indices, scores = probabilities.argmax(axis=1), predictions["score"].to_numpy()
        predicted = predictions["predicted_taxon"].cat.categories.tolist()
        columns = reported_indices, label_indices, get_codes(predictions["predicted_taxon"])
        shape = len(self._reported), len(self._labels), len(predicted), 2
        keys = np.ravel_multi_index((*columns, scores >= MIN_TAXON_PROBABILITY), shape)
        rows, distinct_keys = pd.factorize(keys)
        decisions = np.full((len(distinct_keys), 2), -1, np.int32)
        for decision, *indices, is_probable in zip(
            decisions, *np.unravel_index(distinct_keys, shape), strict=True
        ):
            label = self._labels[indices[1]]
            if taxon := self._select_taxon(
                self._reported[indices[0]], label, predicted[indices[2]], is_probable
            ):
                decision[:] = self._get_name_index(label), self._get_name_index(taxon)
        labels, taxa = np.where(
            scores >= self._min_scores[reported_indices, label_indices], decisions[rows].T, -1
        )
        return labels, taxa, scores

    def _select_taxon(self, reported: str, label: str, predicted: str, is_probable: bool) -> str | None:
        """`predicted` is `label` or the ancestor that reached the threshold. None keeps the recognizer's."""
        predicted = label if predicted == self._taxonomy.get_taxon(label) else predicted
        if self._contains(label, reported):
            return None
        if NOT_AN_ANIMAL in (reported, label):
            return predicted if predicted == label else None
        if self._contains(reported, label):
            return predicted if self._contains(reported, predicted) else reported
        if not self._contains(predicted, reported):
            return predicted
        ancestors = get_enclosing_taxa(reported, self._taxonomy)
        shared = [UNKNOWN, *(ancestor for ancestor in ancestors if self._contains(ancestor, label))]
        return shared[-1] if is_probable else None

    def _mark_compatible_labels(self, names: Iterable[str]) -> NDArray[np.bool_]:
        return np.array([[self._is_compatible(name, label) for label in self._labels] for name in names])

    def _contains(self, ancestor: str, name: str) -> bool:
        return ancestor == UNKNOWN or ancestor in get_enclosing_taxa(name, self._taxonomy)

    def _is_compatible(self, first: str, second: str) -> bool:
        return self._contains(first, second) or self._contains(second, first)

    def _get_name_index(self, name: str) -> int:
        if name not in self._name_indices:
            self._name_indices[name] = len(self.names)
            self.names.append(name)
        return self._name_indices[name]
