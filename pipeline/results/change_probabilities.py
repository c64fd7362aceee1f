"""The probability that the answer about a frame or a track would raise a count of its deployment.

The constants are rough priors. They order the questions, and never enter a count.
"""

import numpy as np
from numpy.typing import NDArray

from mfpipe.pipeline.results.review_evidence import DeploymentEvidence
from mfpipe.pipeline.results.schemas import ItemReason
from mfpipe.pipeline.results.taxon_probabilities import estimate_taxon_probabilities

_MISSED_FRACTION, _MISSED_PRIOR_WEIGHT = 0.15, 8
"""The fraction of animals without a track, and the number of annotated animals that this prior is worth."""
_MAX_PEAK_PROBABILITY = 0.75
"""The probability that a frame exceeds MaxN if it does so when its tracks have their most probable taxa."""
_SEEN_DISCOUNT = 0.7
"""A frame near MaxN is this much less promising if all its animals were already seen on another frame."""
_UNTRACKED_ABSENT_FRACTION = 0.35
"""The probability that an animal below the threshold is of a taxon that the deployment lacks."""
_UNTRACKED_PERSISTENCE_S = 4.0
_ALTERNATIVE_DISCOUNT, _UNFAMILIAR_DISCOUNT = 0.3, 0.8
"""An answer tells much about other tracks that may be the same taxon, and little about unfamiliar ones."""
_MIN_PROBABILITY = 0.1


class ChangeModel:
    """Each `assume_` method discounts what a planned answer would decide."""

    def __init__(
        self, evidence: DeploymentEvidence, is_present: NDArray, taxa: NDArray, counts: NDArray
    ) -> None:
        """`counts` is frames x `taxa`, which are the taxa that animals of the deployment are named as."""
        self._evidence, self._taxa = evidence, taxa
        probabilities = estimate_taxon_probabilities(evidence, is_present)
        self._absent, self._alternatives = probabilities.absent, probabilities.alternatives
        self._is_seen = evidence.tracks.is_reviewed.copy()
        self._background = np.median(evidence.untracked_counts)
        self._explained_counts = np.zeros(len(counts))
        for frame in np.flatnonzero(evidence.is_annotated).tolist():
            self._explain_untracked_boxes(frame)
        self._exceeding = self._estimate_exceeding_probabilities(probabilities.present, counts)
        self._peak_probabilities = self._exceeding.max(axis=1, initial=0)
        self._box_counts = self._sum_by_frame(evidence.is_counted).clip(min=1)
        self._rates = np.zeros((3, len(counts)))
        """By frame, the Poisson rates of a higher MaxN, a new taxon, and one below the threshold."""

    def estimate_frame_probabilities(self) -> NDArray[np.float64]:
        evidence = self._evidence
        seen_fractions = (
            self._sum_by_frame(evidence.is_counted & self._is_seen[evidence.box_tracks]) / self._box_counts
        )
        box_probabilities = self._absent[evidence.box_tracks] * evidence.animal_probabilities
        untracked_counts = np.maximum(evidence.untracked_counts - self._explained_counts, 0)
        self._rates[0] = -np.log1p(-self._peak_probabilities * (1 - _SEEN_DISCOUNT * seen_fractions))
        self._rates[1] = self._sum_by_frame(-np.log1p(-0.99 * box_probabilities))
        self._rates[2] = untracked_counts * (_UNTRACKED_ABSENT_FRACTION if len(self._taxa) else 1)
        return -np.expm1(-self._rates.sum(axis=0)).round(6)

    def estimate_track_probabilities(self) -> NDArray[np.float64]:
        animal_probabilities = np.zeros(len(self._absent))
        np.maximum.at(animal_probabilities, self._evidence.box_tracks, self._evidence.animal_probabilities)
        return (self._absent * animal_probabilities).round(6)

    def explain_frame(self, frame: int) -> tuple[int, ItemReason, NDArray]:
        """Return the taxon (or -1) and the reason of the last estimate, and the taxa that may increase."""
        evidence, open_taxa = self._evidence, self._taxa[self._exceeding[frame] >= _MIN_PROBABILITY]
        match self._rates[:, frame].argmax():
            case 0:
                taxon = self._taxa[self._exceeding[frame].argmax()]
                return taxon, ItemReason.NEAR_MAX_N, np.append(open_taxa, taxon)
            case 1:
                boxes = evidence.get_frame_boxes(frame)
                tracks = evidence.box_tracks[boxes]
                track = tracks[(self._absent[tracks] * evidence.animal_probabilities[boxes]).argmax()]
                return *self.explain_track(track), open_taxa
        return -1, ItemReason.BELOW_THRESHOLD, open_taxa

    def explain_track(self, track: int) -> tuple[int, ItemReason]:
        taxon = self._alternatives[track]
        return taxon, ItemReason.ALTERNATIVE_TAXON if taxon >= 0 else ItemReason.UNIDENTIFIED

    def assume_annotated(self, frame: int) -> None:
        self.assume_identified(self._evidence.box_tracks[self._evidence.get_frame_boxes(frame)])
        self._explain_untracked_boxes(frame)

    def assume_identified(self, tracks: NDArray) -> None:
        for taxon in set(self._alternatives[tracks[self._absent[tracks] > _MIN_PROBABILITY]].tolist()):
            self._absent[self._alternatives == taxon] *= (
                _ALTERNATIVE_DISCOUNT if taxon >= 0 else _UNFAMILIAR_DISCOUNT
            )
        self._absent[tracks], self._is_seen[tracks] = 0, True

    def _sum_by_frame(self, values: NDArray) -> NDArray:
        return np.bincount(self._evidence.box_frames, values, len(self._evidence.frame_rows))

    def _explain_untracked_boxes(self, frame: int) -> None:
        """An annotation decides the weak detections on most frames, and those that persist near it."""
        evidence, explained = self._evidence, self._background
        if evidence.untracked_counts[frame] > self._background:
            decay = np.exp(-np.abs(evidence.times_s - evidence.times_s[frame]) / _UNTRACKED_PERSISTENCE_S)
            explained = np.maximum(evidence.untracked_counts[frame] * decay, self._background)
        np.maximum(self._explained_counts, explained, out=self._explained_counts)

    def _estimate_exceeding_probabilities(self, taxon_probabilities: NDArray, counts: NDArray) -> NDArray:
        """Return frames x taxa: the probability that the frame has more than the taxon's current MaxN.

        The animals that are not counted as the taxon, but may be, are a Poisson variable.
        """
        evidence, taxa, maxima = self._evidence, self._taxa, counts.max(axis=0)
        if not len(taxa):
            return counts
        track_probabilities = taxon_probabilities[:, taxa] * evidence.taxa.is_species[taxa]
        annotated_count = (evidence.is_counted & evidence.is_annotated[evidence.box_frames]).sum()
        missed_count = (
            _MISSED_FRACTION * _MISSED_PRIOR_WEIGHT + (evidence.is_missed & evidence.is_counted).sum()
        )
        missed_fraction = np.float32(missed_count / (_MISSED_PRIOR_WEIGHT + annotated_count))
        counts, rates = counts.copy(), np.zeros(counts.shape, np.float32)
        track_indices = np.arange(len(track_probabilities))
        for _ in range(2):  # Each track's two most probable taxa.
            best = track_probabilities.argmax(axis=1)
            values = track_probabilities[track_indices, best][evidence.box_tracks]
            track_probabilities[track_indices, best], columns = 0, best[evidence.box_tracks]
            values[evidence.is_counted & evidence.taxa.is_within[evidence.box_taxa, taxa[columns]]] = 0
            keys, is_likely = evidence.box_frames * len(taxa) + columns, (values >= 0.5) & evidence.is_counted
            np.add.at(
                rates.ravel(), keys, (values * evidence.animal_probabilities * ~is_likely).astype(np.float32)
            )
            np.add.at(counts.ravel(), keys[is_likely], np.float32(1))
        untracked_counts = np.maximum(evidence.untracked_counts - self._background, 0).astype(np.float32)
        rates += missed_fraction * counts + np.outer(
            untracked_counts, counts.sum(axis=0) / (counts.sum() + 1)
        )
        shortfalls = maxima - counts
        tails = 1 - np.exp(-rates) * (1 + rates * (shortfalls == 1))
        return np.maximum(tails * (shortfalls <= 1), shortfalls < 0).clip(max=_MAX_PEAK_PROBABILITY)
