"""The model that training continues from, and how its labels combine with those of the new data."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from mfpipe.pipeline.annotations.records import Annotations
from mfpipe.pipeline.base.errors import InputError
from mfpipe.pipeline.base.records import RANKS, ModelInfo
from mfpipe.pipeline.models.manifest import Manifest, Role, load_manifest
from mfpipe.pipeline.models.plugins import list_plugin_names
from mfpipe.pipeline.models.registry import resolve_model_path
from mfpipe.pipeline.store.run_store import RunStore
from mfpipe.pipeline.taxonomy.names import is_unidentified
from mfpipe.pipeline.taxonomy.tree import Taxonomy

UNNAMED_ANIMAL = "animal"
"""A detector's label for a box that has none."""
_RANKS_ABOVE_FAMILY = RANKS[: RANKS.index("family")]
_MIN_DESCENDANT_LABELS = 2


@dataclass(frozen=True)
class InitialModel:
    directory: Path
    manifest: Manifest


def find_run_model(role: Role, run_directories: Sequence[Path]) -> ModelInfo | None:
    """The model of the first run that used one which can be loaded by its `spec`."""
    for run_directory in run_directories:
        with RunStore.open(run_directory) as store:
            is_from_annotations = role == "detector" and store.settings.boxes_given
            info = store.detector_info if role == "detector" else store.recognizer_info
        if info and info.spec and not is_from_annotations:
            return info
    return None


def is_missing(info: ModelInfo) -> bool:
    return Path(info.spec).is_absolute() and not Path(info.spec).exists()


def load_initial_model(role: Role, spec: str) -> InitialModel | None:
    """Return None for a model without a manifest, such as a YOLO checkpoint or a plug-in without weights."""
    if spec in list_plugin_names(role) and not Path(spec).exists():
        return None
    path = resolve_model_path(role, spec)
    return InitialModel(path, load_manifest(path, role)) if path.is_dir() else None


def select_initial_spec(
    role: Role, run_model: ModelInfo, architectures: Collection[str]
) -> tuple[str, list[str]]:
    """Return the spec of `run_model` if it has one of `architectures`, or else the starter; and warnings."""
    if is_missing(run_model):
        cause = f"was the run's {role}, and is no longer there; give its new path, or starter, with --from"
        raise InputError(run_model.spec, cause)
    model = load_initial_model(role, run_model.spec)
    if model is None or model.manifest.architecture not in architectures:
        warning = (
            f"The run's {role} {run_model.name} cannot be continued, so training starts from the starter."
        )
        return "starter", [warning]
    if model.manifest.build_model_info(model.directory).digest != run_model.digest:
        warning = f"The {role} {run_model.spec} has changed since the run. Training uses its present weights."
        return run_model.spec, [warning]
    return run_model.spec, []


def adopt_initial_labels(dataset: Annotations, manifest: Manifest, taxonomy: Taxonomy) -> Annotations:
    """Rename each label that means the same taxon as one of `manifest`. `taxonomy` is that of the data."""
    inherited = Taxonomy(manifest.lineages)
    labels_by_taxon = {inherited.get_taxon(label): label for label in manifest.labels}

    def rename_label(label: str) -> str:
        if label in manifest.labels:
            return label
        if is_unidentified(label) and label not in taxonomy:
            return ""
        return labels_by_taxon.get(inherited.get_taxon(taxonomy.get_taxon(label)), label)

    names = {label: rename_label(label) for label in dataset.boxes["label"].unique()}
    return replace(
        dataset,
        boxes=dataset.boxes.assign(label=dataset.boxes["label"].map(names).astype("str")),
        complete_for=dataset.complete_for and tuple(map(rename_label, dataset.complete_for)),
    )


def find_rank_labels(
    labels: Collection[str], inherited_labels: Collection[str], taxonomy: Taxonomy
) -> frozenset[str]:
    """Return those `labels` that only say that an animal belongs to one of the classes below them.

    A family or genus needs several of `labels` below it. Inherited species do not count for it, because
    they may not occur at the site.
    """

    def is_rank_label(label: str) -> bool:
        rank = taxonomy.get_rank(label)
        if label in inherited_labels:
            return rank == RANKS[0]
        is_broad = rank in _RANKS_ABOVE_FAMILY
        others = {*labels, *inherited_labels} if is_broad else set(labels)
        count = sum(taxonomy.contains(label, other) for other in others - {label})
        return label == UNNAMED_ANIMAL or count >= (1 if is_broad else _MIN_DESCENDANT_LABELS)

    return frozenset(filter(is_rank_label, labels))
