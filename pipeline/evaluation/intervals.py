"""Confidence intervals by resampling whole recordings, since the boxes of one are not independent."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mfpipe.pipeline.evaluation.classification import LabelPairs

Interval = tuple[float, float]
_RESAMPLE_COUNT = 1000
# More recordings than this are assigned at random to this many blocks. That keeps the variance.
_MAX_BLOCKS = 1000


class Bootstrap:
    """95% percentile intervals. It is seeded, and every method gets the same draws."""

    def __init__(self, recordings: pd.Series) -> None:
        """`recordings` names the recording of each true box."""
        codes, names = pd.factorize(recordings, sort=True)
        rng = np.random.default_rng(0)
        self._block_count = count = max(1, min(len(names), _MAX_BLOCKS))
        self._blocks = (rng.permutation(len(names)) % count)[codes]
        self._weights = rng.multinomial(count, np.full(count, 1 / count), _RESAMPLE_COUNT).astype(float)

    def compute_fraction_interval(self, outcomes: NDArray[np.bool_]) -> Interval | None:
        """Return the interval of the mean of `outcomes`. One recording gives no interval."""
        if self._block_count < 2:
            return None
        positive_counts, total_counts = np.bincount(self._blocks, outcomes), np.bincount(self._blocks)
        return _compute_interval(self._weights @ positive_counts / (self._weights @ total_counts))

    def compute_label_intervals(self, pairs: LabelPairs, true_rows: NDArray) -> dict[str, Interval]:
        """Return the interval of each label metric; `true_rows` gives the true box of each pair."""
        blocks = self._blocks[true_rows]
        is_occupied = np.bincount(blocks, minlength=self._block_count) > 0
        if is_occupied.sum() < 2:
            return {}
        weights = self._weights[self._weights @ is_occupied > 0]
        return {
            name: _compute_interval(values)
            for name, values in pairs.compute_weighted_metrics(blocks, weights).items()
        }


def compute_nested_interval(recordings: pd.Series, compute_value: Callable[[NDArray], float]) -> Interval:
    """Return an 80% interval from resampling the recordings, and then the units of each drawn recording.

    `recordings` names the recording of each unit, and `compute_value` takes a count for each unit. With few
    recordings, resampling those alone gives too few distinct values for an interval.
    """
    codes, names = pd.factorize(recordings, sort=True)
    members = [np.flatnonzero(codes == code) for code in range(len(names))]
    rng, values = np.random.default_rng(0), []
    for _ in range(_RESAMPLE_COUNT):
        drawn = [members[code] for code in rng.integers(len(names), size=len(names))]
        units = np.concatenate([rows[rng.integers(len(rows), size=len(rows))] for rows in drawn])
        values.append(compute_value(np.bincount(units, minlength=len(codes))))
    return _compute_interval(np.array(values), tail_percent=10)


def _compute_interval(values: NDArray, tail_percent: float = 2.5) -> Interval:
    low, high = np.percentile(values, [tail_percent, 100 - tail_percent])
    return float(low), float(high)
