"""The hooks of a plug-in module, and finding plug-ins by entry point.

A plug-in must have `load`. Callers test for an optional hook with `isinstance`.
"""

from collections.abc import Iterable
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

from numpy.typing import NDArray

from mfpipe.pipeline.backends.compute import Compute
from mfpipe.pipeline.base.errors import UsageError
from mfpipe.pipeline.base.protocols import Detector, Recognizer
from mfpipe.pipeline.base.records import Image
from mfpipe.pipeline.models.manifest import Role


@runtime_checkable
class ModelPlugin(Protocol):
    def load(self, model_path: Path | None, compute: Compute, /) -> Detector | Recognizer:
        """`model_path` is None only if the module sets `NEEDS_WEIGHTS = False` and is selected by name."""


@runtime_checkable
class SupportsTrain[Job](Protocol):
    def train(self, job: Job, /) -> None:
        """Write a model directory, as the `TrainingJob` describes it."""


@runtime_checkable
class SupportsExplain(Protocol):
    def explain(self, model_directory: Path, boxes: list[tuple[Image, NDArray]], /) -> list[dict[str, Image]]:
        """Return explanatory images by title, for each pair of an image and a box."""


@runtime_checkable
class SupportsQuantize(Protocol):
    def quantize(self, model_directory: Path, samples: Iterable[Any], /) -> None:
        """Add the files that `load` needs for int8, calibrated on `samples`.

        A detector gets images. A recognizer gets pairs of an image and its xyxy boxes.
        """


def list_plugin_names(role: Role) -> list[str]:
    return sorted(entry_points(group=f"mfpipe.{role}s").names)


def load_plugin(role: Role, architecture: str) -> ModelPlugin:
    """Import the module that is registered for `architecture`."""
    matches = entry_points(group=f"mfpipe.{role}s", name=architecture)
    if not matches:
        installed = ", ".join(list_plugin_names(role))
        raise UsageError(
            f"No installed package provides the {role} {architecture!r} (there are: {installed})."
        )
    entry_point = matches[architecture]
    if not hasattr(plugin := entry_point.load(), "load"):
        raise UsageError(f"The {role} plug-in {architecture!r} ({entry_point.value}) has no `load` function.")
    return plugin
