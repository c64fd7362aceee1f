"""Reading users' text, YAML and JSON files within limits on size and nesting."""

from pathlib import Path
from typing import Any

import yaml

from mfpipe.pipeline.base.errors import InputError

MAX_FILE_BYTES = 2**30
MAX_YAML_BYTES = 2**20
MAX_YAML_DEPTH = 50
MAX_YAML_NODE_COUNT = 100_000


def read_bytes(path: Path, max_bytes: int = MAX_FILE_BYTES) -> bytes:
    """Read a file. Raise `InputError` if that fails or if the file is larger than `max_bytes`."""
    try:
        if path.stat().st_size > max_bytes:
            raise InputError(path, f"is larger than the limit of {max_bytes // 2**20:,} MiB for such a file")
        return path.read_bytes()
    except OSError as error:
        raise InputError(path, error.strerror or str(error)) from error


def read_text(path: Path, content: bytes | None = None, max_bytes: int = MAX_FILE_BYTES) -> str:
    """Read a UTF-8 file. `content` replaces the bytes of `path`, for a member of an archive."""
    try:
        return (read_bytes(path, max_bytes) if content is None else content).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(path, 'is not UTF-8 text; from a spreadsheet, save it as "CSV UTF-8"') from None


def read_yaml(path: Path) -> Any:
    return parse_yaml(read_text(path, max_bytes=MAX_YAML_BYTES), path)


def parse_yaml(text: str, origin: Path | str) -> Any:
    """Parse one YAML document of plain values. `origin` names the file or option in an `InputError`."""
    try:
        _validate_yaml_size(text, origin)
        return yaml.safe_load(text)
    except (yaml.YAMLError, ValueError) as error:
        raise InputError(origin, f"is not valid YAML: {' '.join(str(error).split())}") from None


def _validate_yaml_size(text: str, origin: Path | str) -> None:
    """Measure the document from parser events, with aliases expanded, before any value is constructed."""
    node_count = 0
    open_collections: list[tuple[str | None, int]] = []
    node_count_by_anchor: dict[str | None, int] = {}
    for event in yaml.parse(text, yaml.SafeLoader):
        if isinstance(event, yaml.CollectionStartEvent):
            open_collections.append((event.anchor, node_count))
            # An alias to a collection that is still open is a cycle, which expands without limit.
            node_count_by_anchor[event.anchor] = MAX_YAML_NODE_COUNT
            node_count += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start_count = open_collections.pop()
            node_count_by_anchor[anchor] = node_count - start_count
        elif isinstance(event, yaml.AliasEvent):
            node_count += node_count_by_anchor.get(event.anchor, 1)
        elif isinstance(event, yaml.ScalarEvent):
            node_count += 1
        if len(open_collections) > MAX_YAML_DEPTH:
            raise InputError(origin, f"is YAML that is nested more than {MAX_YAML_DEPTH} levels deep")
        if node_count > MAX_YAML_NODE_COUNT:
            raise InputError(origin, f"is YAML that expands to more than {MAX_YAML_NODE_COUNT:,} values")
