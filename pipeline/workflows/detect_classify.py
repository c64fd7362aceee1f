"""`mfpipe detect-classify`: from media files to a run directory with tables and a report."""

import logging
import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import pandas as pd

from mfpipe.pipeline.annotations.reading import read_annotations
from mfpipe.pipeline.backends.compute import Compute
from mfpipe.pipeline.base.errors import InputError, UsageError
from mfpipe.pipeline.base.progress import report_progress
from mfpipe.pipeline.base.protocols import Detector, Recognizer
from mfpipe.pipeline.base.text import format_count, format_examples
from mfpipe.pipeline.exports.annotated_media import annotate_sources
from mfpipe.pipeline.exports.run_record import write_run_record
from mfpipe.pipeline.inference.checkpoint_writer import CheckpointWriter
from mfpipe.pipeline.inference.input_annotations import (
    describe_annotations,
    remove_duplicate_track_ids,
    split_annotations_by_source,
)
from mfpipe.pipeline.inference.jobs import InputAnnotations
from mfpipe.pipeline.inference.progress import Progress, ProgressMeter
from mfpipe.pipeline.inference.ray_runner import RayRunner
from mfpipe.pipeline.inference.ray_session import open_ray_session
from mfpipe.pipeline.inference.run_directory import (
    TIMINGS_KEY,
    get_default_run_directory,
    lock_run_directory,
    open_store,
    record_media_identity,
)
from mfpipe.pipeline.inference.runner import LocalRunner, ModelSelection, Runner
from mfpipe.pipeline.inference.source_sync import sync_sources
from mfpipe.pipeline.inference.stored_setup import (
    adapt_to_stored_setup,
    keep_stored_labels,
    select_pending_files,
)
from mfpipe.pipeline.media.discovery import MediaFile, find_media
from mfpipe.pipeline.media.sampling import ADAPTIVE_FPS
from mfpipe.pipeline.results.derive import Results
from mfpipe.pipeline.results.few_shot.lending import lend_classifier
from mfpipe.pipeline.results.settings import read_survey, update_survey, validate_survey_inputs
from mfpipe.pipeline.results.tables import DETECTIONS_FILE, EXCLUDED_FILE
from mfpipe.pipeline.store.records import FINISHED_STATUSES, RunSettings, RunSetup
from mfpipe.pipeline.store.run_store import STORE_NAME, RunStore
from mfpipe.pipeline.workflows.report import write_outputs

MIN_TILE = 128
_logger = logging.getLogger(__name__)

type _ProgressCallback = Callable[[Progress], None]


@dataclass(frozen=True)
class FinishedRun:
    run_directory: Path
    results: Results
    reused_file_count: int
    """The inputs that an earlier run in this directory had finished."""
    notes: list[str]

    @property
    def is_complete(self) -> bool:
        """Whether every file was processed to its end without errors."""
        return bool((self.results.sources["status"] == "ok").all())


def detect_classify(
    inputs: str | Path | Sequence[str | Path],
    *,
    out: str | Path | None = None,
    detector: str | Path | Detector = "starter",
    recognizer: str | Path | Recognizer | None = "starter",
    boxes: str | Path | pd.DataFrame | None = None,
    fps: float | Literal["auto"] | None = "auto",
    conf: float | None = None,
    per_box: bool = False,
    tile: int | None = None,
    deployments: str | Path | None = None,
    taxonomy: str | Path | None = None,
    aliases: str | Path | None = None,
    species_list: str | Path | None = None,
    classifier: str | Path | None = None,
    name_threshold: float | None = None,
    exclude_unlisted: bool | None = None,
    annotate: bool = False,
    reprocess: bool = False,
    drop_missing: bool = False,
    compute: Compute | None = None,
    ray: str | None = None,
    on_progress: _ProgressCallback | None = None,
) -> FinishedRun:
    """Detect, track and recognize the animals in videos and stills. A second call resumes the first.

    The arguments are the command's options. `fps="auto"` adapts the sampling to the scene, and `fps=None`
    selects every frame. `recognizer=None` keeps the detector's labels. Models may be names, paths or objects.
    """
    paths = [Path(path) for path in ([inputs] if isinstance(inputs, str | Path) else inputs)]
    boxes = Path(boxes) if isinstance(boxes, str) else boxes
    # The thumbnails of adaptive sampling would not show the small animals that `tile` is for.
    rate, is_adaptive = (ADAPTIVE_FPS, tile is None) if fps == "auto" else (fps, False)
    _validate_options(paths, rate, tile, boxes is not None, aliases is not None)
    run_directory = Path(out) if out else get_default_run_directory(paths)
    _validate_output_directory(run_directory, paths, boxes)
    if not (media := find_media(paths)):
        raise InputError(", ".join(map(str, paths)), "no videos or stills found")
    survey: dict[str, Any] = {
        "conf": conf,
        "name_threshold": name_threshold,
        "species_list": species_list and Path(species_list),
        "deployments": deployments and Path(deployments),
        "taxonomy": taxonomy and Path(taxonomy),
        "classifier": classifier and lend_classifier(classifier),
        "exclude_unlisted": exclude_unlisted,
    }
    # An existing run may have more files than `media`; `update_survey` validates against all of them.
    validate_survey_inputs(media=None if (run_directory / STORE_NAME).exists() else media, **survey)
    notes: list[str] = []

    def log_warnings(warnings: Sequence[str]) -> None:
        notes.extend(warnings)
        for warning in warnings:
            _logger.warning(warning)

    def report(progress: Progress) -> None:
        detail = f"{progress.finished_file_count:,} of {format_count(progress.file_count, 'file')}"
        if progress.finished_file_count < progress.file_count or progress.source:
            report_progress(progress.stage, progress.fraction, detail)
        if on_progress:
            on_progress(progress)

    annotations = None
    if boxes is not None:
        annotations = remove_duplicate_track_ids(read_annotations(boxes, media=media, aliases=aliases))
        log_warnings(annotations.notes)
    compute = compute or Compute()
    selection = ModelSelection(
        None if annotations else detector, None if recognizer == "none" else recognizer, compute
    )

    with lock_run_directory(run_directory):
        report_progress("Loading the models")
        with _open_runner(selection, ray) as runner:
            detector_info, recognizer_info = runner.get_model_infos()
            input_annotations = {}
            if annotations:
                name, has_recognizer = (
                    boxes.name if isinstance(boxes, Path) else "DataFrame",
                    bool(recognizer_info),
                )
                detector_info = keep_stored_labels(
                    run_directory,
                    describe_annotations(annotations, name, tracked_by_label=not has_recognizer),
                    [file.source for file in media],
                    has_recognizer=has_recognizer,
                )
                input_annotations = split_annotations_by_source(annotations, detector_info.labels, media)
                settings = RunSettings(0.0, None, per_box, None, True, compute.precision)
            else:
                assert detector_info
                threshold = detector_info.default_conf if conf is None else conf
                settings = RunSettings(threshold, rate, per_box, tile, False, compute.precision, is_adaptive)
            installed_setup = RunSetup(settings, detector_info, recognizer_info)
            setup = adapt_to_stored_setup(
                run_directory, installed_setup, has_default_conf=conf is None, reprocess=reprocess
            )
            survey["conf"] = conf if annotations else setup.settings.conf
            validate_survey_inputs(model=setup.recognizer_info or setup.detector_info, **survey)

            previous_digests = record_media_identity(run_directory)
            store, warnings = open_store(run_directory, setup)
            with store:
                log_warnings(warnings)
                has_installed_models = replace(setup, settings=settings) == installed_setup
                options = {"drop_missing": drop_missing, "retry_partial": has_installed_models}
                log_warnings(sync_sources(store, media, paths, input_annotations, **options))
                log_warnings(_update_survey(store, survey, has_default_conf=conf is None))
                entries = store.read_entries()
                reused_count = sum(entries[file.source].status in FINISHED_STATUSES for file in media)
                files, warnings = select_pending_files(store, media, installed_setup)
                log_warnings(warnings)
                _process_files(runner, files, store, input_annotations, report)
                log_warnings(_describe_omitted_sources(store, previous_digests))
                timings_s = store.read_meta(TIMINGS_KEY, {})

        report(Progress("Writing the tables and the report", 1, len(files), len(files)))
        report_progress("Writing the tables and the report")
        start_time = time.perf_counter()
        results = write_outputs(run_directory)
        timings_s["publish"] = time.perf_counter() - start_time
        if annotate:
            log_warnings(_annotate_media(results, report))
            timings_s["annotate"] = time.perf_counter() - start_time - timings_s["publish"]
        write_run_record(results, paths, compute, ray, timings_s)
    log_warnings(results.notes)
    return FinishedRun(run_directory, results, reused_count, notes)


def _validate_options(
    inputs: Sequence[Path], fps: float | None, tile: int | None, has_boxes: bool, has_aliases: bool
) -> None:
    if not inputs:
        raise UsageError("inputs is empty: give at least one file or directory.")
    if fps is not None and not 0 < fps < math.inf:
        raise UsageError(f"--fps must be a number above 0, `auto` or `all`; got {fps}.")
    if tile is not None and tile < MIN_TILE:
        raise UsageError(f"--tile is a tile's side in pixels, and must be at least {MIN_TILE}; got {tile}.")
    if has_aliases and not has_boxes:
        raise UsageError("--aliases renames the labels of --boxes, and no boxes were given.")


def _validate_output_directory(run_directory: Path, inputs: Sequence[Path], boxes: object) -> None:
    resolved = run_directory.resolve()
    if any(resolved == path.resolve() for path in inputs):
        raise UsageError(f"--out {run_directory} is also an input: choose another directory.")
    if isinstance(boxes, Path) and boxes.resolve() in (resolved / DETECTIONS_FILE, resolved / EXCLUDED_FILE):
        raise UsageError(
            f"This run would overwrite {boxes}: give a copy as --boxes, or choose another --out."
        )


@contextmanager
def _open_runner(selection: ModelSelection, ray: str | None) -> Iterator[Runner]:
    if ray is None:
        yield LocalRunner(selection)
    else:
        with open_ray_session(ray) as session:
            yield RayRunner(session, selection)


def _update_survey(store: RunStore, changes: dict[str, Any], *, has_default_conf: bool) -> list[str]:
    """Store the survey settings, and return warnings about those of earlier commands."""
    warnings, previous_conf = [], read_survey(store).conf
    if has_default_conf and previous_conf not in (None, changes["conf"]):
        warnings.append(
            f"The results no longer use the earlier --conf {previous_conf:g}: give it again to keep it."
        )
    files = update_survey(store.path.parent, reset=["conf"], **changes).files
    return warnings + [
        f"Still using {path}, from before." for name, path in files.items() if not changes.get(name)
    ]


def _describe_omitted_sources(store: RunStore, previous_digests: dict[str, str]) -> list[str]:
    """Return a warning if a change of settings has left out files that were not among the inputs."""
    entries = store.read_entries()
    digests = {entry.digest for entry in entries.values()}
    omitted = [
        name for name, digest in previous_digests.items() if name not in entries and digest not in digests
    ]
    if not omitted:
        return []
    return [
        f"The new results lack {format_count(len(omitted), 'file')} of the earlier ones "
        f"({format_examples(omitted)}): give them as inputs to process them with these settings."
    ]


def _process_files(
    runner: Runner,
    files: Sequence[MediaFile],
    store: RunStore,
    annotations: Mapping[str, InputAnnotations],
    report: _ProgressCallback,
) -> None:
    meter, writer = ProgressMeter(files), CheckpointWriter(store, annotations)
    sources = {file.source for file in files}
    is_used = {"detector": sources - store.list_detected_sources(), "recognizer": sources}

    def record_computes() -> None:
        for role, device, precision in sorted(runner.get_model_computes()) if files else ():
            if is_used[role]:
                store.add_compute(role, device, precision)

    record_computes()
    report(Progress("Processing", 0, 0, len(files)))
    with closing(runner.process_files(files, writer, store.settings)) as updates:
        try:
            for update in updates:
                writer.add_update(update)
                report(meter.add_update(update))
        finally:
            writer.write_checkpoint()
    record_computes()  # Further Ray workers have started since the first call.


def _annotate_media(results: Results, report: _ProgressCallback) -> list[str]:
    warnings, file_count = [], len(results.processed_sources)
    report(Progress("Drawing", 0, 0, file_count))
    for finished_count, (source, error_message) in enumerate(annotate_sources(results), 1):
        warnings += [f"{source} was not annotated: {error_message}."] if error_message else []
        report(Progress("Drawing", finished_count / file_count, finished_count, file_count, source))
    return warnings
