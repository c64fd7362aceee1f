"""The track list, the groups and the dialogs for names, in a browser."""

# ruff: noqa: F811
import re
import shutil

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect
from support.browser import browser, page  # noqa: F401
from support.fakes import BLUE, GREEN, LINEAGES, RED
from support.review_page import (
    enter_name,
    expect_toast,
    get_tiles,
    open_groups,
    open_tracks,
    press_keys,
    save_lineage,
    wait_for_crops,
)
from support.reviews import create_run_with_media, read_counts
from support.surveys import Clip, Track, create_run
from support.worms import serve_mock_worms

from mfpipe.pipeline.results.correcting import Corrector
from mfpipe.pipeline.results.derive import load_results
from mfpipe.pipeline.review.routes import tracks as track_routes
from mfpipe.pipeline.workflows.review import review


def wait_for_second_page(page):
    expect(page.locator("#track-range")).not_to_have_text(re.compile(r"^1\D"))
    wait_for_crops(page)


def create_tracks(count, label=RED):
    return [Track(range(3), label) for _ in range(count)]


def read_tracks(run):
    return pd.read_csv(run / "tracks.csv").set_index(["source", "track_id"])


@pytest.fixture
def paginated_run(tmp_path):
    return create_run_with_media(tmp_path, {f"{name}.mp4": Clip(create_tracks(15)) for name in "abcd"})


@pytest.fixture
def grouped_run(tmp_path, monkeypatch):
    """A group of 24 red tracks, then one of 3 green and one of 2 blue."""
    monkeypatch.setattr(track_routes, "group_tracks", lambda _: np.split(np.arange(29), [24, 27]))
    clips = {name: Clip(create_tracks(12)) for name in ("a.mp4", "b.mp4")}
    return create_run_with_media(
        tmp_path, clips | {"c.mp4": Clip(create_tracks(3, GREEN) + create_tracks(2, BLUE))}
    )


def test_typing_in_deployment_filter_narrows_list_and_corrects_nothing(tmp_path, page):
    run = create_run_with_media(
        tmp_path, {f"{name}.mp4": Clip(create_tracks(2)) for name in ("train1", "val1", "val2")}
    )
    with review(run) as served:
        open_tracks(page, served.url)
        page.focus("#filters [name=taxon]")
        press_keys(page, "Tab")
        page.keyboard.type("val1")
        expect(get_tiles(page)).to_have_count(2)
        expect(page.locator("#track-detail")).to_contain_text("val1.mp4")
    assert load_results(run).revision == 0


def test_filter_includes_descendants_and_chips_follow_it_by_keyboard(tmp_path, page):
    tracks = [*create_tracks(2), Track(range(5, 8)), Track(range(3), GREEN), Track(range(3), BLUE)]
    with review(create_run_with_media(tmp_path, {"a.mp4": Clip(tracks)})) as served:
        open_tracks(page, served.url, "taxon=Teleostei")
        expect(get_tiles(page)).to_have_count(5)
        page.fill("#filters [name=taxon]", "Pomacentridae")
        expect(get_tiles(page)).to_have_count(4)
        expect(page.locator("#concerns b")).to_have_text(["4", "3", "1", "0", "0"])
        press_keys(page, "Shift+Tab", "ArrowRight", "ArrowRight")
        expect(get_tiles(page)).to_have_count(1)


def test_select_all_skips_accepted_tracks_and_verifies_only_shown_ones(paginated_run, page):
    with review(paginated_run) as served:
        open_tracks(page, served.url)
        page_size = get_tiles(page).count()
        press_keys(page, "Control+a", "a")
        wait_for_second_page(page)
        press_keys(page, "Control+a", "Control+a", "x")
        expect_toast(
            page, f"Rejected {60 - page_size} tracks. Not shown, so not verified: {60 - 2 * page_size}"
        )
    states = read_tracks(paginated_run).value_counts(["taxon", "verified"]).to_dict()
    assert states == {
        (RED, True): page_size,
        ("not an animal", True): page_size,
        ("not an animal", False): 60 - 2 * page_size,
    }


def test_selection_on_earlier_page_is_not_corrected(paginated_run, page):
    with review(paginated_run) as served:
        open_tracks(page, served.url)
        press_keys(page, "Shift+ArrowRight", "Shift+ArrowRight", "n")
        wait_for_second_page(page)
        get_tiles(page).nth(3).click()
        source_index, track_id = map(int, get_tiles(page).nth(3).get_attribute("data-key").split(":"))
        press_keys(page, "x")
        expect_toast(page, "Rejected track")
    assert read_tracks(paginated_run).query("verified").index.tolist() == [
        (f"{'abcd'[source_index]}.mp4", track_id)
    ]


def test_double_click_is_one_action(grouped_run, page):
    with review(grouped_run) as served:
        open_groups(page, served.url)
        page.locator(".group").nth(1).click()
        page.get_by_role("button", name="Reject all").dblclick()
        expect_toast(page, "Rejected 3 tracks")
        open_tracks(page, served.url)
        page.get_by_role("button", name="Accept").dblclick()
        expect_toast(page, "Accepted track")
    assert load_results(grouped_run).revision == 2


def test_undo_shows_the_track_and_redo_restores_it(paginated_run, page):
    with review(paginated_run) as served:
        open_tracks(page, served.url)
        press_keys(page, "ArrowRight", "x", "n")
        wait_for_second_page(page)
        press_keys(page, "Control+z")
        expect_toast(page, "Undone: Rejected track 2 of a.mp4")
        expect(page.locator(".tile.cursor[data-key='0:2']")).to_contain_text(RED)
        press_keys(page, "Control+Shift+Z")
        expect_toast(page, "Redone: Rejected track 2 of a.mp4")
        expect(page.locator(".tile.cursor[data-key='0:2']")).to_contain_text("Rejected")


def test_naming_a_group_verifies_the_shown_tracks_and_keeps_a_rejection_from_another_tab(grouped_run, page):
    with review(grouped_run) as served:
        open_groups(page, served.url)
        other_tab = page.context.new_page()
        open_tracks(other_tab, served.url, "group=0")
        press_keys(other_tab, "x", "x")  # The group's row shows the first track, but not the second.
        expect_toast(other_tab, "Rejected track 2")
        other_tab.close()
        press_keys(page, "r")
        enter_name(page, "zeb sco")
        expect_toast(page, "Corrected elsewhere, so left unchanged: 1")
    states = read_tracks(grouped_run).drop("c.mp4").value_counts(["taxon", "verified"]).to_dict()
    assert states == {(BLUE, True): 7, (BLUE, False): 15, ("not an animal", True): 2}
    assert not pd.read_csv(grouped_run / "counts.csv").query("max_n > 0")["is_final"].any()


def test_same_group_is_named_after_undo_refusal_and_opening_it(grouped_run, page):
    current_group = page.locator(".group.cursor")
    with review(grouped_run) as served:
        open_groups(page, served.url)
        press_keys(page, "x", "r")
        enter_name(page, "Teleostei")
        expect_toast(page, "Named 3 tracks")
        press_keys(page, "u")
        expect(current_group).to_contain_text(f"3 tracks{GREEN}")

        page.route(
            "**/actions", lambda route: route.fulfill(status=400, body="The name is refused."), times=1
        )
        press_keys(page, "r")
        enter_name(page, "Teleostei")
        expect_toast(page, "The name is refused.")
        expect(current_group).to_contain_text(f"3 tracks{GREEN}")

        press_keys(page, "Enter")
        expect(get_tiles(page)).to_have_count(3)
        page.click("#group-toolbar a")
        expect(current_group).to_contain_text(f"3 tracks{GREEN}")
        press_keys(page, "r")
        enter_name(page, "Chromis")
        expect_toast(page, "Named 3 tracks as Chromis")
    assert read_counts(grouped_run) == {"Chromis": 3, BLUE: 2}


def test_whole_name_is_not_completed_and_misspelling_needs_a_choice(tmp_path, page, monkeypatch):
    known, markup = "Chaetodon lunulatus", "<img src=x onerror=alert(1)>"
    monkeypatch.setitem(LINEAGES, known, (*LINEAGES[BLUE][:4], "Chaetodontidae", "Chaetodon", known))
    run = create_run_with_media(tmp_path, {"a.mp4": Clip(create_tracks(3))}, labels=[RED, GREEN, known])
    with review(run) as served:
        open_tracks(page, served.url)
        press_keys(page, "r")
        enter_name(page, "Chaetodon lunula")
        expect(page.locator("#lineage-notice")).to_contain_text(f"a new taxon, not {known}")
        save_lineage(page)
        press_keys(page, "r")
        enter_name(page, "Chromis crysura")
        expect(page.locator("#name-notice")).to_have_text(f"Did you mean {GREEN}?")
        press_keys(page, "Enter")
        expect_toast(page, GREEN)
        press_keys(page, "r")
        enter_name(page, markup)
        page.select_option("#lineage-rank", "species")
        save_lineage(page)
        expect_toast(page, markup)
        expect(get_tiles(page, markup)).to_have_count(1)
    assert read_tracks(run)["taxon"].tolist() == ["Chaetodon lunula", GREEN, markup]


@pytest.mark.parametrize("ancestors", [{"class": "Teleostei"}, {}, {"family": "Gadidae"}])
def test_new_species_is_a_species_of_fish(tmp_path, page, ancestors):
    run = create_run_with_media(tmp_path, {"a.mp4": Clip(create_tracks(8))})
    with review(run) as served:
        open_tracks(page, served.url)
        press_keys(page, "Shift+ArrowRight", "r")  # From three tracks, the others would learn the name.
        enter_name(page, "Gadus morhua")
        save_lineage(page, **ancestors)
        expect_toast(page, "Named 2 tracks as Gadus morhua")
    counts = pd.read_csv(run / "counts.csv").set_index("taxon")
    assert counts.loc["Gadus morhua", ["rank", "max_n"]].tolist() == ["species", 2]
    assert counts.loc[["Animalia", "Teleostei", "Gadus"], "max_n"].tolist() == [8, 8, 2]
    assert ("Gadidae" in counts.index) == ("family" in ancestors)


def test_worms_button_fills_in_the_lineage_or_says_why_not(run, page, tmp_path, monkeypatch):
    notice = page.locator("#lineage-notice")
    with serve_mock_worms() as worms, review(run) as served:
        monkeypatch.setenv("MFPIPE_WORMS_URL", worms.url)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("MFPIPE_CACHE", str(tmp_path / "cache"))
        open_tracks(page, served.url)
        press_keys(page, "r")
        enter_name(page, "Gadus morhua")
        expect(notice).to_contain_text("The higher ranks are taken from")
        assert not worms.requests
        worms.queued_responses += [(204, "")] * 4
        page.click("#lineage-lookup")
        expect(notice).to_contain_text("WoRMS has no taxon")
        worms.queued_responses.clear()
        monkeypatch.setenv("MFPIPE_CACHE", str(tmp_path / "other cache"))
        page.click("#lineage-lookup")
        expect(notice).to_have_text("This lineage is from WoRMS.")
        page.click("#lineage-save")
        expect_toast(page, "as Gadus morhua")
    counts = pd.read_csv(run / "counts.csv").set_index("taxon")
    assert counts.loc[["Gadiformes", "Gadidae", "Gadus morhua"], "rank"].tolist() == [
        "order",
        "family",
        "species",
    ]


def test_lineage_can_be_edited_and_invalid_one_keeps_the_dialog(run, page):
    with review(run) as served:
        page.goto(f"{served.url}#taxa")
        page.get_by_label(f"Edit the lineage of {BLUE}").click()
        expect(page.locator("#lineage-fields [name=family]")).to_have_value("Acanthuridae")
        page.fill("#lineage-fields [name=family]", "Chromis")
        press_keys(page, "Enter")
        expect(page.locator("#lineage-notice")).to_have_text("Chromis is a genus, not a family.")
        save_lineage(page, family="Siganidae")
        expect(page.locator(".row", has_text=BLUE)).to_contain_text("Siganidae")
    assert "Siganidae" in (run / "counts.csv").read_text()


def test_failed_save_is_reverted_and_lost_connection_is_shown(run, page):
    with review(run) as served:
        open_tracks(page, served.single_use_url)
        page.route("**/actions", lambda route: route.fulfill(status=409, body="The disk is full."))
        press_keys(page, "x")
        expect_toast(page, "Not saved. The disk is full.")
        expect(get_tiles(page, "Rejected")).to_have_count(0)
    expect(page.locator("#error-banner")).to_contain_text("does not answer")


def test_track_without_image_is_not_verified(tmp_path, page):
    run = create_run_with_media(tmp_path, {"a.mp4": Clip(create_tracks(2))})
    shutil.rmtree(tmp_path / "media")
    with review(run) as served:
        page.goto(f"{served.url}#tracks")
        expect(get_tiles(page).first).to_contain_text("No image")
        press_keys(page, "a")
        expect_toast(page, "Nothing changed. Not shown, so not verified: 1")


def test_unmatched_corrections_and_report_are_shown(tmp_path, page):
    run = create_run(tmp_path / "run", {"a.mp4": Clip([Track(range(5)), Track(range(5))])})
    Corrector(load_results(run)).rename([("a.mp4", 2)], BLUE)
    create_run(run, {"a.mp4": Clip([Track(range(5))])})
    with review(run) as served:
        page.goto(served.url)
        page.get_by_text("1 unmatched").click()
        expect(page.locator("#unmatched-rows")).to_contain_text(f"rename{BLUE}no track overlaps it enough")
        expect(page.locator("#save-status")).to_have_text("Saved · tables current")
        page.goto(served.url + "report")
        page.click("#matrix td button")
        expect(page.locator("#evidence")).to_contain_text(RED)
