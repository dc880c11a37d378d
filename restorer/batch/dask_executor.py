"""Workers on a Dask cluster that shares the directories. They run what a local worker runs."""

import logging
import os
import platform
import sqlite3
import threading
import warnings
from contextlib import suppress
from functools import cache, partial
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any, NamedTuple

from restorer.batch.locks import acquire_lock
from restorer.batch.messages import Event, Job, JobFinished, WorkerConfig, WorkerLost, WorkerStarted
from restorer.errors import EngineError, RestorerError, UsageError, format_error
from restorer.utils.system import get_cache_directory

if TYPE_CHECKING:
    from restorer.batch.worker import Worker

_MAX_SLOT_COUNT = 240
_worker_lock = threading.Lock()
# In a Dask worker: the Worker of its most recent run.
_worker_cache: list[tuple[WorkerConfig, "Worker"]] = []


class DeviceSlot(NamedTuple):
    device: int
    lock: sqlite3.Connection | None


def acquire_device_slot() -> DeviceSlot:
    """Lock the lowest index that no other worker on this host has. Engines map it to a GPU."""
    directory = get_cache_directory("slots")
    with suppress(OSError):
        directory.mkdir(parents=True, exist_ok=True)
    for index in range(_MAX_SLOT_COUNT):
        with suppress(sqlite3.Error):  # the cache directory may be shared by several hosts
            return DeviceSlot(index, acquire_lock(directory / f"{platform.node()}-{index}.lock", 0))
    return DeviceSlot(os.getpid() % _MAX_SLOT_COUNT, None)


_get_device_slot = cache(acquire_device_slot)  # held until the process exits


def run_remote_job(config: WorkerConfig, job: Job) -> tuple[WorkerStarted, JobFinished]:
    from restorer.batch.worker import Worker

    for directory in (os.path.dirname(job.source.path), config.staging_directory):
        if not os.path.isdir(directory):
            raise UsageError(
                f"a cluster worker cannot access {directory}: all must share the same paths"
            )
    with _worker_lock:
        if not _worker_cache or _worker_cache[0][0] != config:
            _worker_cache[:] = [(config, Worker(config, _get_device_slot().device))]
        worker = _worker_cache[0][1]
    return worker.started_event, worker.clean(job, lambda progress: None)


class DaskExecutor:
    def __init__(self, address: str, config: WorkerConfig) -> None:
        try:
            import distributed
        except ImportError as error:
            raise UsageError(
                "--cluster needs the cluster extra: pipx inject restorer 'dask[distributed]'"
            ) from error
        # Dask and Tornado log errors that they recover from, and set the level of each logger.
        logging.disable(logging.ERROR)
        try:
            with warnings.catch_warnings(action="ignore"):
                self._client: Any = distributed.Client(address, timeout=15, set_as_default=False)
        except (OSError, ValueError) as error:
            raise EngineError(
                f"cannot connect to a Dask scheduler at {address}: {format_error(error)}"
            ) from error
        self._killed_worker_error = distributed.KilledWorker
        self.events = SimpleQueue[Event]()
        self._config, self._pending_futures, self._capacity = config, dict[str, Any](), 0
        if not self._client.nthreads():
            self.events.put(
                WorkerStarted(f"the cluster at {address}", ["waiting for it to have workers"], 1, 0)
            )

    def submit(self, job: Job) -> bool:
        if len(self._pending_futures) >= self._capacity:  # the worker count varies
            self._capacity = max(3 * sum(self._client.nthreads().values()), 16)
        if len(self._pending_futures) >= self._capacity:
            return False
        future = self._client.submit(run_remote_job, self._config, job, pure=False)
        self._pending_futures[job.source.name] = future
        future.add_done_callback(partial(self._collect_result, job.source.name))
        return True

    def _collect_result(self, name: str, future: Any) -> None:
        try:
            events: tuple[Event, ...] = future.result()
        except self._killed_worker_error:
            events = (WorkerLost([name], "several cluster workers exited while processing it"),)
        except RestorerError as error:
            events = (error,)
        except BaseException as error:
            events = (EngineError(f"the cluster failed: {format_error(error)}"),)
        self._pending_futures.pop(name).release()
        for event in events:
            self.events.put(event)

    def close(self) -> None:
        self._client.close()
