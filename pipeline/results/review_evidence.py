"""The arrays of one deployment from which its review queue is planned."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mfpipe.pipeline.base.records import UNKNOWN
from mfpipe.pipeline.results.context import RunContext
from mfpipe.pipeline.results.counts import get_enclosing_taxa
from mfpipe.pipeline.results.filtering import MAX_NEIGHBOUR_INTERVAL_S
from mfpipe.pipeline.results.schemas import (
    FEW_SHOT_REASONS,
    AnnotationMatch,
    CorrectionKind,
    Exclusion,
    Reason,
    get_codes,
)
from mfpipe.pipeline.results.source_tracks import SourceTracks
from mfpipe.pipeline.results.stored_boxes import find_frames
from mfpipe.pipeline.results.taxon_assignment import pool_scores
from mfpipe.pipeline.store.correction_records import FIRST_ANNOTATED_TRACK
from mfpipe.pipeline.store.corrections import NOT_AN_ANIMAL
from mfpipe.pipeline.store.run_store import RunStore
from mfpipe.pipeline.taxonomy.tree import Taxonomy

_ANIMAL_WEIGHTS = {
    Exclusion.NOT_AN_ANIMAL: 1.0,  # Its class scores already say how likely it is to be an animal.
    Exclusion.LOW_CONFIDENCE: 1.0,
    Exclusion.SINGLE_FRAME_TRACK: 1.0,
    Exclusion.DUPLICATE: 0.1,
}
"""A box that a rule excluded is a further animal with this probability, times its confidence."""
_LACKING_WEIGHT = 0.3
"""The same for a track that an annotation lacks."""
_UNTRACKED_PROBABILITY = 0.5
"""The probability that a detection just below the confidence threshold is a further animal."""
_SOURCE_SPACING_S = 1e7
"""Separates the clocks of sources, so that no interval spans two files."""


@dataclass(frozen=True)
class TaxonIndex:
    """Numbers the taxa of a batch: those of its boxes and of the model's labels, and their ancestors."""

    names: list[str]
    is_within: NDArray[np.bool_]
    """At [i, j], whether an animal of taxon i counts for taxon j. The row of NOT_AN_ANIMAL is false."""
    is_species: NDArray[np.bool_]
    label_taxa: NDArray[np.int64]


@dataclass(frozen=True)
class TrackEvidence:
    batch_indices: NDArray[np.int64]
    taxa: NDArray[np.int64]
    is_reviewed: NDArray[np.bool_]
    """Verified, rejected, or matched by a frame annotation."""
    is_lacking: NDArray[np.bool_]
    is_conflicting: NDArray[np.bool_]
    is_atypical: NDArray[np.bool_]
    few_shot_labels: NDArray[np.int64]
    """The taxon that the few-shot classifier finds the most probable, or -1."""
    is_few_shot_doubtful: NDArray[np.bool_]
    scores: NDArray[np.float32]
    """The mean class scores. A track that was not recognized has zeros."""
    embeddings: NDArray[np.float32] | None
    """Unit vectors, or zeros. They are loaded only where a reviewed track gives something to compare with."""

    def take_rows(self, rows: NDArray) -> TrackEvidence:
        return replace(self, **{name: array[rows] for name, array in vars(self).items() if array is not None})


@dataclass(frozen=True)
class DeploymentEvidence:
    name: str
    taxa: TaxonIndex
    tracks: TrackEvidence
    frame_rows: NDArray[np.int64]
    """The rows of `SourceTracks.frames` that the deployment counts, in order of time."""
    times_s: NDArray[np.float64]
    is_annotated: NDArray[np.bool_]
    is_repeat: NDArray[np.bool_]
    untracked_counts: NDArray[np.float64]
    """For each frame, the expected number of animals among the detections below the threshold."""
    box_frames: NDArray[np.int64]
    """Ascending indices into `frame_rows`."""
    box_tracks: NDArray[np.int64]
    box_taxa: NDArray[np.int64]
    is_counted: NDArray[np.bool_]
    is_missed: NDArray[np.bool_]
    """An annotated animal, outside a school, that no track matches."""
    animal_probabilities: NDArray[np.float64]

    def count_by_frame(self, is_included: NDArray, columns: NDArray) -> NDArray[np.float32]:
        """Return frames x `columns` (taxon indices): the number of included boxes within each taxon."""
        taxa, taxon_indices = np.unique(self.box_taxa[is_included], return_inverse=True)
        keys, frame_count = self.box_frames[is_included] * len(taxa) + taxon_indices, len(self.frame_rows)
        counts = np.bincount(keys, minlength=frame_count * len(taxa)).reshape(frame_count, len(taxa))
        return counts.astype(np.float32) @ self.taxa.is_within[taxa][:, columns].astype(np.float32)

    def get_frame_boxes(self, frame: int) -> slice:
        return slice(self._box_starts[frame], self._box_starts[frame + 1])

    def get_interval(self, frame: int, radius_s: float) -> slice:
        """Return the frames within `radius_s` of `frame`."""
        time_s, radius_s = self.times_s[frame], radius_s + 1e-3
        return slice(
            self.times_s.searchsorted(time_s - radius_s), self.times_s.searchsorted(time_s + radius_s)
        )

    @cached_property
    def _box_starts(self) -> list[int]:
        return self.box_frames.searchsorted(np.arange(len(self.frame_rows) + 1)).tolist()


def iter_deployment_evidence(
    batch: SourceTracks,
    boxes: pd.DataFrame,
    sightings: pd.DataFrame,
    best_rows: NDArray,
    context: RunContext,
    taxonomy: Taxonomy,
) -> Iterator[DeploymentEvidence]:
    """`boxes` has taxa assigned, and `best_rows` has its row for each track. See `build_sightings`."""
    taxa, box_taxa = _index_taxa(boxes, context, taxonomy)
    tracks = _build_track_evidence(batch, boxes, best_rows, taxa, box_taxa, context)
    frames, schedule, frame_indices = batch.frames, batch.schedule, boxes["frame_index"].to_numpy()
    track_indices, is_counted = boxes["track_index"].to_numpy(), boxes["excluded"].isna().to_numpy()
    is_verified = boxes["correction"].notna().to_numpy()
    weights = np.array([*(_ANIMAL_WEIGHTS.get(exclusion, 0.0) for exclusion in Exclusion), 0.0])
    confidences = boxes["det_conf"].fillna(1).to_numpy()
    probabilities = np.where(
        is_counted, (1 + confidences) / 2, weights[get_codes(boxes["excluded"])] * confidences
    )
    probabilities[tracks.is_lacking[track_indices]] *= _LACKING_WEIGHT
    untracked_counts = _estimate_untracked_counts(batch, context)
    is_missed = (boxes["track_id"] >= FIRST_ANNOTATED_TRACK).to_numpy() & (boxes["count"] == 1).to_numpy()
    times_s, source_codes = frames["time_s"].to_numpy(), get_codes(frames["source"])
    is_annotated, is_repeat = (frames[name].to_numpy(bool) for name in ("is_annotated", "is_repeat"))
    box_starts = np.searchsorted(frame_indices, np.arange(len(frames) + 1))

    # A verified box also counts while the camera is being handled.
    scheduled_frames, in_period = schedule["frame_index"].to_numpy(), schedule["in_period"].to_numpy(bool)
    has_sighting = np.bincount(sightings["frame_index"], minlength=len(frames))[scheduled_frames] > 0
    is_included = in_period | (schedule["is_trimmed"].to_numpy(bool) & has_sighting)
    names = batch.deployments["deployment"].tolist()
    for deployment_index, rows in schedule.groupby("deployment_index").indices.items():
        rows = rows[is_included[rows]]
        if not len(rows):
            continue
        frame_rows = scheduled_frames[rows]
        starts, sizes = box_starts[frame_rows], box_starts[frame_rows + 1] - box_starts[frame_rows]
        box_rows = (starts - sizes.cumsum() + sizes).repeat(sizes) + np.arange(sizes.sum())
        is_eligible = in_period[rows].repeat(sizes) | is_verified[box_rows]
        track_rows, box_tracks = np.unique(track_indices[box_rows], return_inverse=True)
        chapter_indices = np.cumsum(
            np.diff(source_codes[frame_rows], prepend=source_codes[frame_rows[0]]) != 0
        )
        yield DeploymentEvidence(
            name=names[deployment_index],
            taxa=taxa,
            tracks=tracks.take_rows(track_rows),
            frame_rows=frame_rows,
            times_s=np.maximum.accumulate(
                np.nan_to_num(times_s[frame_rows]) + _SOURCE_SPACING_S * chapter_indices
            ),
            is_annotated=is_annotated[frame_rows],
            is_repeat=is_repeat[frame_rows],
            untracked_counts=untracked_counts[frame_rows],
            box_frames=np.arange(len(rows)).repeat(sizes),
            box_tracks=box_tracks,
            box_taxa=box_taxa[box_rows],
            is_counted=is_counted[box_rows] & is_eligible,
            is_missed=is_missed[box_rows],
            animal_probabilities=probabilities[box_rows] * is_eligible,
        )


def _estimate_untracked_counts(batch: SourceTracks, context: RunContext) -> NDArray[np.float64]:
    """Weak detections weigh less on a single frame, and more if the neighbouring frames have some too."""
    frames, boxes = batch.frames, batch.untracked_boxes
    probabilities = (
        _UNTRACKED_PROBABILITY * boxes["det_conf"].to_numpy() / max(context.setup.settings.conf, 1e-6)
    )
    counts = np.bincount(find_frames(boxes, frames), probabilities, len(frames)).astype(float)
    rows = np.flatnonzero(frames["is_sampled"])
    is_linked = (np.diff(get_codes(frames["source"])[rows]) == 0) & (
        np.diff(frames["time_s"].to_numpy()[rows]) <= MAX_NEIGHBOUR_INTERVAL_S
    )
    own, shared = counts[rows], np.minimum(counts[rows[1:]], counts[rows[:-1]])
    counts[rows[1:]] += is_linked * (shared / 2 - own[1:] / 4)
    counts[rows[:-1]] += is_linked * (shared / 2 - own[:-1] / 4)
    return counts


def _index_taxa(boxes: pd.DataFrame, context: RunContext, taxonomy: Taxonomy) -> tuple[TaxonIndex, NDArray]:
    """Return the index, and the taxon of each box. Sorting makes ties independent of the batch."""
    labels = context.model.labels if context.setup.recognizer_info else ()
    label_taxa, box_taxa = (
        [context.taxonomy.get_taxon(label) for label in labels],
        boxes["taxon"].cat.categories,
    )
    taxa = {UNKNOWN, *label_taxa, *box_taxa, *boxes["few_shot_label"].cat.categories}
    names = sorted({name for taxon in taxa for name in get_enclosing_taxa(taxon, taxonomy)})
    indices = {name: index for index, name in enumerate(names)}
    is_within = np.zeros((len(names), len(names)), bool)
    for row, name in zip(is_within, names, strict=True):
        row[[indices[taxon] for taxon in get_enclosing_taxa(name, taxonomy) if taxon in indices]] = (
            name != NOT_AN_ANIMAL
        )
    is_species = np.array([name != UNKNOWN and taxonomy.get_rank(name) in ("species", "") for name in names])
    index = TaxonIndex(
        names, is_within, is_species, np.array([indices[name] for name in label_taxa], np.int64)
    )
    return index, np.array([indices[name] for name in box_taxa], np.int64)[get_codes(boxes["taxon"])]


def _build_track_evidence(
    batch: SourceTracks,
    boxes: pd.DataFrame,
    best_rows: NDArray,
    taxa: TaxonIndex,
    box_taxa: NDArray,
    context: RunContext,
) -> TrackEvidence:
    best = boxes.take(best_rows)
    label_indices = np.append(pd.Index(taxa.names).get_indexer(best["few_shot_label"].cat.categories), -1)
    has_few_shot_label = (best["reason"].isin(FEW_SHOT_REASONS) & best["is_few_shot_plausible"]).to_numpy()
    is_lacking = (best["annotation_match"] == AnnotationMatch.LACKING).to_numpy()
    is_reviewed = (best["correction"].notna() | best["annotation_match"].notna()).to_numpy() & ~is_lacking
    is_conflicting = (best["annotation_match"] == AnnotationMatch.CONFLICTING) & (
        best["correction"] != CorrectionKind.ANNOTATE
    )
    stored = boxes.loc[boxes["box_id"].notna(), ["box_id", "track_index"]]
    box_ids, track_indices = pd.Index(stored["box_id"].astype(np.int64)), stored["track_index"].to_numpy()

    def pool_by_track(view_ids: NDArray, values: NDArray, is_normalized: bool = False) -> NDArray:
        pooled = np.zeros((len(best), values.shape[1]), np.float32)
        if len(view_ids):
            rows, means = pool_scores(values, track_indices[box_ids.get_indexer(view_ids)])
            pooled[rows] = (
                means / np.linalg.norm(means, axis=1, keepdims=True).clip(min=1e-9)
                if is_normalized
                else means
            )
        return pooled

    embeddings = None
    reviewed_sources = best.loc[is_reviewed, "source"].unique()
    indices = {index for source in reviewed_sources for index in context.deployment_indices[source]}
    if sources := {source for index in indices for source in context.deployments[index].sources}:
        with RunStore.open(context.run_directory) as store:
            views = store.views(sources=sources.intersection(batch.sources))
        if views.embeddings is not None:
            embeddings = pool_by_track(views.box_id, views.embeddings.astype(np.float32), is_normalized=True)
    return TrackEvidence(
        batch_indices=np.arange(len(best)),
        taxa=box_taxa[best_rows],
        is_reviewed=is_reviewed,
        is_lacking=is_lacking,
        is_conflicting=is_conflicting.to_numpy(),
        is_atypical=best["prediction_reason"].isin([Reason.ATYPICAL, Reason.OUT_OF_DISTRIBUTION]).to_numpy(),
        few_shot_labels=np.where(has_few_shot_label, label_indices[get_codes(best["few_shot_label"])], -1),
        is_few_shot_doubtful=has_few_shot_label & (best["reason"] == Reason.FEW_SHOT_DOUBTFUL).to_numpy(),
        scores=pool_by_track(batch.views.box_id, batch.views.scores),
        embeddings=embeddings,
    )
