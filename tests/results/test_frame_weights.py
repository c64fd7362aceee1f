import numpy as np
import pandas as pd
import pytest
from support.surveys import Clip, Track, create_run, get_named_counts

from mfpipe.pipeline.results.derive import load_results
from mfpipe.pipeline.results.derived_tables import get_timeline_bin_counts
from mfpipe.pipeline.results.frame_boxes import get_frame_boxes
from mfpipe.pipeline.results.frame_weights import compute_frame_weights

SOURCES = pd.DataFrame(
    {"source": ["a", "b", "c"], "kind": ["video", "still", "video"], "duration_s": [7.6, np.nan, 0.2]}
)


def test_video_frames_weigh_their_time_and_reviewed_frames_nothing():
    frames = pd.DataFrame(
        {"source": [*"aaaaaaabc"], "time_s": [0, 1, 3, 6, 6.2, 6.4, 7.4, 0, 0], "is_sampled": True}
    )
    frames.loc[2, "is_sampled"] = False
    weights = compute_frame_weights(frames, SOURCES, is_adaptive=True)
    assert weights == pytest.approx([3, 27, 0, 1, 1, 3, 3, 1, 1])
    assert compute_frame_weights(frames, SOURCES, is_adaptive=False).tolist() == [1, 1, 0, 1, 1, 1, 1, 1, 1]


@pytest.mark.parametrize("seed", range(5))
def test_weights_are_positive_and_add_up_to_the_duration(seed):
    times_s = np.cumsum([0, *np.random.default_rng(seed).choice([0.17, 0.2, 0.6, 1.03, 1.2, 5], 50)])
    frames = pd.DataFrame({"source": "a", "time_s": times_s, "is_sampled": True})
    weights = compute_frame_weights(frames, SOURCES.assign(duration_s=times_s[-1] + 0.2), is_adaptive=True)
    assert weights.min() > 0
    assert weights.sum() / 5 == pytest.approx(times_s[-1] + 0.2)


def test_mean_audit_and_timeline_of_an_adaptive_run_follow_time(tmp_path):
    """A tenth of the time has an animal in view, and three quarters of the processed frames."""
    processed = [*range(500), *range(500, 5000, 25)]
    clip = Clip([Track(range(500))], n_frames=5000, processed=processed)
    short_clip = Clip([Track([0, 25, 50, 75, 76, 99])], n_frames=100, processed=[0, 25, 50, 75, 76, 99])
    results = load_results(create_run(tmp_path, {"a.mp4": clip, "b.mp4": short_clip}, adaptive=True))

    assert list(get_named_counts(results, "mean_count").values()) == pytest.approx([0.1, 1])
    assert (results.queue.query("reason == 'audit' and source == 'a.mp4'")["frame"] < 500).mean() < 0.25
    assert get_timeline_bin_counts(results.deployments, results.context).tolist() == [100, 3]


def test_resting_animal_is_located_between_distant_frames_of_an_adaptive_run(tmp_path):
    clip = Clip([Track([0, 25]), Track([50])], n_frames=51, processed=[0, 25, 50])
    (batch,) = load_results(create_run(tmp_path, {"a.mp4": clip}, adaptive=True)).iter_batches()
    track_ids = [get_frame_boxes(batch, "a.mp4", frame).boxes["track_id"].tolist() for frame in (12, 42, 49)]
    assert track_ids == [[1], [1], [2]]
