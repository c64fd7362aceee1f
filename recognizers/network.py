"""What MATANet's and TSVT's networks have in common."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

import torch
from timm.models import VisionTransformer
from torch import Tensor, nn
from torch.nn import functional

from mfpipe.pipeline.base.errors import UsageError
from mfpipe.pipeline.models.adapters import freeze_backbone, restore_weights
from mfpipe.pipeline.models.backbones import InputNormalization, create_backbone, validate_vit_blocks
from mfpipe.pipeline.models.manifest import load_manifest
from mfpipe.pipeline.models.registry import WEIGHTS
from mfpipe.pipeline.training.presets import parse_settings
from mfpipe.recognizers.settings import RecognizerSettings


class Outputs(NamedTuple):
    logits: Tensor
    fused: Tensor
    """The paper's z: the classifier's input."""
    roi: Tensor
    """The paper's g: the animal without its context."""


class Network(nn.Module):
    """A backbone and a classifier. `forward` takes what `Views.extract_batch` makes, and gives Outputs."""

    settings_type: ClassVar[type[RecognizerSettings]]

    def __init__(self, settings: RecognizerSettings, class_count: int, pretrained: bool) -> None:
        super().__init__()
        self.settings = settings
        options: dict[str, Any] = {"drop_path_rate": settings.drop_path} if settings.drop_path else {}
        self.backbone = create_backbone(settings.backbone, pretrained, settings.views.size, **options)
        validate_vit_blocks(self.backbone, settings.backbone)
        self.normalise = InputNormalization(self.backbone)
        self.width: int = getattr(self.backbone, "head_hidden_size", self.backbone.num_features)
        freeze_backbone(self.backbone, settings.frozen_blocks, settings.lora_rank, pretrained)

    @classmethod
    def from_directory(cls, model_directory: Path) -> Self:
        manifest = load_manifest(model_directory, "recognizer")
        settings = parse_settings(cls.settings_type, manifest.settings)
        # A model that was trained in full holds all its weights, so nothing is downloaded for it.
        is_partly_frozen = bool(settings.frozen_blocks or settings.lora_rank)
        network = cls(settings, len(manifest.labels), settings.pretrained and is_partly_frozen)
        restore_weights(network, model_directory / WEIGHTS)
        return network

    @property
    def has_class_token_shortcut(self) -> bool:
        """Whether the embedding is a ViT's class token, for which the last block can skip the patches."""
        return type(self.backbone) is VisionTransformer and self.backbone.global_pool == "token"

    def encode(self, rois: Tensor, contexts: Sequence[Tensor] = ()) -> tuple[Tensor, Tensor | None]:
        """The backbone's embedding of each ROI, and all tokens of the context images, one after another.

        They share one forward pass. A ViT's last block works on the ROI's class token alone.
        """
        vit, count = self.backbone, rois.shape[0]
        images = self.normalise(torch.cat([rois, *contexts]) if contexts else rois)
        if not self.has_class_token_shortcut:
            if not contexts:
                return vit(images), None
            tokens = vit.forward_features(images)
            return vit.forward_head(tokens[:count]), tokens[count:]
        ((patches, prefix_tokens),) = vit.forward_intermediates(
            images,
            [-2],
            return_prefix_tokens=True,
            stop_early=True,
            output_fmt="NLC",
            intermediates_only=True,
        )
        tokens = torch.cat([prefix_tokens, patches], dim=1)
        last, roi_tokens = vit.blocks[-1], tokens[:count] if contexts else tokens
        class_token = roi_tokens[:, :1] + last.ls1(
            self.compute_attention(last.attn, last.norm1(roi_tokens), queries=1)
        )
        class_token = class_token + last.ls2(last.mlp(last.norm2(class_token)))
        return vit.norm(class_token)[:, 0], vit.norm(last(tokens[count:])) if contexts else None

    def compute_attention(self, layer: Any, tokens: Tensor, queries: int | None = None) -> Tensor:
        """A timm attention layer's output for its first `queries` tokens."""
        q, k, v = layer.qkv(tokens).unflatten(2, (3, layer.num_heads, -1)).permute(2, 0, 3, 1, 4).unbind(0)
        mixed = self.mix_values(layer, layer.q_norm(q[:, :, :queries]), layer.k_norm(k), v)
        return layer.proj(layer.norm(mixed.transpose(1, 2).flatten(2)))

    def mix_values(self, layer: Any, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        return functional.scaled_dot_product_attention(q, k, v)

    def explain(self, *inputs: Tensor) -> list[tuple[str, int, Tensor]]:
        """For one box: a title, the index of a view, and a weight for each of that view's patches."""
        return [self.compute_grad_cam(*inputs)]

    def compute_grad_cam(self, *inputs: Tensor) -> tuple[str, int, Tensor]:
        """Grad-CAM of the best class on the ROI's patches, as they enter a ViT's last block."""
        if type(self.backbone) is not VisionTransformer:
            raise UsageError(f"Only vision transformers can be explained, not {self.settings.backbone}.")
        activations: list[Tensor] = []
        with self.backbone.blocks[-1].norm1.register_forward_hook(lambda _, __, out: activations.append(out)):
            logits = self(inputs[0].float().requires_grad_(), *inputs[1:]).logits
        (gradient,) = torch.autograd.grad(logits.max(), activations[0])
        first = self.backbone.num_prefix_tokens
        return "Grad-CAM", 0, (activations[0][0, first:].detach() @ gradient[0, first:].mean(dim=0)).relu()


class Scorer(nn.Module):
    """A trained network as a backend runs it: logits and a unit embedding."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, *inputs: Tensor) -> tuple[Tensor, Tensor]:
        logits, _, roi = self.network(*inputs)
        if self.network.settings.mirror:
            mirrored = self.network(*(x.flip(-2) if x.ndim > 1 else x for x in inputs))
            logits, roi = (logits + mirrored.logits) / 2, roi + mirrored.roi
        return logits, functional.normalize(roi.to(torch.float32), dim=1)
