"""Deriving a run's results from its store and corrections, in full or incrementally.

observations + corrections -> tracks (`source_tracks`) -> taxa (`taxon_assignment`) -> counts (`counts`)

The few-shot classifier is fitted on the track table, and the deployments that it changes are derived again.
"""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import pandas as pd

from mfpipe.pipeline.results.context import CorrectionIndex, RunContext, load_context, load_correction_index
from mfpipe.pipeline.results.counts import get_enclosing_taxa
from mfpipe.pipeline.results.derived_cache import read_derived_cache
from mfpipe.pipeline.results.derived_tables import DerivedTables, derive_batch_tables, merge_derived_tables
from mfpipe.pipeline.results.few_shot.embeddings import update_track_vectors
from mfpipe.pipeline.results.few_shot.fitting import collect_inputs, predict_tracks
from mfpipe.pipeline.results.few_shot.predictions import FewShotPredictions
from mfpipe.pipeline.results.few_shot.storage import read_predictions, read_track_vectors
from mfpipe.pipeline.results.records import Results
from mfpipe.pipeline.results.schemas import Exclusion
from mfpipe.pipeline.results.settings import SurveySettings
from mfpipe.pipeline.results.source_tracks import SourceTracks, build_source_tracks, split_into_batches
from mfpipe.pipeline.results.taxon_assignment import TaxonAssigner
from mfpipe.pipeline.store.correction_records import ANNOTATE
from mfpipe.pipeline.store.corrections import CorrectionStore
from mfpipe.pipeline.taxonomy.tree import Taxonomy

__all__ = ["Results", "load_results", "update_results"]


def load_results(
    run: Path | str,
    survey: SurveySettings | None = None,
    *,
    use_cache: bool = True,
    counts_only: bool = False,
) -> Results:
    """Derive the results of the run directory `run`, without writing anything.

    `survey` replaces the stored settings. With `use_cache`, derivation starts from the tables that the last
    `write_outputs` cached, if the observations and settings are the same. `counts_only` saves
    memory for a caller that reads neither tracks nor boxes: `tables` may then lack other columns.
    """
    context = load_context(Path(run), survey)
    few_shot = read_predictions(context)  # An estimate, which `refit_classifier` confirms or replaces.
    if use_cache and (cached := read_derived_cache(context, counts_only)):
        tables, index = cached
        taxonomy = index.extend_taxonomy(context.taxonomy)
        assigner = context.create_assigner(taxonomy, _find_verified_taxa(tables))
        results = _apply_corrections(Results(context, index, taxonomy, assigner, tables, few_shot))
        return recount_renamed_tracks(refit_classifier(results))
    index = load_correction_index(context)
    taxonomy = index.extend_taxonomy(context.taxonomy)
    annotations = index.read_records(context.row_counts.keys(), ANNOTATE).annotations
    annotated_taxa = {box.taxon for annotation in annotations for box in annotation.boxes}
    assigner = context.create_assigner(taxonomy, annotated_taxa.union(index.table["taxon"].unique()))
    all_deployments = range(len(context.deployments))
    tables, only_batch = _derive_deployments(context, index, assigner, taxonomy, few_shot, all_deployments)
    results = _reassign_taxa(Results(context, index, taxonomy, assigner, tables, few_shot, None, only_batch))
    return recount_renamed_tracks(refit_classifier(results))


def update_results(results: Results, *, refit: bool = True) -> Results:
    """Return `results` at the latest revision of the corrections. Only affected deployments are derived.

    Without `refit`, the few-shot classifier keeps its predictions, so no other deployment is affected by it.
    """
    if CorrectionStore(results.run).read_revision() != results.revision:
        results = _apply_corrections(results)
    return recount_renamed_tracks(refit_classifier(results)) if refit else results


def refit_classifier(results: Results) -> Results:
    """Return `results` with the few-shot predictions of its examples, but without counting again."""
    inputs, vectors = collect_inputs(results), results.track_vectors
    if inputs.key == results.few_shot.key:
        return results
    few_shot, context = FewShotPredictions(inputs.key), results.context
    if inputs.key:
        vectors = update_track_vectors(context, results.corrections, vectors or read_track_vectors(context))
        few_shot = predict_tracks(results, inputs, vectors) if vectors else few_shot
    return replace(results, few_shot=few_shot, track_vectors=vectors, only_batch=None)


def recount_renamed_tracks(results: Results) -> Results:
    """Derive the deployments that were counted with other few-shot predictions than those of `results`."""
    sources = results.few_shot.find_changed_sources(results.tables.tracks)
    return _derive_again(results, _get_deployment_indices(results.context, sources))


def _apply_corrections(previous: Results) -> Results:
    context, index = previous.context, load_correction_index(previous.context)
    taxonomy = index.extend_taxonomy(context.taxonomy)
    stale = _get_deployment_indices(context, index.find_changed_sources(previous.corrections.table))
    if index.get_lineage_edits() != previous.corrections.get_lineage_edits():
        stale = set(range(len(context.deployments)))  # The queue also depends on taxa that are not counted.
    counts, tracks = previous.tables.counts, previous.tables.tracks
    moved_taxa = [
        taxon
        for taxon in {*counts["taxon"].unique(), *tracks["few_shot_label"].dropna().unique()}
        if get_enclosing_taxa(taxon, taxonomy) != get_enclosing_taxa(taxon, previous.taxonomy)
    ]
    stale |= _get_deployment_indices(
        context, counts.loc[counts["taxon"].isin(moved_taxa), "max_n_source"].unique()
    )
    stale |= _get_deployment_indices(
        context, tracks.loc[tracks["few_shot_label"].isin(moved_taxa), "source"].unique()
    )
    assigner = context.create_assigner(taxonomy, previous.assigner.verified_taxa)
    stale |= _find_reassigned_deployments(context, tracks, previous.assigner, assigner)
    results = replace(previous, corrections=index, taxonomy=taxonomy, assigner=assigner, only_batch=None)
    return _reassign_taxa(_derive_again(results, stale))


def _reassign_taxa(results: Results) -> Results:
    """Assign taxa from the tracks that are verified, and count the deployments again in which any changed.

    Counting a batch needs the verified taxa of the whole survey, which are known only after the last batch.
    `results` was therefore counted with an estimate of them, which is usually right.
    """
    context = results.context
    assigner = context.create_assigner(results.taxonomy, _find_verified_taxa(results.tables))
    stale = _find_reassigned_deployments(context, results.tables.tracks, results.assigner, assigner)
    return _derive_again(replace(results, assigner=assigner), stale)


def _derive_again(results: Results, deployment_indices: Collection[int]) -> Results:
    if not deployment_indices:
        return results
    inputs = results.context, results.corrections, results.assigner, results.taxonomy, results.few_shot
    return replace(results, tables=_derive_deployments(*inputs, deployment_indices, results.tables)[0])


def _find_verified_taxa(tables: DerivedTables) -> set[str]:
    tracks = tables.tracks
    is_confirmed = tracks["correction"].notna() & (tracks["excluded"] != Exclusion.REJECTED)
    annotated_taxa = tables.counts.loc[tables.counts["verified_max_n"] > 0, "taxon"].unique()
    return {*tracks.loc[is_confirmed, "corrected_taxon"].unique(), *annotated_taxa}


def _find_reassigned_deployments(
    context: RunContext, tracks: pd.DataFrame, old: TaxonAssigner, new: TaxonAssigner
) -> set[int]:
    predicted = tracks["predicted_taxon"]
    changed = [
        name
        for name in predicted.cat.categories
        if old.get_reported_taxon(name) != new.get_reported_taxon(name)
    ]
    is_changed = predicted.isin(changed) & tracks["corrected_taxon"].isna()
    return _get_deployment_indices(context, tracks.loc[is_changed, "source"].unique())


def _get_deployment_indices(context: RunContext, sources: Iterable[str]) -> set[int]:
    return {index for source in sources for index in context.deployment_indices[source]}


def _derive_deployments(
    context: RunContext,
    index: CorrectionIndex,
    assigner: TaxonAssigner,
    taxonomy: Taxonomy,
    few_shot: FewShotPredictions,
    deployment_indices: Collection[int],
    previous: DerivedTables | None = None,
) -> tuple[DerivedTables, SourceTracks | None]:
    """Return `previous` with these deployments derived again, and their batch if there was only one."""
    groups = list(_group_deployments(context, deployment_indices))
    batches = list(
        split_into_batches(
            (group, sum(sum(context.row_counts[name]) for name in group[1])) for group in groups
        )
    )
    parts, only_batch = [], None
    for batch_groups in batches:
        indices = [index for group_indices, _ in batch_groups for index in group_indices]
        sources = sorted(source for _, group_sources in batch_groups for source in group_sources)
        batch = build_source_tracks(context, index, sources, indices, few_shot)
        parts.append(derive_batch_tables(batch, context, assigner, taxonomy))
        only_batch = batch if len(batches) == 1 else None
        del batch  # Free it before the next one is built.
    if previous:
        names = [context.deployments[index].name for indices, _ in groups for index in indices]
        parts.insert(0, previous.drop_rows(names, [source for _, sources in groups for source in sources]))
    return merge_derived_tables(parts, context), only_batch


def _group_deployments(context: RunContext, indices: Iterable[int]) -> Iterator[tuple[list[int], set[str]]]:
    """Yield the indices and the processed sources of each set of deployments that share sources."""
    visited: set[int] = set()
    for first_index in sorted(indices):
        if first_index in visited:
            continue
        group, sources = [first_index], set[str]()
        visited.add(first_index)
        for index in group:  # The list grows as connected deployments are found.
            new_sources = {
                name for name in context.deployments[index].sources if name in context.row_counts
            } - sources
            sources |= new_sources
            connected = _get_deployment_indices(context, new_sources) - visited
            visited |= connected
            group += connected
        yield group, sources
