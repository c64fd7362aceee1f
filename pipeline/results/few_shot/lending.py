"""Taking the few-shot classifier of one run, to lend it to another."""

from pathlib import Path

import numpy as np
import pandas as pd

from mfpipe.pipeline.base.errors import InputError
from mfpipe.pipeline.base.records import UNKNOWN
from mfpipe.pipeline.results.derive import load_results
from mfpipe.pipeline.results.few_shot.borrowed import BOXES_PER_EXAMPLE, BorrowedClassifier, encode_embeddings
from mfpipe.pipeline.results.few_shot.embeddings import load_box_embeddings, split_sources
from mfpipe.pipeline.results.few_shot.examples import EXAMPLE_COLUMNS, select_examples
from mfpipe.pipeline.results.few_shot.fitting import MIN_EXAMPLES
from mfpipe.pipeline.store.corrections import NOT_AN_ANIMAL

MAX_LENT_EXAMPLES = 40
"""Of each taxon."""


def lend_classifier(run: Path | str) -> BorrowedClassifier:
    """Return the examples of the run directory `run`, and then those that it borrowed. `run` is only read."""
    results = load_results(run)
    context, rows, embeddings = results.context, [], []
    examples = select_examples(results.tables.tracks, context, MAX_LENT_EXAMPLES)
    for sources in split_sources(context, examples["source"].unique().tolist()):
        boxes, values = load_box_embeddings(context, results.corrections, sources)
        boxes = boxes.assign(row=np.arange(len(boxes))).merge(examples)
        for _, track in boxes.groupby(["source", "track_id"]):
            taxon, predicted_taxon, recording = track[EXAMPLE_COLUMNS].iloc[0]
            rows.append((taxon, predicted_taxon, f"{results.run.resolve().name}/{recording}"))
            indices = np.linspace(0, len(track) - 1, BOXES_PER_EXAMPLE).astype(int)
            embeddings.append(values[track["row"].to_numpy()[indices]])
    if borrowed := context.borrowed_classifier:
        rows += borrowed.examples
        embeddings += list(borrowed.decode_embeddings())
    table = pd.DataFrame(rows, columns=EXAMPLE_COLUMNS).groupby("taxon").head(MAX_LENT_EXAMPLES)
    if not (
        table["taxon"].value_counts().drop([UNKNOWN, NOT_AN_ANIMAL], errors="ignore") >= MIN_EXAMPLES
    ).any():
        raise InputError(
            run,
            f"has no classifier to lend: that needs a recognizer with embeddings, and {MIN_EXAMPLES} "
            "verified tracks of one taxon",
        )
    taxonomy = results.taxonomy
    return BorrowedClassifier(
        str(results.run.resolve()),
        context.model.digest,
        results.revision,
        {taxon: taxonomy.get_lineage(taxon) for taxon in table["taxon"].unique() if taxon in taxonomy},
        tuple(table.itertuples(index=False, name=None)),
        encode_embeddings(np.stack(embeddings)[table.index]),
    )
