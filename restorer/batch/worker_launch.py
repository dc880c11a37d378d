"""Starting a worker's process. This module imports no large library, so it can run first."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

WORKER_ENVIRONMENT = {
    "OPENBLAS_NUM_THREADS": "1",  # tiles already run in parallel
    # glibc keeps freed tiles for reuse, instead of faulting fresh pages in for each.
    "MALLOC_MMAP_THRESHOLD_": str(16 * 2**20),
    "MALLOC_TRIM_THRESHOLD_": str(64 * 2**20),
}
Process = subprocess.Popen[bytes]


def spawn_worker(verbose: bool) -> Process:
    """Return a process that imports its libraries, and then waits for its configuration."""
    return subprocess.Popen(
        [sys.executable, "-P", "-m", "restorer.batch.worker_main"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=None if verbose else subprocess.DEVNULL,  # decoders' warnings; errors are events
        env=WORKER_ENVIRONMENT | dict(os.environ),
        # Only the parent receives Ctrl-C, and then terminates its workers.
        start_new_session=True,
        creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
    )


def kill_worker(process: Process) -> None:
    with suppress(OSError), process:  # leaving the block closes the pipes
        process.kill()


@contextmanager
def prespawn_worker(verbose: bool) -> Iterator[Process]:
    """Yield a worker's process, whose start-up overlaps with the caller's imports and planning."""
    process = spawn_worker(verbose)
    try:
        yield process
    finally:
        kill_worker(process)
