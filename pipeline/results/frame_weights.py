"""The weight of each frame in a mean over time."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mfpipe.pipeline.media.sampling import ADAPTIVE_FPS, MAX_CHANGING_INTERVAL_S


def compute_frame_weights(frames: pd.DataFrame, sources: pd.DataFrame, *, is_adaptive: bool) -> NDArray:
    """Return 1 for a sampled frame, and 0 for one that only a reviewer chose.

    After adaptive sampling, a video frame weighs the time that it stands for, in frames of ADAPTIVE_FPS.
    `frames` has source, time_s and is_sampled, in order of source and time.
    """
    weights = frames["is_sampled"].to_numpy(float, copy=True)
    if is_adaptive:
        videos = sources[sources["kind"] == "video"]
        source_indices = pd.Index(videos["source"]).get_indexer(frames["source"])
        rows = np.flatnonzero((weights > 0) & (source_indices >= 0))
        source_indices, times_s = source_indices[rows], frames["time_s"].to_numpy(float)[rows]
        durations_s = videos["duration_s"].to_numpy(float)[source_indices]
        weights[rows] = ADAPTIVE_FPS * _compute_represented_times(source_indices, times_s, durations_s)
    return weights


def _compute_represented_times(source_indices: NDArray, times_s: NDArray, durations_s: NDArray) -> NDArray:
    """Divide each video among its frames. Two frames share the interval between them equally.

    An interval over MAX_CHANGING_INTERVAL_S looked like its first frame, which gets all but its very end.
    """
    half_step_s = 0.5 / ADAPTIVE_FPS
    is_first, is_last = np.diff(source_indices, prepend=-1) != 0, np.diff(source_indices, append=-1) != 0
    before_s = np.where(is_first, 2 * half_step_s, np.diff(times_s, prepend=0))
    after_s = np.where(is_last, 2 * half_step_s, np.diff(times_s, append=0))
    shared_s = np.where(
        before_s > MAX_CHANGING_INTERVAL_S, np.minimum(after_s, MAX_CHANGING_INTERVAL_S), before_s
    )
    starts_s = times_s - shared_s / 2
    ends_s = np.where(is_last, np.fmax(durations_s - half_step_s, times_s), np.roll(starts_s, -1))
    return ends_s - starts_s
