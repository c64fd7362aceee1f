"""A default run on 1080p video, start-up and report included, against decoding alone."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import av
import numpy as np

_FPS, _BIT_RATE, _EMPTY_FRAME_COUNT, _MAX_NOISE_LEVELS = 30, 20_000_000, 115, 4
_EMPTY_LOOPS = {"fish": 0, "empty": 8}
"""The loops of the empty clip after each loop of the clip with fish, which is twice as long."""


def prepare_video(data: Path, scratch: Path, case: str, duration_s: float) -> Path:
    """Loop the fjord clip at twice its speed. The empty clip is its median image with its own noise."""
    clips = {name: scratch / f"{name}-clip.mp4" for name in ("fish", "empty")}
    if not all(path.exists() for path in clips.values()):
        with av.open(data / "clips" / "brackish_fish.mp4") as source:
            images = [frame.to_ndarray() for frame in source.decode(video=0)]
        median = np.median(images[::10], axis=0).astype(np.int16)
        residuals = (image - median for image in images[:_EMPTY_FRAME_COUNT])
        _encode_clip(clips["fish"], images)
        _encode_clip(clips["empty"], (median + r * (np.abs(r) <= _MAX_NOISE_LEVELS) for r in residuals))
    path = scratch / f"{case}-{duration_s:g}.mp4"
    if not path.exists():
        _join_clips([clips["fish"], *[clips["empty"]] * _EMPTY_LOOPS[case]], path, duration_s)
    return path


def _encode_clip(path: Path, images: Iterable[np.ndarray]) -> None:
    with av.open(path, "w") as container:
        options = {"preset": "veryfast", "g": "30"}
        stream = container.add_stream("libx264", _FPS, options, width=1920, height=1080, bit_rate=_BIT_RATE)
        for image in images:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(image.astype(np.uint8), "yuv420p")))
        container.mux(stream.encode())


def _join_clips(clips: Sequence[Path], path: Path, duration_s: float) -> None:
    """Copy the packets of `clips` in a loop, up to the first key frame after `duration_s`."""
    with av.open(path, "w") as container, av.open(clips[0]) as template:
        stream, offset = container.add_stream_from_template(template.streams.video[0]), 0
        while True:
            for clip in clips:
                with av.open(clip) as source:
                    for packet in source.demux(video=0):
                        if not packet.size:
                            continue
                        packet.pts, packet.dts = packet.pts + offset, packet.dts + offset
                        if packet.is_keyframe and packet.pts * packet.time_base >= duration_s:
                            return
                        packet.stream = stream
                        container.mux(packet)
                    offset += source.streams.video[0].duration


def time_decoding(paths: Sequence[Path]) -> float:
    """Decode every frame on all cores, without converting any."""

    def decode(path: Path) -> None:
        with av.open(path) as container:
            container.streams.video[0].thread_type = "AUTO"
            for _ in container.decode(video=0):
                pass

    start_time = time.perf_counter()
    with ThreadPoolExecutor(os.process_cpu_count()) as pool:
        list(pool.map(decode, paths))
    return time.perf_counter() - start_time


def time_command(paths: Sequence[Path], options: Sequence[str]) -> tuple[float, dict]:
    """Return the seconds of `mfpipe detect-classify`, and its run.json."""
    with tempfile.TemporaryDirectory() as out:
        command = [sys.executable, "-m", "mfpipe.pipeline.cli", "detect-classify", *paths, "--out", out]
        start_time = time.perf_counter()
        subprocess.run([*command, *options], check=True, stdout=subprocess.DEVNULL)
        return time.perf_counter() - start_time, json.loads((Path(out) / "run.json").read_bytes())


def print_speed(
    data: Path,
    scratch: Path,
    cases: Sequence[str],
    duration_s: float,
    file_count: int,
    options: Sequence[str],
) -> None:
    time_command([prepare_video(data, scratch, "fish", 1)], options)  # This fills the cache of models.
    for case in cases:
        video = prepare_video(data, scratch, case, duration_s)
        paths = [video.with_stem(f"{video.stem}-link-{index}") for index in range(file_count)]
        for path in paths:
            path.unlink(missing_ok=True)
            path.hardlink_to(video)
        decoding_s, (run_s, record) = time_decoding(paths), time_command(paths, options)
        print(
            f"{case}: decoding {decoding_s:.1f} s, run {run_s:.1f} s, ratio {run_s / decoding_s:.2f}, "
            f"{record['totals']['frames_processed']} frames, stages {record['timings_s']}",
            flush=True,
        )
