"""The journal's results and reviews, in the form that the page lists them."""

import base64
import os
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from stat import S_ISREG
from typing import NamedTuple

import msgspec

from restorer.batch.journal import FileRecord, Journal
from restorer.batch.messages import FileResult
from restorer.batch.reviews import NO_REVIEW, Decision, Review, decode_review
from restorer.results import PageResult
from restorer.utils.escaping import escape_control_characters
from restorer.utils.filesystem import compute_sha256


class FileVersion(NamedTuple):
    """A file with the metadata that changes when it is rewritten. It serves as a cache key."""

    path: Path
    size: int
    mtime_ns: int
    inode: int


def get_file_version(path: Path, follow_symlinks: bool = True) -> FileVersion | None:
    """Return None unless `path` is an accessible regular file."""
    try:
        stat = path.stat(follow_symlinks=follow_symlinks)
    except OSError:
        return None
    if not S_ISREG(stat.st_mode):
        return None
    return FileVersion(path, stat.st_size, stat.st_mtime_ns, stat.st_ino)


@lru_cache(4096)
def _compute_sha256(version: FileVersion) -> str | None:
    try:
        return compute_sha256(version.path)
    except OSError:
        return None


def get_sha256(version: FileVersion | None, record: FileRecord | None) -> str | None:
    """A file's checksum: that of `record` if size and mtime match it, else that of its content."""
    if version and record and (version.size, version.mtime_ns) == (record.size, record.mtime_ns):
        return record.sha256
    return _compute_sha256(version) if version else None


def encode_scan_id(target: bytes) -> str:
    """A URL-safe name for a result. Paths are not always valid text."""
    return base64.urlsafe_b64encode(target).decode()


def decode_scan_id(scan_id: str) -> str:
    """Return the target of `scan_id`. Raises ValueError if it is malformed."""
    return os.fsdecode(base64.urlsafe_b64decode(scan_id))


def get_review_priority(page: PageResult) -> tuple[float, float]:
    """The repaired fraction, then the possible detail loss as a fraction of the tonal range."""
    dynamic_range = page.noise.lightest - page.noise.darkest if page.noise else 255
    return page.repaired, page.risk / max(dynamic_range, 1e-6)


def has_pending_edits(review: Review, file_result: FileResult) -> bool:
    """Whether the review's edits differ from those that the result was made with."""
    return review.get_edits(file_result.source_sha256).compute_digest() != file_result.edits_digest


class ScanRow(msgspec.Struct, gc=False):
    id: str
    name: str
    repaired: float
    risk: float
    decision: Decision | None
    is_pending: bool


class Failure(msgspec.Struct):
    name: str
    error: str


@dataclass(frozen=True)
class Listing:
    directory_name: str
    scans: list[ScanRow]
    failures: list[Failure]
    result_count: int
    cursor: str  # for the next call of `list_scans`
    is_complete: bool  # false if `scans` has only those that changed since a cursor


def list_scans(journal: Journal, cursor: tuple[int, int] | None = None) -> Listing:
    """List all results, or those written or reviewed since `cursor`, and all failures.

    Rows are written with REPLACE, which gives them a new rowid, so the cursor is the greatest
    rowid of `results` and of `reviews`.
    """
    connection, output_directory = journal.connection, journal.output_directory
    result_count, *next_cursor = connection.execute(
        "SELECT (SELECT count(*) FROM results), (SELECT coalesce(max(rowid), 0) FROM results),"
        " (SELECT coalesce(max(rowid), 0) FROM reviews)"
    ).fetchone()
    condition = (
        "WHERE target IN (SELECT target FROM results WHERE rowid > ?"
        " UNION ALL SELECT target FROM reviews WHERE rowid > ?)"
    )
    # Fetched at once: an unfinished query holds a lock that would stall a concurrent run.
    records = connection.execute(
        "SELECT target, outcome, review FROM results LEFT JOIN reviews USING (target)"
        f" {condition if cursor else ''}",
        cursor or (),
    ).fetchall()
    records.sort()
    rows = []
    for target, file_result_text, review_text in records:
        file_result = journal.decode_file_result(file_result_text)
        review = decode_review(review_text) if review_text else NO_REVIEW
        decision = None
        if review.decision:
            name = os.fsdecode(target)
            version = get_file_version(output_directory / name, follow_symlinks=False)
            decision = review.get_decision(get_sha256(version, journal.get_file_record(name)))
        repaired, risk = max(map(get_review_priority, file_result.pages), default=(0, 0))
        is_pending = has_pending_edits(review, file_result)
        scan_id = encode_scan_id(target)
        rows.append(
            ScanRow(
                scan_id,
                escape_control_characters(file_result.source),
                repaired,
                risk,
                decision,
                is_pending,
            )
        )
    return Listing(
        directory_name=escape_control_characters(output_directory.resolve().name),
        scans=rows,
        failures=[
            Failure(escape_control_characters(each.source), escape_control_characters(each.error))
            for each in journal.get_failures()
        ],
        result_count=result_count,
        cursor=".".join(map(str, next_cursor)),
        is_complete=cursor is None,
    )
