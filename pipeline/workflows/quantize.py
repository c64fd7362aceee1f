"""Adding an int8 form to a trained detector or recognizer, and measuring its agreement with fp32."""

import shutil
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from mfpipe.pipeline.annotations.records import Annotations, shuffle_round_robin
from mfpipe.pipeline.backends.compute import Compute
from mfpipe.pipeline.base.errors import InputError, UsageError
from mfpipe.pipeline.base.files import write_atomically
from mfpipe.pipeline.base.records import BOX_COLUMNS, Image
from mfpipe.pipeline.base.text import format_count, format_examples
from mfpipe.pipeline.evaluation.quantization_metrics import (
    Agreement,
    compare_labels,
    predict_ground_truth_labels,
)
from mfpipe.pipeline.models.manifest import MANIFEST, Manifest, load_manifest, write_manifest
from mfpipe.pipeline.models.plugins import SupportsQuantize, load_plugin
from mfpipe.pipeline.models.registry import load_detector, load_recognizer, resolve_model_path
from mfpipe.pipeline.training.data import (
    Source,
    Sources,
    combine_datasets,
    is_run_directory,
    load_datasets,
    load_images,
    normalize_sources,
)
from mfpipe.pipeline.training.job import StageCallback, observe_stages

MIN_VALIDATION_BOXES = 500
TARGET_VALIDATION_BOXES = 1000
CALIBRATION_FRAME_COUNT = 64
CALIBRATION_BOX_COUNT = 128


def quantize(
    model: str | Path,
    gt: Sources,
    *,
    out: Path | str,
    media: Path | str | None = None,
    aliases: Path | str | None = None,
    progress: StageCallback | None = None,
) -> Agreement:
    """Copy a detector or recognizer to `out` with an int8 form, which is its default if it agrees with fp32.

    `gt` holds the annotations that `model` was trained with. The form is calibrated on training recordings,
    and compared with fp32 on other recordings.
    """
    model_directory, out = resolve_model_path("detector", str(model)), Path(out)
    if not model_directory.is_dir():
        raise InputError(model_directory, "is not a directory that `mfpipe train` wrote")
    manifest = load_manifest(model_directory)
    plugin = load_plugin(manifest.role, manifest.architecture)
    if not isinstance(plugin, SupportsQuantize):
        raise UsageError(f"A {manifest.architecture} {manifest.role} has no int8 form.")
    if find_spec("openvino") is None:
        raise UsageError("int8 needs OpenVINO, which mfpipe uses on x86 CPUs only.")
    if out.exists() or model_directory.resolve() in out.resolve().parents:
        raise InputError(out, "exists already, or lies in the model's directory; choose a new directory")
    training, validation = _load_split(normalize_sources(gt), media, aliases, manifest)
    is_detector = manifest.role == "detector"

    def predict_labels(path: Path, precision: str) -> NDArray:
        compute = Compute("cpu", precision)
        if is_detector:
            return predict_ground_truth_labels(validation, load_detector(path, compute), None)
        return predict_ground_truth_labels(validation, None, load_recognizer(path, compute))

    with write_atomically(out) as staging_directory, observe_stages(progress):
        staging_directory.mkdir()
        for path in (model_directory / MANIFEST, *model_directory.glob("*.safetensors")):
            shutil.copyfile(path, staging_directory / path.name)
        plugin.quantize(staging_directory, (_sample_images if is_detector else _sample_boxes)(training))
        int8_labels, fp32_labels = (
            predict_labels(staging_directory, "int8"),
            predict_labels(model_directory, "fp32"),
        )
        agreement = compare_labels(validation.boxes["label"].to_numpy(object), fp32_labels, int8_labels)
        manifest.int8_by_default = agreement.is_acceptable
        manifest.provenance.int8 = asdict(agreement)
        write_manifest(staging_directory, manifest)
    return agreement


def _sample_images(data: Annotations) -> Iterator[Image]:
    frames = shuffle_round_robin(data.frames, "group").head(CALIBRATION_FRAME_COUNT)
    return (image for *_, image in load_images(data, frames, "Calibrating"))


def _sample_boxes(data: Annotations) -> Iterator[tuple[Image, NDArray]]:
    boxes = shuffle_round_robin(data.boxes, "group").head(CALIBRATION_BOX_COUNT)
    boxes_by_frame = boxes.groupby(["source", "frame"])[BOX_COLUMNS]
    for source, frame_index, image in load_images(data, boxes, "Calibrating"):
        yield image, boxes_by_frame.get_group((source, frame_index)).to_numpy(np.float32)


def _load_split(
    sources: Sequence[Source], media: Path | str | None, aliases: Path | str | None, manifest: Manifest
) -> tuple[Annotations, Annotations]:
    """The data for calibration and for the comparison, which share no recording."""
    if any(map(is_run_directory, sources)):
        raise UsageError(
            f"--gt must be the annotations that the {manifest.role} was trained with, not a run."
        )
    data = combine_datasets(load_datasets(sources, manifest.role, media, aliases))
    validation_recordings = _select_validation_recordings(data, manifest)
    training = data.select_recordings(set(manifest.provenance.recordings) - validation_recordings)
    validation = data.select_recordings(validation_recordings)
    if training.boxes.empty:
        raise UsageError(
            f"--gt has none of the recordings that the {manifest.role} was trained on, apart from those "
            "on which int8 is checked."
        )
    if len(validation.boxes) < MIN_VALIDATION_BOXES:
        raise UsageError(
            f"--gt has {format_count(len(validation.boxes))} in the held-out recordings "
            f"({format_examples(sorted(validation_recordings))}); checking int8 takes at least "
            f"{MIN_VALIDATION_BOXES}. Add --gt with annotations of other recordings."
        )
    return training, _limit_box_count(validation)


def _select_validation_recordings(data: Annotations, manifest: Manifest) -> set[str]:
    """Prefer recordings that the model never trained on, since it is less confident there.

    If those have too few boxes, a model that was trained on all its recordings is checked on some of its own.
    """
    provenance, box_counts = manifest.provenance, data.boxes["group"].value_counts()
    held_out, unknown = set(provenance.held_out), set(data.frames["group"]) - set(provenance.recordings)
    if held_out and not manifest.settings.get("refit"):
        candidates = [held_out, held_out | unknown]
    else:
        alternate_recordings = set(sorted(provenance.recordings)[1::2])
        candidates = [unknown, unknown | held_out, unknown | held_out | alternate_recordings]
    return next(
        (names for names in candidates if box_counts.filter(items=names).sum() >= MIN_VALIDATION_BOXES),
        candidates[-1],
    )


def _limit_box_count(data: Annotations) -> Annotations:
    """Take annotated frames from each recording in turn, until they have TARGET_VALIDATION_BOXES."""
    keys = ["source", "frame"]
    box_counts = data.boxes.groupby(["group", *keys]).size().reset_index(name="box_count")
    box_counts = shuffle_round_robin(box_counts, "group")
    previous_counts = box_counts["box_count"].cumsum() - box_counts["box_count"]
    selected = box_counts.loc[previous_counts < TARGET_VALIDATION_BOXES, keys]
    return replace(data, frames=data.frames.merge(selected), boxes=data.boxes.merge(selected))
