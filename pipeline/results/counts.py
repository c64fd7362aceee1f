"""Counting: the only code that turns counted boxes into MaxN and the other survey measures.

A box counts for its taxon and for every ancestor, and each of those is counted frame by frame.
"""

from collections.abc import Collection, Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from mfpipe.pipeline.base.records import UNKNOWN
from mfpipe.pipeline.results.effort import COUNTED_STATUSES, EXCLUDED
from mfpipe.pipeline.results.formatting import format_names
from mfpipe.pipeline.results.schemas import COUNTS, take_names
from mfpipe.pipeline.store.corrections import NOT_AN_ANIMAL
from mfpipe.pipeline.taxonomy.tree import Taxonomy

ANIMALIA = "Animalia"
COUNT_COLUMNS = [
    *("deployment", "taxon", "rank", "max_n", "max_n_source", "max_n_frame", "mean_count"),
    *("first_arrival_s", "n_tracks", "density_per_m2", "n_verified", "max_n_verified", "named", "status"),
    *("is_final", "max_n_time_s", "confirmed_max_n"),
]
_OPTIONAL_COLUMNS = {
    "track_id": 0,
    "verified": False,
    "elapsed_s": np.nan,
    "in_period": True,
    "weight": 1.0,
    "timeline_bin": 0,
    "time_s": np.nan,
    "is_annotated": False,
}


@dataclass(frozen=True)
class TaxonCounts:
    cells: pd.DataFrame
    """See `schemas.COUNTS`."""
    max_n_rows: pd.DataFrame
    """`row` (of the input), `cell` (a row of `cells`) and the taxon's `depth`, for each box of each MaxN."""


def get_enclosing_taxa(name: str, taxonomy: Taxonomy) -> list[str]:
    """Return every taxon whose count includes an animal called `name`, from the kingdom down to `name`.

    In a survey of animals, a taxon whose lineage lacks a kingdom still counts for Animalia.
    """
    taxa = taxonomy.get_enclosing_taxa(name)
    lacks_kingdom = not taxonomy.get_lineage(name)[0] and name not in (UNKNOWN, NOT_AN_ANIMAL, ANIMALIA)
    return [ANIMALIA, *taxa] if lacks_kingdom and ANIMALIA in taxonomy else taxa


def sort_in_tree_order(names: Iterable[str], taxonomy: Taxonomy) -> list[str]:
    """Sort each taxon before its descendants, then the names without a lineage, and UNKNOWN last."""
    return sorted(
        set(names),
        key=lambda name: (name == UNKNOWN, name not in taxonomy, get_enclosing_taxa(name, taxonomy)),
    )


def compute_max_n(detections: pd.DataFrame, taxonomy: Taxonomy) -> pd.DataFrame:
    """Return deployment, taxon, rank, max_n, max_n_source, max_n_frame and named: see `count_taxa`."""
    cells = count_taxa(detections[["deployment", "source", "frame", "taxon"]], taxonomy).cells
    names = {column: format_names(cells[column]) for column in ("deployment", "taxon", "max_n_source")}
    cells = cells.assign(**names, rank=format_names(cells["taxon"], taxonomy.get_rank))
    columns = ["deployment", "taxon", "rank", "max_n", "max_n_source", "max_n_frame", "named"]
    return cells[columns].astype({"max_n": int, "max_n_frame": int})


def count_taxa(sightings: pd.DataFrame, taxonomy: Taxonomy) -> TaxonCounts:
    """Count each taxon, ancestors included, in each deployment in which it occurs.

    `sightings` has one row for each box, with deployment, source, frame and taxon. It may have the
    _OPTIONAL_COLUMNS, and `individual`, which is equal for tracks of one animal. Of frames with equal counts,
    the first annotated one is the MaxN frame, or else the first. `is_final` says only that this frame is
    annotated; the review queue can revoke it. `named` is false for a taxon that is only an ancestor.
    `verified_max_n` and `unverified_max_n` cover the boxes of exactly that taxon. `n_boxes` is the sum of
    the `weight` of the boxes that are `in_period`.
    `timeline` lists the index and the MaxN of each occupied bin, separated by commas.
    """
    sightings = sightings.assign(**{k: v for k, v in _OPTIONAL_COLUMNS.items() if k not in sightings})
    deployment_indices, deployments = pd.factorize(sightings["deployment"])
    source_indices, sources = pd.factorize(sightings["source"])
    chapters = _combine_keys(deployment_indices, source_indices)
    frames, tracks = (_combine_keys(chapters, sightings[column]) for column in ("frame", "track_id"))
    individuals = (
        _combine_keys(deployment_indices, sightings["individual"]) if "individual" in sightings else tracks
    )
    is_verified = sightings["verified"].to_numpy(bool)

    # One entry for each box and each taxon that it counts for, sorted by taxon, deployment and frame.
    taxa, rows, taxon_indices, is_own_taxon = _expand_to_ancestors(
        sightings["taxon"], np.lexsort((frames, deployment_indices)), taxonomy
    )
    is_new_cell = _mark_changes(taxon_indices) | _mark_changes(deployment_indices[rows])
    is_new_frame = is_new_cell | _mark_changes(frames[rows])
    frame_starts, cell_starts = np.flatnonzero(is_new_frame), np.flatnonzero(is_new_cell)
    entry_frames, entry_cells = is_new_frame.cumsum() - 1, is_new_cell.cumsum() - 1
    frame_rows, frame_cells = rows[frame_starts], entry_cells[frame_starts]
    first_frames = entry_frames[cell_starts]

    def count_by_frame(is_included: NDArray) -> NDArray:
        return np.add.reduceat(is_included, frame_starts, dtype=np.int32)

    # A track is in the same cells at each of its boxes of one taxon and status, so the first stands for all.
    track_keys = _combine_keys(2 * tracks + is_verified, sightings["taxon"])
    track_entries = np.flatnonzero((np.diff(np.maximum.accumulate(track_keys), prepend=-1) > 0)[rows])

    def count_distinct(values: NDArray, entries: NDArray = track_entries) -> NDArray:
        value_count = values.max(initial=0) + 1
        keys = pd.unique(entry_cells[entries] * value_count + values[rows[entries]])
        return np.bincount(keys // value_count, minlength=len(cell_starts))

    frame_counts, is_verified_entry = np.diff(frame_starts, append=len(rows)), is_verified[rows]
    maxima = np.maximum.reduceat(frame_counts, first_frames)
    is_annotated = sightings["is_annotated"].to_numpy(bool)[frame_rows]
    confirmed_maxima = np.maximum.reduceat(frame_counts * is_annotated, first_frames)
    is_final = confirmed_maxima == maxima
    candidates = np.flatnonzero(
        (frame_counts == maxima[frame_cells]) & (is_annotated == is_final[frame_cells])
    )
    is_verified_track = (np.bincount(tracks, ~is_verified) == 0)[tracks]
    max_n_frames = candidates[_mark_changes(frame_cells[candidates])]
    max_n_rows, track_counts = frame_rows[max_n_frames], count_distinct(tracks)
    is_named = np.logical_or.reduceat(is_own_taxon, cell_starts)
    frame_weights = (sightings["weight"].to_numpy() * sightings["in_period"].to_numpy())[frame_rows]
    cells = {
        "deployment": take_names(deployments.tolist(), deployment_indices[max_n_rows]),
        "taxon": take_names(taxa, taxon_indices[cell_starts]),
        "max_n": maxima,
        "max_n_source": take_names(sources.tolist(), source_indices[max_n_rows]),
        "max_n_frame": sightings["frame"].to_numpy()[max_n_rows],
        "max_n_time_s": sightings["time_s"].to_numpy(float)[max_n_rows],
        "confirmed_max_n": confirmed_maxima,
        "is_final": is_final,
        "max_n_verified": count_by_frame(is_verified_entry)[max_n_frames] == maxima,
        "verified_max_n": np.maximum.reduceat(count_by_frame(is_own_taxon & is_verified_entry), first_frames),
        "unverified_max_n": np.maximum.reduceat(
            count_by_frame(is_own_taxon & ~is_verified_entry), first_frames
        ),
        "n_boxes": np.add.reduceat(frame_counts * frame_weights, first_frames),
        "n_tracks": track_counts,
        "n_verified": count_distinct(tracks, track_entries[is_verified_track[rows[track_entries]]]),
        "individual_count": track_counts if individuals is tracks else count_distinct(individuals),
        "first_arrival_s": np.fmin.reduceat(sightings["elapsed_s"].to_numpy(float)[frame_rows], first_frames),
        "named": is_named,
        "timeline": _encode_timelines(
            frame_cells, sightings["timeline_bin"].to_numpy()[frame_rows], frame_counts, is_named
        ),
    }
    entries = np.flatnonzero(entry_frames == max_n_frames[entry_cells])
    depths = np.array([len(get_enclosing_taxa(taxon, taxonomy)) for taxon in taxa], int)
    members = {"row": rows[entries], "cell": entry_cells[entries], "depth": depths[taxon_indices[entries]]}
    return TaxonCounts(COUNTS.validate(pd.DataFrame(cells)), pd.DataFrame(members))


def build_count_table(
    cells: pd.DataFrame, deployments: pd.DataFrame, taxonomy: Taxonomy, open_deployments: Collection[str] = ()
) -> pd.DataFrame:
    """Return COUNT_COLUMNS for every deployment and taxon: 0 if it was not seen, null if not processed.

    `cells` is from `count_taxa`. `deployments` has deployment, status, total_weight and area_m2. A count of 0
    is final unless its deployment is among `open_deployments`, in which review may still find a taxon.
    """
    deployments = deployments[deployments["status"] != EXCLUDED]
    taxa = sort_in_tree_order(cells["taxon"].unique(), taxonomy)
    deployment_rows, taxon_rows = np.divmod(np.arange(len(deployments) * len(taxa)), max(len(taxa), 1))
    cell_rows = np.full(len(deployment_rows), -1)
    positions = pd.Index(deployments["deployment"]).get_indexer(cells["deployment"]) * len(taxa)
    cell_rows[positions + pd.Index(taxa).get_indexer(cells["taxon"])] = np.arange(len(cells))
    is_unprocessed = ~deployments["status"].isin(COUNTED_STATUSES).to_numpy()[deployment_rows]
    is_open = deployments["deployment"].isin(open_deployments).to_numpy()[deployment_rows]

    def take_cells(column: str, default: float = 0) -> NDArray:
        return np.append(cells[column].to_numpy(), default)[cell_rows]

    def take_integers(column: str, is_null: NDArray = is_unprocessed) -> pd.arrays.IntegerArray:
        return pd.arrays.IntegerArray(take_cells(column).astype(np.int64), is_null.copy())

    def divide_cells(column: str, divisor_column: str) -> NDArray:
        divisors = deployments[divisor_column].to_numpy(float)[deployment_rows]
        return take_cells(column) / np.where(is_unprocessed | (divisors == 0), np.nan, divisors)

    table = {
        "deployment": deployments["deployment"].array.take(deployment_rows),
        "taxon": pd.array(taxa, "str").take(taxon_rows),
        "rank": pd.array([taxonomy.get_rank(taxon) for taxon in taxa], "str").take(taxon_rows),
        "max_n": take_integers("max_n"),
        "max_n_source": format_names(pd.Series(cells["max_n_source"].array.take(cell_rows, allow_fill=True))),
        "max_n_frame": take_integers("max_n_frame", cell_rows < 0),
        "mean_count": divide_cells("n_boxes", "total_weight"),
        "first_arrival_s": take_cells("first_arrival_s", np.nan),
        "n_tracks": take_integers("n_tracks"),
        "density_per_m2": divide_cells("individual_count", "area_m2"),
        "n_verified": take_integers("n_verified"),
        "max_n_verified": take_cells("max_n_verified", False),
        "named": take_cells("named", False),
        "status": deployments["status"].array.take(deployment_rows),
        "is_final": np.where(cell_rows < 0, ~is_open, take_cells("is_final", False)) & ~is_unprocessed,
        "max_n_time_s": take_cells("max_n_time_s", np.nan),
        "confirmed_max_n": take_integers("confirmed_max_n"),
    }
    return pd.DataFrame(table, columns=COUNT_COLUMNS, copy=False)


def _combine_keys(indices: NDArray, values: NDArray | pd.Series) -> NDArray[np.int64]:
    """Number the distinct (index, value) pairs in the order of their first occurrence."""
    value_indices, distinct_values = pd.factorize(values)
    return pd.factorize(indices * len(distinct_values) + value_indices)[0]


def _mark_changes(values: NDArray) -> NDArray[np.bool_]:
    is_changed = np.ones(len(values), bool)
    is_changed[1:] = values[1:] != values[:-1]
    return is_changed


def _expand_to_ancestors(
    names: pd.Series, order: NDArray, taxonomy: Taxonomy
) -> tuple[list[str], NDArray, NDArray, NDArray[np.bool_]]:
    """Return the taxa, and for each entry its row, its taxon's index, and whether that is the row's own."""
    name_indices, distinct_names = pd.factorize(names)
    lineages = [get_enclosing_taxa(name, taxonomy) for name in distinct_names]
    taxa = sorted({taxon for lineage in lineages for taxon in lineage})
    indices = {taxon: index for index, taxon in enumerate(taxa)}
    # The smallest integer type lets NumPy use a radix sort.
    table = np.full(
        (len(lineages), max(map(len, lineages), default=0)), -1, np.min_scalar_type(-len(taxa) - 1)
    )
    for row, lineage in zip(table, lineages, strict=True):
        row[: len(lineage)] = [indices[taxon] for taxon in reversed(lineage)]
    entries = table[name_indices[order]].ravel()
    positions = np.argsort(entries, kind="stable")[(entries < 0).sum() :]
    rows, levels = np.divmod(positions, max(table.shape[1], 1))
    return taxa, order[rows], entries[positions], levels == 0


def _encode_timelines(cells: NDArray, bins: NDArray, counts: NDArray, is_named: NDArray) -> pd.Series:
    cells, bins, counts = (values[is_named[cells]] for values in (cells, bins, counts))
    starts = np.flatnonzero(_mark_changes(cells) | _mark_changes(bins))
    pairs = np.column_stack([bins[starts], np.maximum.reduceat(counts, starts)])
    offsets = 2 * np.searchsorted(cells[starts], np.arange(len(is_named) + 1))
    lists = pa.ListArray.from_arrays(offsets, pa.array(pairs.ravel()).cast(pa.string()))
    return pc.binary_join(lists, ",").to_pandas().where(is_named)
