"""Continuing a model on a reviewed run or on annotation files."""

import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from click.testing import CliRunner
from safetensors.torch import load_file
from support.blob_footage import run_fakes, write_still
from support.fakes import BLUE, GREEN, LABELS, LINEAGES, OUT_OF_DISTRIBUTION_COLOUR, RED

from mfpipe.detectors.dino_yolo.network import DinoYolo
from mfpipe.detectors.dino_yolo.site_update import RANK, SiteUpdate, apply_site_updates, find_updated_layers
from mfpipe.pipeline import (
    detect_classify,
    evaluate,
    export_run,
    load_detector,
    load_recognizer,
    load_results,
    read_annotations,
    train,
)
from mfpipe.pipeline.base.errors import InputError, UsageError
from mfpipe.pipeline.base.records import BOX_COLUMNS
from mfpipe.pipeline.cli import main
from mfpipe.pipeline.models.manifest import load_manifest, write_manifest
from mfpipe.pipeline.results.verified import load_frame_annotations
from mfpipe.pipeline.taxonomy.tree import Taxonomy
from mfpipe.pipeline.training.initial_model import find_rank_labels

pytestmark = pytest.mark.usefixtures("without_conversion")

NEW_SPECIES = "Chromis viridis"
FRAME_COLUMNS = ["source", "frame", *BOX_COLUMNS, "taxon"]
SHORT = {"optimizer.epochs": 2, "tuning.augmented_copy_count": 1}


def write_site(directory, deployment_count):
    """Write three stills of a new species for each deployment, and return their frame annotations."""
    rng, rows = np.random.default_rng(1), []
    for index in range(3 * deployment_count):
        source, (x, y) = f"drop{index // 3}/{index}.png", rng.integers(4, 80, 2)
        write_still(directory / source, [(x, y, x + 32, y + 26, OUT_OF_DISTRIBUTION_COLOUR)])
        rows.append((source, 0, x, y, x + 32, y + 26, NEW_SPECIES))
    return pd.DataFrame(rows, columns=FRAME_COLUMNS)


def invoke_command(*arguments):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def annotate_frames(run_directory, table):
    table.to_csv(path := run_directory.with_name("frames.csv"), index=False)
    invoke_command("review", run_directory, "--frames", path)


@pytest.fixture
def shipped_recognizer(tiny_model, tmp_path):
    directory = shutil.copytree(tiny_model("tsvt").directory, tmp_path / "shipped")
    manifest = load_manifest(directory, "recognizer")
    manifest.requires_species_admission = True
    write_manifest(directory, manifest)
    return directory


def test_the_loop_keeps_annotations_and_names_the_new_species(tiny_model, shipped_recognizer, tmp_path):
    boxes, run_directory = write_site(tmp_path / "footage", 8), tmp_path / "run"
    # The initial detector takes this site's red bait cages for animals. Half of them are reviewed.
    cage_sources = [f"{name}{index}/cage.png" for name in ("drop", "empty") for index in range(6)]
    for index, source in enumerate(cage_sources):
        x, y = 10 + 37 * index % 100, 10 + 23 * index % 70
        write_still(tmp_path / "footage" / source, [(x, y, x + 32, y + 26, RED)])
    empty_frames = pd.DataFrame({"source": cage_sources[:6], "frame": 0})
    initial = {"detector": tiny_model("dino-yolo").directory, "recognizer": shipped_recognizer}
    detect_classify(tmp_path / "footage", out=run_directory, **initial)
    annotate_frames(run_directory, pd.concat([boxes.head(18), empty_frames]))
    queue_length = len(load_results(run_directory).queue)
    changes = [
        "--set=optimizer.epochs=5",
        "--set=optimizer.rate=0.002",
        "--set=tuning.augmented_copy_count=1",
    ]
    output = invoke_command(
        "train", "detector", "--gt", run_directory, "--out", tmp_path / "detector", *changes
    )
    assert "old  AP50" in output and "80% interval" in output
    output = invoke_command("train", "recognizer", "--gt", run_directory, "--out", tmp_path / "recognizer")
    assert "old  accuracy 0.000" in output and "new  accuracy 1.000" in output
    assert f"Use it with --recognizer {tmp_path / 'recognizer'}" in output
    models = {role: tmp_path / role for role in initial}
    results = detect_classify(tmp_path / "footage", out=run_directory, **models).results
    assert len(results.queue) < queue_length
    assert results.unplaced.empty and results.frames["is_annotated"].sum() == 24
    assert len(load_frame_annotations(run_directory).boxes) == 18
    other_survey = detect_classify(tmp_path / "footage" / "drop7", out=tmp_path / "other", **models).results
    assert set(other_survey.detections["taxon"]) == {NEW_SPECIES}


def test_recognizer_keeps_its_classes_and_their_admission_rule(shipped_recognizer, tiny_boxes, tmp_path):
    boxes = write_site(tmp_path / "footage", 4).rename(columns={"taxon": "label"})
    boxes.loc[[0, 4], "label"] = ["Animalia", "Teleostei"]
    model = train(
        "recognizer",
        boxes,
        media=tmp_path / "footage",
        initial_model=shipped_recognizer,
        out=tmp_path / "new",
    )
    info = load_recognizer(model.directory).info
    assert info.labels == (*LABELS, NEW_SPECIES)
    assert info.requires_species_admission and info.admitted_labels == (NEW_SPECIES,)
    assert info.lineages == LINEAGES | {NEW_SPECIES: (*LINEAGES[GREEN][:-1], NEW_SPECIES)}
    assert str(tmp_path) not in (model.directory / "model.json").read_text()
    old, new = (
        load_file(x / "prototypes.safetensors")["prototypes"] for x in (shipped_recognizer, model.directory)
    )
    assert len(new) > len(old) and torch.equal(new[: len(old)], old)
    assert evaluate(tiny_boxes, gt_boxes=True, recognizers=[model.directory]).rows[-1].accuracy == 1


def test_model_that_is_no_better_is_not_recommended(tiny_model, tiny_boxes, tmp_path):
    initial = tiny_model("tsvt").directory
    output = invoke_command("train", "recognizer", "--gt", tiny_boxes, "--from", initial, "--out", tmp_path)
    assert "Keep the old model" in output and "Use it with" not in output


def test_detector_is_unchanged_on_images_unlike_the_site(tiny_model, tmp_path):
    boxes = write_site(tmp_path / "footage", 2).rename(columns={"taxon": "label"})
    initial = directory = tiny_model("dino-yolo").directory
    for label in (NEW_SPECIES, "crab"):
        options = {"media": tmp_path / "footage", "initial_model": directory, "out": tmp_path / label}
        directory = train("detector", boxes.assign(label=label), changes=SHORT, **options).directory
    assert load_detector(directory).info.labels == (*LABELS, NEW_SPECIES, "crab")
    old, new = (DinoYolo.from_directory(path) for path in (initial, directory))
    images = torch.zeros(1, 84, 112, 3, dtype=torch.uint8)
    site_features = new.site_updates[0].prototypes[0, :, None, None].expand(1, -1, 6, 8) * 10
    for features, is_expected_equal in ((site_features, False), (-site_features, True)):
        old_scores, new_scores = (network.predict(images, features)[0]["scores"] for network in (old, new))
        assert torch.equal(old_scores, new_scores) == is_expected_equal


def test_site_update_reproduces_a_low_rank_change():
    torch.manual_seed(0)
    network = torch.nn.ModuleDict({"merge": torch.nn.ModuleDict({"conv": torch.nn.Conv2d(24, 32, 3, 2, 1)})})
    layer, features = network["merge"]["conv"], torch.rand(1, 24, 6, 6)
    difference = (torch.randn(32, RANK) @ torch.randn(RANK, 24 * 9)).view(layer.weight.shape) / 100
    update = SiteUpdate(find_updated_layers(network))
    update.set_difference("merge_conv", difference)
    update.min_similarity.zero_()
    with apply_site_updates(network, [update], features):
        actual = layer(features)
    torch.testing.assert_close(actual, torch.conv2d(features, layer.weight + difference, layer.bias, 2, 1))


def test_only_fully_annotated_frames_train_a_detector_or_are_exported(tmp_path):
    boxes, run_directory = write_site(tmp_path / "footage", 2), tmp_path / "run"
    run_fakes(tmp_path / "footage", run_directory)
    with pytest.raises(InputError, match="no frame annotation with a box for each animal"):
        train("detector", run_directory, out=tmp_path / "model")
    table = boxes.head(4).assign(count=[1, 30, 1, 1]).astype(dict.fromkeys(BOX_COLUMNS, float))
    table.loc[0, "taxon"], table.loc[3, [*BOX_COLUMNS, "taxon", "count"]] = "unknown", None
    annotate_frames(run_directory, table)
    annotations = load_frame_annotations(run_directory)
    assert annotations.frames["source"].tolist() == ["drop0/0.png", "drop0/2.png", "drop1/3.png"]
    assert annotations.boxes["label"].tolist() == ["", NEW_SPECIES]
    export_run(run_directory, "yolo", tmp_path / "yolo")
    exported = read_annotations(tmp_path / "yolo")
    assert (len(exported.frames), sorted(exported.boxes["label"])) == (3, [NEW_SPECIES, "unknown"])


def test_models_that_cannot_be_continued_are_named(tiny_model, tiny_boxes, shipped_recognizer, tmp_path):
    with pytest.raises(UsageError, match="cannot be continued"):
        train("detector", tiny_boxes, initial_model=tiny_model("yolo").directory, out=tmp_path / "model")
    write_site(tmp_path / "footage", 1)
    run_fakes(tmp_path / "footage", tmp_path / "run", recognizer=shipped_recognizer)
    shutil.rmtree(shipped_recognizer)
    with pytest.raises(InputError, match="no longer there; give its new path"):
        train("recognizer", tmp_path / "run", out=tmp_path / "model")


@pytest.mark.parametrize(
    ("labels", "inherited", "expected"),
    [
        ([RED, "Animalia", "Teleostei"], [], {"Animalia", "Teleostei"}),
        (["Animalia", "Teleostei"], [RED, "Animalia", "Teleostei"], {"Animalia"}),
        (["Pomacentridae", BLUE], [RED, GREEN], set()),
        (["Pomacentridae", RED, GREEN], [], {"Pomacentridae"}),
        (["animal", "crab"], [RED], {"animal"}),
    ],
)
def test_rank_labels(labels, inherited, expected):
    assert find_rank_labels(labels, inherited, Taxonomy(LINEAGES)) == expected
