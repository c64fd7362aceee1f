"""The optimization loop: a schedule that fits the deadline, weight averaging, and resumable checkpoints."""

import math
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Literal

import numpy as np
import torch
from pydantic import Field
from safetensors.torch import save
from torch import Tensor, nn
from torch.optim.swa_utils import get_swa_multi_avg_fn

from mfpipe.pipeline.backends.devices import resolve_torch_dtype
from mfpipe.pipeline.base.errors import MfpipeError
from mfpipe.pipeline.base.files import write_atomically
from mfpipe.pipeline.models.adapters import get_trained_state
from mfpipe.pipeline.training.job import TrainingJob
from mfpipe.pipeline.training.presets import Settings

CHECKPOINT_INTERVAL_S = 60.0
STEP_COST = 3
"""The time of a forward and a backward pass, in forward passes."""
_LOSS_CHECK_INTERVAL = 20  # Reading the loss synchronizes the CPU with the GPU.


class Optimizer(Settings):
    kind: Literal["adamw", "sgd"] = "adamw"
    epochs: float = Field(default=25, gt=0)
    batch: int = Field(default=16, gt=0)
    rate: float = Field(default=1e-5, gt=0)
    backbone_rate: float = Field(default=1e-6, ge=0)
    weight_decay: float = Field(default=0.001, ge=0)
    schedule: Literal["constant", "cosine"] = "constant"
    warmup: float = Field(default=0.0, ge=0, lt=1)
    """The fraction of training over which the learning rate rises."""
    clip_norm: float | None = None
    average_from: float | None = Field(default=None, ge=0, lt=1)
    """Keep the mean of the weights from this fraction of training onwards."""

    def get_rate_factor(self, fraction: float) -> float:
        warmup_factor = min(1.0, fraction / self.warmup + 0.01) if self.warmup else 1.0
        return warmup_factor * ((1 + math.cos(math.pi * fraction)) / 2 if self.schedule == "cosine" else 1.0)


def seed_step(job: TrainingJob, step: int) -> np.random.Generator:
    """Seed torch and return a generator, so that a resumed job samples what an uninterrupted one would."""
    rng = np.random.default_rng([job.seed, step])
    torch.manual_seed(int(rng.integers(2**31)))
    return rng


def fit_network(
    network: nn.Module,
    compute_losses: Callable[[int], Iterator[Tensor]],
    sample_count: int,
    settings: Optimizer,
    job: TrainingJob,
    deadline: float,
    stage: str = "Training",
) -> int:
    """Train until the epochs are complete or a further step would pass `deadline`.

    Return the step count, which is at least 1.

    `compute_losses(step)` samples that step's batch and yields its loss in additive parts, each of which is
    backpropagated before the next is computed. An interrupted stage resumes from its last checkpoint.
    """
    device = next(network.parameters()).device
    dtype = resolve_torch_dtype(job.compute, device, training=True)
    optimizer = _create_optimizer(network, settings, device)
    base_rates = [group["lr"] for group in optimizer.param_groups]
    weights = [tensor for tensor in get_trained_state(network).values() if tensor.is_floating_point()]
    checkpoint_path = job.work / f"{stage.lower()}.pt"
    step, fraction, averaged_count = 0, 0.0, 0
    average: list[Tensor] = []
    if checkpoint_path.exists():
        checkpoint = torch.load(checkpoint_path, map_location=device, weights_only=True)
        network.load_state_dict(checkpoint["weights"], strict=False)
        optimizer.load_state_dict(checkpoint["optimizer"])
        step, fraction, averaged_count, average = checkpoint["position"]

    def save_checkpoint() -> None:
        state = {"weights": get_trained_state(network), "optimizer": optimizer.state_dict()}
        with write_atomically(checkpoint_path) as path:
            torch.save({**state, "position": (step, fraction, averaged_count, average)}, path)

    step_count = math.ceil(settings.epochs * sample_count / settings.batch)
    start_time = save_time = time.monotonic()
    start_fraction, update_average = fraction, get_swa_multi_avg_fn()
    network.train()
    while fraction < 1:
        for group, rate in zip(optimizer.param_groups, base_rates, strict=True):
            group["lr"] = rate * settings.get_rate_factor(fraction)
        step_start_time = time.monotonic()
        optimizer.zero_grad()
        loss = _accumulate_gradients(compute_losses(step), device, dtype)
        if settings.clip_norm:
            nn.utils.clip_grad_norm_(network.parameters(), settings.clip_norm)
        optimizer.step()
        step += 1
        if step % _LOSS_CHECK_INTERVAL == 0 and not loss.isfinite():
            raise MfpipeError("Training diverged. Lower optimizer.rate and optimizer.backbone_rate.")
        if settings.average_from is not None and fraction >= settings.average_from:
            average = average or [tensor.clone() for tensor in weights]
            update_average(average, weights, averaged_count)
            averaged_count += 1
        now = time.monotonic()
        is_last_step = now + (now - step_start_time) > deadline
        time_fraction = 1.0 if is_last_step else (now - start_time) / (deadline - start_time)
        fraction = min(1.0, max(step / step_count, start_fraction + (1 - start_fraction) * time_fraction))
        job.progress(stage, fraction)
        if now - save_time > CHECKPOINT_INTERVAL_S:
            save_checkpoint()
            save_time = time.monotonic()
    if checkpoint_path.exists():
        save_checkpoint()
    for tensor, mean in zip(weights, average, strict=False):
        tensor.copy_(mean)
    network.eval()
    return step


def save_weights(network: nn.Module, path: Path, half: bool) -> None:
    state = {
        name: (tensor.half() if half and tensor.is_floating_point() else tensor).cpu().contiguous()
        for name, tensor in get_trained_state(network).items()
    }
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(save(state))


def _accumulate_gradients(losses: Iterator[Tensor], device: torch.device, dtype: torch.dtype) -> Tensor:
    total = torch.zeros((), device=device)
    while True:
        with torch.autocast(device.type, dtype, enabled=dtype != torch.float32):
            loss = next(losses, None)
        if loss is None:
            return total
        loss.backward()
        total += loss.detach()


def _create_optimizer(network: nn.Module, settings: Optimizer, device: torch.device) -> torch.optim.Optimizer:
    trained = [(name.startswith("backbone."), x) for name, x in network.named_parameters() if x.requires_grad]
    groups = [
        {"params": [x for in_backbone, x in trained if in_backbone == is_backbone_group], "lr": rate}
        for is_backbone_group, rate in ((True, settings.backbone_rate), (False, settings.rate))
    ]
    if settings.kind == "sgd":
        return torch.optim.SGD(groups, momentum=0.9, weight_decay=settings.weight_decay)
    return torch.optim.AdamW(groups, weight_decay=settings.weight_decay, fused=device.type != "mps")
