import numpy as np
import pytest
from support.blob_footage import run_fakes
from support.fakes import RED, WATER, draw_blobs

from mfpipe.pipeline.base.records import Frame
from mfpipe.pipeline.exports.annotated_media import write_video
from mfpipe.pipeline.results.stable_period import (
    MIN_HANDLING_MOTION,
    find_adaptive_stable_period,
    find_stable_period,
)
from mfpipe.pipeline.tracking.camera import MAX_STATIONARY_MOTION, CameraMotionEstimator
from mfpipe.pipeline.workflows.report import report

SEABED = (
    np.random.default_rng(0).integers(40, 140, (30, 40, 1), np.uint8).repeat(4, 0).repeat(4, 1).repeat(3, 2)
)


def draw_over(background, blobs):
    layer = draw_blobs(blobs)
    return np.where((layer == WATER).all(axis=2, keepdims=True), background, layer)


def get_large_animals(index):
    """Eight animals that alternate between two positions, and so change half of the image."""
    corners = [(40 * column + 20 * (index % 2), 60 * row + 10) for column in range(4) for row in range(2)]
    return [(x + 1, y, x + 19, y + 36, (255, 160, 160)) for x, y in corners]


def estimate_motion(images):
    return [step.motion for step in CameraMotionEstimator().estimate_steps(images)[1:]]


def run_on_images(tmp_path, draw_image):
    write_video(tmp_path / "drop.mp4", (Frame(index, index, draw_image(index)) for index in range(140)), 1)
    return run_fakes(tmp_path / "drop.mp4", tmp_path / "run", recognizer=None).results


def get_max_n(results):
    return results.counts.set_index("taxon")["max_n"][RED]


@pytest.mark.parametrize(
    ("spans", "expected"),
    [
        ([(30, 0.8), (600, 0.03), (20, 0.9)], (30, 630)),
        ([(5, 0), (20, 0.8), (40, 0.02), (15, 0.7), (900, 0.05)], (80, None)),
        ([(300, 0.03), (20, 0.7), (300, 0.03), (10, 0.9)], (None, 620)),
        ([(600, 0.03)], (None, None)),
        ([(30, 0.03), (20, 0.8), (600, 0.03)], (None, None)),
        ([(30, 0.8), (600, 0.26)], (None, None)),
        ([(400, 0.6), (300, 0.02)], (None, None)),
        ([(10, 0.8), (60, 0.02)], (None, None)),
        ([(600, 0.03), (12, MAX_STATIONARY_MOTION)], (None, None)),
    ],
    ids=["drop", "pause", "bump", "fixed", "late motion", "slow ROV", "ROV stops", "short", "late school"],
)
def test_find_stable_period(spans, expected):
    motion = np.concatenate([np.full(duration_s, level) for duration_s, level in spans])
    assert find_stable_period(np.arange(len(motion), dtype=float), motion) == expected

    # Adaptive sampling keeps all five frames a second of a moving camera, and one in 25 of a static one.
    motion = motion.repeat(5)
    indices = np.flatnonzero((motion > MAX_STATIONARY_MOTION) | (np.arange(len(motion)) % 25 == 24))
    assert find_adaptive_stable_period(indices / 5, motion[indices]) == pytest.approx(expected)


@pytest.mark.parametrize("background", [SEABED, draw_blobs([])], ids=["seabed", "open water"])
def test_large_animals_are_not_camera_motion(background):
    images = [draw_over(background, get_large_animals(index)) for index in range(4)]
    assert estimate_motion(images) == [MAX_STATIONARY_MOTION] * 3


def test_changing_light_is_not_camera_motion():
    assert estimate_motion([SEABED + 40 * index for index in range(3)]) == [MAX_STATIONARY_MOTION] * 2


@pytest.mark.parametrize("shift", [3, 13, 70])
@pytest.mark.parametrize("rig", [[], [(76, 70, 84, 120, (250,) * 3), (65, 55, 95, 75, (10,) * 3)]])
def test_moving_camera_is_detected_with_a_bait_arm_in_view(shift, rig):
    images = [draw_over(np.roll(SEABED, shift * index, axis=1), rig) for index in range(4)]
    assert min(estimate_motion(images)) > MIN_HANDLING_MOTION


def test_animals_that_arrive_in_the_last_seconds_are_counted(tmp_path):
    results = run_on_images(tmp_path, lambda i: draw_over(SEABED, get_large_animals(i) if i >= 128 else []))
    assert (get_max_n(results), results.deployments["period"][0]) == (8, "whole")


def test_hands_before_the_camera_settles_are_not_counted(tmp_path):
    def draw_image(index):
        hands, fish = [(10, 10, 40, 40, RED), (90, 10, 120, 40, RED)], [(50, 60, 80, 80, RED)]
        blobs = hands if index < 10 else fish if 60 < index < 70 else []
        return draw_over(np.roll(SEABED, 13 * min(index, 10), axis=1), blobs)

    results = run_on_images(tmp_path, draw_image)
    assert (get_max_n(results), results.deployments["period"][0]) == (1, "settled")
    assert results.deployments["start_s"][0] == pytest.approx(11, abs=1)
    assert "handled" in results.notes[0]
    assert get_max_n(report(results.run, trim_handling=False)) == 2
    (tmp_path / "sheet.csv").write_text("deployment,source,start_s\nA,drop.mp4,0\n")
    assert get_max_n(report(results.run, trim_handling=True, deployments=tmp_path / "sheet.csv")) == 2
