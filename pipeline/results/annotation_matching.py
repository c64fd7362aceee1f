"""Applying frame annotations to the boxes of a batch.

An annotation replaces the boxes of its own frame, and gives its taxa to the tracks that it matches.
"""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mfpipe.pipeline.base.geometry import compute_areas, compute_centres, compute_iou
from mfpipe.pipeline.base.records import BOX_COLUMNS, UNKNOWN
from mfpipe.pipeline.media.sampling import MAX_CHANGING_INTERVAL_S
from mfpipe.pipeline.results.counts import get_enclosing_taxa
from mfpipe.pipeline.results.filtering import MAX_NEIGHBOUR_INTERVAL_S
from mfpipe.pipeline.results.schemas import (
    AnnotationMatch,
    CorrectionKind,
    Origin,
    concatenate_tables,
    get_codes,
    get_enum_dtype,
    take_names,
)
from mfpipe.pipeline.store.correction_records import (
    FIRST_ANNOTATED_TRACK,
    MAX_ANIMALS_PER_FRAME,
    FrameAnnotation,
)
from mfpipe.pipeline.taxonomy.tree import Taxonomy

MIN_ANNOTATION_IOU = 0.3
"""Lower than for track corrections, because a person draws the box and the track may be interpolated."""
_LONG_TRACK_BOXES, _LONG_TRACK_BONUS = 10, 0.3
"""Of two tracks on one animal, the annotation matches the longer one, which the duplicate rule keeps."""


class FrameLocator:
    """Estimates where each track is on any frame of a batch. `boxes` is sorted by `frame_index`."""

    def __init__(self, boxes: pd.DataFrame, frames: pd.DataFrame, is_adaptive: bool) -> None:
        self._is_adaptive = is_adaptive
        self._frame_indices, self._track_ids = boxes["frame_index"].to_numpy(), boxes["track_id"].to_numpy()
        self._corners, self._times = boxes[BOX_COLUMNS].to_numpy(np.float64), frames["time_s"].to_numpy()
        self._sampled_indices = np.flatnonzero(frames["is_sampled"])
        self._sampled_sources = get_codes(frames["source"])[self._sampled_indices]
        self._sampled_numbers = frames["frame"].to_numpy()[self._sampled_indices]

    def get_frame_rows(self, frame_index: int) -> NDArray[np.int64]:
        return np.arange(*np.searchsorted(self._frame_indices, [frame_index, frame_index + 1]))

    def locate_tracks(self, source_code: int, frame: int, time_s: float) -> tuple[NDArray, NDArray]:
        """Return the row of each track's nearest box, and its corners interpolated to `time_s`.

        The tracks are those of the nearest sampled frame, if that is within MAX_NEIGHBOUR_INTERVAL_S.
        """
        start, stop = np.searchsorted(self._sampled_sources, [source_code, source_code + 1])
        position = start + np.searchsorted(self._sampled_numbers[start:stop], frame)
        neighbours = self._sampled_indices[max(position - 1, start) : min(position + 1, stop)]
        if position < stop and self._sampled_numbers[position] == frame:
            rows = self.get_frame_rows(neighbours[-1])
            return rows, self._corners[rows]
        times_s = self._times[neighbours]
        if self._is_adaptive:  # In a longer interval, the image stayed as it was in the first frame.
            times_s[:1] = np.maximum(times_s[:1], np.minimum(time_s, times_s[-1:] - MAX_CHANGING_INTERVAL_S))
        offsets = np.abs(times_s - time_s)
        order = [
            index for index in offsets.argsort(kind="stable") if offsets[index] <= MAX_NEIGHBOUR_INTERVAL_S
        ]
        rows = self.get_frame_rows(neighbours[order[0]]) if order else np.empty(0, np.int64)
        corners = self._corners[rows]
        if len(order) == 2:
            other_rows = self.get_frame_rows(neighbours[order[1]])
            _, own, other = np.intersect1d(
                self._track_ids[rows], self._track_ids[other_rows], return_indices=True
            )
            weight = offsets.min() / max(offsets.sum(), 1e-9)
            corners[own] += weight * (self._corners[other_rows[other]] - corners[own])
        return rows, corners


def match_annotated_boxes(
    annotated: NDArray, candidates: NDArray, bonuses: NDArray | float = 0.0
) -> tuple[NDArray, NDArray]:
    """Return the indices of one-to-one matches. A box needs MIN_ANNOTATION_IOU; a point must be inside."""
    from scipy.optimize import linear_sum_assignment

    similarities = compute_iou(annotated[:, None], candidates[None])
    is_point = (compute_areas(annotated) == 0) & annotated.any(axis=1)
    half_sizes = np.maximum(candidates[:, 2:] - candidates[:, :2], 1e-6) / 2
    offsets = np.abs(annotated[is_point, None, :2] - compute_centres(candidates)[None]) / half_sizes
    distances = offsets.max(axis=-1)
    similarities[is_point] = np.where(distances <= 1, 1 - (1 - MIN_ANNOTATION_IOU) * distances, 0)
    gains = np.where(similarities >= MIN_ANNOTATION_IOU, similarities + bonuses, 0)
    rows, columns = linear_sum_assignment(gains, maximize=True)
    is_match = gains[rows, columns] > 0
    return rows[is_match], columns[is_match]


def apply_annotations(
    boxes: pd.DataFrame,
    frames: pd.DataFrame,
    annotations: Sequence[FrameAnnotation],
    frame_indices: NDArray,
    taxonomy: Taxonomy,
    is_adaptive: bool,
) -> pd.DataFrame:
    """Return `boxes`, unsorted, with one row of the correction ANNOTATE for each annotated animal.

    `frame_indices` has the row of `frames` for each annotation. A matched box on the annotated frame becomes
    that row. The frame's other boxes remain, for the caller to exclude.
    """
    locator, source_codes = FrameLocator(boxes, frames, is_adaptive), get_codes(frames["source"])
    tracks, box_frames = boxes["track_index"].to_numpy(), boxes["frame_index"].to_numpy()
    bonuses = _LONG_TRACK_BONUS * np.minimum(np.bincount(tracks)[tracks] / _LONG_TRACK_BOXES, 1)
    stored_corners = boxes[BOX_COLUMNS].to_numpy(np.float64)
    animals, is_contradicted = [], np.zeros(tracks.max(initial=-1) + 1, bool)
    for annotation, frame_index in zip(annotations, frame_indices, strict=True):
        rows, corners = locator.locate_tracks(source_codes[frame_index], annotation.frame, annotation.time_s)
        drawn_rows = np.setdiff1d(locator.get_frame_rows(frame_index), rows)
        rows, corners = np.append(rows, drawn_rows), np.vstack([corners, stored_corners[drawn_rows]])
        annotated = np.array([box[:4] for box in annotation.boxes], float).reshape(-1, 4)
        own, other = match_annotated_boxes(annotated, corners, bonuses[rows])
        is_contradicted[tracks[np.delete(rows, other)]] = True
        matches = dict(zip(own.tolist(), other.tolist(), strict=True))
        track_id = FIRST_ANNOTATED_TRACK + annotation.frame * MAX_ANIMALS_PER_FRAME
        for index, box in enumerate(annotation.boxes):
            match = matches.get(index)
            is_matched_point = match is not None and box.x1 == box.x2 and box.count == 1
            box_corners = corners[match] if is_matched_point else box[:4]
            for member in range(box.count):
                row = rows[match] if match is not None and member == 0 else -1
                animals.append((row, frame_index, track_id + member, box.count, box.taxon, *box_corners))
            track_id += box.count
    table = pd.DataFrame(animals, columns=["row", "frame_index", "track_id", "count", "taxon", *BOX_COLUMNS])
    table = table.astype(dict.fromkeys(table.columns[:4], np.int64) | dict.fromkeys(BOX_COLUMNS, float))
    matched = table[table["row"] >= 0]
    boxes = _propagate_taxa(boxes, matched, frames, is_contradicted, taxonomy).astype({"box_id": "Int64"})
    is_replaced = np.zeros(len(boxes), bool)
    is_replaced[matched["row"][box_frames[matched["row"]] == matched["frame_index"]]] = True
    return concatenate_tables([boxes[~is_replaced], _build_annotated_rows(boxes, table, frames)])


def _propagate_taxa(
    boxes: pd.DataFrame,
    matched: pd.DataFrame,
    frames: pd.DataFrame,
    is_contradicted: NDArray,
    taxonomy: Taxonomy,
) -> pd.DataFrame:
    """Give each unverified track the deepest taxon of its annotations.

    If those disagree, each box takes the taxon of the annotation that is nearest in time.
    """
    tracks, times = boxes["track_index"].to_numpy(), boxes["time_s"].to_numpy()
    states = list(AnnotationMatch)
    track_states = np.where(is_contradicted, states.index(AnnotationMatch.LACKING), -1)
    names = [*boxes["corrected_taxon"].cat.categories, *matched["taxon"].unique()]
    name_indices = {name: index for index, name in enumerate(names)}
    votes = defaultdict(list)
    annotation_times = frames["time_s"].to_numpy()[matched["frame_index"]]
    for track, time_s, taxon in zip(tracks[matched["row"]], annotation_times, matched["taxon"], strict=True):
        votes[track].append((time_s, taxon))
    track_names, conflicts = np.full(len(track_states), -1), []
    for track, track_votes in votes.items():
        taxa = sorted({taxon for _, taxon in track_votes} - {UNKNOWN}) or [UNKNOWN]
        deepest = [name for name in taxa if set(taxa) <= set(get_enclosing_taxa(name, taxonomy))]
        track_states[track] = states.index(
            AnnotationMatch.MATCHED if deepest else AnnotationMatch.CONFLICTING
        )
        if deepest:
            track_names[track] = name_indices[deepest[0]]
        else:
            conflicts.append(track)
    indices = track_names[tracks]
    for track in conflicts:
        rows, (vote_times, vote_taxa) = (
            np.flatnonzero(tracks == track),
            zip(*sorted(votes[track]), strict=True),
        )
        nearest = np.abs(times[rows, None] - np.array(vote_times)).argmin(axis=1)
        indices[rows] = np.array([name_indices[taxon] for taxon in vote_taxa])[nearest]
    is_verified = boxes["correction"].notna().to_numpy()
    indices = np.where(is_verified | (indices < 0), get_codes(boxes["corrected_taxon"]), indices)
    return boxes.assign(
        corrected_taxon=take_names(names, indices),
        annotation_match=pd.Categorical.from_codes(
            np.where(is_verified, -1, track_states[tracks]), dtype=get_enum_dtype(AnnotationMatch)
        ),
    )


def _build_annotated_rows(boxes: pd.DataFrame, animals: pd.DataFrame, frames: pd.DataFrame) -> pd.DataFrame:
    """A matched animal keeps the ID and the prediction of its track."""
    rows = boxes.reindex(animals["row"]).reset_index(drop=True)
    is_stored = (rows["frame_index"] == animals["frame_index"]).to_numpy()
    is_matched, zeros = animals["row"].to_numpy() >= 0, np.zeros(len(animals), int)
    predicted = rows["predicted_taxon"].cat.categories.tolist()
    return rows.assign(
        **frames[["source", "frame", "time_s"]].take(animals["frame_index"]).reset_index(drop=True),
        **animals[["frame_index", "count", *BOX_COLUMNS]],
        track_id=rows["track_id"].where(is_matched, animals["track_id"]).astype(np.int64),
        box_id=rows["box_id"].where(is_stored),
        det_conf=rows["det_conf"].where(is_stored),
        origin=rows["origin"].where(is_stored, Origin.REVIEWER),
        predicted_taxon=take_names(
            [*predicted, UNKNOWN], np.where(is_matched, get_codes(rows["predicted_taxon"]), len(predicted))
        ),
        correction=pd.Categorical([CorrectionKind.ANNOTATE], dtype=rows["correction"].dtype).take(zeros),
        corrected_taxon=take_names(animals["taxon"].tolist(), np.arange(len(animals))),
    )
