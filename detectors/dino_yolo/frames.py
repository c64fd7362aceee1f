"""The training frames, downscaled into one memory-mapped file, with their targets."""

import math
from enum import IntEnum
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mfpipe.detectors.dino_yolo.settings import DinoYoloSettings
from mfpipe.detectors.inference import resize_image
from mfpipe.pipeline.base.records import BOX_COLUMNS, Image
from mfpipe.pipeline.store.corrections import NOT_AN_ANIMAL
from mfpipe.pipeline.training.job import TrainingJob
from mfpipe.pipeline.training.reading import FrameReader

NO_CLASS = -1
CLASS_COLUMN, KIND_COLUMN = 4, 5
_MAX_STORED_SCALE = 1.35


class TargetKind(IntEnum):
    IGNORED = 0
    """Neither an animal nor background."""
    PSEUDO_LABELLED = 1
    ANNOTATED = 2


class TrainingFrame(NamedTuple):
    image: Image
    targets: NDArray[np.float32]
    """Rows of x1, y1, x2, y2 in pixels of `image`, class index and TargetKind."""
    background_weight: float


def load_training_frames(
    job: TrainingJob, settings: DinoYoloSettings, frames: pd.DataFrame, pseudo_labels: pd.DataFrame
) -> tuple[list[TrainingFrame], pd.DataFrame]:
    """The frames that can be decoded, and their rows of `frames` in the same order."""
    annotations = job.data.boxes[job.data.boxes["label"] != NOT_AN_ANIMAL]
    pseudo_kinds = np.where(pseudo_labels["is_accepted"], TargetKind.PSEUDO_LABELLED, TargetKind.IGNORED)
    boxes = pd.concat(
        [annotations.assign(kind=TargetKind.ANNOTATED), pseudo_labels.assign(kind=pseudo_kinds)]
    )
    boxes["class_index"] = pd.Index(job.labels).get_indexer(boxes["label"])
    targets = boxes[[*BOX_COLUMNS, "class_index", "kind"]].to_numpy(np.float32)
    rows_by_frame = boxes.groupby(["source", "frame"]).indices
    partial_sources = {
        source
        for source, dataset in frames[["source", "dataset"]].to_numpy()
        if job.complete_for[dataset] is not None
    }
    input_size = settings.training_image_size or settings.image_size
    max_pixels = math.ceil(0.75 * (input_size * _MAX_STORED_SCALE) ** 2)
    storage = np.memmap(job.work / "frames", np.uint8, "w+", shape=(len(frames), max_pixels, 3))
    loaded, keys = [], []
    for index, (source, frame_index, image) in enumerate(FrameReader(job, frames, "Reading frames")):
        size, key = np.array(image.shape[1::-1]), (source, frame_index)
        width, height = np.maximum(size * min(1, math.sqrt(max_pixels / size.prod())), 1).astype(int)
        stored = np.asarray(storage[index, : width * height]).reshape(height, width, 3)
        stored[:] = resize_image(image, width, height)
        frame_targets = targets[rows_by_frame.get(key, [])]
        frame_targets[:, :4] *= np.tile([width, height] / size, 2)
        background_weight = settings.partial_background_weight if source in partial_sources else 1.0
        loaded.append(TrainingFrame(stored, frame_targets, background_weight))
        keys.append(key)
    return loaded, pd.DataFrame(keys, columns=["source", "frame"]).merge(frames)


def compute_sampling_weights(frames: pd.DataFrame) -> NDArray:
    """A data set counts by the square root of its frame count, and so does a recording within its set."""
    weights = frames.groupby(["dataset", "group"])["frame"].transform("size") ** -0.5
    by_dataset = weights.groupby(frames["dataset"])
    weights *= by_dataset.transform("size") ** 0.5 / by_dataset.transform("sum")
    return (weights / weights.sum()).to_numpy()
