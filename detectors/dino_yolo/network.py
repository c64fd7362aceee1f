"""DINOv2's patch features, made into a three-level pyramid for Ultralytics' Detect head."""

from pathlib import Path
from typing import Any, Self

import mfpipe.detectors.ultralytics_setup  # noqa: F401  # isort: skip

import torch
from torch import Tensor, nn
from torch.nn import functional
from ultralytics.nn.modules import Conv, Detect

from mfpipe.detectors.dino_yolo.settings import DinoYoloSettings
from mfpipe.detectors.dino_yolo.shapes import STRIDES
from mfpipe.detectors.dino_yolo.site_update import SiteUpdate, apply_site_updates, find_updated_layers
from mfpipe.pipeline.backends.int8 import convert_to_int8
from mfpipe.pipeline.models.adapters import freeze_backbone, restore_weights
from mfpipe.pipeline.models.backbones import InputNormalization, create_backbone, validate_vit_embedding
from mfpipe.pipeline.models.manifest import load_manifest
from mfpipe.pipeline.models.registry import INT8_CALIBRATION, WEIGHTS
from mfpipe.pipeline.training.presets import parse_settings


class Head(Detect):
    legacy = False  # Building an older YOLO sets this on Detect itself, which would change our layers.


class DinoYolo(nn.Module):
    """The head detects animals of any kind, and a separate branch labels them.

    With a score for each class instead, an unfamiliar animal would score low for all of them and be missed.
    """

    def __init__(self, settings: DinoYoloSettings, class_count: int, pretrained: bool) -> None:
        super().__init__()
        self.taps, channels = settings.taps, settings.channels
        self.skipped_blocks = settings.skipped_blocks
        self.backbone = create_backbone(settings.backbone, pretrained)
        validate_vit_embedding(self.backbone, settings.backbone, patch_size=STRIDES[1])
        self.backbone.blocks = self.backbone.blocks[: max(settings.taps)]
        self.backbone.norm = nn.Identity()
        freeze_backbone(self.backbone, settings.frozen_blocks, settings.lora_rank, pretrained)
        self.normalise = InputNormalization(self.backbone)
        self.merge = Conv(self.backbone.embed_dim * len(settings.taps), 2 * channels, 1)
        self.middle = Conv(2 * channels, channels, 3)
        self.split_patches = nn.Sequential(Conv(2 * channels, 4 * channels, 1), nn.PixelShuffle(2))
        # Patches of 14 pixels are too coarse to locate the edges of a small fish.
        self.detail = nn.Sequential(nn.Conv2d(3, channels, STRIDES[0], STRIDES[0]), nn.BatchNorm2d(channels))
        self.fine = Conv(channels, channels, 3)
        self.coarse = nn.Sequential(Conv(channels, channels, 3, 2), Conv(channels, channels, 3))
        self.head = Head(nc=1, ch=(channels,) * len(STRIDES))
        self.head.stride = torch.tensor(STRIDES, dtype=torch.float32)
        self.head.bias_init()
        self.labeller = nn.Conv2d(2 * channels, class_count, 3, padding=1)
        layers = find_updated_layers(self)
        self.site_updates = nn.ModuleList(SiteUpdate(layers) for _ in range(settings.site_update_count))

    @classmethod
    def from_directory(cls, model_directory: Path, is_int8: bool = False) -> Self:
        manifest = load_manifest(model_directory, "detector")
        settings = parse_settings(DinoYoloSettings, manifest.settings)
        network = cls(settings, len(manifest.labels), settings.pretrained)
        restore_weights(network, model_directory / WEIGHTS)
        if is_int8:
            backbone = network.backbone
            backbone.blocks = convert_to_int8(backbone.blocks, model_directory / INT8_CALIBRATION)
        return network

    def encode(self, images: Tensor) -> Tensor:
        """The tapped blocks' features, as batch x channels x rows x columns, for images of any shape."""
        vit = self.backbone
        patches = vit.patch_embed.proj(self.normalise(images))
        rows, columns = patches.shape[2], patches.shape[3]
        grid = vit.pos_embed[:, 1:].unflatten(1, vit.patch_embed.grid_size).permute(0, 3, 1, 2)
        patches = patches + functional.interpolate(grid, (rows, columns), mode="bilinear")
        class_token = (vit.cls_token + vit.pos_embed[:, :1]).expand(patches.shape[0], -1, -1)
        tokens, tapped = torch.cat([class_token, patches.flatten(2).transpose(1, 2)], dim=1), []
        for block_number, block in enumerate(vit.blocks, start=1):
            is_skipped = self.training and block_number <= self.skipped_blocks
            tokens = (torch.no_grad()(block) if is_skipped else block)(tokens)
            if block_number in self.taps:
                tapped.append(functional.layer_norm(tokens[:, 1:], (vit.embed_dim,)))
        return torch.cat(tapped, dim=2).reshape(patches.shape[0], rows, columns, -1).permute(0, 3, 1, 2)

    def predict(self, images: Tensor, features: Tensor) -> tuple[dict[str, Any], Tensor]:
        """The head's raw outputs, as Ultralytics' loss takes them, and class logits for each anchor."""
        with apply_site_updates(self, self.site_updates, features):
            return self._run_head(images, features)

    def _run_head(self, images: Tensor, features: Tensor) -> tuple[dict[str, Any], Tensor]:
        merged = self.merge(features)
        middle = self.middle(merged)
        fine = self.fine(self.split_patches(merged) + functional.silu(self.detail(self.normalise(images))))
        raw = self.head.forward_head([fine, middle, self.coarse(middle)], **self.head.one2many)
        logits = self.labeller(merged)
        levels = (functional.interpolate(logits, scale_factor=2.0), logits, functional.avg_pool2d(logits, 2))
        return raw, torch.cat([level.flatten(2) for level in levels], dim=2).transpose(1, 2)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        raw, logits = self.predict(images, self.encode(images))
        # In float32, since half precision would move an edge by whole pixels.
        distances = self.head.dfl(raw["boxes"]).transpose(1, 2).to(torch.float32)
        anchors = torch.cat(
            [_create_anchors(level, stride) for level, stride in zip(raw["feats"], STRIDES, strict=True)]
        )
        centres, strides = anchors[:, :2], anchors[:, 2:]
        boxes = torch.cat(
            [centres - distances[..., :2] * strides, centres + distances[..., 2:] * strides], dim=2
        )
        return boxes, raw["scores"][:, 0].to(torch.float32).sigmoid(), logits.argmax(dim=2)


def _create_anchors(level: Tensor, stride: int) -> Tensor:
    """The x, y and stride of each cell."""
    ones = torch.ones_like(level[0, 0], dtype=torch.float32)
    return torch.stack([ones.cumsum(1) - 0.5, ones.cumsum(0) - 0.5, ones], dim=2).flatten(0, 1) * stride
