"""From the data sets that a user gave to the labelled and split data of a training job."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from mfpipe.pipeline.annotations.records import Annotations
from mfpipe.pipeline.base.errors import UsageError
from mfpipe.pipeline.base.records import RANKS
from mfpipe.pipeline.base.text import format_count
from mfpipe.pipeline.evaluation.training_overlap import DIGEST_LENGTH, get_media_digests
from mfpipe.pipeline.models.manifest import Role
from mfpipe.pipeline.store.corrections import NOT_AN_ANIMAL
from mfpipe.pipeline.store.media_identity import compute_media_digest
from mfpipe.pipeline.taxonomy.table import read_taxonomy
from mfpipe.pipeline.taxonomy.tree import Taxonomy
from mfpipe.pipeline.training.bursts import find_bursts
from mfpipe.pipeline.training.data import combine_datasets
from mfpipe.pipeline.training.initial_model import (
    UNNAMED_ANIMAL,
    InitialModel,
    adopt_initial_labels,
    find_rank_labels,
)
from mfpipe.pipeline.training.split import resolve_named_recordings, split_data


@dataclass(frozen=True)
class PreparedData:
    """The fields are those of `TrainingJob`, and the result of `find_bursts`."""

    data: Annotations
    held_out: frozenset[str]
    taxonomy: Taxonomy
    complete_for: tuple[tuple[str, ...] | None, ...]
    rank_labels: frozenset[str]
    media_digests: Mapping[str, str]
    bursts: Mapping[str, str]


def prepare_data(
    role: Role,
    datasets: Sequence[Annotations],
    *,
    are_runs: Sequence[bool],
    taxonomy_paths: Sequence[Path | str],
    initial: InitialModel | None,
    held_out: Collection[str] | None,
    exclude: Collection[str],
) -> PreparedData:
    taxonomy = Taxonomy()
    for part in (*(x.taxonomy for x in datasets), *(read_taxonomy(Path(path)) for path in taxonomy_paths)):
        taxonomy |= part
    if initial:
        datasets = [adopt_initial_labels(dataset, initial.manifest, taxonomy) for dataset in datasets]
    elif role == "recognizer":
        datasets = [_drop_kingdoms(x) if is_run else x for x, is_run in zip(datasets, are_runs, strict=True)]
    data = _select_labelled(combine_datasets(datasets), role, exclude)
    labels = data.boxes["label"].unique().tolist()
    digests = {source: compute_media_digest(file.path)[:DIGEST_LENGTH] for source, file in data.media.items()}
    rank_labels, seen_recordings = frozenset[str](), None
    if initial:
        taxonomy = (Taxonomy(initial.manifest.lineages) | taxonomy).with_inferred_lineages(labels)
        rank_labels = find_rank_labels(labels, initial.manifest.labels, taxonomy)
        seen_digests = {
            x for values in get_media_digests(initial.manifest.provenance).values() for x in values
        }
        seen_recordings = set(data.frames.loc[data.frames["source"].map(digests).isin(seen_digests), "group"])
    bursts = find_bursts(data)
    data, recordings = split_data(data, role, held_out, bursts, seen_recordings)
    if seen := recordings.intersection(seen_recordings or ()):
        warning = (
            f"The initial model was trained on {len(seen):,} of the held-out recordings, so both models "
            "score too high on them, and a gain reads low."
        )
        data = replace(data, notes=[*data.notes, warning])
    complete_for = tuple(dataset.complete_for for dataset in datasets)
    return PreparedData(data, frozenset(recordings), taxonomy, complete_for, rank_labels, digests, bursts)


def _drop_kingdoms(dataset: Annotations) -> Annotations:
    """In review, Animalia means that the animal was not identified, so a new recognizer has no such class."""
    labels = dataset.boxes["label"]
    kingdoms = [label for label in labels.unique() if dataset.taxonomy.get_rank(label) == RANKS[0]]
    return replace(dataset, boxes=dataset.boxes.assign(label=labels.mask(labels.isin(kingdoms), "")))


def _select_labelled(data: Annotations, role: Role, exclude: Collection[str]) -> Annotations:
    data = data.select_recordings(
        set(data.frames["group"]) - resolve_named_recordings(data, exclude, "--exclude")
    )
    is_blank = data.boxes["label"] == ""
    if role == "detector":
        data = replace(
            data, boxes=data.boxes.assign(label=data.boxes["label"].mask(is_blank, UNNAMED_ANIMAL))
        )
    elif is_blank.any():
        warning = f"Left out {format_count(int(is_blank.sum()))} without a label."
        data = replace(data, boxes=data.boxes[~is_blank].reset_index(drop=True), notes=[*data.notes, warning])
    if (data.boxes["label"] == NOT_AN_ANIMAL).all():
        raise UsageError("There are no labelled boxes of animals to train on.")
    return data
