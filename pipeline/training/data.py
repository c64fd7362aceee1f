"""Combining annotation files and reviewed runs into one table of training data."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from operator import or_
from pathlib import Path

import numpy as np
import pandas as pd

from mfpipe.pipeline.annotations.reading import read_annotations
from mfpipe.pipeline.annotations.records import Annotations
from mfpipe.pipeline.base.errors import UsageError
from mfpipe.pipeline.base.progress import report_progress
from mfpipe.pipeline.base.records import Image
from mfpipe.pipeline.media.frame_loader import load_frames
from mfpipe.pipeline.models.manifest import Role
from mfpipe.pipeline.store.run_store import STORE_NAME
from mfpipe.pipeline.taxonomy.tree import Taxonomy

type Source = Path | Annotations | pd.DataFrame
type Sources = Source | str | Sequence[Source | str]


def normalize_sources(gt: Sources) -> list[Source]:
    sources = [gt] if isinstance(gt, Path | str | Annotations | pd.DataFrame) else gt
    return [Path(source) if isinstance(source, str) else source for source in sources]


def is_run_directory(source: Source) -> bool:
    return isinstance(source, Path) and (source / STORE_NAME).is_file()


def load_datasets(
    sources: Sequence[Source],
    role: Role,
    media: Path | str | None,
    aliases: Path | str | None,
    complete_for: Mapping[Path | str, Collection[str]] | None = None,
) -> list[Annotations]:
    """One data set for each source. `complete_for` overrides what the files at its keys declare."""
    overrides = {Path(path).resolve(): tuple(taxa) for path, taxa in (complete_for or {}).items()}
    paths = [source.resolve() if isinstance(source, Path) else None for source in sources]
    if unmatched := overrides.keys() - paths:
        raise UsageError(f"--complete-for names {min(unmatched)}, which is not one of the --gt paths.")
    datasets = [_load_dataset(source, role, media, aliases) for source in sources]
    return [
        replace(dataset, complete_for=overrides[path]) if path in overrides else dataset
        for dataset, path in zip(datasets, paths, strict=True)
    ]


def combine_datasets(datasets: Sequence[Annotations]) -> Annotations:
    """Both tables gain `dataset`, the index in `datasets`.

    Sources get that index as a prefix, since two data sets may use one file name. Recordings do not: two
    data sets may share a recording, which must stay on one side of the split.
    """
    prefixes = [f"{index}/" if len(datasets) > 1 else "" for index in range(len(datasets))]

    def concatenate(tables: list[pd.DataFrame]) -> pd.DataFrame:
        indexed = [
            table.assign(source=prefixes[index] + table["source"].astype(str), dataset=index)
            for index, table in enumerate(tables)
        ]
        return pd.concat(indexed, ignore_index=True)

    return Annotations(
        boxes=concatenate([dataset.boxes for dataset in datasets]),
        frames=concatenate([dataset.frames for dataset in datasets]),
        media={
            prefix + source: replace(file, source=prefix + source)
            for prefix, dataset in zip(prefixes, datasets, strict=True)
            for source, file in dataset.media.items()
        },
        notes=[note for dataset in datasets for note in dataset.notes],
        taxonomy=reduce(or_, (dataset.taxonomy for dataset in datasets)),
    )


def select_complete_labels(
    labels: Sequence[str], complete_for: Collection[str] | None, taxonomy: Taxonomy
) -> list[str]:
    """Those `labels` of which a data set with this `complete_for` has every animal."""
    return [
        label
        for label in labels
        if complete_for is None or any(taxonomy.contains(taxon, label) for taxon in complete_for)
    ]


def limit_frames_per_source(frames: pd.DataFrame, max_count: int | None) -> pd.DataFrame:
    """At most `max_count` evenly spaced rows of each video."""
    if max_count is None:
        return frames
    by_source = frames.groupby("source")["frame"]
    bins = (by_source.rank(method="first") - 1) * np.minimum(1, max_count / by_source.transform("size"))
    return frames[~frames.assign(bin=bins.astype(int)).duplicated(["source", "bin"])]


def load_images(
    data: Annotations, table: pd.DataFrame, stage: str | None
) -> Iterator[tuple[str, int, Image]]:
    """The source, frame index and image of each distinct frame in `table`. Each file is decoded once."""
    frames = table.filter(["source", "frame", "time_s"]).drop_duplicates(["source", "frame"])
    paths = {source: file.path for source, file in data.media.items()}
    for count, (source, frame, _) in enumerate(load_frames(paths, frames), start=1):
        if stage:
            report_progress(stage, count / len(frames))
        yield source, frame.index, frame.image


def _load_dataset(
    source: Source, role: Role, media: Path | str | None, aliases: Path | str | None
) -> Annotations:
    if isinstance(source, Annotations):
        return source
    if isinstance(source, Path) and is_run_directory(source):
        from mfpipe.pipeline.results.verified import load_frame_annotations, load_verified_annotations

        return load_frame_annotations(source) if role == "detector" else load_verified_annotations(source)
    return read_annotations(source, media=media, aliases=aliases)
