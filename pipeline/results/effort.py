"""Each deployment's joined clock, its analysis period, and how much of it was processed."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from mfpipe.pipeline.results.deployments import Deployment
from mfpipe.pipeline.results.frame_weights import compute_frame_weights
from mfpipe.pipeline.results.stable_period import find_adaptive_stable_period, find_stable_period

COMPLETE, PARTIAL, NOT_PROCESSED, EXCLUDED = "complete", "partial", "not processed", "excluded"
COUNTED_STATUSES = (COMPLETE, PARTIAL)
GIVEN, STABLE, WHOLE = "given", "settled", "whole"
_DURATION_TOLERANCE_S = 1.0
_MAX_MESSAGE_COUNT = 5
_MESSAGE_BY_SOURCE_STATUS = {
    "partial": "was only partly read",
    "failed": "could not be read",
    "pending": "is not finished",
}
_METADATA_COLUMNS = ["date_time", "latitude", "longitude", "depth_m", "area_m2", "details"]
_COLUMNS = [
    *("deployment", "status", "period", "start_s", "end_s", "duration_s", "n_sources", "n_frames", "message"),
    *("total_weight", *_METADATA_COLUMNS),
]
_FLOAT_COLUMNS = ["start_s", "end_s", "latitude", "longitude", "depth_m", "area_m2"]


@dataclass(frozen=True)
class Effort:
    deployments: pd.DataFrame
    """deployment, status, period, start_s, end_s, duration_s, n_sources, n_frames, message, total_weight (of
    the frames in the period), and the user's date_time, latitude, longitude, depth_m, area_m2 and details."""
    schedule: pd.DataFrame
    """deployment, source, frame, clock_s, elapsed_s, position (0 to 1 along the deployment), in_period and
    weight (in a mean) for each processed frame, in order of time, once for each deployment with its file."""


def measure_effort(
    deployments: Sequence[Deployment],
    sources: pd.DataFrame,
    frames: pd.DataFrame,
    trim_handling: bool,
    *,
    is_adaptive: bool = False,
) -> Effort:
    """Each deployment is measured by itself, so any subset of them gives the same rows.

    `frames` has source, frame, time_s, motion and is_sampled, and is sorted by source and frame.
    """
    frames = frames.assign(weight=compute_frame_weights(frames, sources, is_adaptive=is_adaptive))
    find_period = find_adaptive_stable_period if is_adaptive else find_stable_period
    chapters = _build_chapter_table(deployments, sources)
    schedule = chapters[["deployment", "source", "offset_s", "is_clock_known"]].merge(frames, on="source")
    clock_s = (schedule["offset_s"] + schedule["time_s"]).to_numpy().round(6)
    motion, weights = schedule["motion"].to_numpy(), schedule["weight"].to_numpy()
    indices_by_name = schedule.groupby("deployment").indices
    messages_by_name = (
        chapters[chapters["message"] != ""].groupby("deployment")["message"].agg(list).to_dict()
    )
    durations_s = chapters.groupby("deployment")["duration_s"].sum(min_count=1).to_dict()
    in_period, (elapsed_s, position) = np.zeros(len(schedule), bool), np.zeros((2, len(schedule)))

    rows = []
    for deployment in deployments:
        indices = indices_by_name.get(deployment.name, np.empty(0, int))
        times_s, duration_s = clock_s[indices], durations_s[deployment.name]
        has_clock = duration_s > 0 and not np.isnan(times_s).any()
        position[indices] = (
            times_s / duration_s if has_clock else np.arange(len(indices)) / max(len(indices), 1)
        )
        start_s, end_s = deployment.start_s, deployment.end_s
        period = WHOLE if (start_s is None and end_s is None) or np.isnan(duration_s) else GIVEN
        if deployment.exclusion_reason:
            period = EXCLUDED
        elif period == WHOLE:
            can_trim = trim_handling and has_clock
            start_s, end_s = find_period(times_s, motion[indices]) if can_trim else (None, None)
            period = WHOLE if start_s is None and end_s is None else STABLE
        is_outside = (times_s < (start_s or 0)) | (times_s >= (np.inf if end_s is None else end_s))
        is_counted = ~is_outside & (period != EXCLUDED)
        in_period[indices], elapsed_s[indices] = is_counted, times_s - (start_s or 0)

        messages = list(messages_by_name.get(deployment.name, []))
        if not messages and end_s is not None and end_s > duration_s + _DURATION_TOLERANCE_S:
            messages.append(f"the footage ends at {duration_s:.0f} s, before the analysis period does")
        if not messages and not is_counted.any():
            messages.append("no frame was processed" + (" in the analysis period" if len(indices) else ""))
        status = NOT_PROCESSED if not is_counted.any() else PARTIAL if messages else COMPLETE
        if period == EXCLUDED:
            status, messages = EXCLUDED, [f"not counted, since {deployment.exclusion_reason}"]
        elif period == STABLE:
            messages.append(_describe_trimming(start_s, end_s))
        rows.append(
            [
                *(deployment.name, status, period),
                np.nan if np.isnan(duration_s) else start_s or 0,
                duration_s if end_s is None else end_s,
                *(duration_s, len(deployment.sources), is_counted.sum(), _join_messages(messages)),
                weights[indices][is_counted].sum(),
                *(getattr(deployment, column) for column in _METADATA_COLUMNS),
            ]
        )
    return Effort(
        pd.DataFrame(rows, columns=_COLUMNS).astype(
            dict.fromkeys(_FLOAT_COLUMNS, float) | {"deployment": str}
        ),
        schedule[["deployment", "source", "frame"]].assign(
            clock_s=clock_s,
            elapsed_s=np.where(schedule["is_clock_known"], elapsed_s, np.nan),
            position=position,
            in_period=in_period,
            weight=weights,
        ),
    )


def build_effort_table(deployments: pd.DataFrame) -> pd.DataFrame:
    """`Effort.deployments` with a column for each extra column of the user's table, such as bait.

    An extra column that has the name of one of mfpipe's own, such as `status`, gets the prefix `table_`.
    """
    details = pd.DataFrame(deployments["details"].tolist(), index=deployments.index).fillna("")
    table = deployments.drop(columns=["details", "total_weight"])
    return table.join(details.rename(columns=lambda name: f"table_{name}" if name in table else name))


def _build_chapter_table(deployments: Sequence[Deployment], sources: pd.DataFrame) -> pd.DataFrame:
    pairs = [(deployment.name, source) for deployment in deployments for source in deployment.sources]
    chapters = pd.DataFrame(pairs, columns=["deployment", "source"], dtype=str).merge(sources, how="left")
    names, was_read = chapters["deployment"], chapters["status"].isin(["ok", "partial"])
    duration_s = chapters["duration_s"].where(was_read & (chapters["kind"] == "video"))
    messages = chapters["status"].map(_MESSAGE_BY_SOURCE_STATUS).fillna("is not in the run").astype(str)
    return chapters.assign(
        duration_s=duration_s,
        offset_s=duration_s.groupby(names).cumsum() - duration_s,
        # After a chapter of unknown length, the elapsed time is unknown.
        is_clock_known=was_read.groupby(names).cummin(),
        message=(chapters["source"] + " " + messages).where(chapters["status"] != "ok", ""),
    )


def _join_messages(messages: list[str]) -> str:
    omitted_count = len(messages) - _MAX_MESSAGE_COUNT
    return "; ".join(
        messages[:_MAX_MESSAGE_COUNT] + ([f"and {omitted_count} more"] if omitted_count > 0 else [])
    )


def _describe_trimming(start_s: float | None, end_s: float | None) -> str:
    parts = [f"before {start_s:.0f} s"] if start_s is not None else []
    parts += [f"after {end_s:.0f} s"] if end_s is not None else []
    return f"the camera was being handled, so nothing {' or '.join(parts)} is counted"
