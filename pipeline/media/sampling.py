"""Selecting frames by time."""

import math

from mfpipe.pipeline.media.reader import FrameSelector

TIME_TOLERANCE_S = 1e-6
"""Times are rounded to microseconds, which must not put a frame before its tick."""
ADAPTIVE_FPS = 5.0
"""Adaptive sampling selects among the frames of this rate."""
MIN_ADAPTIVE_DURATION_S = 30
"""A shorter video is processed in full. Most of its counts are near its peak, so little could be skipped."""
MAX_CHANGING_INTERVAL_S, MAX_STATIC_INTERVAL_S = 1.04, 5.04
"""Its longest intervals while the image changes, and while it does not. The tracker's timeouts are longer."""


def get_tick_index(time_s: float, fps: float) -> int:
    """Return the index of the last of the ticks 0, 1/fps, 2/fps... at or before `time_s`."""
    return math.floor((time_s + TIME_TOLERANCE_S) * fps)


def create_frame_selector(fps: float | None) -> FrameSelector:
    """Select the first frame at or after each tick, or every frame for None. Use it for one file only."""
    last_tick = -1

    def is_requested(index: int, time_s: float) -> bool:
        nonlocal last_tick
        previous, last_tick = last_tick, index if fps is None else get_tick_index(time_s, fps)
        return last_tick != previous

    return is_requested
