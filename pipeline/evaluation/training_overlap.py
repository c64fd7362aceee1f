"""Finding the recordings of the ground truth that a model was trained or validated on."""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from mfpipe.pipeline.annotations.records import Annotations
from mfpipe.pipeline.base.errors import MfpipeError
from mfpipe.pipeline.base.records import ModelInfo
from mfpipe.pipeline.base.text import format_count, format_examples
from mfpipe.pipeline.models.manifest import Provenance, Role, load_manifest
from mfpipe.pipeline.models.registry import resolve_model_path
from mfpipe.pipeline.store.media_identity import compute_media_digest

DIGEST_LENGTH = 12
_UNIQUE_NAME = re.compile(r"[0-9a-f]{24}")
"""A recording name that contains a hash does not recur in another data set."""


def get_media_digests(provenance: Provenance) -> dict[str, list[str]]:
    """By recording, the first DIGEST_LENGTH characters of the digest of each of its files."""
    return (provenance.model_extra or {}).get("media_digests", {})


def describe_training_overlap(
    detector: ModelInfo | None,
    recognizers: Sequence[ModelInfo],
    annotations: Annotations,
    digests: Mapping[str, str] | None = None,
) -> list[str]:
    """Return a warning for each model whose provenance has recordings of `annotations`.

    `digests` are those of the sources; without them, `annotations.media` are hashed if a model needs it.
    """
    recordings = dict(annotations.frames[["source", "group"]].drop_duplicates("source").to_numpy())

    @cache
    def get_digest(source: str) -> str:
        digest = (
            compute_media_digest(annotations.media[source].path)
            if digests is None
            else digests.get(source, "")
        )
        return digest[:DIGEST_LENGTH]

    models: list[tuple[Role, ModelInfo | None]] = [("detector", detector)]
    models += [("recognizer", info) for info in recognizers]
    return [
        f"The {role} {info.name} {description}"
        for role, info in models
        if info
        for description in _describe_overlap(_read_provenance(role, info), recordings, get_digest)
    ]


def _describe_overlap(
    provenance: Mapping[str, Any], recordings: Mapping[str, str], get_digest: Callable[[str], str]
) -> list[str]:
    known_names, validation_names = set(provenance.get("recordings", ())), set(provenance.get("held_out", ()))
    if provenance.get("is_refitted"):
        validation_names = set()
    names_by_digest = {
        d: name for name, digests in provenance.get("media_digests", {}).items() for d in digests
    }
    trained: set[str] = set()
    validated: set[str] = set()
    same_named: set[str] = set()
    for source, recording in recordings.items():
        name = names_by_digest.get(get_digest(source)) if names_by_digest else None
        if name is None and recording in known_names and _UNIQUE_NAME.search(recording):
            name = recording
        if name is not None:
            (validated if name in validation_names else trained).add(recording)
        elif not names_by_digest and not recording.isdigit() and recording in known_names - validation_names:
            same_named.add(recording)
    validated -= trained
    templates = {
        "was trained on {} of this ground truth ({}), so its metrics read too high. Select other recordings "
        "with --groups.": trained,
        "was validated and calibrated on {} of this ground truth ({}), so its metrics may read a little "
        "high.": validated,
        "was trained on {} with the same name as in this ground truth ({}). If the footage is the same, its "
        "metrics read too high.": same_named,
    }
    return [
        template.format(format_count(len(names), "recording"), format_examples(sorted(names)))
        for template, names in templates.items()
        if names
    ]


def _read_provenance(role: Role, info: ModelInfo) -> dict[str, Any]:
    """Return {} for a model without a local manifest, or one that has been replaced since `info` was made."""
    if info.spec != "starter" and not Path(info.spec).is_absolute():
        return {}
    try:
        if not (directory := resolve_model_path(role, info.spec)).is_dir():
            return {}
        manifest = load_manifest(directory, role)
    except MfpipeError:
        return {}
    return (
        manifest.provenance.model_dump() if manifest.build_model_info(directory).digest == info.digest else {}
    )
