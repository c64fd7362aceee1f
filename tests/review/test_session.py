import threading

import numpy as np
import pytest
from pydantic import TypeAdapter
from support.fakes import BLUE, GREEN, RED, BlobRecognizer
from support.reviews import get_keys, read_counts, send_request
from support.surveys import Clip, Track, create_run

from mfpipe.pipeline.base.errors import UsageError
from mfpipe.pipeline.results import source_tracks
from mfpipe.pipeline.results.derive import load_results
from mfpipe.pipeline.review import background_writer, top_predictions
from mfpipe.pipeline.review.actions import ActionRequest
from mfpipe.pipeline.review.background_writer import BackgroundWriter
from mfpipe.pipeline.review.groups import cluster_points, reduce_dimensions
from mfpipe.pipeline.review.names import TaxonNames
from mfpipe.pipeline.review.serializers import serialize_frame
from mfpipe.pipeline.review.session import Session
from mfpipe.pipeline.review.timeline import serialize_timeline
from mfpipe.pipeline.review.track_index import TrackFilter
from mfpipe.pipeline.store.corrections import OUT_OF_DATE_FILE, CorrectionStore
from mfpipe.pipeline.workflows import report
from mfpipe.pipeline.workflows import review as review_workflow


def create_session(run_directory, tracks):
    return Session(load_results(create_run(run_directory, {"a.mp4": Clip(tracks, n_frames=20)})))


def apply_action(session, kind, track_ids=(), unseen_ids=(), **fields):
    seen = {f"0:{track_id}": None for track_id in track_ids}
    keys = [*seen, *(f"0:{track_id}" for track_id in unseen_ids)]
    request = TypeAdapter(ActionRequest).validate_python(
        {"kind": kind, "tracks": keys, "seen": seen} | fields
    )
    with session.begin_action("", request.needs_recount) as (corrector, index):
        return request.apply(corrector, index)


def list_tracks(session):
    tracks, _ = session.get_index().select_tracks(TrackFilter())
    return list(zip(tracks["track_id"], tracks["concern"], strict=True))


def test_track_list_starts_with_tracks_that_determine_counts(tmp_path):
    early, late = range(3), range(6, 9)
    tracks = [Track(late), Track(early), Track(early), Track(range(12, 15))]
    tracks += [Track(early, GREEN), Track(late, GREEN), Track(early, novelty=1), Track(late, novelty=1)]
    tracks += [Track(range(15 + n, 16 + n), scores=[0.5, 0.5, 0]) for n in range(4)]
    listed = list_tracks(create_session(tmp_path, tracks))
    assert listed[:6] == [(2, "maxn"), (3, "maxn"), (5, "maxn"), (7, "maxn"), (6, "rare"), (8, "unknown")]
    assert [concern for _, concern in listed[6:]] == ["uncertain"] * 4 + ["other"] * 2


def test_track_list_follows_max_n_to_another_frame(tmp_path):
    session = create_session(
        tmp_path, [Track(range(3))] * 3 + [Track(range(5, 8))] * 2 + [Track(range(9, 12))]
    )
    apply_action(session, "reject", [1, 2])
    apply_action(session, "accept", [6])
    assert list_tracks(session) == [(4, "maxn"), (5, "maxn"), (3, "other")]


def test_frame_can_be_annotated_in_run_without_tracks(tmp_path):
    session = create_session(tmp_path, [])
    assert list_tracks(session) == []
    assert serialize_timeline(session.get_index(), "a.mp4", "")["total_peaks"] == []
    box = {"x1": 5, "y1": 5, "x2": 500, "y2": 30, "taxon": RED, "count": 2}
    apply_action(session, "annotate", source=0, frame=3, boxes=[box])
    [saved] = serialize_frame(session.get_index(), 0, 3)["boxes"]
    assert (saved["x2"], saved["taxon"], saved["count"]) == (160, RED, 2)
    assert serialize_timeline(session.get_index(), "a.mp4", "Pomacentridae")["taxon_peaks"] == [[3, 2]]


def test_timeline_joins_the_chapters_of_a_deployment(tmp_path):
    clips = {"GX010001.MP4": Clip([Track([2, 3])]), "GX020001.MP4": Clip([Track([4], GREEN), Track([4, 5])])}
    index = Session(load_results(create_run(tmp_path, clips))).get_index()
    timeline = serialize_timeline(index, index.results.deployments["deployment"].item(), GREEN)
    assert timeline["sources"] == [{"source": 0, "start": 0}, {"source": 1, "start": 10}]
    assert (timeline["total_peaks"], timeline["taxon_peaks"]) == (
        [[2, 1], [3, 1], [14, 2], [15, 1]],
        [[14, 1]],
    )


def test_accept_confirms_the_displayed_taxon(tmp_path):
    session = create_session(tmp_path, [Track(range(3))])
    apply_action(session, "rename", unseen_ids=[1], name={"taxon": BLUE})
    apply_action(session, "accept", [1], seen={"0:1": {"taxon": RED, "is_verified": False}})
    assert session.get_results().tracks[["taxon", "verified"]].to_numpy().tolist() == [[RED, True]]


def test_unseen_tracks_are_named_but_not_verified(tmp_path):
    session = create_session(tmp_path, [Track(range(3)) for _ in range(5)])
    apply_action(session, "accept", [3], unseen_ids=[1])
    apply_action(session, "rename", [1], unseen_ids=[2, 3], name={"taxon": BLUE})
    apply_action(session, "reject", [4], unseen_ids=[5])
    assert session.get_results().tracks[["taxon", "verified", "reason", "excluded"]].to_numpy().tolist() == [
        [BLUE, True, "renamed in review", ""],
        [BLUE, False, "named with its group in review", ""],
        [RED, True, "", ""],
        ["not an animal", True, "rejected in review", "rejected"],
        ["not an animal", False, "named with its group in review", "not an animal"],
    ]
    assert apply_action(session, "undo").message == "Undone: Rejected 2 tracks"


def test_names_are_completed_and_resolved(run):
    names = TaxonNames(load_results(run), ["Psolus sp. 1"])
    assert names.complete_name("chro") == [GREEN, "Chromis"]
    assert names.complete_name("Chromis")[0] == "Chromis"
    assert names.resolve_taxon(" amphiprion_CLARKII", False) == RED
    assert names.resolve_taxon("Psolus sp. 2", False) == "Psolus sp. 2"
    with pytest.raises(UsageError, match=f"Did you mean {RED}"):
        names.resolve_taxon("Amphiprion clarki", False)


def test_undo_removes_new_name(run):
    session = Session(load_results(run))
    apply_action(session, "rename", [1], name={"taxon": "Chromis crysura", "lineage": []})
    assert session.get_results().taxonomy.get_rank("Chromis crysura") == "species"
    apply_action(session, "undo")
    assert not session.get_index().names.find_taxon("Chromis crysura")


def test_clusters_separate_classes_including_rare_one():
    random = np.random.default_rng(0)
    classes = np.repeat(np.arange(5), [500, 300, 100, 50, 4])
    embeddings = random.normal(size=(5, 200))[classes] + random.normal(0, 0.3, (len(classes), 200))
    groups = cluster_points(reduce_dimensions(np.array_split(embeddings.astype(np.float16), 3)))
    assert sorted(np.concatenate(groups)) == list(range(len(classes)))
    assert all(len(set(classes[group])) == 1 for group in groups)


def test_recognizer_is_loaded_once_on_demand_and_may_be_missing(run, monkeypatch):
    results, specs = load_results(run), []
    image, box = np.full((40, 40, 3), (20, 20, 220), np.uint8), np.array([5, 5, 30, 30])
    object.__setattr__(results.setup.recognizer_info, "spec", str(run / "moved"))
    predictor = top_predictions.Predictor(results, None, None)
    assert "cannot be used" in predictor.predict_box(image, box, results).message
    monkeypatch.setattr(
        top_predictions, "load_recognizer", lambda spec, _: specs.append(spec) or BlobRecognizer()
    )
    assert [predictor.predict_box(image, box, results).taxon for _ in range(2)] == [BLUE, BLUE]
    assert specs == [str(run / "moved")]


def test_run_is_marked_out_of_date_until_outputs_include_every_correction(run):
    session, marker = Session(load_results(run)), run / OUT_OF_DATE_FILE
    for later_kind in ("accept", "undo"):
        apply_action(session, "reject", [1])
        revision = session.get_results().revision
        apply_action(session, later_kind, [2])
        CorrectionStore(run).mark_up_to_date(revision)
        assert marker.exists()
        report.write_outputs(run, picture_seconds=0)
        assert not marker.exists()


def test_large_survey_writes_counts_before_other_outputs(run, monkeypatch):
    def write_counts_and_signal(results):
        report.write_counts(results)
        written.set()

    written = threading.Event()
    monkeypatch.setattr(source_tracks, "MAX_BATCH_ROWS", 1)
    monkeypatch.setattr(background_writer, "LARGE_OUTPUTS_DEBOUNCE_S", 600)
    monkeypatch.setattr(review_workflow, "write_counts", write_counts_and_signal)
    with review_workflow.review(run) as page:
        send_request(page.url + "actions", {"kind": "reject", "tracks": get_keys(page.url, taxon=BLUE)})
        assert written.wait(30)
        assert BLUE not in read_counts(run) and (run / OUT_OF_DATE_FILE).exists()
    assert BLUE not in (run / "detections.csv").read_text() and not (run / OUT_OF_DATE_FILE).exists()


def test_background_write_is_retried_after_failure_and_at_close():
    def write():
        error_messages.append(writer.error_message)
        if len(error_messages) == 1:
            raise PermissionError("counts.csv is open")
        retried.set()

    error_messages, retried = [], threading.Event()
    writer = BackgroundWriter(write, 0.1)
    writer.notify_change()
    assert retried.wait(20)
    writer.notify_change()
    writer.close()
    assert (error_messages, writer.is_pending) == (["", "counts.csv is open", ""], False)
