"""Compiling a converted network with OpenVINO, and running it on an x86 CPU."""

import logging
import shutil
from collections import deque
from collections.abc import Callable, Collection, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from hashlib import sha256
from itertools import cycle, groupby
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from mfpipe.pipeline.backends import openvino_cache
from mfpipe.pipeline.backends.compute import Compute
from mfpipe.pipeline.base.errors import InputError

logger = logging.getLogger(__name__)

Shape = tuple[int, ...]

_MAX_PARALLEL_REQUESTS = 8  # Each request has its own working memory.
_PRECISION_HINTS = {"fp32": "f32", "bf16": "bf16", "fp16": "f16"}


class _DamagedEntryError(InputError):
    """A cache entry is damaged, or was evicted."""


class OpenVinoBackend:
    on_gpu = False

    def __init__(
        self, convert: Callable[[], Path], compute: Compute, common_shapes: Collection[Shape] = ()
    ) -> None:
        """`convert` returns the network's cache entry, which it creates if it is missing.

        A network with one input is compiled separately for each of `common_shapes`, which runs faster.
        """
        self._convert, self._compute, self._common_shapes = convert, compute, common_shapes
        self._entry_directory = convert()
        self._compiler = ThreadPoolExecutor(1)
        self._compilations: dict[tuple[Shape | None, bool], Future[list[Any]]] = {}

    def prepare(self) -> None:
        self._start_compilation(None, throughput_mode=False)

    def run(
        self, batches: Iterable[Sequence[NDArray]], throughput_mode: bool = False
    ) -> list[Sequence[NDArray]]:
        outputs: list[Sequence[NDArray]] = []
        for shape, shape_batches in groupby(batches, self._get_static_shape):
            requests = self._get_requests(shape, throughput_mode)
            for request in requests:  # An interrupted call may have left some running.
                request.wait()
            running: deque[Any] = deque()
            for batch, request in zip(shape_batches, cycle(requests)):
                if len(running) == len(requests):
                    outputs.append(_wait_for_outputs(running.popleft()))
                request.start_async(list(batch))
                running.append(request)
            outputs += map(_wait_for_outputs, running)
        return outputs

    def _get_requests(self, shape: Shape | None, throughput_mode: bool) -> list[Any]:
        try:
            return self._start_compilation(shape, throughput_mode).result()
        except _DamagedEntryError:
            if self._entry_directory.exists() and not openvino_cache.has_valid_checksum(
                self._entry_directory
            ):
                logger.warning(
                    "The cached model %s is damaged, and is converted again.", self._entry_directory
                )
                shutil.rmtree(self._entry_directory, ignore_errors=True)
            self._entry_directory = self._convert()
            self._compilations.clear()
            return self._start_compilation(shape, throughput_mode).result()

    def _start_compilation(self, shape: Shape | None, throughput_mode: bool) -> Future[list[Any]]:
        key = shape, throughput_mode
        if key not in self._compilations:
            arguments = self._entry_directory, self._compute, *key
            self._compilations[key] = self._compiler.submit(_create_requests, *arguments)
        return self._compilations[key]

    def _get_static_shape(self, batch: Sequence[NDArray]) -> Shape | None:
        return batch[0].shape if batch[0].shape in self._common_shapes else None


def get_default_precision() -> str:
    """The precision that OpenVINO selects on this CPU: bf16 if it has the instructions, else fp32."""
    import openvino

    hint = openvino.Core().get_property("CPU", "INFERENCE_PRECISION_HINT").to_string()
    return next(precision for precision, name in _PRECISION_HINTS.items() if name == hint)


def _create_requests(
    entry_directory: Path, compute: Compute, shape: Shape | None, throughput_mode: bool
) -> list[Any]:
    """Compile the network, and return its inference requests."""
    import openvino

    hints = {
        "INFERENCE_PRECISION_HINT": _PRECISION_HINTS.get(compute.precision),
        "INFERENCE_NUM_THREADS": compute.threads,
        "PERFORMANCE_HINT": "THROUGHPUT" if throughput_mode else "LATENCY",
        "PERFORMANCE_HINT_NUM_REQUESTS": _MAX_PARALLEL_REQUESTS,
    }
    # Pinned threads would compete with the decoder's threads, and with other workers.
    options = {"ENABLE_CPU_PINNING": False} | {key: value for key, value in hints.items() if value}
    core = openvino.Core()
    if shape:
        compiled = _compile_for_shape(core, entry_directory, shape, options)
    else:
        compiled = core.compile_model(_get_verified_model_path(entry_directory), "CPU", options)
    stream_count = compiled.get_property("OPTIMAL_NUMBER_OF_INFER_REQUESTS")
    # With two requests per stream, a core is not idle while Python fetches a result.
    return [compiled.create_infer_request() for _ in range(2 * stream_count)]


def _compile_for_shape(core: Any, entry_directory: Path, shape: Shape, options: dict[str, Any]) -> Any:
    """The result is cached for each CPU model. OpenVINO's own cache does not write atomically."""
    cpu = [core.get_property("CPU", name) for name in ("FULL_DEVICE_NAME", "OPTIMIZATION_CAPABILITIES")]
    key = repr([cpu, cv2.getCPUFeaturesLine(), shape, options])
    blob_path = entry_directory / f"{sha256(key.encode()).hexdigest()[:16]}.blob"
    if blob := openvino_cache.read_blob(blob_path):
        with suppress(RuntimeError):  # A blob that OpenVINO rejects is compiled again.
            return core.import_model(blob, "CPU", options)
    model = core.read_model(_get_verified_model_path(entry_directory))
    model.reshape(list(shape))
    compiled = core.compile_model(model, "CPU", options)
    openvino_cache.write_blob(blob_path, compiled.export_model().getbuffer())
    return compiled


def _get_verified_model_path(entry_directory: Path) -> Path:
    if not openvino_cache.has_valid_checksum(entry_directory):
        raise _DamagedEntryError(entry_directory, "is a damaged cache entry; delete it")
    return entry_directory / openvino_cache.MODEL_FILE


def _wait_for_outputs(request: Any) -> list[NDArray]:
    request.wait()
    return [tensor.data.astype(np.float32) for tensor in request.output_tensors]
