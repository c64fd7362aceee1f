"""The second step of adaptive sampling: selecting the frames between base frames that could raise a MaxN."""

from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from mfpipe.pipeline.inference.decoding import Window
from mfpipe.pipeline.inference.scene_change import measure_unexplained_change
from mfpipe.pipeline.store.records import BOX_ROW, Segment
from mfpipe.pipeline.tracking.camera import MAX_STATIONARY_MOTION

type WindowBoxes = dict[int, NDArray]
"""The BOX_ROW rows of each processed frame, by its ascending index in a window."""
type BoxSource = Callable[[list[int]], list[NDArray]]
"""Runs the detector on the frames at these indices of a window."""

COMMON_TOTAL_SECONDS, COMMON_CLASS_SECONDS = 8, 4
"""A count is near the peak until it has been reached in this many of the recent seconds."""
HISTORY_S = 300
MAX_CAMERA_SHIFT = 0.1
"""Between two base frames, as a fraction of the width. Beyond it, each animal is in view only briefly."""
MIN_PROBE_LEVELS, MIN_PROBE_RATIO = 20, 2
"""A frame is probed if its unexplained change exceeds this level, and this multiple of the base frames'."""
_TOTAL = -1
"""The key of the count over all class ids."""


class FrameSampler:
    """Selects the frames of one file. Its state follows from the stored segments, so that a run can resume.

    It uses the detector's classes and not the recognizer's, so that another recognizer can reuse the boxes.
    """

    def __init__(self, confidence_threshold: float, stored_segments: Sequence[Segment] = ()) -> None:
        self._confidence_threshold = confidence_threshold
        self._max_counts_by_second: dict[int, Counter[int]] = {}
        self._last_boxes = np.empty(0, BOX_ROW)
        for segment in stored_segments:
            for index, time_s, motion in segment.frames.tolist():
                self._record_frame(time_s, motion, segment.boxes[segment.boxes["frame"] == index])

    def select_frames(self, window: Window, detect_boxes: BoxSource) -> WindowBoxes:
        """Call `detect_boxes` at most three times: for base frames, for probes, and around high counts."""
        boxes: WindowBoxes = {}

        def process_frames(indices: list[int]) -> None:
            if indices := [index for index in indices if index not in boxes]:
                boxes.update(zip(indices, detect_boxes(indices), strict=True))

        base_indices = np.flatnonzero(window.is_base).tolist()
        process_frames(base_indices)
        # An interval runs from one base frame to the next. Index -1 is the last frame of the previous window.
        starts = [-1, *base_indices[:-1]]
        intervals = [range(a, b + 1) for a, b in zip(starts, base_indices, strict=True) if b - a > 1]

        def list_dense_frames() -> list[int]:
            dense = [i for i in intervals if _has_camera_moved(window, i) or self._is_near_peak(boxes, i)]
            return [index for interval in dense for index in interval[1:]]

        if intervals:
            dense_indices = list_dense_frames()
            sparse = [interval for interval in intervals if interval[1] not in dense_indices]
            process_frames(dense_indices + self._select_probes(window, boxes, sparse))
            process_frames(list_dense_frames())
        boxes = dict(sorted(boxes.items()))
        for index, rows in boxes.items():
            self._record_frame(window.frames[index].time_s, window.camera_steps[index].motion, rows)
        return boxes

    def _is_near_peak(self, boxes: WindowBoxes, interval: range) -> bool:
        """Whether the total, or the count of a class, is among the highest of the recent seconds."""
        counts: Counter[int] = Counter()
        for rows in self._get_interval_boxes(boxes, interval):
            counts |= _count_classes(rows)
        history = self._max_counts_by_second.values()
        return any(
            sum(earlier[key] >= counts[key] for earlier in history)
            < (COMMON_TOTAL_SECONDS if key == _TOTAL else COMMON_CLASS_SECONDS)
            for key in {_TOTAL, *counts}
        )

    def _select_probes(self, window: Window, boxes: WindowBoxes, intervals: list[range]) -> list[int]:
        """Return at most one frame of each interval: the one with the most change that no box accounts for.

        The base frames show how much change is normal here without an animal, as from weed or particles.
        """
        if window.foreground is None or not intervals:
            return []
        levels = []
        for interval in intervals:
            xyxy = np.concatenate(self._get_interval_boxes(boxes, interval))["xyxy"]
            height, width = window.frames[interval[-1]].image.shape[:2]
            maps = window.foreground[interval[1] : interval.stop]
            levels.append(measure_unexplained_change(maps, xyxy / (width, height, width, height)))
        min_level = max(MIN_PROBE_LEVELS, MIN_PROBE_RATIO * np.median([values[-1] for values in levels]))
        return [
            interval[1 + int(values[:-1].argmax())]
            for interval, values in zip(intervals, levels, strict=True)
            if values[:-1].max() > min_level
        ]

    def _get_interval_boxes(self, boxes: WindowBoxes, interval: range) -> list[NDArray]:
        known = {-1: self._last_boxes} | boxes
        return [self._select_confident(known[index]) for index in interval if index in known]

    def _select_confident(self, rows: NDArray) -> NDArray:
        return rows[rows["det_conf"] >= self._confidence_threshold]

    def _record_frame(self, time_s: float, motion: float, rows: NDArray) -> None:
        history, second, self._last_boxes = self._max_counts_by_second, int(time_s), rows
        if _is_camera_motion(motion):  # Counts on deck, or at another place, do not bound those here.
            history.clear()
        history[second] = history.get(second, Counter()) | _count_classes(self._select_confident(rows))
        while (oldest := next(iter(history))) <= second - HISTORY_S:
            del history[oldest]


def _count_classes(rows: NDArray) -> Counter[int]:
    return Counter([*rows["class_id"].tolist(), *[_TOTAL] * len(rows)])


def _is_camera_motion(motion: float) -> bool:
    return bool(np.float32(motion) > np.float32(MAX_STATIONARY_MOTION))  # The store has float32.


def _has_camera_moved(window: Window, interval: range) -> bool:
    height, width = window.frames[interval[-1]].image.shape[:2]
    corners = moved = np.array([[0, 0], [width, 0], [0, height], [width, height]], float)
    for step in window.camera_steps[interval[1] : interval.stop]:
        if _is_camera_motion(step.motion):
            return True
        if step.transform is not None:
            moved = moved @ step.transform[:, :2].T + step.transform[:, 2]
    return bool(np.abs(moved - corners).max() > MAX_CAMERA_SHIFT * width)
