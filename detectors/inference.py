"""A dense detection network behind the Detector protocol: preprocessing, batching and box selection."""

import os
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import batched
from typing import TYPE_CHECKING

import cv2
import numpy as np
from numpy.typing import NDArray

from mfpipe.pipeline.backends.execution import Backend
from mfpipe.pipeline.base.geometry import clip_boxes, compute_areas
from mfpipe.pipeline.base.records import Image, ModelInfo

if TYPE_CHECKING:
    import supervision as sv

Preprocessor = Callable[[Image], tuple[Image, NDArray]]
"""Returns a network's input, and the x and y factors that map its pixels back to the image's."""

_MAX_BLACK_LEVEL = 3
_MIN_NON_BLACK_FRACTION = 0.05  # A network may detect an animal in a black frame with a timestamp overlay.
_GPU_BATCH_SIZE = 32
_GPU_RESIZING_THREADS = min(8, os.cpu_count() or 1)
_MIN_PARALLEL_BATCHES = min(4, os.cpu_count() or 1)
_MAX_PARALLEL_INPUT_BYTES = 640 * 640 * 3  # A larger input saturates the cores, and takes much memory.


class DenseDetector:
    """`backend` returns, for each anchor, a box in input pixels, a confidence and a class index."""

    def __init__(self, info: ModelInfo, backend: Backend, preprocess: Preprocessor, nms_iou: float) -> None:
        self.info, self.on_gpu = info, backend.on_gpu
        self._backend, self._preprocess, self._nms_iou = backend, preprocess, nms_iou

    def detect(self, images: Sequence[Image], conf: float) -> list[sv.Detections]:
        # One thread cannot resize frames as fast as a GPU uses them.
        with ThreadPoolExecutor(_GPU_RESIZING_THREADS) as pool:
            prepared = list((pool.map if self.on_gpu else map)(self._preprocess, images))
        indices_by_shape = defaultdict(list)
        for index, (resized, _) in enumerate(prepared):
            indices_by_shape[resized.shape].append(index)
        batch_size = _GPU_BATCH_SIZE if self.on_gpu else 1
        batches = [
            batch
            for indices in indices_by_shape.values()
            for batch in batched(indices, batch_size, strict=False)
        ]
        inputs = ([np.stack([prepared[index][0] for index in batch])] for batch in batches)
        are_small = all(resized.size <= _MAX_PARALLEL_INPUT_BYTES for resized, _ in prepared)
        outputs = self._backend.run(
            inputs, throughput_mode=are_small and len(batches) >= _MIN_PARALLEL_BATCHES
        )
        detections = {
            index: self._select_boxes([part[row] for part in output], *prepared[index], images[index], conf)
            for batch, output in zip(batches, outputs, strict=True)
            for row, index in enumerate(batch)
        }
        return [detections[index] for index in range(len(images))]

    def _select_boxes(
        self, anchors: list[NDArray], resized: Image, factors: NDArray, image: Image, min_confidence: float
    ) -> sv.Detections:
        """Class-agnostic NMS, since one animal must be one box. The box count has no limit."""
        import supervision as sv

        boxes, confidence, class_indices = anchors
        rows = np.flatnonzero(confidence >= min_confidence)
        boxes = clip_boxes(boxes[rows] * np.tile(factors, 2).astype(np.float32), *image.shape[1::-1])
        is_valid = (compute_areas(boxes) >= 1) & (boxes[:, 2] > boxes[:, 0])
        rows, boxes = rows[is_valid], boxes[is_valid]
        non_black = _compute_non_black_fractions(resized, boxes / np.tile(factors, 2))
        rows, boxes = rows[non_black >= _MIN_NON_BLACK_FRACTION], boxes[non_black >= _MIN_NON_BLACK_FRACTION]
        xywh = np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]]).astype(float)
        kept = np.asarray(cv2.dnn.NMSBoxes(xywh, confidence[rows], 0, self._nms_iou), int)
        return sv.Detections(
            boxes[kept], confidence=confidence[rows[kept]], class_id=class_indices[rows[kept]].astype(int)
        )


def _compute_non_black_fractions(image: Image, boxes: NDArray) -> NDArray:
    integral = cv2.integral((cv2.inRange(image, (0, 0, 0), (_MAX_BLACK_LEVEL,) * 3) == 0).view(np.uint8))
    regions = clip_boxes(np.hstack([np.floor(boxes[:, :2]), np.ceil(boxes[:, 2:])]), *image.shape[1::-1])
    x1, y1, x2, y2 = regions.astype(int).T
    pixel_counts = integral[y2, x2] - integral[y1, x2] - integral[y2, x1] + integral[y1, x1]
    return pixel_counts / compute_areas(regions).clip(min=1)


def resize_image(image: Image, width: int, height: int) -> Image:
    """Halving first avoids aliasing, at a fraction of the cost of area averaging by a non-integer factor."""
    while image.shape[1] >= 2 * width and image.shape[0] >= 2 * height:
        image = cv2.resize(image, (image.shape[1] // 2, image.shape[0] // 2), interpolation=cv2.INTER_LINEAR)
    return cv2.resize(image, (width, height), interpolation=cv2.INTER_LINEAR)
