"""RUN/corrections.sqlite: the only copy of a run's corrections, with their undo log and revision number.

A correction stores the boxes that it was made on (its anchor) and the digest of their media file, because
track IDs change with the detector and file names recur between memory cards. Rows are never deleted: the
latest record of an anchor, a frame or a taxon is the active one, and undo only flags an action.
"""

import json
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from functools import lru_cache
from pathlib import Path

import pandas as pd

from mfpipe.pipeline.base.errors import InputError, UsageError
from mfpipe.pipeline.base.files import write_atomically, write_text
from mfpipe.pipeline.store.correction_records import (
    ANCHOR_COLUMNS,
    FIRST_RELINKED_TRACK,
    RELINK,
    ROW_FIELDS,
    Action,
    AnnotatedBox,
    Correction,
    FrameAnnotation,
    Kind,
    Record,
    decode_record,
    encode_record,
)
from mfpipe.pipeline.store.corrections_schema import ACTIVE, DISCARDED, SCHEMA, UNDONE, prepare_database
from mfpipe.pipeline.store.database import translate_sqlite_errors
from mfpipe.pipeline.store.media_identity import read_file_stamp

__all__ = ["ANCHOR_COLUMNS", "Action", "AnnotatedBox", "Correction", "FrameAnnotation", "Kind"]

CORRECTIONS_FILE = "corrections.sqlite"
OUT_OF_DATE_FILE = "TABLES_OUT_OF_DATE.txt"
"""Exists from a change of corrections or settings until every output file includes that change."""
NOT_AN_ANIMAL = "not an animal"
INDEX_COLUMNS = [
    "correction_id",
    "anchor_key",
    "kind",
    "source",
    "media_digest",
    "taxon",
    "lineage",
    "reviewer",
]

_SENTINEL_FILE = ".has-corrections"
"""Records that the database has existed, so that its loss can be detected, and the revision of the
run's tables, so that an older copy of it can be."""
_LOSS_REMEDY = (
    "Restore the latest copy of the file. To continue without the lost corrections, keep a copy of "
    "tracks.csv and run `mfpipe report RUN --accept-lost-corrections`."
)
_OUT_OF_DATE_TEXT = (
    "The tables and the report in this directory may lack the latest corrections or settings, and may "
    "disagree with each other. Run `mfpipe report` on this directory.\n"
)
_REVISION_QUERY = "SELECT coalesce(max(revision), 0) FROM actions"
_UNDO_QUERY = f"SELECT max(action_id) FROM actions WHERE undone = {ACTIVE}"
_REDO_QUERY = f"SELECT min(action_id) FROM actions WHERE undone = {UNDONE}"


class ConflictError(UsageError):
    """What an action would change was changed after the revision that its author saw."""


class CorrectionStore:
    """Each method opens its own connection, so any thread or process may use an instance.

    Only methods that write migrate the file. All raise `InputError` if the file was lost.
    """

    def __init__(self, run_directory: Path) -> None:
        self.path = run_directory / CORRECTIONS_FILE
        self.out_of_date_path = run_directory / OUT_OF_DATE_FILE
        self._sentinel_path = run_directory / _SENTINEL_FILE

    def save(self, corrections: Sequence[Correction]) -> None:
        self.save_action(Action(corrections))

    def save_action(self, action: Action, expected_revision: int | None = None) -> None:
        """Commit `action`, which one call of `undo_action` reverts.

        Raise `ConflictError` if one of its tracks, frames or lineages changed after `expected_revision`.
        """
        if not action:
            return
        if not self._validate_existence():
            self._create_database()
        with self._open_transaction(is_write=True) as database:
            if expected_revision is not None:
                _validate_no_conflict(database, action, expected_revision)
            database.execute(f"UPDATE actions SET undone = {DISCARDED} WHERE undone = {UNDONE}")
            action_id = database.execute(
                f"INSERT INTO actions (made_at, reviewer, revision) VALUES (?, ?, ({_REVISION_QUERY}) + 1)",
                [datetime.now(UTC).isoformat(timespec="seconds"), action.reviewer],
            ).lastrowid
            database.executemany(
                f"INSERT INTO decisions (action_id, anchor_key, {ROW_FIELDS}) VALUES ({', '.join('?' * 10)})",
                [(action_id, *encode_record(record)) for record in action.records],
            )
            self.mark_out_of_date()

    def undo_action(self, expected_revision: int | None = None) -> Action:
        """Revert and return the latest active action. Any revision but `expected_revision` is a conflict."""
        return self._set_action_state(_UNDO_QUERY, UNDONE, expected_revision)

    def redo_action(self, expected_revision: int | None = None) -> Action:
        """Restore and return the action that was undone last, unless another has been saved since."""
        return self._set_action_state(_REDO_QUERY, ACTIVE, expected_revision)

    def read_index(self) -> tuple[int, pd.DataFrame]:
        """Return the revision, and INDEX_COLUMNS of each active record, oldest first."""
        revision, rows = 0, []
        if self._validate_existence():
            revision_floor = self._read_written_revision()
            with self._open_transaction() as database:
                revision = self._validate_revision(database, revision_floor)
                rows = database.execute(
                    """SELECT max(decision_id) AS id, hex(anchor_key), kind, source, media_digest, taxon,
                    lineage, reviewer FROM decisions JOIN actions USING (action_id) WHERE NOT undone
                    GROUP BY anchor_key, media_digest ORDER BY id"""
                ).fetchall()
        dtypes = dict.fromkeys(INDEX_COLUMNS, "str") | {"correction_id": "int64"}
        return revision, pd.DataFrame(rows, columns=INDEX_COLUMNS).astype(dtypes)

    def read_records(self, correction_ids: Sequence[int]) -> list[Record]:
        """Return the records with these IDs, oldest first, whether or not they are still active."""
        if not correction_ids or not self._validate_existence():
            return []
        with self._open_transaction() as database:
            condition = "decision_id IN (SELECT value FROM json_each(?))"
            return _select_records(database, condition, json.dumps(correction_ids))

    def read_revision(self) -> int:
        """Return the number of saves, undos and redos."""
        if not self._validate_existence():
            return 0
        revision_floor = self._read_written_revision()
        with self._open_transaction() as database:
            return self._validate_revision(database, revision_floor)

    def get_next_relinked_track_id(self) -> int:
        if not self._validate_existence():
            return FIRST_RELINKED_TRACK
        with self._open_transaction() as database:
            query = "SELECT max(track_id) FROM decisions WHERE kind = ?"
            (last_id,) = database.execute(query, [RELINK]).fetchone()
        return last_id + 1 if last_id else FIRST_RELINKED_TRACK

    def record_media_digests(self, digests: Mapping[str, str]) -> None:
        """Give each correction without a media digest the one that `digests` has for its source."""
        if self._validate_existence():
            with self._open_transaction(is_write=True) as database:
                query = "SELECT DISTINCT source FROM decisions WHERE media_digest = ''"
                sources = [source for (source,) in database.execute(query) if digests.get(source)]
                database.execute(
                    "UPDATE decisions SET media_digest = digests.value FROM json_each(?) AS digests "
                    "WHERE media_digest = '' AND source = digests.key",
                    [json.dumps({source: digests[source] for source in sources})],
                )

    def replace_lost_database(self) -> None:
        """Accept an older copy, or create an empty database. A damaged one is kept under another name."""
        if self._has_content():
            with closing(sqlite3.connect(self.path)) as database:
                is_intact = _is_intact(database)
            if not is_intact:
                self.path.rename(self.path.with_suffix(f".damaged-{datetime.now(UTC):%Y%m%d%H%M%S}"))
        if not self._has_content():
            self._create_database()
        write_text(self._sentinel_path, "")

    def mark_out_of_date(self) -> None:
        if not self.out_of_date_path.exists():
            write_text(self.out_of_date_path, _OUT_OF_DATE_TEXT)

    def mark_up_to_date(self, revision: int) -> None:
        """Remove OUT_OF_DATE_FILE, unless the corrections have changed since `revision`."""
        if not self._validate_existence():
            self.out_of_date_path.unlink(missing_ok=True)
            return
        with self._open_transaction(is_write=True) as database:
            if database.execute(_REVISION_QUERY).fetchone()[0] == revision:
                write_text(self._sentinel_path, str(revision))
                self.out_of_date_path.unlink(missing_ok=True)

    def _set_action_state(self, id_query: str, state: int, expected_revision: int | None) -> Action:
        if not self._validate_existence():
            return Action()
        with self._open_transaction(is_write=True) as database:
            (revision,) = database.execute(_REVISION_QUERY).fetchone()
            if expected_revision not in (None, revision):
                raise ConflictError("The latest action was made elsewhere, such as in another tab.")
            for action_id, reviewer in database.execute(
                f"UPDATE actions SET undone = ?, revision = ? WHERE action_id = ({id_query}) "
                "RETURNING action_id, reviewer",
                [state, revision + 1],
            ).fetchall():
                self.mark_out_of_date()
                return Action.from_records(_select_records(database, "action_id = ?", action_id), reviewer)
        return Action()

    def _read_written_revision(self) -> int:
        text = self._sentinel_path.read_text(errors="replace") if self._sentinel_path.exists() else ""
        return int(text) if text.isdecimal() else 0

    def _validate_revision(self, database: sqlite3.Connection, revision_floor: int) -> int:
        (revision,) = database.execute(_REVISION_QUERY).fetchone()
        if revision < revision_floor:
            cause = (
                f"is an older copy: it has revision {revision}, and the run's tables had {revision_floor}."
            )
            raise InputError(self.path, f"{cause} {_LOSS_REMEDY}")
        return revision

    def _has_content(self) -> bool:
        return self.path.exists() and self.path.stat().st_size > 0

    def _validate_existence(self) -> bool:
        """Return whether the database exists. Raise `InputError` if it did and no longer does."""
        if self._has_content():
            return True
        if self.path.exists() or self._sentinel_path.exists() or _has_verified_counts(self.path.parent):
            state = "empty" if self.path.exists() else "missing"
            raise InputError(self.path, f"is {state}, but this run had corrections. {_LOSS_REMEDY}")
        return False

    def _create_database(self) -> None:
        with (
            translate_sqlite_errors(self.path),
            write_atomically(self.path) as path,
            closing(sqlite3.connect(path)) as database,
        ):
            database.executescript(SCHEMA)

    @contextmanager
    def _open_transaction(self, is_write: bool = False) -> Iterator[sqlite3.Connection]:
        with (
            translate_sqlite_errors(self.path),
            closing(sqlite3.connect(self.path, timeout=30)) as database,
            database,
        ):
            database.execute("BEGIN IMMEDIATE" if is_write else "BEGIN")
            prepare_database(database, self.path, is_write)
            if is_write:
                self._sentinel_path.touch()
            yield database


def _is_intact(database: sqlite3.Connection) -> bool:
    try:
        return database.execute("PRAGMA quick_check").fetchone() == ("ok",)
    except sqlite3.OperationalError:  # A lock or an I/O error is not damage.
        return True
    except sqlite3.DatabaseError:
        return False


def _has_verified_counts(run_directory: Path) -> bool:
    """Whether counts.csv reports verified tracks. Runs of corrections format 1 have no sentinel file."""
    path = run_directory / "counts.csv"
    try:
        return _count_verified_cells(path, read_file_stamp(path)) > 0
    except OSError, ValueError, TypeError:
        return False


@lru_cache(maxsize=8)
def _count_verified_cells(path: Path, stamp: str) -> int:
    """`stamp` is only a part of the cache key."""
    return int(pd.read_csv(path, usecols=["n_verified"])["n_verified"].gt(0).sum())


def _select_records(database: sqlite3.Connection, condition: str, parameter: object) -> list[Record]:
    query = f"SELECT {ROW_FIELDS} FROM decisions WHERE {condition} ORDER BY decision_id"
    return [decode_record(*row) for row in database.execute(query, [parameter])]


def _validate_no_conflict(database: sqlite3.Connection, action: Action, expected_revision: int) -> None:
    def list_targets(action: Action) -> set[str]:
        return {
            *(f"Track {track_id} of {source}" for source, track_id in action.track_keys),
            *(f"Frame {frame} of {source}" for source, frame in action.frame_keys),
            *(f"The lineage of {item.taxon}" for item in action.lineages if item.is_edit),
        }

    condition = "action_id IN (SELECT action_id FROM actions WHERE revision > ?)"
    later_changes = Action.from_records(_select_records(database, condition, expected_revision))
    if targets := list_targets(action) & list_targets(later_changes):
        raise ConflictError(
            f"{min(targets)} was changed elsewhere, such as in another tab. Nothing was saved."
        )
