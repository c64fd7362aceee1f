import errno
from contextlib import suppress
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from support.fakes import BLUE, GREEN, RED
from support.surveys import Clip, Track, assert_equal_results, create_run, draw_box, get_default_box

from mfpipe.pipeline.base.errors import InputError, UsageError
from mfpipe.pipeline.results import derive, source_tracks
from mfpipe.pipeline.results.correcting import Corrector
from mfpipe.pipeline.results.derive import load_results
from mfpipe.pipeline.results.output_switch import OutdatedResultsError
from mfpipe.pipeline.results.settings import update_survey
from mfpipe.pipeline.results.tables import TABLE_FILES
from mfpipe.pipeline.store.correction_records import FIRST_RELINKED_TRACK, AnnotatedBox
from mfpipe.pipeline.store.corrections import OUT_OF_DATE_FILE
from mfpipe.pipeline.workflows import report
from mfpipe.pipeline.workflows.review import apply_corrections

CLIPS = {
    "a.mp4": Clip([Track(range(5)), Track([1, 2], GREEN, box=get_default_box(0)), Track(range(3, 9), BLUE)]),
    "b.mp4": Clip([Track(range(8)), Track([4], conf=0.3, scores=[0.5, 0.5, 0])]),
    "c.mp4": Clip([Track(range(2), GREEN), Track(range(5, 9), BLUE)]),
    "d.mp4": Clip([Track(range(4), BLUE)]),
}
DEPLOYMENTS = """deployment,source,start_s,end_s,area_m2,bait
chapters,c.mp4,1,,,squid
chapters,a.mp4,,,,
first half,b.mp4,0,1,5,
second half,b.mp4,1,2,5,
"""
NAMES = [RED, GREEN, BLUE, "Chromis viridis", "Acanthuridae", "crab"]
ACTIONS = [
    *("accept", "rename", "reject", "draw", "undo", "redo", "lineage"),
    *("annotate", "annotate", "split", "merge", "edit lineage"),
]
CRAB_LINEAGE = ("Animalia", "Arthropoda", "Malacostraca", "", "", "", "")


def create_survey(directory):
    run = create_run(directory / "run", CLIPS, requires_admission=True)
    (directory / "deployments.csv").write_text(DEPLOYMENTS)
    update_survey(run, deployments=directory / "deployments.csv")
    return run


def read_outputs(run):
    return {
        name: (run / name).read_bytes() for name in (*TABLE_FILES, "report.html") if (run / name).exists()
    }


@settings(max_examples=10)
@given(
    st.lists(
        st.tuples(
            st.sampled_from(ACTIONS),
            st.integers(0, 9),
            st.sampled_from(NAMES),
            st.booleans(),
        ),
        min_size=2,
        max_size=6,
    )
)
@example([("rename", 7, BLUE, True), ("rename", 0, "crab", True), ("lineage", 3, "crab", True)])
@example(
    [("draw", 3, RED, True), ("rename", 5, GREEN, False), ("undo", 0, RED, True), ("undo", 0, RED, True)]
)
@example(
    [
        ("annotate", 3, BLUE, True),
        ("annotate", 4, RED, True),
        ("split", 0, RED, True),
        ("merge", 0, RED, True),
    ]
)
@example(
    [
        ("annotate", 7, "crab", False),
        ("edit lineage", 0, RED, True),
        ("undo", 0, RED, True),
        ("redo", 0, RED, True),
    ]
)
def test_incremental_derivation_equals_full_derivation(tmp_path_factory, steps):
    run = create_survey(tmp_path_factory.mktemp("survey"))
    corrector = Corrector(load_results(run))
    for action, row, name, is_refreshed in steps:
        tracks = corrector.results.tracks
        key = tuple(tracks[["source", "track_id"]].iloc[row % len(tracks)])
        match action:
            case "accept" | "reject":
                getattr(corrector, action)([key])
            case "rename":
                corrector.rename([key], name)
            case "lineage":
                corrector.rename([key], "crab", CRAB_LINEAGE)
            case "draw":
                draw_box(corrector, key[0], row, get_default_box(row % 3), name)
            case "annotate":
                boxes = [AnnotatedBox(*get_default_box(index), name, 1 + index) for index in range(row % 3)]
                corrector.annotate_frame(key[0], row, boxes or [AnnotatedBox(10, 10, 10, 10, name)])
            case "split":
                with suppress(UsageError):
                    corrector.split_track(key, 3)
            case "merge":
                with suppress(UsageError):
                    corrector.merge_tracks([key, (key[0], FIRST_RELINKED_TRACK)])
            case "edit lineage":
                corrector.set_lineage(name, (*CRAB_LINEAGE[:-1], name))
            case "undo" | "redo":
                getattr(corrector, f"{action}_action")()
        if is_refreshed or action in ("undo", "redo", "annotate", "merge", "rename", "reject", "lineage"):
            corrector.refresh_results()
    assert_equal_results(corrector.refresh_results(), load_results(run))


def test_outputs_do_not_depend_on_batch_size_or_cache(tmp_path, monkeypatch):
    run = create_survey(tmp_path)
    corrector = Corrector(load_results(run))
    draw_box(corrector, "c.mp4", 7, get_default_box(4), RED)
    corrector.annotate_frame("b.mp4", 4, [AnnotatedBox(*get_default_box(1), GREEN)])
    corrector.rename([("d.mp4", 1)], BLUE)
    whole = report.write_outputs(run)
    expected = read_outputs(run)
    corrector.undo_action()

    monkeypatch.setattr(source_tracks, "MAX_BATCH_ROWS", 1)
    report.write_outputs(run)
    (tmp_path / "fixes.csv").write_text(f"source,track_id,taxon\nd.mp4,1,{BLUE}\n")
    results = apply_corrections(run, tmp_path / "fixes.csv").results
    assert read_outputs(run) == expected
    for name in ("boxes", "frames", "sightings"):
        pd.testing.assert_frame_equal(getattr(results, name), getattr(whole, name), obj=name)
    assert_equal_results(load_results(run), whole)


def test_correction_derives_only_its_deployment_and_stale_cache_is_ignored(tmp_path, monkeypatch):
    def build_and_record(context, index, sources, *arguments):
        derived_sources.extend(sources)
        return source_tracks.build_source_tracks(context, index, sources, *arguments)

    run, derived_sources = create_survey(tmp_path), []
    monkeypatch.setattr(source_tracks, "MAX_BATCH_ROWS", 40)
    Corrector(report.write_outputs(run)).reject([("a.mp4", 3)])
    monkeypatch.setattr(derive, "build_source_tracks", build_and_record)
    results = load_results(run)
    assert derived_sources == ["a.mp4", "c.mp4"]
    pd.testing.assert_frame_equal(load_results(run, counts_only=True).counts, results.counts)
    update_survey(run, conf=0.95)
    assert load_results(run).detection_count == 0
    create_run(run, {"a.mp4": Clip()})
    with pytest.raises(InputError, match="has changed since"):
        next(results.iter_batches())


@pytest.mark.parametrize("failure", ["full disk", "open in a spreadsheet", "later correction"])
def test_failed_write_keeps_all_old_outputs_and_marks_them(tmp_path, monkeypatch, failure):
    def write_page(*arguments):
        if failure == "full disk":
            raise OSError(errno.ENOSPC, "No space left on device")
        if failure == "later correction":
            corrector.reject([("b.mp4", 1)])
        write_report_page(*arguments)

    def open_unless_locked(path, mode="r", *arguments, **options):
        if failure == "open in a spreadsheet" and path == run / "tracks.csv" and mode != "rb":
            raise PermissionError(errno.EACCES, "Permission denied")
        return open_path(path, mode, *arguments, **options)

    run, write_report_page, open_path = create_survey(tmp_path), report.write_report_page, Path.open
    corrector = Corrector(report.report(run))
    before = read_outputs(run)
    with monkeypatch.context() as patch, pytest.raises((InputError, OutdatedResultsError)):
        patch.setattr(report, "write_report_page", write_page)
        patch.setattr(Path, "open", open_unless_locked)
        report.report(run, conf=0.95)
    assert read_outputs(run) == before
    assert (run / OUT_OF_DATE_FILE).exists()
    (run / ".staged-report.html").mkdir()  # As a killed process leaves it.
    report.report(run)
    assert read_outputs(run) != before
    assert not [*run.glob(".staged*"), *run.glob(OUT_OF_DATE_FILE)]
