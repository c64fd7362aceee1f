"""Scoring a trained detector on the validation recordings, and choosing its confidence threshold."""

from typing import Any

import numpy as np

from mfpipe.pipeline.annotations.records import shuffle_round_robin
from mfpipe.pipeline.base.protocols import Detector
from mfpipe.pipeline.base.records import ModelInfo
from mfpipe.pipeline.evaluation.matching import UNMATCHED, compute_area_under_curve, find_table_overlaps
from mfpipe.pipeline.store.corrections import NOT_AN_ANIMAL
from mfpipe.pipeline.training.comparison import MIN_CONFIDENCE
from mfpipe.pipeline.training.data import limit_frames_per_source, select_complete_labels
from mfpipe.pipeline.training.job import TrainingJob
from mfpipe.pipeline.training.teachers import detect_in_frames, measure_detection_time

MIN_FRAME_COUNT, _MAX_FRAME_COUNT = 6, 1500
_DECODING_FACTOR = 1.3
_THRESHOLDS = np.arange(0.1, 0.71, 0.05).round(2)


def validate_detector(
    detector: Detector, job: TrainingJob, timeout_s: float, max_frames_per_video: int | None = None
) -> tuple[float, dict[str, Any]]:
    """The threshold with the best class-blind F1, and the metrics, on as many frames as fit `timeout_s`.

    Precision comes from the data sets that are complete for some taxon, if there are any. In the others, a
    detection without an annotation may well be right.
    """
    frame_s = _DECODING_FACTOR * measure_detection_time(detector) if job.has_deadline else 1.0
    frame_count = int(np.clip(timeout_s / frame_s, MIN_FRAME_COUNT, _MAX_FRAME_COUNT))
    frames = limit_frames_per_source(job.data.select_recordings(job.held_out).frames, max_frames_per_video)
    frames = shuffle_round_robin(frames, "group").head(frame_count)
    ground_truth = job.data.boxes[job.data.boxes["label"] != NOT_AN_ANIMAL].merge(frames[["source", "frame"]])
    if ground_truth.empty:
        return ModelInfo.default_conf, {}
    detections = detect_in_frames(job.data, detector, frames, MIN_CONFIDENCE, "Validating")
    job.on_validation(frames[["source", "frame"]].merge(detections, how="left"))
    overlaps = find_table_overlaps(ground_truth, detections)
    is_hit = overlaps.match_by_confidence() != UNMATCHED
    is_verifiable = np.zeros(len(detections), bool)
    for dataset, sources in frames.groupby("dataset")["source"]:
        labels = select_complete_labels(job.labels, job.complete_for[dataset], job.taxonomy)
        is_verifiable |= (detections["source"].isin(sources) & detections["label"].isin(labels)).to_numpy()
    is_verifiable |= not is_verifiable.any()
    is_kept = overlaps.confidence >= _THRESHOLDS[:, None]
    recall = (is_kept & is_hit).sum(axis=1) / len(ground_truth)
    precision = (is_kept & is_hit & is_verifiable).sum(axis=1) / (is_kept & is_verifiable).sum(axis=1).clip(1)
    f1 = 2 * precision * recall / (precision + recall).clip(1e-12)
    return float(_THRESHOLDS[f1.argmax()]), {
        "boxes": len(ground_truth),
        "matching_recall": float((overlaps.match_in_file_order() != UNMATCHED).mean()),
        "ap50": compute_area_under_curve(is_hit, overlaps.confidence, len(ground_truth)),
        "f1": float(f1.max()),
    }
