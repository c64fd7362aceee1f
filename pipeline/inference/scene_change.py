"""The parts of adaptive sampling that need no model: what has changed in a video, judged by thumbnails."""

from collections.abc import Iterable, Iterator, Sequence

import cv2
import numpy as np
from numpy.typing import NDArray

from mfpipe.pipeline.base.records import Frame, Image
from mfpipe.pipeline.media.sampling import MAX_CHANGING_INTERVAL_S, MAX_STATIC_INTERVAL_S

_THUMBNAIL_WIDTH = 320
_MAX_NOISE_LEVELS = 12
_FOREGROUND_SIZE = (160, 96)
_BOX_MARGIN = 1.0
"""A box is widened by this multiple of its longer side, to cover its animal between two frames."""


def drop_static_frames(frames: Iterable[Frame], last_base: Frame | None) -> Iterator[tuple[Frame, bool]]:
    """Yield the frames that are kept, and for each whether it is a base frame, which is always processed.

    A frame is dropped if it and all frames since the last base frame look like that one. The first and the
    last frame are base frames. `last_base` precedes `frames`, and is None at the start of a video.
    """
    frames = iter(frames)
    if last_base is None:
        if (last_base := next(frames, None)) is None:
            return
        yield last_base, True
    previous, reference, is_changing = last_base, _create_thumbnail(last_base.image), False
    deadline_s = last_base.time_s + MAX_STATIC_INTERVAL_S
    for frame in frames:
        # Only the time of the next frame shows whether `previous` is the last one before the deadline.
        if previous is not last_base and frame.time_s > deadline_s:
            yield previous, True
            last_base, reference, is_changing = previous, _create_thumbnail(previous.image), False
            deadline_s = last_base.time_s + MAX_STATIC_INTERVAL_S
        elif is_changing:
            yield previous, False
        if not is_changing and _has_changed(reference, _create_thumbnail(frame.image)):
            is_changing, deadline_s = True, min(deadline_s, previous.time_s + MAX_CHANGING_INTERVAL_S)
        previous = frame
    if previous is not last_base:
        yield previous, True


def compute_foreground(images: Sequence[Image]) -> NDArray[np.uint8]:
    """Return a map for each image, of its difference from their median beyond what is usual at that pixel."""
    size = tuple(4 * side for side in _FOREGROUND_SIZE)
    thumbnails = [cv2.pyrDown(cv2.pyrDown(cv2.resize(image, size))) for image in images]
    background = _compute_median(thumbnails)
    differences = [np.maximum.reduce(cv2.split(cv2.absdiff(image, background))) for image in thumbnails]
    usual = cv2.dilate(_compute_median(differences), np.ones((3, 3), np.uint8))
    return np.array([cv2.addWeighted(difference, 1, usual, -3, 0) for difference in differences])


def measure_unexplained_change(foreground: NDArray[np.uint8], xyxy: NDArray) -> NDArray[np.uint8]:
    """Return the highest level of each map away from the boxes `xyxy`, which are fractions of the image."""
    corners = xyxy * np.tile(_FOREGROUND_SIZE, 2)
    margins = 2 + _BOX_MARGIN * (corners[:, 2:] - corners[:, :2]).max(axis=1, keepdims=True)
    is_unexplained = np.ones(foreground.shape[1:], bool)
    for x1, y1, x2, y2 in (corners + margins * (-1, -1, 1, 1)).clip(min=0).round().astype(int):
        is_unexplained[y1:y2, x1:x2] = False
    return (foreground * is_unexplained).max(axis=(1, 2))


def _compute_median(images: Sequence[NDArray]) -> NDArray:
    return np.partition(images, len(images) // 2, axis=0)[len(images) // 2]


def _create_thumbnail(image: Image) -> Image:
    """Return a smoothed colour thumbnail, in which the smallest detectable animal still covers a pixel."""
    height = max(1, round(_THUMBNAIL_WIDTH * min(image.shape[0] / image.shape[1], 2)))
    return cv2.pyrDown(cv2.resize(image, (2 * _THUMBNAIL_WIDTH, 2 * height), interpolation=cv2.INTER_LINEAR))


def _has_changed(reference: Image, thumbnail: Image) -> bool:
    return (
        reference.shape != thumbnail.shape or cv2.norm(reference, thumbnail, cv2.NORM_INF) > _MAX_NOISE_LEVELS
    )
