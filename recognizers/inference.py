"""A trained MATANet or TSVT behind the Recognizer protocol."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors.numpy import load_file

from mfpipe.pipeline.backends.compute import Compute
from mfpipe.pipeline.backends.execution import Backend, TorchBackend, create_backend
from mfpipe.pipeline.base.errors import InputError
from mfpipe.pipeline.base.records import Image, Recognition
from mfpipe.pipeline.media.prefetch import prefetch
from mfpipe.pipeline.models.manifest import load_manifest
from mfpipe.pipeline.models.registry import compute_network_key, loads_in_int8
from mfpipe.recognizers.calibration import PROTOTYPES, compute_novelty, compute_probabilities
from mfpipe.recognizers.views import CPU_BATCH_PIXELS, Views

if TYPE_CHECKING:
    import supervision as sv
    from torch import nn

ImageBoxes = tuple[Image, NDArray]

_GPU_BATCH_PIXELS = 256 * 256 * 256
_MIN_SPLIT_BOX_COUNT = 16
_GPU_EXTRACTION_THREADS = min(8, os.cpu_count() or 1)


class ViewRecognizer:
    def __init__(
        self,
        model_directory: Path,
        build_network: Callable[[bool], nn.Module],
        compute: Compute,
        is_convertible: bool,
    ) -> None:
        """`build_network` takes whether to build the int8 form."""
        manifest = load_manifest(model_directory, "recognizer")
        self.info = manifest.build_model_info(model_directory)
        self.views = Views(**manifest.settings["views"])
        self._temperature = manifest.temperature
        try:
            self._prototypes = load_file(model_directory / PROTOTYPES)["prototypes"].astype(np.float32)
        except SafetensorError as error:
            raise InputError(model_directory / PROTOTYPES, f"is damaged ({error})") from None
        self._backend: Backend
        if is_convertible:
            is_int8 = loads_in_int8(model_directory, manifest, compute)
            blank = (np.zeros((32, 32, 3), np.uint8), np.array([[4, 4, 20, 20]] * 3, np.float32))
            key = compute_network_key(model_directory, manifest, is_int8)
            example = self.views.extract_batch([blank, blank])
            self._backend = create_backend(partial(build_network, is_int8), key, example, (0,), compute)
        else:
            self._backend = TorchBackend(build_network(False), compute)
        self.on_gpu = self._backend.on_gpu
        self._backend.prepare()  # Compiles while the detector runs.

    def recognize(self, frames: Sequence[tuple[Image, sv.Detections]]) -> Recognition:
        image_boxes = [(image, detections.xyxy) for image, detections in frames if len(detections)]
        if image_boxes:
            logits, embeddings = score_boxes(self._backend, self.views, image_boxes)
        else:
            logits, embeddings = np.empty((0, len(self.info.labels)), np.float32), self._prototypes[:0]
        scores = compute_probabilities(logits, self._temperature)
        return Recognition(scores, embeddings, compute_novelty(embeddings, self._prototypes))


def score_boxes(backend: Backend, views: Views, frames: Iterable[ImageBoxes]) -> tuple[NDArray, NDArray]:
    """The logits and the embedding of every box."""
    batches = group_into_batches(frames, views, _GPU_BATCH_PIXELS if backend.on_gpu else CPU_BATCH_PIXELS)
    # One thread cannot extract views as fast as a GPU uses them.
    arrays = (
        views.extract_batch(batch, _GPU_EXTRACTION_THREADS if backend.on_gpu else 1) for batch in batches
    )
    with closing(prefetch(arrays, depth=2) if backend.on_gpu else arrays) as inputs:
        outputs = backend.run(inputs)
    logits, embeddings = (np.concatenate(parts) for parts in zip(*outputs, strict=True))
    return logits, embeddings


def group_into_batches(frames: Iterable[ImageBoxes], views: Views, pixels: int) -> Iterator[list[ImageBoxes]]:
    """A frame's boxes stay together, so that its shared view is encoded once, unless they are very many."""
    size = max(1, pixels // (views.size**2 * (1 + views.context_count)))
    chunk_size = max(size, _MIN_SPLIT_BOX_COUNT) if views.shares_frame else size
    batch: list[ImageBoxes] = []
    count = 0
    for image, boxes in frames:
        for start in range(0, len(boxes), chunk_size):
            chunk = boxes[start : start + chunk_size]
            if batch and count + len(chunk) > size:
                yield batch
                batch, count = [], 0
            batch.append((image, chunk))
            count += len(chunk)
    if batch:
        yield batch
