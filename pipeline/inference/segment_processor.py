"""From jobs to segments: detect, track, sample boxes, recognize. Runs, Ray workers and `eval` all use it."""

import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import supervision as sv
from numpy.typing import NDArray

from mfpipe.pipeline.base.protocols import Detector, Recognizer
from mfpipe.pipeline.base.records import Frame, Recognition
from mfpipe.pipeline.inference.batching import (
    create_batches,
    get_memory_fraction,
    is_any_on_gpu,
    recognize_frames,
    select_recognition_rows,
)
from mfpipe.pipeline.inference.box_detection import BoxDetector
from mfpipe.pipeline.inference.box_sampling import sample_boxes
from mfpipe.pipeline.inference.decoding import WINDOW_FRAMES, Window, read_windows
from mfpipe.pipeline.inference.frame_selection import FrameSampler, WindowBoxes
from mfpipe.pipeline.inference.jobs import Job, Update
from mfpipe.pipeline.inference.output_validation import validate_consistent_shapes
from mfpipe.pipeline.media.prefetch import interleave_prefetched, prefetch
from mfpipe.pipeline.store.records import FRAME_ROW, NO_TRACK, RunSettings, Segment, SourceOutcome
from mfpipe.pipeline.tracking.tracker import Tracker

MAX_BOXES_PER_FRAME = 2000
_MAX_CPU_DECODING_THREADS, _MAX_GPU_DECODING_THREADS = 8, 16  # Each thread holds its own frames.
# A GPU call has a latency of tens of milliseconds at any size. On a CPU, small batches checkpoint more often.
_GPU_BATCH_FRAMES, _GPU_MEMORY_FACTOR = 256, 4

type BoxSelector = Callable[[str, NDArray], NDArray[np.intp]]
"""From a source and the BOX_ROW rows of one of its segments to the ascending indices to recognize."""


class _FileState:
    def __init__(self, job: Job, needs_recognition: bool, tracking_threshold: float) -> None:
        self.job, stored = job, job.stored_segments
        complete = [
            segment for segment in stored if segment.sampled_indices is not None or not needs_recognition
        ]
        self.last_complete_segment = complete[-1] if complete else None
        self.unrecognized_segments = deque(stored[len(complete) :])
        self.box_count = sum(len(segment.boxes) for segment in stored)
        self.track_lengths = Counter(
            id_ for segment in complete for id_ in segment.boxes["track_id"].tolist() if id_ != NO_TRACK
        )
        first_id = int(job.annotations.boxes["track_id"].max(initial=0)) + 1 if job.annotations else 1
        self.tracker = Tracker(state=stored[-1].tracker_state if stored else b"", first_id=first_id)
        self.sampler = FrameSampler(tracking_threshold, stored)
        self.has_failed = False


@dataclass(eq=False)
class _Task:
    """A window, with the results of the stages that it has passed."""

    file: _FileState
    window: Window
    segment: Segment | None = None
    outcome: SourceOutcome | None = None
    recognitions: list[Recognition] = field(default_factory=list)


class SegmentProcessor:
    def __init__(
        self,
        detector: Detector | None,
        recognizers: Sequence[Recognizer],
        settings: RunSettings,
        threads: int,
        *,
        tracking_threshold: float = 0.0,
        max_untracked_count: int | None = None,
        select_boxes: BoxSelector | None = None,
    ) -> None:
        """Without `detector`, the boxes are the jobs' annotations.

        `settings.conf` is the storage threshold. Detections below `tracking_threshold` keep NO_TRACK and do
        not affect the others; each frame stores the `max_untracked_count` most confident of them.
        `select_boxes` replaces the sampling of tracked boxes for recognition.
        """
        self._detector = (
            BoxDetector(detector, settings, tracking_threshold, max_untracked_count) if detector else None
        )
        self._is_detector_on_gpu = is_any_on_gpu(detector) and not settings.tile
        self._recognizers, self._settings = recognizers, settings
        self._tracking_threshold, self._select_boxes = tracking_threshold, select_boxes
        self._on_gpu = is_any_on_gpu(detector, *recognizers)
        self._threads = min(threads, _MAX_GPU_DECODING_THREADS if self._on_gpu else _MAX_CPU_DECODING_THREADS)
        self._timings_s: defaultdict[str, float] = defaultdict(float)
        self._first_recognitions: dict[int, Recognition] = {}

    def process_jobs(self, *job_queues: Iterable[Job]) -> Generator[Update]:
        """Yield each file's updates in order. The next batch is decoded while the models run.

        A batch may hold many small files. The queues are decoded in parallel, in a reproducible order.
        """
        decoders = [self._decode_jobs(jobs) for jobs in job_queues]
        with (
            closing(decoders[0] if len(decoders) == 1 else interleave_prefetched(decoders, 2)) as tasks,
            closing(prefetch(create_batches(tasks, self._get_batch_fraction), depth=1)) as batches,
        ):
            while True:
                with self._measure_time("waiting_for_frames"):
                    batch = next(batches, None)
                if batch is None:
                    return
                updates = self._process_batch(batch)
                del batch  # Free its images before the next batch is requested.
                yield from updates

    def _get_batch_fraction(self, task: _Task) -> float:
        frames = task.window.frames
        frame_count, memory_fraction = max(len(frames), 1 / 16), sum(map(get_memory_fraction, frames))
        if self._on_gpu:
            return max(frame_count / _GPU_BATCH_FRAMES, memory_fraction / _GPU_MEMORY_FACTOR)
        return max(frame_count / WINDOW_FRAMES, memory_fraction)

    def _decode_jobs(self, jobs: Iterable[Job]) -> Generator[_Task]:
        for job in jobs:
            file = _FileState(job, bool(self._recognizers), self._tracking_threshold)
            unrecognized = file.unrecognized_segments
            for window in read_windows(job, file.last_complete_segment, self._settings, self._threads):
                if file.has_failed:
                    break
                stored = unrecognized.popleft() if unrecognized and window.frames else None
                if stored and not window.can_contain(stored.frames["frame"].tolist()):
                    message = "it decodes to other frames than when its boxes were stored; use a new --out"
                    yield _Task(file, Window(), outcome=SourceOutcome("failed", message=message))
                    break
                yield _Task(file, window, stored, window.outcome)

    def _process_batch(self, batch: list[_Task]) -> list[Update]:
        new_tasks = [t for t in batch if t.window.frames and not t.segment and not t.file.has_failed]
        with self._measure_time("detect"):
            boxes_by_task = self._find_boxes(new_tasks)
        tasks = []
        with self._measure_time("track"):
            for task in batch:
                if not task.file.has_failed:
                    tasks.append(task)
                    if task in boxes_by_task:
                        self._track_boxes(task, boxes_by_task[task])
        if self._recognizers:
            with self._measure_time("recognize"):
                self._recognize_boxes(tasks)
        return [
            Update(
                task.file.job.media.source,
                task.segment,
                task.outcome,
                task.window.fraction,
                self._pop_timings(),
                task.recognitions,
            )
            for task in tasks
        ]

    def _find_boxes(self, tasks: list[_Task]) -> dict[_Task, WindowBoxes]:
        if (detector := self._detector) is None:
            return {task: _get_input_boxes(task.file.job, task.window) for task in tasks}
        # On a GPU, one call for all frames is faster than several for the frames that sampling selects.
        keys = [
            (task, index)
            for task in tasks
            for index, is_base in enumerate(task.window.is_base)
            if is_base or self._is_detector_on_gpu
        ]
        outputs = detector.detect_boxes(task.window.frames[index] for task, index in keys)
        detected = dict(zip(keys, outputs, strict=True))

        def detect_boxes(task: _Task, indices: list[int]) -> list[NDArray]:
            missing = [index for index in indices if (task, index) not in detected]
            outputs = detector.detect_boxes(task.window.frames[index] for index in missing)
            detected.update(zip([(task, index) for index in missing], outputs, strict=True))
            return [detected[task, index] for index in indices]

        return {
            task: task.file.sampler.select_frames(task.window, partial(detect_boxes, task)) for task in tasks
        }

    def _track_boxes(self, task: _Task, window_boxes: WindowBoxes) -> None:
        file, window = task.file, task.window
        # Without any model, the user's labels are the result, so a track must not mix them.
        tracks_by_label = self._detector is None and not self._recognizers
        frame_rows = []
        for index, (frame, camera_step) in enumerate(zip(window.frames, window.camera_steps, strict=True)):
            if camera_step.transform is not None:
                file.tracker.move_camera(camera_step.transform)
            if (rows := window_boxes.get(index)) is None:
                continue
            is_tracked = rows["det_conf"] >= (self._tracking_threshold if self._detector else -np.inf)
            if (box_count := is_tracked.sum()) > MAX_BOXES_PER_FRAME:
                message = (
                    f"frame {frame.index} has {box_count} boxes, past the limit of {MAX_BOXES_PER_FRAME}"
                )
                remedy = "; use a higher --conf with a new --out" if self._detector else ""
                task.outcome, file.has_failed = SourceOutcome("failed", message=message + remedy), True
                return
            needs_id = is_tracked & (rows["track_id"] == NO_TRACK)
            class_ids = rows["class_id"][needs_id] if tracks_by_label else 0
            rows["track_id"][needs_id] = file.tracker.update(frame.time_s, rows["xyxy"][needs_id], class_ids)
            frame_rows.append((frame.index, frame.time_s, camera_step.motion))
        task.segment = Segment(
            np.array(frame_rows, FRAME_ROW),
            np.concatenate(list(window_boxes.values())),
            file.box_count,
            file.tracker.serialize_state() if file.job.media.kind == "video" else b"",
            window.error_message,
        )
        file.box_count += len(task.segment.boxes)

    def _recognize_boxes(self, tasks: list[_Task]) -> None:
        samples = [(t, t.segment, self._sample_boxes(t, t.segment.boxes)) for t in tasks if t.segment]
        items: list[tuple[Frame, sv.Detections]] = []
        for task, segment, indices in samples:
            rows, frames = segment.boxes[indices], {frame.index: frame for frame in task.window.frames}
            items += [(frames[i], _to_detections(rows[rows["frame"] == i])) for i in np.unique(rows["frame"])]
        outputs = [recognize_frames(recognizer, items) for recognizer in self._recognizers]
        for index, output in enumerate(outputs if items else ()):
            first_output = self._first_recognitions.setdefault(index, output)
            validate_consistent_shapes(self._recognizers[index].info, [first_output, output])
        start = 0
        for task, segment, indices in samples:
            output_rows = slice(start, start := start + len(indices))
            task.recognitions = [select_recognition_rows(output, output_rows) for output in outputs]
            task.segment = replace(segment, sampled_indices=indices, recognition=task.recognitions[0])

    def _sample_boxes(self, task: _Task, boxes: NDArray) -> NDArray:
        if self._select_boxes:
            return self._select_boxes(task.file.job.media.source, boxes)
        tracked_indices = np.flatnonzero(boxes["track_id"] != NO_TRACK)
        if self._settings.per_box:
            return tracked_indices
        height, width = task.window.frames[0].image.shape[:2]
        indices = sample_boxes(boxes[tracked_indices], task.file.track_lengths, width, height)
        task.file.track_lengths.update(boxes["track_id"][tracked_indices].tolist())
        return tracked_indices[indices]

    @contextmanager
    def _measure_time(self, stage: str) -> Iterator[None]:
        start_time = time.perf_counter()
        yield
        self._timings_s[stage] += time.perf_counter() - start_time

    def _pop_timings(self) -> dict[str, float]:
        timings_s, self._timings_s = self._timings_s, defaultdict(float)
        return timings_s


def _get_input_boxes(job: Job, window: Window) -> WindowBoxes:
    assert job.annotations
    return dict(enumerate(job.annotations.get_frame_boxes(frame.index) for frame in window.frames))


def _to_detections(rows: NDArray) -> sv.Detections:
    xyxy, confidence, class_id, track_id = (
        np.ascontiguousarray(rows[name]) for name in ("xyxy", "det_conf", "class_id", "track_id")
    )
    return sv.Detections(xyxy, confidence=confidence, class_id=class_id, tracker_id=track_id)
