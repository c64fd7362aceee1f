"""`mfpipe report`."""

from pathlib import Path
from typing import Any

import click

from mfpipe.pipeline.cli import options

_SETTINGS = ["conf", "name-threshold", "species-list", "deployments", "taxonomy", "classifier"]


@click.command()
@click.argument("run", type=options.EXISTING_DIRECTORY)
@click.option("--conf", type=click.FloatRange(0, 1), help="Leave out boxes weaker than this.")
@click.option("--name-threshold", type=click.FloatRange(0, 1), help="The probability that a name must reach.")
@click.option("--species-list", type=options.EXISTING_FILE, help="The taxa that occur at the site.")
@click.option("--deployments", type=options.EXISTING_FILE, help="CSV of deployments, chapters and periods.")
@options.taxonomy_option
@options.classifier_option
@click.option(
    "--trim-handling/--keep-handling",
    default=None,
    help="Whether to leave out the setting and hauling of a fixed camera. At first it is left out.",
)
@click.option(
    "--exclude-unlisted/--include-unlisted",
    default=None,
    help="Whether to leave out files that the deployments table does not list.",
)
@click.option(
    "--accept-lost-corrections",
    is_flag=True,
    help="Continue although corrections.sqlite is missing or empty.",
)
@click.option("--reset", type=click.Choice(_SETTINGS), multiple=True, help="Forget a setting given earlier.")
@click.option("--picture-seconds", type=click.FloatRange(0), default=20, help="Timeout for reading images.")
def command(run: Path, reset: tuple[str, ...], **changes: Any) -> None:
    """Write a run's tables and report again, without running a model.

    Settings given here stay with the run, so review and exports follow them.
    """
    from mfpipe.pipeline.workflows.report import report

    results = report(run, reset=[name.replace("-", "_") for name in reset], **changes)
    click.echo(f"Deployments: {len(results.deployments):,}. Boxes counted: {results.detection_count:,}.")
    click.echo(f"Wrote the tables and {run / 'report.html'}")
