"""Running jobs on an executor, and publishing each result through the journal."""

import shutil
import time
from collections import deque
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Protocol

from restorer.batch.dask_executor import DaskExecutor
from restorer.batch.database import DamagedJournalError, hold_lock, quarantine_journal
from restorer.batch.journal import Journal, open_journal
from restorer.batch.local_executor import LocalExecutor
from restorer.batch.messages import (
    Event,
    FileResult,
    Job,
    JobFinished,
    JobProgress,
    WorkerConfig,
    WorkerLost,
    WorkerStarted,
)
from restorer.batch.planner import Plan
from restorer.batch.publishing import publish_results
from restorer.batch.sidecars import Sidecar, copy_sidecars
from restorer.batch.worker_launch import Process
from restorer.errors import RestorerError, ScanError

_PUBLISH_INTERVAL_SECONDS = 0.2  # small files share the two journal commits of one group
_EVENT_TIMEOUT_SECONDS = 0.5  # on Windows, Ctrl-C cannot interrupt a wait without a timeout


class Executor(Protocol):
    events: SimpleQueue[Event]

    def submit(self, job: Job) -> bool:
        """Return False, without taking `job`, if the workers are at capacity."""

    def close(self) -> None: ...


class Listener:
    """Receives the events of a run. This base class ignores them."""

    def on_planned(self, jobs: list[Job]) -> None: ...
    def on_worker_started(self, event: WorkerStarted) -> None: ...
    def on_progress(self, event: JobProgress) -> None: ...
    def on_file_done(self, file_result: FileResult) -> None: ...
    def on_note(self, message: str) -> None: ...
    def on_traceback(self, text: str) -> None: ...
    def on_idle(self) -> None: ...


class Scheduler:
    """Starts its executor for the first job, and keeps it until `close`."""

    def __init__(
        self,
        config: WorkerConfig,
        cluster: str | None,
        listener: Listener,
        worker_process: Process | None = None,
    ) -> None:
        self._config, self._cluster, self._listener = config, cluster, listener
        self._worker_process = worker_process
        self._executor: Executor | None = None

    def start(self) -> Executor:
        if self._executor is None:
            if self._cluster:
                self._executor = DaskExecutor(self._cluster, self._config)
            else:
                self._executor = LocalExecutor(self._config, self._worker_process)
        return self._executor

    def close(self) -> None:
        if self._executor:
            self._executor.close()

    def check_idle_executor(self) -> None:
        """Report the events of workers without jobs: that they started, or could not."""
        events = self.start().events
        while not events.empty():
            if isinstance(event := events.get(), WorkerStarted):
                self._listener.on_worker_started(event)
            elif isinstance(event, RestorerError):
                raise event

    def execute_jobs(self, jobs: list[Job]) -> Iterator[list[tuple[Job, JobFinished]]]:
        """Yield finished jobs in groups. Those of a dead worker are retried one at a time."""
        executor, listener = self.start(), self._listener
        listener.on_planned(jobs)
        waiting, retry_queue, in_flight = deque(jobs), deque[Job](), dict[str, Job]()
        isolated_job: Job | None = None
        finished: list[tuple[Job, JobFinished]] = []
        publish_time = 0.0
        while waiting or retry_queue or in_flight:
            if not in_flight:
                isolated_job = None
                if retry_queue and executor.submit(retry_queue[0]):
                    isolated_job = retry_queue.popleft()
                    in_flight[isolated_job.source.name] = isolated_job
            while waiting and not (retry_queue or isolated_job) and executor.submit(waiting[0]):
                job = waiting.popleft()
                in_flight[job.source.name] = job
            fatal_error = None
            for event in _drain_events(executor.events):
                if isinstance(event, WorkerStarted):
                    listener.on_worker_started(event)
                elif isinstance(event, JobProgress):
                    listener.on_progress(event)
                elif isinstance(event, JobFinished):
                    finished.append((in_flight.pop(event.file_result.source), event))
                elif isinstance(event, WorkerLost):
                    for job in map(in_flight.pop, event.names):
                        if job is isolated_job:
                            error = ScanError(f"it crashed its worker twice ({event.cause})")
                            finished.append((job, JobFinished.from_error(job.source.name, error)))
                        else:
                            retry_queue.append(job)
                else:
                    fatal_error = fatal_error or event
            is_last = fatal_error or not (waiting or retry_queue or in_flight)
            if finished and (is_last or time.monotonic() >= publish_time):
                yield finished
                finished, publish_time = [], time.monotonic() + _PUBLISH_INTERVAL_SECONDS
            if fatal_error:
                raise fatal_error

    def process_plan(
        self, plan: Plan, journal: Journal, recreated_names: Collection[str] = ()
    ) -> None:
        """Select, execute and publish the jobs for the files that `plan` has discovered."""
        listener, pending_sidecars = self._listener, list[Sidecar]()

        def on_file_done(file_result: FileResult) -> None:
            if file_result.status == "failed":
                journal.record_failure(file_result)
            else:
                pending_sidecars.extend(plan.sidecars.get(file_result.source, ()))
            listener.on_file_done(file_result)

        def commit() -> None:
            directory = self._config.staging_directory
            copy_sidecars(pending_sidecars, plan.guard, journal, directory, listener.on_note)
            pending_sidecars.clear()
            journal.commit()

        for failure in journal.get_failures():
            if plan.covers(failure.source):  # it is about to be retried, or has been deleted
                journal.clear_failure(failure.source)
        plan.select_jobs(journal, on_file_done, listener.on_note, recreated_names)
        commit()
        for finished in self.execute_jobs(plan.jobs) if plan.jobs else ():
            publish_results(finished, plan.guard, journal)
            for _, event in finished:
                on_file_done(event.file_result)
                if event.traceback_text and self._config.verbose:
                    listener.on_traceback(event.traceback_text)
            commit()


def _drain_events(events: SimpleQueue[Event]) -> Iterator[Event]:
    with suppress(Empty):
        yield events.get(timeout=_EVENT_TIMEOUT_SECONDS)
        while True:
            yield events.get_nowait()


@contextmanager
def create_staging_directory(path: Path) -> Iterator[None]:
    shutil.rmtree(path, ignore_errors=True)  # the files of a killed run
    path.mkdir(exist_ok=True)
    try:
        yield
    finally:
        shutil.rmtree(path, ignore_errors=True)


def _quarantine_journal_if_damaged(output_root: Path, listener: Listener) -> None:
    try:
        with open_journal(output_root, "run") as journal:
            journal.check_integrity()
        return
    except DamagedJournalError as error:
        path = error.path
    # After the except block, whose traceback holds cursors that keep the file open on Windows.
    listener.on_note(f"the journal was damaged, and is now {quarantine_journal(path)}")


@contextmanager
def open_run(plan: Plan, listener: Listener) -> Iterator[Journal]:
    """Take the run lock of the output directory, and yield its journal."""
    staging_directory = Path(plan.worker_config.staging_directory)
    with hold_lock(plan.output_root, "run"), create_staging_directory(staging_directory):
        if plan.request.overwrite:
            _quarantine_journal_if_damaged(plan.output_root, listener)
        with open_journal(plan.output_root, "run") as journal:
            yield journal


def run_plan(
    plan: Plan, cluster: str | None, listener: Listener, worker_process: Process | None
) -> None:
    scheduler = Scheduler(plan.worker_config, cluster, listener, worker_process)
    with open_run(plan, listener) as journal, closing(scheduler):
        scheduler.process_plan(plan, journal)
