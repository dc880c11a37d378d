"""Atomic writes, file identity and checksums."""

import hashlib
import os
import secrets
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from restorer.errors import UsageError

FileId = tuple[int, int] | str
_REPLACE_TIMEOUT_SECONDS = 2


def get_file_id(path: Path | str, stat: os.stat_result | None = None) -> FileId:
    """Return a value that is equal for all paths to one file, even where `st_ino` is always 0."""
    stat = stat or os.stat(path)
    return (stat.st_dev, stat.st_ino) if stat.st_ino else os.path.normcase(os.path.realpath(path))


def is_same_file(first: Path | str, second: Path | str) -> bool:
    """Return False if either path does not exist."""
    with suppress(OSError):
        return get_file_id(first) == get_file_id(second)
    return False


def flush_to_disk(path: Path) -> None:
    with path.open("rb+") as file:
        if sys.platform == "darwin":  # its fsync leaves the data in the drive's cache
            import fcntl

            with suppress(OSError):  # network drives support only fsync
                fcntl.fcntl(file, fcntl.F_FULLFSYNC)
                return
        os.fsync(file.fileno())


def replace_file(source: Path | str, target: Path | str) -> None:
    """Rename `source` over `target`, retrying on Windows while a reader has either open."""
    deadline = time.monotonic() + _REPLACE_TIMEOUT_SECONDS
    while True:
        try:
            return os.replace(source, target)
        except PermissionError as error:
            if sys.platform != "win32":
                raise
            if time.monotonic() > deadline:
                message = (
                    f"cannot replace {os.path.basename(target)}, which is open in another program "
                    "or read-only: close it, and run the same command again"
                )
                raise PermissionError(error.errno, message, str(target)) from error
            time.sleep(0.1)


def compute_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path, which replaces `path` if the block raises no exception."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".restorer-{secrets.token_hex(8)}{path.suffix}")
    try:
        yield temporary_path
        flush_to_disk(temporary_path)
        replace_file(temporary_path, path)
    finally:
        temporary_path.unlink(missing_ok=True)


def check_output_path(path: Path, overwrite: bool, sources: Iterable[Path] = ()) -> None:
    """Raise UsageError if writing `path` would replace a source, or a file without `overwrite`."""
    if not os.path.lexists(path):
        return
    if any(is_same_file(path, source) for source in sources):
        raise UsageError(f"{path} is a source, and sources are never written to")
    if path.is_dir():
        raise UsageError(f"{path} is a directory: name a file")
    if not overwrite:
        raise UsageError(f"{path} exists: pass --overwrite to replace it, or choose another name")
