"""The probe's network. The tuned embedding separates trained species; the pretrained one transfers."""

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from mfpipe.pipeline.base.errors import UsageError
from mfpipe.pipeline.models.backbones import create_backbone
from mfpipe.recognizers.network import Network, Outputs
from mfpipe.recognizers.settings import RecognizerSettings


class ProbeSettings(RecognizerSettings):
    initial_model: str
    """The recognizer whose backbone gives the tuned embedding, and whose classifier is the starting point."""
    max_boxes_per_label: int = Field(default=200, gt=0)
    """For each data set."""
    l2_penalty: float = Field(default=3e-3, gt=0)
    """On the change of the classifier's weights for the pretrained embedding."""
    tuned_l2_penalty: float = Field(default=1e-1, gt=0)
    """The same for the tuned embedding."""
    non_animal_offset: float = Field(default=0.0, ge=0)
    """Subtracted from the logit of `not an animal`, since a wrongly rejected animal is not counted."""


class Probe(Network):
    settings_type = ProbeSettings

    def __init__(self, settings: ProbeSettings, class_count: int, pretrained: bool) -> None:
        super().__init__(settings, class_count, pretrained)
        if settings.views.scales or settings.views.full_frame or not settings.lora_rank:
            raise UsageError("A probe needs lora_rank, and takes no context views.")
        self.pretrained_backbone = create_backbone(settings.backbone, pretrained, settings.views.size)
        self.pretrained_backbone.requires_grad_(False)
        self.classifier = nn.Linear(3 * self.width, class_count)
        nn.init.zeros_(self.classifier.weight)
        nn.init.zeros_(self.classifier.bias)

    def extract_features(self, views: Tensor) -> Tensor:
        """The tuned class token, the pretrained class token, and the mean of its central patches."""
        vit = self.pretrained_backbone
        tokens = vit.forward_features(self.normalise(views[:, 0]))
        side = vit.patch_embed.grid_size[0]
        centre = slice(side // 4, side - side // 4)
        patches = tokens[:, vit.num_prefix_tokens :].unflatten(1, (side, side))[:, centre, centre]
        pretrained = [functional.layer_norm(x, (self.width,)) for x in (tokens[:, 0], patches.mean((1, 2)))]
        return torch.cat([self.encode(views[:, 0])[0], *pretrained], dim=1)

    def compute_embeddings(self, features: Tensor) -> Tensor:
        """Both class tokens, with equal weight."""
        return functional.normalize(features.unflatten(1, (3, -1))[:, :2], dim=2).flatten(1)

    def forward(self, views: Tensor) -> Outputs:
        features = self.extract_features(views)
        return Outputs(self.classifier(features), features, self.compute_embeddings(features))
