"""Options that several commands share."""

from pathlib import Path

import click

from mfpipe.pipeline.backends.compute import PRECISIONS

EXISTING_PATH = click.Path(exists=True, path_type=Path)
EXISTING_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
EXISTING_DIRECTORY = click.Path(exists=True, file_okay=False, path_type=Path)
OUTPUT_DIRECTORY = click.Path(file_okay=False, path_type=Path)

media_option = click.option(
    "--media", type=EXISTING_PATH, help="Where the media are, if not beside the annotations."
)
taxonomy_option = click.option("--taxonomy", type=EXISTING_FILE, help="CSV of labels and their lineages.")
classifier_option = click.option(
    "--classifier",
    type=EXISTING_DIRECTORY,
    metavar="RUN",
    help="A reviewed run with the same recognizer. Tracks like its verified ones take their names.",
)
aliases_option = click.option(
    "--aliases", type=EXISTING_FILE, help="CSV that renames labels or leaves them out."
)
device_option = click.option("--device", default="auto", help="auto, cpu, cuda, cuda:N or mps.")
precision_option = click.option(
    "--precision",
    type=click.Choice(PRECISIONS),
    default="auto",
    help="auto is the fastest precision that preserves the predictions on this device.",
)
