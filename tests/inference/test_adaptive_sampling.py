from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from support.blob_footage import RunInterrupted, read_tables, run_fakes, stop_after, write_clip
from support.fakes import BLUE, GREEN, RED, WATER, BlobDetector, BlobRecognizer, draw_blobs

from mfpipe.pipeline.backends.compute import Compute
from mfpipe.pipeline.base.records import Frame
from mfpipe.pipeline.inference.decoding import Window
from mfpipe.pipeline.inference.frame_selection import FrameSampler
from mfpipe.pipeline.inference.scene_change import drop_static_frames
from mfpipe.pipeline.media.sampling import MAX_CHANGING_INTERVAL_S, MAX_STATIC_INTERVAL_S
from mfpipe.pipeline.store.records import BOX_ROW
from mfpipe.pipeline.tracking.camera import CameraStep
from mfpipe.pipeline.tracking.tracker import TrackerSettings

FRAME_COUNT = 500


def get_survey_blobs(index):
    """At 5 frames a second: a resting animal, one that swims for 50 s, and brief visits of others."""
    blobs = [(10, 95, 34, 115, GREEN)]
    if 100 <= index < 350:
        x = 10 + abs(index * 2 % 200 - 100)
        blobs.append((x, 5, x + 20, 21, RED))
    if 251 <= index < 253:  # Between two base frames, while another animal moves.
        blobs.append((100, 70, 120, 86, RED))
    if 431 <= index < 434:  # Across an image that is otherwise static.
        blobs.append((20 * (index - 429), 45, 20 * (index - 429) + 24, 65, BLUE))
    return blobs


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    return write_clip(tmp_path_factory.mktemp("adaptive") / "a.mp4", FRAME_COUNT, scene=get_survey_blobs)


@pytest.fixture(scope="module")
def adaptive_run(video):
    return run_fakes(video, video.parent / "adaptive", fps="auto")


def test_counts_equal_those_of_a_fixed_rate_from_fewer_frames(video, adaptive_run, tmp_path):
    fixed, adaptive = run_fakes(video, tmp_path).results, adaptive_run.results
    expected, actual = (results.counts.set_index("taxon") for results in (fixed, adaptive))

    assert len(fixed.frames) == FRAME_COUNT > 4 * len(adaptive.frames)
    assert actual["max_n"][[RED, GREEN, BLUE]].tolist() == [2, 1, 1]
    pd.testing.assert_frame_equal(actual[["max_n", "n_tracks"]], expected[["max_n", "n_tracks"]])
    assert actual["mean_count"][GREEN] == pytest.approx(1)
    assert actual["mean_count"].tolist() == pytest.approx(expected["mean_count"].tolist(), abs=0.01)
    assert actual["mean_count"][BLUE] == pytest.approx(3 / FRAME_COUNT)
    assert "weighted by the time" in (adaptive_run.run_directory / "report.html").read_text()

    # A fixed rate was the default of earlier releases, whose runs must not be processed again.
    detector = BlobDetector()
    assert len(run_fakes(video, tmp_path, fps="auto", detector=detector).results.frames) == FRAME_COUNT
    assert detector.batch_sizes == []


def test_resuming_and_changing_the_recognizer_select_the_same_frames(video, adaptive_run, tmp_path):
    detector = BlobDetector()
    options = {"fps": "auto", "detector": detector}
    for update_count, recognizer in ((1, "other"), (3, "other"), (2, "colours"), (5, "colours")):
        with pytest.raises(RunInterrupted):
            interruption = {"on_progress": stop_after(update_count), "recognizer": BlobRecognizer(recognizer)}
            run_fakes(video, tmp_path, **options, **interruption)
    assert read_tables(run_fakes(video, tmp_path, **options).run_directory) == read_tables(
        adaptive_run.run_directory
    )
    assert sum(detector.batch_sizes) == len(adaptive_run.results.frames)


def test_gpu_decodes_files_in_parallel_and_selects_the_same_frames(video, adaptive_run, tmp_path):
    detector = BlobDetector()
    detector.on_gpu = True
    inputs = [video, write_clip(tmp_path / "media" / "b.mp4", 30)]
    run = run_fakes(inputs, tmp_path / "run", fps="auto", detector=detector, compute=Compute(threads=4))

    detections = run.results.detections.query("source == 'a.mp4'")
    columns = ["frame", "track_id", "x1", "taxon"]
    pd.testing.assert_frame_equal(detections[columns], adaptive_run.results.detections[columns])
    assert np.median(detector.batch_sizes) == 32


def test_default_restores_an_adaptive_store_and_otherwise_keeps_the_fixed_rate(tmp_path):
    clip = write_clip(tmp_path / "a.mp4", 160, scene=lambda _: [(10, 95, 34, 115, GREEN)])
    frame_counts = [
        len(run_fakes(clip, tmp_path / "run", fps=fps).results.frames) for fps in ("auto", 5, "auto")
    ]
    assert frame_counts == [8, 160, 8]
    run_fakes(clip, tmp_path / "run", fps=5)
    assert (
        len(run_fakes(clip, tmp_path / "run", fps="auto", detector=BlobDetector("new")).results.frames) == 160
    )


def test_short_video_gives_the_counts_of_the_fixed_rate(tmp_path):
    clip = write_clip(tmp_path / "a.mp4", 140, scene=get_survey_blobs)
    adaptive, fixed = (run_fakes(clip, tmp_path / str(fps), fps=fps).results for fps in ("auto", 5))
    assert len(adaptive.frames) == 140
    pd.testing.assert_frame_equal(adaptive.counts, fixed.counts)


@pytest.mark.parametrize("seed", range(4))
def test_base_frames_bound_every_interval_and_do_not_depend_on_the_start(seed):
    rng = np.random.default_rng(seed)
    times_s = np.cumsum(rng.choice([0.125, 0.2, 0.25], 150))
    positions = np.cumsum(rng.random(len(times_s)) < 0.04) % 5 * 6
    frames = [
        Frame(index, times_s[index], draw_blobs([(x, 2, x + 4, 6, RED)], 32, 8))
        for index, x in enumerate(positions)
    ]

    def list_kept(start):
        kept = drop_static_frames(frames[start + 1 :], frames[start] if start >= 0 else None)
        return [(frame.index, is_base) for frame, is_base in kept]

    kept = list_kept(-1)
    bases = [index for index, is_base in kept if is_base]
    assert (bases[0], bases[-1]) == (0, len(frames) - 1)
    assert set(np.flatnonzero(np.diff(positions)) + 1) <= dict(kept).keys()
    for first, last in pairwise(bases):
        assert times_s[last] - times_s[first] <= MAX_STATIC_INTERVAL_S < TrackerSettings().track_timeout_s
        for index in first + np.flatnonzero(np.diff(positions[first : last + 1])):
            assert times_s[last] - times_s[index] <= MAX_CHANGING_INTERVAL_S
    start = bases[len(bases) // 2]
    assert list_kept(start) == [item for item in kept if item[0] > start]


def list_dense_seconds(class_ids_by_second, steps_by_second=None):
    """Return the seconds of a changing video in which a FrameSampler processes all five frames."""
    sampler, image, dense_seconds = FrameSampler(0.5), np.full((10, 100, 3), WATER, np.uint8), []
    for second, class_ids in enumerate(class_ids_by_second):
        rows = np.zeros(len(class_ids), BOX_ROW)
        rows["class_id"], rows["det_conf"] = class_ids, 0.9
        window = Window(
            [Frame(index, index / 5, image) for index in range(5 * second, 5 * second + 5)],
            [(steps_by_second or {}).get(second, CameraStep())] * 5,
            [False] * 4 + [True],
        )
        if len(sampler.select_frames(window, lambda indices, rows=rows: [rows] * len(indices))) == 5:
            dense_seconds.append(second)
    return dense_seconds


def test_sampling_is_dense_around_rare_counts_only():
    class_ids = [[0, 0, 0]] * 10 + [[0]] * 10
    class_ids[12], class_ids[16] = [0, 0, 0, 0], [0, 1]
    assert list_dense_seconds(class_ids) == [*range(8), 12, 13, 16, 17]


def test_counts_are_forgotten_after_five_minutes():
    assert list_dense_seconds([[0, 0]] * 10 + [[]] * 300 + [[0]])[-1] == 310
    assert list_dense_seconds([[0, 0]] * 10 + [[]] * 200 + [[0]])[-1] == 7


def test_moving_camera_gets_every_frame_and_handling_clears_the_counts():
    pan = CameraStep(0.2, np.array([[1, 0, 3], [0, 1, 0]], float))
    sway = CameraStep(0.2, np.array([[1, 0, 1], [0, 1, 0]], float))
    steps = {10: pan, 12: sway, 15: CameraStep(0.8)}
    assert list_dense_seconds([[0]] * 30, steps) == [*range(8), 10, *range(15, 23)]
