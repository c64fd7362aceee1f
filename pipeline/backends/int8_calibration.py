"""Recording a vision transformer's activation statistics, and rounding its weights to int8 with them."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from timm.layers import Mlp
from torch import Tensor, nn

from mfpipe.pipeline.backends.fusing import fold_layer_scales
from mfpipe.pipeline.backends.int8 import Calibration, is_quantized, scale_to_levels
from mfpipe.pipeline.base.errors import UsageError

_MAX_ROUNDING_DISTANCE = 0.95
"""Below 1, so that the parity of a rounded weight determines the rounding direction."""
_DAMPING = 0.02
_CHANNEL_BATCH_SIZE = 64


@dataclass
class _InputStatistics:
    """The ranges and covariance of the inputs of one linear layer."""

    float_token_count: int
    token_counts: list[int] = field(default_factory=list)
    ranges: list[Tensor] = field(default_factory=list)
    scatter: Tensor = field(default_factory=lambda: torch.zeros(()))

    def record_inputs(self, _: nn.Module, inputs: tuple[Tensor]) -> None:
        tokens = inputs[0][:, self.float_token_count :].flatten(0, 1)
        if len(tokens):
            self.token_counts.append(len(tokens))
            self.ranges.append(torch.stack([tokens.amin(0), tokens.mean(0), tokens.amax(0)]))
            self.scatter = self.scatter + len(tokens) * tokens.T.cov(correction=0)

    def compute_summary(self) -> tuple[Tensor, Tensor]:
        minima, means, maxima = torch.stack(self.ranges, dim=1)
        counts = torch.tensor(self.token_counts)
        covariance = self.scatter / counts.sum() + means.T.cov(correction=0, fweights=counts)
        return torch.stack([minima.amin(0), (counts / counts.sum()) @ means, maxima.amax(0)]), covariance


@contextmanager
def calibrate_int8(blocks: nn.Module, float_token_count: int = 0) -> Iterator[Calibration]:
    """Yield a calibration that is filled on exit, from the inputs that `blocks` received in the meantime."""
    if not all(map(_is_quantizable, blocks.children())):
        raise UsageError(
            "int8 needs a backbone with two-layer MLPs and no normalization inside attention, "
            "such as DINOv2-S, B or L."
        )
    for block in blocks.children():
        fold_layer_scales(block)
    layers = {
        name: layer
        for name, layer in blocks.named_modules()
        if isinstance(layer, nn.Linear) and is_quantized(name)
    }
    statistics = {name: _InputStatistics(float_token_count) for name in layers}
    calibration: Calibration = {}
    with ExitStack() as hooks:
        for name, layer in layers.items():
            hooks.enter_context(layer.register_forward_pre_hook(statistics[name].record_inputs))
        yield calibration
    for name, layer in layers.items():
        ranges, covariance = statistics[name].compute_summary()
        unrounded, _, step = scale_to_levels(layer.weight.detach(), ranges)
        levels = round_with_gptq(unrounded, covariance / step.outer(step))
        calibration[f"{name}.ranges"] = ranges
        calibration[f"{name}.odd"] = torch.from_numpy(np.packbits(levels.numpy() % 2 == 1, axis=1))


def _is_quantizable(block: Any) -> bool:
    """Whether `block` has only layers that the int8 block computes."""
    if type(block.mlp) is not Mlp:
        return False
    norms = block.mlp.norm, block.attn.q_norm, block.attn.k_norm, block.attn.norm
    return all(isinstance(norm, nn.Identity) for norm in norms)


def round_with_gptq(weight: Tensor, covariance: Tensor) -> Tensor:
    """Round each weight up or down so that the errors cancel on inputs of this covariance.

    This is GPTQ (Frantar et al. 2023): the channels not yet rounded compensate for each channel's error.
    """
    order = covariance.diag().argsort(descending=True)
    damped = covariance[order][:, order].double()
    damped += _DAMPING * damped.diag().mean().clamp(min=1e-12) * torch.eye(len(order))
    error_weights = torch.linalg.cholesky(torch.linalg.inv(damped), upper=True)
    error_weights = (error_weights / error_weights.diag()[:, None]).float()
    channels = weight.T[order].contiguous()
    lower_bounds, upper_bounds = (
        (channels - _MAX_ROUNDING_DISTANCE).ceil(),
        (channels + _MAX_ROUNDING_DISTANCE).floor(),
    )
    levels = torch.empty_like(channels)
    for start in range(0, len(order), _CHANNEL_BATCH_SIZE):
        end = min(start + _CHANNEL_BATCH_SIZE, len(order))
        for i in range(start, end):
            levels[i] = channels[i].round().clamp(lower_bounds[i], upper_bounds[i])
            channels[i + 1 : end] -= error_weights[i, i + 1 : end].outer(channels[i] - levels[i])
        channels[end:] -= error_weights[start:end, end:].T @ (channels - levels)[start:end]
    return levels[order.argsort()].T.contiguous()
