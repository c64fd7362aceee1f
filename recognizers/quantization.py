"""Calibrating and loading the int8 form of a recognizer's vision transformers."""

from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path

import torch
from safetensors.torch import save
from timm.models import VisionTransformer

from mfpipe.pipeline.backends.int8 import convert_to_int8
from mfpipe.pipeline.backends.int8_calibration import calibrate_int8
from mfpipe.pipeline.base.errors import UsageError
from mfpipe.pipeline.models.registry import INT8_CALIBRATION
from mfpipe.recognizers.inference import ImageBoxes, group_into_batches
from mfpipe.recognizers.network import Network
from mfpipe.recognizers.views import CPU_BATCH_PIXELS


@torch.no_grad()
def write_int8_form(network: Network, model_directory: Path, frames: Iterable[ImageBoxes]) -> None:
    """Calibrate `network`, which is modified, on the boxes of `frames`."""
    views = network.settings.views
    with ExitStack() as stack:
        calibrations = {
            name: stack.enter_context(calibrate_int8(vit.blocks[:block_count], vit.num_prefix_tokens))
            for name, vit, block_count in _list_transformers(network)
        }
        for batch in group_into_batches(frames, views, CPU_BATCH_PIXELS):
            network(*map(torch.from_numpy, views.extract_batch(batch)))
    tensors = {f"{name}.{key}": x for name, entries in calibrations.items() for key, x in entries.items()}
    (model_directory / INT8_CALIBRATION).write_bytes(save(tensors))


def load_int8_form(network: Network, model_directory: Path) -> None:
    """Replace the blocks of `network` in place.

    The class token stays in floats. Attention averages the patches' rounding errors, but its own would
    reach the classifier directly.
    """
    for name, vit, block_count in _list_transformers(network):
        blocks = convert_to_int8(
            vit.blocks[:block_count],
            model_directory / INT8_CALIBRATION,
            prefix=f"{name}.",
            float_token_count=vit.num_prefix_tokens,
            scales_each_token=True,
        )
        for index, block in enumerate(blocks):
            vit.blocks[index] = block


def _list_transformers(network: Network) -> list[tuple[str, VisionTransformer, int]]:
    """The attribute name of each backbone, the backbone, and how many of its blocks process all tokens."""
    if not network.has_class_token_shortcut:
        raise UsageError(
            f"int8 needs a vision transformer with a class token, not {network.settings.backbone}."
        )
    views = network.settings.views
    skips_last_block = not (views.scales or views.full_frame)
    return [
        (name, child, len(child.blocks) - (child is network.backbone and skips_last_block))
        for name, child in network.named_children()
        if isinstance(child, VisionTransformer)
    ]
