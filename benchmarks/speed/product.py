"""mfpipe in each case, through its Python API or its command."""

import json
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from itertools import count
from pathlib import Path

import numpy as np
import PIL.Image
from fixtures import (
    Benchmark,
    Timing,
    format_box_key,
    prepare_m4,
    prepare_recognizer,
    prepare_yolo_checkpoint,
    read_opencv_frames,
)

from mfpipe.pipeline.base.records import BOX_COLUMNS
from mfpipe.pipeline.media.reading import read_frames
from mfpipe.pipeline.models.registry import load_detector, load_recognizer
from mfpipe.pipeline.workflows.detect_classify import detect_classify


def _time_run(benchmark: Benchmark, inputs, item_count: float, **options) -> Timing:
    """Time a whole run, with its store, tables and report."""
    with tempfile.TemporaryDirectory() as out:
        start_time = time.perf_counter()
        results = detect_classify(inputs, out=out, compute=benchmark.compute, **options).results
        rate = item_count / (time.perf_counter() - start_time)
        stages_s = json.loads((Path(out) / "run.json").read_bytes())["timings_s"]
    rows = results.detections[["source", "frame", "x1", "y1", "label"]].itertuples(index=False)
    return Timing(
        rate, {format_box_key(source, frame, box): label for source, frame, *box, label in rows}, stages_s
    )


def _write_still(benchmark: Benchmark, video: Path) -> Path:
    path = benchmark.work_directory / f"{video.stem[:8]}.jpg"
    PIL.Image.fromarray(next(read_frames(video, [60])).image).save(path)
    return path


def _time_run_on_boxes(benchmark: Benchmark, boxes, recognizer, per_box: bool) -> Timing:
    table = benchmark.work_directory / "boxes.csv"
    boxes[["source", "frame", *BOX_COLUMNS]].to_csv(table, index=False)
    videos = [benchmark.ground_truth.media[source].path for source in boxes["source"].unique()]
    return _time_run(benchmark, videos, len(boxes), boxes=table, recognizer=recognizer, per_box=per_box)


def load_m4(benchmark: Benchmark):
    return load_recognizer(prepare_m4(benchmark), benchmark.compute)


def time_m4_on_ground_truth(benchmark: Benchmark, per_box: bool) -> Timing:
    recognizer, boxes = load_m4(benchmark), benchmark.ground_truth.boxes
    _time_run_on_boxes(benchmark, boxes if benchmark.on_gpu else boxes.head(3), recognizer, per_box)
    boxes = benchmark.select_spaced_frames(boxes) if per_box else boxes
    return _time_run_on_boxes(benchmark, boxes, recognizer, per_box)


def time_recognizer(benchmark: Benchmark, preset: str) -> Timing:
    """From decoded frames to scores, cropping included."""
    import supervision as sv

    recognizer, ground_truth = (
        load_m4(benchmark)
        if preset == "m4"
        else load_recognizer(prepare_recognizer(benchmark, preset), benchmark.compute),
        benchmark.group_boxes_by_frame(),
    )
    items = [
        (frame.image, sv.Detections(ground_truth[source, frame.index]))
        for source, file in benchmark.ground_truth.media.items()
        for frame in read_frames(file.path, sorted(index for name, index in ground_truth if name == source))
    ][: None if benchmark.on_gpu else 3]
    return Timing(benchmark.measure_rate(len(recognizer.recognize(items).scores) for _ in count()))


class _GroundTruthDetector:
    """Runs a detector on every frame, and returns the ground-truth boxes."""

    def __init__(self, detector, frame_boxes) -> None:
        self.info, self.on_gpu = detector.info, detector.on_gpu
        self._detector, self._frame_boxes = detector, iter(frame_boxes)

    def detect(self, images, conf):
        import supervision as sv

        self._detector.detect(images, conf)
        boxes = [next(self._frame_boxes) for _ in images]
        return [sv.Detections(b, confidence=np.ones(len(b)), class_id=np.zeros(len(b), int)) for b in boxes]


def time_end_to_end(benchmark: Benchmark) -> Timing:
    detector = load_detector(prepare_yolo_checkpoint(benchmark, "yolo26m", 1024), benchmark.compute)
    recognizer, ground_truth = load_m4(benchmark), benchmark.group_boxes_by_frame()
    videos = dict(sorted((source, file.path) for source, file in benchmark.ground_truth.media.items()))
    frame_boxes = [
        ground_truth.get((source, frame.index), np.empty((0, 4), np.float32))
        for source, path in videos.items()
        for frame in read_opencv_frames(path)
    ]
    still = _write_still(benchmark, next(iter(videos.values())))
    _time_run(
        benchmark,
        still,
        1,
        detector=_GroundTruthDetector(detector, ground_truth.values()),
        recognizer=recognizer,
    )
    options = {"detector": _GroundTruthDetector(detector, frame_boxes), "recognizer": recognizer, "fps": None}
    return _time_run(benchmark, list(videos.values()), len(frame_boxes), **options)


def time_training(benchmark: Benchmark) -> Timing:
    from mfpipe.pipeline.workflows.train import train

    class TimeLimitReached(Exception):
        pass

    step_times = []

    def record_step(stage: str, fraction: float) -> None:
        if stage == "Training":
            step_times.append(time.perf_counter())
            if len(step_times) > 2 and step_times[-1] - step_times[1] > benchmark.seconds:
                raise TimeLimitReached

    with tempfile.TemporaryDirectory() as out, suppress(TimeLimitReached):
        train(
            "recognizer",
            benchmark.ground_truth,
            preset="m4-s",
            held_out=(),
            compute=benchmark.compute,
            progress=record_step,
            out=out,
        )
    return Timing(16 * (len(step_times) - 2) / (step_times[-1] - step_times[1]))


def time_command(benchmark: Benchmark, still: bool) -> Timing:
    """The median seconds of a whole command, after one run has filled the caches."""
    durations_s = []
    for _ in range(4):
        with tempfile.TemporaryDirectory() as out:
            arguments = [
                "detect-classify",
                _write_still(benchmark, benchmark.data / "clips" / "brackish_fish.mp4"),
                "--out",
                out,
                "--device",
                benchmark.device,
            ]
            start_time = time.perf_counter()
            command = [sys.executable, "-m", "mfpipe.pipeline.cli", *(arguments if still else ["--help"])]
            subprocess.run(command, check=True, capture_output=True)
            durations_s.append(time.perf_counter() - start_time)
    return Timing(float(np.median(durations_s[1:])))
