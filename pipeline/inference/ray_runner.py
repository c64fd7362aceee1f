"""Distributing files over Ray workers. They return boxes and scores; only this process writes the store."""

import math
import time
from collections import Counter, deque
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from mfpipe.pipeline.base.errors import MfpipeError, UsageError
from mfpipe.pipeline.inference.batching import create_batches
from mfpipe.pipeline.inference.checkpoint_writer import CheckpointWriter
from mfpipe.pipeline.inference.jobs import Job, Update
from mfpipe.pipeline.inference.runner import LocalRunner, ModelComputes, ModelInfos, ModelSelection
from mfpipe.pipeline.media.discovery import MediaFile
from mfpipe.pipeline.store.records import RunSettings, SourceOutcome

_MAX_ATTEMPTS = 3
_STILLS_PER_TASK = 256
_REPORT_INTERVAL_S = 0.5


class _WorkerActor:
    """Runs in a process of its own."""

    def load_models(self, selection: ModelSelection) -> tuple[ModelInfos, ModelComputes]:
        self._runner = LocalRunner(selection)
        return self._runner.get_model_infos(), self._runner.get_model_computes()

    def start_jobs(self, jobs: list[Job], settings: RunSettings) -> list[Update]:
        self._updates = self._runner.process_jobs([jobs], settings)
        return self.collect_updates()

    def collect_updates(self) -> list[Update]:
        updates, deadline = [], time.monotonic() + _REPORT_INTERVAL_S
        for update in self._updates:
            updates.append(update)
            if time.monotonic() > deadline:
                break
        return updates


@dataclass
class _WorkerState:
    actor: Any
    is_loaded: bool = False
    unfinished: dict[str, MediaFile] = field(default_factory=dict)


class RayRunner:
    def __init__(self, ray: Any, selection: ModelSelection) -> None:
        """One worker for each GPU; without GPUs, one for every few cores."""
        if selection.compute.device.startswith("cuda:"):
            raise UsageError("Ray gives each worker its GPU: use --device cuda, and CUDA_VISIBLE_DEVICES.")
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
        gpu_nodes = [
            node for node in nodes if node.get("GPU") and selection.compute.device in ("auto", "cuda")
        ]
        if gpu_nodes:
            threads = selection.compute.threads or max(min(int(n["CPU"] // n["GPU"]) for n in gpu_nodes), 1)
            self.worker_count = sum(int(min(node["GPU"], node["CPU"] // threads)) for node in gpu_nodes)
        else:
            min_core_count = int(min((node["CPU"] for node in nodes), default=0))
            threads = selection.compute.threads or min(max(min_core_count // 2, 1), 4)
            self.worker_count = sum(int(node["CPU"] // threads) for node in nodes)
        if not self.worker_count:
            raise UsageError(f"No machine of the Ray cluster has the {threads} cores that a worker needs.")
        self._ray = ray
        self._selection = ModelSelection(
            _resolve_spec(selection.detector),
            _resolve_spec(selection.recognizer),
            replace(selection.compute, threads=threads),
        )
        self._actor_class = ray.remote(num_cpus=threads, num_gpus=1 if gpu_nodes else 0)(_WorkerActor)
        self._calls: dict[Any, _WorkerState] = {}
        self._failed_load_count = 0
        self._start_worker()
        # One loads first, so that a model is downloaded and compiled once.
        while (loaded := self._get_result(call := next(iter(self._calls)))) is None:
            self._replace_worker(self._calls.pop(call))
        self._infos: ModelInfos = loaded[0]
        self._computes: ModelComputes = loaded[1]

    def get_model_infos(self) -> ModelInfos:
        return self._infos

    def get_model_computes(self) -> ModelComputes:
        return self._computes

    def process_files(
        self, files: Sequence[MediaFile], writer: CheckpointWriter, settings: RunSettings
    ) -> Generator[Update]:
        stills_per_task = min(math.ceil(len(files) / (4 * self.worker_count)), _STILLS_PER_TASK)
        tasks = deque(create_batches(files, lambda file: 1 / stills_per_task if file.kind == "still" else 1))
        for _ in range(min(self.worker_count, len(tasks)) - 1):
            self._start_worker()
        idle_workers: list[_WorkerState] = []
        crash_counts: Counter[str] = Counter()
        try:
            while tasks or any(worker.unfinished for worker in self._calls.values()):
                while tasks and idle_workers:
                    worker, task = idle_workers.pop(), tasks.popleft()
                    worker.unfinished = {file.source: file for file in task}
                    self._calls[
                        worker.actor.start_jobs.remote([writer.create_job(file) for file in task], settings)
                    ] = worker
                (call,), _ = self._ray.wait(list(self._calls))
                worker, result = self._calls.pop(call), self._get_result(call)
                if result is None:
                    writer.write_checkpoint()  # The next worker resumes from the stored segments.
                    yield from _requeue_files(worker, tasks, crash_counts)
                    self._replace_worker(worker)
                    continue
                if worker.is_loaded:
                    for update in result:
                        crash_counts.pop(update.source, None)
                        if update.outcome:
                            del worker.unfinished[update.source]
                elif result[0] == self._infos:
                    self._computes |= result[1]
                else:
                    raise MfpipeError("The Ray workers have different models; give every machine the same.")
                updates, worker.is_loaded, self._failed_load_count = (
                    result if worker.is_loaded else [],
                    True,
                    0,
                )
                if worker.unfinished:
                    self._calls[worker.actor.collect_updates.remote()] = worker
                else:
                    idle_workers.append(worker)
                yield from updates
        finally:
            for worker in [*idle_workers, *self._calls.values()]:
                self._ray.kill(worker.actor)

    def _start_worker(self) -> None:
        actor = self._actor_class.remote()
        self._calls[actor.load_models.remote(self._selection)] = _WorkerState(actor)

    def _replace_worker(self, worker: _WorkerState) -> None:
        self._ray.kill(worker.actor)
        self._failed_load_count += not worker.is_loaded
        if self._failed_load_count >= _MAX_ATTEMPTS * self.worker_count:
            raise MfpipeError(
                "Ray workers keep crashing at startup. Install mfpipe on every machine; if they are short of "
                "memory, a higher --threads gives fewer workers."
            )
        self._start_worker()

    def _get_result(self, call: Any) -> Any:
        """Return None if the worker crashed."""
        try:
            return self._ray.get(call)
        except self._ray.exceptions.RayTaskError as error:
            if isinstance(error.cause, MfpipeError):
                raise error.cause from None
            raise
        except self._ray.exceptions.RayError:
            return None


def _requeue_files(
    worker: _WorkerState, tasks: deque[list[MediaFile]], crash_counts: Counter[str]
) -> Iterator[Update]:
    """Queue a crashed worker's files separately, so that a file that crashes workers fails alone."""
    for source, file in worker.unfinished.items():
        crash_counts[source] += 1
        if crash_counts[source] < _MAX_ATTEMPTS:
            tasks.appendleft([file])
        else:
            message = f"{_MAX_ATTEMPTS} workers in a row crashed on this file, perhaps for lack of memory"
            yield Update(source, outcome=SourceOutcome("failed", message=message))


def _resolve_spec(spec: Any) -> Any:
    """Make a path absolute, because workers have their own working directories."""
    is_path = isinstance(spec, str | Path) and spec != "starter" and Path(spec).exists()
    return Path(spec).resolve() if is_path else spec
