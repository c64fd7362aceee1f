"""Locking a run directory, and selecting its store. A store holds the output of one setup only."""

import hashlib
import os
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from filelock import FileLock, Timeout

from mfpipe.pipeline.base.errors import InputError
from mfpipe.pipeline.base.files import remove_stale_staging_directories, write_atomically
from mfpipe.pipeline.store.corrections import CORRECTIONS_FILE, CorrectionStore
from mfpipe.pipeline.store.records import RunSetup
from mfpipe.pipeline.store.run_store import COMPUTE_KEY, STORE_NAME, RunStore

ARCHIVE_DIRECTORY = "earlier"
TIMINGS_KEY = "timings_s"
_LOCK_NAME = ".mfpipe-lock"


def get_default_run_directory(inputs: Sequence[Path]) -> Path:
    """Return a directory that depends only on the set of resolved `inputs`."""
    paths = sorted({path.resolve() for path in inputs})
    name = re.sub(r"[^\w.-]+", "-", paths[0].stem).strip("-.")[:40] or "run"
    return Path("runs") / f"{name}-{hashlib.sha256(b'|'.join(map(os.fsencode, paths))).hexdigest()[:6]}"


@contextmanager
def lock_run_directory(run_directory: Path) -> Iterator[None]:
    """Hold an exclusive file lock on `run_directory`. Raise InputError if another process holds it."""
    names = {path.name for path in run_directory.iterdir()} if run_directory.exists() else set()
    is_run = names & {STORE_NAME, CORRECTIONS_FILE} or _list_archives(run_directory)
    if not is_run and any(not name.startswith(".") for name in names):
        raise InputError(run_directory, "holds other files and is not a run directory; choose a new --out")
    run_directory.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(run_directory / _LOCK_NAME).acquire(blocking=False)
    except Timeout:
        raise InputError(
            run_directory, "another mfpipe is working on this run; wait for it, or stop it"
        ) from None
    except OSError as error:
        cause = (
            f"cannot be locked ({error.strerror or error}). A run needs a writable drive with file locks, "
        )
        raise InputError(run_directory / _LOCK_NAME, cause + "which some network drives lack") from error
    with lock:
        remove_stale_staging_directories(run_directory)
        yield


def list_stores(run_directory: Path) -> list[Path]:
    """Return the active store, if it exists, and then the archived ones from newest to oldest."""
    active_path = run_directory / STORE_NAME
    return [*([active_path] if active_path.exists() else []), *reversed(_list_archives(run_directory))]


def record_media_identity(run_directory: Path) -> dict[str, str]:
    """Bind older corrections to their media before any name is reassigned. Return the finished digests."""
    if not (run_directory / STORE_NAME).exists():
        return {}
    with RunStore.open(run_directory) as store:
        digests = store.get_source_digests()
        CorrectionStore(run_directory).record_media_digests(store.get_former_digests() | digests)
        return {source: digests[source] for source in store.count_rows()}


def open_store(run_directory: Path, requested: RunSetup) -> tuple[RunStore, list[str]]:
    """Return the store for `requested`, and warnings. A store of another setup is archived, not deleted."""
    active_path, warnings, meta = run_directory / STORE_NAME, [], {}
    if active_path.exists():
        with RunStore(active_path) as store:
            changes, meta = _find_changes(store.setup, requested), store.read_all_meta()
            has_segments = store.has_segments()
        if changes and has_segments:
            warnings.append(
                f"Changed since the last run here: {', '.join(changes)}. Its work is kept in "
                f"{_archive_store(run_directory)}, and is used again if you go back to its settings."
            )
        elif changes:
            active_path.unlink()
    if not active_path.exists():
        warnings += _restore_or_create_store(run_directory, requested)
    store = RunStore.open(run_directory)
    with store.transaction():
        for key in meta.keys() - {TIMINGS_KEY, COMPUTE_KEY, "setup"}:
            store.write_meta(key, meta[key])
        store.write_setup(_replace_conf(requested, store.settings.conf))
    return store, warnings


def find_box_changes(stored: RunSetup, requested: RunSetup) -> list[str]:
    """Return the differences that prevent reusing the boxes of `stored`."""
    old, new = stored.settings, requested.settings
    is_changed = {
        "the given boxes" if new.boxes_given or old.boxes_given else "the detector": (
            stored.detector_info.digest != requested.detector_info.digest
        ),
        "--fps": (old.fps, old.adaptive) != (new.fps, new.adaptive),
        "--tile": old.tile != new.tile,
        "--precision": old.precision != new.precision,
        "a lower --conf": new.conf < old.conf,
    }
    return [name for name in is_changed if is_changed[name]]


def _find_changes(stored: RunSetup, requested: RunSetup) -> list[str]:
    old, new = (setup.recognizer_info and setup.recognizer_info.digest for setup in (stored, requested))
    is_changed = {
        "the recognizer": old != new,
        "--per-box": stored.settings.per_box != requested.settings.per_box,
    }
    return find_box_changes(stored, requested) + [name for name in is_changed if is_changed[name]]


def _archive_store(run_directory: Path) -> Path:
    last_index = max(
        (int(path.stem.removeprefix("run-")) for path in _list_archives(run_directory)), default=0
    )
    archive_path = run_directory / ARCHIVE_DIRECTORY / f"run-{last_index + 1:03}.sqlite"
    archive_path.parent.mkdir(exist_ok=True)
    return (run_directory / STORE_NAME).rename(archive_path)


def _restore_or_create_store(run_directory: Path, requested: RunSetup) -> list[str]:
    setups = {}
    for path in list_stores(run_directory):
        with RunStore(path) as store:
            setups[path] = store.setup
    for path, setup in setups.items():
        if not _find_changes(setup, requested):
            path.rename(run_directory / STORE_NAME)
            return ["Resuming the earlier work of these settings."]
    for path, setup in setups.items():
        if not find_box_changes(setup, requested):
            with (
                write_atomically(run_directory / STORE_NAME) as copy_path,
                RunStore(shutil.copyfile(path, copy_path)) as store,
            ):
                store.clear_views(_replace_conf(requested, setup.settings.conf))
                store.write_meta(TIMINGS_KEY, {})
            return ["The stored boxes and tracks are reused."]
    RunStore.create(run_directory, requested).close()
    return []


def _list_archives(run_directory: Path) -> list[Path]:
    return sorted((run_directory / ARCHIVE_DIRECTORY).glob("run-[0-9][0-9][0-9].sqlite"))


def _replace_conf(setup: RunSetup, conf: float) -> RunSetup:
    return replace(setup, settings=replace(setup.settings, conf=conf))
