"""Training settings: a preset, what it extends, and the user's changes."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError

from mfpipe.pipeline.backends.compute import Compute
from mfpipe.pipeline.backends.devices import resolve_torch_device
from mfpipe.pipeline.base.documents import read_yaml
from mfpipe.pipeline.base.errors import InputError, UsageError
from mfpipe.pipeline.models.manifest import Role
from mfpipe.pipeline.models.registry import CONFIGS, list_preset_names
from mfpipe.pipeline.training.initial_model import load_initial_model


class Settings(BaseModel):
    """A misspelt key is an error, never a silent default."""

    model_config = ConfigDict(extra="forbid", frozen=True)


def read_preset(role: Role, preset: str | Path, changes: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """`preset` is a name or a YAML file. Keys of `changes` may be dotted: `optimizer.epochs`.

    A preset that `continues` some architectures is applied to the settings of its `initial_model`.
    """
    settings = _read_with_parents(role, str(preset), Path())
    for key, value in (changes or {}).items():
        for part in reversed(key.split(".")):
            value = {part: value}
        settings = _merge_settings(settings, value)
    if architectures := settings.pop("continues", None):
        settings = _merge_settings(_read_initial_settings(role, settings, architectures), settings)
    if "architecture" not in settings:
        raise InputError(preset, "names no `architecture`, and `extends` no preset")
    return settings


def list_continued_architectures(role: Role, preset: str | Path) -> list[str]:
    """The result is empty for a preset that trains a new model."""
    return _read_with_parents(role, str(preset), Path()).get("continues") or []


def select_default_preset(compute: Compute) -> str:
    return "site" if resolve_torch_device(compute).type == "cpu" else "site-gpu"


def parse_settings[S: Settings](settings_type: type[S], settings: Mapping[str, Any]) -> S:
    try:
        return settings_type.model_validate(settings)
    except ValidationError as error:
        messages = (f"{'.'.join(map(str, item['loc']))}: {item['msg']}" for item in error.errors())
        raise UsageError(f"Invalid model settings. {'; '.join(messages)}.") from None


def _read_initial_settings(role: Role, settings: dict[str, Any], architectures: list[str]) -> dict[str, Any]:
    spec = str(settings.get("initial_model"))
    model = load_initial_model(role, spec)
    if model is None or model.manifest.architecture not in architectures:
        raise UsageError(
            f"The {role} {spec!r} cannot be continued: this preset needs a model directory with the "
            f"architecture {' or '.join(architectures)}."
        )
    return model.manifest.settings | {"tuning": None}


def _read_with_parents(
    role: Role, preset: str, base_directory: Path, visited: tuple[Path, ...] = ()
) -> dict[str, Any]:
    names = list_preset_names(role)
    path = CONFIGS / f"{role}s" / f"{preset}.yaml" if preset in names else (base_directory / preset).resolve()
    if not path.is_file():
        raise UsageError(
            f"There is no {role} preset {preset!r}: give a YAML file or one of {', '.join(names)}."
        )
    if path in visited:
        raise InputError(path, "extends itself")
    settings = read_yaml(path)
    if not isinstance(settings, dict):
        raise InputError(path, "must hold `key: value` lines")
    parent = settings.pop("extends", None)
    return (
        _merge_settings(_read_with_parents(role, str(parent), path.parent, (*visited, path)), settings)
        if parent
        else settings
    )


def _merge_settings(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    nested_keys = (
        key for key in changes if isinstance(base.get(key), dict) and isinstance(changes[key], dict)
    )
    return base | changes | {key: _merge_settings(base[key], changes[key]) for key in nested_keys}
