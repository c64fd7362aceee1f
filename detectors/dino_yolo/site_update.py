"""What the detector's head learned at one site. It applies only to images that resemble that site.

A few frames of one site teach the head that other animals are background. Users lack the data that would
prevent this, so the initial weights stay unchanged, and a gate adds the update to them.
"""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional

PROTOTYPE_COUNT = 64
RANK = 16
_GATE_WIDTH = 0.06
"""The gate closes over this range of cosine similarity, below `min_similarity`."""


class SiteUpdate(nn.Module):
    """A low-rank update to each of `find_updated_layers`, and the prototypes of the site's images."""

    prototypes: Tensor
    min_similarity: Tensor

    def __init__(self, layers: dict[str, nn.Conv2d]) -> None:
        super().__init__()
        self.down, self.up = nn.ModuleDict(), nn.ModuleDict()
        for name, layer in layers.items():
            size, stride, padding = layer.kernel_size[0], layer.stride[0], int(layer.padding[0])
            self.down[name] = nn.Conv2d(layer.in_channels, RANK, size, stride, padding, bias=False)
            self.up[name] = nn.Conv2d(RANK, layer.out_channels, 1, bias=False)
        self.register_buffer("prototypes", torch.zeros(PROTOTYPE_COUNT, layers["merge_conv"].in_channels))
        self.register_buffer("min_similarity", torch.ones(1))

    def compute_gates(self, features: Tensor) -> Tensor:
        """A value from 0 to 1 for each image, as batch x 1 x 1 x 1."""
        similarities = (compute_descriptors(features) @ self.prototypes.float().T).amax(dim=1)
        gates = ((similarities - self.min_similarity) / _GATE_WIDTH + 1).clamp(0, 1)
        return gates.to(features.dtype)[:, None, None, None]

    @torch.no_grad()
    def set_difference(self, name: str, difference: Tensor) -> None:
        """Store the best approximation of rank RANK to the change of a layer's weight."""
        left, values, right = torch.linalg.svd(difference.flatten(1).cpu(), full_matrices=False)
        rank, scales = min(RANK, len(values)), values[:RANK].sqrt()
        down, up = (self.get_parameter(f"{part}.{name}.weight").zero_() for part in ("down", "up"))
        down.flatten(1)[:rank] = (scales[:, None] * right[:rank]).to(down)
        up[:, :rank, 0, 0] = (left[:, :rank] * scales).to(up)

    def add_to_output(
        self, name: str, gates: Tensor, _: nn.Module, inputs: tuple[Tensor], output: Tensor
    ) -> Tensor:
        return output + self.up[name](self.down[name](inputs[0]) * gates)


def find_updated_layers(network: nn.Module) -> dict[str, nn.Conv2d]:
    """The head's learned, dense convolutions, by a name that a ModuleDict accepts."""
    return {
        name.replace(".", "_"): layer
        for name, layer in network.named_modules()
        if isinstance(layer, nn.Conv2d)
        and layer.groups == 1
        and not name.startswith(("backbone.", "site_updates.", "head.dfl."))
    }


def compute_descriptors(features: Tensor) -> Tensor:
    """A unit vector for each image: the mean of its patches' features."""
    return functional.normalize(features.mean(dim=(2, 3)).float(), dim=1)


@contextmanager
def apply_site_updates(network: nn.Module, updates: Iterable[nn.Module], features: Tensor) -> Iterator[None]:
    """Add `updates` to the layers of `network` while its head runs on the backbone's `features`."""
    with ExitStack() as hooks:
        for update in updates:
            assert isinstance(update, SiteUpdate)
            gates = update.compute_gates(features)
            for name, layer in find_updated_layers(network).items():
                hooks.enter_context(layer.register_forward_hook(partial(update.add_to_output, name, gates)))
        yield
