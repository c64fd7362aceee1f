"""A vision transformer's linear layers in 8-bit integers, in a form that OpenVINO runs fast."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional

from mfpipe.pipeline.backends.fusing import fold_layer_scales
from mfpipe.pipeline.base.errors import InputError

Calibration = dict[str, Tensor]
"""For each linear layer, `ranges` (the minimum, mean and maximum of each input channel) and `odd`.

`odd` has the parity bit of each rounded weight. With the float weight, it determines the rounded one.
"""

_FLOAT_BLOCK_COUNT = 1  # Later blocks amplify the first block's rounding errors the most.
_CALIBRATION_KEYS = ("ranges", "odd")
_INPUT_LEVELS = 255
_WEIGHT_LEVELS = 127
_SMOOTHING_ALPHA = 0.8
"""SmoothQuant's alpha: the fraction of the input channels' scale differences that moves into the weights."""


@torch.no_grad()
def convert_to_int8(
    blocks: nn.Module,
    calibration_file: Path,
    *,
    prefix: str = "",
    float_token_count: int = 0,
    scales_each_token: bool = False,
) -> nn.Sequential:
    """`prefix` starts the keys of `blocks` in the file. The first `float_token_count` tokens use floats.

    With `scales_each_token`, each token's hidden activations are scaled to fill the 8 bits. That is slower
    than a fixed range, but their long tail is neither clipped nor rounded coarsely.
    """
    try:
        calibration = load_file(calibration_file)
        return nn.Sequential(
            *(
                _Int8Block(block, prefix + name, calibration, float_token_count, scales_each_token)
                if is_quantized(name)
                else block
                for name, block in blocks.named_children()
            )
        )
    except (SafetensorError, KeyError, RuntimeError) as error:
        cause = f"is damaged or belongs to another model ({error}); `mfpipe quantize` creates a new one"
        raise InputError(calibration_file, cause) from None


def is_quantized(name: str) -> bool:
    """Whether the block, or the layer of a block, with the module name `name` runs in int8."""
    return int(name.partition(".")[0]) >= _FLOAT_BLOCK_COUNT


def scale_to_levels(weight: Tensor, ranges: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return the unrounded weights in levels, and the step size of each output and input channel."""
    span = (ranges[2] - ranges[0]).clamp(min=1e-6)
    step = span**_SMOOTHING_ALPHA / weight.norm(dim=0).clamp(min=1e-9) ** (1 - _SMOOTHING_ALPHA)
    step *= (span / step).max() / _INPUT_LEVELS
    weight = weight * step
    # A CPU without VNNI adds neighbouring products in 16 bits, so two weights must share the levels.
    pairs = torch.cat([weight, -weight], dim=1).relu().unflatten(1, (-1, 2)).sum(dim=2)
    scale = pairs.amax(dim=1, keepdim=True).clamp(min=1e-20) / _WEIGHT_LEVELS
    return weight / scale, scale, step


class _Int8Linear(nn.Module):
    """Runs as a 1x1 convolution, because OpenVINO's int8 matrix product is no faster without VNNI.

    Maps are batch x channels x 1 x tokens.
    """

    def __init__(self, layer: nn.Linear, ranges: Tensor, odd_bits: Tensor) -> None:
        super().__init__()
        unrounded, scale, step = scale_to_levels(layer.weight, ranges)
        odd = torch.from_numpy(np.unpackbits(odd_bits.numpy(), axis=1, count=layer.in_features))
        levels = ((unrounded - odd) / 2).round() * 2 + odd
        minimum, mean, maximum = ranges
        self.gain, self.offset = 1 / step, self.compute_offset(minimum, maximum, step)
        # The bias compensates for the rounding, so that the mean input gives the same output as before.
        self.bias = layer(mean) - (levels * scale) @ (mean * self.gain + self.offset)
        self.levels, self.scale = levels.to(torch.int8)[..., None, None], scale[..., None, None]

    def compute_offset(self, minimum: Tensor, maximum: Tensor, step: Tensor) -> Tensor:
        return (_INPUT_LEVELS - (minimum + maximum) / step) / 2

    def round_tokens(self, tokens: Tensor) -> Tensor:
        return _reshape_to_maps(_round_to_uint8(tokens * self.gain + self.offset))

    def shift_maps(self, maps: Tensor) -> Tensor:
        return maps * self.gain[:, None, None] + self.offset[:, None, None]

    def convolve(self, rounded: Tensor, rows: slice = slice(None)) -> Tensor:
        return functional.conv2d(rounded, self.levels[rows].float() * self.scale[rows], self.bias[rows])

    def forward(self, maps: Tensor) -> Tensor:
        """From maps to tokens."""
        return _reshape_to_tokens(self.convolve(_round_to_uint8(self.shift_maps(maps))))


class _TokenScaledInt8Linear(_Int8Linear):
    """For inputs with a lower bound, as after GELU."""

    def compute_offset(self, minimum: Tensor, maximum: Tensor, step: Tensor) -> Tensor:
        return -minimum.min() / step

    def forward(self, maps: Tensor) -> Tensor:
        shifted = self.shift_maps(maps).relu()  # Without the ReLU, OpenVINO shifts in a pass of its own.
        factors = _INPUT_LEVELS / shifted.amax(dim=1, keepdim=True).clamp(min=1)
        products = functional.conv2d(_round_to_uint8(shifted * factors), self.levels.float() * self.scale)
        return _reshape_to_tokens(products / factors + self.bias[:, None, None])


class _Int8Block(nn.Module):
    """Keeps the float layers under timm's names, for the float tokens."""

    def __init__(
        self, block: Any, name: str, calibration: Calibration, float_token_count: int, scales_each_token: bool
    ) -> None:
        super().__init__()
        fold_layer_scales(block)
        self.norm1, self.attn, self.ls1 = block.norm1, block.attn, block.ls1
        self.norm2, self.mlp, self.ls2 = block.norm2, block.mlp, block.ls2
        self.float_token_count, self.width = float_token_count, block.attn.proj.out_features

        def convert_layer(path: str, layer_type: type[_Int8Linear] = _Int8Linear) -> _Int8Linear:
            tensors = (calibration[f"{name}.{path}.{key}"] for key in _CALIBRATION_KEYS)
            return layer_type(block.get_submodule(path), *tensors)

        self.qkv, self.proj, self.fc1 = map(convert_layer, ("attn.qkv", "attn.proj", "mlp.fc1"))
        self.fc2 = convert_layer("mlp.fc2", _TokenScaledInt8Linear if scales_each_token else _Int8Linear)

    def forward(self, tokens: Tensor) -> Tensor:
        count = self.float_token_count
        if not count:
            return self._update_tokens(tokens, self._attend(*self._project_tokens(tokens)))
        float_tokens, tokens = tokens[:, :count], tokens[:, count:]
        float_parts = self.attn.qkv(self.norm1(float_tokens)).chunk(3, dim=2)
        attended = self._attend(
            *(torch.cat(pair, dim=1) for pair in zip(float_parts, self._project_tokens(tokens), strict=True))
        )
        float_tokens = float_tokens + self.attn.proj(attended[:, :count])
        float_tokens = float_tokens + self.mlp(self.norm2(float_tokens))
        return torch.cat([float_tokens, self._update_tokens(tokens, attended[:, count:])], dim=1)

    def _project_tokens(self, tokens: Tensor) -> list[Tensor]:
        """The queries, keys and values. These are three products, as splitting one result would copy it."""
        rounded, width = self.qkv.round_tokens(self.norm1(tokens)), self.width
        parts = (self.qkv.convolve(rounded, slice(start, start + width)) for start in (0, width, 2 * width))
        return [_reshape_to_tokens(part) for part in parts]

    def _attend(self, *parts: Tensor) -> Tensor:
        q, k, v = (part.unflatten(2, (self.attn.num_heads, -1)).transpose(1, 2) for part in parts)
        return functional.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2)

    def _update_tokens(self, tokens: Tensor, attended: Tensor) -> Tensor:
        tokens = tokens + _reshape_to_tokens(self.proj.convolve(self.proj.round_tokens(attended)))
        hidden = self.mlp.act(self.fc1.convolve(self.fc1.round_tokens(self.norm2(tokens))))
        return tokens + self.fc2(hidden)


def _reshape_to_maps(tokens: Tensor) -> Tensor:
    return tokens.unsqueeze(1).permute(0, 3, 1, 2)


def _reshape_to_tokens(maps: Tensor) -> Tensor:
    return maps.permute(0, 2, 3, 1).squeeze(1)


@torch.library.custom_op("mfpipe::round_to_uint8", mutates_args=())
def _round_to_uint8(values: Tensor) -> Tensor:
    """A custom operator, because OpenVINO runs the layers after a plain `clamp().round()` in floats."""
    return values.clamp(0, _INPUT_LEVELS).round()


_round_to_uint8.register_fake(torch.empty_like)


def create_rounding_extension() -> Any:
    """Convert `_round_to_uint8` to FakeQuantize, which makes OpenVINO select its int8 kernels."""
    from openvino import opset13
    from openvino.frontend import ConversionExtension

    def convert_node(node: Any) -> Any:
        bounds = [np.float32(0), np.float32(_INPUT_LEVELS)] * 2
        return opset13.fake_quantize(node.get_input(0), *bounds, _INPUT_LEVELS + 1).outputs()

    return ConversionExtension("mfpipe.round_to_uint8.default", convert_node)
