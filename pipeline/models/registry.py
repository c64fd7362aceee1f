"""Resolving a model's name, path or address, and loading the detector or recognizer."""

import json
from contextlib import suppress
from dataclasses import replace
from hashlib import sha256
from importlib.resources import files
from pathlib import Path
from typing import Any

from mfpipe.pipeline.backends.compute import Compute
from mfpipe.pipeline.backends.devices import resolve_compute, uses_int8
from mfpipe.pipeline.base.errors import InputError, UsageError
from mfpipe.pipeline.base.files import compute_digest
from mfpipe.pipeline.base.protocols import Detector, Recognizer
from mfpipe.pipeline.models.hub import download_from_hub
from mfpipe.pipeline.models.manifest import Manifest, Role, load_manifest
from mfpipe.pipeline.models.plugins import list_plugin_names, load_plugin

WEIGHTS = "weights.safetensors"
INT8_CALIBRATION = "int8.safetensors"
CONFIGS = Path(str(files("mfpipe.configs")))
SHORTCUTS: dict[Role, dict[str, str]] = {
    "detector": {
        "megalodon": "hf://FathomNet/megalodon/mbari-megalodon-yolov8x.pt",
        "mbari-315k": "hf://FathomNet/MBARI-315k-yolov8/mbari_315k_yolov8.pt",
    },
    "recognizer": {},
}


def load_detector(spec: str | Path | Detector = "starter", compute: Compute | None = None) -> Detector:
    """`spec` is a known name, a path, `hf://owner/repo[/file]`, or a detector that is already loaded."""
    return _load_model("detector", str(spec), compute or Compute()) if isinstance(spec, str | Path) else spec


def load_recognizer(spec: str | Path | Recognizer = "starter", compute: Compute | None = None) -> Recognizer:
    """`spec` is a known name, a path, `hf://owner/repo`, or a recognizer that is already loaded."""
    return (
        _load_model("recognizer", str(spec), compute or Compute()) if isinstance(spec, str | Path) else spec
    )


def resolve_model_compute(model: Detector | Recognizer) -> Compute | None:
    """Return the device and precision that `model` runs with in this process.

    The result is None for a model that has no weights, or that this module did not load.
    """
    match getattr(model, "_load_options", None):
        case (Compute() as compute, is_int8):
            resolved = resolve_compute(compute)
            return replace(resolved, precision="int8") if is_int8 else resolved
    return None


def loads_in_int8(model_directory: Path, manifest: Manifest, compute: Compute) -> bool:
    """A recognizer without an int8 form treats int8 as auto, so that it can follow an int8 detector."""
    has_int8_form = manifest.provenance.int8 is not None or (model_directory / INT8_CALIBRATION).exists()
    return (manifest.role == "detector" or has_int8_form) and uses_int8(compute, manifest.int8_by_default)


def compute_network_key(model_directory: Path, manifest: Manifest, is_int8: bool) -> str:
    """The cache key of a converted network. Unlike the digest, it ignores thresholds and provenance."""
    names = [WEIGHTS, INT8_CALIBRATION] if is_int8 else [WEIGHTS]
    if is_int8 and not (model_directory / INT8_CALIBRATION).exists():
        raise InputError(model_directory, "has no int8 form; `mfpipe quantize` makes one")
    weights_digest = compute_digest(*(model_directory / name for name in names))
    return sha256(json.dumps([manifest.architecture, manifest.settings, weights_digest]).encode()).hexdigest()


def list_preset_names(role: Role) -> list[str]:
    return sorted(path.stem for path in (CONFIGS / f"{role}s").glob("*.yaml"))


def resolve_model_path(role: Role, spec: str) -> Path:
    """Return the model's file or directory, downloading it if necessary."""
    spec = SHORTCUTS[role].get(spec, spec)
    if spec == "starter":
        return CONFIGS / "starter" / role
    if spec.startswith("hf://"):
        return download_from_hub(spec)
    if Path(spec).exists():
        return Path(spec).resolve()
    if spec in list_preset_names(role):
        raise UsageError(
            f"{spec!r} is a training preset and comes without weights. Train it with\n"
            f"  mfpipe train {role} --gt ANNOTATIONS --preset {spec} --out runs/{spec}\n"
            f"and then pass --{role} runs/{spec}"
        )
    known_names = ", ".join(["starter", *SHORTCUTS[role]])
    raise UsageError(f"There is no {role} {spec!r}: give a path, hf://owner/repo, or one of: {known_names}.")


def _load_model(role: Role, spec: str, compute: Compute) -> Any:
    is_int8 = False
    if spec in list_plugin_names(role) and not getattr(load_plugin(role, spec), "NEEDS_WEIGHTS", True):
        architecture, path = spec, None
    elif (path := resolve_model_path(role, spec)).is_dir():
        manifest = load_manifest(path, role)
        architecture, is_int8 = manifest.architecture, loads_in_int8(path, manifest, compute)
    elif role == "detector":
        architecture = "yolo"
    else:
        raise InputError(path, "is a file, but a recognizer is a directory that `mfpipe train` wrote")
    model: Any = load_plugin(role, architecture).load(path, compute)
    model.info = replace(model.info, spec=str(path) if path == Path(spec).resolve() else spec)
    if path:
        with suppress(AttributeError):  # A plug-in's class may define __slots__.
            model._load_options = compute, is_int8
    return model
