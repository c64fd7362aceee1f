"""Time the review page in headless Chromium, on a synthetic run with 1080p footage.

python benchmarks/review.py [--tracks N] [--items N] [--run DIRECTORY]
"""

import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import av
import click
import numpy as np
from large_tables import FPS, TRACK_LENGTH, add_embeddings, build_run
from playwright.sync_api import Page, sync_playwright

from mfpipe.pipeline.store.run_store import RunStore
from mfpipe.pipeline.workflows.report import write_outputs

TRACKS_PER_DEPLOYMENT = 200
LOOK_MS, STEP_INTERVAL_MS = 1000, 200
STEP_KEYS = ["ArrowRight"] * 3 + ["ArrowLeft"] * 5 + ["ArrowRight"] * 2
"""For each item, the reviewer looks for LOOK_MS, presses these keys, and confirms the frame."""
FLAGS = ["--disable-gpu", "--disable-background-networking", "--disable-component-update"]

# Milliseconds from a key press until the editor has painted another frame or item.
WAIT_FOR_PAINT = """
addEventListener("keydown", ({timeStamp}) => {
  const editor = document.getElementById("editor");
  const getPosition = () => JSON.stringify({...editor.dataset});
  const previous = getPosition();
  window.latency = new Promise((resolve) => {
    const observer = new MutationObserver(() => {
      if (getPosition() === previous) return;
      observer.disconnect();
      requestAnimationFrame(() => setTimeout(() => resolve(performance.now() - timeStamp)));
    });
    observer.observe(editor, {attributes: true});
  });
}, {capture: true});
"""


def add_footage(run: Path) -> None:
    """One second of H.264, repeated to the length of a deployment, stands in for every file."""
    with RunStore.open(run) as store:
        sources = store.read_sources()
    texture = np.random.default_rng(0).integers(0, 255, (135, 240, 3), np.uint8).repeat(8, 0).repeat(8, 1)
    with av.open(str(run / "footage.mp4"), "w") as container:
        stream = container.add_stream("libx264", FPS, options={"preset": "veryfast", "bf": "0"})
        stream.codec_context.height, stream.codec_context.width = texture.shape[:2]
        container.start_encoding()
        frames = (av.VideoFrame.from_ndarray(np.roll(texture, 4 * n, 1), "rgb24") for n in range(FPS))
        packets = [packet for frame in [*frames, None] for packet in stream.encode(frame)]
        for index in range(sources["frames_read"].max()):
            model = packets[index % FPS]
            packet = av.Packet(bytes(model))
            packet.stream, packet.time_base, packet.is_keyframe = stream, model.time_base, model.is_keyframe
            packet.pts = packet.dts = index
            container.mux(packet)
    for source in sources["source"]:
        (run / source).symlink_to(run / "footage.mp4")


def print_percentiles(name: str, *milliseconds: float) -> None:
    values = " | ".join(f"{value:,.0f}" for value in np.percentile(milliseconds, [50, 95, 100]))
    print(f"| {name} | {len(milliseconds)} | {values} |", flush=True)


def get_elapsed_ms(start_time: float) -> float:
    return 1000 * (time.perf_counter() - start_time)


def measure_key(page: Page, key: str) -> float:
    page.wait_for_selector("#confirm[aria-disabled=false]")
    page.keyboard.press(key)
    return page.evaluate("latency")


def measure_items(page: Page, item_count: int) -> None:
    item_times, step_times = [], []
    for _ in range(item_count):
        page.wait_for_timeout(LOOK_MS)
        frame = int(page.get_attribute("#editor", "data-frame") or 0)
        # Before the first frame there is none to step to.
        for key in STEP_KEYS if frame >= len(STEP_KEYS) else ():
            step_times.append(measure_key(page, key))
            page.wait_for_timeout(STEP_INTERVAL_MS)
        item_times.append(measure_key(page, "Enter"))
    print_percentiles("The next item shows", *item_times)
    print_percentiles("A frame step shows", *step_times)


def measure_page(page: Page, url: str, item_count: int) -> None:
    page.add_init_script(WAIT_FOR_PAINT)
    start_time = time.perf_counter()
    page.goto(url)
    page.wait_for_selector(".row")
    print_percentiles("The queue opens", get_elapsed_ms(start_time))
    start_time = time.perf_counter()
    page.keyboard.press("Enter")
    page.wait_for_selector("#editor[data-frame]")
    print_percentiles("The first item shows", get_elapsed_ms(start_time))
    measure_items(page, item_count)
    for name, selector in (("Tracks", ".tile"), ("Groups", ".group")):
        start_time = time.perf_counter()
        page.get_by_role("link", name=name, exact=True).click()
        page.wait_for_selector(selector)
        print_percentiles(f"{name} opens for the first time", get_elapsed_ms(start_time))


@click.command(help=__doc__)
@click.option("--tracks", default=100_000)
@click.option("--items", default=40, help="How many items of the queue to answer.")
@click.option("--run", "kept_run", type=click.Path(path_type=Path), help="Keep the run here, or reuse it.")
def main(tracks: int, items: int, kept_run: Path | None) -> None:
    with tempfile.TemporaryDirectory() as temporary_directory, sync_playwright() as playwright:
        run = (kept_run or Path(temporary_directory)).resolve()
        if not (run / "counts.csv").exists():
            build_run(run, tracks * TRACK_LENGTH, max(tracks // TRACKS_PER_DEPLOYMENT, 1))
            add_embeddings(run)
            add_footage(run)
            write_outputs(run, picture_seconds=0)
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=FLAGS)
        page = browser.new_page(viewport={"width": 1440, "height": 900})
        page.set_default_timeout(120_000)
        print("| Milliseconds | Times | Median | 95% | Longest |\n|---|---|---|---|---|")
        command, start_time = (
            [sys.executable, "-m", "mfpipe.pipeline.cli", "review", run],
            time.perf_counter(),
        )
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
            try:
                url = server.stdout.readline().split()[-1]
                print_percentiles("The command starts", get_elapsed_ms(start_time))
                measure_page(page, url, items)
            finally:
                start_time = time.perf_counter()
                server.send_signal(signal.SIGTERM)
                server.communicate()
        print_percentiles("The command ends, with the tables written", get_elapsed_ms(start_time))


if __name__ == "__main__":
    main()
