"""The CSV files of a run directory."""

from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from mfpipe.pipeline.base.records import BOX_COLUMNS
from mfpipe.pipeline.base.tables import format_csv
from mfpipe.pipeline.results.abundance import build_community_matrix, format_matrix_row_names
from mfpipe.pipeline.results.effort import build_effort_table
from mfpipe.pipeline.results.formatting import DETECTION_COLUMNS, TRACK_COLUMNS
from mfpipe.pipeline.results.records import Batch, Results
from mfpipe.pipeline.results.schemas import Exclusion

DECIMALS = {
    **dict.fromkeys(BOX_COLUMNS, 2),
    **dict.fromkeys(["time_s", "start_s", "end_s", "duration_s", "first_arrival_s", "fps"], 4),
    **dict.fromkeys(["max_n_time_s", "priority", "estimate", "ci_lower", "ci_upper"], 4),
    **dict.fromkeys(["det_conf", "score"], 4),
}
DETECTIONS_FILE, EXCLUDED_FILE, TRACKS_FILE = "detections.csv", "excluded.csv", "tracks.csv"
COUNTS_FILE, COMMUNITY_MATRIX_FILE = "counts.csv", "community_matrix.csv"
EFFORT_FILE, SOURCES_FILE, UNMATCHED_FILE = "effort.csv", "sources.csv", "unplaced_corrections.csv"
AUDIT_FILE = "audit.csv"
TABLE_FILES = (
    *(COUNTS_FILE, COMMUNITY_MATRIX_FILE, EFFORT_FILE, SOURCES_FILE, TRACKS_FILE),
    *(DETECTIONS_FILE, EXCLUDED_FILE, UNMATCHED_FILE, AUDIT_FILE),
)
_ROWS_PER_CHUNK = 25_000


def write_count_tables(results: Results, directory: Path) -> None:
    matrix = build_community_matrix(results.tables.counts, results.deployments, results.taxonomy)
    append_table(matrix, directory / COMMUNITY_MATRIX_FILE, is_rounded=False)
    append_table(results.counts, directory / COUNTS_FILE)


def write_survey_tables(results: Results, directory: Path) -> None:
    """Write the tables of deployments, sources, tracks, unmatched corrections and the audit."""
    effort = build_effort_table(
        results.deployments.assign(matrix_row=format_matrix_row_names(results.deployments))
    )
    append_table(effort, directory / EFFORT_FILE)
    append_table(results.sources, directory / SOURCES_FILE)
    for tracks in iter_chunks(results.track_table):
        is_shown = tracks["excluded"].isna() | tracks["excluded"].isin(
            [Exclusion.REJECTED, Exclusion.NOT_AN_ANIMAL]
        )
        append_table(
            results.format_rows(tracks[is_shown], TRACK_COLUMNS, as_text=False), directory / TRACKS_FILE
        )
    append_table(results.audit, directory / AUDIT_FILE)
    if len(results.unplaced):
        append_table(results.unplaced, directory / UNMATCHED_FILE)


def append_box_tables(batch: Batch, directory: Path) -> None:
    boxes = batch.results.format_rows(batch.box_table, [*DETECTION_COLUMNS, "excluded"], as_text=False)
    is_counted = boxes["excluded"].isna()
    append_table(boxes.loc[is_counted, DETECTION_COLUMNS], directory / DETECTIONS_FILE)
    append_table(boxes[~is_counted], directory / EXCLUDED_FILE)


def append_table(table: pd.DataFrame, path: Path, *, is_rounded: bool = True) -> None:
    """Append the rows of `table` to the CSV file at `path`. A new file starts with the header."""
    with path.open("a", encoding="utf-8", newline="") as file:
        for chunk in iter_chunks(table):
            file.write(format_csv(chunk.round(DECIMALS) if is_rounded else chunk, header=file.tell() == 0))


def iter_chunks(table: pd.DataFrame, row_count: int | None = None) -> Iterator[pd.DataFrame]:
    """Yield consecutive slices of `table` with at most `row_count` rows, or one empty slice."""
    row_count = row_count or _ROWS_PER_CHUNK
    return (table.iloc[start : start + row_count] for start in range(0, max(len(table), 1), row_count))
