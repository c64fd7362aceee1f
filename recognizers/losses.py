"""The classification loss and the hierarchy-aware losses that the MATANet paper compares."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from mfpipe.pipeline.base.errors import UsageError
from mfpipe.pipeline.base.records import RANKS
from mfpipe.pipeline.taxonomy.tree import Taxonomy
from mfpipe.recognizers.network import Outputs
from mfpipe.recognizers.settings import Loss

MASKED = -1
_ALL_ROWS = slice(None)


def build_level_targets(labels: Sequence[str], taxonomy: Taxonomy, ranks: Sequence[str]) -> Tensor:
    """ranks x labels: the index of each label's ancestor, or MASKED where it has none or is that taxon."""
    rows = []
    for rank in ranks:
        names = [taxonomy.get_lineage(label)[RANKS.index(rank)] for label in labels]
        names = [
            "" if name == taxonomy.get_taxon(label) else name
            for name, label in zip(names, labels, strict=True)
        ]
        indices = {name: index for index, name in enumerate(sorted(set(names) - {""}))}
        if indices:
            rows.append([indices.get(name, MASKED) for name in names])
    return torch.tensor(rows, dtype=torch.long).reshape(-1, len(labels))


def build_subtree_masks(labels: Sequence[str], taxonomy: Taxonomy) -> Tensor:
    """levels x labels x labels: whether the second label lies under the first one's node at that level.

    The levels are the root, the seven ranks, and the label itself. A blank rank repeats the level above.
    """
    names = np.array([taxonomy.get_lineage(label) for label in labels]).T
    under = np.logical_and.accumulate((names[:, :, None] == names[:, None, :]) | (names == "")[:, :, None])
    itself = np.eye(len(labels), dtype=bool)[None]
    return torch.from_numpy(np.concatenate([np.ones_like(itself), under, itself]))


def build_descendant_matrix(
    labels: Sequence[str], taxonomy: Taxonomy, ancestors: Sequence[str] | None = None
) -> NDArray[np.bool_]:
    """ancestors x labels: whether the label is the ancestor or lies below it. They default to `labels`."""
    ancestors = labels if ancestors is None else ancestors
    rows = {name: [taxonomy.contains(name, label) for label in labels] for name in set(ancestors)}
    return np.array([rows[name] for name in ancestors])


class MixedRankCrossEntropy(nn.Module):
    """A broad label trains its own rank: part of its loss counts its descendants as correct.

    For a label without descendants, this equals the cross-entropy.
    """

    descendants: Tensor

    def __init__(self, descendants: Tensor, descendant_weight: float, label_smoothing: float) -> None:
        super().__init__()
        self.register_buffer("descendants", descendants, persistent=False)
        self.descendant_weight, self.label_smoothing = descendant_weight, label_smoothing

    def forward(self, logits: Tensor, classes: Tensor) -> Tensor:
        return self.compute_losses(logits, classes).mean()

    def compute_losses(self, logits: Tensor, classes: Tensor) -> Tensor:
        log_scores = logits.float().log_softmax(dim=1)
        own = log_scores.gather(1, classes[:, None])[:, 0]
        with_descendants = log_scores.masked_fill(~self.descendants[classes], -torch.inf).logsumexp(dim=1)
        log_likelihood = torch.lerp(own, with_descendants, self.descendant_weight)
        return -torch.lerp(log_likelihood, log_scores.mean(dim=1), self.label_smoothing)


class LevelWise(nn.Module):
    """Equations 12 to 14: a classifier for each rank, averaged over the ranks with targets in the batch."""

    targets: Tensor

    def __init__(self, width: int, targets: Tensor) -> None:
        super().__init__()
        self.register_buffer("targets", targets, persistent=False)
        self.heads = nn.ModuleList(nn.Linear(width, int(row.max()) + 1) for row in targets)

    def forward(self, features: Tensor, classes: Tensor, part: slice = _ALL_ROWS) -> Tensor:
        targets = self.targets[:, classes]
        sums = [
            functional.cross_entropy(head(features), row[part], ignore_index=MASKED, reduction="sum")
            for head, row in zip(self.heads, targets, strict=True)
        ]
        eligible = (targets != MASKED).sum(dim=1)
        return (torch.stack(sums) / eligible.clamp(min=1)).sum() / (eligible > 0).sum().clamp(min=1)


class SoftLabel(nn.Module):
    """Bertinetto et al. 2020: the target falls off exponentially with distance in the tree."""

    targets: Tensor

    def __init__(self, distances: Tensor, beta: float) -> None:
        super().__init__()
        self.register_buffer("targets", (-beta * distances / distances.max().clamp(min=1)).softmax(1), False)

    def forward(self, logits: Tensor, classes: Tensor) -> Tensor:
        return functional.cross_entropy(logits, self.targets[classes])


class Hxe(nn.Module):
    """Bertinetto et al. 2020: the cross-entropy of each step down the tree, discounted with depth."""

    under: Tensor
    weights: Tensor

    def __init__(self, under: Tensor, alpha: float) -> None:
        super().__init__()
        self.register_buffer("under", under, persistent=False)
        self.register_buffer("weights", (-alpha * torch.arange(len(under) - 1)).exp()[:, None], False)

    def forward(self, logits: Tensor, classes: Tensor) -> Tensor:
        log_mass = torch.where(self.under[:, classes], logits.float(), -torch.inf).logsumexp(dim=-1)
        return -(self.weights * log_mass.diff(dim=0)).sum(dim=0).mean()


class Hmce(nn.Module):
    """Zhang et al. 2022: a contrastive loss for each rank, of which none counts less than a finer one."""

    targets: Tensor

    def __init__(self, targets: Tensor, temperature: float) -> None:
        super().__init__()
        finest_first = torch.cat([torch.arange(targets.shape[1])[None], targets.flip(0)])
        self.register_buffer("targets", finest_first, persistent=False)
        self.temperature = temperature

    def forward(self, features: Tensor, classes: Tensor) -> Tensor:
        unit = functional.normalize(features.float(), dim=1)
        others = ~torch.eye(len(unit), dtype=torch.bool, device=unit.device)
        cost = -((unit @ unit.T).float() / self.temperature).masked_fill(~others, -1e4).log_softmax(dim=1)
        total = max_loss = cost.new_zeros(())
        for level, row in enumerate(self.targets[:, classes]):
            pairs = (row[:, None] == row) & (row != MASKED) & others
            loss = (cost * pairs).sum() / pairs.sum().clamp(min=1)
            max_loss = torch.maximum(max_loss, loss)
            total = total + max_loss * 2 ** (1 / (level + 1))
        return total / len(self.targets)


class Objective(nn.Module):
    """Equation 16: the main loss plus the weighted auxiliary one. Its layers serve only in training."""

    def __init__(self, settings: Loss, labels: Sequence[str], taxonomy: Taxonomy, width: int) -> None:
        super().__init__()
        self.weight = settings.weight
        missing = taxonomy.find_missing(labels)
        if len(missing) == len(labels) and (settings.main, settings.auxiliary) != ("ce", "none"):
            raise UsageError("This preset's loss needs lineages, and no label has one: pass --taxonomy.")

        def create_logit_loss(name: str) -> nn.Module:
            if name == "soft_label":
                distances = torch.from_numpy(taxonomy.compute_distances(labels, labels)).float()
                return SoftLabel(distances.clamp(min=1).fill_diagonal_(0), settings.soft_label_beta)
            if name == "hxe":
                return Hxe(build_subtree_masks(labels, taxonomy), settings.hxe_alpha)
            descendants = torch.from_numpy(build_descendant_matrix(labels, taxonomy))
            return MixedRankCrossEntropy(descendants, settings.descendant_weight, settings.label_smoothing)

        self.main = create_logit_loss(settings.main)
        self.auxiliary: nn.Module | None = None
        self.projection = nn.Sequential(nn.Linear(width, width), nn.GELU())
        targets = build_level_targets(labels, taxonomy, sorted(settings.ranks, key=RANKS.index))
        if settings.auxiliary == "level_wise" and len(targets):
            self.auxiliary = LevelWise(width, targets)
        elif settings.auxiliary == "hmce":
            self.auxiliary = Hmce(targets, settings.hmce_temperature)
        elif settings.auxiliary in ("soft_label", "hxe"):
            self.projection.append(nn.Linear(width, len(labels)))
            self.auxiliary = create_logit_loss(settings.auxiliary)

    @property
    def is_contrastive(self) -> bool:
        return isinstance(self.auxiliary, Hmce)

    def forward(self, outputs: Outputs, classes: Tensor, part: slice = _ALL_ROWS) -> Tensor:
        """What a `part` of a batch adds to its loss. `classes` are the batch's, `outputs` the part's."""
        fraction = len(outputs.logits) / len(classes)
        loss = fraction * self.main(outputs.logits, classes[part])
        if self.auxiliary is None:
            return loss
        features = self.projection(outputs.fused)
        if isinstance(self.auxiliary, LevelWise):
            return loss + self.weight * self.auxiliary(features, classes, part)
        return loss + self.weight * fraction * self.auxiliary(features, classes[part])
