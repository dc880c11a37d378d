"""Auxiliary workers, as real processes."""

import os
from contextlib import closing

import psutil
import pytest
from helpers import wait_until, write_scan

from restorer.batch import local_executor
from restorer.batch.planner import Plan, Request
from restorer.batch.scheduler import Listener, Scheduler, open_run
from restorer.settings import Settings


class RecordingListener(Listener):
    def __init__(self):
        self.started_events = []

    def on_worker_started(self, event):
        self.started_events.append(event)


@pytest.fixture
def run_small_scans(tmp_path, monkeypatch):
    """Yields a function that cleans 30 scans and returns their checksums, and its executor."""
    monkeypatch.setattr(local_executor, "_SMALL_SCANS_PER_AUXILIARY", 1)
    for seed in range(30):
        write_scan(tmp_path / f"scans/{seed}.tif", seed, (64, 64))
    settings, listener = Settings(model="fast", engine="cpu", jobs=2), RecordingListener()
    plan = Plan(
        Request(source=tmp_path / "scans", output_directory=tmp_path / "out", settings=settings)
    )
    plan.discover_files()
    with (
        open_run(plan, listener) as journal,
        closing(Scheduler(plan.worker_config, None, listener)) as scheduler,
    ):
        plan.select_jobs(journal, print, print)

        def run_jobs():
            results = (
                event.file_result
                for finished in scheduler.execute_jobs(plan.jobs)
                for _, event in finished
            )
            return {each.source: each.output_sha256 for each in results}

        yield run_jobs, scheduler.start()
    assert len(listener.started_events) == 1
    assert not [each for each in psutil.Process().children() if "-P" in each.cmdline()]


def test_auxiliary_worker_gives_same_results_and_may_die(run_small_scans):
    run_jobs, executor = run_small_scans
    expected = run_jobs()
    assert len(expected) == 30 and all(expected.values())
    (auxiliary,) = executor._auxiliaries
    wait_until(lambda: auxiliary.started_event)
    submitted_jobs, submit = [], auxiliary.submit

    def record_job(job):
        submitted_jobs.append(job)
        return submit(job)

    auxiliary.submit = record_job
    assert run_jobs() == expected
    assert len(submitted_jobs) >= auxiliary.started_event.capacity

    def submit_and_kill(job):
        is_submitted = submit(job)
        auxiliary._process.kill()
        return is_submitted

    auxiliary.submit = submit_and_kill
    assert run_jobs() == expected


def test_run_continues_if_auxiliary_worker_cannot_start(run_small_scans, tmp_path, monkeypatch):
    run_jobs, executor = run_small_scans
    (tmp_path / "sitecustomize.py").write_text("import os\nos._exit(3)\n")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    expected = run_jobs()
    (auxiliary,) = executor._auxiliaries
    wait_until(lambda: not auxiliary.is_alive)
    assert all(expected.values()) and run_jobs() == expected
