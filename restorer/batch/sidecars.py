"""Copying `.xmp` sidecars beside the results. They are tracked apart from their scans, so a
changed sidecar outdates no result."""

import os
import secrets
import shutil
from collections.abc import Callable, Iterable
from itertools import batched
from pathlib import Path
from typing import NamedTuple

from restorer.batch.journal import FileRecord, Journal
from restorer.batch.messages import FileResult, JobFinished, StagedFile
from restorer.batch.output_guard import OutputGuard
from restorer.batch.publishing import publish_files
from restorer.discovery import normalize_name
from restorer.errors import ScanError, convert_to_scan_error
from restorer.formats.detection import remove_image_suffix
from restorer.utils.filesystem import compute_sha256, flush_to_disk

_BATCH_SIZE = 500


class Sidecar(NamedTuple):
    source_path: str
    target: str


def get_sidecar_target(sidecar_name: str, scan_name: str, scan_target: str) -> str:
    """Name the copy of `a.xmp` after the result's stem, and that of `a.tif.xmp` after its name."""
    stem, suffix = os.path.splitext(sidecar_name)
    if normalize_name(stem) == normalize_name(scan_name):
        return scan_target + suffix
    return remove_image_suffix(scan_target) + suffix


def _stage_sidecar(
    sidecar: Sidecar,
    record: FileRecord | None,
    guard: OutputGuard,
    journal: Journal,
    directory: str,
) -> StagedFile | None:
    """Copy `sidecar` to the staging `directory`, unless its copy is current."""
    stat = os.stat(sidecar.source_path)
    state = journal.get_output_state(sidecar.target, record)
    # A copy has the mtime of its original. One that was edited stays, while the original does.
    is_preserved = state.kind == "current" or (state.kind == "modified" and not guard.overwrite)
    if (
        record
        and is_preserved
        and (record.size, record.mtime_ns) == (stat.st_size, stat.st_mtime_ns)
    ):
        return None
    sha256, target_path = (
        compute_sha256(Path(sidecar.source_path)),
        guard.output_root / sidecar.target,
    )
    if record and is_preserved and record.sha256 == sha256:
        return None
    if state.kind == "untracked" and compute_sha256(target_path) == sha256:
        return None
    guard.check_writable(sidecar.target, state)
    path = Path(shutil.copyfile(sidecar.source_path, Path(directory, secrets.token_hex(12))))
    os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    flush_to_disk(path)
    return StagedFile(sidecar.target, str(path), compute_sha256(path))


def copy_sidecars(
    sidecars: Iterable[Sidecar],
    guard: OutputGuard,
    journal: Journal,
    staging_directory: str,
    on_note: Callable[[str], None],
) -> None:
    """Publish a copy of each sidecar that has none, or an outdated one."""
    for batch in batched(dict.fromkeys(sidecars), _BATCH_SIZE):  # two scans may share one
        records = journal.get_file_records([sidecar.target for sidecar in batch])
        events = []
        for sidecar in batch:
            target = sidecar.target
            try:
                with convert_to_scan_error():
                    record = records.get(target)
                    if staged := _stage_sidecar(sidecar, record, guard, journal, staging_directory):
                        events.append(
                            JobFinished(FileResult(source=target, status="cleaned"), [staged])
                        )
            except ScanError as error:
                events.append(JobFinished.from_error(target, error))
        publish_files(events, guard, journal)
        for event in events:
            if error_text := event.file_result.error:
                on_note(f"the sidecar {event.file_result.source} was not copied: {error_text}")
