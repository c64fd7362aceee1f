"""Ordering tracks for review: those on which the published counts depend most come first."""

import numpy as np
import pandas as pd

from mfpipe.pipeline.base.records import UNKNOWN
from mfpipe.pipeline.results.counts import sort_in_tree_order
from mfpipe.pipeline.results.records import Results
from mfpipe.pipeline.results.schemas import Reason, get_codes

CONCERNS = ("maxn", "rare", "unknown", "uncertain", "other")
MAX_RARE_TRACKS, MAX_RARE_FRACTION = 3, 0.005
"""A taxon is rare if it has at most this many of the survey's tracks, or at most this fraction of them."""
MIN_CERTAIN_SCORE = 0.8


def classify_concerns(tracks: pd.DataFrame) -> pd.Categorical:
    """Return the first of CONCERNS that applies to each row of `Results.track_table`."""
    is_counted, is_unknown = tracks["excluded"].isna().to_numpy(), (tracks["taxon"] == UNKNOWN).to_numpy()
    taxon_codes = get_codes(tracks["taxon"])
    frequencies = np.bincount(taxon_codes, is_counted)[taxon_codes]
    has_doubt = tracks["reason"].notna() & (tracks["reason"] != Reason.FEW_SHOT)
    conditions = [
        tracks["max_n"].notna(),
        is_counted
        & ~is_unknown
        & (frequencies <= max(MAX_RARE_TRACKS, MAX_RARE_FRACTION * is_counted.sum())),
        is_counted & is_unknown,
        is_counted & (has_doubt | (tracks["score"] < MIN_CERTAIN_SCORE)),
    ]
    return pd.Categorical.from_codes(np.select(conditions, range(len(conditions)), len(conditions)), CONCERNS)


def sort_by_priority(tracks: pd.DataFrame, results: Results) -> pd.DataFrame:
    """Sort rows that have `concern`. Tracks of one taxon are adjacent, so that a wrong one stands out."""
    taxa = tracks["taxon"].cat.categories
    taxon_order = pd.Index(sort_in_tree_order(taxa, results.taxonomy)).get_indexer(taxa)
    concerns = get_codes(tracks["concern"])
    tie_breakers = np.where(concerns == 0, 0, tracks["score"].fillna(0))
    return tracks.take(np.lexsort((tie_breakers, taxon_order[get_codes(tracks["taxon"])], concerns)))
