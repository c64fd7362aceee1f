"""Training a YOLO with Ultralytics' trainer, on a private copy of the frames."""

import math
import time
from pathlib import Path
from typing import Any

from mfpipe.detectors.ultralytics_setup import prepare_training  # isort: skip

import numpy as np
import pandas as pd
import torch
from pydantic import Field
from ultralytics import YOLO
from ultralytics.nn.tasks import torch_safe_load

from mfpipe.detectors.inference import resize_image
from mfpipe.detectors.validation import validate_detector
from mfpipe.detectors.yolo.checkpoint import CHECKPOINT, load_detector, read_checkpoint
from mfpipe.pipeline.annotations.records import shuffle_round_robin
from mfpipe.pipeline.backends.devices import resolve_torch_device, resolve_torch_dtype
from mfpipe.pipeline.base.errors import MfpipeError, UsageError
from mfpipe.pipeline.base.records import BOX_COLUMNS
from mfpipe.pipeline.exports.yolo_dataset import write_yolo_config, write_yolo_sample
from mfpipe.pipeline.models.registry import resolve_model_path
from mfpipe.pipeline.store.corrections import NOT_AN_ANIMAL
from mfpipe.pipeline.training.job import TrainingJob
from mfpipe.pipeline.training.presets import Settings, parse_settings
from mfpipe.pipeline.training.reading import FrameReader

_TRAINING_TIME_FRACTION = 0.75
_MONITORED_FRAME_COUNT = 32


class YoloSettings(Settings):
    architecture: str
    model: str = Field(pattern=r"^yolo[\w-]+\.yaml$")
    weights: str | None
    """A checkpoint to start from: a path or hf://owner/repo/file."""
    image_size: int = Field(gt=0, multiple_of=32)
    epochs: int = Field(gt=0)
    batch: int = Field(default=16, gt=0)
    ultralytics: dict[str, Any] = Field(default_factory=dict)
    """Further arguments for Ultralytics' trainer."""


def train_detector(job: TrainingJob) -> None:
    settings = parse_settings(YoloSettings, job.settings)
    prepare_training()
    checkpoint_path = job.work / "fit" / "weights" / "last.pt"
    if not checkpoint_path.exists():
        _run_trainer(_create_model(settings), job, **_build_arguments(job, settings))
    elif (model := YOLO(checkpoint_path)).ckpt["epoch"] >= 0:
        _run_trainer(model, job, resume=True)
    _write_checkpoint(checkpoint_path, job.out / CHECKPOINT)
    confidence, metrics = validate_detector(
        load_detector(job.out / CHECKPOINT, job.compute), job, job.seconds_left() / 2
    )
    job.write_manifest(settings.model_dump(mode="json"), metrics, default_conf=confidence)


def _create_model(settings: YoloSettings) -> YOLO:
    model = YOLO(settings.model)
    if settings.weights:
        try:
            start = resolve_model_path("detector", settings.weights)
        except MfpipeError as error:
            raise MfpipeError(f"{error} Or start from a local file with --set weights=FILE.pt.") from error
        model.load(read_checkpoint(start)[0])
        model.ckpt = {"model": model.model}  # Without a checkpoint, the trainer would start from scratch.
    return model


def _build_arguments(job: TrainingJob, settings: YoloSettings) -> dict[str, Any]:
    device = resolve_torch_device(job.compute)
    bf16 = device.type == "cuda" and resolve_torch_dtype(job.compute, device, training=True) == torch.bfloat16
    return {
        "data": str(_write_dataset(job, settings.image_size)),
        "imgsz": settings.image_size,
        "epochs": settings.epochs,
        "batch": settings.batch,
        "seed": job.seed,
        "device": str(device),
        "amp": "bf16" if bf16 else False,  # fp16 would make Ultralytics download a model to check itself.
        "project": str(job.work.resolve()),
        "name": "fit",
        "exist_ok": True,
        "plots": False,
        "val": False,
        **settings.ultralytics,
    }


def _run_trainer(model: YOLO, job: TrainingJob, **arguments: Any) -> None:
    thread_count = torch.get_num_threads()
    if job.deadline < math.inf:
        arguments["time"] = max(1.0, job.seconds_left() * _TRAINING_TIME_FRACTION) / 3600
    deadline = time.monotonic() + job.seconds_left() * _TRAINING_TIME_FRACTION

    def on_batch_end(trainer: Any) -> None:
        trainer.stop |= time.monotonic() > deadline
        job.progress("Training", trainer.epoch / trainer.epochs)

    model.add_callback("on_train_start", lambda _: torch.set_num_threads(thread_count))
    model.add_callback("on_train_batch_end", on_batch_end)
    try:
        model.train(**arguments)
    except SyntaxError as error:  # Ultralytics' exception for an invalid argument.
        raise UsageError(f"Invalid `ultralytics` setting: {str(error).splitlines()[0]}") from None


def _write_checkpoint(checkpoint_path: Path, output_path: Path) -> None:
    """Without the git details and the absolute paths that Ultralytics records, since users share models."""
    checkpoint, _ = torch_safe_load(checkpoint_path, safe_only=True)
    network = checkpoint.get("ema") or checkpoint["model"]
    network.args = {"imgsz": checkpoint["train_args"]["imgsz"], "task": "detect"}
    torch.save({"model": network, "train_args": network.args}, output_path)


def _write_dataset(job: TrainingJob, size: int) -> Path:
    """Ultralytics rewrites the images that it trains on, so it gets copies."""
    if any(taxa is not None for taxa in job.complete_for):
        raise UsageError(
            "Ultralytics' trainer would learn the unannotated animals of a partly annotated data set as "
            "background. Use --preset quick or starter."
        )
    boxes, frames = job.data.boxes[job.data.boxes["label"] != NOT_AN_ANIMAL], job.data.frames
    rows_by_frame = boxes.groupby(["source", "frame"]).indices
    corners, class_indices = (
        boxes[BOX_COLUMNS].to_numpy(float),
        pd.Index(job.labels).get_indexer(boxes["label"]),
    )
    training = frames[~frames["group"].isin(job.held_out)]
    validation = frames.drop(training.index)
    monitored = shuffle_round_robin(validation if len(validation) else training, "group")
    for split, split_frames in (("train", training), ("val", monitored.head(_MONITORED_FRAME_COUNT))):
        for index, (source, frame_index, image) in enumerate(
            FrameReader(job, split_frames, "Copying frames")
        ):
            rows, image_size = rows_by_frame.get((source, frame_index), []), np.array(image.shape[1::-1])
            new_size = np.ceil(image_size * min(1, size / image_size.max())).astype(int)
            scaled = corners[rows] * np.tile(new_size / image_size, 2)
            write_yolo_sample(
                job.work, split, str(index), resize_image(image, *new_size), scaled, class_indices[rows]
            )
    return write_yolo_config(job.work.resolve(), job.labels)
