"""The weights and videos that the implementations share. Each is created once, in the work directory."""

import shutil
import time
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
from public_data import load_fishclef
from splits import VALIDATION

from mfpipe.pipeline.annotations.records import Annotations
from mfpipe.pipeline.backends.compute import Compute
from mfpipe.pipeline.base.files import write_atomically
from mfpipe.pipeline.base.records import BOX_COLUMNS, Frame
from mfpipe.pipeline.media.reading import read_frames
from mfpipe.pipeline.models.registry import INT8_CALIBRATION
from mfpipe.recognizers import matanet


@dataclass(frozen=True)
class Timing:
    rate: float
    labels: dict[str, str] = field(default_factory=dict)
    stages_s: dict[str, float] = field(default_factory=dict)


def format_box_key(source: str, frame: int, box) -> str:
    return f"{Path(source).stem} {frame} {box[0]:.0f} {box[1]:.0f}"


@dataclass(frozen=True)
class Benchmark:
    data: Path
    work_directory: Path
    device: str
    precision: str
    m4: Path | None
    seconds: float
    frames: int
    random_weights: bool
    uses_one_clip: bool = False

    @property
    def compute(self) -> Compute:
        return Compute(self.device, self.precision)

    @property
    def on_gpu(self) -> bool:
        return self.device != "cpu"

    @cached_property
    def ground_truth(self) -> Annotations:
        """FishCLEF's validation clips, or with `uses_one_clip` the first. A GPU gets all training clips."""
        clips = load_fishclef(self.data, "training_set")
        clips = clips if self.on_gpu else clips.select_recordings(VALIDATION)
        return clips.select_recordings(clips.frames["group"][:1]) if self.uses_one_clip else clips

    def group_boxes_by_frame(self) -> dict[tuple[str, int], np.ndarray]:
        frames = self.ground_truth.boxes.groupby(["source", "frame"])
        return {key: rows[BOX_COLUMNS].to_numpy(np.float32) for key, rows in frames}

    def select_spaced_frames(self, boxes: pd.DataFrame) -> pd.DataFrame:
        """On a CPU, the boxes of about `frames` evenly spaced frames, which are as crowded as the rest."""
        frame_numbers = boxes.groupby(["source", "frame"]).ngroup()
        step = 1 if self.on_gpu else max(1, frame_numbers.nunique() // self.frames)
        return boxes[frame_numbers % step == 0]

    def measure_rate(self, item_counts: Iterable[float]) -> float:
        """Return items per second over about `seconds`. The first of `item_counts` is the warm-up."""
        iterator = iter(item_counts)
        next(iterator)
        start_time, total_count = time.perf_counter(), 0.0
        for item_count in iterator:
            total_count += item_count
            if time.perf_counter() - start_time > self.seconds:
                break
        return total_count / (time.perf_counter() - start_time)


def prepare_recognizer(benchmark: Benchmark, preset: str) -> Path:
    """The pretrained backbone, with heads trained for one step: speed does not depend on them."""
    from mfpipe.pipeline.workflows.train import train

    directory = benchmark.m4 if preset == "m4" and benchmark.m4 else benchmark.work_directory / preset
    if not (directory / "model.json").exists():
        subset = replace(
            benchmark.ground_truth, boxes=benchmark.ground_truth.boxes.drop_duplicates("label").head(4)
        )
        changes = {"optimizer.batch": 1, "optimizer.epochs": 0.1, "pretrained": not benchmark.random_weights}
        train(
            "recognizer",
            subset,
            preset=preset,
            changes=changes,
            held_out=(),
            compute=Compute(benchmark.device),
            out=directory,
        )
    return directory


def prepare_m4(benchmark: Benchmark) -> Path:
    """For int8, this skips the check of `quantize`, which means nothing with untrained heads."""
    source = prepare_recognizer(benchmark, "m4")
    if benchmark.precision != "int8" or (source / INT8_CALIBRATION).exists():
        return source
    directory = benchmark.work_directory / "m4-int8"
    if not directory.exists():
        boxes = benchmark.ground_truth.boxes.drop_duplicates("source")
        frames = [
            (next(read_frames(benchmark.ground_truth.media[name].path, [index])).image, np.float32([box]))
            for name, index, *box in boxes[["source", "frame", *BOX_COLUMNS]].itertuples(index=False)
        ]
        with write_atomically(directory) as temporary_directory:
            shutil.copytree(source, temporary_directory)
            matanet.quantize(temporary_directory, frames)
    return directory


def prepare_yolo_checkpoint(benchmark: Benchmark, name: str, size: int) -> Path:
    """Random weights, with normalization statistics from a real frame to keep activations in range."""
    path = benchmark.work_directory / f"{name}.pt"
    if not path.exists():
        import mfpipe.detectors.ultralytics_setup  # noqa: F401  # isort: skip
        import torch
        from ultralytics.nn.tasks import DetectionModel

        model = DetectionModel(f"{name}.yaml", nc=15, verbose=False).train()
        for layer in model.modules():
            if isinstance(layer, torch.nn.BatchNorm2d):
                layer.momentum = 1.0
        (frame,) = read_frames(next(iter(benchmark.ground_truth.media.values())).path, [0])
        with torch.no_grad():
            model(torch.from_numpy(frame.image[:224].copy()).permute(2, 0, 1)[None] / 255)
        torch.save({"model": model.eval(), "train_args": {"imgsz": size, "task": "detect"}}, path)
    return path


def read_opencv_frames(path: Path) -> Iterable[Frame]:
    import cv2

    capture, index = cv2.VideoCapture(str(path)), 0
    while (read := capture.read())[0]:
        yield Frame(index, 0.0, cv2.cvtColor(read[1], cv2.COLOR_BGR2RGB))
        index += 1
