"""Survey-wide totals for each taxon."""

from dataclasses import dataclass

from mfpipe.pipeline.base.records import UNKNOWN
from mfpipe.pipeline.results.records import Results


@dataclass(frozen=True)
class TaxonSummary:
    taxon: str
    track_count: int
    """The counted tracks of exactly this taxon, without those of its descendants."""
    verified_count: int
    deployment_count: int
    """The deployments in which an animal was named as this taxon."""
    max_n: int
    """The highest value of this taxon in counts.csv."""
    reason_counts: dict[str, int]
    """Why its unverified tracks have this taxon, if that is not simply the recognizer's label."""


def summarize_taxa(results: Results) -> list[TaxonSummary]:
    """Summarize each taxon that an animal was named as, the most frequent first and UNKNOWN last."""
    tracks = results.track_table[["taxon", "reason", "correction", "excluded"]]
    tracks = tracks[tracks["excluded"].isna()]
    track_counts = tracks.groupby("taxon")["correction"].agg(["size", "count"])
    cells = results.tables.counts.groupby("taxon").agg(max_n=("max_n", "max"), named=("named", "sum"))
    threshold = results.context.get_naming_rule().threshold
    reason_counts: dict[str, dict[str, int]] = {}
    reasons = tracks[tracks["correction"].isna()].groupby(["taxon", "reason"]).size()
    for (taxon, reason), count in reasons.sort_values(ascending=False, kind="stable").items():
        reason_counts.setdefault(taxon, {})[reason.format(threshold=threshold)] = count
    totals = dict(zip(track_counts.index, track_counts.to_numpy().tolist(), strict=True))
    summaries = []
    for taxon, max_n, deployment_count in cells[cells["named"] > 0].itertuples():
        track_count, verified_count = totals.get(taxon, (0, 0))
        taxon_reasons = reason_counts.get(taxon, {})
        summaries.append(
            TaxonSummary(taxon, track_count, verified_count, deployment_count, max_n, taxon_reasons)
        )
    return sorted(
        summaries, key=lambda summary: (summary.taxon == UNKNOWN, -summary.track_count, summary.taxon)
    )
