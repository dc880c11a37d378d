"""Comparing the candidates of a run with the journal, to select those that need work."""

import os
import posixpath
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Sequence
from itertools import batched
from pathlib import Path
from typing import NamedTuple

import msgspec

from restorer.batch import source_identity
from restorer.batch.job_factory import JobFactory
from restorer.batch.journal import FileRecord, Journal, OutputState, ResultRow
from restorer.batch.messages import FileResult, Job
from restorer.batch.output_guard import OutputGuard
from restorer.batch.reviews import NO_REVIEW
from restorer.edits import NO_EDITS
from restorer.errors import InternalError, ModelError, ScanError, convert_to_scan_error

_LOOKUP_BATCH_SIZE = 500
_COMPARED_IMAGE_COUNT = 5  # in a directory where most sources have changed
_CHECKSUM_NOTICE_BYTES = 2_000_000_000


class _ChangedSource(NamedTuple):
    job: Job
    result: ResultRow


class JobSelector:
    """Fills `jobs`, and reports each file that needs no work or cannot be processed."""

    def __init__(
        self,
        journal: Journal,
        guard: OutputGuard,
        factory: JobFactory,
        refresh: bool,
        on_file_done: Callable[[FileResult], None],
        on_note: Callable[[str], None],
    ) -> None:
        self._journal, self._guard, self._factory, self._refresh = journal, guard, factory, refresh
        self._on_file_done, self._on_note = on_file_done, on_note
        self._reviews = journal.get_reviews()
        self._changed_sources: dict[str, list[_ChangedSource]] = defaultdict(list)  # by directory
        self._known_counts = Counter[str]()  # of the sources that have a result, by directory
        self._checksum_byte_count = 0
        self.jobs: list[Job] = []
        self.outdated_weights_count = 0

    def select_jobs(self, candidates: Sequence[Job], recreated_names: Collection[str]) -> None:
        """`recreated_names` are sources that are known to have been deleted since their result."""
        for jobs in batched(candidates, _LOOKUP_BATCH_SIZE):
            targets = [job.target for job in jobs]
            results = self._journal.get_results(targets)
            records = self._journal.get_file_records(targets)
            for job in jobs:
                try:
                    with convert_to_scan_error():
                        self._evaluate_job(job, results.get(job.target), records.get(job.target))
                except (ScanError, ModelError, InternalError) as error:
                    self._report_failure(job, str(error))
            self._journal.commit()
        self._evaluate_changed_sources(recreated_names)
        self.jobs.sort(key=lambda job: job.source.name)

    def _report_failure(self, job: Job, error: str) -> None:
        self._on_file_done(FileResult(source=job.source.name, status="failed", error=error))

    def _evaluate_job(self, job: Job, result: ResultRow | None, record: FileRecord | None) -> None:
        # --overwrite must also find a retouch that kept the file's size and mtime.
        state = self._journal.get_output_state(job.target, record, self._guard.overwrite)
        review = self._reviews.get(job.target, NO_REVIEW)
        if result and (state.kind != "missing" or review.edits != NO_EDITS):
            directory = posixpath.dirname(job.target)
            self._known_counts[directory] += 1
            if self._has_recorded_content(job, result):
                if review is not NO_REVIEW:
                    edits = review.get_edits(result.file_result.source_sha256)
                    job = self._factory.create_job(job.source, job.target, job.inputs, edits)
                decision = review.get_decision(state.sha256)
                if status := self._get_cached_status(job, result, state, decision):
                    self._report_cached_result(result, status, decision)
                    return
            elif state.kind != "missing":
                self._guard.check_writable(job.target, state)
                self._changed_sources[directory].append(_ChangedSource(job, result))
                return
        self._guard.check_writable(job.target, state)
        self.jobs.append(job)

    def _has_recorded_content(self, job: Job, result: ResultRow) -> bool:
        source = job.source
        if source.size == result.size and not source_identity.has_recorded_metadata(source, result):
            previous_count = self._checksum_byte_count
            self._checksum_byte_count += source.size
            if previous_count < _CHECKSUM_NOTICE_BYTES <= self._checksum_byte_count:
                self._on_note("sources were copied or touched: reading each once to identify it")
        if not source_identity.has_recorded_content(source, result):
            return False
        if not source_identity.has_recorded_location(source, result):
            self._journal.record_source(job.target, source)
        return True

    def _get_cached_status(
        self, job: Job, result: ResultRow, state: OutputState, decision: str | None
    ) -> str | None:
        """Return the status of an unchanged source's result, or None if it must be redone."""
        overwrite = self._guard.overwrite
        if result.fingerprint == job.fingerprint:
            if result.inputs != (inputs := self._factory.encode_inputs(job.inputs)):
                self._journal.record_inputs(job.target, inputs)
            if state.kind == "modified" and not overwrite:
                return "kept"
            root, file_result = self._guard.output_root, result.file_result
            is_complete = state == ("current", file_result.output_sha256) and all(
                os.path.exists(os.path.join(root, name)) for name in file_result.masks if name
            )
            has_older_weights = result.weights_digest != job.weights_digest
            if is_complete and not (has_older_weights and self._refresh):
                self.outdated_weights_count += has_older_weights
                return "current"
        return "kept" if decision == "accepted" and not overwrite else None

    def _report_cached_result(self, result: ResultRow, status: str, decision: str | None) -> None:
        self._on_file_done(
            msgspec.structs.replace(result.file_result, status=status, decision=decision)
        )

    def _evaluate_changed_sources(self, recreated_names: Collection[str]) -> None:
        """Decide which are edits of a scan, and which are other scans with its name."""
        changed_count = sum(map(len, self._changed_sources.values()))
        unchanged_fraction = 1 - changed_count / max(self._known_counts.total(), 1)
        for directory, changed_sources in self._changed_sources.items():
            # Many changes are either a batch edit, or another box copied into one directory.
            is_bulk_change = len(changed_sources) > max(self._known_counts[directory] / 2, 1)
            is_other_box = (
                is_bulk_change
                and not self._guard.overwrite
                and not all(map(self._show_same_image, changed_sources[:_COMPARED_IMAGE_COUNT]))
            )
            for changed in changed_sources:
                job, result = changed
                is_edit = self._guard.overwrite or (
                    not is_other_box
                    and source_identity.has_recorded_path(job.source, result, unchanged_fraction)
                    and (job.source.name not in recreated_names or self._show_same_image(changed))
                )
                if is_edit:
                    self._select_edited_source(job, result)
                else:
                    self._report_failure(
                        job,
                        f"{job.target} is the result of another scan, {result.source_path}: "
                        "choose another output directory, or pass --overwrite to replace it",
                    )

    def _show_same_image(self, changed: _ChangedSource) -> bool:
        result_path = self._guard.output_root / changed.job.target
        return source_identity.show_same_image(Path(changed.job.source.path), result_path)

    def _select_edited_source(self, job: Job, result: ResultRow) -> None:
        review, file_result = self._reviews.get(job.target, NO_REVIEW), result.file_result
        is_accepted = review.get_decision(file_result.output_sha256) == "accepted"
        if is_accepted and not self._guard.overwrite:
            self._on_note(f"{job.source.name} has changed since its result was accepted")
            self._report_cached_result(result, "kept", "accepted")
            return
        if review.get_edits(file_result.source_sha256) != NO_EDITS:
            self._on_note(f"{job.source.name} has changed, so its edits in the review do not apply")
        self.jobs.append(job)
