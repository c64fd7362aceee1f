"""Decoding a job's frames, one window at a time, and estimating the camera's motion between them."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, field, replace
from itertools import compress, islice

import numpy as np
from numpy.typing import NDArray

from mfpipe.pipeline.base.errors import InputError
from mfpipe.pipeline.base.records import Frame
from mfpipe.pipeline.inference.batching import create_batches, get_memory_fraction
from mfpipe.pipeline.inference.jobs import Job
from mfpipe.pipeline.inference.scene_change import compute_foreground, drop_static_frames
from mfpipe.pipeline.media.reader import FrameSelector, MediaReader
from mfpipe.pipeline.media.reading import open_media
from mfpipe.pipeline.media.resumed_video import ResumedVideo
from mfpipe.pipeline.media.sampling import MIN_ADAPTIVE_DURATION_S, create_frame_selector
from mfpipe.pipeline.store.records import RunSettings, Segment, SourceOutcome
from mfpipe.pipeline.tracking.camera import CameraMotionEstimator, CameraStep

WINDOW_FRAMES = 16
_MAX_CAMERA_THREADS = 4


@dataclass(frozen=True)
class Window:
    """The frames that one segment may have. Window boundaries depend only on the file and the settings."""

    frames: list[Frame] = field(default_factory=list)
    camera_steps: list[CameraStep] = field(default_factory=list)
    is_base: list[bool] = field(default_factory=list)
    """Whether a frame is always processed, as the last one is. Adaptive sampling may skip the others."""
    foreground: NDArray[np.uint8] | None = None
    """See `compute_foreground`. None if every frame is a base frame."""
    error_message: str = ""
    fraction: float = 1.0
    outcome: SourceOutcome | None = None
    """Set on the last window of a file, which has no frames."""

    def can_contain(self, frame_indices: list[int]) -> bool:
        """Whether a segment with `frame_indices` can have been made from this window."""
        indices = [frame.index for frame in self.frames]
        return set(compress(indices, self.is_base)) <= set(frame_indices) <= set(indices)


def read_windows(
    job: Job, last_segment: Segment | None, settings: RunSettings, threads: int
) -> Iterator[Window]:
    """Yield the windows after `last_segment`. A file that cannot be read ends with the status `failed`."""
    try:
        with (
            _open_reader(job, last_segment, settings.fps, threads) as reader,
            ThreadPoolExecutor(min(threads, _MAX_CAMERA_THREADS)) as pool,
        ):
            last_index = int(last_segment.frames["frame"][-1]) if last_segment else -1
            yield from _create_windows(job, reader, CameraMotionEstimator(pool), last_index, settings)
    except InputError as error:
        yield Window(outcome=SourceOutcome("failed", message=error.cause))


def _open_reader(job: Job, last_segment: Segment | None, fps: float | None, threads: int) -> MediaReader:
    if last_segment and job.media.kind == "video":
        index, time_s, _ = last_segment.frames[-1].item()
        resumed = ResumedVideo(job.media.path, threads, index, time_s, last_segment.error_message)
        if resumed.is_positioned:
            return resumed
        resumed.close()
    return open_media(job.media.path, threads=threads, sampled_fps=None if job.annotations else fps)


def _create_windows(
    job: Job, reader: MediaReader, estimator: CameraMotionEstimator, last_index: int, settings: RunSettings
) -> Iterator[Window]:
    max_frame_count = (
        len(job.annotations.frames) if job.annotations and job.stops_at_last_annotation else None
    )

    def estimate_steps(frames: list[Frame]) -> list[CameraStep]:
        if job.media.kind != "video":
            return [CameraStep()] * len(frames)
        return estimator.estimate_steps([frame.image for frame in frames])

    def read_frames() -> Iterator[Frame]:
        yield from islice(
            reader.read_frames(_create_selector(job, last_index, settings.fps)), max_frame_count
        )
        # A disconnected drive looks like the end of the file, which must not be stored as such.
        if reader.outcome.status != "ok" and not job.media.path.exists():
            raise InputError(job.media.path, "the file became unavailable while it was being read")

    frames = read_frames()
    last_stored = next(frames, None) if last_index >= 0 else None
    if last_stored:  # It is the reference for the next camera step.
        estimate_steps([last_stored])
    duration_s = reader.declared_duration_s
    is_short = duration_s is not None and duration_s < MIN_ADAPTIVE_DURATION_S
    if settings.adaptive and job.media.kind == "video" and not is_short:
        flagged_frames = drop_static_frames(frames, last_stored)
    else:
        flagged_frames = ((frame, True) for frame in frames)
    for batch in create_batches(flagged_frames, _get_window_fraction, can_end=lambda item: item[1]):
        window_frames, is_base = map(list, zip(*batch, strict=True))
        fraction = min(window_frames[-1].time_s / duration_s, 1) if duration_s else 0
        foreground = None if all(is_base) else compute_foreground([frame.image for frame in window_frames])
        steps = estimate_steps(window_frames)
        yield Window(window_frames, steps, is_base, foreground, reader.outcome.message, fraction)
    yield Window(outcome=_get_outcome(job, reader))


def _get_window_fraction(item: tuple[Frame, bool]) -> float:
    return max(1 / WINDOW_FRAMES, get_memory_fraction(item[0]))


def _create_selector(job: Job, first_index: int, fps: float | None) -> FrameSelector:
    if job.annotations:
        annotated_indices = set(job.annotations.frames.tolist())
        return lambda index, _: index >= first_index and index in annotated_indices
    is_sampled = create_frame_selector(fps)
    return lambda index, time_s: is_sampled(index, time_s) and index >= first_index


def _get_outcome(job: Job, reader: MediaReader) -> SourceOutcome:
    outcome = SourceOutcome(**asdict(reader.outcome), fps=reader.fps)
    if not job.annotations or outcome.message:
        return outcome
    if not len(job.annotations.frames):
        return replace(outcome, message="not processed: the given boxes do not name this file")
    if excess_count := np.count_nonzero(job.annotations.boxes["frame"] >= outcome.frames_read):
        return replace(outcome, message=f"{excess_count} given boxes lie past the last frame")
    return outcome
