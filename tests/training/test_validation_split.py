"""Which recordings are held out, how the models are compared on them, and the time limit."""

import numpy as np
import pandas as pd
import PIL.Image
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL.ExifTags import IFD
from PIL.ExifTags import Base as ExifTag
from support.tiny_models import train_tiny

from mfpipe.pipeline import read_annotations
from mfpipe.pipeline.annotations.records import Annotations
from mfpipe.pipeline.evaluation.intervals import compute_nested_interval
from mfpipe.pipeline.models.manifest import load_manifest
from mfpipe.pipeline.training.bursts import find_bursts
from mfpipe.pipeline.training.split import split_data


def write_photos(directory, scene_seeds, capture_times):
    rows = []
    for index, (seed, capture_time) in enumerate(zip(scene_seeds, capture_times, strict=True)):
        pixels = np.random.default_rng(seed).integers(0, 200, (24, 24, 3), np.uint8) + index
        exif = PIL.Image.Exif()
        if capture_time:
            exif.get_ifd(IFD.Exif)[ExifTag.DateTimeOriginal] = f"2024:05:01 {capture_time}"
        PIL.Image.fromarray(pixels).resize((96, 96)).save(directory / f"IMG_{index}.jpg", exif=exif)
        rows.append({"source": f"IMG_{index}.jpg", "x1": 0, "y1": 0, "x2": 20, "y2": 20, "label": "fish"})
    return read_annotations(pd.DataFrame(rows), media=directory)


@pytest.mark.parametrize(
    ("scene_seeds", "capture_times"),
    [
        ([0, 1, 2, 3, 4], ["10:00:00", "10:00:08", "10:00:16", "10:05:00", "11:00:00"]),
        ([0, 0, 0, 1, 2], [None] * 5),
    ],
)
def test_bursts_are_found_by_capture_time_or_by_content(scene_seeds, capture_times, tmp_path):
    data = write_photos(tmp_path, scene_seeds, capture_times)
    bursts = find_bursts(data)
    assert bursts == {f"IMG_{index}.jpg": "IMG_0.jpg" for index in range(3)}
    assert split_data(data, "detector", ["IMG_1.jpg"], bursts)[1] == set(bursts)


@settings(max_examples=15)
@given(st.lists(st.tuples(st.sampled_from("abcde"), st.sampled_from("xy")), min_size=2, max_size=20))
def test_the_split_keeps_bursts_whole(rows):
    boxes = pd.DataFrame(rows, columns=["burst", "label"])
    boxes["group"] = boxes["burst"] + boxes.index.astype(str)
    bursts = dict(zip(boxes["group"], boxes["burst"], strict=True))
    _, recordings = split_data(Annotations(boxes, boxes, {}), "detector", None, bursts)
    assert (boxes["group"].isin(recordings).groupby(boxes["burst"]).nunique() == 1).all()


def test_recordings_that_the_initial_model_saw_are_held_out_last():
    boxes = pd.DataFrame({"group": list("abcdef"), "label": "x"})
    data = Annotations(boxes, boxes, {})
    assert split_data(data, "recognizer", None, {}, set("abcde"))[1] == {"f"}
    assert len(split_data(data, "recognizer", None, {}, set("abcdef"))[1]) == 2


def test_a_gain_in_one_recording_of_three_may_be_chance():
    recordings = pd.Series(list("abc")).repeat(30)

    def get_lower_bound(gains):
        return compute_nested_interval(recordings, lambda counts: np.average(gains, weights=counts))[0]

    assert get_lower_bound(np.arange(90) < 30) == 0
    assert get_lower_bound(np.arange(90) % 3 == 0) > 0.2


def test_impossible_time_limit_is_reported_before_any_frame_is_read(tiny_boxes, tmp_path):
    events = []
    model = train_tiny(
        "matanet",
        tiny_boxes,
        tmp_path,
        minutes=1e-4,
        tell=events.append,
        progress=lambda x, _: events.append(x),
    )
    first_stage_index = events.index("Extracting views")
    assert any("--minutes cannot be kept" in event for event in events[:first_stage_index])
    assert events.count("Extracting views") < 10
    assert model.validation and len(load_manifest(tmp_path, "recognizer").labels) == 3
