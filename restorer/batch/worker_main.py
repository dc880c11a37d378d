"""A local worker's main program: it reads jobs from stdin, and writes events to stdout."""

import os
import pickle
import queue
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from restorer.batch.messages import Event, Job
from restorer.errors import InternalError, RestorerError


def main() -> None:
    event_stream, send_lock = os.fdopen(os.dup(1), "wb"), threading.Lock()
    os.dup2(2, 1)  # whatever a library prints must not mix with the events
    # On Windows, loading numpy's DLLs blocks while another thread reads descriptor 0.
    job_stream = os.fdopen(os.dup(0), "rb")
    with open(os.devnull, "rb") as null_device:
        os.dup2(null_device.fileno(), 0)
    message_queue = queue.SimpleQueue[Any]()

    def read_messages() -> None:
        try:
            while True:
                message_queue.put(pickle.load(job_stream))
        finally:
            os._exit(0)  # the parent has exited or was killed

    def emit_event(event: Event) -> None:
        with send_lock:
            pickle.dump(event, event_stream)
            event_stream.flush()

    def report_error(error: Exception) -> None:
        emit_event(
            error if isinstance(error, RestorerError) else InternalError.from_exception(error)
        )

    def run_job(job: Job) -> None:
        try:
            emit_event(worker.clean(job, emit_event))
        except Exception as error:
            report_error(error)

    threading.Thread(target=read_messages, daemon=True).start()
    try:
        from restorer.batch.worker import Worker

        worker = Worker(*message_queue.get())
    except Exception as error:
        report_error(error)
        os._exit(1)
    emit_event(worker.started_event)
    with ThreadPoolExecutor(worker.thread_count, "scan") as pool:
        while True:
            pool.submit(run_job, message_queue.get())


if __name__ == "__main__":
    main()
