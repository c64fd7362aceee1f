"""What the few-shot classifier says about the tracks of a survey."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mfpipe.pipeline.results.schemas import get_codes, take_names

MIN_PLAUSIBLE_SCORE = 0.25
"""Below this, a label is only the nearest of the classes, and the review queue ignores it."""


@dataclass(frozen=True, eq=False)
class FewShotPredictions:
    """One row for each track of which it replaces the recognizer's label. The default has none."""

    key: str = ""
    """A digest of everything that the predictions depend on. It is blank if nothing can be learned."""
    example_counts: dict[str, int] = field(default_factory=dict)
    """For each taxon that it can name, the number of examples, including borrowed ones."""
    borrowed_count: int = 0
    names: list[str] = field(default_factory=list)
    source_codes: NDArray[np.int32] = field(default_factory=lambda: np.empty(0, np.int32))
    track_ids: NDArray[np.int64] = field(default_factory=lambda: np.empty(0, np.int64))
    labels: NDArray[np.int32] = field(default_factory=lambda: np.empty(0, np.int32))
    """Indices into `names`, as are `taxa`."""
    taxa: NDArray[np.int32] = field(default_factory=lambda: np.empty(0, np.int32))
    scores: NDArray[np.float32] = field(default_factory=lambda: np.empty(0, np.float32))

    def add_columns(self, table: pd.DataFrame) -> pd.DataFrame:
        """Set the few_shot columns of `schemas.BOXES` in a table of tracks or boxes."""
        rows = find_tracks(
            get_codes(table["source"]), table["track_id"].to_numpy(), self.source_codes, self.track_ids
        )
        scores = np.append(self.scores, np.nan)[rows]
        return table.assign(
            few_shot_label=take_names(self.names, np.append(self.labels, -1)[rows]),
            few_shot_taxon=take_names(self.names, np.append(self.taxa, -1)[rows]),
            few_shot_score=scores,
            is_few_shot_plausible=scores >= MIN_PLAUSIBLE_SCORE,
        )

    def find_changed_sources(self, tracks: pd.DataFrame) -> set[str]:
        """Return the sources that have other labels or taxa in `tracks`, a table of `schemas.TRACKS`."""
        current = self.add_columns(tracks[["source", "track_id"]])
        is_changed = (current["is_few_shot_plausible"] != tracks["is_few_shot_plausible"]).to_numpy(copy=True)
        for column in ("few_shot_label", "few_shot_taxon"):
            previous = tracks[column].cat.set_categories(
                current[column].cat.categories.append(tracks[column].cat.categories).unique()
            )
            is_changed |= get_codes(previous) != get_codes(current[column])
        return set(tracks.loc[is_changed, "source"].unique())


def find_tracks(
    source_codes: NDArray, track_ids: NDArray, table_codes: NDArray, table_ids: NDArray
) -> NDArray[np.intp]:
    """Return the row of each track in a table with one row for each track, sorted by source, or else -1."""
    if not len(source_codes) or not len(table_codes):
        return np.full(len(source_codes), -1)
    start, stop = table_codes.searchsorted([source_codes.min(), int(source_codes.max()) + 1])
    id_indices, distinct_ids = pd.factorize(np.concatenate([table_ids[start:stop], track_ids]))
    keys = (
        np.concatenate([table_codes[start:stop], source_codes], dtype=np.int64) * len(distinct_ids)
        + id_indices
    )
    rows = pd.Index(keys[: stop - start]).get_indexer(keys[stop - start :])
    return np.where(rows < 0, -1, rows + start)
