"""What reviewers confirmed in a run, as annotations for training."""

from pathlib import Path

import pandas as pd

from mfpipe.pipeline.annotations.recording_ids import get_recording_id
from mfpipe.pipeline.annotations.records import COLUMNS, Annotations
from mfpipe.pipeline.base.errors import InputError
from mfpipe.pipeline.base.records import UNKNOWN
from mfpipe.pipeline.base.text import format_count
from mfpipe.pipeline.results.deployments import get_media_files
from mfpipe.pipeline.results.derive import Results, load_results
from mfpipe.pipeline.results.schemas import CorrectionKind, Exclusion, mark_single_animal_boxes
from mfpipe.pipeline.store.correction_records import ANNOTATE
from mfpipe.pipeline.store.media_identity import resolve_media_path
from mfpipe.pipeline.store.records import SourceEntry
from mfpipe.pipeline.store.run_store import RunStore
from mfpipe.pipeline.taxonomy.tree import Taxonomy

_FRAME_COLUMNS = ["source", "frame", "time_s"]


def load_verified_annotations(run: Path | str) -> Annotations:
    """Return the verified and annotated boxes, grouped by deployment. Rejected ones are NOT_AN_ANIMAL.

    Their frames may contain other animals that nobody checked, so they suit a recognizer, not a detector.
    """
    results = load_results(run)
    corrected_sources = results.corrections.table["current_source"].dropna().unique()
    boxes = pd.concat(
        batch.boxes[batch.boxes["verified"]] for batch in results.iter_batches(corrected_sources)
    )
    is_superseded = boxes["excluded"].isin([Exclusion.DUPLICATE, Exclusion.NOT_IN_ANNOTATION])
    boxes = boxes[(boxes["taxon"] != UNKNOWN) & ~is_superseded & mark_single_animal_boxes(boxes)]
    if boxes.empty:
        raise InputError(run, "has no verified tracks to learn from; check some with `mfpipe review`")
    frames = boxes[_FRAME_COLUMNS].drop_duplicates(["source", "frame"])
    return _build_annotations(results, boxes, frames, [])


def load_frame_annotations(run: Path | str) -> Annotations:
    """Return the frames of `select_complete_frames`, for a detector. An unknown animal has a blank label."""
    results = load_results(run)
    boxes, frames, omitted_count = select_complete_frames(results)
    if boxes.empty:
        raise InputError(
            run,
            "has no frame annotation with a box for each animal, which a detector learns from; annotate some "
            "frames with `mfpipe review`. Verified tracks do not suffice: other animals may be in view",
        )
    warning = f"Left out {format_count(omitted_count, 'annotated frame')} with a school or a point."
    return _build_annotations(results, boxes, frames, [warning] * bool(omitted_count))


def select_complete_frames(results: Results) -> tuple[pd.DataFrame, pd.DataFrame, int]:
    """Select the annotated frames in which each animal has a box of its own, empty frames included.

    Return their rows of `Batch.boxes`, their source, frame and time_s, and the count of the other frames.
    """
    corrections = results.corrections.table
    sources = corrections.loc[corrections["kind"] == ANNOTATE, "current_source"].dropna().unique()
    box_tables, frame_tables = [], []
    for batch in results.iter_batches(sources):
        box_tables.append(batch.boxes[batch.boxes["correction"] == CorrectionKind.ANNOTATE])
        frame_tables.append(batch.frames.loc[batch.frames["is_annotated"].astype(bool), _FRAME_COLUMNS])
    boxes, frames = (pd.concat(tables, ignore_index=True) for tables in (box_tables, frame_tables))
    box_keys, frame_keys = (pd.MultiIndex.from_frame(x[["source", "frame"]]) for x in (boxes, frames))
    omitted = box_keys[~mark_single_animal_boxes(boxes)].unique()
    return boxes[~box_keys.isin(omitted)], frames[~frame_keys.isin(omitted)], len(omitted)


def _build_annotations(
    results: Results, boxes: pd.DataFrame, frames: pd.DataFrame, warnings: list[str]
) -> Annotations:
    sources = results.sources[results.sources["source"].isin(frames["source"])]
    media = {media_file.source: media_file for media_file in get_media_files(sources)}
    with RunStore.open(results.run) as store:
        entries = store.read_entries()
    missing = [source for source in media if not _is_available(entries[source])]
    if len(missing) == len(media):
        raise InputError(results.run, f"its footage is no longer there, such as {media[missing[0]].path}")
    if missing:
        warnings.append(
            f"Left out {format_count(len(missing), 'file')} no longer there, such as {missing[0]}."
        )
    boxes, frames = (
        table[~table["source"].isin(missing)].reset_index(drop=True) for table in (boxes, frames)
    )
    frames["group"] = results.context.get_deployment_names(frames["source"])
    if frames["group"].nunique() == 1 and all(file.kind == "still" for file in media.values()):
        frames["group"] = frames["source"].map(get_recording_id)  # Otherwise nothing could be held out.

    # A taxon is mapped back to the model's label, so that "fish" and Teleostei do not become two classes.
    taxonomy = results.taxonomy
    labels = {taxon: taxon for taxon in boxes["taxon"].unique()}
    labels |= {taxonomy.get_taxon(label): label for label in results.context.model.labels} | {UNKNOWN: ""}
    boxes = boxes.assign(
        label=boxes["taxon"].map(labels),
        track_id=boxes["track_id"].astype("Int64"),
        annotation_id="",
        group=boxes["source"].map(dict(zip(frames["source"], frames["group"], strict=True))),
    )
    return Annotations(
        boxes=boxes[[*COLUMNS, "time_s"]],
        frames=frames,
        media={source: media[source] for source in frames["source"].unique()},
        notes=warnings,
        taxonomy=Taxonomy({label: taxonomy.get_lineage(label) for label in boxes["label"].unique()}),
    )


def _is_available(entry: SourceEntry) -> bool:
    try:
        return resolve_media_path(entry).exists()
    except InputError:
        return False
