"""The survey-wide tables, none of which has a row for each box, and their derivation for one batch."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, fields

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mfpipe.pipeline.base.geometry import compute_areas
from mfpipe.pipeline.base.records import BOX_COLUMNS
from mfpipe.pipeline.media.sampling import MAX_STATIC_INTERVAL_S
from mfpipe.pipeline.results import schemas
from mfpipe.pipeline.results.audit_sample import select_audit_candidates
from mfpipe.pipeline.results.context import RunContext
from mfpipe.pipeline.results.correction_matching import build_unmatched_table
from mfpipe.pipeline.results.counts import count_taxa
from mfpipe.pipeline.results.fragments import link_track_fragments
from mfpipe.pipeline.results.review_queue import plan_review
from mfpipe.pipeline.results.schemas import (
    AnnotationMatch,
    CorrectionKind,
    Exclusion,
    concatenate_tables,
    get_codes,
)
from mfpipe.pipeline.results.source_tracks import SourceTracks
from mfpipe.pipeline.results.taxon_assignment import TaxonAssigner
from mfpipe.pipeline.taxonomy.tree import Taxonomy

MAX_TIMELINE_BINS = 100


@dataclass(frozen=True)
class DerivedTables:
    """Each table follows the schema of its name in `schemas.py`; `deployments` is `Effort.deployments`."""

    tracks: pd.DataFrame
    counts: pd.DataFrame
    deployments: pd.DataFrame
    source_totals: pd.DataFrame
    unmatched_corrections: pd.DataFrame
    queue: pd.DataFrame
    audit_frames: pd.DataFrame

    def drop_rows(self, deployments: Collection[str], sources: Collection[str]) -> DerivedTables:
        tables = {}
        for name, table in vars(self).items():
            is_dropped = (
                table["source"].isin(sources) if "source" in table else table["deployment"].isin(deployments)
            )
            tables[name] = table[~is_dropped]
        return DerivedTables(**tables)


def merge_derived_tables(parts: Sequence[DerivedTables], context: RunContext) -> DerivedTables:
    """Concatenate `parts` in the order of sources or deployments. Each of those is in only one part."""
    deployment_names = pd.Index([deployment.name for deployment in context.deployments], dtype="str")
    tables = {}
    for field in fields(DerivedTables):
        table = concatenate_tables([getattr(part, field.name) for part in parts])
        if "source" in table:
            keys = context.source_dtype.categories.get_indexer(table["source"])
        else:
            keys = deployment_names.get_indexer(table["deployment"])
        if (np.diff(keys) < 0).any():
            table = table.take(np.argsort(keys, kind="stable")).reset_index(drop=True)
        tables[field.name] = table
    return DerivedTables(**tables)


def derive_batch_tables(
    batch: SourceTracks, context: RunContext, assigner: TaxonAssigner, taxonomy: Taxonomy
) -> DerivedTables:
    """`batch` has every source of each of its deployments."""
    boxes, deployments = assigner.assign(batch.boxes), batch.deployments
    sightings = build_sightings(batch, boxes)
    sightings["timeline_bin"] = _compute_timeline_bins(sightings, deployments, context)
    if deployments["area_m2"].notna().any():
        individuals = sightings["track_index"].to_numpy(copy=True)
        geometry = sightings.join(boxes[BOX_COLUMNS], on="box")
        for index, rows in sightings.groupby("deployment_index").indices.items():
            if pd.notna(deployments["area_m2"].iat[index]):
                individuals[rows] = link_track_fragments(geometry.take(rows), taxonomy)
        sightings["individual"] = individuals
    frames = batch.frames[["time_s", "is_annotated", "is_sampled"]].take(sightings["frame_index"])
    frames = frames.set_axis(sightings.index)
    in_mean = sightings["in_period"] & frames["is_sampled"]
    counts = count_taxa(sightings.assign(**frames, in_period=in_mean), taxonomy)

    tracks = summarize_tracks(batch.boxes)
    plan = plan_review(batch, boxes, sightings, tracks["best_box"].to_numpy(), context, taxonomy)
    members = counts.max_n_rows.sort_values("depth", kind="stable")
    track_cells = np.full(len(tracks), -1)
    track_cells[sightings["track_index"].to_numpy()[members["row"]]] = members["cell"]  # The deepest is last.
    cells = counts.cells[["taxon", "max_n", "max_n_frame"]].reindex(track_cells).reset_index(drop=True)
    tracks = tracks.assign(max_n_taxon=cells["taxon"], max_n=cells["max_n"], max_n_frame=cells["max_n_frame"])
    return DerivedTables(
        tracks=schemas.TRACKS.validate(tracks),
        counts=plan.revoke_final_cells(counts.cells),
        deployments=deployments,
        source_totals=_count_source_totals(batch, context),
        unmatched_corrections=build_unmatched_table(batch.unmatched),
        queue=plan.items,
        audit_frames=select_audit_candidates(batch, context),
    )


def summarize_tracks(boxes: pd.DataFrame) -> pd.DataFrame:
    """Return one row for each track, from its counted boxes, or from all its boxes if none counts.

    The best box, whose row is in `best_box`, is the largest and most confident one with the track's label.
    It is an annotated box only if there is no other, because an annotation does not verify the whole track.
    """
    track_indices, is_counted = boxes["track_index"].to_numpy(), boxes["excluded"].isna().to_numpy()
    quality = np.sqrt(compute_areas(boxes[BOX_COLUMNS].to_numpy())) * boxes["det_conf"].fillna(1).to_numpy()
    quality += 1e6 * (get_codes(boxes["label"]) == get_codes(boxes["track_label"]))
    quality -= 1e7 * (boxes["correction"] == CorrectionKind.ANNOTATE).to_numpy()
    values = pd.DataFrame({"track": track_indices, "time_s": boxes["time_s"], "quality": quality})
    groups = values[is_counted | (np.bincount(track_indices, is_counted)[track_indices] == 0)].groupby(
        "track"
    )
    best_rows = groups["quality"].idxmax().to_numpy(np.int64)
    best = boxes.take(best_rows).reset_index(drop=True)
    return best.assign(
        origin=boxes["origin"].array.take(_get_first_stored_rows(boxes, best_rows)),
        label=best["track_label"],
        score=best["track_score"],
        start_s=groups["time_s"].min(),
        end_s=groups["time_s"].max(),
        n_boxes=groups.size(),
        best_frame=best["frame"],
        best_time_s=best["time_s"],
        best_box=best_rows,
        example_taxon=_get_example_taxa(boxes, len(best_rows)),
    )


def build_sightings(batch: SourceTracks, boxes: pd.DataFrame) -> pd.DataFrame:
    """Return each counted box once for each deployment that counts it, in order of time.

    The columns are those of `batch.schedule`, track_id, track_index, taxon, verified, and `box`, a row of
    `boxes`. A verified box also counts while the camera of its deployment was being handled.
    """
    counted = np.flatnonzero(boxes["excluded"].isna())
    frame_indices, schedule = boxes["frame_index"].to_numpy()[counted], batch.schedule
    starts = np.searchsorted(frame_indices, schedule["frame_index"])
    sizes = np.searchsorted(frame_indices, schedule["frame_index"], "right") - starts
    sizes[~(schedule["in_period"] | schedule["is_trimmed"]).to_numpy()] = 0
    box_rows = counted[(starts - sizes.cumsum() + sizes).repeat(sizes) + np.arange(sizes.sum())]
    columns = {name: boxes[name].array.take(box_rows) for name in ("track_id", "track_index", "taxon")}
    sightings = schedule.take(np.arange(len(schedule)).repeat(sizes)).reset_index(drop=True)
    sightings = sightings.assign(
        **columns,
        verified=boxes["correction"].notna().to_numpy()[box_rows],
        elapsed_s=sightings["elapsed_s"].clip(lower=0),
        box=box_rows,
    )
    is_counted = sightings["in_period"] | sightings["verified"]
    return sightings if is_counted.all() else sightings[is_counted].reset_index(drop=True)


def get_timeline_bin_counts(deployments: pd.DataFrame, context: RunContext) -> NDArray[np.int64]:
    """With more bins than sampled frames, a resting animal would seem to come and go."""
    if context.setup.settings.boxes_given:
        return np.full(len(deployments), MAX_TIMELINE_BINS)
    counts = deployments["n_frames"].to_numpy(np.int64)
    if context.setup.settings.adaptive:
        counts = np.fmin(counts, deployments["duration_s"].to_numpy(float) / MAX_STATIC_INTERVAL_S).astype(
            int
        )
    return counts.clip(1, MAX_TIMELINE_BINS)


def _get_example_taxa(boxes: pd.DataFrame, track_count: int) -> pd.Categorical:
    """Return the taxon of each track that is verified, or that matches annotations which agree.

    The best box is not used, because the few-shot classifier can change which box that is.
    """
    is_annotated = (boxes["correction"] == CorrectionKind.ANNOTATE).to_numpy()
    is_matched = (boxes["annotation_match"] == AnnotationMatch.MATCHED).to_numpy()
    is_verified = (boxes["correction"].notna() & boxes["annotation_match"].isna()).to_numpy()
    rows = np.flatnonzero(is_matched | is_verified)
    rows, track_rows = rows[np.argsort(~is_annotated[rows], kind="stable")], np.full(track_count, -1)
    track_rows[boxes["track_index"].to_numpy()[rows]] = rows  # The track's own taxon is last.
    return boxes["corrected_taxon"].array.take(track_rows, allow_fill=True)


def _get_first_stored_rows(boxes: pd.DataFrame, default_rows: NDArray) -> NDArray:
    """Return a row of each track that is in the run store, or else its row of `default_rows`."""
    rows, stored_rows = default_rows.copy(), np.flatnonzero(boxes["box_id"].notna())
    rows[boxes["track_index"].to_numpy()[stored_rows]] = stored_rows
    return rows


def _compute_timeline_bins(
    sightings: pd.DataFrame, deployments: pd.DataFrame, context: RunContext
) -> NDArray:
    indices = sightings["deployment_index"].to_numpy()
    bin_counts = get_timeline_bin_counts(deployments, context)[indices]
    frame_counts = np.maximum(deployments["n_frames"].to_numpy(np.int64)[indices], bin_counts)
    midpoints = sightings["position"].to_numpy() + 0.5 / frame_counts
    return np.minimum(midpoints * bin_counts, bin_counts - 1).astype(int)


def _count_source_totals(batch: SourceTracks, context: RunContext) -> pd.DataFrame:
    sources = pd.Categorical(batch.sources, dtype=context.source_dtype).sort_values()
    box_sources, frame_sources = (
        np.searchsorted(sources.codes, get_codes(table["source"])) for table in (batch.boxes, batch.frames)
    )
    columns = ["detection_count", *(exclusion.value for exclusion in Exclusion)]
    keys = box_sources * len(columns) + get_codes(batch.boxes["excluded"]) + 1
    totals = np.bincount(keys, minlength=len(sources) * len(columns)).reshape(-1, len(columns))
    frame_counts = np.bincount(frame_sources, minlength=len(sources))
    table = pd.DataFrame(totals, columns=columns).assign(source=sources, frame_count=frame_counts)
    return schemas.SOURCE_TOTALS.validate(table)
