"""Loading a run's models and processing its files in this process."""

import os
from collections.abc import Generator, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

from mfpipe.pipeline.backends.compute import Compute
from mfpipe.pipeline.base.protocols import Detector, Recognizer
from mfpipe.pipeline.base.records import ModelInfo
from mfpipe.pipeline.inference.batching import is_any_on_gpu
from mfpipe.pipeline.inference.checkpoint_writer import CheckpointWriter
from mfpipe.pipeline.inference.jobs import Job, Update
from mfpipe.pipeline.inference.segment_processor import SegmentProcessor
from mfpipe.pipeline.media.discovery import MediaFile
from mfpipe.pipeline.models.registry import load_detector, load_recognizer, resolve_model_compute
from mfpipe.pipeline.store.records import RunSettings

STORAGE_THRESHOLD = 0.05
"""Detections from this confidence up to the run's threshold are stored without a track, for review."""
MAX_UNTRACKED_BOXES_PER_FRAME = 20
_THREADS_PER_FILE, _MAX_OPEN_FILES = 2, 8

ModelInfos = tuple[ModelInfo | None, ModelInfo | None]
"""The detector's and the recognizer's."""
ModelComputes = set[tuple[str, str, str]]
"""The role, resolved device and resolved precision of each loaded model; Ray workers may differ."""


@dataclass(frozen=True)
class ModelSelection:
    detector: str | Path | Detector | None
    recognizer: str | Path | Recognizer | None
    compute: Compute


class Runner(Protocol):
    def get_model_infos(self) -> ModelInfos: ...

    def get_model_computes(self) -> ModelComputes: ...

    def process_files(
        self, files: Sequence[MediaFile], writer: CheckpointWriter, settings: RunSettings
    ) -> Generator[Update]:
        """Yield each file's updates in order. The caller adds each to `writer` before the next."""


class LocalRunner:
    def __init__(self, selection: ModelSelection) -> None:
        compute = selection.compute
        self._detector = None if selection.detector is None else load_detector(selection.detector, compute)
        self._recognizer = (
            None if selection.recognizer is None else load_recognizer(selection.recognizer, compute)
        )
        self._threads = compute.threads or os.process_cpu_count() or 1

    def get_model_infos(self) -> ModelInfos:
        detector, recognizer = self._detector, self._recognizer
        return detector.info if detector else None, recognizer.info if recognizer else None

    def get_model_computes(self) -> ModelComputes:
        models = {"detector": self._detector, "recognizer": self._recognizer}
        computes = {role: resolve_model_compute(model) for role, model in models.items() if model}
        return {(role, compute.device, compute.precision) for role, compute in computes.items() if compute}

    def process_files(
        self, files: Sequence[MediaFile], writer: CheckpointWriter, settings: RunSettings
    ) -> Generator[Update]:
        # A CPU's cores are busy with the models. Beside a GPU, one file's decoder cannot use them all.
        on_gpu = is_any_on_gpu(self._detector, self._recognizer)
        queue_count = max(1, min(self._threads // _THREADS_PER_FILE, _MAX_OPEN_FILES, len(files)) * on_gpu)
        queues = [map(writer.create_job, files[index::queue_count]) for index in range(queue_count)]
        return self.process_jobs(queues, settings)

    def process_jobs(self, job_queues: Sequence[Iterable[Job]], settings: RunSettings) -> Generator[Update]:
        recognizers = [self._recognizer] if self._recognizer else []
        processor = SegmentProcessor(
            self._detector,
            recognizers,
            replace(settings, conf=min(settings.conf, STORAGE_THRESHOLD)),
            self._threads,
            tracking_threshold=settings.conf,
            max_untracked_count=MAX_UNTRACKED_BOXES_PER_FRAME,
        )
        return processor.process_jobs(*job_queues)
