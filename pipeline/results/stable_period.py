"""Finding the stable period of a fixed camera from its motion, which is `CameraStep.motion`."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mfpipe.pipeline.media.sampling import ADAPTIVE_FPS

MIN_HANDLING_MOTION = 0.4
"""Above `tracking.camera.MAX_STATIONARY_MOTION`, so that only a camera that moved can reach it."""
MAX_FIXED_MOTION = 0.15
"""Ripples and fish seldom keep the median motion of a fixed camera above this; a slow ROV does."""
SMOOTHING_S = 3.0
MAX_STEP_S = 2.0
MIN_STABLE_S = 120.0
MIN_STABLE_FRACTION = 0.7
MIN_STATIONARY_FRACTION = 0.9
MIN_HANDLING_S = 3.0
HANDLING_WEIGHT = 4
"""A pause is part of the handling unless it is this many times longer than the handling after it."""
MAX_HANDLING_OFFSET_S = 15.0
"""Handling must occur within this time of the recording's start or end."""


def find_stable_period(times_s: NDArray, motion: NDArray) -> tuple[float | None, float | None]:
    """Return the start and end of the stable period; None for an end without clear camera handling."""
    if len(times_s) < 2 or times_s[-1] - times_s[0] < MIN_STABLE_S:
        return None, None
    step_s = float(np.median(np.diff(times_s)))
    if not 0 < step_s <= MAX_STEP_S or not (motion > MIN_HANDLING_MOTION).any():
        return None, None
    window_size = max(3, round(SMOOTHING_S / step_s) | 1)
    smoothed = pd.Series(motion).rolling(window_size, center=True, min_periods=1).median()
    is_handled = (smoothed > MIN_HANDLING_MOTION).to_numpy()

    # The maximum subarray, where a stationary frame scores 1.
    prefix_sums = np.concatenate([[0], np.cumsum(np.where(is_handled, -HANDLING_WEIGHT, 1))])
    stop = int((prefix_sums - np.minimum.accumulate(prefix_sums)).argmax())
    start = int(prefix_sums[: stop + 1].argmin())
    if (
        (stop - start) * step_s < MIN_STABLE_S
        or stop - start < MIN_STABLE_FRACTION * len(is_handled)
        or 1 - is_handled[start:stop].mean() < MIN_STATIONARY_FRACTION
        or smoothed.iloc[start:stop].median() > MAX_FIXED_MOTION
    ):
        return None, None

    def has_handling(from_edge: NDArray) -> bool:
        is_near_edge = from_edge[: round(MAX_HANDLING_OFFSET_S / step_s)].any()
        return bool(is_near_edge and from_edge.sum() * step_s >= MIN_HANDLING_S)

    return (
        float(times_s[start]) if has_handling(is_handled[:start]) else None,
        float(times_s[stop]) if has_handling(is_handled[stop:][::-1]) else None,
    )


def find_adaptive_stable_period(times_s: NDArray, motion: NDArray) -> tuple[float | None, float | None]:
    """`find_stable_period` for uneven intervals. Adaptive sampling skips no frame of a moving camera."""
    times_s, motion = times_s[~np.isnan(motion)], motion[~np.isnan(motion)]
    if len(times_s) < 2 or not (motion > MIN_HANDLING_MOTION).any():
        return None, None
    step_s = max(float(np.diff(times_s).min()), 1 / ADAPTIVE_FPS)
    ticks_s = np.arange(times_s[0], times_s[-1] + step_s / 2, step_s).round(6)
    # A tick takes the motion of its own frame, or else the lower of the frames before and after it.
    before = np.searchsorted(times_s, ticks_s + step_s / 2) - 1
    after = np.searchsorted(times_s, ticks_s - step_s / 2).clip(max=len(times_s) - 1)
    return find_stable_period(ticks_s, np.minimum(motion[before], motion[after]))
