"""Ultralytics' detection loss, with ignored regions and weights for partly annotated images."""

from typing import Any

import mfpipe.detectors.ultralytics_setup  # noqa: F401  # isort: skip

import torch
from torch import Tensor
from torch.nn import functional
from ultralytics.utils.loss import BboxLoss
from ultralytics.utils.metrics import box_iou
from ultralytics.utils.tal import TaskAlignedAssigner, dist2bbox, make_anchors

from mfpipe.detectors.dino_yolo.batches import Batch
from mfpipe.detectors.dino_yolo.frames import CLASS_COLUMN, KIND_COLUMN, NO_CLASS, TargetKind
from mfpipe.detectors.dino_yolo.shapes import STRIDES

_BOX_GAIN, _DFL_GAIN, _LABEL_GAIN = 7.5, 1.5, 0.5
_BIN_COUNT = 16
_IGNORE_IOU = 0.35
_PSEUDO_LABEL_SCORE = 0.8
"""Scales the confidence learned for a teacher's box, so that annotated animals rank above it."""


class DetectionLoss:
    def __init__(self) -> None:
        self._assigner = TaskAlignedAssigner(10, num_classes=1, alpha=0.5, beta=6.0, stride=list(STRIDES))
        self._box_loss = BboxLoss(_BIN_COUNT)

    def __call__(self, outputs: dict[str, Any], class_logits: Tensor, batch: Batch) -> Tensor:
        """`outputs` and `class_logits` are what `DinoYolo.predict` returns."""
        distributions, logits = (outputs[key].float().transpose(1, 2) for key in ("boxes", "scores"))
        anchors, strides = make_anchors([level.float() for level in outputs["feats"]], STRIDES)
        bins = torch.arange(_BIN_COUNT, device=logits.device, dtype=torch.float32)
        boxes = dist2bbox(distributions.unflatten(2, (4, -1)).softmax(3) @ bins, anchors, xywh=False)
        pixel_boxes, targets = boxes.detach() * strides, batch.targets
        is_target = targets[..., KIND_COLUMN, None] > TargetKind.IGNORED
        _, assigned_boxes, scores, is_assigned, target_indices = self._assigner(
            logits.detach().sigmoid(),
            pixel_boxes,
            anchors * strides,
            torch.zeros_like(targets[..., :1]),
            targets[..., :4],
            is_target.float(),
            strides[:, 0],
        )
        is_pseudo = targets[..., KIND_COLUMN].gather(1, target_indices) == TargetKind.PSEUDO_LABELLED
        scores = torch.where(is_pseudo[..., None], scores * _PSEUDO_LABEL_SCORE, scores)
        score_sum = scores.sum().clamp(min=1)
        weights = torch.where(is_assigned, 1.0, _compute_background_weights(pixel_boxes, batch))
        confidence_loss = functional.binary_cross_entropy_with_logits(
            logits, scores, weights[..., None], reduction="sum"
        )
        iou_loss, dfl_loss = self._box_loss(
            distributions,
            boxes,
            anchors,
            assigned_boxes / strides,
            scores,
            score_sum,
            is_assigned,
            None,
            strides,
        )
        classes = targets[..., CLASS_COLUMN].gather(1, target_indices).long()[is_assigned]
        label_loss = functional.cross_entropy(
            class_logits[is_assigned].float(), classes, ignore_index=NO_CLASS, reduction="sum"
        )
        return (
            confidence_loss / score_sum
            + _BOX_GAIN * iou_loss
            + _DFL_GAIN * dfl_loss
            + _LABEL_GAIN * label_loss / max(1, len(classes))
        )


def _compute_background_weights(predicted_boxes: Tensor, batch: Batch) -> Tensor:
    """0 for an anchor that predicts an ignored box, 1 for one that duplicates a target, else its image's."""
    levels = [
        batch.background_weights[:, :: stride // STRIDES[0], :: stride // STRIDES[0]] for stride in STRIDES
    ]
    weights = torch.cat([level.flatten(1) for level in levels], dim=1)
    best = [
        box_iou(boxes, targets[: max(1, count), :4]).max(dim=1)
        for boxes, targets, count in zip(predicted_boxes, batch.targets, batch.target_counts, strict=True)
    ]
    best_iou, target_indices = (torch.stack(values) for values in zip(*best, strict=True))
    is_target = batch.targets[..., KIND_COLUMN].gather(1, target_indices) > TargetKind.IGNORED
    return torch.where(best_iou >= _IGNORE_IOU, is_target.float(), weights)
