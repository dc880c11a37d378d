"""Finding new and changed files by polling, since network drives send no events.

Each poll compares the mtimes of the directories, which reveals new files at once. A continuous
sweep within a time budget finds the rest: edits in place, and drives that do not update mtimes.
"""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from stat import S_ISDIR

from restorer.discovery import STATE_DIRECTORY, get_group_key, is_system_directory
from restorer.utils.filesystem import FileId, get_file_id

SETTLE_SECONDS = 2.0  # for which a file's size and mtime must be constant
_SWEEP_DUTY_CYCLE = 0.004
_MTIME_RESOLUTION_SECONDS = 2.5  # FAT's is 2
_RECENT_FILE_SECONDS = 3600
_Signature = tuple[int, int]  # size and mtime


@dataclass(slots=True)
class _Directory:
    ancestor_ids: frozenset[FileId]  # with its own, to detect links that form a cycle
    mtime_ns: int | None = None
    recheck_time: float | None = None  # a change may have followed within the mtime's resolution
    names: set[str] = field(default_factory=set)


def _is_open_for_writing(path: str) -> bool:
    """Ask Windows, which also knows of writers on other machines. Elsewhere, return False."""
    if sys.platform == "win32":
        import _winapi

        file_share_read, sharing_violation = 1, 32
        try:
            _winapi.CloseHandle(
                _winapi.CreateFile(
                    path, _winapi.GENERIC_READ, file_share_read, 0, _winapi.OPEN_EXISTING, 0, 0
                )
            )
        except OSError as error:
            return error.winerror == sharing_violation
    return False


class DirectoryPoller:
    """Reports each file under `root` when it has settled, and again after each change."""

    def __init__(self, root: Path, output_directory: Path) -> None:
        self._root = str(root)
        closed_ids = frozenset(map(get_file_id, (root, output_directory)))
        self._directories = {"": _Directory(closed_ids)}  # by prefix: "" or "box/"
        self._signatures: dict[str, _Signature] = {}
        self._settle_times: dict[str, float] = {}  # of the files that are yet to be reported
        self._sweep: Iterator[None] = iter(())
        self._sweep_time = time.monotonic()
        self.deleted_names: set[str] = set()  # which were absent at some time, and may be back

    def poll(self) -> set[str]:
        """Return the names that are ready. A scan and its companion files are ready together."""
        now = time.monotonic()
        for prefix in list(self._directories):
            self._check_directory(prefix, now)
        self._advance_sweep(now)
        for name in list(self._settle_times):
            self._check_file(name)
        ready_names = {
            name
            for name, settle_time in self._settle_times.items()
            if settle_time <= now and not self._has_writer(name)
        }
        if ready_names and (unsettled_names := self._settle_times.keys() - ready_names):
            unsettled_groups = set(map(get_group_key, unsettled_names))
            ready_names = {
                each for each in ready_names if get_group_key(each) not in unsettled_groups
            }
        for name in ready_names:
            del self._settle_times[name]
        return ready_names

    def get_signature(self, name: str) -> _Signature | None:
        return self._signatures.get(name)

    def has_unsettled_files(self) -> bool:
        return bool(self._settle_times)

    def postpone(self, name: str, delay_seconds: float) -> None:
        """Report `name` again after `delay_seconds`, or sooner if it changes and settles."""
        self._settle_times[name] = time.monotonic() + delay_seconds

    def _has_writer(self, name: str) -> bool:
        if sys.platform != "win32":
            return False
        path = os.path.join(self._root, name)
        with suppress(OSError):  # a copy has its original's mtime, but a new creation time
            stat = os.stat(path)
            age_seconds = time.time() - max(stat.st_mtime, stat.st_birthtime)
            return age_seconds < _RECENT_FILE_SECONDS and _is_open_for_writing(path)
        return False

    def _check_directory(self, prefix: str, now: float) -> None:
        if (directory := self._directories.get(prefix)) is None:
            return
        try:
            mtime_ns = os.stat(os.path.join(self._root, prefix)).st_mtime_ns
        except OSError:  # deleted, which its parent's listing shows, or offline for now
            return
        if mtime_ns != directory.mtime_ns:
            directory.mtime_ns, directory.recheck_time = mtime_ns, now + _MTIME_RESOLUTION_SECONDS
        elif directory.recheck_time is not None and now >= directory.recheck_time:
            directory.recheck_time = None
        else:
            return
        self._list_directory(prefix, directory)

    def _list_directory(self, prefix: str, directory: _Directory) -> None:
        try:
            names = set(os.listdir(os.path.join(self._root, prefix)))
        except OSError:
            return
        if prefix and STATE_DIRECTORY in names:  # the results of another run
            names = set()
        old_names, directory.names = directory.names, names
        for name in old_names - names:
            self._forget(prefix + name)
        for name in names - old_names:
            self._check_entry(prefix, name, directory)

    def _check_entry(self, prefix: str, name: str, parent: _Directory) -> None:
        if name.startswith(".") or is_system_directory(name):
            return
        stat, child_prefix = self._check_file(prefix + name), f"{prefix}{name}/"
        if stat and S_ISDIR(stat.st_mode) and child_prefix not in self._directories:
            directory_id = get_file_id(os.path.join(self._root, child_prefix), stat)
            if directory_id not in parent.ancestor_ids:
                self._directories[child_prefix] = _Directory(parent.ancestor_ids | {directory_id})
                self._check_directory(child_prefix, time.monotonic())

    def _check_file(self, name: str) -> os.stat_result | None:
        """Restart the settle time of a file that has changed."""
        path = f"{self._root}/{name}"
        try:
            stat = os.stat(path)
        except OSError:
            if not os.path.islink(path):
                self._signatures.pop(name, None)
                self._settle_times.pop(name, None)
                return None
            stat = os.lstat(path)  # a dangling link is reported like a file
        signature = (stat.st_size, stat.st_mtime_ns)
        if not S_ISDIR(stat.st_mode) and self._signatures.get(name) != signature:
            self._signatures[name] = signature
            self.postpone(name, SETTLE_SECONDS)
        return stat

    def _forget(self, name: str) -> None:
        self._signatures.pop(name, None)
        self._settle_times.pop(name, None)
        self.deleted_names.add(name)
        if directory := self._directories.pop(f"{name}/", None):
            for child_name in directory.names:
                self._forget(f"{name}/{child_name}")

    def _iterate_sweep(self) -> Iterator[None]:
        for prefix, directory in list(self._directories.items()):
            if prefix in self._directories:
                self._list_directory(prefix, directory)
                yield
                for name in directory.names:  # a new listing replaces this set, and never edits it
                    self._check_entry(prefix, name, directory)
                    yield

    def _advance_sweep(self, now: float) -> None:
        """Sweep for a fixed fraction of the elapsed time. An overrun delays the next step."""
        budget_seconds = min(now - self._sweep_time, 5) * _SWEEP_DUTY_CYCLE
        if budget_seconds <= 0:
            return
        start_time = time.perf_counter()
        for _ in self._sweep:
            if time.perf_counter() - start_time > budget_seconds:
                break
        else:
            self._sweep = self._iterate_sweep()
        overrun_seconds = time.perf_counter() - start_time - budget_seconds
        self._sweep_time = now + max(overrun_seconds, 0) / _SWEEP_DUTY_CYCLE
