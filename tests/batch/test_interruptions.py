"""Real runs that are killed, run out of disk space, or use a real cluster."""

import os
import shutil
import signal
import subprocess
import sys
from contextlib import suppress

import psutil
import pytest
from distributed import Client
from helpers import (
    COMMAND,
    read_directory_contents,
    requires_posix,
    run_clean,
    run_cli,
    start_cli,
    wait_until,
    write_scan,
)

from restorer.batch import dask_executor

FAST_OPTIONS = ["--model", "fast"]


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    """Scans, and the results of an uninterrupted run."""
    directory = tmp_path_factory.mktemp("archive")
    for seed in range(30):
        write_scan(directory / f"scans/{seed:02}.tif", seed, (900, 360))
    run_clean(directory / "scans", directory / "out", *FAST_OPTIONS)
    return directory / "scans", read_directory_contents(directory / "out")


def assert_finished(output_directory, expected):
    assert read_directory_contents(output_directory) == expected
    state_names = sorted(os.listdir(output_directory / ".restorer"))
    assert state_names == ["journal.sqlite", "publish.lock", "run.lock"]


def find_worker(process):
    """On Windows, a virtual environment's launcher adds a level of processes."""
    children = psutil.Process(process.pid).children(recursive=True)
    return [child for child in children if "-P" in child.cmdline()][-1]


def is_running(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


@pytest.mark.parametrize(
    "signal_name",
    [pytest.param("SIGINT", marks=requires_posix), pytest.param("kill", marks=pytest.mark.wine)],
)
def test_rerun_completes_interrupted_run(signal_name, archive, output_directory):
    source_directory, expected = archive
    for count in (1, 9):
        with start_cli("clean", source_directory, output_directory, *FAST_OPTIONS) as process:
            wait_until(
                lambda count=count: (
                    len(list(output_directory.glob("*.tif"))) >= count or process.poll() is not None
                )
            )
            children = psutil.Process(process.pid).children(recursive=True)
            if signal_name == "SIGINT":
                process.send_signal(signal.SIGINT)
            else:
                process.kill()
            assert "Traceback" not in process.communicate()[1]
        assert process.returncode == 130 if signal_name == "SIGINT" else process.returncode != 0
        wait_until(lambda children=children: not any(map(is_running, children)))
        assert read_directory_contents(output_directory).items() < expected.items()
    run_clean(source_directory, output_directory, *FAST_OPTIONS)
    assert_finished(output_directory, expected)


@pytest.mark.wine
def test_jobs_of_killed_worker_are_retried(archive, output_directory):
    source_directory, expected = archive
    with start_cli("clean", source_directory, output_directory, *FAST_OPTIONS) as process:
        wait_until(lambda: list(output_directory.glob("*.tif")))
        find_worker(process).kill()
        process.communicate()
    assert process.returncode == 0
    assert_finished(output_directory, expected)


def test_scan_that_crashes_worker_fails_alone(
    source_directory, output_directory, tmp_path, monkeypatch
):
    # Any Python process that opens this one scan dies, as it would in a faulty decoder.
    (tmp_path / "sitecustomize.py").write_text(
        "import os, sys\n"
        "sys.addaudithook(lambda event, details: event == 'open'"
        " and str(details[0]).endswith(os.path.join('scans', 'box', 'b.tif')) and os._exit(3))\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    assert (
        "crashed its worker"
        in run_clean(source_directory, output_directory, status=1)["box/b.tif"]["error"]
    )
    assert sorted(read_directory_contents(output_directory)) == ["a.tif", "box/c.tif"]


def test_full_disk_stops_run_and_rerun_completes_it(archive, tmp_path):
    source_directory, expected = archive
    (disk := tmp_path / "disk").mkdir()
    unshare = ["unshare", "--user", "--map-root-user", "--mount"]
    if (
        not shutil.which("unshare")
        or subprocess.run([*unshare, "mount", "-t", "tmpfs", "none", disk]).returncode
    ):
        pytest.skip("this system cannot mount a small disk")
    script = """mount -t tmpfs -o size=6m none disk; "$@"; echo "status $?"; cp -a disk/out full
                mount -o remount,size=99m disk; "$@" && cp -a disk/out out"""
    command = [
        *unshare,
        "sh",
        "-c",
        script,
        "sh",
        *COMMAND,
        "clean",
        source_directory,
        "disk/out",
        *FAST_OPTIONS,
    ]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert "status 5" in process.stdout and "the disk is full" in process.stderr
    assert read_directory_contents(tmp_path / "full").items() < expected.items()
    assert_finished(tmp_path / "out", expected)


@pytest.fixture
def start_dask(tmp_path):
    """Starts a `dask` command, as a part of this test's own cluster."""
    program, processes = [sys.executable, "-m", "dask"], []
    loopback_options = [
        "--host",
        "127.0.0.1",
        "--no-dashboard",
        "--dashboard-address",
        "127.0.0.1:0",
    ]

    def start_process(*command):
        arguments = [*program, *command, *loopback_options, "--scheduler-file", "scheduler.json"]
        processes.append(subprocess.Popen(arguments, stderr=subprocess.DEVNULL, cwd=tmp_path))
        return processes[-1]

    yield start_process
    for process in processes:
        process.kill()
        process.wait()


def test_cluster_with_lost_workers_matches_local_run(
    start_dask, archive, output_directory, tmp_path
):
    source_directory, expected = archive
    worker = ["worker", "--no-nanny", "--nthreads", "1"]
    # One worker is killed during a job, and one dies between finishing a scan and reporting it.
    (tmp_path / "exit_early.py").write_text(
        "import os\n"
        "def dask_setup(worker): worker.handlers['get_data'] = lambda **request: os._exit(9)\n"
    )
    start_dask("scheduler", "--port", "0")
    _, killed, exiting_worker = (
        start_dask(*worker),
        start_dask(*worker),
        start_dask(*worker, "--preload", "exit_early.py"),
    )
    with Client(scheduler_file=tmp_path / "scheduler.json", set_as_default=False) as monitor:
        monitor.wait_for_workers(3, timeout=120)
        address = monitor.scheduler.address
    with start_cli(
        "clean", source_directory, output_directory, *FAST_OPTIONS, "--cluster", address
    ) as client:
        wait_until(
            lambda: len(list(output_directory.glob("*.tif"))) > 3 or client.poll() is not None
        )
        killed.kill()
        assert len(list(output_directory.glob("*.tif"))) < len(expected)
        assert client.communicate(timeout=200)[1] == ""
    assert exiting_worker.poll() == 9
    assert_finished(output_directory, expected)
    run_cli("verify", output_directory)


def test_workers_on_one_host_take_different_devices(tmp_path, monkeypatch):
    monkeypatch.setattr(dask_executor, "get_cache_directory", tmp_path.joinpath)
    slots = [dask_executor.acquire_device_slot() for _ in range(3)]
    slots[1].lock.close()  # that worker exits, and its replacement takes its device
    slots.append(dask_executor.acquire_device_slot())
    assert [slot.device for slot in slots] == [0, 1, 2, 1]
    for slot in slots:
        slot.lock.close()
