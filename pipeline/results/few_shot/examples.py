"""The examples that the few-shot classifier is fitted on."""

import pandas as pd

from mfpipe.pipeline.results.context import RunContext

EXAMPLE_COLUMNS = ["taxon", "predicted_taxon", "recording"]


def select_examples(tracks: pd.DataFrame, context: RunContext, max_count: int) -> pd.DataFrame:
    """Return source, track_id and EXAMPLE_COLUMNS of at most `max_count` reviewed tracks of each taxon.

    `tracks` follows `schemas.TRACKS`. The recording is the first deployment of the track's source. The choice
    is pseudo-random, so that it does not depend on the order of review, and seldom changes.
    """
    examples = tracks.loc[
        tracks["example_taxon"].notna(), ["source", "track_id", "example_taxon", "predicted_taxon"]
    ]
    order = (
        pd.util.hash_pandas_object(examples[["source", "track_id"]], index=False)
        .to_numpy()
        .argsort(kind="stable")
    )
    examples = examples.take(order).groupby("example_taxon").head(max_count).sort_index()
    return examples[["source", "track_id"]].assign(
        taxon=examples["example_taxon"].astype("str"),
        predicted_taxon=examples["predicted_taxon"].astype("str"),
        recording=context.get_deployment_names(examples["source"]),
    )
