from collections import Counter, defaultdict
from xml.etree import ElementTree

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.fakes import BLUE, GREEN, LINEAGES, RED
from support.surveys import Clip, Track, create_run

from mfpipe.pipeline.annotations.reading import read_annotations
from mfpipe.pipeline.results.abundance import compute_exclusive_max_n
from mfpipe.pipeline.results.counts import build_count_table, compute_max_n, count_taxa
from mfpipe.pipeline.results.derive import load_results
from mfpipe.pipeline.results.settings import update_survey
from mfpipe.pipeline.taxonomy.tree import Taxonomy
from mfpipe.pipeline.tracking.linking import link_boxes

TAXONOMY = Taxonomy(LINEAGES)
NAMES = [RED, GREEN, BLUE, "Chromis", "Pomacentridae", "Teleostei", "unknown", "crab"]
COLUMNS = ["deployment", "source", "frame", "taxon", "track_id"]
ROWS = st.lists(
    st.tuples(
        st.sampled_from("AB"),
        st.sampled_from("xy"),
        st.integers(0, 3),
        st.sampled_from(NAMES),
        st.integers(0, 4),
    ),
    max_size=40,
)


EFFORT = pd.DataFrame({"deployment": ["A", "B"], "status": "complete", "total_weight": 8, "area_m2": 4.0})


def count_cells(rows):
    sightings = pd.DataFrame(rows, columns=COLUMNS).astype({"deployment": str, "taxon": str, "frame": int})
    return count_taxa(sightings.assign(elapsed_s=sightings["frame"] / 2), TAXONOMY).cells


def get_ancestors(name):
    return ["Animalia"] if name == "crab" else TAXONOMY.get_lineage(name)


def is_within(name, taxon):
    return name == taxon or taxon in get_ancestors(name)


@given(ROWS)
def test_counts_equal_reference_loop(rows):
    counts = build_count_table(count_cells(rows), EFFORT, TAXONOMY)
    taxa = {taxon for row in rows for taxon in [row[3], *get_ancestors(row[3])] if taxon}
    assert sorted(zip(counts.deployment, counts.taxon, strict=True)) == [
        (d, t) for d in "AB" for t in sorted(taxa)
    ]
    for cell in counts.itertuples():
        members = [row for row in rows if row[0] == cell.deployment and is_within(row[3], cell.taxon)]
        per_frame = Counter(row[1:3] for row in members)
        assert cell.max_n == max(per_frame.values(), default=0)
        assert cell.mean_count == len(members) / 8
        assert cell.n_tracks == len({(row[1], row[4]) for row in members}) == 4 * cell.density_per_m2
        assert cell.named == any(row[3] == cell.taxon for row in members)
        if members:
            assert per_frame[cell.max_n_source, cell.max_n_frame] == cell.max_n
            assert cell.first_arrival_s == min(row[2] for row in members) / 2
        else:
            assert pd.isna(cell.first_arrival_s)


@given(ROWS)
def test_matrix_has_minimum_individuals_that_explain_every_frame(rows):
    counts = build_count_table(count_cells(rows), EFFORT, TAXONOMY)
    matrix, max_counts = (
        compute_exclusive_max_n(count_cells(rows), EFFORT, TAXONOMY),
        counts.set_index(["deployment", "taxon"])["max_n"],
    )
    for (deployment, taxon), cell in matrix.stack().items():
        total = sum(matrix.loc[deployment, name] for name in matrix if is_within(name, taxon))
        assert cell >= 0
        assert total >= max_counts[deployment, taxon]
        assert cell == 0 or total == max_counts[deployment, taxon]


def test_family_is_counted_by_frame_and_not_summed():
    rows = [("A", "x", 0, RED, 1), ("A", "x", 0, RED, 2), ("A", "x", 1, GREEN, 3), ("A", "x", 1, GREEN, 4)]
    table = compute_max_n(pd.DataFrame(rows, columns=COLUMNS), TAXONOMY).set_index("taxon")
    assert table.loc["Pomacentridae", ["rank", "max_n", "max_n_frame"]].tolist() == ["family", 2, 0]


def test_one_fish_named_at_two_ranks_is_one_in_matrix():
    cells = count_cells([("A", "x", 0, RED, 1), ("A", "x", 1, "Pomacentridae", 2)])
    assert compute_exclusive_max_n(cells, EFFORT, TAXONOMY).loc["A"].to_dict() == {"Pomacentridae": 0, RED: 1}


@pytest.mark.parametrize("split", ["training_set", "test_set"])
def test_fishclef_boxes_give_counts_of_their_xml(shared_data, tmp_path, split):
    """The boxes go through the tracker, the store and the derivation; the check reads only raw files."""
    root = shared_data / "fishclef2015"
    ground_truth = read_annotations(root / split, aliases=root / "aliases.csv")
    boxes = ground_truth.boxes.assign(track_id=link_boxes(ground_truth.boxes))
    clips = {
        source: Clip(
            [
                Track([row.frame], row.label, 1, (row.x1, row.y1, row.x2, row.y2), id=row.track_id)
                for row in rows.itertuples()
            ],
            n_frames=int(rows["frame"].max()) + 1,
            fps=25,
        )
        for source, rows in boxes.groupby("source")
    }
    run = create_run(
        tmp_path / "run", clips, tuple(boxes["label"].unique()), recognizer=False, boxes_given=True
    )
    update_survey(run, taxonomy=root / "taxonomy.csv")
    observed = load_results(run).counts.query("max_n > 0")

    aliases = dict(pd.read_csv(root / "aliases.csv", keep_default_na=False).to_numpy())
    lineages = (
        pd.read_csv(root / "taxonomy.csv", index_col="label").loc[:, "kingdom":"species"].T.to_dict("list")
    )
    expected = defaultdict(int)
    for path in (root / split / "gt").glob("*.xml"):
        in_frame = Counter()
        for frame in ElementTree.parse(path).iter("frame"):
            for fish in frame:
                name = aliases[fish.get("fish_species") or fish.get("species_name")]
                in_frame.update((frame.get("id"), taxon) for taxon in lineages.get(name, []))
        for (_, taxon), count in in_frame.items():
            expected[f"{path.stem}.flv", taxon] = max(count, expected[f"{path.stem}.flv", taxon])
    assert observed.set_index(["deployment", "taxon"])["max_n"].to_dict() == expected
