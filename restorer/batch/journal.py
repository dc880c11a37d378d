"""The record of an output directory: which files restorer wrote there, and from what."""

import json
import os
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from stat import S_ISREG
from typing import Any, Literal, NamedTuple

import msgspec

from restorer.batch.database import (
    DamagedJournalError,
    OpenMode,
    begin_transaction,
    get_journal_path,
    open_database,
)
from restorer.batch.messages import FileResult, SourceFile
from restorer.batch.reviews import Review, ReviewStore
from restorer.discovery import STATE_DIRECTORY
from restorer.utils.filesystem import compute_sha256

_RESULT_COLUMNS = (
    "source, size, mtime_ns, stamp, weights, outcome, file_signature, directory_signature, inputs"
)
_FILE_COLUMNS = "size, mtime_ns, sha256, replaced"
_UNKNOWN_MTIME = -1  # matches no file, so the file is checksummed whenever it is examined


class ResultRow(NamedTuple):
    source_path: str
    size: int
    mtime_ns: int
    fingerprint: str
    weights_digest: str
    file_result: FileResult
    # These are None in rows that were written in format 1.
    file_signature: str | None
    directory_signature: str | None
    inputs: str | None


class FileRecord(NamedTuple):
    size: int
    mtime_ns: int
    sha256: str
    replaced_sha256: str | None  # of the earlier result, until the rename is known to be done


class OutputState(NamedTuple):
    """What is on disk under a name. A stale file is an earlier result: the rename did not occur."""

    kind: Literal["missing", "current", "stale", "modified", "untracked"]
    sha256: str | None = None


def _encode_file_result(file_result: FileResult) -> str:
    return json.dumps(msgspec.to_builtins(file_result))  # unlike msgspec, json takes any file name


class Journal:
    """Writes are queued until `commit`, so that no lock is held while files are read."""

    def __init__(self, output_directory: Path, connection: sqlite3.Connection) -> None:
        self.output_directory, self.connection = output_directory, connection
        self._pending_writes: list[tuple[str, Sequence[Any]]] = []

    def transaction(self) -> AbstractContextManager[None]:
        return begin_transaction(self.connection)

    def commit(self) -> None:
        """Execute the queued writes: in the open transaction, or else in one of their own."""
        if self._pending_writes and not self.connection.in_transaction:
            with self.transaction():
                return self.commit()
        for statement, parameters in self._pending_writes:
            self.connection.execute(statement, parameters)
        self._pending_writes.clear()

    def _create_error(self, cause: str) -> DamagedJournalError:
        return DamagedJournalError(get_journal_path(self.output_directory), cause)

    def decode_file_result(self, text: str) -> FileResult:
        try:
            return msgspec.json.decode(text, type=FileResult)
        except (ValueError, TypeError):  # json also takes NaN, and names that are not Unicode
            with self._translate_decode_errors():
                return msgspec.convert(json.loads(text), FileResult)

    @contextmanager
    def _translate_decode_errors(self) -> Iterator[None]:
        try:
            yield
        except (ValueError, TypeError) as error:
            raise self._create_error(f"invalid record: {error}") from error

    def _decode_result(self, row: Sequence[Any]) -> ResultRow:
        if not isinstance(row[0], bytes):
            raise self._create_error(f"invalid source path {row[0]!r}")
        return ResultRow._make(
            (os.fsdecode(row[0]), *row[1:5], self.decode_file_result(row[5]), *row[6:])
        )

    def _select_by_name(self, query: str, names: Sequence[str]) -> dict[str, Sequence[Any]]:
        placeholders = ",".join("?" * len(names))
        rows = self.connection.execute(f"{query} IN ({placeholders})", [*map(os.fsencode, names)])
        return {os.fsdecode(row[0]): row[1:] for row in rows.fetchall()}

    def get_results(self, targets: Sequence[str]) -> dict[str, ResultRow]:
        """Look up at most a few thousand targets in one query."""
        query = f"SELECT target, {_RESULT_COLUMNS} FROM results WHERE target"
        rows = self._select_by_name(query, targets)
        return {target: self._decode_result(row) for target, row in rows.items()}

    def get_file_records(self, names: Sequence[str]) -> dict[str, FileRecord]:
        rows = self._select_by_name(f"SELECT name, {_FILE_COLUMNS} FROM files WHERE name", names)
        return {name: FileRecord._make(row) for name, row in rows.items()}

    def get_file_record(self, name: str) -> FileRecord | None:
        return self.get_file_records([name]).get(name)

    def iterate_results(self, prefix: str = "") -> Iterator[ResultRow]:
        """Yield the results whose target starts with `prefix`, in order of target."""
        query = f"SELECT {_RESULT_COLUMNS} FROM results WHERE target >= ? ORDER BY target"
        for row in self.connection.execute(query, [os.fsencode(prefix)]):
            result = self._decode_result(row)
            if not (result.file_result.output or "").startswith(prefix):
                return
            yield result

    def iter_results(self) -> Iterator[tuple[Path, FileResult]]:
        """Yield each result with its source path."""
        return ((Path(row.source_path), row.file_result) for row in self.iterate_results())

    def get_failures(self) -> list[FileResult]:
        rows = self.connection.execute("SELECT outcome FROM failures ORDER BY name").fetchall()
        return [self.decode_file_result(text) for (text,) in rows]

    def get_review(self, target: str) -> Review:
        with self._translate_decode_errors():
            return ReviewStore(self.connection).get(target)

    def get_reviews(self) -> dict[str, Review]:
        with self._translate_decode_errors():
            return ReviewStore(self.connection).get_all()

    def list_public_files(self, prefix: str = "") -> dict[str, FileRecord]:
        """Return the files under `prefix`, named relative to it, without the internal masks."""
        rows = self.connection.execute(f"SELECT name, {_FILE_COLUMNS} FROM files ORDER BY name")
        records = ((os.fsdecode(row[0]), FileRecord._make(row[1:])) for row in rows)
        return {
            name.removeprefix(prefix): record
            for name, record in records
            if name.startswith(prefix) and not name.startswith(f"{STATE_DIRECTORY}/")
        }

    def check_integrity(self) -> None:
        """Read every page and record, and raise DamagedJournalError if one is invalid."""
        (report,) = self.connection.execute("PRAGMA integrity_check(1)").fetchone()
        if report != "ok":
            raise self._create_error(" ".join(report.split()))
        self.get_failures()
        self.get_reviews()
        for result in self.iterate_results():
            if not self.get_file_record(result.file_result.output or ""):
                raise self._create_error(f"no checksum for {result.file_result.output}")

    def get_output_state(
        self, name: str, record: FileRecord | None, verify_content: bool = False
    ) -> OutputState:
        """Compare a file with its record: by size and mtime, unless `verify_content` is true."""
        path = os.path.join(self.output_directory, name)
        try:
            stat = os.lstat(path)
        except FileNotFoundError:
            return OutputState("missing")
        if record is None or not S_ISREG(stat.st_mode):
            return OutputState("untracked")
        stat_matches = (record.size, record.mtime_ns) == (stat.st_size, stat.st_mtime_ns)
        if stat_matches and not verify_content:
            return OutputState("current", record.sha256)
        sha256 = compute_sha256(Path(path))
        if sha256 == record.sha256:
            if not stat_matches:  # copied or touched: avoid reading it in every run
                self._record_mtime(name, sha256, stat.st_mtime_ns)
            return OutputState("current", sha256)
        if (latest_record := self.get_file_record(name)) != record:  # another process replaced it
            return self.get_output_state(name, latest_record, verify_content)
        if stat_matches:
            self._record_mtime(name, record.sha256, _UNKNOWN_MTIME)
        return OutputState("stale" if sha256 == record.replaced_sha256 else "modified", sha256)

    def _record_mtime(self, name: str, sha256: str, mtime_ns: int) -> None:
        statement = "UPDATE files SET mtime_ns = ? WHERE name = ? AND sha256 = ?"
        self._pending_writes.append((statement, (mtime_ns, os.fsencode(name), sha256)))

    def record_file(self, name: str, record: FileRecord | None) -> None:
        """Store the record of a file, or delete it if `record` is None."""
        if record:
            write = "REPLACE INTO files VALUES (?, ?, ?, ?, ?)", (os.fsencode(name), *record)
            self._pending_writes.append(write)
        else:
            self._pending_writes.append(("DELETE FROM files WHERE name = ?", [os.fsencode(name)]))

    def record_result(self, target: str, result: ResultRow) -> None:
        names = (os.fsencode(target), os.fsencode(result.source_path))
        row = (*names, *result[1:5], _encode_file_result(result.file_result), *result[6:])
        statement = f"REPLACE INTO results (target, {_RESULT_COLUMNS}) VALUES ({'?,' * 9}?)"
        self._pending_writes.append((statement, row))

    def record_source(self, target: str, source: SourceFile) -> None:
        """Update the location and metadata of a source whose content is unchanged."""
        statement = (
            "UPDATE results SET source = ?, mtime_ns = ?, file_signature = ?,"
            " directory_signature = ? WHERE target = ?"
        )
        signatures = (source.file_signature, source.directory_signature)
        row = (os.fsencode(source.path), source.mtime_ns, *signatures, os.fsencode(target))
        self._pending_writes.append((statement, row))

    def record_inputs(self, target: str, inputs: str) -> None:
        """Update the paths of inputs that have moved, or that format 1 did not store."""
        statement = "UPDATE results SET inputs = ? WHERE target = ?"
        self._pending_writes.append((statement, (inputs, os.fsencode(target))))

    def record_failure(self, file_result: FileResult) -> None:
        row = (os.fsencode(file_result.source), _encode_file_result(file_result))
        self._pending_writes.append(("REPLACE INTO failures VALUES (?, ?)", row))

    def clear_failure(self, name: str) -> None:
        self._pending_writes.append(("DELETE FROM failures WHERE name = ?", [os.fsencode(name)]))


@contextmanager
def open_journal(output_directory: Path, mode: OpenMode) -> Iterator[Journal]:
    """Open the journal. In mode "run", the caller must hold the run lock."""
    with open_database(output_directory, mode) as connection:
        yield Journal(output_directory, connection)
