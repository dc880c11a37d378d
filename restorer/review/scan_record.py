"""One scan under review: its journal rows, the state of its files, and its page's details."""

import hashlib
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from restorer.batch.journal import FileRecord, Journal, ResultRow
from restorer.batch.reviews import Review, ReviewStore
from restorer.edits import ScanEdits
from restorer.errors import ScanError
from restorer.formats.io import open_scan
from restorer.results import PageResult
from restorer.review.catalog import (
    FileVersion,
    get_file_version,
    get_review_priority,
    get_sha256,
    has_pending_edits,
)
from restorer.review.page_reader import list_viewable_pages
from restorer.utils.escaping import escape_control_characters


class PageLayout(NamedTuple):
    position: int  # among the viewable pages
    page_index: int | None  # among the cleaned pages, or None for a page that is copied
    height: int
    width: int
    orientation: int


@lru_cache(64)
def _read_page_layouts(version: FileVersion) -> list[PageLayout]:
    with open_scan(version.path) as scan:
        cleaned_pages = (page for page in scan.pages if not page.is_passthrough)
        indices = {page: index for index, page in enumerate(cleaned_pages)}
        return [
            PageLayout(position, indices.get(page), page.height, page.width, page.orientation)
            for position, page in enumerate(list_viewable_pages(scan))
        ]


@dataclass(frozen=True)
class ScanRecord:
    """A snapshot. It holds no journal connection, so its slow properties hold no lock."""

    output_directory: Path
    target: str
    result: ResultRow
    file_record: FileRecord | None
    review: Review

    @classmethod
    def load(cls, journal: Journal, target: str) -> "ScanRecord":
        """Raises KeyError unless the journal has a result at `target`."""
        result = journal.get_results([target])[target]
        review = ReviewStore(journal.connection).get(target)
        return cls(
            journal.output_directory, target, result, journal.get_file_record(target), review
        )

    def with_output_sha256(self, sha256: str | None) -> "ScanRecord":
        """A copy that takes `sha256`, just computed from the result's content, as its checksum."""
        if not (self.output_file and sha256):
            return self
        record = FileRecord(self.output_file.size, self.output_file.mtime_ns, sha256, None)
        return replace(self, file_record=record)

    @cached_property
    def _source_on_disk(self) -> FileVersion | None:
        return get_file_version(Path(self.result.source_path))

    @cached_property
    def source_file(self) -> FileVersion | None:
        """The source, or None if it is missing or no longer what was cleaned."""
        result, version = self.result, self._source_on_disk
        expected = FileRecord(
            result.size, result.mtime_ns, result.file_result.source_sha256 or "", None
        )
        return version if get_sha256(version, expected) == expected.sha256 else None

    @cached_property
    def output_file(self) -> FileVersion | None:
        # restorer writes no links, so one under this name leads to a file that is not a result.
        return get_file_version(self.output_directory / self.target, follow_symlinks=False)

    @cached_property
    def output_sha256(self) -> str | None:
        return get_sha256(self.output_file, self.file_record)

    @cached_property
    def version(self) -> str:
        """A token that changes whenever the source or the result does."""
        state = (self._source_on_disk, self.output_file, self.result.file_result.output_sha256)
        return hashlib.sha256(ascii(state).encode()).hexdigest()[:16]

    @property
    def edits(self) -> ScanEdits:
        return self.review.get_edits(self.result.file_result.source_sha256)

    def get_page_layouts(self) -> list[PageLayout]:
        if not (version := self.source_file or self.output_file):
            raise ScanError("neither the source nor the result is available")
        return _read_page_layouts(version)

    def get_page_result(self, page_index: int | None) -> PageResult | None:
        return next(
            (page for page in self.result.file_result.pages if page.page == page_index), None
        )

    def get_mask_path(self, page_index: int | None) -> Path | None:
        """The repair mask that was saved with the result, if any."""
        file_result = self.result.file_result
        for page, name in zip(file_result.pages, file_result.masks, strict=False):
            if page.page == page_index and name:
                return self.output_directory / name
        return None

    def list_notices(self) -> list[str]:
        """What a reviewer must know about the state of this scan's files."""
        notices, source_path = [], escape_control_characters(self.result.source_path)
        if not self._source_on_disk:
            notices.append(
                f"The source is missing: {source_path}. Connect its drive or, if it has moved, "
                "run restorer clean on its new location."
            )
        elif not self.source_file:
            notices.append(
                f"The source has changed since it was cleaned: {source_path}. "
                "Run restorer clean again."
            )
        if not self.output_file:
            notices.append(
                f"The result is missing: {escape_control_characters(self.target)}. "
                "Run restorer clean again."
            )
        elif self.output_sha256 != self.result.file_result.output_sha256:
            notices.append(
                "The result was retouched after restorer wrote it, and is shown as it is now. "
                "Edits made here replace it only with restorer clean --overwrite."
            )
        decision = self.review.decision
        if decision and not self.review.get_decision(self.output_sha256):
            notices.append(f"This scan was {decision}, but its result has changed since.")
        return notices


def describe_page(layout: PageLayout, result: PageResult | None) -> dict[str, Any]:
    result = result or PageResult(height=layout.height, width=layout.width)
    noise = result.noise
    return {
        "position": layout.position,
        "index": layout.page_index,
        "height": layout.height,
        "width": layout.width,
        "orientation": layout.orientation,
        "noise": noise and f"{noise.in_words()} ({noise.level:.1f} of 255)",
        "removed": result.removed,
        "risk": result.risk,
        "repaired": result.repaired,
        "defect_count": result.defect_count,
        "focus": result.focus,
    }


def describe_scan(record: ScanRecord, read_files: bool = True) -> dict[str, Any]:
    """The details that the page shows. Without `read_files`, only what the journal holds."""
    file_result, review, problem = record.result.file_result, record.review, None
    layouts = [
        PageLayout(each.page, each.page, each.height, each.width, 1) for each in file_result.pages
    ]
    details: dict[str, Any] = {}
    if read_files:
        try:
            layouts = record.get_page_layouts()
        except ScanError as error:
            layouts, problem = [], f"This scan cannot be shown: {escape_control_characters(error)}."
        details = {
            "version": record.version,
            "has_source": record.source_file is not None,
            "has_result": record.output_file is not None,
            "notices": record.list_notices(),
        }
    results: dict[int | None, PageResult] = {page.page: page for page in file_result.pages}
    first_page = max(file_result.pages, key=get_review_priority, default=None)
    first_positions = (
        each.position for each in layouts if first_page and each.page_index == first_page.page
    )
    return details | {
        "model": escape_control_characters(file_result.model),
        "pages": [describe_page(each, results.get(each.page_index)) for each in layouts],
        "first_page_position": next(first_positions, 0),
        "problem": problem,
        "review": {
            "decision": review.get_decision(record.output_sha256) if read_files else None,
            "note": review.note,
            "edits": record.edits,
            "revision": review.revision,
        },
        "edits_digest": record.edits.compute_digest(),
        "is_pending": has_pending_edits(review, file_result),
    }
