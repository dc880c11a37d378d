"""Redoing single scans with the settings that made them, to apply the edits of a review."""

import json
import os
from collections import defaultdict
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from restorer.batch.database import hold_lock
from restorer.batch.job_factory import JobFactory, decode_inputs
from restorer.batch.journal import Journal, ResultRow, open_journal
from restorer.batch.messages import FileResult, Job, JobInputs, WorkerConfig
from restorer.batch.output_guard import OutputGuard
from restorer.batch.publishing import publish_results
from restorer.batch.scheduler import Listener, Scheduler, create_staging_directory
from restorer.batch.source_identity import (
    describe_source,
    get_directory_signature,
    has_recorded_content,
)
from restorer.discovery import STATE_DIRECTORY, find_infrared_file
from restorer.edits import ScanEdits
from restorer.errors import InternalError, ModelError, ScanError, convert_to_scan_error
from restorer.models.serialization import list_builtin_models
from restorer.settings import Settings
from restorer.utils.filesystem import get_file_id


def load_job_inputs(result: ResultRow) -> JobInputs:
    """Return the settings and masks that made `result`, without the edits of the review."""
    if result.inputs is not None:
        return decode_inputs(result.inputs)
    # Format 1 stored only the fingerprint, which has no paths.
    (model_names, options, save_masks), length = json.JSONDecoder().raw_decode(result.fingerprint)
    if length < len(result.fingerprint) or not set(model_names) <= set(list_builtin_models()):
        raise ScanError(
            "the journal lacks the path of its model or mask: run the restorer clean command "
            "that made it once more"
        )
    options |= dict(zip(("model", "repair_model"), model_names, strict=False))
    infrared_path = find_infrared_file(Path(result.source_path))
    return JobInputs(
        settings=Settings.from_options(repair=len(model_names) > 1, **options),
        save_masks=save_masks,
        infrared_path=str(infrared_path) if infrared_path else None,
    )


def _create_job(target: str, result: ResultRow, edits: ScanEdits, factory: JobFactory) -> Job:
    path = result.source_path
    if not os.path.isfile(path):
        raise ScanError(f"the source {path} is missing: run restorer clean from its new location")
    signature = get_directory_signature(os.path.dirname(path))
    source = describe_source(result.file_result.source, path, os.stat(path), signature)
    if not has_recorded_content(source, result):
        raise ScanError(f"the source {path} has changed since it was cleaned: run restorer clean")
    return factory.create_job(source, target, load_job_inputs(result), edits)


def _select_jobs(
    journal: Journal, guard: OutputGuard, on_file_done: Callable[[FileResult], None]
) -> list[Job]:
    jobs, factory = [], JobFactory()
    for target, review in journal.get_reviews().items():
        if (result := journal.get_results([target]).get(target)) is None:
            continue
        edits = review.get_edits(result.file_result.source_sha256)
        if edits.compute_digest() == result.file_result.edits_digest:
            continue
        try:
            with convert_to_scan_error():
                job = _create_job(target, result, edits, factory)
                masks = job.inputs.user_masks + job.inputs.protect_masks
                guard.source_ids.update(get_file_id(path) for _, path in masks)
                guard.source_ids.add(get_file_id(job.source.path))
                state = journal.get_output_state(target, journal.get_file_record(target))
                guard.check_writable(target, state)
                jobs.append(job)
        except (ScanError, ModelError, InternalError) as error:
            name = result.file_result.source
            on_file_done(FileResult(source=name, status="failed", error=str(error)))
    return jobs


def apply_review_edits(output_directory: Path, on_file_done: Callable[[FileResult], None]) -> None:
    """Redo the scans whose edits differ from those in their results. A run may be in progress.

    Raise OutputLockedError if another call is in progress for `output_directory`.
    """
    output_directory = output_directory.resolve()
    staging_directory = output_directory / STATE_DIRECTORY / "review-staging"
    with (
        open_journal(output_directory, "review") as journal,
        hold_lock(output_directory, "review"),
        create_staging_directory(staging_directory),
    ):
        guard = OutputGuard(output_directory)
        jobs_by_precision: dict[bool, list[Job]] = defaultdict(list)
        for job in _select_jobs(journal, guard, on_file_done):
            jobs_by_precision[job.settings.exact].append(job)
        for jobs in jobs_by_precision.values():
            config = WorkerConfig(
                settings=jobs[0].settings, staging_directory=str(staging_directory)
            )
            with closing(Scheduler(config, None, Listener())) as scheduler:
                for finished in scheduler.execute_jobs(jobs):
                    publish_results(finished, guard, journal)
                    for _, event in finished:
                        on_file_done(event.file_result)
