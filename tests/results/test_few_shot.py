import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st
from support.fakes import BLUE, GREEN, RED
from support.surveys import Clip, Track, assert_equal_results, create_run, get_default_box

from mfpipe.pipeline.base.errors import InputError
from mfpipe.pipeline.cli import main
from mfpipe.pipeline.report.methods import format_methods_paragraph
from mfpipe.pipeline.results import derive, source_tracks
from mfpipe.pipeline.results.correcting import Corrector
from mfpipe.pipeline.results.derive import load_results
from mfpipe.pipeline.results.few_shot.classifier import fit_classifier
from mfpipe.pipeline.results.few_shot.storage import FEW_SHOT_FILE
from mfpipe.pipeline.results.schemas import Reason
from mfpipe.pipeline.review.serializers import serialize_tracks
from mfpipe.pipeline.review.session import Session
from mfpipe.pipeline.review.top_predictions import Predictor
from mfpipe.pipeline.store.correction_records import AnnotatedBox
from mfpipe.pipeline.workflows.report import report, write_outputs

COD, PACIFIC_COD, SOLE, ROCK, KNOWN = KINDS = (
    "Gadus morhua",
    "Gadus macrocephalus",
    "Solea solea",
    "rock",
    GREEN,
)
SOURCES = [f"{index}.mp4" for index in range(8)]
CENTRES = dict(zip(KINDS, np.eye(len(KINDS), 24), strict=True))


def create_survey(directory, seed=0, novelty=0.0, extra_tracks=(), **options):
    """Each source has one track of each of KINDS. The recognizer is sure only of KNOWN."""
    random = np.random.default_rng(seed)

    def create_track(kind):
        embedding = list(CENTRES[kind] + random.normal(0, 0.04, 24))
        if kind == KNOWN:
            return Track(range(4), KNOWN, embedding=embedding)
        return Track(range(4), scores=[0.4, 0.3, 0.3], novelty=novelty, embedding=embedding)

    clips = {source: Clip([create_track(kind) for kind in KINDS]) for source in SOURCES}
    clips |= {"extra.mp4": Clip(list(extra_tracks))} if extra_tracks else {}
    return Corrector(load_results(create_run(directory, clips, **options)))


def get_keys(kind, count=5):
    return [(source, KINDS.index(kind) + 1) for source in SOURCES[:count]]


def get_tracks(results, source=SOURCES[-1]):
    return results.tracks.query("source == @source").set_axis(list(KINDS))


@pytest.mark.parametrize(("novelty", "former_taxon"), [(0.0, "Teleostei"), (0.9, "unknown")])
def test_examples_name_their_own_taxon_only_and_undo_restores_all(tmp_path, novelty, former_taxon):
    corrector = create_survey(tmp_path, novelty=novelty)
    before = corrector.results
    corrector.rename(get_keys(COD, 2), COD)
    assert get_tracks(corrector.refresh_results()).at[COD, "taxon"] == former_taxon
    corrector.rename(get_keys(COD), COD)
    results = corrector.refresh_results()
    tracks = get_tracks(results)
    assert tracks["taxon"].tolist() == [COD, former_taxon, former_taxon, former_taxon, KNOWN]
    assert tracks.loc[COD, ["label", "verified", "reason"]].tolist() == [COD, False, Reason.FEW_SHOT]
    assert tracks.at[COD, "score"] >= 0.8
    assert results.counts.query("taxon == @COD")["max_n"].tolist() == [1] * len(SOURCES)
    assert (results.detections.query("track_id == 1")["taxon"] == COD).all()
    assert f"It named 3 unverified tracks as {COD}" in format_methods_paragraph(results)
    corrector.undo_action()
    corrector.undo_action()
    assert_equal_results(corrector.refresh_results(), before)


def test_annotated_boxes_are_examples_and_group_names_are_not(tmp_path):
    corrector = create_survey(tmp_path)
    corrector.save_corrections((key, "infer", SOLE) for key in get_keys(SOLE))
    for source in SOURCES[:5]:
        corrector.annotate_frame(source, 1, [AnnotatedBox(*get_default_box(0), COD)])
    assert get_tracks(corrector.refresh_results())["taxon"][[COD, SOLE]].tolist() == [COD, "Teleostei"]


def test_doubtful_track_gets_the_shared_ancestor_and_is_asked_first(tmp_path, monkeypatch):
    monkeypatch.setitem(CENTRES, PACIFIC_COD, 0.92 * CENTRES[COD] + 0.39 * CENTRES[PACIFIC_COD])
    embeddings = [(CENTRES[COD] + CENTRES[PACIFIC_COD]) / 2, *CENTRES.values()]
    extra_tracks = [Track(range(4), scores=[0.4, 0.3, 0.3], embedding=list(row)) for row in embeddings[:-1]]
    corrector = create_survey(tmp_path, extra_tracks=extra_tracks)
    corrector.save_corrections((key, "rename", kind) for kind in (COD, PACIFIC_COD) for key in get_keys(kind))
    results = corrector.refresh_results()
    track = results.tracks.query("source == 'extra.mp4'").iloc[0]
    assert (track["taxon"], track["reason"]) == ("Gadus", Reason.FEW_SHOT_DOUBTFUL)
    assert track["label"] in (COD, PACIFIC_COD)
    assert results.queue["source"].iat[0] == "extra.mp4"


def test_recognizer_is_contradicted_only_after_a_reviewer_contradicted_it(tmp_path):
    misidentified = [Track(range(4), BLUE, embedding=list(CENTRES[COD])) for _ in range(3)]
    corrector = create_survey(tmp_path, extra_tracks=misidentified)
    corrector.rename(get_keys(COD), COD)
    assert corrector.refresh_results().tracks["taxon"].iat[-1] == BLUE
    corrector.rename([("extra.mp4", 1), ("extra.mp4", 2)], COD)
    assert corrector.refresh_results().tracks["taxon"].iat[-1] == COD


def test_improbable_label_does_not_hide_a_withheld_species(tmp_path):
    corrector = create_survey(tmp_path, requires_admission=True)
    corrector.save_corrections((key, "rename", kind) for kind in KINDS[:3] for key in get_keys(kind))
    track = get_tracks(corrector.refresh_results()).loc[KNOWN]
    assert (track["label"], track["reason"]) == (KNOWN, Reason.NOT_ADMITTED)


def test_rejections_exclude_similar_tracks_only_beside_verified_animals(tmp_path):
    corrector = create_survey(tmp_path)
    corrector.reject(get_keys(ROCK))
    assert (get_tracks(corrector.refresh_results())["excluded"] == "").all()
    corrector.rename(get_keys(COD), COD)
    assert get_tracks(corrector.refresh_results())["excluded"].tolist() == ["", "", "", "not an animal", ""]
    corrector.reject(get_keys(COD, 7)[5:])  # Bad boxes of a real animal.
    assert get_tracks(corrector.refresh_results()).at[COD, "excluded"] == ""


STEPS = st.tuples(st.sampled_from(["rename", "annotate", "reject", "split", "undo"]), st.sampled_from(KINDS))


@settings(max_examples=3)
@given(st.lists(STEPS, min_size=2, max_size=4))
def test_incremental_derivation_equals_full_derivation(tmp_path_factory, steps):
    corrector = create_survey(tmp_path_factory.mktemp("run"), requires_admission=True)
    corrector.rename(get_keys(COD, 4), COD)
    for index, (action, kind) in enumerate(steps):
        corrector.refresh_results()
        match action:
            case "rename":
                corrector.rename(get_keys(kind, 3), KINDS[index])
            case "annotate":
                corrector.annotate_frame(SOURCES[5], index, [AnnotatedBox(*get_default_box(0), kind)])
            case "reject":
                corrector.reject(get_keys(kind))
            case "split":
                corrector.split_track((SOURCES[4 + index], 1), 2)
            case "undo":
                corrector.undo_action()
    assert_equal_results(corrector.refresh_results(), load_results(corrector.results.run))


def test_stored_classifier_is_reused_and_may_be_stale_or_damaged(tmp_path, monkeypatch):
    monkeypatch.setattr(source_tracks, "MAX_BATCH_ROWS", 200)
    corrector = create_survey(tmp_path)
    corrector.rename(get_keys(COD), COD)
    expected = write_outputs(corrector.refresh_results())
    with monkeypatch.context() as patch:
        patch.setattr(derive, "predict_tracks", None)
        assert_equal_results(load_results(tmp_path), expected)
    corrector.rename(get_keys(SOLE), SOLE)
    assert get_tracks(load_results(tmp_path)).at[SOLE, "taxon"] == SOLE
    pd.testing.assert_frame_equal(
        load_results(tmp_path, counts_only=True).counts, corrector.refresh_results().counts
    )
    (tmp_path / FEW_SHOT_FILE).write_bytes(b"PK damaged")
    assert_equal_results(load_results(tmp_path), corrector.results)


def test_session_shows_names_before_it_counts_them(tmp_path):
    corrector = create_survey(tmp_path)
    session = Session(corrector.results)
    corrector.rename(get_keys(COD), COD)
    assert get_tracks(session.get_results()).at[COD, "taxon"] == "Teleostei"
    session.refit_classifier()
    index = session.get_index()
    card = serialize_tracks(index, index.get_tracks(["7:1"]))[0]
    assert (card["taxon"], card["is_few_shot"]) == (COD, True)
    assert Predictor(index.results, None, None).predict_track(index.results, "7.mp4", 1)[0].taxon == COD
    corrector.reject(get_keys(ROCK, 1))
    assert_equal_results(session.get_complete_results(), load_results(tmp_path))


def test_run_borrows_classifier_and_keeps_it_without_the_lender(tmp_path):
    lender, borrower = create_survey(tmp_path / "2025"), create_survey(tmp_path / "2026", seed=1).results.run
    with pytest.raises(InputError, match="has no classifier to lend"):
        report(borrower, classifier=lender.results.run)
    for kind in (COD, SOLE):
        lender.rename(get_keys(kind), kind)
    result = CliRunner().invoke(main, ["report", str(borrower), "--classifier", str(lender.results.run)])
    assert result.exit_code == 0, result.output
    other = create_survey(tmp_path / "other", labels=(BLUE, GREEN, RED)).results.run
    with pytest.raises(InputError, match="used another recognizer"):
        report(other, classifier=lender.results.run)
    lender.results.run.rename(tmp_path / "moved")
    results = load_results(borrower)
    assert get_tracks(results)["taxon"].tolist() == [COD, "Teleostei", SOLE, "Teleostei", KNOWN]
    assert results.counts.query("taxon == 'Teleostei'")["max_n"].min() == len(KINDS)
    assert "10 of them from an earlier run" in format_methods_paragraph(results)
    (tmp_path / "site.txt").write_text(f"{SOLE}\n{KNOWN}\n")
    results = report(borrower, species_list=tmp_path / "site.txt")
    assert get_tracks(results)["taxon"][[COD, SOLE]].tolist() == ["Teleostei", SOLE]
    assert SOLE not in report(borrower, reset=["classifier"]).named_taxa


def test_small_run_does_not_give_borrowed_names_to_other_taxa(tmp_path):
    lender = create_survey(tmp_path / "2025")
    for kind in (COD, SOLE):
        lender.rename(get_keys(kind), kind)
    # The borrower's two taxa have no examples, and only lean towards the lender's.
    embeddings = [CENTRES[ROCK] + 0.3 * CENTRES[COD], CENTRES[PACIFIC_COD] + 0.3 * CENTRES[SOLE]]
    tracks = [Track(range(4), scores=[0.4, 0.3, 0.3], embedding=list(values)) for values in embeddings]
    borrower = create_run(tmp_path / "2026", {"a.mp4": Clip(tracks)})
    assert report(borrower, classifier=lender.results.run).tracks["taxon"].tolist() == ["Teleostei"] * 2


@pytest.mark.parametrize("seed", range(3))
def test_confident_predictions_are_mostly_right_beside_classes_without_examples(seed):
    random = np.random.default_rng(seed)
    classes, recordings = random.integers(8, size=2000), random.integers(10, size=2000)
    vectors = random.normal(size=(8, 48))[classes] + 0.7 * random.normal(size=(10, 48))[recordings]
    vectors += 1.3 * random.normal(size=vectors.shape)
    vectors = (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(np.float32)
    rows = np.concatenate([np.flatnonzero((classes == index) & (recordings < 5))[:5] for index in range(3)])
    probabilities = fit_classifier(
        vectors[rows], classes[rows], recordings[rows], vectors
    ).predict_probabilities(vectors)
    is_named = (probabilities.max(axis=1) >= 0.8) & (recordings >= 5)
    assert (probabilities.argmax(axis=1) == classes)[is_named].mean() >= 0.8
    assert is_named[(classes < 3) & (recordings >= 5)].mean() >= 0.4
