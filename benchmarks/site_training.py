"""Continue a detector and a recognizer on 60 frames of a site, and score them there and elsewhere.

python benchmarks/site_training.py DATA DETECTOR RECOGNIZER OUT [--short] [--sites SITE ...]

The starting models must not have seen the sites. Models and predictions are kept in OUT, and are not
computed again. DETECTOR or RECOGNIZER may be `none`. Run it with OMP_NUM_THREADS=1, so that the CPU time
counts no waiting threads.
"""

import argparse
import json
import time
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from new_sites import load_predictions
from public_data import load_fishclef, select_frames
from site_metrics import detect_at_sites
from splits import DETECTOR_TEST_SITES, FISHCLEF_VALIDATION

from mfpipe.pipeline import load_detector, load_recognizer, read_annotations, train
from mfpipe.pipeline.annotations.records import Annotations, shuffle_round_robin
from mfpipe.pipeline.backends.compute import Compute
from mfpipe.pipeline.evaluation.matching import compute_average_precision
from mfpipe.pipeline.inference.annotated_boxes import recognize_table
from mfpipe.pipeline.models.manifest import Role

TRAINING_SITES = ("crown_of_thorns", "deepfish", "cornetfish", "trashcan")
_FRAME_COUNT, _OTHER_SITE_FRAME_COUNT = 60, 15
_FISHCLEF_BOX_COUNT = 300
_SHORT_SETTINGS = {"optimizer.epochs": 9, "tuning.augmented_copy_count": 1}
_COMPUTE = Compute("cpu", threads=1)


@cache
def split_site(data: Path, site: str) -> tuple[Annotations, Annotations]:
    """Up to _FRAME_COUNT frames to train on, and as many of other recordings to test on.

    The set's own labels and boxes stand for frame annotations, so it counts as complete.
    """
    dataset = replace(read_annotations(data / "sites" / site / "annotations.json"), complete_for=None)
    sizes = dataset.frames["group"].value_counts().sort_index().sample(frac=1, random_state=0)
    is_training = sizes.cumsum() - sizes < max(_FRAME_COUNT, sizes.sum() / 2)
    mask = dataset.frames["group"].map(is_training) & (len(sizes) > 1)
    training, test = (
        select_frames(dataset, shuffle_round_robin(dataset.frames[rows], "group").head(_FRAME_COUNT))
        for rows in (mask, ~mask)
    )
    return training, test


def train_model(
    role: Role, dataset: Annotations, out: Path, arguments: argparse.Namespace
) -> dict[str, float]:
    """Return the CPU time, and whether the command recommends the model."""
    path = out.with_suffix(".json")
    if not path.exists():
        start_cpu_time = time.process_time()
        model = train(
            role,
            dataset,
            initial_model=getattr(arguments, role),
            out=out,
            changes=_SHORT_SETTINGS if arguments.short and role == "detector" else None,
            compute=_COMPUTE,
        )
        print(out.name, model.comparison, flush=True)
        metrics = {
            "core_minutes": (time.process_time() - start_cpu_time) / 60,
            "recommended": model.is_recommended,
        }
        path.write_text(json.dumps(metrics))
    return json.loads(path.read_text())


def score_detector(spec: str | Path, datasets: dict[str, Annotations], path: Path) -> dict[str, float]:
    detections = load_predictions(path, lambda: detect_at_sites(datasets, load_detector(spec, _COMPUTE)))
    return {
        site: compute_average_precision(x.boxes, detections[detections["site"] == site].reset_index())
        for site, x in datasets.items()
    }


def measure_detector(site: str, arguments: argparse.Namespace) -> dict[str, float]:
    data, initial, out = arguments.data, arguments.detector, arguments.out
    directory = out / f"{site}-detector"
    metrics = train_model("detector", split_site(data, site)[0], directory, arguments)
    tests = {name: split_site(data, name)[1] for name in DETECTOR_TEST_SITES}
    samples = {name: select_frames(x, x.frames.head(_OTHER_SITE_FRAME_COUNT)) for name, x in tests.items()}
    others = [name for name in tests if name != site]
    old_elsewhere = score_detector(initial, samples, out / "initial-samples.parquet")
    old = score_detector(initial, {site: tests[site]}, out / f"initial-{site}.parquet")[site]
    new = score_detector(directory, samples | {site: tests[site]}, directory.with_suffix(".parquet"))
    return metrics | {
        "ap50_before": old,
        "ap50_after": new[site],
        "error_ratio": (1 - new[site]) / (1 - old),
        "ap50_elsewhere_before": float(np.mean([old_elsewhere[name] for name in others])),
        "ap50_elsewhere_after": float(np.mean([new[name] for name in others])),
    }


def score_recognizer(spec: str | Path, datasets: dict[str, Annotations], path: Path) -> pd.Series:
    """The fraction of each data set's boxes whose best label is exactly the annotated one."""

    def predict_labels() -> pd.DataFrame:
        recognizer, tables = load_recognizer(spec, _COMPUTE), []
        for name, dataset in datasets.items():
            boxes, recognition = recognize_table(recognizer, dataset, dataset.boxes)
            predicted = np.array(recognizer.info.labels)[recognition.scores.argmax(axis=1)]
            tables.append(pd.DataFrame({"name": name, "is_correct": predicted == boxes["label"]}))
        return pd.concat(tables)

    return load_predictions(path, predict_labels).groupby("name")["is_correct"].mean()


def measure_recognizer(site: str, arguments: argparse.Namespace) -> dict[str, float]:
    data, initial, out = arguments.data, arguments.recognizer, arguments.out
    directory, (training, test) = out / f"{site}-recognizer", split_site(data, site)
    metrics = train_model("recognizer", training, directory, arguments)
    clips = load_fishclef(data, "training_set").select_recordings(FISHCLEF_VALIDATION)
    clips = replace(clips, boxes=clips.boxes.sample(_FISHCLEF_BOX_COUNT, random_state=0))
    old = score_recognizer(initial, {"fishclef": clips}, out / "initial-fishclef.parquet")
    new = score_recognizer(directory, {"fishclef": clips, site: test}, directory.with_suffix(".parquet"))
    return metrics | {
        "site_accuracy_after": new[site],
        "fishclef_before": old["fishclef"],
        "fishclef_after": new["fishclef"],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, value_type in (("data", Path), ("detector", str), ("recognizer", str), ("out", Path)):
        parser.add_argument(name, type=value_type)
    parser.add_argument("--short", action="store_true", help="Train the detector for half as long.")
    parser.add_argument("--sites", nargs="+", default=TRAINING_SITES)
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    for role, measure in (("detector", measure_detector), ("recognizer", measure_recognizer)):
        if getattr(arguments, role) != "none":
            table = pd.DataFrame({site: measure(site, arguments) for site in arguments.sites}, dtype=float)
            print(f"\n{role}\n{table.assign(mean=table.mean(axis=1)).round(3).to_string()}", flush=True)


if __name__ == "__main__":
    main()
