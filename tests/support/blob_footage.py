"""Small videos and stills of swimming colour blobs, and running the fake models over them."""

import pandas as pd
import PIL.Image
from support.fakes import BLUE, GREEN, RED, BlobDetector, BlobRecognizer, draw_blobs

from mfpipe.pipeline.base.records import Frame
from mfpipe.pipeline.exports.annotated_media import write_video
from mfpipe.pipeline.workflows.detect_classify import detect_classify

TABLES = ("detections.csv", "tracks.csv", "counts.csv", "sources.csv")


def get_moving_blobs(index):
    """A red blob that crosses again and again, a green one at rest, and a blue one that comes and goes."""
    x = index * 3 % 130
    intermittent_blob = [(120 - index % 50, 85, 144 - index % 50, 105, BLUE)] if index % 50 < 20 else []
    return [(x + 4, 10, x + 24, 26, RED), (20, 50, 44, 70, GREEN), *intermittent_blob]


def write_clip(path, n_frames=40, fps=5, scene=get_moving_blobs):
    path.parent.mkdir(parents=True, exist_ok=True)
    write_video(
        path, (Frame(index, index / fps, draw_blobs(scene(index))) for index in range(n_frames)), 1 / fps
    )
    return path


def write_still(path, blobs, **size):
    path.parent.mkdir(parents=True, exist_ok=True)
    PIL.Image.fromarray(draw_blobs(blobs, **size)).save(path)
    return path


def run_fakes(inputs, out, **options):
    """The default is a fixed rate, at which every frame of `write_clip` is processed."""
    defaults = {"detector": BlobDetector(), "recognizer": BlobRecognizer(), "fps": 5}
    return detect_classify(inputs, out=out, **defaults | options)


def read_tables(run_directory):
    """Return the tables as text without paths, so that runs over copies of the media compare equal."""
    tables = {name: pd.read_csv(run_directory / name, dtype=str) for name in TABLES}
    return {name: table.drop(columns="path", errors="ignore").to_csv() for name, table in tables.items()}


class RunInterrupted(Exception):
    pass


def stop_after(update_count):
    """A progress callback that raises RunInterrupted after `update_count` updates."""
    events = []

    def on_progress(progress):
        events.extend([progress] if progress.source else [])
        if len(events) >= update_count:
            raise RunInterrupted

    return on_progress
