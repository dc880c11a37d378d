"""Cleaning the scans of a directory as they arrive."""

import os
import time
from collections import deque
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from typing import NoReturn

from restorer.batch.directory_poller import DirectoryPoller
from restorer.batch.journal import Journal
from restorer.batch.messages import FileResult
from restorer.batch.planner import Plan
from restorer.batch.scheduler import Listener, Scheduler, open_run
from restorer.discovery import get_group_key
from restorer.errors import ModelError, UsageError

POLL_INTERVAL_SECONDS = 0.5
RETRY_DELAY_SECONDS = 10.0
_MAX_POLL_DUTY_CYCLE = 0.01  # many directories, or a slow drive, lengthen the interval
_MAX_POLL_INTERVAL_SECONDS = 30


class _RetryingListener(Listener):
    """Reports a failure only on the second attempt, since the scanner may have paused."""

    def __init__(self, listener: Listener, poller: DirectoryPoller, prefix: str) -> None:
        self._listener, self._poller, self._prefix = listener, poller, prefix
        self._failed_signatures: dict[str, object] = {}
        for name in ("on_planned", "on_worker_started", "on_progress", "on_note", "on_traceback"):
            setattr(self, name, getattr(listener, name))

    def on_file_done(self, file_result: FileResult) -> None:
        name = file_result.source.removeprefix(self._prefix)
        signature, failed_signature = (
            self._poller.get_signature(name),
            self._failed_signatures.pop(name, None),
        )
        if file_result.status in ("failed", "skipped") and signature not in (
            None,
            failed_signature,
        ):
            self._failed_signatures[name] = signature
            self._poller.postpone(name, RETRY_DELAY_SECONDS)
        else:
            self._listener.on_file_done(file_result)


def _get_mtime(path: Path | None) -> int | None:
    with suppress(OSError):
        return os.stat(path).st_mtime_ns if path else None
    return None


def _watch_until(
    is_outdated: Callable[[], bool],
    plan: Plan,
    journal: Journal,
    cluster: str | None,
    listener: Listener,
) -> None:
    poller = DirectoryPoller(plan.finder.root, plan.request.output_directory)
    retrying_listener = _RetryingListener(listener, poller, plan.prefix)
    is_first_batch = True
    poll_durations = deque([0.0], maxlen=3)  # their minimum ignores one long directory listing
    with closing(Scheduler(plan.worker_config, cluster, retrying_listener)) as scheduler:
        scheduler.start()
        while not is_outdated():
            start_time = time.perf_counter()
            if names := poller.poll():
                plan.discover_files(set(map(get_group_key, names)))
                for note in plan.list_notes() if is_first_batch else ():
                    listener.on_note(note)
                scheduler.process_plan(plan, journal, poller.deleted_names)
                listener.on_idle()
                is_first_batch = False
            else:
                scheduler.check_idle_executor()
                if not poller.has_unsettled_files():
                    poll_durations.append(time.perf_counter() - start_time)
            interval_seconds = max(
                min(poll_durations) / _MAX_POLL_DUTY_CYCLE, POLL_INTERVAL_SECONDS
            )
            time.sleep(min(interval_seconds, _MAX_POLL_INTERVAL_SECONDS))


def watch_directory(
    plan: Plan,
    create_plan: Callable[[], Plan],
    cluster: str | None,
    listener: Listener,
) -> NoReturn:
    """Process `plan` until interrupted. `create_plan` replaces it if its configuration changes."""
    if not plan.request.source.is_dir():
        raise UsageError(f"--watch needs a directory, and {plan.request.source} is a file")
    plan.discover_files(set())  # validates the mask directories
    config_path = plan.request.config.path
    config_mtime = _get_mtime(config_path)

    def reload_config() -> bool:
        nonlocal plan, config_mtime
        if (mtime := _get_mtime(config_path)) == config_mtime:
            return False
        time.sleep(POLL_INTERVAL_SECONDS)  # an editor may have truncated it a moment ago
        if _get_mtime(config_path) != mtime:
            return False
        config_mtime = mtime
        try:
            plan = create_plan()
        except (UsageError, ModelError) as error:
            listener.on_note(f"the previous settings stay in force: {error}")
            return False
        listener.on_note(f"{config_path} has changed: checking every scan")
        return True

    with open_run(plan, listener) as journal:
        listener.on_note(f"watching {plan.request.source}; press Ctrl-C to stop")
        while True:
            _watch_until(reload_config, plan, journal, cluster, listener)
