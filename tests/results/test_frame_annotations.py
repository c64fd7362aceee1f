import pytest
from support.fakes import BLUE, GREEN, RED
from support.surveys import Clip, Track, create_run, draw_box, get_default_box, get_named_counts

from mfpipe.pipeline.base.errors import UsageError
from mfpipe.pipeline.results.correcting import Corrector
from mfpipe.pipeline.results.derive import load_results
from mfpipe.pipeline.results.frame_boxes import get_frame_boxes
from mfpipe.pipeline.results.lineages import validate_lineage
from mfpipe.pipeline.results.verified import load_verified_annotations
from mfpipe.pipeline.store.corrections import AnnotatedBox, ConflictError

SOURCE, COD = "a.mp4", "Gadus morhua"


def create_corrector(tmp_path, tracks, **options):
    run = create_run(tmp_path / "run", {SOURCE: Clip(tracks, **options)}, media=tmp_path)
    return Corrector(load_results(run), "Ana")


def create_box(index, taxon=RED, count=1):
    return AnnotatedBox(*get_default_box(index), taxon, count)


def get_cell(results, taxon):
    return results.counts.set_index("taxon").loc[taxon]


def test_annotation_replaces_its_frame_and_names_tracks_without_verifying_them(tmp_path):
    corrector = create_corrector(tmp_path, [Track(range(10)), Track(range(10))])
    corrector.annotate_frame(SOURCE, 4, [create_box(0, GREEN), create_box(7, BLUE)])
    results = corrector.refresh_results()
    boxes, tracks = results.boxes, results.tracks
    assert boxes.query("frame == 4")[["taxon", "verified", "excluded"]].to_numpy().tolist() == [
        [RED, False, "not in the frame annotation"],
        [GREEN, True, ""],
        [BLUE, True, ""],
    ]
    assert results.detections.query("frame == 5")["taxon"].tolist() == [GREEN, RED]
    assert tracks[["taxon", "verified", "n_boxes"]].to_numpy().tolist() == [
        [GREEN, False, 10],
        [RED, False, 9],
        [BLUE, True, 1],
    ]
    assert get_cell(results, GREEN)[["max_n_frame", "max_n_time_s", "n_verified"]].tolist() == [4, 0.8, 0]
    assert results.reviewers == ["Ana"]

    corrector.rename([(SOURCE, 1), (SOURCE, tracks["track_id"].iloc[2])], RED)
    detections = corrector.refresh_results().detections
    assert detections.query("frame == 4")["taxon"].tolist() == [GREEN, RED]
    assert set(detections.query("frame != 4")["taxon"]) == {RED}


def test_unsampled_frames_schools_and_points_set_max_n_but_not_the_mean(tmp_path):
    (tmp_path / SOURCE).touch()
    tracks = [Track([0], box=(0, 0, 20, 20), id=1), Track([5], box=(30, 0, 50, 20), id=1)]
    corrector = create_corrector(tmp_path, tracks, n_frames=25, fps=25, processed=range(0, 25, 5))
    start = get_frame_boxes(next(corrector.results.iter_batches()), SOURCE, 2)
    assert (start.is_sampled, start.time_s, start.boxes["x1"].tolist()) == (False, 0.08, [pytest.approx(12)])
    boxes = [
        AnnotatedBox(28, 10, 28, 10, GREEN),
        create_box(7, GREEN, 40),
        AnnotatedBox(9, 99, 9, 99, "unknown"),
    ]
    corrector.annotate_frame(SOURCE, 2, boxes)
    corrector.annotate_frame(SOURCE, 24, [create_box(1, BLUE)])
    corrector.annotate_frame(SOURCE, 5, [])
    results = corrector.refresh_results()
    assert get_cell(results, GREEN)[["max_n", "max_n_frame", "mean_count"]].tolist() == [41, 2, 0.2]
    assert get_cell(results, "unknown")["max_n"] == 1
    assert results.deployments["n_frames"].tolist() == [5]
    saved = get_frame_boxes(next(results.iter_batches()), SOURCE, 2)
    assert saved.is_annotated and saved.boxes["count"].tolist() == [1, 40, 1]
    assert load_verified_annotations(results.run).boxes["label"].tolist() == [GREEN, BLUE]


@pytest.mark.parametrize(
    ("frame", "box", "message"),
    [
        (10, create_box(0), "no frame 10"),
        (0, AnnotatedBox(5, 5, 5, 9, RED), "x1 < x2"),
        (0, AnnotatedBox(200, 5, 220, 9, RED), "outside the image"),
        (0, create_box(0, " "), "no taxon"),
        (0, create_box(0, RED, 10**6), "the limit is 100,000"),
    ],
)
def test_invalid_annotation_is_refused(tmp_path, frame, box, message):
    corrector = create_corrector(tmp_path, [])
    with pytest.raises(UsageError, match=message):
        corrector.annotate_frame(SOURCE, frame, [box])
    assert corrector.store.read_revision() == 0


def test_disagreeing_annotations_put_the_track_in_the_queue_until_it_is_split_or_named(tmp_path):
    corrector = create_corrector(tmp_path, [Track(range(40))], n_frames=40)
    corrector.annotate_frame(SOURCE, 0, [create_box(0, GREEN)])
    corrector.annotate_frame(SOURCE, 20, [create_box(0, "Teleostei")])
    assert corrector.refresh_results().tracks["taxon"].tolist() == [GREEN]
    corrector.annotate_frame(SOURCE, 39, [create_box(0, BLUE)])
    items = corrector.refresh_results().queue.query("kind == 'track'")
    assert items[["track_id", "reason"]].to_numpy().tolist() == [[1, "annotations disagree"]]
    assert not get_cell(corrector.results, BLUE)["is_final"]

    first, second = corrector.split_track((SOURCE, 1), 30).track_keys
    results = corrector.refresh_results()
    assert results.tracks[["taxon", "n_boxes"]].to_numpy().tolist() == [[GREEN, 30], [BLUE, 10]]
    assert results.queue.query("kind == 'track'").empty
    merged = corrector.merge_tracks([first, second]).track_keys[-1]
    corrector.rename([merged], BLUE)
    results = corrector.refresh_results()
    assert results.tracks[["taxon", "n_boxes", "verified"]].to_numpy().tolist() == [[BLUE, 40, True]]


def test_tracks_that_share_a_frame_cannot_be_merged(tmp_path):
    corrector = create_corrector(tmp_path, [Track(range(5)), Track(range(4, 8))])
    with pytest.raises(UsageError, match="both have a box on frame 4"):
        corrector.merge_tracks([(SOURCE, 1), (SOURCE, 2)])
    with pytest.raises(UsageError, match="one part empty"):
        corrector.split_track((SOURCE, 1), 0)


def test_one_log_undoes_and_redoes_every_kind_of_action_and_detects_conflicts(tmp_path):
    corrector = create_corrector(tmp_path, [Track(range(5)), Track(range(5))])
    corrector.reject([(SOURCE, 1)], expected_revision=0)
    corrector.annotate_frame(SOURCE, 3, [], expected_revision=0)
    with pytest.raises(ConflictError, match="Track 1 of"):
        corrector.rename([(SOURCE, 2), (SOURCE, 1)], BLUE, expected_revision=0)
    with pytest.raises(ConflictError, match="Frame 3 of"):
        corrector.annotate_frame(SOURCE, 3, [create_box(0)], expected_revision=1)
    with pytest.raises(ConflictError):
        corrector.undo_action(expected_revision=1)
    assert corrector.undo_action().description == "1 frame annotation: a.mp4 frame 3"
    assert corrector.undo_action().track_keys == [(SOURCE, 1)]
    assert not corrector.undo_action()
    assert corrector.redo_action().reviewer == "Ana"
    corrector.accept([(SOURCE, 2)])
    assert not corrector.redo_action()
    results = corrector.refresh_results()
    assert (results.revision, results.detection_count) == (6, 5)


def test_drawn_box_does_not_suppress_the_detection_that_it_overlaps(tmp_path):
    corrector = create_corrector(tmp_path, [Track(range(5))])
    draw_box(corrector, SOURCE, 2, get_default_box(0), RED)
    assert get_named_counts(corrector.refresh_results()) == {(SOURCE, RED): 2}


@pytest.mark.parametrize(
    "ancestors", [None, ("Teleostei", "", ""), ("", "", "Gadidae"), ("Teleostei", "Gadiformes", "Gadidae")]
)
@pytest.mark.parametrize("is_annotation", [False, True])
def test_new_species_keeps_the_counts_of_its_ancestors(tmp_path, ancestors, is_annotation):
    corrector = create_corrector(tmp_path, [Track(range(5)), Track(range(5))])
    lineage = (
        validate_lineage(COD, ("", "", *ancestors, "Gadus", COD), corrector.results.taxonomy)
        if ancestors
        else ()
    )
    if is_annotation:
        corrector.annotate_frame(SOURCE, 2, [create_box(0, COD), create_box(1)], {COD: lineage})
    else:
        corrector.rename([(SOURCE, 1)], COD, lineage)
    counts = corrector.refresh_results().counts.set_index("taxon")
    assert counts.loc[["Animalia", "Chordata", "Teleostei", "Gadus", COD], "max_n"].tolist() == [
        2,
        2,
        2,
        1,
        1,
    ]
    assert counts.loc[COD, "rank"] == "species"
    assert ("Gadidae" in counts.index) == ("Gadidae" in (ancestors or ()))


@pytest.mark.parametrize("name", ["Red snapper", "small silver fish", "Morph 7", "Clupeoidei"])
@pytest.mark.parametrize("is_annotation", [False, True])
def test_name_of_unknown_form_keeps_the_count_of_animalia(tmp_path, name, is_annotation):
    corrector = create_corrector(tmp_path, [Track(range(5)), Track(range(5))])
    if is_annotation:
        corrector.annotate_frame(SOURCE, 2, [create_box(0, name), create_box(1)])
    else:
        corrector.rename([(SOURCE, 1)], name)
    counts = corrector.refresh_results().counts.set_index("taxon")["max_n"]
    assert counts[["Animalia", name]].tolist() == [2, 1]


def test_lineage_edit_moves_the_relatives_and_can_be_undone(tmp_path):
    corrector = create_corrector(tmp_path, [Track(range(5)), Track(range(5))])
    corrector.rename([(SOURCE, 1)], COD)
    corrector.rename([(SOURCE, 2)], "Gadus ogac")
    corrector.set_lineage(COD, ["", "", "Teleostei", "", "Gadidae", "Gadus", COD])
    assert get_cell(corrector.refresh_results(), "Gadidae")["max_n"] == 2
    assert corrector.results.taxonomy.get_lineage("Gadus ogac")[:3] == ("Animalia", "Chordata", "Teleostei")
    with pytest.raises(UsageError, match="Teleostei is a class, not a family"):
        corrector.set_lineage(COD, ["", "", "", "", "Teleostei", "Gadus", COD])
    corrector.undo_action()
    assert "Gadidae" not in corrector.refresh_results().taxonomy
