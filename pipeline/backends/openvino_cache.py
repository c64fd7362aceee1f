"""The cache of converted and compiled networks: checksums and eviction.

An entry is a directory with one converted network, its checksum, and its compiled blobs.
"""

import os
import shutil
import time
import zlib
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

from mfpipe.pipeline import __version__
from mfpipe.pipeline.base.files import STAGING_PREFIX, get_cache_directory, write_atomically

MODEL_FILE = "model.xml"
MAX_CACHE_BYTES = 2 << 30
MAX_UNUSED_S = 90 * 24 * 3600
MAX_BLOBS_PER_ENTRY = 6

_CHECKSUM_FILE = "model.crc32"
_CHECKSUM_BYTES = 4


def get_entry_directory(name: str) -> Path:
    return _get_root() / f"{name}{_get_version_suffix()}"


def write_checksum(entry_directory: Path) -> None:
    (entry_directory / _CHECKSUM_FILE).write_bytes(_compute_model_checksum(entry_directory))


def has_valid_checksum(entry_directory: Path) -> bool:
    """OpenVINO itself would run damaged weights without an error."""
    try:
        return (entry_directory / _CHECKSUM_FILE).read_bytes() == _compute_model_checksum(entry_directory)
    except OSError:
        return False


def read_blob(path: Path) -> bytes | None:
    """Return the compiled network in `path`, or None if it is missing or damaged."""
    with suppress(OSError), path.open("rb", buffering=0) as file:
        checksum, blob = file.read(_CHECKSUM_BYTES), file.readall()
        if blob and checksum == zlib.crc32(blob).to_bytes(_CHECKSUM_BYTES):
            mark_used(path)
            return blob
    return None


def write_blob(path: Path, blob: memoryview) -> None:
    """A full or read-only cache is not an error, because the network can be compiled again."""
    with suppress(OSError):
        with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
            file.writelines([zlib.crc32(blob).to_bytes(_CHECKSUM_BYTES), blob])
        for old_path in _sort_by_last_use(list(path.parent.glob("*.blob")))[MAX_BLOBS_PER_ENTRY:]:
            old_path.unlink()
    evict_entries(path.parent)


def mark_used(path: Path) -> None:
    with suppress(OSError):
        os.utime(path)


def evict_entries(current_entry: Path) -> None:
    """Delete other versions' entries, long-unused ones, and the least recently used beyond the size limit."""
    suffix, total_bytes = _get_version_suffix(), 0
    with suppress(OSError):  # Another process may be evicting too.
        entries = [path for path in _get_root().iterdir() if not path.name.startswith(STAGING_PREFIX)]
        for entry in _sort_by_last_use([path for path in entries if path.is_dir()]):
            entry_bytes = sum(path.stat().st_size for path in entry.iterdir())
            if entry != current_entry and (
                not entry.name.endswith(suffix)
                or time.time() - entry.stat().st_mtime > MAX_UNUSED_S
                or total_bytes + entry_bytes > MAX_CACHE_BYTES
            ):
                shutil.rmtree(entry, ignore_errors=True)
            else:
                total_bytes += entry_bytes


def _get_root() -> Path:
    return get_cache_directory("openvino")


def _get_version_suffix() -> str:
    return f"-mfpipe{__version__}-openvino{version('openvino')}"


def _sort_by_last_use(paths: list[Path]) -> list[Path]:
    return sorted(paths, key=lambda path: path.stat().st_mtime_ns, reverse=True)


def _compute_model_checksum(entry_directory: Path) -> bytes:
    checksum = 0
    for suffix in (".xml", ".bin"):
        with (entry_directory / MODEL_FILE).with_suffix(suffix).open("rb") as file:
            while chunk := file.read(1 << 20):
                checksum = zlib.crc32(chunk, checksum)
    return checksum.to_bytes(_CHECKSUM_BYTES)
