import sqlite3
from contextlib import closing

import pandas as pd
import pytest
from support.fakes import BLUE, GREEN, RED
from support.surveys import Clip, Track, create_run, draw_box, get_default_box, get_named_counts

from mfpipe.pipeline.base.errors import InputError, UsageError
from mfpipe.pipeline.results.correcting import Corrector
from mfpipe.pipeline.results.derive import load_results
from mfpipe.pipeline.results.verified import load_verified_annotations
from mfpipe.pipeline.store.corrections import NOT_AN_ANIMAL
from mfpipe.pipeline.workflows.report import report, write_outputs

A, B, C = (("a.mp4", number) for number in (1, 2, 3))


@pytest.fixture
def corrector(tmp_path):
    tracks = [Track(range(8), conf=0.4), Track(range(8)), Track(range(8), GREEN)]
    return Corrector(load_results(create_run(tmp_path / "run", {"a.mp4": Clip(tracks)})))


def get_max_n(corrector):
    return {taxon: n for (_, taxon), n in get_named_counts(load_results(corrector.results.run)).items()}


def replace_clip(corrector, clip):
    return write_outputs(create_run(corrector.results.run, {"a.mp4": clip}))


def test_each_action_is_saved_and_undone_atomically(corrector):
    corrector.reject([C])
    corrector.rename([A, B], "Pomacentridae")
    corrector.accept([A])
    assert get_max_n(corrector) == {"Pomacentridae": 2}
    restarted = Corrector(load_results(corrector.results.run))
    assert [len(restarted.undo_action().corrections), len(restarted.undo_action().corrections)] == [1, 2]
    assert get_max_n(corrector) == {RED: 2}
    assert [len(restarted.undo_action().corrections), len(restarted.undo_action().corrections)] == [1, 0]
    assert get_max_n(corrector) == {RED: 2, GREEN: 1}


def test_new_species_of_known_genus_counts_for_its_ancestors(corrector):
    corrector.rename([A], "Chromis viridis")
    corrector.rename([B], "brown crab")
    counts = load_results(corrector.results.run).counts.set_index("taxon")
    assert counts.loc[["Chromis viridis", "Chromis", "brown crab"], "max_n"].tolist() == [1, 2, 1]
    assert counts.loc["Chromis viridis", ["rank", "max_n_verified"]].tolist() == ["species", True]
    assert not counts.loc["Chromis", "max_n_verified"]


def test_drawn_box_can_be_renamed_rejected_and_undone(corrector):
    drawn = draw_box(corrector, "a.mp4", 9, (100, 80, 130, 100), BLUE)
    assert get_max_n(corrector)[BLUE] == 1
    corrector.rename([("a.mp4", drawn.track_id)], "Zebrasoma")
    assert get_max_n(corrector) == {RED: 2, GREEN: 1, "Zebrasoma": 1}
    Corrector(load_results(corrector.results.run)).reject([("a.mp4", drawn.track_id)])
    assert get_max_n(corrector) == {RED: 2, GREEN: 1}
    corrector.undo_action()
    assert get_named_counts(replace_clip(corrector, Clip(processed=[0, 5]))) == {("a.mp4", "Zebrasoma"): 1}


def test_invalid_actions_save_nothing(corrector):
    for action in (
        lambda: corrector.reject([A, ("a.mp4", 99)]),
        lambda: corrector.rename([A], " "),
    ):
        with pytest.raises(UsageError):
            action()
    assert corrector.store.read_revision() == 0


def test_accepted_taxon_survives_new_recognizer_and_higher_conf(corrector):
    corrector.accept([A])
    replace_clip(corrector, Clip([Track(range(8), BLUE, conf=0.4), Track(range(8), BLUE)]))
    tracks = report(corrector.results.run, conf=0.6).tracks
    assert tracks[["label", "taxon", "verified", "excluded"]].to_numpy().tolist() == [
        [BLUE, RED, True, ""],
        [BLUE, BLUE, False, ""],
    ]


def test_corrections_match_new_tracks_by_iou(corrector):
    corrector.rename([A], BLUE)
    corrector.reject([B])
    corrector.accept([C])
    shifted = tuple(value + 2 for value in get_default_box(0))
    tracks = [
        Track(range(40), box=get_default_box(1)),
        Track(range(4), box=shifted),
        Track(range(4, 8), box=shifted),
    ]
    results = replace_clip(corrector, Clip(tracks, n_frames=40))
    assert results.tracks["taxon"].tolist() == [NOT_AN_ANIMAL, BLUE, BLUE]
    unmatched = pd.read_csv(results.run / "unplaced_corrections.csv")
    assert unmatched[["track_id", "kind", "taxon"]].to_numpy().tolist() == [[3, "accept", GREEN]]

    replace_clip(corrector, Clip([Track(range(8)) for _ in range(3)]))
    assert get_max_n(corrector) == {BLUE: 1, GREEN: 1}
    assert not (results.run / "unplaced_corrections.csv").exists()


def test_corrections_survive_another_sampling_rate(corrector):
    corrector.rename([A], BLUE)
    frames = [0, 8, 17, 25, 33]
    results = replace_clip(corrector, Clip([Track(frames)], n_frames=50, fps=25, processed=frames))
    assert results.tracks["taxon"].tolist() == [BLUE]


def test_conflicting_correction_is_unmatched_until_track_is_corrected_again(tmp_path):
    halves = [Track(range(6), box=get_default_box(0)), Track(range(6, 10), box=get_default_box(0))]
    corrector = Corrector(load_results(create_run(tmp_path, {"a.mp4": Clip(halves)})))
    corrector.rename([A], BLUE)
    corrector.rename([B], GREEN)
    results = replace_clip(corrector, Clip([Track(range(10))]))
    assert (results.tracks["taxon"].tolist(), results.unplaced["taxon"].tolist()) == ([BLUE], [GREEN])
    Corrector(results).rename([A], RED)
    results = load_results(tmp_path)
    assert (results.tracks["taxon"].tolist(), len(results.unplaced)) == ([RED], 0)


def test_single_box_correction_does_not_apply_to_long_track(tmp_path):
    corrector = Corrector(load_results(create_run(tmp_path, {"a.mp4": Clip([Track([3])])})))
    corrector.reject([A])
    results = replace_clip(corrector, Clip([Track(range(10))]))
    assert (len(results.detections), len(results.unplaced)) == (10, 1)


def test_rejected_box_suppresses_duplicate_and_accepted_single_frame_track_counts(tmp_path):
    tracks = [
        Track(range(5)),
        Track([1, 2], box=get_default_box(0)),
        Track([7], conf=0.3, scores=[0.15, 0.85, 0]),
    ]
    corrector = Corrector(load_results(create_run(tmp_path, {"a.mp4": Clip(tracks)})))
    corrector.reject([A])
    corrector.accept([C])
    assert get_max_n(corrector) == {GREEN: 1}


def test_newer_or_damaged_database_is_refused_and_unchanged(corrector):
    corrector.accept([A])
    database = sqlite3.connect(corrector.store.path)
    database.execute("PRAGMA user_version = 4")
    database.close()
    with pytest.raises(InputError, match="format 4"):
        get_max_n(corrector)
    corrector.store.path.write_bytes(b"junk" * 100)
    with pytest.raises(InputError, match="not a database"):
        get_max_n(corrector)
    assert corrector.store.path.read_bytes() == b"junk" * 100
    assert report(corrector.results.run, accept_lost_corrections=True).revision == 0
    assert [path.read_bytes() for path in corrector.results.run.glob("*.damaged-*")] == [b"junk" * 100]


def test_older_copy_of_the_database_is_refused_until_accepted(corrector):
    corrector.accept([A])
    older_copy, run = corrector.store.path.read_bytes(), corrector.results.run
    corrector.reject([C])
    write_outputs(run)
    corrector.store.path.write_bytes(older_copy)
    with pytest.raises(InputError, match="is an older copy"):
        load_results(run)
    assert report(run, accept_lost_corrections=True).revision == 1


def test_verified_tracks_become_annotations(corrector, tmp_path):
    with pytest.raises(InputError, match="no verified tracks"):
        load_verified_annotations(corrector.results.run)
    (tmp_path / "media").mkdir()
    (tmp_path / "media" / "a.mp4").touch()
    corrector.reject([A])
    corrector.rename([C], BLUE)
    annotations = load_verified_annotations(corrector.results.run)
    assert annotations.boxes["label"].value_counts().to_dict() == {NOT_AN_ANIMAL: 8, BLUE: 8}
    assert set(annotations.frames["group"]) == set(annotations.media) == {"a.mp4"}
    assert annotations.taxonomy.get_rank(BLUE) == "species"


def test_accept_after_undo_confirms_predicted_taxon(corrector):
    corrector.rename([A], BLUE)
    restarted = Corrector(load_results(corrector.results.run))
    restarted.undo_action()
    assert [correction.taxon for correction in restarted.accept([A])] == [RED]


@pytest.mark.parametrize("loss", ["emptied", "deleted", "deleted from a format 1 run"])
def test_lost_database_is_refused_until_accepted(corrector, loss):
    corrector.rename([A], BLUE)
    run = write_outputs(corrector.results.run).run
    before = (run / "tracks.csv").read_bytes()
    corrector.store.path.write_bytes(b"") if loss == "emptied" else corrector.store.path.unlink()
    if "format 1" in loss:
        (run / ".has-corrections").unlink()
    for operation in (report, load_results):
        with pytest.raises(InputError, match="had corrections"):
            operation(run)
    assert (run / "tracks.csv").read_bytes() == before
    assert not report(run, accept_lost_corrections=True).tracks["verified"].any()
    assert report(run).revision == 0


def test_corrections_apply_only_to_media_with_their_digest(tmp_path):
    def create_card(digest, source="a.mp4"):
        return load_results(create_run(tmp_path, {source: Clip([Track(range(5))], digest=digest)}))

    Corrector(create_card("first")).rename([A], BLUE)
    second = create_card("second")
    assert (second.tracks["verified"].tolist(), second.unplaced["taxon"].tolist()) == ([False], [BLUE])
    Corrector(second).rename([A], GREEN)
    assert create_card("first", "moved/a.mp4").tracks["taxon"].tolist() == [BLUE]
    assert create_card("second").tracks["taxon"].tolist() == [GREEN]


@pytest.mark.parametrize("version", [1, 2])
def test_earlier_format_is_read_unchanged_and_migrated_on_write(corrector, version):
    corrector.rename([A], BLUE)
    corrector.reject([C])
    corrector.undo_action()
    columns = [("actions", "reviewer"), ("actions", "revision"), ("decisions", "details")]
    with closing(sqlite3.connect(corrector.store.path)) as database:
        for table, column in columns + [("decisions", "media_digest")] * (version == 1):
            database.execute(f"ALTER TABLE {table} DROP COLUMN {column}")
        database.execute(f"PRAGMA user_version = {version}")
    before = corrector.store.path.read_bytes()
    assert get_max_n(corrector) == {RED: 1, GREEN: 1, BLUE: 1}
    assert corrector.store.read_revision() == 3
    assert corrector.store.path.read_bytes() == before
    corrector.annotate_frame("a.mp4", 0, [])
    assert (corrector.store.read_revision(), corrector.redo_action().records) == (4, [])
    corrector.store.record_media_digests({"a.mp4": "first"})
    corrector.store.record_media_digests({"a.mp4": "second"})
    records = corrector.store.read_index()[1].query("kind != 'annotate'")
    assert records[["taxon", "media_digest"]].to_numpy().tolist() == [[BLUE, "first"]]


def test_overlapping_verified_and_drawn_animals_all_count(tmp_path):
    tracks = [Track(range(5), box=(10, 10, 70, 50)), Track(range(5), GREEN, 0.8, (15, 15, 70, 50))]
    corrector = Corrector(load_results(create_run(tmp_path, {"a.mp4": Clip(tracks)})))
    assert get_max_n(corrector) == {RED: 1}
    corrector.accept([A, B])
    for _ in range(2):
        draw_box(corrector, "a.mp4", 2, (10, 10, 70, 50), BLUE)
    assert get_max_n(corrector) == {RED: 1, GREEN: 1, BLUE: 2}
    assert corrector.refresh_results().tracks["origin"].tolist() == ["detector"] * 2 + ["reviewer"] * 2


def test_taxon_without_lineage_counts_for_animalia(corrector):
    corrector.rename([A], "Gadus morhua")
    counts = corrector.refresh_results().counts.set_index("taxon")["max_n"]
    assert counts[["Animalia", "Gadus morhua"]].tolist() == [3, 1]
