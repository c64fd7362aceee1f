"""Images for training: a YOLO data set, and crops in one directory for each class."""

from pathlib import Path

import numpy as np
import pandas as pd

from mfpipe.pipeline.base.errors import UsageError
from mfpipe.pipeline.base.records import BOX_COLUMNS
from mfpipe.pipeline.base.text import format_count
from mfpipe.pipeline.exports.file_names import deduplicate_file_names, sanitize_file_name
from mfpipe.pipeline.exports.frame_images import ExportFrameLoader, save_jpeg
from mfpipe.pipeline.exports.single_boxes import describe_omitted_animals, select_single_boxes
from mfpipe.pipeline.exports.yolo_dataset import write_yolo_config, write_yolo_sample
from mfpipe.pipeline.results.records import Results
from mfpipe.pipeline.results.tables import append_table
from mfpipe.pipeline.results.verified import select_complete_frames
from mfpipe.pipeline.store.corrections import NOT_AN_ANIMAL

_VALIDATION_INTERVAL = 5


def write_yolo(results: Results, directory: Path) -> list[str]:
    """Write the annotated frames that have a box for each animal, or else a draft from the predictions.

    The split is by deployment, since neighbouring frames are similar.
    """
    boxes, frames, omitted_count = select_complete_frames(results)
    boxes = boxes[boxes["taxon"] != NOT_AN_ANIMAL]
    if boxes.empty:
        return _write_predicted_frames(results, directory)
    taxa = pd.Index(sorted(boxes["taxon"].unique()))
    frames = frames.assign(deployment=results.context.get_deployment_names(frames["source"]))
    validation_deployments = _select_validation_deployments(frames["deployment"])
    table = frames.merge(boxes[["source", "frame", "taxon", *BOX_COLUMNS]], how="left")
    loader = ExportFrameLoader(results, frames["source"].unique().tolist())
    _write_yolo_frames(directory, loader, table, taxa, validation_deployments)
    warnings = [
        f"Wrote the {format_count(len(frames), 'annotated frame')}, and no frame that was not reviewed."
    ]
    if omitted_count:
        warnings += describe_omitted_animals(results)
    return warnings + _write_yolo_config(directory, taxa, validation_deployments)


def _write_predicted_frames(results: Results, directory: Path) -> list[str]:
    taxa, loader = pd.Index(_get_class_names(results)), ExportFrameLoader(results)
    tracks = results.track_table
    validation_deployments = _select_validation_deployments(
        tracks.loc[tracks["excluded"].isna(), "deployment"]
    )
    for batch in results.iter_batches():
        boxes = select_single_boxes(batch, omit_frames=True)
        _write_yolo_frames(directory, loader, boxes, taxa, validation_deployments)
    warning = (
        "The run has no frame annotation with boxes, so these are the model's own predictions. They are "
        "not fit for training, where a missed animal would be background. Complete them in a labelling "
        "tool, or annotate frames with `mfpipe review`."
    )
    return [
        warning,
        *describe_omitted_animals(results),
        *_write_yolo_config(directory, taxa, validation_deployments),
    ]


def _select_validation_deployments(deployments: pd.Series) -> set[str]:
    return set(sorted(deployments.unique())[1::_VALIDATION_INTERVAL])


def _write_yolo_frames(
    directory: Path,
    loader: ExportFrameLoader,
    table: pd.DataFrame,
    taxa: pd.Index,
    validation_deployments: set[str],
) -> None:
    """`table` has a row for each box, and a row without a taxon for an empty frame."""
    for image, name, rows in loader.iter_frames(table):
        split = "val" if rows["deployment"].iat[0] in validation_deployments else "train"
        boxes = rows.dropna(subset="taxon")
        write_yolo_sample(
            directory, split, name, image, boxes[BOX_COLUMNS].to_numpy(), taxa.get_indexer(boxes["taxon"])
        )


def _write_yolo_config(directory: Path, taxa: pd.Index, validation_deployments: set[str]) -> list[str]:
    write_yolo_config(directory, taxa.tolist(), "val" if validation_deployments else "train")
    warning = "With one deployment there is no validation split: val is the training set."
    return [] if validation_deployments else [warning]


def write_crops(results: Results, directory: Path, every_box: bool = False) -> list[str]:
    """Write the best box of each track, or every box, into a directory for each taxon."""
    taxa, loader = _get_class_names(results), ExportFrameLoader(results)
    class_directories = deduplicate_file_names({taxon: sanitize_file_name(taxon) for taxon in taxa})
    best_frames, row_offset = results.tables.tracks["best_frame"].to_numpy(), 0
    for batch in results.iter_batches():
        boxes = select_single_boxes(batch)
        boxes = boxes.set_axis(boxes.index + row_offset)
        row_offset += len(batch.box_table)
        if not every_box:
            order = np.argsort(boxes["frame"].to_numpy() != best_frames[boxes["track"]], kind="stable")
            boxes = boxes.iloc[order].drop_duplicates(["track", "taxon"]).sort_index()
        files = {}
        for image, name, frame_boxes in loader.iter_frames(boxes):
            size = np.array(image.shape[1::-1])
            for row, taxon, *box in frame_boxes[["taxon", *BOX_COLUMNS]].itertuples():
                left, top = corner = np.clip(np.floor(box[:2]), 0, size - 1).astype(int)
                right, bottom = np.clip(np.ceil(box[2:]), corner + 1, size).astype(int)
                files[row] = f"{class_directories[taxon]}/{name.rpartition('/')[2]}_{row}.jpg"
                save_jpeg(image[top:bottom, left:right], directory / files[row])
        index = boxes.assign(file=boxes.index.map(files), group=boxes["deployment"])
        columns = ["file", "group", "source", "frame", "track_id", "taxon", "verified"]
        append_table(index[columns], directory / "index.csv")
    return describe_omitted_animals(results)


def _get_class_names(results: Results) -> list[str]:
    if not results.detection_count:
        raise UsageError("No box of this run counts, so there are no images to export.")
    return sorted(results.named_taxa)
