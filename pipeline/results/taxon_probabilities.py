"""What the unreviewed tracks of a deployment may be, given the model's scores and the reviewed tracks."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from mfpipe.pipeline.results.review_evidence import DeploymentEvidence, TrackEvidence

LABEL_PRIOR_WEIGHT = 0.5
"""A label counts as this many reviewed tracks of its own taxon, beside those that review found for it."""
_OVERCONFIDENCE = 0.08
"""The probability that a confident track is a taxon that the deployment lacks, before any review."""
_UNIDENTIFIED_PROBABILITY = 0.4
"""The same for a track of a higher taxon, or one that is unlike the training data."""
_MIN_ALTERNATIVE_PROBABILITY = 0.2
_DISCOVERY_RATE, _DISCOVERY_PRIOR_WEIGHT = 0.7, 2
"""The prior probability that an outlier is a new taxon, and its weight in reviewed outliers."""
_IDENTIFIED_OUTLIER_WEIGHT = 0.25
_OUTLIER_RATIOS = 1.5, 3.0
"""A track is unlike the reviewed ones between these multiples of the typical distance between neighbours."""
_NEIGHBOUR_RANK, _MAX_NEIGHBOUR_QUERIES = 3, 100
_MAX_EXAMPLES_PER_TAXON = 50
_FEW_SHOT_WEIGHT, _DOUBTFUL_FEW_SHOT_WEIGHT = 0.9, 0.35
"""The probability of a few-shot label. Its score is not used, or each fit would change every deployment."""


@dataclass(frozen=True)
class TaxonProbabilities:
    """One row for each track. A reviewed track has zeros."""

    present: NDArray[np.float32]
    """Tracks x taxa: the probability of being exactly that taxon."""
    absent: NDArray[np.float64]
    """The probability of being a taxon that the deployment does not have yet."""
    alternatives: NDArray[np.int64]
    """The most probable such taxon, or -1 if the evidence is only that the track is unfamiliar."""


def estimate_taxon_probabilities(evidence: DeploymentEvidence, is_present: NDArray) -> TaxonProbabilities:
    """`is_present` marks the taxa that the deployment counts now."""
    tracks, taxa = evidence.tracks, evidence.taxa
    label_count, is_reviewed = len(taxa.label_taxa), tracks.is_reviewed
    # Row l is the distribution of the taxa that the tracks with label l turned out to have.
    confusion = np.zeros((label_count, len(taxa.names)), np.float32)
    np.add.at(confusion.T, tracks.taxa[is_reviewed], tracks.scores[is_reviewed])
    totals = confusion.sum(axis=1) + LABEL_PRIOR_WEIGHT
    confusion[np.arange(label_count), taxa.label_taxa] += LABEL_PRIOR_WEIGHT
    probabilities = tracks.scores @ (confusion / totals[:, None])
    has_no_scores = ~tracks.scores.any(axis=1)
    probabilities[has_no_scores, tracks.taxa[has_no_scores]] = 1

    is_animal = taxa.is_within.any(axis=1)
    is_absent, is_broad = is_animal & taxa.is_species & ~is_present, is_animal & ~taxa.is_species
    broad_fractions = tracks.scores @ (is_broad[taxa.label_taxa] * LABEL_PRIOR_WEIGHT / totals)
    decay = 1 / np.sqrt(1 + is_reviewed.sum() / 4)
    is_doubtful = tracks.is_atypical | (has_no_scores & ~taxa.is_species[tracks.taxa])
    unfamiliar = _UNIDENTIFIED_PROBABILITY * np.maximum(broad_fractions, is_doubtful * decay)
    unfamiliar = np.maximum(unfamiliar, _OVERCONFIDENCE * decay * (probabilities @ is_animal))
    if neighbours := _compare_with_examples(tracks, len(taxa.names)):
        neighbour_probabilities, outlier_fractions, has_embedding = neighbours
        is_unidentified = ~taxa.is_species[tracks.taxa] | (tracks.few_shot_labels >= 0)
        weights = (is_unidentified * has_embedding * (1 - outlier_fractions))[:, None].astype(np.float32)
        probabilities += weights * (neighbour_probabilities - probabilities)
        outlier_weights = np.where(is_unidentified | tracks.is_atypical, 1, _IDENTIFIED_OUTLIER_WEIGHT)
        outlier_weights = outlier_weights * has_embedding * (probabilities @ is_animal)
        outlier_weights *= _estimate_discovery_rate(tracks, outlier_fractions * has_embedding)
        unfamiliar = np.maximum(unfamiliar, outlier_weights * outlier_fractions)

    rows = np.flatnonzero(tracks.few_shot_labels >= 0)
    few_shot_weights = np.where(
        tracks.is_few_shot_doubtful[rows], _DOUBTFUL_FEW_SHOT_WEIGHT, _FEW_SHOT_WEIGHT
    )
    probabilities[rows] *= 1 - few_shot_weights[:, None]
    probabilities[rows, tracks.few_shot_labels[rows]] += few_shot_weights
    probabilities[is_reviewed] = 0
    absent_probabilities = probabilities * is_absent
    labelled = absent_probabilities.sum(axis=1, dtype=np.float64).round(4)
    unfamiliar = unfamiliar.round(4) * ~is_reviewed
    return TaxonProbabilities(
        probabilities,
        labelled + (1 - labelled) * unfamiliar,
        np.where(
            labelled > np.minimum(unfamiliar, _MIN_ALTERNATIVE_PROBABILITY),
            absent_probabilities.argmax(axis=1),
            -1,
        ),
    )


def _estimate_discovery_rate(tracks: TrackEvidence, outlier_fractions: NDArray) -> float:
    """Return the probability that an outlier is a new taxon, and not just a poor image of a known one.

    Good and Turing's estimate is the fraction of the reviewed outliers that are alone in their taxon. It is
    too low where animals arrive in groups, so it is averaged with the prior.
    """
    taxa, weights = tracks.taxa[tracks.is_reviewed], outlier_fractions[tracks.is_reviewed]
    discoveries = weights[np.bincount(taxa)[taxa] == 1].sum() + _DISCOVERY_RATE * _DISCOVERY_PRIOR_WEIGHT
    estimate = min(discoveries / (weights.sum() + _DISCOVERY_PRIOR_WEIGHT), _DISCOVERY_RATE)
    return (estimate + _DISCOVERY_RATE) / 2


def _compare_with_examples(
    tracks: TrackEvidence, taxon_count: int
) -> tuple[NDArray, NDArray, NDArray] | None:
    """Return each track's taxon probabilities by its nearest reviewed tracks, how unlike those it is
    (0 to 1), and whether it has an embedding.

    Distances are relative to those between the deployment's own tracks, so they suit any recognizer.
    """
    if tracks.embeddings is None:
        return None
    has_embedding = tracks.embeddings.any(axis=1)
    examples, embeddings = (
        np.flatnonzero(tracks.is_reviewed & has_embedding),
        tracks.embeddings[has_embedding],
    )
    if not len(examples) or len(embeddings) < 2:
        return None
    queries = embeddings[:: -(-len(embeddings) // _MAX_NEIGHBOUR_QUERIES)]
    rank = min(_NEIGHBOUR_RANK, max(len(embeddings) // 4, 1))
    scale = max(float(np.median(np.partition(1 - queries @ embeddings.T, rank, axis=1)[:, rank])), 0.01)
    example_taxa = np.unique(tracks.taxa[examples])
    distances = np.empty((len(has_embedding), len(example_taxa)), np.float32)
    for column, taxon in enumerate(example_taxa):
        rows = examples[tracks.taxa[examples] == taxon][:_MAX_EXAMPLES_PER_TAXON]
        similarities = tracks.embeddings @ tracks.embeddings[rows].T
        similarities[rows, np.arange(len(rows))] = -1  # A reviewed track is compared with the others.
        distances[:, column] = (1 - similarities.max(axis=1)) / scale
    nearest = distances.min(axis=1)
    weights = np.exp(4 * (nearest[:, None] - distances))
    probabilities = np.zeros((len(has_embedding), taxon_count), np.float32)
    probabilities[:, example_taxa] = weights / weights.sum(axis=1, keepdims=True)
    return probabilities, np.interp(nearest, _OUTLIER_RATIOS, [0, 1]), has_embedding
