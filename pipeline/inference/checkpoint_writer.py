"""Creating jobs from the stored segments, and writing their updates to the store at short intervals."""

import threading
import time
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

from mfpipe.pipeline.inference.jobs import InputAnnotations, Job, Update
from mfpipe.pipeline.inference.run_directory import TIMINGS_KEY
from mfpipe.pipeline.media.discovery import MediaFile
from mfpipe.pipeline.store.media_identity import compute_media_digest
from mfpipe.pipeline.store.records import PENDING, SourceEntry
from mfpipe.pipeline.store.run_store import RunStore

CHECKPOINT_INTERVAL_S = 2.0


class CheckpointWriter:
    """`create_job` may be called from the decoding threads."""

    def __init__(self, store: RunStore, annotations: Mapping[str, InputAnnotations]) -> None:
        self._store, self._annotations = store, annotations
        self._entries = store.read_entries()
        self._timings_s: Counter[str] = Counter(store.read_meta(TIMINGS_KEY, {}))
        self._unwritten_entries: list[SourceEntry] = []
        self._unwritten_updates: list[Update] = []
        self._last_write_time = time.monotonic()
        self._lock = threading.RLock()

    def create_job(self, file: MediaFile) -> Job:
        entry, annotations = self._entries[file.source], self._annotations.get(file.source)
        if entry.digest:
            with self._lock:
                return Job(file, self._store.read_segments(file.source), annotations)
        # Hashing every file before the first is processed would delay the start of a large run.
        entry = replace(entry, digest=compute_media_digest(file.path), status=PENDING)
        self._entries[file.source] = entry
        with self._lock:
            self._unwritten_entries.append(entry)
        return Job(file, (), annotations)

    def add_update(self, update: Update) -> None:
        self._unwritten_updates.append(update)
        if time.monotonic() - self._last_write_time >= CHECKPOINT_INTERVAL_S:
            self.write_checkpoint()

    def write_checkpoint(self) -> None:
        start_time, updates = time.monotonic(), self._unwritten_updates
        with self._lock, self._store.transaction():
            for entry in self._unwritten_entries:
                self._store.put_source(entry)
            for update in updates:
                if update.segment:
                    self._store.put_segment(update.source, update.segment)
                if update.outcome:
                    self._store.finish_source(update.source, update.outcome)
            timings_s = sum((Counter(update.timings_s) for update in updates), self._timings_s)
            timings_s["save"] += time.monotonic() - start_time  # type: ignore[assignment]
            self._store.write_meta(TIMINGS_KEY, timings_s)
            self._unwritten_updates, self._unwritten_entries = [], []
        self._timings_s, self._last_write_time = timings_s, time.monotonic()
