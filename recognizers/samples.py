"""The views of every training box, extracted once into memory-mapped files, and augmented batches of them."""

import math
from collections.abc import Iterator

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from mfpipe.pipeline.base.errors import InputError
from mfpipe.pipeline.base.records import BOX_COLUMNS
from mfpipe.pipeline.training.augmentation import (
    augment_appearance,
    sample_flip_signs,
    sample_uniform,
    warp_images,
)
from mfpipe.pipeline.training.job import TrainingJob
from mfpipe.pipeline.training.reading import FrameReader
from mfpipe.recognizers.settings import RecognizerSettings


class Samples:
    def __init__(self, job: TrainingJob, settings: RecognizerSettings) -> None:
        self._settings = settings
        self.boxes = boxes = job.data.boxes.reset_index(drop=True)
        self.classes = pd.Index(job.labels).get_indexer(boxes["label"]).astype(np.int64)
        views = settings.views
        self._margin = round(views.size * (1 + 1.5 * settings.augmentation.box_jitter)) / views.size
        rows_by_frame = boxes.groupby(["source", "frame"], sort=False).indices

        def allocate_array(name: str, *leading: int, size: int = views.size) -> NDArray:
            return np.memmap(job.work / name, np.uint8, "w+", shape=(*leading, size, size, 3))

        self._views = allocate_array("views", len(boxes), 1 + views.context_count)
        self._padded_rois = self._views[:, 0]
        if self._margin > 1:
            self._padded_rois = allocate_array("padded", len(boxes), size=round(views.size * self._margin))
        self._frames = allocate_array("frames", len(rows_by_frame) if views.shares_frame else 1)
        self._frame_indices = np.full(len(boxes), -1)
        corners = boxes[BOX_COLUMNS].to_numpy(np.float32)
        reader = FrameReader(job, boxes, "Extracting views")
        for index_in_store, (source, index, image) in enumerate(reader):
            rows = rows_by_frame[source, index]
            self._frame_indices[rows] = index_in_store
            self._views[rows], *shared = views.extract_batch([(image, corners[rows])])
            if shared:
                self._frames[index_in_store] = shared[0][0]
            if self._margin > 1:
                self._padded_rois[rows] = views.extract_padded_rois(image, corners[rows], self._margin)
        if reader.is_truncated:
            self._keep_rows(np.flatnonzero(self._frame_indices >= 0))
        elif (missing := boxes[self._frame_indices < 0]).size:
            first = missing.iloc[0]
            raise InputError(job.data.media[first["source"]].path, f"frame {first['frame']} cannot be read")

    def _keep_rows(self, rows: NDArray) -> None:
        """The views are moved within their files, since a copy may not fit in memory."""
        for array in (self._views, self._padded_rois)[: 1 + (self._margin > 1)]:
            for index, row in enumerate(rows):
                array[index] = array[row]
        self.boxes = self.boxes.iloc[rows].reset_index(drop=True)
        self.classes, self._frame_indices = self.classes[rows], self._frame_indices[rows]

    def compute_sampling_weights(self, rows: NDArray) -> NDArray:
        """The probability with which each of `rows` is sampled for a batch."""
        boxes = self.boxes.iloc[rows]
        in_recording = boxes.groupby(["label", "group"])["label"].transform("size")
        weights = in_recording.astype(float) ** -self._settings.recording_balance
        by_class = weights.groupby(boxes["label"])
        weights *= by_class.transform("size") ** (1 - self._settings.class_balance) / by_class.transform(
            "sum"
        )
        return (weights / weights.sum()).to_numpy()

    def iter_batches(self, rows: NDArray, batch_size: int) -> Iterator[list[NDArray]]:
        """Batches exactly as inference would extract them."""
        for start in range(0, len(rows), batch_size):
            batch_rows = rows[start : start + batch_size]
            frames, frame_indices = np.unique(self._frame_indices[batch_rows], return_inverse=True)
            shared = [self._frames[frames], frame_indices] if self._settings.views.shares_frame else []
            yield [self._views[batch_rows], *shared]

    def create_augmented_batch(self, rows: NDArray, device: torch.device) -> list[Tensor]:
        """A training batch; each view is augmented separately, so each box has its own copy of the frame."""
        views, augmentation = self._settings.views, self._settings.augmentation

        def sample_context_rows() -> NDArray:
            shuffled_rows = rows[torch.randperm(len(rows)).numpy()]
            return np.where(torch.rand(len(rows)).numpy() < augmentation.context_dropout, shuffled_rows, rows)

        views_by_scale = [
            self._augment_images(self._padded_rois[rows], device, self._margin, augmentation.box_jitter)
        ]
        views_by_scale += [
            self._augment_images(self._views[sample_context_rows(), 1 + i], device)
            for i in range(views.context_count)
        ]
        if not views.shares_frame:
            return [torch.stack(views_by_scale, dim=1)]
        frames = self._augment_images(self._frames[self._frame_indices[sample_context_rows()]], device)
        return [torch.stack(views_by_scale, dim=1), frames]

    def _augment_images(
        self, arrays: NDArray, device: torch.device, margin: float = 1, jitter: float = 0
    ) -> Tensor:
        augmentation, size, count = self._settings.augmentation, self._settings.views.size, len(arrays)
        angle = sample_uniform(math.radians(augmentation.rotation), count)
        rotation = torch.stack([angle.cos(), -angle.sin(), angle.sin(), angle.cos()], dim=1).view(count, 2, 2)
        flips = torch.stack(
            [sample_flip_signs(count, True), sample_flip_signs(count, augmentation.vertical_flip)], dim=1
        )
        stretch = flips * (1 + sample_uniform(jitter, count, 2))
        matrices = (
            torch.cat([rotation * stretch[:, None], sample_uniform(jitter, count, 2, 1)], dim=2) / margin
        )
        with torch.autocast(device.type, enabled=False):
            images = torch.from_numpy(arrays).to(device, non_blocking=True).permute(0, 3, 1, 2) / 255
            images = augment_appearance(warp_images(images, matrices, size), augmentation.appearance)
            return images.permute(0, 2, 3, 1) * 255
