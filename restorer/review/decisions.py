"""Saving a review in the journal, safely beside a run and beside other browser windows."""

from datetime import UTC, datetime
from pathlib import Path

import msgspec

from restorer.batch.journal import open_journal
from restorer.batch.reviews import Decision, Note, Review, ReviewStore
from restorer.edits import ScanEdits
from restorer.errors import UsageError
from restorer.review.catalog import has_pending_edits
from restorer.review.scan_record import ScanRecord


class ReviewConflictError(UsageError):
    """The review cannot be saved in the scan's current state."""


class ReviewUpdate(msgspec.Struct, forbid_unknown_fields=True):
    decision: Decision | None
    note: Note
    edits: ScanEdits
    revision: int  # of the review that this one replaces
    version: str  # of the files that the reviewer saw


def save_review(output_directory: Path, seen: ScanRecord, update: ReviewUpdate) -> ScanRecord:
    """Store `update` and return the new record. Raises ReviewConflictError, saving nothing."""
    file_result = seen.result.file_result
    review = Review(
        decision=update.decision,
        note=update.note,
        edits=update.edits,
        source_sha256=file_result.source_sha256,
        output_sha256=seen.output_sha256,  # may read the file, so outside the transaction
        time=datetime.now(UTC).isoformat(timespec="seconds"),
        revision=update.revision + 1,
    )
    if update.decision and review.output_sha256 is None:
        raise ReviewConflictError("The result is missing, so it cannot be accepted or rejected.")
    if update.decision == "accepted" and has_pending_edits(review, file_result):
        raise ReviewConflictError(
            "The result does not have this scan's edits yet. Apply them (Ctrl+Enter), "
            "then accept it."
        )
    with open_journal(output_directory, "review") as journal, journal.transaction():
        current = ScanRecord.load(journal, seen.target)
        if current.review.revision != update.revision:
            raise ReviewConflictError("Another window has changed this scan's review. Try again.")
        # A run records a new result's checksum before it renames the file into place.
        is_being_replaced = current.file_record is not None and current.file_record.sha256 not in (
            file_result.output_sha256,
            review.output_sha256,
        )
        has_changed = is_being_replaced or not (current.version == seen.version == update.version)
        if update.decision and has_changed:
            raise ReviewConflictError("The result has changed since it was shown. Check it again.")
        ReviewStore(journal.connection).save(seen.target, review)
        return ScanRecord.load(journal, seen.target)
