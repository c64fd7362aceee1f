"""Training a detector or a recognizer."""

import logging
import math
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from mfpipe.pipeline.backends.compute import Compute
from mfpipe.pipeline.base.errors import UsageError
from mfpipe.pipeline.base.records import ModelInfo
from mfpipe.pipeline.base.text import format_count, format_examples
from mfpipe.pipeline.models.manifest import Role, load_manifest
from mfpipe.pipeline.models.plugins import SupportsTrain, load_plugin
from mfpipe.pipeline.store.corrections import NOT_AN_ANIMAL
from mfpipe.pipeline.training.comparison import Baseline, Comparison
from mfpipe.pipeline.training.data import Sources, is_run_directory, load_datasets, normalize_sources
from mfpipe.pipeline.training.initial_model import (
    find_run_model,
    is_missing,
    load_initial_model,
    select_initial_spec,
)
from mfpipe.pipeline.training.job import StageCallback, TrainingJob, observe_stages
from mfpipe.pipeline.training.model_directory import (
    WORK_DIRECTORY,
    lock_model_directory,
    validate_output_directory,
)
from mfpipe.pipeline.training.preparation import prepare_data
from mfpipe.pipeline.training.presets import list_continued_architectures, read_preset, select_default_preset

logger = logging.getLogger(__name__)

_MAX_COMPARISON_TIME_FRACTION = 0.15
_COMPARISON_OVERHEAD_S = 5.0
_EXIT_S = 3.0


@dataclass(frozen=True)
class TrainedModel:
    directory: Path
    held_out: tuple[str, ...]
    validation: dict[str, Any]
    """Metrics on the validation recordings; empty if there were none."""
    comparison: Comparison | None = None

    @property
    def is_recommended(self) -> bool:
        """Whether the model is better than its baseline on the validation recordings."""
        return self.comparison is not None and self.comparison.is_better


def train(
    role: Role,
    gt: Sources,
    *,
    out: Path | str,
    preset: str | Path | None = None,
    initial_model: str | Path | None = None,
    media: Path | str | None = None,
    taxonomy: Sequence[Path | str] | Path | str = (),
    aliases: Path | str | None = None,
    complete_for: Mapping[Path | str, Collection[str]] | None = None,
    minutes: float | None = None,
    changes: Mapping[str, Any] | None = None,
    held_out: Collection[str] | None = None,
    exclude: Collection[str] = (),
    baseline: str | Path | None = None,
    seed: int = 0,
    compute: Compute | None = None,
    progress: StageCallback | None = None,
    tell: Callable[[str], None] | None = None,
) -> TrainedModel:
    """Train into the directory `out`. After an interruption, the same call resumes from its last checkpoint.

    `gt` holds annotation files or directories, DataFrames of boxes, and reviewed runs. Without a `preset`,
    training continues `initial_model`, which defaults to the model of a run in `gt`, or else the starter.
    `complete_for` gives, for a path in `gt` that is partly annotated, the taxa of which it has every animal.
    `changes` override the preset's settings. `held_out` and `exclude` name recordings to validate on and to
    ignore. The new model is compared with `baseline`, which defaults to `initial_model`, the run's model or
    the continued starter. `tell` receives each message that is logged about the data and the time limit.
    """
    deadline = time.monotonic() + (math.inf if minutes is None else minutes * 60 - _EXIT_S)
    out, compute, changes = Path(out), compute or Compute(), dict(changes or {})

    def report_message(message: str, level: int = logging.WARNING) -> None:
        logger.log(level, message)
        if tell:
            tell(message)

    if compute.precision == "int8":
        raise UsageError("Training in int8 is not supported. `mfpipe quantize` converts a trained model.")
    validate_output_directory(out)
    sources = normalize_sources(gt)
    runs = [source for source in sources if isinstance(source, Path) and is_run_directory(source)]
    if aliases and len(runs) == len(sources):
        raise UsageError("--aliases applies to annotation files; rename a run's tracks in review.")
    if initial_model:
        changes["initial_model"] = str(initial_model)
    run_model = find_run_model(role, runs)
    preset = preset or select_default_preset(compute)
    settings, is_continued, warnings = _resolve_settings(role, preset, changes, run_model)
    plugin = load_plugin(role, settings["architecture"])
    if not isinstance(plugin, SupportsTrain):
        raise UsageError(f"The {role} {settings['architecture']!r} cannot be trained by mfpipe.")
    initial = load_initial_model(role, settings["initial_model"]) if is_continued else None
    prepared = prepare_data(
        role,
        load_datasets(sources, role, media, aliases, complete_for),
        are_runs=[is_run_directory(source) for source in sources],
        taxonomy_paths=[taxonomy] if isinstance(taxonomy, Path | str) else taxonomy,
        initial=initial,
        held_out=held_out,
        exclude=exclude,
    )
    if baseline and not prepared.held_out:
        raise UsageError("--baseline needs held-out recordings to compare on, and there are none.")
    predictions: list[pd.DataFrame] = []
    job = TrainingJob(
        role=role,
        settings=settings,
        data=prepared.data,
        held_out=prepared.held_out,
        taxonomy=prepared.taxonomy,
        out=out,
        work=out / WORK_DIRECTORY,
        compute=compute,
        seed=seed,
        deadline=deadline,
        complete_for=prepared.complete_for,
        initial=initial,
        rank_labels=prepared.rank_labels,
        media_digests=prepared.media_digests,
        on_validation=predictions.append,
        warn=report_message,
    )
    for warning in [*warnings, *_list_warnings(job)]:
        report_message(warning)
    report_message(_describe_job(job), logging.INFO)
    baseline = baseline or (changes.get("initial_model") if is_continued else initial_model)
    if run_model and not is_missing(run_model):
        baseline = baseline or run_model.spec
    baseline = baseline or (settings["initial_model"] if is_continued else None)
    reference = Baseline(job, baseline, prepared.bursts) if baseline and job.held_out else None
    if reference and job.has_deadline:
        duration_s = 1.5 * reference.estimate_duration() + _COMPARISON_OVERHEAD_S
        reserved_s = min(duration_s, max(0, job.seconds_left()) * _MAX_COMPARISON_TIME_FRACTION)
        job = replace(job, deadline=deadline - reserved_s)
    with lock_model_directory(job), observe_stages(progress):
        plugin.train(job)
    comparison = None
    # A refitted model has seen the validation recordings, so only its earlier predictions can be compared.
    if reference and (predictions or not settings.get("refit")):
        comparison = reference.compare(predictions[0] if predictions else None, deadline)
    metrics = load_manifest(out, role).provenance.validation
    return TrainedModel(out, tuple(sorted(job.held_out)), metrics, comparison)


def _resolve_settings(
    role: Role, preset: str | Path, changes: Mapping[str, Any], run_model: ModelInfo | None
) -> tuple[dict[str, Any], bool, list[str]]:
    """Return the settings, whether they continue their `initial_model`, and warnings."""
    architectures = list_continued_architectures(role, preset)
    warnings: list[str] = []
    if architectures and run_model and "initial_model" not in changes:
        spec, warnings = select_initial_spec(role, run_model, architectures)
        changes = {**changes, "initial_model": spec}
    return read_preset(role, preset, changes), bool(architectures), warnings


def _describe_job(job: TrainingJob) -> str:
    is_validation = job.data.boxes["group"].isin(job.held_out)
    sentences = [
        f"Training on {format_count(int((~is_validation).sum()))} with "
        f"{format_count(job.data.boxes['label'].nunique(), 'label')}; {int(is_validation.sum()):,} more, "
        f"from {format_count(len(job.held_out), 'recording')}, are held out."
    ]
    if job.initial:
        manifest = job.initial.manifest
        added = job.labels[len(manifest.labels) :]
        sentences.append(
            f"The model continues {manifest.name}, keeps its {len(manifest.labels)} classes, and adds "
            + (f"{len(added)} ({format_examples(added)})." if added else "none.")
        )
        if job.rank_labels:
            sentences.append(f"These labels add no class: {format_examples(sorted(job.rank_labels))}.")
    return " ".join(sentences)


def _list_warnings(job: TrainingJob) -> Iterator[str]:
    yield from job.data.notes
    if not job.held_out:
        yield "With no recording held out, the model is neither validated nor calibrated."
    if labels := job.taxonomy.find_missing(set(job.labels) - {NOT_AN_ANIMAL}):
        yield f"No lineage for {format_examples(labels)}: these can be named only exactly. See --taxonomy."
    complete_taxa = {taxon for taxa in job.complete_for for taxon in taxa or ()}
    if taxa := job.taxonomy.find_missing(complete_taxa - set(job.labels)):
        yield f"complete_for names {format_examples(taxa)}, which no label or lineage has."
