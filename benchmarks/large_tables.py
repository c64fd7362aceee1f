"""Measure the time and peak memory of the tables, exports and corrections of synthetic runs without media.

python benchmarks/large_tables.py times [--boxes N] [--deployments N]
python benchmarks/large_tables.py memory [--boxes N]     # N and 4 N boxes
python benchmarks/large_tables.py school [--corrections N]
python benchmarks/large_tables.py latency [--tracks N]
"""

import json
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import click
import numpy as np

from mfpipe.pipeline.base.records import ModelInfo, Recognition
from mfpipe.pipeline.results.correcting import Corrector
from mfpipe.pipeline.results.derive import load_results
from mfpipe.pipeline.results.settings import SurveySettings, update_survey
from mfpipe.pipeline.review.background_writer import LARGE_OUTPUTS_DEBOUNCE_S
from mfpipe.pipeline.store.records import (
    BOX_ROW,
    FRAME_ROW,
    RunSettings,
    RunSetup,
    Segment,
    SourceEntry,
    SourceOutcome,
)
from mfpipe.pipeline.store.run_store import RunStore
from mfpipe.pipeline.workflows.export import export
from mfpipe.pipeline.workflows.report import write_outputs

SPECIES_COUNT, TRACK_LENGTH, BOXES_PER_FRAME, FPS, STRIDE = 60, 10, 3, 25, 5
BOXES_PER_DEPLOYMENT, EMBEDDING_SIZE = 2000, 768
EXPORT_FORMATS = ("coco", "viame", "mot", "darwin-core", "checkem", "parquet")
COMMAND = [sys.executable, "-m", "mfpipe.pipeline.cli"]


def create_lineage(index: int) -> tuple[str, ...]:
    order, family, genus = (chr(97 + index // size) for size in (18, 6, 3))
    species = f"Gen{genus}us {['alba', 'nigra', 'rubra'][index % 3]}"
    return (
        "Animalia",
        "Chordata",
        "Teleostei",
        f"Ord{order}formes",
        f"Fam{family}idae",
        f"Gen{genus}us",
        species,
    )


def create_segment(random: np.random.Generator, track_count: int, boxes_per_frame: int) -> Segment:
    frame_count = track_count * TRACK_LENGTH // boxes_per_frame + TRACK_LENGTH
    frames = np.array([(STRIDE * index, STRIDE * index / FPS, 0) for index in range(frame_count)], FRAME_ROW)
    tracks, steps = np.divmod(np.arange(track_count * TRACK_LENGTH), TRACK_LENGTH)
    corners = random.uniform(0, [1600, 900], (track_count, 2))[tracks] + random.uniform(
        0, 20, (len(tracks), 2)
    )
    boxes = np.zeros(len(tracks), BOX_ROW)
    boxes["frame"] = STRIDE * (random.integers(frame_count - TRACK_LENGTH, size=track_count)[tracks] + steps)
    boxes["xyxy"] = np.hstack([corners, corners + random.uniform(30, 150, (track_count, 2))[tracks]])
    boxes["track_id"], boxes["det_conf"] = tracks + 1, random.uniform(0.25, 1, len(tracks))
    order = boxes["frame"].argsort(kind="stable")
    sampled = np.flatnonzero(steps[order] < 3)
    scores = random.dirichlet(0.1 / np.arange(1, SPECIES_COUNT + 1), track_count).astype(np.float32)
    return Segment(
        frames, boxes[order], sampled_indices=sampled, recognition=Recognition(scores[tracks[order][sampled]])
    )


def build_run(
    run: Path, box_count: int, deployment_count: int, boxes_per_frame: int = BOXES_PER_FRAME
) -> None:
    lineages = {lineage[-1]: lineage for lineage in map(create_lineage, range(SPECIES_COUNT))}
    model = ModelInfo("synthetic", "0" * 64, tuple(lineages), lineages)
    random, rows = np.random.default_rng(0), ["deployment,source,date_time,latitude,longitude"]
    with RunStore.create(run, RunSetup(RunSettings(), model, model)) as store, store.transaction():
        for index in range(deployment_count):
            source = f"drop{index:04}.mp4"
            segment = create_segment(random, box_count // deployment_count // TRACK_LENGTH, boxes_per_frame)
            frame_count = STRIDE * len(segment.frames)
            store.put_source(SourceEntry(source, str(run / source)))
            store.put_segment(source, segment)
            store.finish_source(source, SourceOutcome("ok", frame_count, frame_count / FPS, 1920, 1080, FPS))
            rows.append(f"D{index:04},{source},2024-05-01,-21.5,114.2")
    (run / "deployments.csv").write_text("\n".join(rows))
    update_survey(run, deployments=run / "deployments.csv")


def add_embeddings(run: Path) -> None:
    random = np.random.default_rng(0)
    class_embeddings = random.normal(size=(SPECIES_COUNT, EMBEDDING_SIZE))
    with RunStore.open(run) as store, store.transaction():
        scores = store.views().scores
        for source in store.read_sources()["source"]:
            [segment] = store.read_segments(source)
            source_scores, scores = np.split(scores, [len(segment.sampled_indices)])
            vectors = source_scores @ class_embeddings + random.normal(
                0, 0.3, (len(source_scores), EMBEDDING_SIZE)
            )
            vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
            store.put_segment(source, replace(segment, recognition=Recognition(source_scores, vectors)))


@contextmanager
def create_run(
    box_count: int, deployment_count: int = 0, boxes_per_frame: int = BOXES_PER_FRAME
) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as directory:
        run = Path(directory) / "run"
        build_run(run, box_count, deployment_count or box_count // BOXES_PER_DEPLOYMENT, boxes_per_frame)
        yield run


@contextmanager
def print_duration(name: str) -> Iterator[None]:
    wall_s, cpu_s = time.perf_counter(), time.process_time()
    yield
    print(f"| {name} | {time.perf_counter() - wall_s:.3f} | {time.process_time() - cpu_s:.3f} |", flush=True)


def measure_command(*arguments: object) -> tuple[float, float]:
    """Return the peak resident memory in MB and the CPU seconds of an mfpipe command, on Linux."""
    # A child inherits its parent's peak, so the command is started from a small launcher process.
    launcher = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, capture_output=True); "
        "usage = resource.getrusage(resource.RUSAGE_CHILDREN); print(usage.ru_maxrss / 1024, sum(usage[:2]))"
    )
    output = subprocess.check_output([sys.executable, "-c", launcher, *COMMAND, *map(str, arguments)])
    peak_mb, cpu_s = map(float, output.split())
    return peak_mb, cpu_s


def measure_counts_delay(run: Path, correct: Callable[[], object]) -> float:
    """Return the seconds from calling `correct` until counts.csv has been replaced."""
    inode, start_time = (run / "counts.csv").stat().st_ino, time.perf_counter()
    correct()
    while (run / "counts.csv").stat().st_ino == inode:
        if time.perf_counter() - start_time > 120:
            raise TimeoutError("counts.csv was not replaced within 120 s")
        time.sleep(0.01)
    return time.perf_counter() - start_time


@contextmanager
def serve_review(run: Path) -> Iterator[Callable[..., Any]]:
    """Start `mfpipe review`, and yield a function that sends it a request and returns the JSON response."""

    def send_request(route: str, body: object = None) -> Any:
        data = None if body is None else json.dumps(body).encode()
        with opener.open(
            urllib.request.Request(url + route, data, {"Content-Type": "application/json"})
        ) as response:
            return json.load(response)

    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with subprocess.Popen([*COMMAND, "review", run], stdout=subprocess.PIPE, text=True) as server:
        try:
            url = server.stdout.readline().split()[-1]
            yield send_request
        finally:
            server.kill()


@click.group(help=__doc__)
def main() -> None:
    pass


@main.command("times")
@click.option("--boxes", default=1_000_000)
@click.option("--deployments", default=0, help="By default one for each 2,000 boxes.")
def measure_times(boxes: int, deployments: int) -> None:
    with create_run(boxes, deployments) as run:
        print("| Work | Seconds | CPU seconds |\n|---|---|---|")
        with print_duration("Counts, from the store"):
            results = load_results(run)
            assert len(results.counts)
        with print_duration("Then all CSV files and report.html"):
            write_outputs(results)
        with print_duration("Counts, from the cache"):
            assert len(load_results(run).counts)
        with print_duration("Counts, from the store, with 500 unknown names on the species list"):
            names = [f"{chr(65 + index % 26)}{chr(97 + index // 26)}otus ignotus" for index in range(500)]
            species_list = (*names, *results.context.model.labels)
            survey = SurveySettings(species_list=species_list, deployments=results.survey.deployments)
            assert len(load_results(run, survey).counts)
        for name in EXPORT_FORMATS:
            with print_duration(f"Export as {name}"):
                export(run, name, run.parent / name)
        corrector = Corrector(results)
        keys = list(results.tracks[["source", "track_id"]].itertuples(index=False, name=None))
        with print_duration("Saving one correction and counting again"):
            corrector.reject(keys[:1])
            corrector.refresh_results()
        with print_duration(f"Accepting {len(keys[1:]):,} tracks at once"):
            corrector.accept(keys[1:])
        with print_duration("Then counts, with every track corrected"):
            corrector.refresh_results()


@main.command("memory")
@click.option("--boxes", default=1_000_000, help="The smaller size. The larger run has four times as many.")
def measure_memory(boxes: int) -> None:
    peaks: dict[str, list[tuple[float, float]]] = {}
    for box_count in (boxes, 4 * boxes):
        with create_run(box_count) as run:
            peaks.setdefault("report", []).append(measure_command("report", run))
            for name in EXPORT_FORMATS:
                usage = measure_command("export", run, "--format", name, "--out", run.parent / name)
                peaks.setdefault(f"export {name}", []).append(usage)
    print(
        f"| Command | MB, {boxes:,} boxes | MB, {4 * boxes:,} | Ratio | CPU seconds |\n|---|---|---|---|---|"
    )
    for name, ((small_mb, small_s), (large_mb, large_s)) in peaks.items():
        print(
            f"| {name} | {small_mb:.0f} | {large_mb:.0f} | {large_mb / small_mb:.2f} | "
            f"{small_s:.1f}, {large_s:.1f} |"
        )


@main.command("school")
@click.option("--corrections", default=2000)
def measure_school(corrections: int) -> None:
    with create_run(200_000, 1, boxes_per_frame=100) as run:
        before_mb, _ = measure_command("report", run)
        Corrector(load_results(run)).accept(("drop0000.mp4", track_id + 1) for track_id in range(corrections))
        after_mb, _ = measure_command("report", run)
    print(f"100 fish a frame: {before_mb:.0f} MB, and {after_mb:.0f} MB with {corrections:,} corrections")


@main.command("latency")
@click.option("--tracks", default=100_000)
def measure_latency(tracks: int) -> None:
    with create_run(tracks * TRACK_LENGTH) as run:
        write_outputs(run)
        table, processes = run.parent / "corrections.csv", []
        table.write_text("source,track_id,taxon\ndrop0000.mp4,1,\n")
        command = [*COMMAND, "review", run, "--apply", table]
        delay_s = measure_counts_delay(
            run, lambda: processes.append(subprocess.Popen(command, stdout=subprocess.DEVNULL))
        )
        processes[0].wait()
        print(f"review --apply, start-up included: counts.csv after {delay_s:.2f} s")

        with serve_review(run) as send_request:
            for key, state in (("0:2", "idle"), ("0:3", "writing the other tables")):
                body = {"kind": "reject", "tracks": [key], "seen": {key: None}}
                delay_s = measure_counts_delay(run, partial(send_request, "actions", body))
                print(f"In the page, while {state}: counts.csv after {delay_s:.2f} s")
                time.sleep(LARGE_OUTPUTS_DEBOUNCE_S + 1 if state == "idle" else 0)


if __name__ == "__main__":
    main()
