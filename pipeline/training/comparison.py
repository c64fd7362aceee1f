"""Comparing a new model with a baseline on the validation recordings."""

import math
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import supervision as sv
from numpy.typing import NDArray

from mfpipe.pipeline.annotations.records import shuffle_round_robin
from mfpipe.pipeline.evaluation.classification import LabelMetrics, score_labels
from mfpipe.pipeline.evaluation.intervals import Interval, compute_nested_interval
from mfpipe.pipeline.evaluation.matching import UNMATCHED, compute_area_under_curve, find_table_overlaps
from mfpipe.pipeline.inference.annotated_boxes import recognize_table
from mfpipe.pipeline.models.registry import load_detector, load_recognizer
from mfpipe.pipeline.store.corrections import NOT_AN_ANIMAL
from mfpipe.pipeline.taxonomy.tree import Taxonomy
from mfpipe.pipeline.training.job import TrainingJob, measure_duration
from mfpipe.pipeline.training.teachers import detect_in_frames, measure_detection_time

MIN_CONFIDENCE = 0.001
MIN_UNIT_COUNT = 5
"""Fewer frames or tracks could all favour the new model by chance, which a bootstrap does not show."""
_MAX_ITEM_COUNT = 300
_CHUNK_SIZE = 8
_FRAME_KEY = ["source", "frame"]


@dataclass(frozen=True)
class DetectionMetrics:
    ap50: float


@dataclass(frozen=True)
class Comparison:
    baseline_name: str
    box_count: int
    recording_count: int
    old: LabelMetrics | DetectionMetrics
    new: LabelMetrics | DetectionMetrics
    gain: float
    """The new model's accuracy or AP50, minus the baseline's."""
    interval: Interval | None
    """The 80% interval of `gain`. None with fewer than MIN_UNIT_COUNT frames or tracks."""

    @property
    def is_better(self) -> bool:
        return self.interval is not None and self.interval[0] > 0


class Baseline:
    """The model to compare with. It is loaded before training, so that its start-up cannot overrun."""

    def __init__(self, job: TrainingJob, spec: str | Path, bursts: Mapping[str, str]) -> None:
        self._job, self._bursts = job, bursts
        self._model = self._load_model(spec)

    def estimate_duration(self) -> float:
        """Seconds for a comparison on all items, without the time to decode their frames."""
        if self._job.role == "detector":
            item_s = measure_detection_time(self._model)
        else:
            frame = np.zeros((480, 640, 3), np.uint8), sv.Detections(np.array([[0.0, 0, 99, 99]]))
            item_s = measure_duration(lambda: self._model.recognize([frame]))
        return item_s * min(len(self._get_validation_items()), _MAX_ITEM_COUNT)

    def compare(self, predictions: pd.DataFrame | None, deadline: float = math.inf) -> Comparison | None:
        """Compare on as many items as fit `deadline`. Return None if those have no annotated animal.

        `predictions` are those of `TrainingJob.on_validation`. Without them, the written model predicts.
        """
        job = self._job
        new_model = self._load_model(job.out) if predictions is None else None
        items = self._get_validation_items() if predictions is None else predictions
        if job.role == "detector":
            items = job.data.frames.merge(items[_FRAME_KEY].drop_duplicates())
        items = shuffle_round_robin(items.reset_index(drop=True), "group").head(_MAX_ITEM_COUNT)
        old, new = [], []
        for chunk in _iter_chunks(items, deadline):
            old.append(self._predict(self._model, chunk))
            if predictions is None:
                new.append(self._predict(new_model, chunk))
            else:
                new.append(predictions.merge(chunk[_FRAME_KEY]) if job.role == "detector" else chunk)
        compare = self._compare_detections if job.role == "detector" else self._compare_labels
        return compare(pd.concat(old), pd.concat(new))

    def _load_model(self, spec: str | Path) -> Any:
        return (load_detector if self._job.role == "detector" else load_recognizer)(spec, self._job.compute)

    def _get_validation_items(self) -> pd.DataFrame:
        data = self._job.data.select_recordings(self._job.held_out)
        return data.frames if self._job.role == "detector" else data.boxes

    def _predict(self, model: Any, items: pd.DataFrame) -> pd.DataFrame:
        """A table like that of `TrainingJob.on_validation`."""
        if self._job.role == "detector":
            detections = detect_in_frames(self._job.data, model, items, MIN_CONFIDENCE, None)
            return items[_FRAME_KEY].merge(detections, how="left")
        boxes, recognition = recognize_table(model, self._job.data, items)
        # By taxon, since one model's "fish" is another's "Teleostei".
        taxa = np.array(list(map(Taxonomy(model.info.lineages).get_taxon, model.info.labels)))
        return boxes.assign(predicted_label=taxa[recognition.scores.argmax(axis=1)])

    def _compare_detections(self, old: pd.DataFrame, new: pd.DataFrame) -> Comparison | None:
        boxes = self._job.data.boxes
        frames = self._job.data.frames.merge(old[_FRAME_KEY].drop_duplicates())
        units = frames[_FRAME_KEY].reset_index(names="unit")
        ground_truth = boxes[boxes["label"] != NOT_AN_ANIMAL].merge(units)
        if ground_truth.empty:
            return None

        def create_metric(table: pd.DataFrame) -> Callable[[NDArray], float]:
            detections = table.dropna(subset="det_conf").merge(units)
            overlaps = find_table_overlaps(ground_truth, detections)
            is_hit, indices = overlaps.match_by_confidence() != UNMATCHED, detections["unit"].to_numpy()
            return lambda counts: compute_area_under_curve(
                is_hit.repeat(counts[indices]),
                overlaps.confidence.repeat(counts[indices]),
                counts[ground_truth["unit"]].sum(),
            )

        metrics = create_metric(old), create_metric(new)
        old_ap, new_ap = (DetectionMetrics(metric(np.ones(len(frames), int))) for metric in metrics)
        return self._create_comparison(
            frames["group"],
            lambda counts: metrics[1](counts) - metrics[0](counts),
            len(ground_truth),
            old_ap,
            new_ap,
        )

    def _compare_labels(self, old: pd.DataFrame, new: pd.DataFrame) -> Comparison:
        """A label below the annotated one is correct. The boxes of one track are resampled together."""
        taxonomy = Taxonomy(self._model.info.lineages) | self._job.taxonomy
        get_taxon = self._job.taxonomy.get_taxon
        expected = np.array(list(map(get_taxon, old["label"])), object)

        def get_predicted_taxa(table: pd.DataFrame) -> NDArray:
            pairs = zip(expected, map(get_taxon, table.loc[old.index, "predicted_label"]), strict=True)
            return np.array(
                [true if taxonomy.contains(true, taxon) else taxon for true, taxon in pairs], object
            )

        old_taxa, new_taxa = get_predicted_taxa(old), get_predicted_taxa(new)
        gains = (new_taxa == expected).astype(int) - (old_taxa == expected)
        tracks = old["track_id"].astype("Int64").fillna(pd.Series(-1 - old.index, old.index))
        units = old.groupby([old["group"], old["source"], tracks]).ngroup().to_numpy()
        return self._create_comparison(
            old["group"].groupby(units).first(),
            lambda counts: float(np.average(gains, weights=counts[units])),
            len(old),
            score_labels(expected, old_taxa, taxonomy),
            score_labels(expected, new_taxa, taxonomy),
        )

    def _create_comparison(
        self,
        groups: pd.Series,
        compute_gain: Callable[[NDArray], float],
        box_count: int,
        old: LabelMetrics | DetectionMetrics,
        new: LabelMetrics | DetectionMetrics,
    ) -> Comparison:
        """`groups` has the recording of each unit, and `compute_gain` takes a count for each unit."""
        recordings = groups.map(lambda group: self._bursts.get(group, group))
        interval = (
            compute_nested_interval(recordings, compute_gain) if len(groups) >= MIN_UNIT_COUNT else None
        )
        gain = compute_gain(np.ones(len(groups), int))
        return Comparison(self._model.info.name, box_count, recordings.nunique(), old, new, gain, interval)


def _iter_chunks(items: pd.DataFrame, deadline: float) -> Iterator[pd.DataFrame]:
    """Yield the first chunk, and then each that is expected to be processed before `deadline`."""
    size = len(items) if deadline == math.inf else _CHUNK_SIZE
    start, start_time = 0, time.monotonic()
    while start < len(items) and size > 0:
        yield items.iloc[start : start + size]
        start += size
        now = time.monotonic()
        # Large chunks decode each video fewer times.
        size = int(min(len(items), 0.7 * (deadline - now) * start / max(now - start_time, 1e-9)))
