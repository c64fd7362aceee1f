"""The entry points of a network class. Nothing here imports torch until it is needed."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING

from mfpipe.pipeline.backends.compute import Compute
from mfpipe.recognizers.inference import ImageBoxes, ViewRecognizer

if TYPE_CHECKING:
    from numpy.typing import NDArray
    from torch import nn

    from mfpipe.pipeline.base.records import Image
    from mfpipe.pipeline.training.job import TrainingJob


@dataclass(frozen=True)
class Plugin:
    network: str
    is_convertible: bool

    def load(self, model_directory: Path, compute: Compute) -> ViewRecognizer:
        def build_network(is_int8: bool) -> nn.Module:
            from mfpipe.recognizers.network import Scorer
            from mfpipe.recognizers.quantization import load_int8_form

            network = resolve_name(self.network).from_directory(model_directory)
            if is_int8:
                load_int8_form(network, model_directory)
            return Scorer(network)

        return ViewRecognizer(model_directory, build_network, compute, self.is_convertible)

    def train(self, job: TrainingJob) -> None:
        from mfpipe.recognizers.training import train_recognizer

        train_recognizer(resolve_name(self.network), job)

    def quantize(self, model_directory: Path, frames: Iterable[ImageBoxes]) -> None:
        from mfpipe.recognizers.quantization import write_int8_form

        write_int8_form(resolve_name(self.network).from_directory(model_directory), model_directory, frames)

    def explain(self, model_directory: Path, boxes: list[tuple[Image, NDArray]]) -> list[dict[str, Image]]:
        """For each image and box, attention maps by title."""
        from mfpipe.recognizers.heatmaps import draw_heatmaps

        network = resolve_name(self.network).from_directory(model_directory)
        return [draw_heatmaps(network, image, box) for image, box in boxes]
