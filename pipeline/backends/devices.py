"""Resolving `auto` to a working device and a precision."""

import ctypes.util
import logging
import sys
import warnings
from dataclasses import replace
from functools import cache
from importlib.util import find_spec
from typing import TYPE_CHECKING

from mfpipe.pipeline.backends.compute import Compute
from mfpipe.pipeline.base.errors import UsageError

if TYPE_CHECKING:
    import torch

logger = logging.getLogger(__name__)

_DTYPE_NAMES = {"fp32": "float32", "bf16": "bfloat16", "fp16": "float16"}


def uses_openvino(compute: Compute) -> bool:
    """Whether convertible networks run on OpenVINO. Without a GPU driver, this does not import torch."""
    if find_spec("openvino") is None:
        return False
    return (compute.device == "auto" and not _has_gpu_driver()) or _resolve_device_name(
        compute.device
    ) == "cpu"


def uses_int8(compute: Compute, int8_by_default: bool) -> bool:
    """Whether a quantized model runs in int8: on request, or by default on an x86 CPU."""
    if compute.precision == "int8":
        if not uses_openvino(compute):
            raise UsageError("--precision int8 runs only on an x86 CPU; a GPU is faster without it.")
        return True
    return int8_by_default and compute.precision == "auto" and uses_openvino(compute)


def resolve_compute(compute: Compute) -> Compute:
    """Return `compute` with the device and the floating-point precision that inference uses."""
    device_name = "cpu" if uses_openvino(compute) else _resolve_device_name(compute.device)
    if compute.precision in _DTYPE_NAMES:
        precision = compute.precision
    elif uses_openvino(compute):
        from mfpipe.pipeline.backends.openvino_backend import get_default_precision

        precision = get_default_precision()
    else:
        dtype = resolve_torch_dtype(compute, resolve_torch_device(compute))
        precision = next(key for key, name in _DTYPE_NAMES.items() if str(dtype) == f"torch.{name}")
    return replace(compute, device=device_name, precision=precision)


def resolve_torch_device(compute: Compute) -> torch.device:
    import torch

    return torch.device(_resolve_device_name(compute.device))


def resolve_torch_dtype(compute: Compute, device: torch.device, training: bool = False) -> torch.dtype:
    """With `training`, auto never gives fp16, because its gradients would need scaling."""
    import torch

    if compute.precision in _DTYPE_NAMES:
        return getattr(torch, _DTYPE_NAMES[compute.precision])
    if device.type == "cpu":
        return torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else torch.float32
    if not training:
        return torch.float16
    has_bf16 = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.bfloat16 if has_bf16 else torch.float32


@cache
def _resolve_device_name(requested: str) -> str:
    if requested == "cpu":
        return "cpu"
    gpu_names = _list_gpu_names()
    if requested == "auto":
        return _select_working_device(gpu_names)
    name = {"cuda": "cuda:0", "mps:0": "mps", "cpu:0": "cpu"}.get(requested, requested)
    if name not in (*gpu_names, "cpu"):
        message = (
            f"There is no device {requested!r} on this computer. It has: {', '.join([*gpu_names, 'cpu'])}."
        )
        raise UsageError(f"{message} {_describe_missing_cuda_build()}".strip())
    if name != "cpu" and (error_message := _probe_gpu(name)):
        raise UsageError(f"The device {requested!r} does not work: {error_message}. Use --device cpu.")
    return name


def _select_working_device(gpu_names: list[str]) -> str:
    for name in gpu_names:
        if not (error_message := _probe_gpu(name)):
            return name
        logger.warning("The GPU %s is not used, because it does not work: %s.", name, error_message)
    if message := _describe_missing_cuda_build():
        logger.warning("The CPU is used. %s", message)
    return "cpu"


@cache
def _has_gpu_driver() -> bool:
    return sys.platform == "darwin" or any(map(ctypes.util.find_library, ("cuda", "nvcuda")))


def _list_gpu_names() -> list[str]:
    """This includes cards that torch cannot use, because `device_count` only queries the driver."""
    import torch

    cuda_names = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    return cuda_names + ["mps"] * torch.backends.mps.is_available()


def _describe_missing_cuda_build() -> str:
    import torch

    if sys.platform == "darwin" or torch.backends.cuda.is_built() or not _has_gpu_driver():
        return ""
    return "An NVIDIA driver is installed, but this build of torch has no CUDA: see docs/installation.md."


def _probe_gpu(name: str) -> str:
    """Run each kind of kernel that the networks need. Return the error message, or "" on success."""
    import torch

    with warnings.catch_warnings(record=True, action="always") as caught:
        try:
            ones = torch.ones(1, 1, 8, 8, device=name)
            torch.conv2d(ones @ ones, ones).sum().item()
        except Exception as error:  # Torch raises RuntimeError, AssertionError and DeferredCudaCallError.
            # For an unsupported card, the warning names the card, and the error only a missing kernel.
            messages = [*(str(warning.message) for warning in caught[:1]), str(error) or repr(error)]
            return "; ".join(text.strip().partition("\n")[0].rstrip(".") for text in messages)
    return ""
