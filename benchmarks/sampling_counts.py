"""The counts of adaptive sampling on FishCLEF, against those of 5 frames a second and of the true boxes."""

import pickle
import tempfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from unittest.mock import patch

import av
import numpy as np
import pandas as pd
import supervision as sv
from public_data import load_fishclef

from mfpipe.pipeline.annotations.records import Annotations
from mfpipe.pipeline.backends.compute import Compute
from mfpipe.pipeline.base.records import BOX_COLUMNS, Image, ModelInfo, Recognition
from mfpipe.pipeline.inference import decoding
from mfpipe.pipeline.media.reading import read_frames
from mfpipe.pipeline.models.registry import load_detector, load_recognizer
from mfpipe.pipeline.results.counts import compute_max_n
from mfpipe.pipeline.results.derive import Results
from mfpipe.pipeline.workflows.detect_classify import detect_classify

_SLOWDOWN = 5
"""FishCLEF's clips declare 25 frames a second and hold 5 to 8, so this restores about their real speed."""


class CachedModel:
    """Runs a model once for each image or box, however many runs ask for it."""

    def __init__(self, model, scratch: Path) -> None:
        self.info, self._model = model.info, model
        self._path = scratch / f"{model.info.digest[:16]}.pickle"
        self._outputs = pickle.loads(self._path.read_bytes()) if self._path.exists() else {}

    def save_outputs(self) -> None:
        self._path.write_bytes(pickle.dumps(self._outputs))

    def detect(self, images: Sequence[Image], conf: float) -> list[sv.Detections]:
        keys = [zlib.crc32(image) for image in images]
        if missing := {
            key: image for key, image in zip(keys, images, strict=True) if key not in self._outputs
        }:
            self._outputs.update(zip(missing, self._model.detect(list(missing.values()), conf), strict=True))
        return [self._outputs[key] for key in keys]

    def recognize(self, frames: Sequence[tuple[Image, sv.Detections]]) -> Recognition:
        rows = []
        for image, detections in frames:
            keys = [(zlib.crc32(image), box.tobytes()) for box in detections.xyxy]
            if missing := [index for index, key in enumerate(keys) if key not in self._outputs]:
                output = self._model.recognize([(image, detections[missing])])
                for index, scores, novelty in zip(missing, output.scores, output.novelty, strict=True):
                    self._outputs[keys[index]] = scores, novelty
            rows += [self._outputs[key] for key in keys]
        scores, novelty = map(np.array, zip(*rows, strict=True))
        return Recognition(scores, None, novelty)


class GroundTruthDetector:
    def __init__(self, dataset: Annotations, sources: Sequence[str]) -> None:
        class_ids, labels = pd.factorize(dataset.boxes["label"])
        lineages = {label: dataset.taxonomy.get_lineage(label) for label in labels}
        self.info, self._detections = ModelInfo("true boxes", "true boxes", tuple(labels), lineages), {}
        corners = dataset.boxes[BOX_COLUMNS].to_numpy(np.float32)
        rows_by_frame = dataset.boxes.groupby(["source", "frame"]).indices
        for source in sources:
            indices = [index for name, index in rows_by_frame if name == source]
            for frame in read_frames(dataset.media[source].path, indices):
                rows = rows_by_frame[source, frame.index]
                self._detections[zlib.crc32(frame.image)] = sv.Detections(
                    corners[rows], confidence=np.ones(len(rows)), class_id=class_ids[rows]
                )

    def detect(self, images: Sequence[Image], conf: float) -> list[sv.Detections]:
        return [self._detections.get(zlib.crc32(image), sv.Detections.empty()) for image in images]


def write_slowed_copy(source: Path, target: Path) -> Path:
    with av.open(source) as original, av.open(target, "w") as container:
        stream = container.add_stream_from_template(original.streams.video[0])
        for packet in original.demux(video=0):
            if packet.size:
                packet.pts, packet.dts = packet.pts * _SLOWDOWN, packet.dts * _SLOWDOWN
                packet.stream = stream
                container.mux(packet)
    return target


def compare_counts(results: Results, reference: Results, dataset: Annotations) -> dict[str, float]:
    """A cell is a clip and a taxon that either run named in it; a true cell is one of the annotations'."""
    keys = ["deployment", "taxon"]
    counts = results.counts.merge(reference.counts, "outer", keys, suffixes=("", "_reference"))
    max_n = counts[["max_n", "max_n_reference"]].fillna(0)
    is_cell = counts["named"].eq(True) | counts["named_reference"].eq(True)
    deployments = {
        Path(name).name: item.name for item in results.context.deployments for name in item.sources
    }
    boxes = dataset.boxes.assign(
        deployment=dataset.boxes["source"].map(lambda name: deployments.get(Path(name).name)),
        taxon=dataset.boxes["label"],
    )
    truth = compute_max_n(boxes.dropna(subset="deployment"), dataset.taxonomy).query("named")
    species = results.counts.query("rank == 'species'")[[*keys, "max_n"]]
    errors = species.merge(truth[[*keys, "max_n"]], "outer", keys).fillna(0)
    mean_counts = counts.loc[counts["taxon"] == "Animalia", ["mean_count", "mean_count_reference"]].sum()
    return {
        "frames": results.frame_count / reference.frame_count,
        "cells": is_cell.sum(),
        "equal MaxN": (max_n["max_n"] == max_n["max_n_reference"])[is_cell].mean(),
        "mean_count": mean_counts["mean_count"] / mean_counts["mean_count_reference"],
        "tracks": len(results.tracks) / len(reference.tracks),
        "true cells": len(truth),
        "error per true cell": (errors["max_n_x"] - errors["max_n_y"]).abs().sum() / len(truth),
    }


def print_count_agreement(
    data: Path, scratch: Path, part: str, device: str, clip_count: int | None, real_time: bool
) -> None:
    """With `real_time`, the true boxes replace the models, since every frame of a clip may be sampled."""
    dataset, compute = load_fishclef(data, part), Compute(device)
    sources = sorted(dataset.media)[:clip_count]
    paths, cached_models = [dataset.media[source].path for source in sources], []
    if real_time:
        paths = [write_slowed_copy(path, scratch / path.name) for path in paths]
        options = {"detector": GroundTruthDetector(dataset, sources), "recognizer": None}
    else:
        species_list = scratch / "species.txt"
        species_list.write_text("\n".join(load_fishclef(data, "training_set").boxes["label"].unique()))
        cached_models = [
            CachedModel(load("starter", compute), scratch) for load in (load_detector, load_recognizer)
        ]
        options = {"detector": cached_models[0], "recognizer": cached_models[1], "species_list": species_list}
    # FishCLEF's clips are short, and would otherwise be processed in full.
    with tempfile.TemporaryDirectory() as out, patch.object(decoding, "MIN_ADAPTIVE_DURATION_S", 0):
        runs = {fps: detect_classify(paths, out=f"{out}/{fps}", fps=fps, **options) for fps in (5, "auto", 1)}
        for model in cached_models:
            model.save_outputs()
        table = {fps: compare_counts(run.results, runs[5].results, dataset) for fps, run in runs.items()}
    print(pd.DataFrame(table).rename_axis(columns="--fps").round(3))
