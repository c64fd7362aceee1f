"""The implementations that each benchmark case compares."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import baselines
import m4_command
import product
from fixtures import Benchmark, Timing, prepare_recognizer, prepare_yolo_checkpoint

from mfpipe.pipeline.models.registry import load_detector, load_recognizer


class Case(NamedTuple):
    unit: str
    implementations: dict[str, Callable[[Benchmark], Timing]]
    baseline_names: tuple[str, ...] = ()
    setup_steps: tuple[Callable[[Benchmark], object], ...] = ()
    uses_one_clip: bool = False


def _create_recognizer_step(preset: str) -> Callable[[Benchmark], object]:
    return lambda benchmark: load_recognizer(prepare_recognizer(benchmark, preset), benchmark.compute)


def _create_yolo_step(name: str, size: int) -> Callable[[Benchmark], object]:
    return lambda benchmark: load_detector(prepare_yolo_checkpoint(benchmark, name, size), benchmark.compute)


def _load_starters(benchmark: Benchmark) -> object:
    return load_detector("starter", benchmark.compute), load_recognizer("starter", benchmark.compute)


CASES = {
    "ceiling": Case(
        "GFLOP/s of a matrix product",
        {
            "fp32": partial(baselines.time_matrix_product, tuned=False),
            "chosen precision": partial(baselines.time_matrix_product, tuned=True),
        },
    ),
    "m4": Case(
        "ground-truth boxes a second",
        {
            "plain": partial(baselines.time_m4_script, tuned=False),
            "tuned peer": partial(baselines.time_m4_script, tuned=True),
            "mfpipe, recognizer alone": partial(product.time_recognizer, preset="m4"),
            "mfpipe --per-box": partial(product.time_m4_on_ground_truth, per_box=True),
            "mfpipe": partial(product.time_m4_on_ground_truth, per_box=False),
        },
        ("plain", "tuned peer"),
        (product.load_m4,),
    ),
    "m4-command": Case(
        "ground-truth boxes a second, with start-up",
        {
            "four fp32 passes": m4_command.time_backbone_passes,
            "tuned peer": partial(baselines.time_m4_script, tuned=True),
            "mfpipe --per-box": partial(m4_command.time_command, per_box=True),
            "mfpipe by default": partial(m4_command.time_command, per_box=False),
        },
        ("four fp32 passes", "tuned peer"),
        (product.load_m4,),
    ),
    "end-to-end": Case(
        "frames a second through YOLO26m at 1024 px and M4",
        {
            "plain": partial(baselines.time_m4_script, tuned=False, detect=True),
            "tuned peer": partial(baselines.time_m4_script, tuned=True, detect=True),
            "mfpipe": product.time_end_to_end,
        },
        ("plain", "tuned peer"),
        (product.load_m4, _create_yolo_step("yolo26m", 1024)),
        uses_one_clip=True,
    ),
    "tsvt": Case(
        "boxes a second at 448 px",
        {
            "literal fp32": baselines.time_literal_tsvt,
            "plain ViT": partial(product.time_recognizer, preset="vit"),
            "mfpipe": partial(product.time_recognizer, preset="tsvt"),
        },
        ("literal fp32", "plain ViT"),
        (_create_recognizer_step("tsvt"), _create_recognizer_step("vit")),
    ),
    "training": Case(
        "boxes a second through M4-S",
        {"plain": baselines.time_training_loop, "mfpipe": product.time_training},
        ("plain",),
        (partial(prepare_recognizer, preset="m4-s"),),
    ),
    "start-up": Case(
        "seconds",
        {
            "--help": partial(product.time_command, still=False),
            "one still": partial(product.time_command, still=True),
        },
        setup_steps=(_load_starters,),
    ),
}
