"""The schemas of the tables that pass between the stages of derivation.

Closed sets of values are enums, names are categoricals, and an absent value is null. The CSV files and the
public tables of `Results` show the same data as text: see `formatting.py`.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.api.types import union_categoricals

from mfpipe.pipeline.base.records import BOX_COLUMNS


class Origin(StrEnum):
    """What produced a box."""

    DETECTOR = "detector"
    INPUT_ANNOTATION = "input annotation"
    REVIEWER = "reviewer"


class CorrectionKind(StrEnum):
    """How a track was verified. An inferred taxon has a `corrected_taxon`, but none of these."""

    ACCEPT = "accept"
    RENAME = "rename"
    REJECT = "reject"
    DRAW = "draw"
    ANNOTATE = "annotate"
    """A box of a frame annotation. It does not verify the other boxes of its track."""


class AnnotationMatch(StrEnum):
    """What the frame annotations say about an unverified track."""

    MATCHED = "matched"
    CONFLICTING = "conflicting"
    """It matches annotated animals of different taxa."""
    LACKING = "lacking"
    """It has a box on an annotated frame, and matches no annotated animal."""


class Exclusion(StrEnum):
    """Why a box does not count. The values are those of the `excluded` column."""

    REJECTED = "rejected"
    NOT_IN_ANNOTATION = "not in the frame annotation"
    NOT_AN_ANIMAL = "not an animal"
    EXCLUDED_DEPLOYMENT = "deployment excluded"
    CAMERA_HANDLING = "camera being handled"
    OUTSIDE_PERIOD = "outside the analysis period"
    LOW_CONFIDENCE = "below conf"
    DUPLICATE = "duplicate"
    SINGLE_FRAME_TRACK = "flicker"


class Reason(StrEnum):
    """Why a taxon differs from its label. The values are templates for the `reason` column."""

    NO_LABEL = "no label"
    NOT_RECOGNIZED = "not recognized"
    LOW_SCORE = "score below {threshold:.2f}"
    ATYPICAL = "unlike its class in training"
    OUT_OF_DISTRIBUTION = "unlike anything in training"
    NOT_LISTED = "best match is not on the site list"
    NOT_ADMITTED = "species not confirmed at this site"
    RENAMED = "renamed in review"
    REJECTED = "rejected in review"
    DRAWN = "drawn in review"
    INFERRED = "named with its group in review"
    ANNOTATED = "annotated in review"
    MATCHED_ANNOTATION = "named by a frame annotation"
    FEW_SHOT = "like verified examples"
    FEW_SHOT_DOUBTFUL = "like verified examples, but in doubt"


FEW_SHOT_REASONS = [Reason.FEW_SHOT, Reason.FEW_SHOT_DOUBTFUL]


class ItemKind(StrEnum):
    """What an item of the review queue asks: the taxon of a track, or the animals of a frame."""

    TRACK = "track"
    FRAME = "frame"


class ItemReason(StrEnum):
    """Why an item is in the review queue."""

    MAX_N = "sets MaxN"
    NEAR_MAX_N = "near MaxN"
    BELOW_THRESHOLD = "boxes below the threshold"
    ALTERNATIVE_TAXON = "may be another taxon"
    UNIDENTIFIED = "unlike the reviewed animals"
    LACKING = "not in a frame annotation"
    CONFLICTING = "annotations disagree"
    EXCEEDS_ANNOTATION = "exceeds a nearby annotation"
    AUDIT = "audit"


NAME = "category"
"""The dtype of a column with an open set of names."""


def get_enum_dtype(enum: type[StrEnum]) -> pd.CategoricalDtype:
    return pd.CategoricalDtype([member.value for member in enum])


def select_enum(enum: type[StrEnum], conditions: dict[Any, NDArray[np.bool_]]) -> pd.Categorical:
    """For each row, return the first member whose condition holds, or null if none does."""
    codes = [np.int8(list(enum).index(member)) for member in conditions]
    return pd.Categorical.from_codes(
        np.select(list(conditions.values()), codes, -1), dtype=get_enum_dtype(enum)
    )


def take_names(names: Sequence[str | None], indices: NDArray) -> pd.Categorical:
    """Return `names[indices]` as a categorical. A blank name and the index -1 give null."""
    codes, categories = pd.factorize(pd.array([name or None for name in names], dtype="str"))
    return pd.Categorical.from_codes(np.append(codes, -1)[indices], pd.Index(categories), validate=False)


def get_codes(column: pd.Series) -> NDArray:
    return column.array.codes


def mark_single_animal_boxes(boxes: pd.DataFrame) -> pd.Series:
    """Mark the rows that outline one animal, unlike an annotated point or school."""
    return (boxes["count"] == 1) & (boxes["x2"] > boxes["x1"])


@dataclass(frozen=True)
class Schema:
    name: str
    required: dict[str, Any]
    """The dtype of each column that has no nulls."""
    nullable: dict[str, Any]

    def validate(self, table: pd.DataFrame) -> pd.DataFrame:
        """Return the declared columns in their dtypes. Raise `ValueError` if `table` violates the schema."""
        columns = {}
        for name, dtype in (self.required | self.nullable).items():
            if name not in table:
                raise ValueError(f"The {self.name} table lacks the column {name!r}.")
            column = table[name]
            if name in self.required and column.hasnans:
                raise ValueError(f"The {self.name} table has a null in the column {name!r}.")
            if column.dtype != dtype:
                is_enum = isinstance(dtype, pd.CategoricalDtype)
                if is_enum and (invalid := set(column.dropna()).difference(dtype.categories)):
                    raise ValueError(f"The {self.name} table has {min(invalid)!r} in the column {name!r}.")
                column = (column.astype("str") if dtype == NAME else column).astype(dtype)
            columns[name] = column.array
        return pd.DataFrame(columns, copy=False)


def concatenate_tables(tables: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """Concatenate tables with equal columns, merging the categories of categorical ones."""
    tables = [table for table in tables if len(table)] or tables[:1]
    if len(tables) == 1:
        return tables[0].reset_index(drop=True)
    columns = {
        name: union_categoricals([table[name] for table in tables])
        if dtype == NAME
        else pd.concat([table[name] for table in tables], ignore_index=True).array
        for name, dtype in tables[0].dtypes.items()
    }
    return pd.DataFrame(columns, copy=False)


_CLASSIFICATION = {
    "label": NAME,
    "prediction_reason": get_enum_dtype(Reason),
    "correction": get_enum_dtype(CorrectionKind),
    "corrected_taxon": NAME,
    "annotation_match": get_enum_dtype(AnnotationMatch),
    "excluded": get_enum_dtype(Exclusion),
    "few_shot_label": NAME,
    "few_shot_taxon": NAME,
}
_IDENTITY = {
    "source": NAME,
    "track_id": "int64",
    "deployment": NAME,
    "origin": get_enum_dtype(Origin),
    "predicted_taxon": NAME,
    "is_few_shot_plausible": "bool",
}

BOXES = Schema(
    "box",
    _IDENTITY
    | dict.fromkeys(["time_s", *BOX_COLUMNS], "float64")
    | {"frame": "int64", "track_index": "int64", "frame_index": "int64", "count": "int32"},
    _CLASSIFICATION
    | {"box_id": "Int64", "det_conf": "float64", "score": "float64", "track_label": NAME}
    | {"track_score": "float64", "det_label": NAME, "few_shot_score": "float64"},
)
"""A batch's boxes, by source and frame. `track_index` and `frame_index` are rows of the batch's tables.
An annotated school is `count` equal rows, and a point is a box without area."""

TRACKS = Schema(
    "track",
    _IDENTITY
    | dict.fromkeys(["start_s", "end_s", "best_time_s"], "float64")
    | dict.fromkeys(BOX_COLUMNS, "float32")
    | dict.fromkeys(["n_boxes", "best_frame"], "int32"),
    _CLASSIFICATION
    | {"score": "float64", "max_n_taxon": NAME, "max_n": "Int32", "max_n_frame": "Int32"}
    | {"example_taxon": NAME},
)
"""One row for each track, by source and track_id. BOX_COLUMNS are those of its best box. The max_n columns
give the deepest taxon whose MaxN frame contains the track. `example_taxon` is what a person saw it to be.
The few_shot columns are those with which it was counted."""

COUNTS = Schema(
    "count",
    dict.fromkeys(["deployment", "taxon", "max_n_source"], NAME)
    | dict.fromkeys(["max_n", "max_n_frame", "n_tracks", "n_verified"], "int32")
    | {"n_boxes": "float64"}
    | dict.fromkeys(["individual_count", "verified_max_n", "unverified_max_n", "confirmed_max_n"], "int32")
    | dict.fromkeys(["max_n_verified", "named", "is_final"], "bool"),
    {"max_n_time_s": "float64", "first_arrival_s": "float64", "timeline": "str"},
)
"""One row for each taxon that occurs in a deployment, ancestors included: see `counts.count_taxa`."""

QUEUE = Schema(
    "queue",
    {"kind": get_enum_dtype(ItemKind), "deployment": NAME, "source": NAME, "frame": "int64"}
    | {"reason": get_enum_dtype(ItemReason), "time_s": "float64", "priority": "float64"},
    {"track_id": "Int64", "taxon": NAME},
)
"""The items of each deployment. `priority` is the expected number of cells that the answer decides."""

AUDIT_FRAMES = Schema(
    "audit frame",
    {"deployment": NAME, "source": NAME, "frame": "int64", "time_s": "float64"}
    | {"draw_key": "float64", "is_annotated": "bool"},
    {},
)
"""The frames that the audit may draw. It takes those with the lowest `draw_key`."""

SOURCE_TOTALS = Schema(
    "source total",
    {"source": NAME, "frame_count": "int64", "detection_count": "int64"}
    | {exclusion.value: "int64" for exclusion in Exclusion},
    {},
)
"""For each source, the numbers of processed frames, of counted boxes, and of boxes with each Exclusion."""

UNMATCHED_CORRECTIONS = Schema(
    "unmatched correction",
    {"source": "str", "track_id": "int64", "start_s": "float64", "end_s": "float64"}
    | dict.fromkeys(["kind", "taxon", "problem"], "str"),
    {},
)
