"""Writing a run's tables and report, without running a model."""

import logging
from collections.abc import Collection, Iterable
from pathlib import Path

from mfpipe.pipeline.inference.run_directory import lock_run_directory
from mfpipe.pipeline.report.evidence import EvidenceCollector
from mfpipe.pipeline.report.page import REPORT_FILE, write_report_page
from mfpipe.pipeline.report.thumbnail_cache import THUMBNAIL_TIMEOUT_S
from mfpipe.pipeline.results import tables
from mfpipe.pipeline.results.derive import Results, load_results
from mfpipe.pipeline.results.derived_cache import write_derived_cache
from mfpipe.pipeline.results.few_shot.lending import lend_classifier
from mfpipe.pipeline.results.few_shot.storage import write_few_shot_file
from mfpipe.pipeline.results.output_switch import stage_outputs, validate_revision
from mfpipe.pipeline.results.settings import update_survey
from mfpipe.pipeline.store.corrections import CorrectionStore
from mfpipe.pipeline.store.run_store import RunStore


def report(
    run: Path | str,
    *,
    conf: float | None = None,
    name_threshold: float | None = None,
    species_list: Path | str | None = None,
    deployments: Path | str | None = None,
    taxonomy: Path | str | None = None,
    trim_handling: bool | None = None,
    exclude_unlisted: bool | None = None,
    classifier: Path | str | None = None,
    reset: Collection[str] = (),
    accept_lost_corrections: bool = False,
    picture_seconds: float = THUMBNAIL_TIMEOUT_S,
) -> Results:
    """Store changed survey settings, which review and exports also use, and write the outputs again.

    `classifier` is another run directory, whose verified tracks also teach this run's few-shot classifier.
    """
    run_directory = validate_run_directory(run)
    with lock_run_directory(run_directory):
        corrections = CorrectionStore(run_directory)
        if accept_lost_corrections:
            corrections.replace_lost_database()
        corrections.read_revision()  # Raises before any setting changes if the corrections were lost.
        update_survey(
            run_directory,
            conf=conf,
            name_threshold=name_threshold,
            species_list=species_list,
            deployments=deployments,
            taxonomy=taxonomy,
            trim_handling=trim_handling,
            exclude_unlisted=exclude_unlisted,
            classifier=lend_classifier(classifier) if classifier else None,
            reset=reset,
        )
        results = write_outputs(run_directory, picture_seconds=picture_seconds)
    log_warnings(results.notes)
    return results


def log_warnings(warnings: Iterable[str]) -> None:
    for warning in warnings:
        logging.getLogger(__name__).warning(warning)


def validate_run_directory(run: Path | str) -> Path:
    """Raise `InputError` unless `run` has a run store, so that no lock file is created elsewhere."""
    RunStore.open(Path(run)).close()
    return Path(run)


def write_outputs(run: Path | str | Results, *, picture_seconds: float = THUMBNAIL_TIMEOUT_S) -> Results:
    """Write every CSV file and report.html, and replace the old ones together.

    The caller holds the lock on the run directory. Reading thumbnails stops after about `picture_seconds`.
    """
    corrections = CorrectionStore(run.run if isinstance(run, Results) else validate_run_directory(run))
    corrections.mark_out_of_date()
    results = run if isinstance(run, Results) else load_results(run, use_cache=False)
    with stage_outputs(results, [*tables.TABLE_FILES, REPORT_FILE]) as directory:
        evidence = EvidenceCollector(results)
        for batch in results.iter_batches():
            validate_revision(results)
            tables.append_box_tables(batch, directory)
            evidence.add_batch(batch)
            del batch  # Free it before the next one is built.
        tables.write_count_tables(results, directory)
        tables.write_survey_tables(results, directory)
        write_report_page(results, evidence.build_evidence(), directory / REPORT_FILE, picture_seconds)
        write_derived_cache(results)
        write_few_shot_file(results)
    corrections.mark_up_to_date(results.revision)
    return results


def write_counts(results: Results) -> None:
    """Replace only counts.csv and community_matrix.csv after a correction marked the run out of date."""
    with stage_outputs(results, [tables.COUNTS_FILE, tables.COMMUNITY_MATRIX_FILE]) as directory:
        tables.write_count_tables(results, directory)
