"""The boxes of any one frame, sampled or not, as the starting point of its annotation."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mfpipe.pipeline.base.errors import UsageError
from mfpipe.pipeline.base.geometry import compute_iou
from mfpipe.pipeline.base.records import BOX_COLUMNS, UNKNOWN
from mfpipe.pipeline.results.annotation_matching import MIN_ANNOTATION_IOU, FrameLocator
from mfpipe.pipeline.results.context import RunContext
from mfpipe.pipeline.results.records import Batch
from mfpipe.pipeline.results.schemas import CorrectionKind, Exclusion
from mfpipe.pipeline.results.stored_boxes import find_frames
from mfpipe.pipeline.store.corrections import NOT_AN_ANIMAL

_COLUMNS = [*BOX_COLUMNS, "taxon", "count", "track_id", "det_conf", "verified"]
_PERIOD_EXCLUSIONS = [Exclusion.EXCLUDED_DEPLOYMENT, Exclusion.CAMERA_HANDLING, Exclusion.OUTSIDE_PERIOD]


@dataclass(frozen=True)
class FrameBoxes:
    """Both tables have x1, y1, x2, y2, taxon, count, track_id, det_conf and verified."""

    time_s: float
    is_sampled: bool
    is_annotated: bool
    boxes: pd.DataFrame
    """The frame's annotation, or else the boxes that count, interpolated between sampled frames."""
    suggestions: pd.DataFrame
    """The boxes that do not count and overlap none of `boxes`, such as those below the threshold."""


def get_frame_count(context: RunContext, source: str) -> int:
    """Return the number of frames of the file. A run on input annotations may have read only a part."""
    if source not in context.row_counts:
        raise UsageError(f"The run has no processed source {source!r}.")
    row = context.sources.iloc[context.source_dtype.categories.get_loc(source)]
    declared_count = (
        np.nan_to_num(row["duration_s"] * row["fps"]) if context.setup.settings.boxes_given else 0
    )
    return max(int(row["frames_read"]), round(declared_count), 1)


def estimate_frame_times(context: RunContext, source: str, frames: pd.DataFrame, numbers: NDArray) -> NDArray:
    """Return the time of each of the frame `numbers`, from frame and time_s of the source's `frames`.

    Raise `UsageError` for a frame that the file does not have.
    """
    frame_count = get_frame_count(context, source)
    for number in numbers[(numbers < 0) | (numbers >= frame_count)]:
        raise UsageError(f"{source} has the frames 0 to {frame_count - 1}, and no frame {number}.")
    fps = context.sources["fps"].iat[context.source_dtype.categories.get_loc(source)]
    step_s = 1 / fps if fps > 0 else 0.0
    if frames.empty:
        return numbers * step_s
    known_numbers = frames["frame"].to_numpy()
    overshoots = numbers - numbers.clip(known_numbers[0], known_numbers[-1])
    return np.interp(numbers, known_numbers, frames["time_s"].to_numpy()) + overshoots * step_s


def get_frame_boxes(batch: Batch, source: str, frame: int) -> FrameBoxes:
    """`batch` contains `source`."""
    context, frames, table = batch.results.context, batch.source_tracks.frames, batch.box_table
    source_frames = frames[frames["source"] == source]
    time_s = float(estimate_frame_times(context, source, source_frames, np.array([frame]))[0])
    source_code, own = context.source_dtype.categories.get_loc(source), source_frames["frame"] == frame
    is_sampled, is_annotated = (
        bool(source_frames.loc[own, name].any()) for name in ("is_sampled", "is_annotated")
    )
    locator = FrameLocator(table, frames, context.setup.settings.adaptive)
    rows, corners = locator.locate_tracks(source_code, frame, time_s)
    located = table.take(rows).assign(**dict(zip(BOX_COLUMNS, corners.T, strict=True)))
    if is_annotated:
        boxes = table.take(locator.get_frame_rows(source_frames.index[own][0]))
        boxes = boxes[boxes["correction"] == CorrectionKind.ANNOTATE]
    else:
        boxes = located[located["excluded"].isna() | located["excluded"].isin(_PERIOD_EXCLUSIONS)]
    # The members of a school are equal rows.
    member_indices = boxes.groupby([*BOX_COLUMNS, "taxon", "count"]).cumcount()
    boxes = _format_boxes(
        boxes[member_indices % boxes["count"] == 0], is_own_frame=is_sampled or is_annotated
    )

    others = located[located["excluded"].notna() & (located["excluded"] != Exclusion.REJECTED)]
    untracked = batch.source_tracks.untracked_boxes
    sampled_times = source_frames.loc[source_frames["is_sampled"], "time_s"]
    nearest_index = (sampled_times - time_s).abs().idxmin() if len(sampled_times) else -1
    untracked = untracked[find_frames(untracked, frames) == nearest_index]
    untracked = untracked.assign(taxon=UNKNOWN, count=1, track_id=pd.NA, correction=None)
    suggestions = pd.concat([_format_boxes(others), _format_boxes(untracked)], ignore_index=True)
    iou = compute_iou(suggestions[BOX_COLUMNS].to_numpy()[:, None], boxes[BOX_COLUMNS].to_numpy()[None])
    suggestions = suggestions[iou.max(axis=1, initial=0) < 2 * MIN_ANNOTATION_IOU].reset_index(drop=True)
    return FrameBoxes(time_s, is_sampled, is_annotated, boxes, suggestions)


def _format_boxes(boxes: pd.DataFrame, is_own_frame: bool = False) -> pd.DataFrame:
    boxes = boxes.assign(
        taxon=boxes["taxon"].astype("str").replace(NOT_AN_ANIMAL, UNKNOWN),
        verified=boxes["correction"].notna() & is_own_frame,
    )
    return boxes[_COLUMNS].astype({"track_id": "Int64", "count": int}).reset_index(drop=True)
