"""Renaming staged files into the output directory, in an order that survives a kill.

1. The journal records each new checksum, and that of the file which it replaces.
2. The files are renamed.
3. The journal records the results.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import msgspec

from restorer.batch.database import hold_lock
from restorer.batch.job_factory import encode_inputs
from restorer.batch.journal import FileRecord, Journal, ResultRow
from restorer.batch.messages import Job, JobFinished
from restorer.batch.output_guard import OutputGuard
from restorer.errors import InternalError, ScanError, convert_to_scan_error
from restorer.utils.filesystem import replace_file


def _discard_staged_files(event: JobFinished) -> None:
    for staged_file in event.staged_files:
        with suppress(OSError):
            os.unlink(staged_file.path)
    event.staged_files = []


@contextmanager
def _catch_job_error(event: JobFinished) -> Iterator[None]:
    try:
        with convert_to_scan_error():
            yield
    except (ScanError, InternalError) as error:
        failure = JobFinished.from_error(event.file_result.source, error)
        event.file_result, event.traceback_text = failure.file_result, failure.traceback_text
        _discard_staged_files(event)


def _create_records(
    event: JobFinished, guard: OutputGuard, journal: Journal
) -> dict[str, FileRecord]:
    """Check again that nothing will be lost: a file may have been saved during the run."""
    records = {}
    for staged_file in event.staged_files:
        name, stat = staged_file.name, os.stat(staged_file.path)
        state = journal.get_output_state(name, journal.get_file_record(name), verify_content=True)
        guard.check_writable(name, state)
        replaced_sha256 = state.sha256 if state.kind in ("current", "stale") else None
        records[name] = FileRecord(
            stat.st_size, stat.st_mtime_ns, staged_file.sha256, replaced_sha256
        )
    return records


def _keep_accepted_result(event: JobFinished, record: FileRecord, journal: Journal) -> None:
    """Discard the new result if the existing one was accepted while it was computed."""
    target = event.staged_files[0].name
    old_sha256 = record.replaced_sha256
    if old_sha256 and journal.get_review(target).get_decision(old_sha256) == "accepted":
        file_result = journal.get_results([target])[target].file_result
        event.file_result = msgspec.structs.replace(file_result, status="kept", decision="accepted")
        _discard_staged_files(event)


def publish_files(
    events: list[JobFinished],
    guard: OutputGuard,
    journal: Journal,
    on_published: Callable[[JobFinished], None] = lambda event: None,
) -> None:
    """Publish the staged files of each event, or replace its `file_result` with the cause."""
    if not any(event.staged_files for event in events):
        return
    with hold_lock(guard.output_root, "publish"):
        new_records: dict[str, FileRecord] = {}
        for event in events:
            with _catch_job_error(event):
                new_records |= _create_records(event, guard, journal)
        old_records: dict[str, FileRecord | None] = {}
        with journal.transaction():  # a review accepts a result either before this, or not at all
            journal.commit()
            for event in events:
                if event.staged_files and not guard.overwrite:
                    _keep_accepted_result(event, new_records[event.staged_files[0].name], journal)
                for name in (staged_file.name for staged_file in event.staged_files):
                    old_records[name] = journal.get_file_record(name)
                    journal.record_file(name, new_records[name])
            journal.commit()
        for event in events:
            with _catch_job_error(event):
                for staged_file in event.staged_files:
                    path = os.path.join(guard.output_root, staged_file.name)
                    os.makedirs(os.path.dirname(path), exist_ok=True)
                    replace_file(staged_file.path, path)
                    del old_records[staged_file.name]
            if event.staged_files:
                on_published(event)
        for name, old_record in old_records.items():  # the files that could not be replaced
            journal.record_file(name, old_record)
        journal.commit()


def create_result_row(job: Job, event: JobFinished) -> ResultRow:
    return ResultRow(
        source_path=job.source.path,
        size=job.source.size,
        mtime_ns=job.source.mtime_ns,
        fingerprint=job.fingerprint,
        weights_digest=job.weights_digest,
        file_result=event.file_result,
        file_signature=job.source.file_signature,
        directory_signature=job.source.directory_signature,
        inputs=encode_inputs(job.inputs),
    )


def publish_results(
    finished: list[tuple[Job, JobFinished]], guard: OutputGuard, journal: Journal
) -> None:
    jobs = {job.source.name: job for job, _ in finished}

    def record_result(event: JobFinished) -> None:
        job = jobs[event.file_result.source]
        journal.record_result(job.target, create_result_row(job, event))

    publish_files([event for _, event in finished], guard, journal, record_result)
