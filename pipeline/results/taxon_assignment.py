"""Taxon assignment: the only code that turns labels and class scores into reported taxa.

It has two steps. `predict_taxa` and `convert_labels` give the taxon that a model's output supports, which
depends on one track alone. `TaxonAssigner` then applies what depends on the whole survey: the species list,
the verified species, the few-shot classifier's predictions, and corrections.
"""

from collections.abc import Collection, Iterable, Sequence
from functools import lru_cache

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mfpipe.pipeline.base.records import RANKS, UNKNOWN, ModelInfo, NamingRule
from mfpipe.pipeline.results.formatting import format_classification
from mfpipe.pipeline.results.schemas import (
    AnnotationMatch,
    CorrectionKind,
    Reason,
    get_codes,
    select_enum,
    take_names,
)
from mfpipe.pipeline.results.species import SiteSpecies, match_species
from mfpipe.pipeline.store.corrections import NOT_AN_ANIMAL
from mfpipe.pipeline.taxonomy.names import is_unidentified
from mfpipe.pipeline.taxonomy.tree import Taxonomy, get_lineage_depth

_ATYPICAL_RANK_OFFSET = 4
"""Without `NamingRule.doubt_rank`, an atypical track is reported this many ranks above its label."""
_CLASS_DEPTH = RANKS.index("class") + 1
_CORRECTION_REASONS = {
    Reason.RENAMED: CorrectionKind.RENAME,
    Reason.REJECTED: CorrectionKind.REJECT,
    Reason.DRAWN: CorrectionKind.DRAW,
    Reason.ANNOTATED: CorrectionKind.ANNOTATE,
}


def pool_scores(values: NDArray, groups: NDArray) -> tuple[NDArray, NDArray]:
    """Return the sorted distinct `groups`, and the mean of the rows of `values` in each."""
    means = pd.DataFrame(values, copy=False).groupby(groups).mean()
    return means.index.to_numpy(), means.to_numpy(np.float32).reshape(len(means), *values.shape[1:])


def predict_taxa(
    scores: NDArray,
    labels: Sequence[str],
    taxonomy: Taxonomy,
    rule: NamingRule,
    novelty: NDArray | None = None,
) -> pd.DataFrame:
    """Return label, score, predicted_taxon and prediction_reason for each row of `scores`.

    `predicted_taxon` is the deepest of the label and its ancestors whose probability, which is the sum over
    all labels at or below it, reaches `rule.threshold`. If the label is NOT_AN_ANIMAL and misses the
    threshold, the most probable other label takes its role.
    """
    row_count, label_indices = len(scores), scores.argmax(axis=1)
    label_scores = scores[np.arange(row_count), label_indices]
    novelty = np.zeros(row_count) if novelty is None else novelty
    is_atypical = novelty > (np.inf if rule.doubt_novelty is None else rule.doubt_novelty)
    is_out_of_distribution = novelty > (np.inf if rule.unknown_novelty is None else rule.unknown_novelty)
    is_animal = np.array(labels) != NOT_AN_ANIMAL
    start_indices = label_indices.copy()
    is_uncertain = ~is_animal[label_indices] & (label_scores < rule.threshold)
    start_indices[is_uncertain] = np.where(is_animal, scores[is_uncertain], -1).argmax(axis=1)

    taxa, taxon_indices, is_label = [UNKNOWN], np.zeros(row_count, int), np.zeros(row_count, bool)
    members = _index_labels_by_taxon(tuple(labels), taxonomy)
    for index in np.unique(start_indices):
        rows = np.flatnonzero((start_indices == index) & ~is_out_of_distribution)
        for step, taxon in enumerate(_get_candidate_taxa(labels[index], taxonomy)):
            if not len(rows):
                break
            is_accepted = scores[np.ix_(rows, members[taxon])].sum(axis=1) >= rule.threshold
            if not _is_allowed_when_atypical(taxon, labels[index], taxonomy, rule):
                is_accepted &= ~is_atypical[rows]
            taxon_indices[rows[is_accepted]], is_label[rows[is_accepted]] = len(taxa), step == 0
            taxa.append(taxon)
            rows = rows[~is_accepted]
    is_raised = ~is_label | is_uncertain
    reasons = {
        Reason.OUT_OF_DISTRIBUTION: is_out_of_distribution,
        Reason.ATYPICAL: is_raised & is_atypical,
        Reason.LOW_SCORE: is_raised,
    }
    return pd.DataFrame(
        {
            "label": take_names(labels, label_indices),
            "score": label_scores,
            "predicted_taxon": take_names(taxa, taxon_indices),
            "prediction_reason": select_enum(Reason, reasons),
        }
    )


def convert_labels(labels: Sequence[str], indices: NDArray, taxonomy: Taxonomy) -> pd.DataFrame:
    """Return predicted_taxon and prediction_reason for `labels[indices]`, which have no class scores."""
    is_blank = np.array([is_unidentified(label) and label not in taxonomy for label in labels], bool)
    taxa = [
        UNKNOWN if blank else taxonomy.get_taxon(label) for label, blank in zip(labels, is_blank, strict=True)
    ]
    reasons = select_enum(Reason, {Reason.NO_LABEL: is_blank[indices]})
    return pd.DataFrame({"predicted_taxon": take_names(taxa, indices), "prediction_reason": reasons})


def assign_taxa(
    scores: NDArray,
    labels: Sequence[str],
    taxonomy: Taxonomy,
    rule: NamingRule,
    novelty: NDArray | None = None,
    assigner: TaxonAssigner | None = None,
) -> pd.DataFrame:
    """Return label, score, taxon, rank and reason as text, for scores that are not in a run store."""
    table = predict_taxa(scores, labels, taxonomy, rule, novelty)
    if assigner:
        nulls = take_names([], np.full(len(table), -1))
        table = assigner.assign(table.assign(correction=nulls, corrected_taxon=nulls))
    else:
        table = table.assign(taxon=table["predicted_taxon"], reason=table["prediction_reason"])
    return pd.DataFrame(format_classification(table, taxonomy, rule.threshold))


class TaxonAssigner:
    """Maps predicted taxa to the taxa that a survey reports."""

    def __init__(
        self,
        model: ModelInfo,
        taxonomy: Taxonomy,
        site: SiteSpecies,
        species_list: Sequence[str],
        verified_taxa: Collection[str],
    ) -> None:
        self.verified_taxa = frozenset(verified_taxa)
        self._taxonomy, self._requires_admission = taxonomy, model.requires_species_admission
        self._species_list = species_list
        self._reportable: set[str] | None = None
        if self._requires_admission:
            groups = [label for label in model.labels if taxonomy.get_rank(label) != "species"]
            self._reportable = {taxonomy.get_taxon(label) for label in groups}
            trained = [
                label for label in model.admitted_labels if site.allowed is None or label in site.allowed
            ]
            self._reportable |= self._collect_ancestors(
                [*site.admitted, *species_list, *verified_taxa, *trained]
            )
        elif site.allowed is not None:
            self._reportable = self._collect_ancestors([*site.allowed, *species_list])

    def get_reported_taxon(self, predicted_taxon: str) -> str:
        """Return `predicted_taxon` or its deepest ancestor that the survey admits, or else UNKNOWN."""
        if self._reportable is None or predicted_taxon == NOT_AN_ANIMAL:
            return predicted_taxon
        for taxon in reversed(self._taxonomy.get_enclosing_taxa(predicted_taxon)):
            is_broad = 0 < get_lineage_depth(self._taxonomy.get_lineage(taxon)) <= _CLASS_DEPTH
            if taxon in self._reportable or (self._requires_admission and is_broad):
                return taxon
        return UNKNOWN

    def select_admitted(self, taxa: Sequence[str]) -> set[str]:
        """Return those of `taxa`, which need not be the model's, that are verified or on the species list."""
        allowed = match_species(self._species_list, taxa, self._taxonomy).allowed
        return set(taxa) if allowed is None else set(taxa) & (allowed | self.verified_taxa)

    def assign(self, table: pd.DataFrame) -> pd.DataFrame:
        """Add `taxon` and `reason` to a table of tracks or boxes."""
        predicted = table["predicted_taxon"].cat.categories.tolist()
        reported = [self.get_reported_taxon(taxon) for taxon in predicted]
        predicted_codes = get_codes(table["predicted_taxon"])
        corrected_codes = get_codes(table["corrected_taxon"])
        is_corrected, differs = (
            corrected_codes >= 0,
            np.array(reported, object) != np.array(predicted, object),
        )
        is_raised = differs[predicted_codes] & ~is_corrected
        conditions = {
            reason: (table["correction"] == kind).to_numpy() for reason, kind in _CORRECTION_REASONS.items()
        }
        if "annotation_match" in table:
            matches = [AnnotationMatch.MATCHED, AnnotationMatch.CONFLICTING]
            conditions[Reason.MATCHED_ANNOTATION] = table["annotation_match"].isin(matches).to_numpy()
        conditions[Reason.INFERRED] = is_corrected & table["correction"].isna().to_numpy()
        conditions[Reason.NOT_ADMITTED if self._requires_admission else Reason.NOT_LISTED] = is_raised
        reasons = select_enum(Reason, conditions)
        reason_codes = np.where(
            is_corrected | is_raised, reasons.codes, get_codes(table["prediction_reason"])
        )
        table = table.assign(
            taxon=take_names(
                [*reported, *table["corrected_taxon"].cat.categories],
                np.where(is_corrected, corrected_codes.astype(np.int32) + len(reported), predicted_codes),
            ),
            reason=pd.Categorical.from_codes(reason_codes, dtype=reasons.dtype),
        )
        return _apply_few_shot_predictions(table, ~is_corrected) if "few_shot_taxon" in table else table

    def _collect_ancestors(self, names: Iterable[str]) -> set[str]:
        names = list(names)
        taxonomy = self._taxonomy.with_inferred_lineages(names)
        return {taxon for name in names for taxon in taxonomy.get_enclosing_taxa(taxonomy.get_taxon(name))}


def _apply_few_shot_predictions(table: pd.DataFrame, is_uncorrected: NDArray) -> pd.DataFrame:
    """Replace the label, score, taxon and reason of the rows that the few-shot classifier names."""
    is_named = is_uncorrected & table["few_shot_taxon"].notna().to_numpy()
    if not is_named.any():
        return table

    def replace_names(column: str, replacement: str) -> pd.Categorical:
        names = table[column].cat.categories
        codes = np.where(
            is_named, get_codes(table[replacement]) + np.int32(len(names)), get_codes(table[column])
        )
        return take_names([*names, *table[replacement].cat.categories], codes)

    is_doubtful = is_named & (table["few_shot_label"] != table["few_shot_taxon"]).to_numpy()
    reasons = select_enum(Reason, {Reason.FEW_SHOT_DOUBTFUL: is_doubtful, Reason.FEW_SHOT: is_named})
    columns = {
        "taxon": replace_names("taxon", "few_shot_taxon"),
        "reason": table["reason"].mask(is_named, reasons),
    }
    for prefix in ("", "track_") if "track_label" in table else ("",):
        columns[f"{prefix}label"] = replace_names(f"{prefix}label", "few_shot_label")
        columns[f"{prefix}score"] = table[f"{prefix}score"].mask(is_named, table["few_shot_score"])
    return table.assign(**columns)


@lru_cache(maxsize=8)
def _index_labels_by_taxon(labels: tuple[str, ...], taxonomy: Taxonomy) -> dict[str, list[int]]:
    """For each taxon, return the indices of the labels at or below it."""
    indices: dict[str, list[int]] = {}
    for index, label in enumerate(labels):
        for taxon in _get_candidate_taxa(label, taxonomy):
            indices.setdefault(taxon, []).append(index)
    return indices


def _get_candidate_taxa(label: str, taxonomy: Taxonomy) -> list[str]:
    """Return the taxon of `label`, followed by its ancestors from the deepest upwards."""
    return taxonomy.get_enclosing_taxa(taxonomy.get_taxon(label))[::-1]


def _is_allowed_when_atypical(taxon: str, label: str, taxonomy: Taxonomy, rule: NamingRule) -> bool:
    depth, label_depth = (get_lineage_depth(taxonomy.get_lineage(name)) for name in (taxon, label))
    if rule.doubt_rank:
        return taxon == NOT_AN_ANIMAL or 0 < depth <= RANKS.index(rule.doubt_rank) + 1
    return taxon != taxonomy.get_taxon(label) and depth <= max(1, label_depth - _ATYPICAL_RANK_OFFSET)
