"""What an architecture's `train` function receives, and how it writes its manifest."""

import logging
import math
import shutil
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from mfpipe.pipeline import __version__
from mfpipe.pipeline.annotations.records import Annotations
from mfpipe.pipeline.backends.compute import Compute
from mfpipe.pipeline.base.progress import ProgressEvent, observe_progress, report_progress
from mfpipe.pipeline.base.records import Image
from mfpipe.pipeline.evaluation.training_overlap import get_media_digests
from mfpipe.pipeline.models.manifest import Manifest, Provenance, Role, write_manifest
from mfpipe.pipeline.models.registry import INT8_CALIBRATION
from mfpipe.pipeline.store.corrections import NOT_AN_ANIMAL
from mfpipe.pipeline.taxonomy.tree import Taxonomy
from mfpipe.pipeline.training.data import load_images
from mfpipe.pipeline.training.initial_model import InitialModel

logger = logging.getLogger(__name__)

_INHERITED_FIELDS = {"default_conf", "int8_by_default", "temperature", "naming", "requires_species_admission"}

type StageCallback = Callable[[str, float], None]
"""Takes the name of a stage and its completed fraction."""


def observe_stages(callback: StageCallback | None) -> AbstractContextManager[None]:
    def forward_event(event: ProgressEvent) -> None:
        if callback and event.fraction is not None:
            callback(event.stage, event.fraction)

    return observe_progress(forward_event)


def measure_duration(function: Callable[[], object]) -> float:
    """Seconds for the second call of `function`; the first one may compile or allocate."""
    function()
    start_time = time.monotonic()
    function()
    return time.monotonic() - start_time


@dataclass(frozen=True)
class TrainingJob:
    role: Role
    settings: dict[str, Any]
    data: Annotations
    """All data sets together. The `dataset` column of its tables is an index into `complete_for`."""
    held_out: frozenset[str]
    """The validation recordings."""
    taxonomy: Taxonomy
    out: Path
    work: Path
    """The directory for checkpoints and caches. It outlives an interruption, and is removed on success."""
    compute: Compute = field(default_factory=Compute)
    seed: int = 0
    deadline: float = math.inf
    """The `time.monotonic()` by which the model must be written."""
    progress: StageCallback = report_progress
    complete_for: tuple[tuple[str, ...] | None, ...] = (None,)
    """`Annotations.complete_for` of each data set."""
    initial: InitialModel | None = None
    """The model that is continued. The new model keeps its classes."""
    rank_labels: frozenset[str] = frozenset()
    """Labels of the data that add no class: any class below such a label is correct."""
    media_digests: Mapping[str, str] = field(default_factory=dict)
    """By source. They let `eval` recognize ground truth that the model was trained on."""
    on_validation: Callable[[pd.DataFrame], None] = lambda _: None
    """Takes the predictions on the validation recordings, from before any refit, for the comparison.

    A recognizer's are rows of `data.boxes` with `predicted_label`. A detector's have source, frame,
    BOX_COLUMNS and det_conf, with one row of NaN for a frame without detections.
    """
    warn: Callable[[str], None] = logger.warning

    @property
    def labels(self) -> list[str]:
        """The model's classes. A detector learns `not an animal` as background, and not as a class."""
        inherited = self.initial.manifest.labels if self.initial else ()
        return [*inherited, *sorted(self._get_annotated_classes() - set(inherited))]

    @property
    def has_deadline(self) -> bool:
        return self.deadline < math.inf

    def seconds_left(self) -> float:
        return self.deadline - time.monotonic()

    def require_time(self, duration_s: float, purpose: str) -> None:
        """Warn if work that cannot be shortened takes longer than the time that is left."""
        if duration_s > (available_s := self.seconds_left()):
            self.warn(
                f"--minutes cannot be kept: this computer needs about {duration_s:.0f} s {purpose}, and "
                f"{max(0, available_s):.0f} s are left. Training continues, and is as short as possible."
            )

    def pictures(self, frames: pd.DataFrame, stage: str) -> Iterator[tuple[str, int, Image]]:
        """The source, frame index and image of each distinct frame in a table. Each file is decoded once."""
        return load_images(self.data, frames, stage)

    def write_manifest(self, settings: dict[str, Any], validation: dict[str, Any], **details: Any) -> None:
        """Call this last: a directory counts as a model once it has its manifest."""
        labels = self.labels
        if self.initial:
            initial = self.initial.manifest
            settings = settings | {"initial_model": initial.name}  # A shared model must hold no local path.
            details = self._get_inherited_details(initial) | details
            if (path := self.initial.directory / INT8_CALIBRATION).exists():  # The backbone is unchanged.
                shutil.copyfile(path, self.out / INT8_CALIBRATION)
        manifest = Manifest(
            role=self.role,
            architecture=self.settings["architecture"],
            name=self.out.name,
            labels=tuple(labels),
            lineages={label: self.taxonomy.get_lineage(label) for label in labels if label in self.taxonomy},
            settings=settings,
            provenance=self._build_provenance(validation),
            **details,
        )
        write_manifest(self.out, manifest)

    def _get_annotated_classes(self) -> set[str]:
        background = {NOT_AN_ANIMAL} if self.role == "detector" else set()
        return set(self.data.boxes["label"].unique()) - background - self.rank_labels

    def _get_inherited_details(self, initial: Manifest) -> dict[str, Any]:
        details = {name: getattr(initial, name) for name in initial.model_fields_set & _INHERITED_FIELDS}
        if initial.requires_species_admission:
            labels = {*initial.admitted_labels, *self._get_annotated_classes()} - {NOT_AN_ANIMAL}
            details["admitted_labels"] = tuple(sorted(labels))
        return details

    def _build_provenance(self, validation: dict[str, Any]) -> Provenance:
        """The recordings of a continued model include those of its initial model."""
        inherited = self.initial.manifest.provenance if self.initial else Provenance()
        digests = {name: list(values) for name, values in get_media_digests(inherited).items()}
        for group, sources in self.data.frames.groupby("group")["source"].unique().items():
            own_digests = [self.media_digests[source] for source in sources if source in self.media_digests]
            digests[str(group)] = list(dict.fromkeys([*digests.get(str(group), ()), *own_digests]))
        return Provenance.model_validate(
            {
                "mfpipe": __version__,
                "date": time.strftime("%Y-%m-%d"),
                "seed": self.seed,
                "boxes": self.data.boxes["label"].value_counts().sort_index().to_dict(),
                "recordings": sorted({*self.data.frames["group"], *inherited.recordings}),
                "media_digests": digests,
                "held_out": sorted(self.held_out),
                "is_refitted": bool(self.settings.get("refit")),
                "validation": validation,
            }
        )
