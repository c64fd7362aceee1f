"""Rename five tracks of each of three species in the page, and time the names and counts of the others.

python benchmarks/few_shot_latency.py [--tracks N]
"""

import re
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.parse import quote

import click
import pandas as pd
from large_tables import TRACK_LENGTH, add_embeddings, create_run, serve_review

from mfpipe.pipeline.base.records import RANKS
from mfpipe.pipeline.workflows.report import write_outputs

EXAMPLE_COUNT, TAXON_COUNT, PAUSE_S, TIMEOUT_S = 5, 3, 6, 40


def wait_until(is_done: Callable[[], object], start_time: float) -> float:
    while not is_done():
        if time.perf_counter() - start_time > TIMEOUT_S:
            raise TimeoutError(f"No result within {TIMEOUT_S} s")
        time.sleep(0.2)
    return time.perf_counter() - start_time


def measure_rename(run: Path, send_request: Callable[..., Any], examples: pd.DataFrame, taxon: str) -> None:
    def count_named_tracks() -> int:
        return len(send_request(f"tracks?taxon={quote(taxon)}")["keys"])

    def is_counted() -> bool:
        return len(re.findall(f",{taxon},species,[1-9]", (run / "counts.csv").read_text())) > EXAMPLE_COUNT

    keys = [f"{int(Path(row.source).stem[4:])}:{row.track_id}" for row in examples.itertuples()]
    name, start_time = {"taxon": taxon, "lineage": [""] * len(RANKS)}, time.perf_counter()
    send_request("actions", {"kind": "rename", "tracks": keys, "seen": dict.fromkeys(keys), "name": name})
    names_s, counts_s = wait_until(count_named_tracks, start_time), wait_until(is_counted, start_time)
    print(
        f"{count_named_tracks():,} tracks named after {names_s:.1f} s, in counts.csv after {counts_s:.1f} s"
    )


@click.command(help=__doc__)
@click.option("--tracks", default=100_000)
def main(tracks: int) -> None:
    with create_run(tracks * TRACK_LENGTH) as run:
        add_embeddings(run)
        table = write_outputs(run).tracks.query("score > 0.9")
        with serve_review(run) as send_request:
            for label in table["label"].value_counts().index[:TAXON_COUNT]:
                examples = table[table["label"] == label].drop_duplicates("source").head(EXAMPLE_COUNT)
                measure_rename(run, send_request, examples, f"{label}lis")
                time.sleep(PAUSE_S)


if __name__ == "__main__":
    main()
