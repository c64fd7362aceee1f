"""`mfpipe quantize`."""

from pathlib import Path
from typing import Any

import click

from mfpipe.pipeline.cli import options


@click.command("quantize")
@click.argument("model")
@click.option(
    "--gt",
    type=options.EXISTING_PATH,
    multiple=True,
    required=True,
    help="The annotations that it was trained with; repeatable.",
)
@click.option("--out", type=options.OUTPUT_DIRECTORY, required=True, help="A new directory for the copy.")
@options.media_option
@options.aliases_option
def command(out: Path, **arguments: Any) -> None:
    """Give a trained detector or recognizer a faster int8 form for CPUs, and check it against fp32."""
    from mfpipe.pipeline.models.manifest import load_manifest
    from mfpipe.pipeline.workflows.quantize import quantize

    agreement = quantize(out=out, **arguments)
    click.echo(f"int8 against fp32: {agreement}.")
    option = f"--{load_manifest(out).role} {out}"
    if agreement.is_acceptable:
        click.echo(f"That agrees with fp32, so {option} uses int8 on x86 CPUs.")
    else:
        click.echo(f"That is too far from fp32, so {option} uses int8 only with --precision int8.")
