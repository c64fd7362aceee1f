import copy

import pytest
import torch
from safetensors.torch import save_file
from timm.models.vision_transformer import Block
from torch import nn

from mfpipe.pipeline.backends.int8 import convert_to_int8, scale_to_levels
from mfpipe.pipeline.backends.int8_calibration import calibrate_int8, round_with_gptq


def create_correlated_inputs(row_count, channels, seed):
    """Inputs that vary mostly in a few directions, as a transformer's do."""
    generator = torch.Generator().manual_seed(seed)
    mixing = torch.randn(channels, channels, generator=generator) / torch.arange(1, channels + 1)[:, None]
    return torch.randn(row_count, channels, generator=generator) @ mixing


@pytest.mark.parametrize("seed", range(5))
def test_gptq_has_lower_error_than_nearest_rounding_and_never_overflows(seed):
    torch.manual_seed(seed)
    inputs = create_correlated_inputs(2000, 150, seed)
    ranges = torch.stack([inputs.amin(0), inputs.mean(0), inputs.amax(0)])
    unrounded, _, step = scale_to_levels(torch.randn(40, 150), ranges)
    inputs /= step
    levels = round_with_gptq(unrounded, inputs.T.cov())

    gptq_error, nearest_error = (
        (inputs @ (rounded - unrounded).T).std() for rounded in (levels, unrounded.round())
    )
    assert gptq_error < 0.6 * nearest_error
    assert levels.equal(levels.round()) and (levels - unrounded).abs().max() <= 0.951
    pairs = torch.cat([levels, -levels], dim=1).relu().unflatten(1, (-1, 2)).sum(dim=2)
    assert levels.abs().max() <= 127 and 255 * pairs.max() < 2**15


def test_gptq_rounds_to_nearest_for_constant_inputs():
    weight = torch.randn(4, 6, generator=torch.Generator().manual_seed(0)) * 20
    assert round_with_gptq(weight, torch.zeros(6, 6)).equal(weight.round())


@torch.no_grad()
def test_parity_bits_restore_same_levels_from_perturbed_weights(tmp_path):
    torch.manual_seed(0)
    blocks = nn.Sequential(*(Block(20, 2, qkv_bias=True, init_values=-0.5) for _ in range(3))).eval()
    tokens, path = create_correlated_inputs(600, 20, 0).reshape(6, 100, 20), tmp_path / "int8.safetensors"
    expected, calibrated, perturbed = blocks(tokens), copy.deepcopy(blocks), copy.deepcopy(blocks)
    with calibrate_int8(calibrated) as calibration:
        for image_tokens in tokens.split(1):
            calibrated(image_tokens)
    save_file(calibration, path)
    for weight in perturbed.parameters():
        weight *= 1 + 1e-5 * torch.randn_like(weight)
    quantized, quantized_perturbed = convert_to_int8(blocks, path), convert_to_int8(perturbed, path)

    assert 0 < (quantized(tokens) - expected).std() < 0.01 * (expected - tokens).std()
    for name in ("qkv", "proj", "fc1", "fc2"):
        assert getattr(quantized[2], name).levels.equal(getattr(quantized_perturbed[2], name).levels)


@torch.no_grad()
def test_float_tokens_and_token_scaling_each_reduce_the_error(tmp_path):
    """The larger bias takes the hidden activations beyond their calibrated range."""
    torch.manual_seed(0)
    blocks = nn.Sequential(*(Block(20, 2, qkv_bias=True) for _ in range(2))).eval()
    tokens, path = create_correlated_inputs(3000, 20, 0).reshape(30, 100, 20), tmp_path / "int8.safetensors"
    with calibrate_int8(blocks, float_token_count=1) as calibration:
        blocks(tokens)
    save_file(calibration, path)
    blocks[1].mlp.fc1.bias += 2

    def measure_errors(**options):
        return convert_to_int8(blocks, path, **options)(tokens) - blocks(tokens)

    fixed, scaled = measure_errors(), measure_errors(scales_each_token=True)
    assert scaled.abs().mean() < 0.2 * fixed.abs().mean()
    assert measure_errors(float_token_count=1)[:, 0].abs().mean() < 0.05 * fixed[:, 0].abs().mean()
