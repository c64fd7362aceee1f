"""Completing partly annotated data sets with the detections of teacher models."""

from collections.abc import Sequence
from hashlib import sha256
from itertools import batched

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pydantic import Field

from mfpipe.pipeline.annotations.records import Annotations
from mfpipe.pipeline.base.files import get_cache_directory, write_atomically
from mfpipe.pipeline.base.geometry import compute_areas, compute_intersections, compute_iou
from mfpipe.pipeline.base.protocols import Detector
from mfpipe.pipeline.base.records import BOX_COLUMNS, RANKS
from mfpipe.pipeline.models.registry import load_detector
from mfpipe.pipeline.store.corrections import NOT_AN_ANIMAL
from mfpipe.pipeline.taxonomy.tree import Taxonomy
from mfpipe.pipeline.training.data import load_images, select_complete_labels
from mfpipe.pipeline.training.job import TrainingJob, measure_duration
from mfpipe.pipeline.training.presets import Settings

PSEUDO_LABEL_COLUMNS = ["source", "frame", *BOX_COLUMNS, "label", "is_accepted"]

_MIN_STORED_CONFIDENCE = 0.02
_BATCH_SIZE = 32
_SAME_OBJECT_IOU = 0.4
_NON_ANIMAL_IOU = 0.25
_PART_FRACTION = 0.8


class DetectorTeacher(Settings):
    detector: str
    """Anything that `--detector` takes."""
    ignore_confidence: float = Field(default=0.15, ge=_MIN_STORED_CONFIDENCE, le=1)
    """From this confidence, a detection without an annotation is not learned as background."""
    accept_confidence: float = Field(default=0.5, gt=0)
    """From this confidence, it is learned as an animal. Teachers that agree add up their fractions of it."""
    datasets: tuple[int, ...] | None = None
    """The indices, from 0, of the data sets that this teacher runs on. None means all of them."""


def create_pseudo_labels(
    job: TrainingJob, teachers: Sequence[DetectorTeacher], frames: pd.DataFrame
) -> pd.DataFrame:
    """PSEUDO_LABEL_COLUMNS of the animals that `teachers` detect in `frames` and the annotations lack.

    `label` is the teacher's label at class rank or higher. Where teachers agree, the first one gives the box.
    """
    frames = frames[[job.complete_for[dataset] is not None for dataset in frames["dataset"]]]
    selections = [
        (t, frames if t.datasets is None else frames[frames["dataset"].isin(t.datasets)]) for t in teachers
    ]
    tables = [_get_teacher_boxes(job, teacher, selected) for teacher, selected in selections if len(selected)]
    if not tables:
        return pd.DataFrame(columns=PSEUDO_LABEL_COLUMNS).astype({"is_accepted": bool})
    proposals = pd.concat(tables, keys=range(len(tables)), names=["teacher", None]).reset_index("teacher")
    annotations = job.data.boxes
    annotation_rows = annotations.groupby(["source", "frame"]).indices
    annotated_boxes = annotations[BOX_COLUMNS].to_numpy(float)
    is_animal = (annotations["label"] != NOT_AN_ANIMAL).to_numpy()
    boxes, support = proposals[BOX_COLUMNS].to_numpy(float), proposals["support"].to_numpy()
    teacher_indices, total_support = proposals["teacher"].to_numpy(), np.zeros(len(proposals))
    for key, rows in proposals.groupby(["source", "frame"]).indices.items():
        annotated = annotation_rows.get(key, np.empty(0, int))
        rows = rows[~_is_annotated(boxes[rows], annotated_boxes[annotated], is_animal[annotated])]
        total_support[rows] = _sum_support(boxes[rows], support[rows], teacher_indices[rows])
    proposals = proposals.assign(is_accepted=total_support >= 1)
    return proposals.loc[total_support > 0, PSEUDO_LABEL_COLUMNS].reset_index(drop=True)


def _is_annotated(boxes: NDArray, annotated: NDArray, is_animal: NDArray) -> NDArray:
    """Whether each box is an annotated object, or a part of an annotated animal such as its fin."""
    iou = compute_iou(boxes[:, None], annotated[None])
    contained = compute_intersections(boxes[:, None], annotated[None]) / compute_areas(boxes)[:, None]
    is_same = iou >= np.where(is_animal, _SAME_OBJECT_IOU, _NON_ANIMAL_IOU)
    return (is_same | (is_animal & (contained >= _PART_FRACTION))).any(axis=1)


def _sum_support(boxes: NDArray, support: NDArray, teacher_indices: NDArray) -> NDArray:
    """Each box's support plus that of later teachers for it; 0 for a box that an earlier one repeats."""
    is_same = compute_iou(boxes[:, None], boxes[None]) >= _SAME_OBJECT_IOU
    total = support.copy()
    for teacher_index in np.unique(teacher_indices):
        agreeing = (is_same * support)[:, teacher_indices == teacher_index].max(axis=1)
        total += agreeing * (teacher_indices < teacher_index)
    return total * ~np.tril(is_same, -1).any(axis=1)


def _get_teacher_boxes(job: TrainingJob, teacher: DetectorTeacher, frames: pd.DataFrame) -> pd.DataFrame:
    detector = load_detector(teacher.detector, job.compute)
    taxonomy = Taxonomy(detector.info.lineages) | job.taxonomy
    tables = []
    for dataset, dataset_frames in frames.groupby("dataset"):
        boxes = _load_detections(job, detector, dataset_frames)
        excluded = [
            NOT_AN_ANIMAL,
            *select_complete_labels(detector.info.labels, job.complete_for[dataset], taxonomy),
        ]
        tables.append(
            boxes[(boxes["det_conf"] >= teacher.ignore_confidence) & ~boxes["label"].isin(excluded)]
        )
    boxes = pd.concat(tables).sort_values("det_conf", ascending=False, kind="stable")
    broad_labels = {label: _raise_to_class(label, taxonomy) for label in detector.info.labels}
    return boxes.assign(
        label=boxes["label"].map(broad_labels), support=boxes["det_conf"] / teacher.accept_confidence
    )


def _raise_to_class(label: str, taxonomy: Taxonomy) -> str:
    lineage, class_index = taxonomy.get_lineage(label), RANKS.index("class")
    return lineage[class_index] if lineage[class_index] and any(lineage[class_index + 1 :]) else label


def _load_detections(job: TrainingJob, detector: Detector, frames: pd.DataFrame) -> pd.DataFrame:
    """Cached by the detector's digest and the files, since a teacher can take seconds for each image."""
    sources = pd.Index(frames["source"].unique())
    paths = [job.data.media[source].path for source in sources]
    files = [(str(path), path.stat().st_size, path.stat().st_mtime_ns) for path in paths]
    key = repr([detector.info.digest, files, frames["frame"].tolist()])
    cache_path = get_cache_directory("teachers") / f"{sha256(key.encode()).hexdigest()[:32]}.parquet"
    if not cache_path.exists():
        if job.has_deadline:
            job.require_time(len(frames) * measure_detection_time(detector), "to run the teacher")
        boxes = detect_in_frames(
            job.data, detector, frames, _MIN_STORED_CONFIDENCE, f"Running {detector.info.name}"
        )
        with write_atomically(cache_path) as path:
            boxes.assign(source=sources.get_indexer(boxes["source"])).to_parquet(path)
    boxes = pd.read_parquet(cache_path)
    return boxes.assign(source=sources[boxes["source"]])


def measure_detection_time(detector: Detector) -> float:
    """Seconds for one frame."""
    return measure_duration(lambda: detector.detect([np.zeros((480, 640, 3), np.uint8)], 1))


def detect_in_frames(
    data: Annotations, detector: Detector, frames: pd.DataFrame, min_confidence: float, stage: str | None
) -> pd.DataFrame:
    """source, frame, BOX_COLUMNS, det_conf and label of the detections in `frames`."""
    labels, tables = np.array(detector.info.labels, object), []
    for batch in batched(load_images(data, frames, stage), _BATCH_SIZE, strict=False):
        sources, frame_indices, images = zip(*batch, strict=True)
        detections = detector.detect(images, min_confidence)
        counts = [len(boxes) for boxes in detections]
        table = pd.DataFrame(np.concatenate([boxes.xyxy for boxes in detections]), columns=BOX_COLUMNS)
        tables.append(
            table.assign(
                source=np.repeat(sources, counts),
                frame=np.repeat(frame_indices, counts),
                det_conf=np.concatenate([boxes.confidence for boxes in detections]),
                label=labels[np.concatenate([boxes.class_id for boxes in detections]).astype(int)],
            )
        )
    return pd.concat(tables, ignore_index=True)
