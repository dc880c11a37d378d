"""Locks between processes and threads, which the operating system releases when a holder dies.

Each is an empty SQLite file, so it works wherever the journal's own locks do.
"""

import secrets
import sqlite3
from pathlib import Path


def is_lock_error(error: sqlite3.Error) -> bool:
    name = getattr(error, "sqlite_errorname", "")
    return name.startswith(("SQLITE_BUSY", "SQLITE_LOCKED")) or name.endswith("LOCK")


def acquire_lock(path: Path, timeout_seconds: float) -> sqlite3.Connection:
    """Lock `path` until the returned connection closes. Raise sqlite3.Error on a timeout."""
    connection = sqlite3.connect(
        path, timeout=timeout_seconds, isolation_level=None, check_same_thread=False
    )
    try:
        connection.execute("PRAGMA journal_mode = OFF")
        connection.execute("BEGIN EXCLUSIVE")
    except sqlite3.Error:
        connection.close()
        raise
    return connection


def supports_locks(directory: Path) -> bool:
    """SQLite reports a missing lock service as "busy", so try a file that nobody else has."""
    path = directory / f"lock-probe-{secrets.token_hex(4)}"
    try:
        acquire_lock(path, 0).close()
    except sqlite3.Error as error:
        return not is_lock_error(error)
    finally:
        if path.exists():
            path.unlink()
    return True
