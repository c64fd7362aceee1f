"""`mfpipe train`."""

import time
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from mfpipe.pipeline.base.text import format_count
from mfpipe.pipeline.cli import options

if TYPE_CHECKING:
    from mfpipe.pipeline.training.comparison import Comparison
    from mfpipe.pipeline.workflows.train import TrainedModel


@click.command("train")
@click.argument("role", type=click.Choice(["recognizer", "detector"]))
@click.option(
    "--gt",
    type=options.EXISTING_PATH,
    multiple=True,
    required=True,
    help="Annotations or a reviewed run; repeatable.",
)
@click.option("--preset", help="A preset's name or a YAML file. By default, a model is continued.")
@click.option(
    "--from",
    "initial_model",
    metavar="MODEL",
    help="The model to start from; by default that of the run in --gt, or the starter.",
)
@click.option("--out", type=options.OUTPUT_DIRECTORY, required=True, help="The model's directory.")
@options.media_option
@click.option("--taxonomy", type=options.EXISTING_FILE, multiple=True, help="CSV of lineages; repeatable.")
@options.aliases_option
@click.option(
    "--complete-for",
    type=(options.EXISTING_PATH, str),
    multiple=True,
    metavar="PATH TAXA",
    help='A --gt path is partly annotated, and has every animal only of these taxa: "a,b", or "" for none.',
)
@click.option("--minutes", type=click.FloatRange(0, min_open=True), help="Time for the whole command.")
@click.option("--image-size", type=click.IntRange(28), help="The size of views, or of a detector's input.")
@click.option(
    "--set", "assignments", multiple=True, metavar="KEY=VALUE", help="Change a setting; repeatable."
)
@click.option("--held-out", type=options.EXISTING_FILE, help="Recordings to validate on, one per line.")
@click.option("--exclude", type=options.EXISTING_FILE, help="Recordings to ignore, one per line.")
@click.option("--baseline", help="A model to compare with; by default the one that training starts from.")
@click.option("--seed", type=click.IntRange(0), default=0)
@options.device_option
@options.precision_option
def command(
    role: Any,
    image_size: int | None,
    assignments: tuple[str, ...],
    held_out: Path | None,
    exclude: Path | None,
    complete_for: tuple[tuple[Path, str], ...],
    minutes: float | None,
    device: str,
    precision: str,
    **arguments: Any,
) -> None:
    """Train a recognizer or a detector on a reviewed run, or on your own boxes."""
    start_time = time.monotonic()
    from mfpipe.pipeline.backends.compute import Compute
    from mfpipe.pipeline.base.documents import read_text
    from mfpipe.pipeline.workflows.train import train

    changes = dict(map(_parse_assignment, assignments))
    if image_size:
        changes["views.size" if role == "recognizer" else "image_size"] = image_size
    model = train(
        role,
        changes=changes,
        complete_for={path: [x.strip() for x in taxa.split(",") if x.strip()] for path, taxa in complete_for},
        minutes=minutes and minutes - (time.monotonic() - start_time) / 60,
        held_out=read_text(held_out).splitlines() if held_out else None,
        exclude=read_text(exclude).splitlines() if exclude else (),
        compute=Compute(device, precision),
        **arguments,
    )
    _print_summary(role, model)


def _parse_assignment(text: str) -> tuple[str, Any]:
    from mfpipe.pipeline.base.documents import parse_yaml

    key, equals, value = text.partition("=")
    if not equals:
        raise click.BadParameter(f"{text!r} is not like optimizer.epochs=10", param_hint="--set")
    return key.strip(), parse_yaml(value, f"--set {key}")


def _print_summary(role: str, model: TrainedModel) -> None:
    summary = [f"{name} {value:.3f}" for name, value in model.validation.items() if isinstance(value, float)]
    if summary:
        click.echo(f"On {model.validation['boxes']:,} held-out boxes: {', '.join(summary)}.")
    for line in _describe_comparison(model.comparison) if model.comparison else ():
        click.echo(line)
    click.echo(_describe_recommendation(role, model))


def _describe_comparison(comparison: Comparison) -> Iterator[str]:
    from mfpipe.pipeline.training.comparison import DetectionMetrics

    yield (
        f"Old ({comparison.baseline_name}) against new, on {format_count(comparison.box_count)} of "
        f"{format_count(comparison.recording_count, 'held-out recording')}:"
    )
    for name, metrics in (("old", comparison.old), ("new", comparison.new)):
        if isinstance(metrics, DetectionMetrics):
            yield f"  {name}  AP50 {metrics.ap50:.3f}"
        else:
            yield f"  {name}  accuracy {metrics.accuracy:.3f}  macro-F1 {metrics.macro_f1:.3f}"
    if comparison.interval:
        low, high = comparison.interval
        yield f"  gain {comparison.gain:+.3f}, 80% interval {low:+.3f} to {high:+.3f}"
    else:
        yield f"  gain {comparison.gain:+.3f}, from too few examples for an interval"
    if comparison.recording_count == 1:
        yield "  One recording does not show how the gain varies between recordings."


def _describe_recommendation(role: str, model: TrainedModel) -> str:
    if model.is_recommended:
        return f"The new model is better. Use it with --{role} {model.directory}"
    if model.comparison and model.comparison.gain > 0:
        advice = (
            "Keep the old model for now: the gain may be chance. Annotate more recordings, and train again."
        )
    elif model.comparison:
        advice = "Keep the old model: the new one is not better."
    elif model.validation:
        advice = "The model was not compared with another one; --baseline does that."
    else:
        advice = (
            "The model could not be compared with another one, which takes annotations in two recordings."
        )
    return f"{advice} The new model is in {model.directory}"
