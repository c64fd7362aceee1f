"""The records of the run store. Their field names are part of the format of run.sqlite."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from mfpipe.pipeline.base.records import ModelInfo, Recognition

FRAME_ROW = np.dtype([("frame", "<i4"), ("time_s", "<f8"), ("motion", "<f4")])
BOX_ROW = np.dtype(
    [("frame", "<i4"), ("track_id", "<i8"), ("xyxy", "<f4", 4), ("det_conf", "<f4"), ("class_id", "<i4")]
)
"""`class_id` is an index into the labels of the run's detector."""

NO_TRACK = -1
"""The `track_id` of a box without a track. In a store, that is a detection below the confidence threshold."""

PENDING = "pending"
"""The status of a source that has not been processed to its end."""
FINISHED_STATUSES = ("ok", "partial")


@dataclass(frozen=True)
class RunSettings:
    """The settings that determine which boxes and scores are stored."""

    conf: float = 0.25
    """The minimum confidence of a tracked detection. It does not apply to input annotations."""
    fps: float | None = 5.0
    """None selects every frame, or every frame that the input annotations list."""
    per_box: bool = False
    tile: int | None = None
    boxes_given: bool = False
    precision: str = "auto"
    adaptive: bool = False
    """Whether only some of the frames of `fps` are processed, at uneven intervals."""


@dataclass(frozen=True)
class RunSetup:
    """The settings and models that all segments of one store have in common."""

    settings: RunSettings
    detector_info: ModelInfo
    """For input annotations: their file name, labels and lineages."""
    recognizer_info: ModelInfo | None = None


@dataclass(frozen=True)
class Segment:
    """Consecutive processed frames of one source: the unit of a checkpoint."""

    frames: NDArray
    """FRAME_ROW, ascending; never empty."""
    boxes: NDArray
    """BOX_ROW, sorted by frame."""
    first_box: int = 0
    """The box count of the source before this segment."""
    tracker_state: bytes = b""
    error_message: str = ""
    """The decoding errors of the file up to the end of this segment."""
    sampled_indices: NDArray | None = None
    """The indices of the sampled boxes in `boxes`; None until recognition has run."""
    recognition: Recognition | None = None


@dataclass(frozen=True)
class SourceOutcome:
    status: str = "ok"
    frames_read: int = 0
    duration_s: float | None = None
    width: int | None = None
    height: int | None = None
    fps: float | None = None
    message: str = ""


@dataclass(frozen=True)
class SourceEntry:
    """A media file of the run, with the values that identify its content."""

    source: str
    path: str
    kind: str = "video"
    stamp: str = ""
    """The size and modification time. While they and `path` are unchanged, the file is not hashed again."""
    digest: str = ""
    """See `compute_media_digest`. Empty until processing of the file starts."""
    boxes_digest: str = ""
    """The digest of the file's input annotations."""
    status: str = PENDING
    listed: bool = True
    """False if the file was removed or replaced: its segments are kept, but are not part of the results."""


@dataclass(frozen=True)
class Views:
    """The recognizer's output: one row for each sampled box, in the order of `RunStore.boxes`."""

    box_id: NDArray[np.int64]
    scores: NDArray[np.float32]
    novelty: NDArray[np.float32] | None
    embeddings: NDArray[np.float16] | None
