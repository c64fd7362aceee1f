"""M4 through the command line, start-up included, on the true boxes of FishCLEF's first test clip."""

import json
import subprocess
import sys
import tempfile
import time
from itertools import count
from pathlib import Path

import pandas as pd
from fixtures import Benchmark, Timing, prepare_m4
from public_data import load_fishclef

from mfpipe.pipeline.base.records import BOX_COLUMNS

_VIEW_COUNT = 4


def time_backbone_passes(benchmark: Benchmark) -> Timing:
    """Four fp32 passes of ViT-B for each box, in batches of two boxes, and nothing else."""
    import timm
    import torch

    vit = timm.create_model("vit_base_patch14_dinov2", img_size=256).eval().to(benchmark.device)
    images = torch.randn(2 * _VIEW_COUNT, 3, 256, 256, device=benchmark.device)
    with torch.inference_mode():
        return Timing(benchmark.measure_rate(len(vit(images).cpu()) / _VIEW_COUNT for _ in count()))


def time_command(benchmark: Benchmark, per_box: bool) -> Timing:
    """With `per_box` on a CPU, recognition is timed on `frames` evenly spaced frames, and scaled to all."""
    ground_truth = load_fishclef(benchmark.data, "test_set")
    source = min(ground_truth.media)
    boxes = pd.concat([ground_truth.boxes, ground_truth.left_out]).query("source == @source")
    timed_boxes = benchmark.select_spaced_frames(boxes) if per_box else boxes
    with tempfile.TemporaryDirectory() as directory:
        table, out = Path(directory) / "boxes.csv", Path(directory) / "run"
        timed_boxes[["frame", *BOX_COLUMNS]].to_csv(table, index=False)
        command = [
            *(
                sys.executable,
                "-m",
                "mfpipe.pipeline.cli",
                "detect-classify",
                ground_truth.media[source].path,
            ),
            *("--boxes", table, "--recognizer", prepare_m4(benchmark), "--out", out),
            *("--device", benchmark.device, "--precision", benchmark.precision, *["--per-box"] * per_box),
        ]
        start_time = time.perf_counter()
        subprocess.run(command, check=True, capture_output=True)
        duration_s = time.perf_counter() - start_time
        stages_s = json.loads((out / "run.json").read_bytes())["timings_s"]
    untimed_s = stages_s["recognize"] * (len(boxes) / len(timed_boxes) - 1)
    return Timing(
        len(boxes) / (duration_s + untimed_s),
        stages_s=stages_s | {"command": round(duration_s, 2), "timed boxes": len(timed_boxes)},
    )
