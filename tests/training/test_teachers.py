from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import supervision as sv
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st
from support.blob_footage import write_still

from mfpipe.pipeline import read_annotations
from mfpipe.pipeline.base.errors import UsageError
from mfpipe.pipeline.base.records import BOX_COLUMNS, ModelInfo
from mfpipe.pipeline.cli import main
from mfpipe.pipeline.models.registry import CONFIGS
from mfpipe.pipeline.taxonomy.table import read_taxonomy
from mfpipe.pipeline.training import teachers
from mfpipe.pipeline.training.data import combine_datasets, limit_frames_per_source, load_datasets
from mfpipe.pipeline.training.job import TrainingJob
from mfpipe.pipeline.training.teachers import DetectorTeacher, create_pseudo_labels
from mfpipe.recognizers.model_labels import add_model_labelled_boxes
from mfpipe.recognizers.settings import RecognizerSettings

LABELS = ("Selachii", "Lutjanidae", "Teleostei", "not an animal")
SHARK, BAIT = (0, 0, 60, 40), (0, 80, 30, 120)
FISH, OTHER_FISH = (100, 10, 120, 20), (130, 40, 150, 50)


class FixedDetector:
    def __init__(self, name, *detections):
        self.info, self.detections, self.call_count = ModelInfo(name, repr(detections), LABELS), detections, 0

    def detect(self, images, conf):
        self.call_count += 1
        boxes, confidence, labels = zip(*self.detections, strict=True)
        class_ids = np.array([LABELS.index(label) for label in labels])
        return [
            sv.Detections(np.array(boxes, float), confidence=np.array(confidence), class_id=class_ids)
        ] * len(images)


@pytest.fixture
def job(tmp_path):
    """A data set with sharks and bait only, and a complete one with bony fishes."""
    datasets = []
    for name, rows in {
        "bruv": [(*SHARK, "Selachii"), (*BAIT, "not an animal")],
        "reef": [(*FISH, "Teleostei")],
    }.items():
        write_still(tmp_path / name / "a.png", [])
        pd.DataFrame(rows, columns=[*BOX_COLUMNS, "label"]).assign(source="a.png").to_csv(
            tmp_path / name / "boxes.csv", index=False
        )
        datasets.append(read_annotations(tmp_path / name / "boxes.csv"))
    taxonomy = read_taxonomy(CONFIGS / "starter" / "taxonomy.csv")
    data = combine_datasets(datasets)
    return TrainingJob(
        "recognizer", {}, data, frozenset(), taxonomy, tmp_path, tmp_path, complete_for=(("Selachii",), None)
    )


@pytest.fixture
def register_teachers(monkeypatch):
    def register(*detectors):
        by_name = {detector.info.name: detector for detector in detectors}
        monkeypatch.setattr(teachers, "load_detector", lambda name, _: by_name[name])
        return [
            DetectorTeacher(detector=name, ignore_confidence=0.2, accept_confidence=0.6) for name in by_name
        ]

    return register


def get_pseudo_labels(job, settings):
    table = create_pseudo_labels(job, settings, job.data.frames)
    return {
        (row.source, (row.x1, row.y1, row.x2, row.y2)): (row.label, row.is_accepted)
        for row in table.itertuples()
    }


def test_teacher_completes_only_what_the_annotations_lack(job, register_teachers):
    detector = FixedDetector(
        "a",
        (FISH, 0.9, "Lutjanidae"),
        (OTHER_FISH, 0.3, "Teleostei"),
        ((70, 50, 80, 60), 0.1, "Teleostei"),  # Below ignore_confidence.
        ((2, 2, 60, 42), 0.9, "Teleostei"),  # The shark.
        ((10, 10, 20, 20), 0.9, "Teleostei"),  # The shark's fin.
        ((0, 80, 30, 100), 0.9, "Teleostei"),  # The bait.
        ((100, 80, 150, 110), 0.9, "Selachii"),  # The set has every shark.
        ((60, 90, 80, 110), 0.9, "not an animal"),
    )
    assert get_pseudo_labels(job, register_teachers(detector)) == {
        ("0/a.png", FISH): ("Teleostei", True),
        ("0/a.png", OTHER_FISH): ("Teleostei", False),
    }


def test_agreeing_teachers_add_their_support_to_the_first_box(job, register_teachers):
    first = FixedDetector("a", (FISH, 0.35, "Teleostei"), (OTHER_FISH, 0.35, "Teleostei"))
    second = FixedDetector("b", ((101, 10, 121, 21), 0.35, "Teleostei"))
    assert get_pseudo_labels(job, register_teachers(first, second)) == {
        ("0/a.png", FISH): ("Teleostei", True),
        ("0/a.png", OTHER_FISH): ("Teleostei", False),
    }


def test_teacher_detections_are_cached_until_a_file_changes(job, register_teachers):
    detector = FixedDetector("a", (FISH, 0.9, "Teleostei"))
    settings = register_teachers(detector)
    assert get_pseudo_labels(job, settings) == get_pseudo_labels(job, settings)
    assert detector.call_count == 1
    write_still(job.data.media["0/a.png"].path, [], width=161)
    get_pseudo_labels(job, settings)
    assert detector.call_count == 2


def test_recognizer_gains_unannotated_groups_and_background(job, register_teachers):
    detector_teachers = register_teachers(FixedDetector("a", (FISH, 0.9, "Lutjanidae")))
    settings = RecognizerSettings(
        architecture="", backbone="", detector_teachers=detector_teachers, background_fraction=1
    )
    added = add_model_labelled_boxes(job, settings).data.boxes.query("is_model_labelled")
    assert added.query("label == 'Teleostei'")[["source", *BOX_COLUMNS]].to_numpy().tolist() == [
        ["0/a.png", *FISH]
    ]
    background = added.query("label == 'not an animal'")
    assert sorted(background["source"]) == ["0/a.png", "1/a.png"]
    assert (sv.box_iou_batch(background[BOX_COLUMNS].to_numpy(float), np.array([FISH])) < 0.05).all()


def test_detector_labels_exclude_not_an_animal(job):
    assert job.labels == ["Selachii", "Teleostei", "not an animal"]
    assert replace(job, role="detector").labels == ["Selachii", "Teleostei"]


def test_complete_for_overrides_a_path_and_rejects_an_unknown_one(tiny_boxes, tmp_path):
    assert load_datasets([tiny_boxes], "detector", None, None)[0].complete_for is None
    assert load_datasets([tiny_boxes], "detector", None, None, {str(tiny_boxes): ["fish"]})[
        0
    ].complete_for == ("fish",)
    with pytest.raises(UsageError, match="not one of the --gt paths"):
        load_datasets([tiny_boxes], "detector", None, None, {tmp_path: []})


def test_ultralytics_trainer_refuses_partly_annotated_data(tiny_boxes, tmp_path):
    options = [
        "--gt",
        str(tiny_boxes),
        "--complete-for",
        str(tiny_boxes),
        "",
        "--out",
        str(tmp_path / "model"),
    ]
    result = CliRunner().invoke(
        main, ["train", "detector", "--preset=yolo26n", "--set=weights=null", *options]
    )
    assert result.exit_code == 2
    assert "partly annotated" in result.output


@given(st.integers(1, 300), st.integers(1, 50))
def test_frame_limit_keeps_evenly_spaced_frames(frame_count, max_count):
    frames = pd.DataFrame({"source": ["a"] * frame_count + ["b"], "frame": [*range(frame_count), 0]})
    kept = limit_frames_per_source(frames, max_count).groupby("source")["frame"].agg(list)
    assert (len(kept["a"]), kept["b"]) == (min(frame_count, max_count), [0])
    assert np.diff([*kept["a"], frame_count]).max() <= frame_count / max_count + 1
