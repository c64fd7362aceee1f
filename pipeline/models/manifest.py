"""`model.json`, the manifest of a model directory."""

import json
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from mfpipe.pipeline.base.errors import InputError
from mfpipe.pipeline.base.files import compute_digest, write_json
from mfpipe.pipeline.base.records import Lineage, ModelInfo, NamingRule

Role = Literal["detector", "recognizer"]

MANIFEST = "model.json"
MODEL_FORMAT = 1


class Provenance(BaseModel):
    """How a model was trained. Keys without a field are kept in `model_extra`."""

    model_config = ConfigDict(extra="allow")

    mfpipe: str = ""
    date: str = ""
    seed: int | None = None
    boxes: dict[str, int] = {}
    """The number of training and validation boxes of each label."""
    recordings: list[str] = []
    held_out: list[str] = []
    """The validation recordings."""
    validation: dict[str, Any] = {}
    int8: dict[str, Any] | None = None
    """The agreement between int8 and fp32 that `mfpipe quantize` measured."""


class Manifest(BaseModel):
    """The field names are the file's keys. Keys without a field are kept in `model_extra`."""

    model_config = ConfigDict(extra="allow")

    format: int = MODEL_FORMAT
    role: Role
    architecture: str
    name: str
    labels: tuple[str, ...]
    lineages: dict[str, Lineage]
    settings: dict[str, Any]
    """The architecture's own settings, which its plug-in validates."""
    default_conf: float = Field(default=ModelInfo.default_conf, ge=0, le=1)
    int8_by_default: bool = False
    temperature: float = Field(default=1.0, gt=0)
    naming: NamingRule = NamingRule()
    requires_species_admission: bool = False
    admitted_labels: tuple[str, ...] = ()
    provenance: Provenance = Provenance()

    def build_model_info(self, model_directory: Path) -> ModelInfo:
        weights = sorted(path for path in model_directory.iterdir() if path.suffix in (".safetensors", ".pt"))
        return ModelInfo(
            name=self.name,
            digest=compute_digest(model_directory / MANIFEST, *weights),
            labels=self.labels,
            lineages=self.lineages,
            default_conf=self.default_conf,
            naming=self.naming,
            requires_species_admission=self.requires_species_admission,
            admitted_labels=self.admitted_labels,
        )


def load_manifest(model_directory: Path, role: Role | None = None) -> Manifest:
    """Raise `InputError` unless `model_directory` holds a valid manifest, for `role` if that is given."""
    path = model_directory / MANIFEST
    try:
        content = json.loads(path.read_bytes())
        version, actual_role = content["format"], content["role"]
    except FileNotFoundError:
        raise InputError(model_directory, f"is not a model directory: it has no {MANIFEST}") from None
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(path, f"is damaged ({error!r})") from None
    if version != MODEL_FORMAT:
        raise InputError(
            path, f"has model format {version}; this mfpipe reads {MODEL_FORMAT}. Upgrade mfpipe."
        )
    if role and actual_role != role:
        raise InputError(model_directory, f"holds a {actual_role}, not a {role}")
    try:
        return Manifest.model_validate(content)
    except ValidationError as error:
        detail = error.errors()[0]
        key = ".".join(map(str, detail["loc"]))
        cause = f"it lacks {key}" if detail["type"] == "missing" else f"{key}: {detail['msg']}"
        raise InputError(path, f"is damaged: {cause}") from None


def write_manifest(model_directory: Path, manifest: Manifest) -> None:
    """Write the keys that were loaded or assigned, including those without a field."""
    content = {"format": manifest.format} | manifest.model_dump(mode="json", exclude_unset=True)
    if "naming" in content:  # Pydantic does not serialize a dataclass's additional keys.
        content["naming"] = vars(manifest.naming)
    write_json(model_directory / MANIFEST, content)
