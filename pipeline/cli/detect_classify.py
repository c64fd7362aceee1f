from pathlib import Path
from typing import Any

import click

from mfpipe.pipeline.cli import options


def _parse_sampling_rate(value: str) -> float | str | None:
    keywords = {"auto": "auto", "all": None}
    try:
        return keywords[name] if (name := str(value).lower()) in keywords else float(value)
    except ValueError:
        raise ValueError(f"{value!r} is neither a number nor `all` or `auto`") from None


def _read_config(ctx: click.Context, _: click.Parameter, path: Path | None) -> None:
    if path:
        from mfpipe.pipeline.cli.config_file import read_defaults

        ctx.default_map = read_defaults(path, ctx.command)


@click.command("detect-classify", short_help="Find, track, name and count the animals in footage.")
@click.argument("inputs", nargs=-1, required=True, type=options.EXISTING_PATH, metavar="INPUT...")
@click.option("--out", type=options.OUTPUT_DIRECTORY, help="The run directory.  [default: runs/NAME-HASH]")
@click.option("--detector", default="starter", help="A name, a path or hf://owner/repo/file.")
@click.option("--recognizer", default="starter", help="The same; `none` keeps the detector's labels.")
@click.option("--boxes", type=options.EXISTING_PATH, help="Use these annotations in place of a detector.")
@click.option(
    "--fps",
    type=_parse_sampling_rate,
    default="auto",
    metavar="auto|N|all",
    help="Frames to process a second; `auto` takes up to 5, as the scene needs.",
)
@click.option("--conf", type=click.FloatRange(0, 1), help="Weakest box kept.  [default: the detector's own]")
@click.option("--per-box", is_flag=True, help="Recognize every box, not a few boxes of each track.")
@click.option("--tile", type=int, metavar="PIXELS", help="Also search tiles of this side, for small animals.")
@click.option("--deployments", type=options.EXISTING_FILE, help="CSV that groups files into deployments.")
@options.taxonomy_option
@options.classifier_option
@options.aliases_option
@click.option("--species-list", type=options.EXISTING_FILE, help="The taxa that occur at the site.")
@click.option(
    "--name-threshold",
    type=click.FloatRange(0, 1),
    help="The probability that a name needs.  [default: the recognizer's own]",
)
@click.option(
    "--exclude-unlisted/--include-unlisted",
    default=None,
    help="Whether to leave out files that the deployments table does not list.",
)
@click.option("--annotate", is_flag=True, help="Also write the footage with the results drawn on it.")
@click.option(
    "--reprocess", is_flag=True, help="Redo a run of earlier starter models with the installed ones."
)
@click.option("--drop-missing", is_flag=True, help="Leave out the run's files that are not among the inputs.")
@options.device_option
@options.precision_option
@click.option("--threads", type=click.IntRange(1), help="CPU threads, for each worker.  [default: all]")
@click.option("--ray", metavar="local|ADDRESS", help="Spread the files over Ray workers.")
@click.option(
    "--config",
    type=options.EXISTING_FILE,
    is_eager=True,
    expose_value=False,
    callback=_read_config,
    help="YAML file of these options; the command line wins.",
)
def command(
    inputs: tuple[Path, ...], device: str, precision: str, threads: int | None, **arguments: Any
) -> None:
    """Find, track, name and count the animals in videos, stills and directories of them.

    If it is stopped, the same command resumes. New and changed files are picked up too.
    """
    from mfpipe.pipeline.backends.compute import Compute
    from mfpipe.pipeline.cli.run_display import explain_interruption, print_summary
    from mfpipe.pipeline.workflows.detect_classify import detect_classify

    with explain_interruption():
        run = detect_classify(inputs, compute=Compute(device, precision, threads), **arguments)
    print_summary(run)
    if not run.is_complete:
        raise SystemExit(3)
