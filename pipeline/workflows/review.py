"""Correcting a run, in the browser or from a table."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from mfpipe.pipeline.backends.compute import Compute
from mfpipe.pipeline.base.errors import InputError, UsageError
from mfpipe.pipeline.base.files import write_atomically
from mfpipe.pipeline.base.protocols import Recognizer
from mfpipe.pipeline.base.records import UNKNOWN
from mfpipe.pipeline.base.text import format_examples
from mfpipe.pipeline.inference.run_directory import lock_run_directory
from mfpipe.pipeline.report.page import REPORT_FILE
from mfpipe.pipeline.results.annotating import build_annotation_action
from mfpipe.pipeline.results.correcting import Corrector
from mfpipe.pipeline.results.derive import Results, load_results, update_results
from mfpipe.pipeline.results.output_switch import OutdatedResultsError
from mfpipe.pipeline.results.review_queue import QUEUE_COLUMNS
from mfpipe.pipeline.results.source_tracks import fits_in_one_batch
from mfpipe.pipeline.results.tables import COUNTS_FILE, TABLE_FILES, append_table
from mfpipe.pipeline.review import background_writer
from mfpipe.pipeline.review.background_writer import BackgroundWriter
from mfpipe.pipeline.review.corrections_table import read_corrections_table
from mfpipe.pipeline.review.frames_table import read_frames_table
from mfpipe.pipeline.review.session import Session
from mfpipe.pipeline.store.corrections import NOT_AN_ANIMAL, Action, CorrectionStore
from mfpipe.pipeline.workflows.report import log_warnings, validate_run_directory, write_counts, write_outputs

_BACKGROUND_THUMBNAIL_TIMEOUT_S = 5.0


@dataclass(frozen=True)
class ReviewPage:
    url: str
    single_use_url: str
    """Redirects to `url` once, so it is safe on a command line."""
    results: Results
    """As of the start of the review."""


@dataclass(frozen=True)
class AppliedCorrections:
    accepted: int
    renamed: int
    rejected: int
    unchanged: int
    results: Results
    notes: list[str]
    frame_count: int = 0
    """The annotated frames."""
    animal_count: int = 0


@dataclass(frozen=True)
class HistoryStep:
    action: Action
    """The action that was undone or redone. It is falsy if there was none."""
    results: Results


@contextmanager
def review(
    run: Path | str,
    *,
    port: int = 0,
    reviewer: str = "",
    recognizer: Recognizer | None = None,
    compute: Compute | None = None,
) -> Iterator[ReviewPage]:
    """Serve the review page during the `with` block. When it ends, the tables and the report are up to date.

    `recognizer` replaces the run's own for drawn boxes.
    """
    from mfpipe.pipeline.review.app import create_app
    from mfpipe.pipeline.review.authentication import Authenticator
    from mfpipe.pipeline.review.server import serve_app
    from mfpipe.pipeline.review.top_predictions import Predictor

    run_directory = validate_run_directory(run)
    with lock_run_directory(run_directory), ExitStack() as stack:
        results = load_results(run_directory)
        log_warnings(results.notes)
        session, authenticator = Session(results, reviewer), Authenticator()
        writers = _start_background_work(session, stack)
        stack.callback(session.close)
        app = create_app(session, writers, Predictor(results, recognizer, compute), authenticator)
        address = stack.enter_context(serve_app(app, port))
        yield ReviewPage(
            f"{address}/{authenticator.token}/", f"{address}/{authenticator.single_use_token}", results
        )


def apply_corrections(
    run: Path | str,
    table: Path | str | None = None,
    *,
    frames: Path | str | None = None,
    reviewer: str = "",
    new_names: bool = False,
) -> AppliedCorrections:
    """Save track corrections and frame annotations as one action, or nothing if any row is invalid.

    `table` has source, track_id and taxon; an empty taxon rejects the track. `frames` has every animal of its
    frames, in any annotation format. A name that resembles a known one is refused, unless `new_names` is set.
    """
    if table is None and frames is None:
        raise UsageError("Give a table of tracks, frame annotations, or both.")
    with lock_run_directory(validate_run_directory(run)):
        corrector = Corrector(load_results(run), reviewer, refit=False)
        before, action, kinds, warnings = corrector.results, Action(), [], []
        if table is not None:
            corrections = read_corrections_table(Path(table), before, new_names)
            kinds, warnings = corrections.rows["kind"].tolist(), list(corrections.warnings)
            rows = corrections.rows[corrections.rows["kind"] != ""].to_numpy().tolist()
            action = corrector.build_correction_action(
                ((source, track_id), kind, taxon) for source, track_id, taxon, kind in rows
            )
        annotated = Action()
        if frames is not None:
            annotations = read_frames_table(Path(frames), before, new_names)
            warnings += annotations.warnings
            try:
                annotated = build_annotation_action(before, annotations.frames, annotations.lineages)
            except UsageError as error:
                raise InputError(frames, str(error)) from None
        corrector.save_action(Action.from_records([*action.records, *annotated.records]))
        results = _write_corrected_outputs(corrector)
    boxes = [box for annotation in annotated.annotations for box in annotation.boxes]
    taxa = {item.taxon for item in action.corrections} | {box.taxon for box in boxes}
    warnings += _describe_new_taxa(taxa - {UNKNOWN, NOT_AN_ANIMAL}, before, results)
    log_warnings([*warnings, *results.notes])
    accepted, renamed, rejected, unchanged = map(kinds.count, ("accept", "rename", "reject", ""))
    totals = len(annotated.annotations), sum(box.count for box in boxes)
    return AppliedCorrections(accepted, renamed, rejected, unchanged, results, warnings, *totals)


def write_review_queue(run: Path | str, path: Path | str, *, limit: int | None = None) -> pd.DataFrame:
    """Write the first `limit` items of the review queue to a CSV file, and return the whole queue."""
    run_directory, path = validate_run_directory(run), Path(path)
    if limit is not None and limit < 1:
        raise UsageError(f"limit must be 1 or more, got {limit}.")
    if path.resolve().parent == run_directory.resolve() and path.name in TABLE_FILES:
        raise InputError(path, "is one of the run's own tables; give the queue another name")
    if path.is_dir() or (path.exists() and path.stat().st_size and not _is_queue_file(path)):
        raise InputError(path, "exists and is not a review queue; give another name, or delete it")
    queue = load_results(run_directory, counts_only=True).queue
    with write_atomically(path) as temporary_path:
        append_table(queue.iloc[:limit], temporary_path)
    return queue


def undo_corrections(run: Path | str) -> HistoryStep:
    """Revert the latest action that has not been undone, whether it came from a table or from the page."""
    return _step_history(run, Corrector.undo_action)


def redo_corrections(run: Path | str) -> HistoryStep:
    """Restore the action that was undone last, unless another has been saved since."""
    return _step_history(run, Corrector.redo_action)


def _start_background_work(session: Session, stack: ExitStack) -> list[BackgroundWriter]:
    """Start the threads that follow each action. When `stack` closes, the outputs are brought up to date."""

    def write_all() -> None:
        with suppress(OutdatedResultsError):  # The later correction has scheduled another write.
            write_outputs(session.get_complete_results(), picture_seconds=_BACKGROUND_THUMBNAIL_TIMEOUT_S)

    def write_latest_counts() -> None:
        with suppress(OutdatedResultsError):
            write_counts(session.get_results())

    def recount_tracks() -> None:
        if session.recount_renamed_tracks():
            for writer in count_writers:
                writer.notify_change()

    def refit_classifier() -> None:
        session.refit_classifier()
        recounter.notify_change()

    context = session.last_index.results.context
    is_large = not fits_in_one_batch(context)
    output_writer = BackgroundWriter(
        write_all,
        background_writer.LARGE_OUTPUTS_DEBOUNCE_S if is_large else background_writer.OUTPUTS_DEBOUNCE_S,
    )
    stack.callback(output_writer.close)
    if _has_outdated_outputs(context.run_directory):
        output_writer.notify_change()
    count_writers = (
        [BackgroundWriter(write_latest_counts, background_writer.COUNTS_DEBOUNCE_S)] if is_large else []
    )
    recounter = BackgroundWriter(recount_tracks, background_writer.REFIT_DEBOUNCE_S)
    workers = [
        *count_writers,
        recounter,
        BackgroundWriter(refit_classifier, background_writer.REFIT_DEBOUNCE_S, backs_off=False),
    ]
    for worker in workers:
        stack.callback(worker.stop)
    return [output_writer, *workers]


def _step_history(run: Path | str, step: Callable[[Corrector], Action]) -> HistoryStep:
    with lock_run_directory(validate_run_directory(run)):
        corrector = Corrector(load_results(run), refit=False)
        result = HistoryStep(step(corrector), _write_corrected_outputs(corrector))
    log_warnings(result.results.notes)
    return result


def _is_queue_file(path: Path) -> bool:
    """A queue to which a person added columns, such as coordinates, holds their work and is not replaced."""
    with path.open("rb") as file:
        return file.readline(1000).decode("utf-8-sig", "replace").strip() == ",".join(QUEUE_COLUMNS)


def _describe_new_taxa(taxa: set[str], before: Results, after: Results) -> list[str]:
    """Name the taxa that have no lineage, or only the one that was assumed from the animals' former taxa."""
    descriptions = []
    for taxon in before.taxonomy.with_inferred_lineages(taxa).find_missing(taxa):
        *ancestors, family, _, _ = after.taxonomy.get_lineage(taxon)
        parent = next((name for name in reversed([*ancestors, family]) if name not in ("", taxon)), "")
        if not family or family in before.taxonomy or family == taxon:
            descriptions.append(f"{taxon} (counted within {parent})" if parent else taxon)
    remedy = "give it with `mfpipe report --taxonomy`, or edit it in the page"
    return [f"No lineage for {format_examples(descriptions)}: {remedy}."] if descriptions else []


def _write_corrected_outputs(corrector: Corrector) -> Results:
    """The counts of a large survey are written first, because the other steps take many seconds."""
    results = corrector.refresh_results()
    if corrector.store.out_of_date_path.exists() and not fits_in_one_batch(results.context):
        write_counts(results)
    return write_outputs(update_results(results))


def _has_outdated_outputs(run_directory: Path) -> bool:
    is_complete = all((run_directory / name).exists() for name in (REPORT_FILE, COUNTS_FILE))
    return CorrectionStore(run_directory).out_of_date_path.exists() or not is_complete
