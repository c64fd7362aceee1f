"""Drawing the audit's frames: a random sample of the sampled frames that the survey counts.

Each frame has a pseudorandom key, and the lowest keys are drawn. The sample therefore does not depend on
review, and most of it remains when footage is added. A frame is drawn in proportion to its weight, so the
sample does not favour the crowded moments at which adaptive sampling processes more frames.
"""

import zlib

import numpy as np
import pandas as pd

from mfpipe.pipeline.results.context import RunContext
from mfpipe.pipeline.results.schemas import AUDIT_FRAMES, get_codes
from mfpipe.pipeline.results.source_tracks import SourceTracks

MIN_AUDIT_FRAMES, MAX_AUDIT_FRAMES = 10, 50
AUDIT_FRACTION = 0.1
"""Between those bounds, the audit draws this fraction of the counted frames."""
_CANDIDATE_COUNT = 5000
"""The expected number of frames that are kept as candidates; analysis periods may omit most of them."""


def select_audit_candidates(batch: SourceTracks, context: RunContext) -> pd.DataFrame:
    """Return `schemas.AUDIT_FRAMES` for the frames of `batch` whose keys are low enough to be drawn."""
    frames, seeds = batch.frames, np.zeros(len(context.source_dtype.categories), np.uint64)
    seeds[context.source_dtype.categories.get_indexer(batch.sources)] = [
        zlib.crc32((context.media_digests[source] or source).encode()) for source in batch.sources
    ]
    values = (seeds[get_codes(frames["source"])] << np.uint64(32)) + frames["frame"].to_numpy(np.uint64)
    keys = pd.util.hash_array(values) / 2.0**64
    if context.setup.settings.adaptive:  # The lowest of as many keys as the frame's weight.
        weights = np.ones(len(frames))
        weights[batch.schedule["frame_index"]] = batch.schedule["weight"]
        keys = 1 - (1 - keys) ** (1 / weights.clip(min=1e-3))
    survey_frame_count = sum(frame_count for frame_count, _ in context.row_counts.values())
    is_candidate = (keys * survey_frame_count < _CANDIDATE_COUNT) & frames["is_sampled"].to_numpy(bool)
    schedule = batch.schedule[batch.schedule["in_period"] & is_candidate[batch.schedule["frame_index"]]]
    schedule = schedule.drop_duplicates("frame_index")
    rows = schedule["frame_index"].to_numpy()
    return AUDIT_FRAMES.validate(
        frames.take(rows).assign(deployment=schedule["deployment"].array, draw_key=keys[rows])
    )


def draw_audit_frames(candidates: pd.DataFrame, deployments: pd.DataFrame) -> pd.DataFrame:
    count = np.clip(round(AUDIT_FRACTION * deployments["n_frames"].sum()), MIN_AUDIT_FRAMES, MAX_AUDIT_FRAMES)
    return candidates.sort_values("draw_key", kind="stable").head(count).reset_index(drop=True)
