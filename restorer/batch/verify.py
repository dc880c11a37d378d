"""Checking an output directory against its journal."""

import os
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from itertools import batched
from pathlib import Path

from restorer.batch.journal import FileRecord
from restorer.errors import format_error
from restorer.utils.filesystem import compute_sha256

_THREAD_COUNT, _CHUNK_SIZE = 4, 64


def find_differences(
    output_directory: Path, records: Mapping[str, FileRecord]
) -> Iterator[tuple[str, str | None]]:
    """Yield each name with its difference from the record, or None. Every byte is read."""

    def check_file(name: str) -> tuple[str, str | None]:
        try:
            sha256 = compute_sha256(output_directory / name)
        except FileNotFoundError:
            return name, "missing"
        except OSError as error:
            return name, f"cannot be read: {format_error(error)}"
        if sha256 == records[name].sha256:
            return name, None
        if sha256 == records[name].replaced_sha256:
            return name, "outdated: it is an earlier result, which restorer clean replaces"
        return name, "changed"

    with ThreadPoolExecutor(_THREAD_COUNT) as pool:
        for names in batched(records, _CHUNK_SIZE):
            yield from pool.map(check_file, names)


def format_manifest(records: Mapping[str, FileRecord]) -> bytes:
    """Return the input of `sha256sum -c`, where a line with escapes starts with a backslash."""
    lines = []
    for name, record in records.items():
        escaped_name = name.replace("\\", "\\\\").replace("\n", "\\n").replace("\r", "\\r")
        lines.append(
            os.fsencode("\\" * (escaped_name != name) + f"{record.sha256}  {escaped_name}\n")
        )
    return b"".join(lines)
