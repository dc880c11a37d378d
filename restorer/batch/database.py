"""The journal's SQLite file: its schema, migrations, locks and errors.

Transactions are short, so a run and a review can both write. WAL mode is not used, since it fails
on network drives. The locks are separate files: "run" excludes a second run, "review" a second
application of a review's edits, and "publish" keeps those two from renaming files at once.
"""

import os
import secrets
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, Literal
from weakref import WeakSet

from restorer.batch.locks import acquire_lock, is_lock_error, supports_locks
from restorer.discovery import STATE_DIRECTORY
from restorer.errors import DiskFullError, OutputLockedError, UsageError

FORMAT_VERSION = 2
# "run" and "review" use the file itself; "read" and "dry_run" use a copy in memory.
OpenMode = Literal["run", "review", "read", "dry_run"]
_BUSY_TIMEOUT_SECONDS = 15
_LOCK_TIMEOUT_SECONDS = {"run": 1, "review": 1, "publish": 600}
# The statements at index N convert format N to N + 1. Names are BLOBs: not all are valid text.
_MIGRATIONS = [
    [
        "CREATE TABLE results (target BLOB PRIMARY KEY, source BLOB, size INT, mtime_ns INT,"
        " stamp TEXT, weights TEXT, outcome TEXT)",
        "CREATE TABLE files (name BLOB PRIMARY KEY, size INT, mtime_ns INT, sha256 TEXT,"
        " replaced TEXT)",
        "CREATE TABLE failures (name BLOB PRIMARY KEY, outcome TEXT)",
    ],
    [
        "ALTER TABLE results ADD COLUMN file_signature TEXT",
        "ALTER TABLE results ADD COLUMN directory_signature TEXT",
        "ALTER TABLE results ADD COLUMN inputs TEXT",
        "CREATE TABLE reviews (target BLOB PRIMARY KEY, review TEXT NOT NULL)",
    ],
]


class _Connection(sqlite3.Connection):
    """Closes its cursors with itself.

    An unfinished cursor, such as one in a traceback, would keep the file open, and Windows cannot
    rename an open file.
    """

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._cursors = WeakSet[sqlite3.Cursor]()

    def execute(self, statement: str, parameters: Any = (), /) -> sqlite3.Cursor:
        self._cursors.add(cursor := self.cursor())
        return cursor.execute(statement, parameters)

    def close(self) -> None:
        while self._cursors:
            self._cursors.pop().close()
        super().close()


class DamagedJournalError(UsageError):
    """The journal is empty, truncated or corrupt."""

    def __init__(self, path: Path, cause: str) -> None:
        super().__init__(
            f"the journal {path} is damaged ({cause}): restore it from a backup, or run restorer "
            "clean with --overwrite, which starts a new journal and replaces every result, "
            "retouched ones included"
        )
        self.path = path


def get_journal_path(output_directory: Path) -> Path:
    return output_directory / STATE_DIRECTORY / "journal.sqlite"


def quarantine_journal(path: Path) -> Path:
    """Rename a damaged journal, so that a new one can be created. Return its new path."""
    return path.rename(path.with_name(f"journal-damaged-{secrets.token_hex(4)}.sqlite"))


@contextmanager
def _translate_errors(output_directory: Path) -> Iterator[None]:
    path = get_journal_path(output_directory)
    try:
        yield
    except sqlite3.DatabaseError as error:
        name = getattr(error, "sqlite_errorname", "")  # absent if a text column is not UTF-8
        if is_lock_error(error) and supports_locks(path.parent):
            raise OutputLockedError(
                f"another run of restorer is using {output_directory}: wait for it to end"
            ) from error
        if is_lock_error(error):
            raise UsageError(
                f"the drive of {output_directory} does not support file locks, which the journal "
                "requires: use another drive, or mount it with local locks (nolock for NFS, "
                "nobrl for SMB)"
            ) from error
        if name == "SQLITE_FULL":
            raise DiskFullError from error
        if name in ("", "SQLITE_ERROR", "SQLITE_NOTADB") or name.startswith("SQLITE_CORRUPT"):
            raise DamagedJournalError(path, str(error)[:80]) from error
        raise UsageError(f"cannot use the journal {path}: {error}") from error


@contextmanager
def hold_lock(output_directory: Path, name: Literal["run", "review", "publish"]) -> Iterator[None]:
    """Hold one of the locks of `output_directory`, which is created if necessary."""
    directory = output_directory / STATE_DIRECTORY
    directory.mkdir(parents=True, exist_ok=True)
    with _translate_errors(output_directory):
        connection = acquire_lock(directory / f"{name}.lock", _LOCK_TIMEOUT_SECONDS[name])
    with closing(connection):
        yield


@contextmanager
def begin_transaction(connection: sqlite3.Connection) -> Iterator[None]:
    """Hold the write lock for the block, which must be short: other processes wait for it."""
    connection.execute("BEGIN IMMEDIATE")
    with connection:
        yield


def _get_version(connection: sqlite3.Connection) -> int:
    return connection.execute("PRAGMA user_version").fetchone()[0]


def _migrate(connection: sqlite3.Connection, output_directory: Path, existed: bool) -> None:
    path, version = get_journal_path(output_directory), _get_version(connection)
    if version == FORMAT_VERSION:
        return
    if version > FORMAT_VERSION:
        raise UsageError(f"{path} is in the newer format {version}: upgrade restorer")
    # A run that was killed as it created the journal leaves it empty, but has written no result.
    if version < 1 and existed and os.listdir(output_directory) != [STATE_DIRECTORY]:
        raise DamagedJournalError(path, "it has no tables")
    with begin_transaction(connection):
        for statements in _MIGRATIONS[_get_version(connection) :]:
            for statement in statements:
                connection.execute(statement)
        connection.execute(f"PRAGMA user_version = {FORMAT_VERSION}")


@contextmanager
def open_database(output_directory: Path, mode: OpenMode) -> Iterator[sqlite3.Connection]:
    """Yield an autocommit connection to the journal, migrated to FORMAT_VERSION."""
    path = get_journal_path(output_directory)
    existed, is_copy = path.is_file(), mode in ("read", "dry_run")
    if mode in ("read", "review"):
        if not existed:
            raise UsageError(
                f"{output_directory} has no journal: it is not an output directory of "
                "restorer clean"
            )
        if not path.stat().st_size:
            raise DamagedJournalError(path, "its size is 0")

    def connect(location: Path | str) -> closing[sqlite3.Connection]:
        return closing(
            sqlite3.connect(
                location, timeout=_BUSY_TIMEOUT_SECONDS, isolation_level=None, factory=_Connection
            )
        )

    with (
        _translate_errors(output_directory),
        connect(":memory:" if is_copy else path) as connection,
    ):
        if not is_copy:
            connection.execute("PRAGMA fullfsync = ON")  # macOS only: flush the drive's cache
        elif existed:
            with connect(path) as original:
                # Take the read lock first, since backup() waits for it without a timeout.
                original.executescript("BEGIN; SELECT 1 FROM sqlite_master")
                original.backup(connection)
        _migrate(connection, output_directory, existed)
        yield connection
