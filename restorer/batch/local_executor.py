"""Workers on this machine, in processes of their own, so that a crash costs only a retry.

Each device has one worker. Small scans spend much of their time in Python, which holds one
process's interpreter lock, so a long run of them on a CPU adds single-core auxiliary workers.
"""

import math
import pickle
import threading
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue

from msgspec.structs import replace

from restorer.batch.messages import Event, Job, JobFinished, WorkerConfig, WorkerLost, WorkerStarted
from restorer.batch.worker_launch import Process, kill_worker, spawn_worker
from restorer.errors import EngineError

_MAX_SMALL_PIXEL_COUNT = 500_000
_SMALL_SCANS_PER_AUXILIARY = 60  # they take about twice as long as starting a worker
_MAX_AUXILIARY_COUNT = 7
_CORES_PER_WORKER = 1.5  # what a worker uses on small scans


class _WorkerProcess:
    def __init__(
        self, process: Process, config: WorkerConfig, device: int, on_event: Callable[[Event], None]
    ) -> None:
        self.started_event: WorkerStarted | None = None
        self.pending_names: set[str] = set()
        self.is_alive, self._lock = True, threading.Lock()
        self._process, self._on_event = process, on_event
        self._send_message((config, device))
        self._reader_thread = threading.Thread(target=self._read_events, daemon=True)
        self._reader_thread.start()

    def _send_message(self, message: object) -> None:
        assert self._process.stdin
        with suppress(OSError):  # the reader thread reports that the process has exited
            self._process.stdin.write(pickle.dumps(message))
            self._process.stdin.flush()

    def submit(self, job: Job) -> bool:
        with self._lock:
            if not (
                self.is_alive
                and self.started_event
                and len(self.pending_names) < self.started_event.capacity
            ):
                return False
            self.pending_names.add(job.source.name)
        self._send_message(job)
        return True

    def _read_events(self) -> None:
        assert self._process.stdout
        with suppress(EOFError, pickle.UnpicklingError):
            while event := pickle.load(self._process.stdout):
                if isinstance(event, WorkerStarted):
                    self.started_event = event
                elif isinstance(event, JobFinished):
                    self.pending_names.discard(event.file_result.source)
                self._report_event(event)
        cause = f"exit status {self._process.wait()}"
        with self._lock:
            self.is_alive = False
        startup_error = EngineError(
            f"the worker exited during startup ({cause}): run restorer doctor"
        )
        self._report_event(
            WorkerLost(sorted(self.pending_names), cause) if self.started_event else startup_error
        )

    def _report_event(self, event: Event) -> None:
        self._on_event(event)

    def close(self) -> None:
        self._process.kill()
        self._reader_thread.join()
        kill_worker(self._process)


class _AuxiliaryProcess(_WorkerProcess):
    """The run does not depend on this worker, so its start, or failure to start, is silent."""

    def _report_event(self, event: Event) -> None:
        if self.started_event and event is not self.started_event:
            self._on_event(event)


class LocalExecutor:
    def __init__(self, config: WorkerConfig, first_process: Process | None = None) -> None:
        self.events = SimpleQueue[Event]()
        self._config = config
        self._source_sizes: dict[str, int] = {}  # of the pending jobs, in bytes
        self._small_scan_count = self._max_small_source_size = 0
        self._auxiliaries: list[_WorkerProcess] = []
        self._processes = [self._start_process(0, first_process)]

    def submit(self, job: Job) -> bool:
        for device, process in enumerate(self._processes):
            if not process.is_alive:
                process.close()
                self._processes[device] = self._start_process(device)
        # Its dimensions are unknown until a worker opens it.
        is_small = job.source.size <= self._max_small_source_size
        processes = self._processes + self._auxiliaries * is_small
        self._source_sizes[job.source.name] = job.source.size
        processes_by_load = sorted(processes, key=lambda process: len(process.pending_names))
        if any(process.submit(job) for process in processes_by_load):
            return True
        # Further workers start once the first is at capacity, and so has cached its engine.
        if first_event := self._processes[0].started_event:
            self._processes += map(
                self._start_process, range(len(self._processes), first_event.device_count)
            )
            if is_small:
                self._add_auxiliary(first_event.engine_core_count)
        return False

    def _start_process(self, device: int, process: Process | None = None) -> _WorkerProcess:
        process = process or spawn_worker(self._config.verbose)
        return _WorkerProcess(process, self._config, device, self._handle_event)

    def _add_auxiliary(self, core_count: int) -> None:
        max_count = min(
            math.ceil(core_count / _CORES_PER_WORKER) - 1,
            self._small_scan_count // _SMALL_SCANS_PER_AUXILIARY,
            _MAX_AUXILIARY_COUNT,
        )
        if len(self._auxiliaries) < max_count:
            settings = replace(self._config.settings, engine="cpu", jobs=1)
            config = replace(self._config, settings=settings)
            process = spawn_worker(config.verbose)
            self._auxiliaries.append(_AuxiliaryProcess(process, config, 0, self._handle_event))

    def _handle_event(self, event: Event) -> None:
        if isinstance(event, JobFinished):
            source_size = self._source_sizes.pop(event.file_result.source)
            pages = event.file_result.pages
            if 0 < sum(page.height * page.width for page in pages) <= _MAX_SMALL_PIXEL_COUNT:
                self._small_scan_count += 1
                self._max_small_source_size = max(self._max_small_source_size, source_size)
        self.events.put(event)

    def close(self) -> None:
        for process in self._processes + self._auxiliaries:
            process.close()
