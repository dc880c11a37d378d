"""How an output directory relates to other output directories, and to the sources."""

import os
import posixpath
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from restorer.batch.database import get_journal_path
from restorer.batch.journal import Journal, ResultRow, open_journal
from restorer.batch.reviews import NO_REVIEW, ReviewStore
from restorer.errors import UsageError
from restorer.utils.filesystem import compute_sha256, get_file_id, is_same_file


class OutputLocation(NamedTuple):
    root: Path  # the directory that has, or will have, the journal
    prefix: str  # the requested directory within `root`: "" or a path that ends with "/"


def locate_output(directory: Path, source_directory: Path | None = None) -> OutputLocation:
    """Find the journal for `directory`, a resolved path.

    An ancestor's journal is used if it has results in `directory`, or if `source_directory` is the
    corresponding subdirectory of its sources. The outermost such journal has precedence.
    """
    for root in reversed(directory.parents):
        if not os.path.isfile(get_journal_path(root)):
            continue
        prefix = f"{directory.relative_to(root).as_posix()}/"
        with open_journal(root, "read") as journal:
            if next(journal.iterate_results(prefix), None):
                return OutputLocation(root, prefix)
            first = next(journal.iterate_results(), None)
        if first and source_directory and not get_journal_path(directory).exists():
            source_root = Path(first.source_path.removesuffix(str(Path(first.file_result.source))))
            if is_same_file(source_root / prefix, source_directory):
                return OutputLocation(root, prefix)
    return OutputLocation(directory, "")


def _has_source_content(path: Path, result: ResultRow) -> bool:
    file_result = result.file_result
    with suppress(OSError):
        return (
            file_result.source_sha256 != file_result.output_sha256
            and path.stat().st_size == result.size
            and compute_sha256(path) == file_result.source_sha256
        )
    return False


def check_not_swapped(source: Path, output_directory: Path) -> None:
    """Raise if `source`, a file or directory, has results whose sources are in `output_directory`.

    Both paths are resolved. Sources that have moved are recognized by name and checksum.
    """
    if not output_directory.is_dir():
        return
    root, prefix = locate_output(source if source.is_dir() else source.parent)
    if not get_journal_path(root).is_file():
        return

    @cache
    def is_in_output(directory: str) -> bool:
        return Path(directory).resolve().is_relative_to(output_directory)

    with open_journal(root, "read") as journal:
        if source.is_dir():
            results: Iterable[ResultRow] = journal.iterate_results(prefix)
        else:
            results = journal.get_results([prefix + source.name]).values()
        for result in results:
            path, name = result.source_path, result.file_result.source
            relative_names = {name, name.removeprefix(prefix), posixpath.basename(name)}
            if (is_in_output(os.path.dirname(path)) and os.path.exists(path)) or any(
                _has_source_content(output_directory / each, result) for each in relative_names
            ):
                raise UsageError(
                    f"SCANS and OUT appear to be swapped: {output_directory} holds {name}, the "
                    f"source of a result in {source}. Nothing was written"
                )


def check_not_tracked(path: Path, journal: Journal) -> None:
    """Raise if `path`, which is about to be replaced, is a source, a result or the journal."""
    if not path.exists():
        return
    root, file_id = journal.output_directory, get_file_id(path)
    tracked_paths: Iterable[Path | str] = chain(
        [get_journal_path(root)],
        (root / name for name in journal.list_public_files()),
        (result.source_path for result in journal.iterate_results()),
    )
    for tracked_path in tracked_paths:
        with suppress(OSError):
            if get_file_id(tracked_path) == file_id:
                raise UsageError(
                    f"{path} is a source, a result or the journal: choose another name"
                )


def import_nested_journals(journal: Journal, directory_names: set[str]) -> None:
    """Copy the records of subdirectories that were cleaned as output directories of their own."""
    parents = {parent for name in directory_names for parent in (Path(name), *Path(name).parents)}
    for directory in sorted(parents - {Path()}):
        if not os.path.isfile(get_journal_path(journal.output_directory / directory)):
            continue
        prefix = f"{directory.as_posix()}/"
        with open_journal(journal.output_directory / directory, "read") as nested:
            for result in nested.iterate_results():
                file_result, name = result.file_result, result.file_result.output or ""
                if journal.get_file_record(prefix + name):
                    continue
                for file_name in filter(None, [name, *file_result.masks]):
                    journal.record_file(prefix + file_name, nested.get_file_record(file_name))
                file_result.source, file_result.output = prefix + file_result.source, prefix + name
                file_result.masks = [mask and prefix + mask for mask in file_result.masks]
                journal.record_result(prefix + name, result)
                if (review := nested.get_review(name)) is not NO_REVIEW:
                    ReviewStore(journal.connection).save(prefix + name, review)
        journal.commit()
