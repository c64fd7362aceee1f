"""RUN/.derived-tables.zip: a cache of a large survey's derived tables. It can be deleted at any time."""

import hashlib
import json
import zipfile
from dataclasses import fields

import pandas as pd
import pyarrow as pa
import pyarrow.feather

from mfpipe.pipeline import __version__
from mfpipe.pipeline.base.files import write_atomically
from mfpipe.pipeline.results.context import CorrectionIndex, RunContext
from mfpipe.pipeline.results.derived_tables import DerivedTables
from mfpipe.pipeline.results.records import Results
from mfpipe.pipeline.results.schemas import COUNTS
from mfpipe.pipeline.results.source_tracks import fits_in_one_batch

CACHE_FILE = ".derived-tables.zip"
_CACHE_FORMAT = 4
_INDEX_MEMBER = "corrections"
_ASSIGNMENT_COLUMNS = [
    *("source", "track_id", "predicted_taxon", "correction", "corrected_taxon", "excluded"),
    *("example_taxon", "few_shot_label", "few_shot_taxon", "is_few_shot_plausible"),
]
"""The columns of the track table that incremental derivation reads."""


def write_derived_cache(results: Results) -> None:
    """A survey of one batch is derived as fast as a cache is read, so it gets none."""
    path = results.run / CACHE_FILE
    if fits_in_one_batch(results.context):
        path.unlink(missing_ok=True)
        return
    tables = vars(results.tables) | {_INDEX_MEMBER: results.corrections.table}
    tables["deployments"] = results.deployments.assign(details=results.deployments["details"].map(json.dumps))
    with write_atomically(path) as temporary_path, zipfile.ZipFile(temporary_path, "w") as archive:
        archive.comment = _compute_cache_key(results.context)
        for name, table in tables.items():
            with archive.open(name, "w", force_zip64=True) as file:
                table.to_feather(file, compression="uncompressed", chunksize=max(len(table), 1))


def read_derived_cache(
    context: RunContext, counts_only: bool = False
) -> tuple[DerivedTables, CorrectionIndex] | None:
    """Return the cached tables and the corrections that they include, or None if the cache is not valid."""
    columns = (
        {"tracks": _ASSIGNMENT_COLUMNS, "counts": [*COUNTS.required, "first_arrival_s", "max_n_time_s"]}
        if counts_only
        else {}
    )
    try:
        with zipfile.ZipFile(context.run_directory / CACHE_FILE) as archive:
            if archive.comment != _compute_cache_key(context):
                return None
            names = [*(field.name for field in fields(DerivedTables)), _INDEX_MEMBER]
            tables = {name: _read_table(archive, name, columns.get(name)) for name in names}
    except OSError, KeyError, zipfile.BadZipFile, pa.ArrowException:
        return None
    tables["deployments"]["details"] = tables["deployments"]["details"].astype(object).map(json.loads)
    for table in tables.values():  # Feather does not keep the dtype of an empty set of categories.
        for column in table.select_dtypes("category"):
            table[column] = table[column].cat.set_categories(table[column].cat.categories.astype("str"))
    for name in ("tracks", "source_totals"):
        tables[name]["source"] = tables[name]["source"].cat.set_categories(context.source_dtype.categories)
    index = CorrectionIndex(context.run_directory, -1, tables.pop(_INDEX_MEMBER))
    return DerivedTables(**tables), index


def _read_table(archive: zipfile.ZipFile, name: str, columns: list[str] | None) -> pd.DataFrame:
    """Columns are views of the bytes read where their dtypes allow it, which avoids a second copy."""
    with archive.open(name) as file:
        table = pyarrow.feather.read_table(file, columns, use_threads=False)
    return table.to_pandas(pa.system_memory_pool(), split_blocks=True, use_threads=False)


def _compute_cache_key(context: RunContext) -> bytes:
    sources = context.sources.to_numpy().tolist()
    inputs = (_CACHE_FORMAT, __version__, context.observations_digest, context.survey, sources)
    return hashlib.sha256(repr(inputs).encode()).hexdigest().encode()
