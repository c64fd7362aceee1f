"""One short vector for each track of a survey: the mean of its projected embeddings."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mfpipe.pipeline.results.context import CorrectionIndex, RunContext
from mfpipe.pipeline.results.few_shot.projection import Projection, fit_projection
from mfpipe.pipeline.results.schemas import get_codes
from mfpipe.pipeline.results.source_tracks import get_track_indices, split_into_batches
from mfpipe.pipeline.results.stored_boxes import load_stored_boxes
from mfpipe.pipeline.results.taxon_assignment import pool_scores
from mfpipe.pipeline.store.correction_records import RELINK
from mfpipe.pipeline.store.run_store import RunStore

_QUANTIZATION_SCALE = 127
_BOX_WEIGHT = 8
"""Batches are this many times smaller than other batches, because embeddings are much larger than boxes."""
_MIN_SAMPLE_SOURCES, _MIN_SAMPLE_BOXES, _SAMPLE_SIZE = 32, 20_000, 4000


@dataclass(frozen=True)
class TrackVectors:
    """One row for each track that has a stored embedding, sorted by source and track ID."""

    projection: Projection
    relinks: list[str]
    """The splits and merges that the tracks include: see `list_relinks`."""
    source_codes: NDArray[np.int32]
    track_ids: NDArray[np.int64]
    quantized: NDArray[np.int8]

    def take_vectors(self, rows: NDArray | slice) -> NDArray[np.float32]:
        return np.divide(self.quantized[rows], _QUANTIZATION_SCALE, dtype=np.float32)


def list_relinks(index: CorrectionIndex) -> list[str]:
    """Return the ID, the anchor key and the source of each active split and merge, joined by spaces."""
    rows = index.table[index.table["kind"] == RELINK].dropna(subset="current_source")
    return [
        " ".join(map(str, row)) for row in rows[["correction_id", "anchor_key", "current_source"]].to_numpy()
    ]


def update_track_vectors(
    context: RunContext, index: CorrectionIndex, previous: TrackVectors | None
) -> TrackVectors | None:
    """Return `previous` with the current splits and merges, or None if the run has no embeddings."""
    relinks = list_relinks(index)
    if previous and previous.relinks == relinks:
        return previous
    if not (projection := previous.projection if previous else _fit_run_projection(context)):
        return None
    # The batches are always the same, because the rounding of a matrix product can depend on its shape.
    batches, parts = list(split_sources(context, list(context.row_counts))), []
    if previous:
        changed = {relink.split(" ", 2)[2] for relink in {*relinks} ^ {*previous.relinks}}
        batches = [sources for sources in batches if changed.intersection(sources)]
        codes = context.source_dtype.categories.get_indexer([name for batch in batches for name in batch])
        is_kept = ~np.isin(previous.source_codes, codes)
        parts.append(
            (previous.source_codes[is_kept], previous.track_ids[is_kept], previous.quantized[is_kept])
        )
    for sources in batches:
        boxes, embeddings = load_box_embeddings(context, index, sources)
        if len(boxes):
            tracks = get_track_indices(boxes)
            means = pool_scores(projection.transform(embeddings), tracks)[1]
            boxes = boxes.take(np.unique(tracks, return_index=True)[1])
            quantized = np.rint(_QUANTIZATION_SCALE * means).astype(np.int8)
            parts.append(
                (get_codes(boxes["source"]).astype(np.int32), boxes["track_id"].to_numpy(), quantized)
            )
    if not parts:
        return None
    source_codes, track_ids, quantized = map(np.concatenate, zip(*parts, strict=True))
    order = np.argsort(source_codes, kind="stable") if previous else slice(None)
    return TrackVectors(projection, relinks, source_codes[order], track_ids[order], quantized[order])


def split_sources(context: RunContext, sources: Sequence[str]) -> Iterator[list[str]]:
    """Yield batches of `sources` whose embeddings fit in memory."""
    return split_into_batches((source, _BOX_WEIGHT * context.row_counts[source][1]) for source in sources)


def load_box_embeddings(
    context: RunContext, index: CorrectionIndex, sources: Sequence[str]
) -> tuple[pd.DataFrame, NDArray]:
    """Return the source and the track ID of each box of `sources` that has an embedding, and those."""
    with RunStore.open(context.run_directory) as store:
        relinks = index.read_records(sources, RELINK).relinks
        boxes = load_stored_boxes(store, context, sources, sources, relinks).boxes
        views = store.views(sources=sources)
    if views.embeddings is None:
        return boxes[["source", "track_id"]].iloc[:0], np.empty((0, 0), np.float16)
    rows = pd.Index(boxes["box_id"]).get_indexer(views.box_id)
    return boxes[["source", "track_id"]].take(rows), views.embeddings


def _fit_run_projection(context: RunContext) -> Projection | None:
    """Fit on a sample of boxes from sources that are drawn at random, with a fixed seed."""
    sources = [source for source, (_, box_count) in context.row_counts.items() if box_count]
    sources = [sources[index] for index in np.random.default_rng(0).permutation(len(sources))]
    totals = np.cumsum([context.row_counts[source][1] for source in sources])
    sources = sources[: max(_MIN_SAMPLE_SOURCES, int(totals.searchsorted(_MIN_SAMPLE_BOXES)) + 1)]
    batches, samples = list(split_sources(context, sources)), []
    with RunStore.open(context.run_directory) as store:
        for batch in batches:
            if (embeddings := store.views(sources=batch).embeddings) is not None:
                samples.append(embeddings[:: 1 + len(embeddings) * len(batches) // _SAMPLE_SIZE].copy())
    if samples and (lender := context.borrowed_classifier):
        # Outside the sample they would be shorter than the run's vectors, and calibrate the scores too high.
        samples.append(lender.decode_embeddings().reshape(-1, samples[0].shape[1]))
    return fit_projection(np.concatenate(samples)) if samples else None
