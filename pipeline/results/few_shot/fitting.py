"""Fitting the few-shot classifier on a run's examples, and predicting all its other tracks."""

import hashlib
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mfpipe.pipeline.base.records import UNKNOWN
from mfpipe.pipeline.results.few_shot.classifier import fit_classifier
from mfpipe.pipeline.results.few_shot.embeddings import TrackVectors, list_relinks
from mfpipe.pipeline.results.few_shot.examples import EXAMPLE_COLUMNS, select_examples
from mfpipe.pipeline.results.few_shot.naming import TrackNamer
from mfpipe.pipeline.results.few_shot.predictions import FewShotPredictions, find_tracks
from mfpipe.pipeline.results.records import Results
from mfpipe.pipeline.results.schemas import get_codes
from mfpipe.pipeline.store.corrections import NOT_AN_ANIMAL

MIN_EXAMPLES, MAX_EXAMPLES = 3, 200
"""Of each taxon. One with fewer is never given, but other taxa are still told from it."""
_MIN_REJECTIONS, _MIN_REJECTION_PROBABILITY, _MIN_REJECTION_SIMILARITY = 5, 0.9, 0.8
"""People also reject bad boxes of real animals, and a wrongly excluded track is missing from the counts. So
`not an animal` also needs MIN_EXAMPLES rejected tracks with this cosine similarity, and no closer animal."""
_UNLABELLED_COUNT, _CHUNK_SIZE = 2000, 20_000


@dataclass(frozen=True)
class FittingInputs:
    examples: pd.DataFrame
    """The run's own: see `select_examples`."""
    borrowed: pd.DataFrame
    """EXAMPLE_COLUMNS. A taxon that the survey does not admit is UNKNOWN."""
    key: str
    """See `FewShotPredictions.key`."""


def collect_inputs(results: Results) -> FittingInputs:
    context, assigner, taxonomy = results.context, results.assigner, results.taxonomy
    examples = select_examples(results.tables.tracks, context, MAX_EXAMPLES)
    lender = context.borrowed_classifier
    borrowed = pd.DataFrame(lender.examples if lender else [], columns=EXAMPLE_COLUMNS, dtype="str")
    if lender:
        admitted = assigner.select_admitted(borrowed["taxon"].unique().tolist())
        borrowed.loc[~borrowed["taxon"].isin(admitted), "taxon"] = UNKNOWN
    counts = pd.concat([examples["taxon"], borrowed["taxon"]]).value_counts()
    if not context.setup.recognizer_info or not _select_labels(counts):
        return FittingInputs(examples, borrowed, "")
    predicted = sorted({*results.tables.tracks["predicted_taxon"].unique(), *borrowed["predicted_taxon"]})
    reported = [assigner.get_reported_taxon(name) for name in predicted]
    values = (
        context.observations_digest,
        context.get_naming_rule().threshold,
        list_relinks(results.corrections),
        [table.to_numpy().tolist() for table in (examples, borrowed)],
        lender,
        predicted,
        [taxonomy.get_enclosing_taxa(name) for name in [*reported, *sorted(counts.index)]],
    )
    return FittingInputs(examples, borrowed, hashlib.sha256(repr(values).encode()).hexdigest())


def predict_tracks(results: Results, inputs: FittingInputs, vectors: TrackVectors) -> FewShotPredictions:
    examples, example_vectors = _load_example_vectors(results, inputs, vectors)
    counts = examples["taxon"].value_counts().sort_index()
    if not (labels := _select_labels(counts)):
        return FewShotPredictions(inputs.key)
    classes = counts.index.get_indexer(examples["taxon"])
    unlabelled = vectors.take_vectors(slice(None, None, 1 + len(vectors.track_ids) // _UNLABELLED_COUNT))
    classifier = fit_classifier(example_vectors, classes, examples["recording"].to_numpy(), unlabelled)

    tracks, get_reported_taxon = results.tables.tracks, results.assigner.get_reported_taxon
    namer = TrackNamer(
        labels,
        {name: get_reported_taxon(name) for name in tracks["predicted_taxon"].cat.categories},
        examples.assign(reported=examples["predicted_taxon"].map(get_reported_taxon)),
        results.taxonomy,
        results.context.get_naming_rule().threshold,
    )
    track_rows = find_tracks(
        vectors.source_codes, vectors.track_ids, get_codes(tracks["source"]), tracks["track_id"].to_numpy()
    )
    reported_indices, parts = get_codes(tracks["predicted_taxon"])[track_rows], []
    is_rejected, label_columns = (
        (examples["taxon"] == NOT_AN_ANIMAL).to_numpy(),
        counts.index.get_indexer(labels),
    )
    for start in range(0, len(track_rows), _CHUNK_SIZE):
        chunk = vectors.take_vectors(rows := slice(start, start + _CHUNK_SIZE))
        probabilities = classifier.predict_probabilities(chunk)[:, label_columns]
        if NOT_AN_ANIMAL in labels:
            column = probabilities[:, labels.index(NOT_AN_ANIMAL)]
            is_object = column >= _MIN_REJECTION_PROBABILITY
            is_object[is_object] = _mark_rejected_objects(chunk[is_object], example_vectors, is_rejected)
            column[~is_object] = 0
        parts.append(namer.name_tracks(probabilities, reported_indices[rows]))
    label_indices, taxon_indices, scores = map(np.concatenate, zip(*parts, strict=True))
    is_named = label_indices >= 0
    return FewShotPredictions(
        inputs.key,
        {label: int(counts[label]) for label in labels},
        int(inputs.borrowed["taxon"].isin(labels).sum()),
        namer.names,
        vectors.source_codes[is_named],
        vectors.track_ids[is_named],
        label_indices[is_named],
        taxon_indices[is_named],
        scores[is_named],
    )


def _select_labels(counts: pd.Series) -> list[str]:
    """Return the taxa that have enough examples. Rejections alone would teach that nothing is an animal."""
    labels = [
        taxon for taxon in counts.index[counts >= MIN_EXAMPLES] if taxon not in (UNKNOWN, NOT_AN_ANIMAL)
    ]
    return [*labels, NOT_AN_ANIMAL] if labels and counts.get(NOT_AN_ANIMAL, 0) >= _MIN_REJECTIONS else labels


def _load_example_vectors(
    results: Results, inputs: FittingInputs, vectors: TrackVectors
) -> tuple[pd.DataFrame, NDArray]:
    """Return the examples that have an embedding, own and borrowed, and their vectors."""
    own = inputs.examples
    rows = find_tracks(
        get_codes(own["source"]), own["track_id"].to_numpy(), vectors.source_codes, vectors.track_ids
    )
    examples, values = own.loc[rows >= 0, EXAMPLE_COLUMNS], vectors.take_vectors(rows[rows >= 0])
    if lender := results.context.borrowed_classifier:
        embeddings = lender.decode_embeddings()
        projected = vectors.projection.transform(embeddings.reshape(-1, embeddings.shape[2]))
        values = np.concatenate([values, projected.reshape(*embeddings.shape[:2], -1).mean(axis=1)])
    return pd.concat([examples, inputs.borrowed], ignore_index=True), values


def _mark_rejected_objects(vectors: NDArray, example_vectors: NDArray, is_rejected: NDArray) -> NDArray:
    lengths = [np.linalg.norm(values, axis=1).clip(min=1e-6) for values in (vectors, example_vectors)]
    similarities = vectors @ example_vectors.T / np.outer(*lengths)
    to_rejected = np.sort(similarities[:, is_rejected], axis=1)[:, -MIN_EXAMPLES]
    return (to_rejected >= _MIN_REJECTION_SIMILARITY) & (
        to_rejected > similarities[:, ~is_rejected].max(axis=1)
    )
