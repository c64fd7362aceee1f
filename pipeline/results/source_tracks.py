"""From the stored observations and corrections of a few sources to their boxes and tracks.

The result for a source does not depend on which other sources are in its batch.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mfpipe.pipeline.base.records import BOX_COLUMNS, UNKNOWN
from mfpipe.pipeline.results import schemas
from mfpipe.pipeline.results.annotation_matching import apply_annotations
from mfpipe.pipeline.results.context import CorrectionIndex, RunContext
from mfpipe.pipeline.results.correction_matching import build_anchor_table, match_corrections
from mfpipe.pipeline.results.effort import EXCLUDED, STABLE, Effort, measure_effort
from mfpipe.pipeline.results.few_shot.predictions import FewShotPredictions
from mfpipe.pipeline.results.filtering import (
    MIN_SINGLE_FRAME_SCORE,
    find_duplicates,
    find_single_frame_tracks,
)
from mfpipe.pipeline.results.schemas import (
    AnnotationMatch,
    CorrectionKind,
    Exclusion,
    Origin,
    get_codes,
    select_enum,
    take_names,
)
from mfpipe.pipeline.results.stored_boxes import encode_sources, find_frames, load_stored_boxes, sort_by_frame
from mfpipe.pipeline.results.track_classification import classify_boxes
from mfpipe.pipeline.store.corrections import NOT_AN_ANIMAL, Correction, FrameAnnotation
from mfpipe.pipeline.store.records import Views
from mfpipe.pipeline.store.run_store import RunStore

MAX_BATCH_ROWS = 250_000
"""The frames plus boxes of one batch. A larger source or deployment is a batch of its own."""


@dataclass(frozen=True)
class SourceTracks:
    sources: Sequence[str]
    frames: pd.DataFrame
    """source, frame, time_s, motion, in_period, is_sampled, is_annotated and `FrameAnnotation.is_repeat`,
    for each frame of `sources` that was processed, annotated or drawn on."""
    boxes: pd.DataFrame
    """See `schemas.BOXES`."""
    deployments: pd.DataFrame
    """The effort of each deployment that contains one of `sources`."""
    schedule: pd.DataFrame
    """The rows of `Effort.schedule` for `sources`, with `frame_index` and `deployment_index`, which are rows
    of `frames` and `deployments`, `is_excluded`, and `is_trimmed` if the period omits camera handling."""
    unmatched: list[tuple[Correction, str]]
    untracked_boxes: pd.DataFrame
    """See `StoredBoxes.untracked_boxes`."""
    views: Views
    """Without embeddings."""


def split_into_batches[T](items: Iterable[tuple[T, int]]) -> Iterator[list[T]]:
    """Group consecutive (item, row count) pairs into one or more batches of at most MAX_BATCH_ROWS."""
    batch: list[T] = []
    total = 0
    for item, row_count in items:
        if batch and total + row_count > MAX_BATCH_ROWS:
            yield batch
            batch, total = [], 0
        batch.append(item)
        total += row_count
    yield batch


def fits_in_one_batch(context: RunContext) -> bool:
    return sum(map(sum, context.row_counts.values())) <= MAX_BATCH_ROWS


def build_source_tracks(
    context: RunContext,
    index: CorrectionIndex,
    sources: Sequence[str],
    deployment_indices: Iterable[int] = (),
    few_shot: FewShotPredictions | None = None,
) -> SourceTracks:
    """Derive `sources`. The effort also covers `deployment_indices`, whose sources may all be missing."""
    indices = {*deployment_indices, *(i for source in sources for i in context.deployment_indices[source])}
    deployments = [context.deployments[i] for i in sorted(indices)]
    # The analysis period of a source depends on the frames of the other chapters of its deployments.
    chapters = list({source for deployment in deployments for source in deployment.sources})
    requested, records = set(sources), index.read_records(chapters)
    with RunStore.open(context.run_directory) as store:
        relinks = [relink for relink in records.relinks if relink.source in requested]
        stored = load_stored_boxes(store, context, sources, chapters, relinks)
        views = store.views(embeddings=False, sources=sources)
    frames, boxes = stored.frames, stored.boxes
    boxes["track_index"] = get_track_indices(boxes)
    label_indices, labels = pd.factorize(boxes["det_label"])
    boxes["det_label"] = take_names(labels.tolist(), label_indices)
    boxes = pd.concat([boxes, classify_boxes(boxes, views, context)], axis=1)

    drawn = [correction for correction in records.corrections if correction.is_drawn]
    corrections = [item for item in records.corrections if not item.is_drawn and item.source in requested]
    matches = match_corrections(corrections, boxes, frames)
    boxes["correction_index"] = matches.correction_indices
    frames = frames.assign(is_sampled=True, is_annotated=False, is_repeat=False)
    if drawn:
        added = build_anchor_table(drawn, context.source_dtype)
        added["correction_index"] += len(corrections)
        frames = _add_frames(frames, added)
        boxes = _add_drawn_boxes(boxes, added[added["source"].isin(requested)])
    boxes = _apply_corrections(boxes, [*corrections, *drawn], context)
    if records.annotations:
        frames, frame_indices = _add_annotated_frames(frames, records.annotations, context)
        is_requested = [annotation.source in requested for annotation in records.annotations]
        boxes = apply_annotations(
            boxes.assign(frame_index=find_frames(boxes, frames)),
            frames,
            list(compress(records.annotations, is_requested)),
            frame_indices[is_requested],
            index.extend_taxonomy(context.taxonomy),
            context.setup.settings.adaptive,
        )
        boxes = sort_by_frame(boxes)
        boxes["track_index"] = get_track_indices(boxes)

    boxes = (few_shot or FewShotPredictions()).add_columns(boxes)

    settings = context.setup.settings
    effort = measure_effort(
        deployments,
        context.sources[context.sources["source"].isin(chapters)],
        frames.assign(source=frames["source"].astype("str")),
        context.survey.trim_handling and not settings.boxes_given,
        is_adaptive=settings.adaptive,
    )
    if not frames["is_sampled"].all():
        effort = _exclude_unsampled_frames(effort, frames, context)
    frames = frames[frames["source"].isin(requested)].reset_index(drop=True)
    schedule = _index_schedule(effort, frames, context)
    boxes["frame_index"] = find_frames(boxes, frames)

    # A frame belongs to the first deployment that counts it, or else to the first that is not excluded.
    order = np.lexsort((schedule["is_excluded"], ~schedule["in_period"]))
    first_rows = order[np.unique(schedule["frame_index"].to_numpy()[order], return_index=True)[1]]
    frames["in_period"] = schedule["in_period"].to_numpy()[first_rows]
    box_rows = first_rows[boxes["frame_index"]]
    box_deployments, is_excluded, is_trimmed = (
        schedule[column].to_numpy()[box_rows] for column in ("deployment_index", "is_excluded", "is_trimmed")
    )
    boxes["deployment"] = take_names(effort.deployments["deployment"].tolist(), box_deployments)
    boxes["excluded"] = _find_exclusions(boxes, frames, is_excluded, is_trimmed, context)
    boxes = schemas.BOXES.validate(boxes)
    return SourceTracks(
        sources, frames, boxes, effort.deployments, schedule, matches.unmatched, stored.untracked_boxes, views
    )


def get_track_indices(boxes: pd.DataFrame) -> NDArray[np.int64]:
    """Number the tracks of `boxes` from 0, in the order of source and track_id."""
    id_indices, track_ids = pd.factorize(boxes["track_id"], sort=True)
    source_indices, _ = pd.factorize(boxes["source"])
    return pd.factorize(source_indices * len(track_ids) + id_indices, sort=True)[0]


def _index_schedule(effort: Effort, frames: pd.DataFrame, context: RunContext) -> pd.DataFrame:
    """Return `SourceTracks.schedule` for the sources of `frames`."""
    schedule = effort.schedule.assign(source=encode_sources(effort.schedule["source"], context))
    schedule = schedule[np.isin(get_codes(schedule["source"]), get_codes(frames["source"]))].reset_index(
        drop=True
    )
    name_indices, names = pd.factorize(schedule["deployment"])
    indices = pd.Index(effort.deployments["deployment"]).get_indexer(names)[name_indices]
    return schedule.assign(
        deployment=take_names(names.tolist(), name_indices),
        frame_index=find_frames(schedule, frames),
        deployment_index=indices,
        is_excluded=(effort.deployments["period"] == EXCLUDED).to_numpy()[indices],
        is_trimmed=(effort.deployments["period"] == STABLE).to_numpy()[indices],
    )


def _add_frames(frames: pd.DataFrame, table: pd.DataFrame) -> pd.DataFrame:
    """Add the frames of `table` that were not sampled."""
    added = table[["source", "frame", "time_s"]].assign(is_sampled=False, is_annotated=False, is_repeat=False)
    return sort_by_frame(pd.concat([frames, added])).drop_duplicates(["source", "frame"], ignore_index=True)


def _add_annotated_frames(
    frames: pd.DataFrame, annotations: Sequence[FrameAnnotation], context: RunContext
) -> tuple[pd.DataFrame, NDArray[np.int64]]:
    """Return `frames` with the annotated ones added and marked, and the row of each annotation."""
    rows = [(item.source, item.frame, item.time_s, item.is_repeat) for item in annotations]
    table = pd.DataFrame(rows, columns=["source", "frame", "time_s", "is_repeat"])
    table["source"] = encode_sources(table["source"], context)
    frames = _add_frames(frames, table)
    indices = find_frames(table, frames)
    frames.loc[indices, "is_annotated"], frames.loc[indices, "is_repeat"] = (
        True,
        table["is_repeat"].to_numpy(),
    )
    return frames, indices


def _exclude_unsampled_frames(effort: Effort, frames: pd.DataFrame, context: RunContext) -> Effort:
    """A person chooses the frames with the most animals, so those must not enter a mean."""
    schedule = effort.schedule.assign(source=encode_sources(effort.schedule["source"], context))
    is_unsampled = ~frames["is_sampled"].to_numpy()[find_frames(schedule, frames)] & schedule["in_period"]
    counts = schedule.loc[is_unsampled, "deployment"].value_counts()
    excess = counts.reindex(effort.deployments["deployment"], fill_value=0).to_numpy()
    return replace(
        effort, deployments=effort.deployments.assign(n_frames=effort.deployments["n_frames"] - excess)
    )


def _add_drawn_boxes(boxes: pd.DataFrame, drawn: pd.DataFrame) -> pd.DataFrame:
    boxes = boxes.astype({"box_id": "Int64"})
    null_rows = boxes.iloc[:0].reindex(drawn.index)
    added = null_rows.assign(**drawn, predicted_taxon=take_names([UNKNOWN], np.zeros(len(drawn), int)))
    boxes = sort_by_frame(schemas.concatenate_tables([boxes, added]))
    return boxes.assign(track_index=get_track_indices(boxes))


def _apply_corrections(
    boxes: pd.DataFrame, corrections: Sequence[Correction], context: RunContext
) -> pd.DataFrame:
    indices = boxes["correction_index"].to_numpy(np.int64)
    kinds = ["draw" if item.is_drawn and item.kind != "reject" else item.kind for item in corrections]
    stored_origin = Origin.INPUT_ANNOTATION if context.setup.settings.boxes_given else Origin.DETECTOR
    is_drawn = boxes["box_id"].isna().to_numpy()
    return boxes.assign(
        correction=pd.Categorical(
            [None if kind == "infer" else kind for kind in kinds],
            dtype=schemas.get_enum_dtype(CorrectionKind),
        ).take(indices, allow_fill=True),
        corrected_taxon=take_names([correction.taxon for correction in corrections], indices),
        annotation_match=pd.Categorical.from_codes(
            np.full(len(boxes), -1), dtype=schemas.get_enum_dtype(AnnotationMatch)
        ),
        count=1,
        origin=select_enum(Origin, {Origin.REVIEWER: is_drawn, stored_origin: ~is_drawn}),
    )


def _find_exclusions(
    boxes: pd.DataFrame,
    frames: pd.DataFrame,
    in_excluded_deployment: NDArray[np.bool_],
    in_trimmed_deployment: NDArray[np.bool_],
    context: RunContext,
) -> pd.Categorical:
    """No automatic rule excludes a box that a reviewer confirmed or drew."""
    is_verified = boxes["correction"].notna().to_numpy()
    is_corrected_to_object = (boxes["corrected_taxon"] == NOT_AN_ANIMAL).to_numpy()
    is_rejected, is_confirmed = is_verified & is_corrected_to_object, is_verified & ~is_corrected_to_object
    is_predicted_object = (boxes["predicted_taxon"] == NOT_AN_ANIMAL) & boxes["few_shot_taxon"].isna()
    is_predicted_object |= boxes["few_shot_taxon"] == NOT_AN_ANIMAL
    is_predicted_object &= boxes["corrected_taxon"].isna()
    is_not_animal = is_predicted_object.to_numpy() | (is_corrected_to_object & ~is_verified)
    is_low_confidence = (boxes["det_conf"] < (context.survey.conf or 0)).to_numpy() & ~is_verified
    is_duplicate, is_single_frame = np.zeros((2, len(boxes)), bool)
    if not context.setup.settings.boxes_given:
        geometry = boxes[["source", "frame", "track_id", *BOX_COLUMNS, "det_conf"]]
        # A rejected box still suppresses its duplicates, which show the same object.
        # A drawn box suppresses none: the reviewer drew it as a further animal.
        rows = ~is_low_confidence & ~is_predicted_object.to_numpy() & boxes["box_id"].notna().to_numpy()
        is_duplicate[rows] = find_duplicates(geometry[rows], is_confirmed[rows], is_confirmed[rows])
        rows = ~is_duplicate & ~is_low_confidence
        is_single_frame[rows] = find_single_frame_tracks(geometry[rows], frames)
        if context.setup.recognizer_info and len(context.model.labels) > 1:
            has_high_score = boxes["track_score"] >= MIN_SINGLE_FRAME_SCORE
            is_single_frame &= ~(has_high_score & boxes["prediction_reason"].isna()).to_numpy()
    is_outside = ~frames["in_period"].to_numpy(bool)[boxes["frame_index"]]
    return select_enum(
        Exclusion,
        {
            Exclusion.REJECTED: is_rejected,
            Exclusion.NOT_IN_ANNOTATION: frames["is_annotated"].to_numpy(bool)[boxes["frame_index"]]
            & (boxes["correction"] != CorrectionKind.ANNOTATE).to_numpy(),
            Exclusion.NOT_AN_ANIMAL: is_not_animal,
            Exclusion.EXCLUDED_DEPLOYMENT: in_excluded_deployment,
            Exclusion.CAMERA_HANDLING: is_outside & in_trimmed_deployment & ~is_verified,
            Exclusion.OUTSIDE_PERIOD: is_outside & ~in_trimmed_deployment,
            Exclusion.LOW_CONFIDENCE: is_low_confidence,
            Exclusion.DUPLICATE: is_duplicate,
            Exclusion.SINGLE_FRAME_TRACK: is_single_frame & ~is_verified,
        },
    )
