"""From frames to the BOX_ROW rows that a run stores for them, before tracking."""

from collections.abc import Iterable

import numpy as np
import supervision as sv
from numpy.typing import NDArray

from mfpipe.pipeline.base.geometry import clip_boxes, compute_areas
from mfpipe.pipeline.base.protocols import Detector
from mfpipe.pipeline.base.records import Frame
from mfpipe.pipeline.inference.batching import detect_frames
from mfpipe.pipeline.inference.tiling import TiledDetector
from mfpipe.pipeline.store.records import BOX_ROW, NO_TRACK, RunSettings


class BoxDetector:
    """See `SegmentProcessor` for the thresholds."""

    def __init__(
        self,
        detector: Detector,
        settings: RunSettings,
        tracking_threshold: float,
        max_untracked_count: int | None,
    ) -> None:
        self._detector = (
            TiledDetector(detector, settings.tile, tracking_threshold) if settings.tile else detector
        )
        self._storage_threshold, self._tracking_threshold = settings.conf, tracking_threshold
        self._max_untracked_count = max_untracked_count

    def detect_boxes(self, frames: Iterable[Frame]) -> list[NDArray]:
        outputs = detect_frames(self._detector, frames, self._storage_threshold)
        return [self._limit_untracked_boxes(self._convert_detections(*output)) for output in outputs]

    def _convert_detections(self, frame: Frame, detections: sv.Detections) -> NDArray:
        rows = np.zeros(len(detections), BOX_ROW)
        if len(detections):
            rows["frame"], rows["track_id"] = frame.index, NO_TRACK
            rows["xyxy"] = clip_boxes(detections.xyxy, frame.image.shape[1], frame.image.shape[0])
            rows["det_conf"], rows["class_id"] = detections.confidence, detections.class_id
        return rows[(compute_areas(rows["xyxy"]) > 0) & (rows["det_conf"] >= self._storage_threshold)]

    def _limit_untracked_boxes(self, rows: NDArray) -> NDArray:
        indices = np.flatnonzero(rows["det_conf"] < self._tracking_threshold)
        if self._max_untracked_count is None or len(indices) <= self._max_untracked_count:
            return rows
        by_confidence = indices[np.argsort(-rows["det_conf"][indices], kind="stable")]
        return np.delete(rows, by_confidence[self._max_untracked_count :])
