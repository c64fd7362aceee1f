"""Converting the typed tables of `schemas.py` to the text columns of the CSV files and of `Results`."""

import json
from collections.abc import Callable
from typing import Any

import pandas as pd
from pandas.api.extensions import ExtensionArray

from mfpipe.pipeline.base.records import BOX_COLUMNS
from mfpipe.pipeline.results.schemas import get_codes, take_names
from mfpipe.pipeline.taxonomy.tree import Taxonomy

DETECTION_COLUMNS = [
    *("source", "frame", "time_s", "track_id", *BOX_COLUMNS, "det_conf"),
    *("label", "score", "taxon", "rank", "verified", "reason", "deployment"),
]
TRACK_COLUMNS = [
    *("source", "track_id", "start_s", "end_s", "n_boxes", "label", "score", "taxon", "rank", "verified"),
    *("reason", "deployment", "excluded"),
]


def format_names(column: pd.Series, convert: Callable[[str], str] | None = None) -> ExtensionArray:
    """Return a categorical column as text, with "" for null. `convert` is applied to each category."""
    names = column.cat.categories.tolist()
    return pd.array([*(map(convert, names) if convert else names), ""], dtype="str").take(get_codes(column))


def convert_names(column: pd.Series, convert: Callable[[str], str] | None = None) -> ExtensionArray:
    """Like `format_names`, but the result stays categorical, which is written to a CSV file faster."""
    return (
        take_names(list(map(convert, column.cat.categories)), get_codes(column)) if convert else column.array
    )


def format_classification(
    table: pd.DataFrame,
    taxonomy: Taxonomy,
    threshold: float,
    format_column: Callable[..., ExtensionArray] = format_names,
) -> dict[str, Any]:
    """Return the columns label, score, taxon, rank and reason."""
    return {
        "label": format_column(table["label"]),
        "score": table["score"].array,
        "taxon": format_column(table["taxon"]),
        "rank": format_column(table["taxon"], taxonomy.get_rank),
        "reason": format_column(table["reason"], lambda template: template.format(threshold=threshold)),
    }


def format_table(
    table: pd.DataFrame, columns: list[str], taxonomy: Taxonomy, threshold: float, as_text: bool = True
) -> pd.DataFrame:
    """Return `columns` of a table of tracks or boxes that has taxa assigned, with the same index."""
    format_column = format_names if as_text else convert_names
    values = format_classification(table, taxonomy, threshold, format_column)
    values["verified"] = table["correction"].notna().to_numpy()
    for name in set(columns).difference(values):
        values[name] = format_column(table[name]) if table[name].dtype == "category" else table[name].array
    return pd.DataFrame({name: values[name] for name in columns}, index=table.index, copy=False)


def convert_to_records(table: pd.DataFrame) -> list[dict[str, Any]]:
    """Return the rows of `table` as JSON values, with None for null."""
    return json.loads(table.to_json(orient="records", double_precision=6))
