"""Measure what the few-shot classifier makes of 5 and 20 examples of each taxon, on other recordings.

python benchmarks/few_shot.py DATA CACHE [--recognizer starter] [--splits N]

The recognizer's backbone must not have been trained on these sets. Only its embeddings are used, so the
figures are those for taxa that it does not know. They are kept in CACHE, and are not computed again.
"""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import click
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mfpipe.pipeline import load_recognizer, load_results, read_annotations
from mfpipe.pipeline.base.protocols import Recognizer
from mfpipe.pipeline.base.records import UNKNOWN, ModelInfo, Recognition
from mfpipe.pipeline.inference.annotated_boxes import recognize_table
from mfpipe.pipeline.results.correcting import Corrector
from mfpipe.pipeline.results.derive import refit_classifier
from mfpipe.pipeline.store.records import (
    BOX_ROW,
    FRAME_ROW,
    RunSettings,
    RunSetup,
    Segment,
    SourceEntry,
    SourceOutcome,
)
from mfpipe.pipeline.store.run_store import RunStore

LABELS_BY_SITE = {
    "reef_families": [
        "Acanthuridae",
        "Carangidae",
        "Lutjanidae",
        "Scaridae",
        "Scombridae",
        "Serranidae",
        "shark",
    ],
    "urpc": ["scallop", "sea cucumber", "sea urchin", "starfish"],
    "trashcan": ["crab", "eel", "fish", "shell", "starfish"],
    "fathomnet_benthic": ["brittle_star", "other"],
    "sharktrack_bruv": ["ray", "shark"],
}
"""The classifier's constants were chosen on the first two sets, and on Fish4Knowledge's crops."""
MAX_BOXES_PER_LABEL, MIN_TEST_BOXES, EXAMPLE_RECORDING_FRACTION = 100, 4, 0.55


def load_embeddings(data: Path, site: str, recognizer: Recognizer, cache: Path) -> pd.DataFrame:
    """Return label, group and embedding of a sample of boxes that is spread over the recordings."""
    path = cache / f"{site}-{recognizer.info.digest[:12]}.parquet"
    if not path.exists():
        dataset = read_annotations(data / "sites" / site / "annotations.json")
        boxes = dataset.boxes[dataset.boxes["label"].isin(LABELS_BY_SITE[site])].sample(
            frac=1, random_state=0
        )
        boxes = boxes.take(boxes.groupby(["label", "group"]).cumcount().argsort(kind="stable"))
        boxes, recognition = recognize_table(
            recognizer, dataset, boxes.groupby("label").head(MAX_BOXES_PER_LABEL)
        )
        cache.mkdir(parents=True, exist_ok=True)
        boxes[["label", "group"]].assign(embedding=list(recognition.embeddings)).to_parquet(path)
    return pd.read_parquet(path).sort_values("group", kind="stable", ignore_index=True)


def build_run(run: Path, boxes: pd.DataFrame) -> pd.DataFrame:
    """Store each box as a track of an unidentified animal, and return `boxes` with source and track_id."""
    boxes = boxes.assign(source=[f"{index:04}.mp4" for index in pd.factorize(boxes["group"])[0]])
    boxes["track_id"] = boxes.groupby("source").cumcount()
    model = ModelInfo("embeddings", "0" * 64, (UNKNOWN,))
    with (
        RunStore.create(run, RunSetup(RunSettings(boxes_given=True), model, model)) as store,
        store.transaction(),
    ):
        for source, tracks in boxes.groupby("source"):
            frames, rows, count = (
                np.zeros(len(tracks), FRAME_ROW),
                np.zeros(len(tracks), BOX_ROW),
                len(tracks),
            )
            frames["frame"] = frames["time_s"] = rows["frame"] = rows["track_id"] = tracks["track_id"]
            rows["xyxy"], rows["det_conf"] = (0, 0, 10, 10), 1
            recognition = Recognition(np.ones((count, 1), np.float32), np.stack(tracks["embedding"]))
            store.put_source(SourceEntry(source, str(run / source)))
            store.put_segment(
                source, Segment(frames, rows, sampled_indices=np.arange(count), recognition=recognition)
            )
            store.finish_source(source, SourceOutcome("ok", count, count, 10, 10, 1))
    return boxes


def iter_splits(boxes: pd.DataFrame, example_count: int) -> Iterator[tuple[pd.DataFrame, NDArray]]:
    """Yield examples from some recordings, and the mask of the boxes of all other recordings."""
    random, recordings = np.random.default_rng(0), pd.factorize(boxes["group"])[0]
    while True:
        is_test = (random.random(recordings.max() + 1) > EXAMPLE_RECORDING_FRACTION)[recordings]
        counts = pd.crosstab(boxes["label"], is_test).reindex(columns=[False, True], fill_value=0).min()
        if counts[False] >= example_count and counts[True] >= MIN_TEST_BOXES:
            yield boxes[~is_test].groupby("label").sample(example_count, random_state=random), is_test


def predict_names(corrector: Corrector, examples: pd.DataFrame) -> pd.DataFrame:
    """Return the track table after `examples` are verified, and undo that."""
    rows = examples[["source", "track_id", "label"]].itertuples(index=False)
    corrector.save_corrections(((source, track_id), "rename", label) for source, track_id, label in rows)
    corrector.results = refit_classifier(corrector.refresh_results())
    corrector.undo_action()
    return corrector.results.tracks


def measure_site(boxes: pd.DataFrame, example_count: int, split_count: int) -> pd.Series:
    rows, labels = [], boxes["label"].unique()
    with tempfile.TemporaryDirectory() as directory:
        boxes = build_run(Path(directory), boxes)
        corrector, expected = Corrector(load_results(directory), refit=False), boxes["label"]
        for index, (examples, is_test) in zip(
            range(split_count), iter_splits(boxes, example_count), strict=False
        ):
            tracks = predict_names(corrector, examples)[is_test]
            test_labels = expected[is_test]
            row = {
                "Recall of `label`": (tracks["label"] == test_labels).groupby(test_labels).mean().mean(),
                "Right `taxon`": (tracks["taxon"] == test_labels).groupby(test_labels).mean().mean(),
                "Wrong `taxon`": (tracks["taxon"].isin(labels) & (tracks["taxon"] != test_labels))
                .groupby(test_labels)
                .mean()
                .mean(),
            }
            # The open-set case: only one taxon, or two of more than two, has examples.
            taught = np.roll(labels, index)[: 1 + (index % 2 if len(labels) > 2 else 0)]
            taxa = predict_names(corrector, examples[examples["label"].isin(taught)])["taxon"][is_test]
            is_taught = test_labels.isin(taught)
            row["Open set: own tracks named"] = (taxa == test_labels)[is_taught].mean()
            row["Open set: other taxa named"] = taxa.isin(taught)[~is_taught].mean()
            rows.append(row)
    return pd.DataFrame(rows).mean()


@click.command(help=__doc__)
@click.argument("data", type=click.Path(exists=True, path_type=Path))
@click.argument("cache", type=click.Path(path_type=Path))
@click.option("--recognizer", "recognizer_name", default="starter")
@click.option("--splits", default=20, help="Random splits of the recordings, for each set.")
def main(data: Path, cache: Path, recognizer_name: str, splits: int) -> None:
    recognizer = load_recognizer(recognizer_name)
    boxes_by_site = {site: load_embeddings(data, site, recognizer, cache) for site in LABELS_BY_SITE}
    for example_count in (5, 20):
        table = pd.DataFrame(
            {site: measure_site(x, example_count, splits) for site, x in boxes_by_site.items()}
        )
        print(f"\n{example_count} examples of each taxon")
        print(table.assign(mean=table.mean(axis=1)).round(3).to_string(), flush=True)


if __name__ == "__main__":
    main()
