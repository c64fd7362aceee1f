"""`Results`: what the tables, the report, review, the exports and evaluation read."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from mfpipe.pipeline.base.records import ModelInfo
from mfpipe.pipeline.base.text import format_count, format_examples
from mfpipe.pipeline.results.audit import compute_audit_metrics
from mfpipe.pipeline.results.audit_sample import draw_audit_frames
from mfpipe.pipeline.results.context import CorrectionIndex, RunContext
from mfpipe.pipeline.results.correction_matching import build_unmatched_table
from mfpipe.pipeline.results.counts import build_count_table
from mfpipe.pipeline.results.derived_tables import DerivedTables, build_sightings
from mfpipe.pipeline.results.effort import STABLE
from mfpipe.pipeline.results.few_shot.embeddings import TrackVectors
from mfpipe.pipeline.results.few_shot.predictions import FewShotPredictions
from mfpipe.pipeline.results.formatting import DETECTION_COLUMNS, TRACK_COLUMNS, format_table
from mfpipe.pipeline.results.review_queue import build_queue_table, summarize_progress
from mfpipe.pipeline.results.schemas import Reason, concatenate_tables, get_codes
from mfpipe.pipeline.results.settings import SurveySettings
from mfpipe.pipeline.results.source_tracks import SourceTracks, build_source_tracks, split_into_batches
from mfpipe.pipeline.results.taxon_assignment import TaxonAssigner
from mfpipe.pipeline.store.correction_records import Correction, FrameAnnotation
from mfpipe.pipeline.store.records import RunSetup
from mfpipe.pipeline.taxonomy.tree import Taxonomy

_BOX_COLUMNS = [
    *DETECTION_COLUMNS,
    "box_id",
    "det_label",
    "track",
    "track_label",
    "track_score",
    "origin",
    "correction",
    "excluded",
    "count",
]
_SIGHTING_COLUMNS = [
    *("deployment", "source", "frame", "clock_s", "elapsed_s", "position", "track_id", "taxon", "verified"),
]


@dataclass(frozen=True, eq=False, repr=False)
class Results:
    """A run's results at one revision of its corrections.

    Memory grows with the number of tracks. `iter_batches` derives the boxes a few sources at a time, while
    `boxes`, `detections`, `frames` and `sightings` load those of the whole survey when they are first read.
    """

    context: RunContext
    corrections: CorrectionIndex
    taxonomy: Taxonomy
    assigner: TaxonAssigner
    tables: DerivedTables
    few_shot: FewShotPredictions
    track_vectors: TrackVectors | None = None
    """What the few-shot classifier was last fitted with, kept for the next fit."""
    only_batch: SourceTracks | None = field(default=None)
    """All boxes of a survey that fits in one batch, kept so that they need not be derived again."""

    @property
    def run(self) -> Path:
        return self.context.run_directory

    @property
    def setup(self) -> RunSetup:
        return self.context.setup

    @property
    def survey(self) -> SurveySettings:
        return self.context.survey

    @property
    def label_model(self) -> ModelInfo:
        return self.context.model

    @property
    def revision(self) -> int:
        return self.corrections.revision

    @property
    def conf(self) -> float:
        """The lowest confidence of a box that counts."""
        settings = self.setup.settings
        return max(self.survey.conf or 0, 0 if settings.boxes_given else settings.conf)

    @property
    def sources(self) -> pd.DataFrame:
        return self.context.sources

    @property
    def processed_sources(self) -> list[str]:
        return [source for source, (frame_count, _) in self.context.row_counts.items() if frame_count]

    @property
    def deployments(self) -> pd.DataFrame:
        """See `Effort.deployments`."""
        return self.tables.deployments

    @property
    def frame_count(self) -> int:
        return int(self.tables.source_totals["frame_count"].sum())

    @property
    def detection_count(self) -> int:
        return int(self.tables.source_totals["detection_count"].sum())

    @property
    def named_taxa(self) -> list[str]:
        """The taxa of the counted boxes, sorted."""
        counts = self.tables.counts
        return sorted(counts.loc[counts["named"], "taxon"].unique())

    @cached_property
    def track_table(self) -> pd.DataFrame:
        """`schemas.TRACKS`, with `taxon` and `reason` assigned."""
        return self.assigner.assign(self.few_shot.add_columns(self.tables.tracks))

    @cached_property
    def tracks(self) -> pd.DataFrame:
        """`track_table` as text: TRACK_COLUMNS, origin and correction. `excluded` is "" if any box counts."""
        return self.format_rows(self.track_table, [*TRACK_COLUMNS, "origin", "correction"]).astype(
            {"n_boxes": int}
        )

    @cached_property
    def counts(self) -> pd.DataFrame:
        """The rows of counts.csv."""
        open_deployments = self.tables.queue["deployment"].unique().tolist()
        return build_count_table(self.tables.counts, self.deployments, self.taxonomy, open_deployments)

    @cached_property
    def audit_frames(self) -> pd.DataFrame:
        """The frames that the audit has drawn, in the order of the draw: see `schemas.AUDIT_FRAMES`."""
        return draw_audit_frames(self.tables.audit_frames, self.deployments)

    @cached_property
    def queue(self) -> pd.DataFrame:
        """The review queue, most informative item first, and the audit's items last."""
        return build_queue_table(self.tables.queue, self.audit_frames)

    @cached_property
    def review_progress(self) -> pd.DataFrame:
        """deployment, item_count, audit_item_count, cell_count and final_cell_count."""
        return summarize_progress(self.queue, self.counts, self.deployments)

    @cached_property
    def audit(self) -> pd.DataFrame:
        """The rows of audit.csv."""
        return compute_audit_metrics(self.audit_frames, self.context, self.corrections, self.taxonomy)

    @property
    def reviewers(self) -> list[str]:
        """The names given with the active corrections and annotations, in the order of their first use."""
        return [name for name in self.corrections.table["reviewer"].unique() if name]

    @cached_property
    def unplaced(self) -> pd.DataFrame:
        """The corrections that match no track: see `schemas.UNMATCHED_CORRECTIONS`."""
        records = self.corrections.read_records(None)
        items: list[Correction | FrameAnnotation] = [*records.corrections, *records.annotations]
        without_source = [(item, "its file is not in the results") for item in items]
        return concatenate_tables([self.tables.unmatched_corrections, build_unmatched_table(without_source)])

    @cached_property
    def notes(self) -> list[str]:
        """Warnings for the user."""
        warnings, tracks = list(self.context.warnings), self.track_table
        is_withheld = (tracks["reason"] == Reason.NOT_ADMITTED) & tracks["excluded"].isna()
        frequencies = tracks.loc[is_withheld, "predicted_taxon"].value_counts()
        if withheld := sorted(
            frequencies.index[frequencies > 0], key=lambda name: (-frequencies[name], name)
        ):
            warnings.append(
                f"These species are reported as higher taxa until you give them in --species-list or verify "
                f"one track of each: {format_examples(withheld)}"
                + (f" ({len(withheld)} in all; see `label` in tracks.csv)." if len(withheld) > 3 else ".")
            )
        if trimmed_count := (self.deployments["period"] == STABLE).sum():
            warnings.append(
                f"In {format_count(trimmed_count, 'deployment')} the camera was handled at the start or the "
                "end, and only the settled part is counted: see effort.csv."
            )
        if len(self.unplaced):
            count = format_count(len(self.unplaced), "correction")
            warnings.append(f"No track fits {count}: see unplaced_corrections.csv.")
        return warnings

    @cached_property
    def boxes(self) -> pd.DataFrame:
        """Every box of the survey: see `Batch.boxes`."""
        return concatenate_tables([batch.boxes for batch in self.iter_batches()])

    @cached_property
    def detections(self) -> pd.DataFrame:
        """The rows of `boxes` that count."""
        return self.boxes[self.boxes["excluded"] == ""]

    @cached_property
    def frames(self) -> pd.DataFrame:
        """Every processed frame of the survey: see `Batch.frames`."""
        return concatenate_tables([batch.frames for batch in self.iter_batches()])

    @cached_property
    def sightings(self) -> pd.DataFrame:
        """Each detection once for each deployment that counts it, in order of deployment and time."""
        parts = [build_sightings(batch.source_tracks, batch.box_table) for batch in self.iter_batches()]
        table = concatenate_tables([part[_SIGHTING_COLUMNS] for part in parts])
        deployment_rows = pd.Index(self.deployments["deployment"]).get_indexer(table["deployment"])
        table = table.take(np.lexsort((table["position"], deployment_rows))).reset_index(drop=True)
        return table.astype(dict.fromkeys(["deployment", "source", "taxon"], "str"))

    def format_rows(self, table: pd.DataFrame, columns: list[str], *, as_text: bool = True) -> pd.DataFrame:
        """Return `columns` of rows of `track_table` or `Batch.box_table` as text, or as categoricals."""
        return format_table(table, columns, self.taxonomy, self.context.get_naming_rule().threshold, as_text)

    def iter_batches(self, sources: Collection[str] | None = None) -> Iterator[Batch]:
        """Yield the boxes of `sources`, or of all, sorted by source. There is at least one batch."""
        if self.only_batch and sources is None:
            yield Batch(self, self.only_batch)
            return
        row_counts = self.context.row_counts
        names = row_counts if sources is None else sorted(row_counts.keys() & set(sources))
        if sources is None:
            self.context.validate_store()
        for batch_sources in split_into_batches((name, sum(row_counts[name])) for name in names):
            yield Batch(
                self, build_source_tracks(self.context, self.corrections, batch_sources, (), self.few_shot)
            )


@dataclass(frozen=True, eq=False, repr=False)
class Batch:
    """The frames and boxes of some whole sources."""

    results: Results
    source_tracks: SourceTracks

    @cached_property
    def box_table(self) -> pd.DataFrame:
        """`schemas.BOXES`, with `taxon` and `reason` assigned, and `track`, a row of `Results.tracks`."""
        boxes = self.source_tracks.boxes
        codes, track_indices = get_codes(boxes["source"]), boxes["track_index"].to_numpy()
        starts = np.flatnonzero(np.diff(codes, prepend=-1))
        survey_starts = np.searchsorted(get_codes(self.results.tables.tracks["source"]), codes[starts])
        offsets = (survey_starts - np.minimum.reduceat(track_indices, starts)).repeat(
            np.diff(starts, append=len(codes))
        )
        return self.results.assigner.assign(boxes).assign(track=track_indices + offsets)

    @cached_property
    def boxes(self) -> pd.DataFrame:
        """`box_table` as text, by source and frame. `excluded` is "" for a box that counts."""
        return self.results.format_rows(self.box_table, _BOX_COLUMNS)

    @cached_property
    def detections(self) -> pd.DataFrame:
        """The rows of `boxes` that count."""
        return self.results.format_rows(self.box_table[self.box_table["excluded"].isna()], _BOX_COLUMNS)

    @cached_property
    def frames(self) -> pd.DataFrame:
        """See `SourceTracks.frames`."""
        return self.source_tracks.frames.astype({"source": "str"})

    @cached_property
    def counted_frames(self) -> pd.DataFrame:
        """The rows of `frames` that are in an analysis period or have a counted box."""
        is_counted, boxes = self.frames["in_period"].to_numpy(bool, copy=True), self.source_tracks.boxes
        is_counted[boxes.loc[boxes["excluded"].isna(), "frame_index"]] = True
        return self.frames[is_counted]
