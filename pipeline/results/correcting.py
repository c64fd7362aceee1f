"""Saving a reviewer's actions. A correction is anchored to the boxes that its track has in the run store."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mfpipe.pipeline.base.errors import UsageError
from mfpipe.pipeline.base.records import Lineage
from mfpipe.pipeline.results.annotating import build_annotation_action, correct_annotated_tracks
from mfpipe.pipeline.results.context import load_correction_index
from mfpipe.pipeline.results.derive import Results, update_results
from mfpipe.pipeline.results.lineages import get_reliable_lineage, infer_lineage, validate_lineage
from mfpipe.pipeline.results.source_tracks import split_into_batches
from mfpipe.pipeline.results.stored_boxes import load_stored_boxes
from mfpipe.pipeline.store.correction_records import (
    ANCHOR_COLUMNS,
    FIRST_ANNOTATED_TRACK,
    FIRST_DRAWN_TRACK,
    FIRST_RELINKED_TRACK,
    RELINK,
    Action,
    AnnotatedBox,
    Correction,
    Kind,
    Relink,
    TaxonLineage,
    TrackKey,
)
from mfpipe.pipeline.store.corrections import NOT_AN_ANIMAL, CorrectionStore
from mfpipe.pipeline.store.run_store import RunStore
from mfpipe.pipeline.taxonomy.names import clean_name

__all__ = ["Corrector", "TrackKey"]


class Corrector:
    """Each method commits one action, or raises and commits nothing. An instance holds no copy of them.

    With `expected_revision`, a method raises `ConflictError` if what it would change has changed since.
    """

    def __init__(self, results: Results, reviewer: str = "", *, refit: bool = True) -> None:
        """See `update_results` for `refit`."""
        self._refit = refit
        self.results = results
        """As of the last call of `refresh_results`."""
        self.reviewer = reviewer
        self.store = CorrectionStore(results.run)

    def refresh_results(self) -> Results:
        self.results = update_results(self.results, refit=self._refit)
        return self.results

    def save_action(self, action: Action, *, expected_revision: int | None = None) -> Action:
        action = replace(action, reviewer=" ".join(self.reviewer.split()))
        self.store.save_action(action, expected_revision)
        return action

    def undo_action(self, *, expected_revision: int | None = None) -> Action:
        return self.store.undo_action(expected_revision)

    def redo_action(self, *, expected_revision: int | None = None) -> Action:
        return self.store.redo_action(expected_revision)

    def build_correction_action(
        self, changes: Iterable[tuple[TrackKey, Kind, str]], lineage: Lineage = ()
    ) -> Action:
        """Return the unsaved action for (track, kind, taxon) tuples. `lineage` is for a new taxon.

        A track that exists only in a frame annotation is corrected by editing that annotation.
        """
        changes = [(key, kind, clean_name(taxon)) for key, kind, taxon in changes]
        anchors = self._read_anchors([key for key, _, _ in changes if key[1] < FIRST_ANNOTATED_TRACK])
        if not all(taxon for _, _, taxon in changes):
            raise UsageError("The taxon is blank. To remove a track, reject it.")
        lineages = self._infer_lineages(changes, lineage)
        corrections = [
            self._create_correction(key, kind, taxon, lineages[taxon], anchors[key])
            for key, kind, taxon in changes
            if key in anchors
        ]
        taxa = {key: taxon for key, _, taxon in changes if key not in anchors}
        added = [TaxonLineage(taxon, lineages[taxon], False) for taxon in sorted(set(taxa.values()))]
        annotations = correct_annotated_tracks(self.refresh_results(), taxa) if taxa else []
        return Action(corrections, annotations, lineages=added)

    def save_corrections(
        self,
        changes: Iterable[tuple[TrackKey, Kind, str]],
        lineage: Lineage = (),
        *,
        expected_revision: int | None = None,
    ) -> list[Correction]:
        action = self.build_correction_action(changes, lineage)
        return list(self.save_action(action, expected_revision=expected_revision).corrections)

    def accept(self, keys: Iterable[TrackKey], *, expected_revision: int | None = None) -> list[Correction]:
        """Confirm the current taxon of each track. It then no longer depends on a model."""
        keys = list(keys)
        tracks = self._get_current_taxa(keys)
        return self.save_corrections(
            ((key, "accept", tracks.get(key, ("",))[0]) for key in keys), expected_revision=expected_revision
        )

    def rename(
        self,
        keys: Iterable[TrackKey],
        taxon: str,
        lineage: Lineage = (),
        *,
        expected_revision: int | None = None,
    ) -> list[Correction]:
        return self.save_corrections(
            ((key, "rename", taxon) for key in keys), lineage, expected_revision=expected_revision
        )

    def reject(self, keys: Iterable[TrackKey], *, expected_revision: int | None = None) -> list[Correction]:
        return self.save_corrections(
            ((key, "reject", NOT_AN_ANIMAL) for key in keys), expected_revision=expected_revision
        )

    def annotate_frame(
        self,
        source: str,
        frame: int,
        boxes: Sequence[AnnotatedBox],
        lineages: Mapping[str, Lineage] | None = None,
        *,
        expected_revision: int | None = None,
    ) -> Action:
        """Save every animal of any frame of `source`. `lineages` are for the taxa that the run lacks."""
        action = build_annotation_action(self.results, {(source, frame): boxes}, lineages or {})
        return self.save_action(action, expected_revision=expected_revision)

    def split_track(self, key: TrackKey, frame: int, *, expected_revision: int | None = None) -> Action:
        """Move the boxes from `frame` onwards to a new track."""
        anchor = self._read_anchors([key])[key]
        is_moved = anchor[:, 0] >= frame
        if is_moved.all() or not is_moved.any():
            raise UsageError(
                f"Track {key[1]} has boxes from frame {anchor[0, 0]:.0f} to {anchor[-1, 0]:.0f}, so a split "
                f"at frame {frame} would leave one part empty."
            )
        return self._save_relink([key], anchor[is_moved], expected_revision)

    def merge_tracks(self, keys: Iterable[TrackKey], *, expected_revision: int | None = None) -> Action:
        """Join tracks of one source into a new track."""
        keys = sorted(set(keys))
        if len(keys) < 2 or keys[0][0] != keys[-1][0]:
            raise UsageError("A merge needs two or more tracks of one file.")
        if any(_is_drawn(track_id) or track_id >= FIRST_ANNOTATED_TRACK for _, track_id in keys):
            raise UsageError("A box that was added in review cannot be merged with a track.")
        taxa = {taxon for taxon, is_verified in self._get_current_taxa(keys).values() if is_verified}
        if len(taxa) > 1:
            raise UsageError(
                f"These tracks are verified as {' and '.join(sorted(taxa))}. Give them one taxon first."
            )
        anchor = np.concatenate(list(self._read_anchors(keys).values()))
        anchor = anchor[anchor[:, 0].argsort(kind="stable")]
        for frame in anchor[1:, 0][np.diff(anchor[:, 0]) == 0]:
            raise UsageError(
                f"These tracks both have a box on frame {frame:.0f}, so they are not one animal."
            )
        return self._save_relink(keys, anchor, expected_revision)

    def set_lineage(
        self, taxon: str, lineage: Sequence[str], *, expected_revision: int | None = None
    ) -> Action:
        """Add a taxon, or replace its lineage. Blank ranks are filled in from the known ancestors."""
        taxon = clean_name(taxon)
        edit = TaxonLineage(taxon, validate_lineage(taxon, lineage, self.refresh_results().taxonomy), True)
        return self.save_action(Action(lineages=[edit]), expected_revision=expected_revision)

    def _save_relink(
        self, keys: Sequence[TrackKey], anchor: NDArray, expected_revision: int | None
    ) -> Action:
        source, former_ids = keys[0][0], tuple(int(track_id) for _, track_id in keys)
        digest = self.results.context.media_digests[source]
        relink = Relink(source, self.store.get_next_relinked_track_id(), anchor, former_ids, digest)
        return self.save_action(Action(relinks=[relink]), expected_revision=expected_revision)

    def _get_current_taxa(self, keys: Sequence[TrackKey]) -> dict[TrackKey, tuple[str, bool]]:
        """Return the taxon of each track of the sources of `keys`, and whether it is verified."""
        tracks = self.refresh_results().track_table
        tracks = tracks[tracks["source"].isin({source for source, _ in keys})]
        columns = tracks["source"], tracks["track_id"], tracks["taxon"], tracks["correction"].notna()
        rows = zip(*(column.tolist() for column in columns), strict=True)
        return {(source, track_id): (taxon, is_verified) for source, track_id, taxon, is_verified in rows}

    def _infer_lineages(
        self, changes: Sequence[tuple[TrackKey, Kind, str]], given: Lineage
    ) -> dict[str, Lineage]:
        taxa, former_lineages = {taxon for _, _, taxon in changes}, defaultdict(set)
        if self.results.taxonomy.find_missing(taxa - {NOT_AN_ANIMAL}):
            tracks = self._get_current_taxa([key for key, _, _ in changes])
            for taxon, current in {(taxon, tracks[key]) for key, _, taxon in changes if key in tracks}:
                if current[0] != taxon:
                    former_lineages[taxon].add(get_reliable_lineage(*current, self.results.taxonomy))
        return {
            taxon: infer_lineage(taxon, former_lineages[taxon], self.results.taxonomy, given)
            for taxon in taxa
        }

    def _read_anchors(self, keys: Sequence[TrackKey]) -> dict[TrackKey, NDArray]:
        context, requested = self.results.context, set(keys)
        sources = sorted({source for source, _ in keys} & context.row_counts.keys())
        index, anchors = load_correction_index(context), {}
        if drawn_sources := {source for source, track_id in keys if _is_drawn(track_id)}:
            corrections = index.read_records(drawn_sources).corrections
            anchors = {(item.source, item.track_id): item.anchor for item in corrections if item.is_drawn}
        with RunStore.open(context.run_directory) as store:
            for batch_sources in split_into_batches(
                (source, context.row_counts[source][1]) for source in sources
            ):
                relinks = index.read_records(batch_sources, RELINK).relinks
                boxes = load_stored_boxes(store, context, batch_sources, batch_sources, relinks).boxes
                anchors |= _group_anchors(boxes, requested)
        for source, track_id in sorted(requested - anchors.keys()):
            raise UsageError(f"{source} has no track {track_id}.")
        return {key: anchors[key] for key in keys}

    def _create_correction(
        self, key: TrackKey, kind: Kind, taxon: str, lineage: Lineage, anchor: NDArray
    ) -> Correction:
        kind = "reject" if taxon == NOT_AN_ANIMAL and kind in ("accept", "rename") else kind
        return Correction(kind, *key, taxon, lineage, anchor, self.results.context.media_digests[key[0]])


def _is_drawn(track_id: int) -> bool:
    return FIRST_DRAWN_TRACK <= track_id < FIRST_RELINKED_TRACK


def _group_anchors(boxes: pd.DataFrame, keys: set[TrackKey]) -> dict[TrackKey, NDArray]:
    boxes = boxes[boxes["track_id"].isin({track_id for _, track_id in keys})]
    values = boxes[ANCHOR_COLUMNS].to_numpy(np.float64)
    return {
        key: values[rows]
        for key, rows in boxes.groupby(["source", "track_id"]).indices.items()
        if key in keys
    }
