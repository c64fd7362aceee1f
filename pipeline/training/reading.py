"""Reading the annotated frames within a part of the time limit."""

import time
from collections.abc import Iterator

import pandas as pd

from mfpipe.pipeline.annotations.records import shuffle_round_robin
from mfpipe.pipeline.base.records import Image
from mfpipe.pipeline.training.job import TrainingJob

_TIME_FRACTION = 0.3


class FrameReader:
    """Yields like `TrainingJob.pictures`, but stops after _TIME_FRACTION of the time that is left.

    It does not stop before it has read each label of `table`, and a validation frame if `table` has any.
    """

    def __init__(self, job: TrainingJob, table: pd.DataFrame, stage: str) -> None:
        self._job, self._table, self._stage = job, table, stage
        self.is_truncated = False

    def __iter__(self) -> Iterator[tuple[str, int, Image]]:
        job, table = self._job, self._table
        if not job.has_deadline:
            yield from job.pictures(table, self._stage)
            return
        deadline = time.monotonic() + job.seconds_left() * _TIME_FRACTION
        labels = "label " + table["label"] if "label" in table else pd.Series("training", table.index)
        table = table.assign(stratum=labels.mask(table["group"].isin(job.held_out), "validation"))
        # `pictures` reads the sources in the order of their first rows.
        first_rows = shuffle_round_robin(table.drop_duplicates(["source", "stratum"]), "stratum")
        table = pd.concat([first_rows, table])
        strata, rows_by_frame = table["stratum"].to_numpy(), table.groupby(["source", "frame"]).indices
        pending = set(strata)
        for count, (source, frame_index, image) in enumerate(job.pictures(table, self._stage), start=1):
            yield source, frame_index, image
            pending.difference_update(strata[rows_by_frame[source, frame_index]])
            if not pending and count < len(rows_by_frame) and time.monotonic() > deadline:
                self.is_truncated = True
                job.warn(f"--minutes leaves time to read only {count:,} of {len(rows_by_frame):,} frames.")
                return
