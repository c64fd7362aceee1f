"""Choosing the review items of one deployment.

Required items bring every MaxN onto an annotated frame. Exploratory items look for animals that the counts
lack, while the probability of finding one exceeds a threshold that rises with each annotated frame.

The queue terminates. An answer annotates a new frame, verifies a track, or repeats an annotation, and none
of those is asked for twice.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from mfpipe.pipeline.results.change_probabilities import ChangeModel
from mfpipe.pipeline.results.review_evidence import DeploymentEvidence
from mfpipe.pipeline.results.schemas import ItemKind, ItemReason

ANSWER_RADIUS_S = 1.0
"""A frame item is answered by an annotation within this time, because a person steps to the best frame."""
BASE_THRESHOLD, THRESHOLD_FRAME_SCALE = 0.1, 3.2
"""See `get_threshold`."""
MIN_TRACK_PROBABILITY = 0.4
"""A track item shows one animal and a frame item all, so a track item must be more promising."""
DOUBT_PRIORITY = 2.0
"""Added for a frame with a track that the few-shot classifier doubts, since the answer teaches it most."""


@dataclass(frozen=True)
class Item:
    kind: ItemKind
    index: int
    """A frame or a track of the deployment's evidence."""
    taxon: int
    reason: ItemReason
    priority: float


def get_threshold(frame_count: int) -> float:
    """Return the probability that an exploratory item needs after `frame_count` frames of its deployment."""
    return 1 - (1 - BASE_THRESHOLD) / (1 + frame_count / THRESHOLD_FRAME_SCALE) ** 0.25


class DeploymentPlanner:
    """`items` is the plan if the current counts prove right. `open_taxa` are the cells that it bears on."""

    def __init__(self, evidence: DeploymentEvidence) -> None:
        self._evidence, taxa = evidence, evidence.taxa
        self._is_named = np.bincount(evidence.box_taxa[evidence.is_counted], minlength=len(taxa.names)) > 0
        self._is_present = taxa.is_within[self._is_named].any(axis=0)
        self._columns = np.flatnonzero(self._is_present)
        self._counts = evidence.count_by_frame(evidence.is_counted, self._columns)
        self._maxima = self._counts.max(axis=0)
        self._confirmed = self._counts[evidence.is_annotated].max(axis=0, initial=0)
        self._is_covered = self._mark_intervals(evidence.is_annotated)
        self._is_planned = np.zeros(len(evidence.frame_rows), bool)
        self._planned_frames: list[int] = []
        self._is_asked = np.zeros(len(evidence.tracks.taxa), bool)
        self._is_open = np.zeros(len(taxa.names), bool)
        self.items: list[Item] = []
        for track in np.flatnonzero(evidence.tracks.is_conflicting).tolist():
            self._add_track_item(track, ItemReason.CONFLICTING, 1.0)
        self._plan_required_items()
        self._plan_exploratory_items()
        self.open_taxa = np.flatnonzero(taxa.is_within[self._is_open].any(axis=0))

    def _mark_intervals(self, is_centre: NDArray) -> NDArray[np.bool_]:
        is_marked = np.zeros(len(is_centre), bool)
        for frame in np.flatnonzero(is_centre).tolist():
            is_marked[self._evidence.get_interval(frame, ANSWER_RADIUS_S)] = True
        return is_marked

    def _add_frame_item(self, frame: int, taxon: int, reason: ItemReason, priority: float) -> None:
        self._is_planned[self._evidence.get_interval(frame, ANSWER_RADIUS_S)] = True
        self._planned_frames.append(frame)
        self.items.append(Item(ItemKind.FRAME, frame, taxon, reason, priority))

    def _add_track_item(self, track: int, reason: ItemReason, priority: float) -> None:
        if not self._is_asked[track]:
            self._is_asked[track] = True
            self._is_open[self._evidence.box_taxa[self._evidence.box_tracks == track]] = True
            self.items.append(
                Item(ItemKind.TRACK, track, self._evidence.tracks.taxa[track], reason, priority)
            )

    def _plan_required_items(self) -> None:
        """Cover the unconfirmed cells with few frames, greedily."""
        evidence, counts = self._evidence, self._counts
        is_unconfirmed = self._maxima > self._confirmed
        # A track that an annotation lacks is cheaper to ask about once than on each of its frames.
        is_doubted = (evidence.tracks.is_lacking | evidence.tracks.is_conflicting)[evidence.box_tracks]
        supported = counts
        if (is_doubted := is_doubted & ~evidence.is_annotated[evidence.box_frames]).any():
            supported = evidence.count_by_frame(evidence.is_counted & ~is_doubted, self._columns)
        supported = supported * ~self._is_covered[:, None]
        targets = supported.max(axis=0)
        is_pending = is_unconfirmed & (targets > self._confirmed)
        needs_track_items = is_unconfirmed & ~is_pending

        is_peak = (supported == targets) & is_pending
        frames = np.flatnonzero(is_peak.any(axis=1))
        is_peak = is_peak[frames].astype(np.float32)
        weights = np.where(self._is_named[self._columns], 1, 0.25).astype(np.float32) * is_pending
        box_weights = evidence.animal_probabilities * ~evidence.tracks.is_reviewed[evidence.box_tracks]
        tie_breakers = np.bincount(evidence.box_frames, box_weights, len(counts))[frames]
        tie_breakers = 0.2 * tie_breakers / (1 + tie_breakers.max(initial=0))
        depths = evidence.taxa.is_within[self._columns].sum(axis=1)
        precedences = 100 * depths + targets
        while len(frames):
            gains = (is_peak @ weights) * ~self._is_planned[frames]
            best = int((gains + tie_breakers * (gains > 0)).argmax())
            if not gains[best]:
                break
            is_decided = is_peak[best] * weights > 0
            column = (is_decided * precedences).argmax()
            tracks = evidence.box_tracks[evidence.get_frame_boxes(frames[best])]
            priority = (
                1 + float(gains[best]) + DOUBT_PRIORITY * evidence.tracks.is_few_shot_doubtful[tracks].any()
            )
            self._add_frame_item(frames[best], self._columns[column], ItemReason.MAX_N, float(priority))
            weights[is_decided] = 0
        for column in sorted(np.flatnonzero(needs_track_items).tolist(), key=lambda column: -depths[column]):
            self._plan_excess_items(column)

    def _plan_excess_items(self, column: int) -> None:
        """Ask about a MaxN that lies beside an annotated frame, or rests on tracks that one lacks."""
        evidence, tracks, taxon = self._evidence, self._evidence.tracks, self._columns[column]
        is_open_box = evidence.is_counted & evidence.taxa.is_within[evidence.box_taxa, taxon]
        is_open_box &= ~(tracks.is_reviewed & ~tracks.is_conflicting)[evidence.box_tracks]
        frames = np.flatnonzero(self._counts[:, column] == self._maxima[column])
        open_counts = np.bincount(evidence.box_frames[is_open_box], minlength=len(self._counts))[frames]
        excess = int(self._maxima[column] - self._confirmed[column])
        # Where the reviewed tracks alone exceed the annotations, no answer about a track can decide the cell.
        is_blocked = self._mark_intervals(evidence.is_repeat)[frames]
        if (open_counts == 0).any() and (is_askable := (open_counts == 0) & ~is_blocked).any():
            if not self._is_planned[frames[is_askable]].any():
                self._add_frame_item(frames[is_askable][0], taxon, ItemReason.EXCEEDS_ANNOTATION, 1.0)
            return
        if (open_counts == 0).any():
            return
        boxes = evidence.get_frame_boxes(frames[open_counts.argmin()])
        rows = boxes.start + np.flatnonzero(is_open_box[boxes])
        order = np.lexsort((evidence.animal_probabilities[rows], ~self._is_asked[evidence.box_tracks[rows]]))
        for track in evidence.box_tracks[rows[order[:excess]]]:
            reason = ItemReason.LACKING if tracks.is_lacking[track] else ItemReason.EXCEEDS_ANNOTATION
            self._add_track_item(track, reason, 1.0)

    def _plan_exploratory_items(self) -> None:
        evidence, is_named = self._evidence, self._is_named[self._columns]
        model = ChangeModel(evidence, self._is_present, self._columns[is_named], self._counts[:, is_named])
        for frame in self._planned_frames:
            model.assume_annotated(frame)
        model.assume_identified(np.flatnonzero(self._is_asked))
        frame_count = int(evidence.is_annotated.sum()) + len(self._planned_frames)
        while True:
            probabilities = model.estimate_frame_probabilities() * ~(self._is_covered | self._is_planned)
            frame = int(probabilities.argmax())
            if probabilities[frame] < get_threshold(frame_count):
                break
            taxon, reason, open_taxa = model.explain_frame(frame)
            self._is_open[open_taxa] = True
            self._add_frame_item(frame, taxon, reason, float(probabilities[frame]))
            model.assume_annotated(frame)
            frame_count += 1

        # A track that lies wholly beside annotated frames cannot be reached by a frame item.
        is_uncovered = ~self._is_covered[evidence.box_frames]
        is_unreachable = np.bincount(evidence.box_tracks, is_uncovered, len(self._is_asked)) == 0
        while is_unreachable.any():
            probabilities = model.estimate_track_probabilities() * is_unreachable
            track = int(probabilities.argmax())
            if probabilities[track] < max(get_threshold(frame_count), MIN_TRACK_PROBABILITY):
                break
            self._add_track_item(track, model.explain_track(track)[1], float(probabilities[track]))
            model.assume_identified(np.array([track]))
