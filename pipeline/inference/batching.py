"""Calling a detector or a recognizer in batches of bounded size, and validating each result."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from mfpipe.pipeline.base.protocols import Detector, Recognizer
from mfpipe.pipeline.base.records import Frame, Recognition
from mfpipe.pipeline.inference.output_validation import (
    validate_consistent_shapes,
    validate_detections,
    validate_recognition,
)

if TYPE_CHECKING:
    import supervision as sv

MAX_BATCH_PIXELS = 32_000_000
MAX_DETECTOR_FRAMES = 32
MAX_RECOGNIZER_BOXES = 512


def create_batches[Item](
    items: Iterable[Item],
    get_fraction: Callable[[Item], float],
    can_end: Callable[[Item], bool] = lambda _: True,
) -> Iterator[list[Item]]:
    """Yield lists of consecutive items.

    A list ends at the first item with `can_end` at which `get_fraction` of its items adds up to 1.
    """
    batch: list[Item] = []
    total_fraction = 0.0
    for item in items:
        batch.append(item)
        total_fraction += get_fraction(item)
        if total_fraction >= 1 and can_end(item):
            yield batch
            batch, total_fraction = [], 0.0
    if batch:
        yield batch


def get_memory_fraction(frame: Frame) -> float:
    return frame.image.shape[0] * frame.image.shape[1] / MAX_BATCH_PIXELS


def is_any_on_gpu(*models: Detector | Recognizer | None) -> bool:
    return any(getattr(model, "on_gpu", False) for model in models)


def detect_frames(
    detector: Detector, frames: Iterable[Frame], conf: float
) -> Iterator[tuple[Frame, sv.Detections]]:
    for batch in create_batches(
        frames, lambda frame: max(1 / MAX_DETECTOR_FRAMES, get_memory_fraction(frame))
    ):
        output = detector.detect([frame.image for frame in batch], conf)
        yield from zip(batch, validate_detections(detector.info, output, len(batch)), strict=True)


def recognize_frames(recognizer: Recognizer, items: Iterable[tuple[Frame, sv.Detections]]) -> Recognition:
    """Return one row for each box of `items`, in their order."""
    batches = create_batches(
        (item for item in items if len(item[1])),
        lambda item: max(len(item[1]) / MAX_RECOGNIZER_BOXES, get_memory_fraction(item[0])),
    )
    parts = [
        validate_recognition(
            recognizer.info,
            recognizer.recognize([(frame.image, boxes) for frame, boxes in batch]),
            sum(len(boxes) for _, boxes in batch),
        )
        for batch in batches
    ]
    if not parts:
        return Recognition(np.empty((0, len(recognizer.info.labels)), np.float32))
    validate_consistent_shapes(recognizer.info, parts)
    return Recognition(
        np.concatenate([part.scores for part in parts]),
        _concatenate_optional([part.embeddings for part in parts]),
        _concatenate_optional([part.novelty for part in parts]),
    )


def select_recognition_rows(recognition: Recognition, rows: slice | NDArray) -> Recognition:
    scores, embeddings, novelty = recognition.scores, recognition.embeddings, recognition.novelty
    return Recognition(
        scores[rows],
        None if embeddings is None else embeddings[rows],
        None if novelty is None else novelty[rows],
    )


def _concatenate_optional(arrays: Sequence[NDArray | None]) -> NDArray | None:
    present = [array for array in arrays if array is not None]
    return np.concatenate(present) if present else None
