"""The inputs of derivation that are the same for every source: settings, deployments and corrections."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from mfpipe.pipeline.base.errors import InputError
from mfpipe.pipeline.base.records import ModelInfo, NamingRule
from mfpipe.pipeline.results.deployments import Deployment, arrange_deployments, get_media_files
from mfpipe.pipeline.results.few_shot.borrowed import BorrowedClassifier
from mfpipe.pipeline.results.lineages import apply_lineage_edit
from mfpipe.pipeline.results.settings import SurveySettings, read_survey
from mfpipe.pipeline.results.species import SiteSpecies, match_species
from mfpipe.pipeline.results.taxon_assignment import TaxonAssigner
from mfpipe.pipeline.store.correction_records import (
    ADD_LINEAGE,
    EDIT_LINEAGE,
    Action,
    Correction,
    FrameAnnotation,
    Record,
    TaxonLineage,
)
from mfpipe.pipeline.store.corrections import CorrectionStore
from mfpipe.pipeline.store.records import RunSetup
from mfpipe.pipeline.store.run_store import RunStore
from mfpipe.pipeline.taxonomy.tree import Taxonomy


@dataclass(frozen=True)
class RunContext:
    """What derivation reads from a run store, apart from frames, boxes and scores."""

    run_directory: Path
    setup: RunSetup
    survey: SurveySettings
    sources: pd.DataFrame
    source_dtype: pd.CategoricalDtype
    """Its codes are rows of `sources`."""
    row_counts: dict[str, tuple[int, int]]
    """The frame count and box count of each source that was processed."""
    media_digests: dict[str, str]
    resolve_source: Callable[[str, str], str | None]
    """See `RunStore.create_source_resolver`."""
    observations_digest: str
    deployments: list[Deployment]
    deployment_indices: dict[str, list[int]]
    """For each source, the indices of the deployments that contain it."""
    taxonomy: Taxonomy
    """Without the lineages that corrections add."""
    site: SiteSpecies
    warnings: list[str]

    @property
    def model(self) -> ModelInfo:
        """The model, or the file of input annotations, that the labels come from."""
        return self.setup.recognizer_info or self.setup.detector_info

    @property
    def borrowed_classifier(self) -> BorrowedClassifier | None:
        """None also if it is of another recognizer, whose embeddings cannot be compared with this run's."""
        classifier = self.survey.classifier
        return classifier if classifier and classifier.recognizer_digest == self.model.digest else None

    def get_deployment_names(self, sources: pd.Series) -> pd.Series:
        """Return the name of the first deployment of each of `sources`."""
        names = {x: self.deployments[self.deployment_indices[x][0]].name for x in sources.unique()}
        return sources.map(names).astype("str")

    def get_naming_rule(self, model: ModelInfo | None = None) -> NamingRule:
        rule, threshold = (model or self.model).naming, self.survey.name_threshold
        return rule if threshold is None else replace(rule, threshold=threshold)

    def create_assigner(self, taxonomy: Taxonomy, verified_taxa: Collection[str]) -> TaxonAssigner:
        return TaxonAssigner(self.model, taxonomy, self.site, self.survey.species_list, verified_taxa)

    def validate_store(self) -> None:
        """Raise `InputError` if the stored observations are no longer those of this context."""
        with RunStore.open(self.run_directory) as store:
            if _compute_observations_digest(store, store.count_rows()) != self.observations_digest:
                raise InputError(store.path, "has changed since these results were loaded; load them again")


@dataclass(frozen=True)
class CorrectionIndex:
    """The corrections that are active at one revision. Their anchors stay in the database until needed."""

    run_directory: Path
    revision: int
    table: pd.DataFrame
    """INDEX_COLUMNS, and `current_source`: the source that has the correction's media, or else null."""

    def read_records(self, sources: Collection[str] | None, kind: str | None = None) -> Action:
        """Return the records of `sources` under those names, or with None those that have no source."""
        current_sources, kinds = self.table["current_source"], self.table["kind"]
        is_selected = current_sources.isna() if sources is None else current_sources.isin(sources)
        rows = self.table[is_selected & (kinds == kind if kind else ~kinds.isin([ADD_LINEAGE, EDIT_LINEAGE]))]
        records = CorrectionStore(self.run_directory).read_records(rows["correction_id"].tolist())
        # A drawn box or a frame that was corrected under two names of its source has two active rows.
        latest: dict[object, Record] = {}
        for record, name in zip(records, rows["current_source"].fillna(rows["source"]).tolist(), strict=True):
            assert not isinstance(record, TaxonLineage)
            key: object = id(record)
            if isinstance(record, FrameAnnotation):
                key = name, record.frame
            elif isinstance(record, Correction) and record.is_drawn:
                key = "drawn", name, record.track_id
            latest.pop(key, None)
            latest[key] = record if record.source == name else replace(record, source=name)
        return Action.from_records(latest.values())

    def get_lineage_edits(self) -> list[list[str]]:
        """Return the taxon and the JSON lineage of each edit, oldest first."""
        return self.table.loc[self.table["kind"] == EDIT_LINEAGE, ["taxon", "lineage"]].to_numpy().tolist()

    def find_changed_sources(self, previous_table: pd.DataFrame) -> set[str]:
        columns = ["correction_id", "anchor_key", "kind", "taxon", "current_source"]
        rows = pd.concat([previous_table[columns], self.table[columns]])
        return set(rows.drop_duplicates(keep=False)["current_source"].dropna())

    def extend_taxonomy(self, taxonomy: Taxonomy) -> Taxonomy:
        """Add the lineages of corrected taxa that `taxonomy` lacks, and apply the reviewers' edits."""
        rows = self.table.loc[self.table["kind"] != EDIT_LINEAGE, ["taxon", "lineage"]]
        rows = rows.drop_duplicates(keep="last").to_numpy().tolist()
        lineages = {taxon: json.loads(lineage) for taxon, lineage in rows if taxon not in taxonomy}
        lineages = {taxon: lineage for taxon, lineage in lineages.items() if any(lineage)}
        taxonomy = Taxonomy(lineages) | taxonomy if lineages else taxonomy
        for taxon, lineage in self.get_lineage_edits():
            taxonomy = apply_lineage_edit(taxonomy, taxon, tuple(json.loads(lineage)))
        return taxonomy


def load_context(run_directory: Path, survey: SurveySettings | None = None) -> RunContext:
    with RunStore.open(run_directory) as store:
        setup, survey, sources = store.setup, survey or read_survey(store), store.read_sources()
        row_counts, resolve_source = store.count_rows(), store.create_source_resolver()
        media_digests = store.get_source_digests()
        observations_digest = _compute_observations_digest(store, row_counts)
    model = setup.recognizer_info or setup.detector_info
    taxonomy = survey.build_taxonomy(model.lineages)
    site = match_species(survey.species_list, model.labels, taxonomy)
    deployments, warnings = arrange_deployments(
        survey.deployments, get_media_files(sources), survey.exclude_unlisted
    )
    if survey.classifier and survey.classifier.recognizer_digest != model.digest:
        warnings.append(
            f"The classifier of {survey.classifier.run} is not used, because this run now has another "
            "recognizer. `mfpipe report --reset classifier` removes it."
        )
    deployment_indices = defaultdict(list)
    for index, deployment in enumerate(deployments):
        for source in deployment.sources:
            deployment_indices[source].append(index)
    return RunContext(
        run_directory=run_directory,
        setup=setup,
        survey=survey,
        sources=sources,
        source_dtype=pd.CategoricalDtype(pd.Index(sources["source"].tolist(), dtype="str")),
        row_counts=row_counts,
        media_digests=media_digests,
        resolve_source=resolve_source,
        observations_digest=observations_digest,
        deployments=deployments,
        deployment_indices=dict(deployment_indices),
        taxonomy=taxonomy,
        site=site,
        warnings=[*warnings, *site.notes],
    )


def load_correction_index(context: RunContext) -> CorrectionIndex:
    revision, table = CorrectionStore(context.run_directory).read_index()
    keys = list(zip(table["source"].tolist(), table["media_digest"].tolist(), strict=True))
    resolved = {key: context.resolve_source(*key) for key in set(keys)}
    sources = [resolved[key] if resolved[key] in context.row_counts else None for key in keys]
    return CorrectionIndex(
        context.run_directory, revision, table.assign(current_source=pd.array(sources, "str"))
    )


def _compute_observations_digest(store: RunStore, row_counts: Mapping[str, tuple[int, int]]) -> str:
    return hashlib.sha256(
        json.dumps([store.get_source_versions(), row_counts], sort_keys=True).encode()
    ).hexdigest()
