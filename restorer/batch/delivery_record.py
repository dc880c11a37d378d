"""The delivery record of an output directory: one row for each scan."""

from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

from restorer.batch.journal import Journal, ResultRow
from restorer.batch.messages import FileResult
from restorer.batch.reviews import NO_REVIEW, Review
from restorer.errors import format_error

COLUMNS = (
    *("source", "output", "status", "source_sha256", "output_sha256", "time", "version", "models"),
    *("settings", "noise", "noise_description", "repaired", "decision", "note", "error"),
)
_STATUS_BY_STATE = {
    "current": "cleaned",
    "stale": "outdated",
    "modified": "retouched",
    "untracked": "retouched",
    "missing": "missing",
}


def format_settings(settings: dict[str, Any]) -> str:
    """Return text such as "strength 0.8, repair"."""
    return ", ".join(
        name if value is True else f"{name} {value}" for name, value in settings.items()
    )


def _describe_pages(file_result: FileResult) -> dict[str, Any]:
    """Return the noise of the noisiest page, and the repaired fraction of all pixels."""
    pages = file_result.pages
    noise = max(
        (page.noise for page in pages if page.noise), key=lambda each: each.level, default=None
    )
    repaired_count = sum(page.repaired * page.height * page.width for page in pages)
    pixel_count = sum(page.height * page.width for page in pages)
    return {
        "noise": noise and round(noise.level, 2),
        "noise_description": noise and noise.in_words(),
        "repaired": float(f"{repaired_count / max(pixel_count, 1):.4g}"),
    }


def _describe_result(journal: Journal, result: ResultRow, review: Review) -> dict[str, Any]:
    file_result, target = result.file_result, result.file_result.output or ""
    record, time = journal.get_file_record(target), file_result.time
    if time is None and record and record.mtime_ns > 0:  # format 1 stored no time
        time = datetime.fromtimestamp(record.mtime_ns / 1e9, UTC).isoformat(timespec="seconds")
    try:
        state = journal.get_output_state(target, record)
        row = {"status": _STATUS_BY_STATE[state.kind], "output_sha256": state.sha256}
    except OSError as error:
        row = {"status": "unreadable", "output_sha256": None, "error": format_error(error)}
    edits = review.get_edits(file_result.source_sha256)
    if row["status"] == "cleaned" and edits.compute_digest() != file_result.edits_digest:
        row["status"] = "outdated"
    settings = file_result.settings | ({"review_edits": True} if file_result.edits_digest else {})
    return {
        **row,
        **_describe_pages(file_result),
        "source": file_result.source,
        "output": target,
        "source_sha256": file_result.source_sha256,
        "time": time,
        "version": file_result.version,
        "models": file_result.model,
        "settings": format_settings(settings),
        "decision": review.get_decision(row["output_sha256"]),
        "note": review.note,
    }


def iterate_rows(journal: Journal, prefix: str = "") -> Iterator[dict[str, Any]]:
    """Yield a row, keyed by COLUMNS, for each result and failure in the subdirectory `prefix`.

    The checksum and decision are those of the file on disk, if its size or mtime has changed.
    """
    reviews = journal.get_reviews()
    errors = {
        each.source: each.error for each in journal.get_failures() if each.source.startswith(prefix)
    }
    unreported_names = set(errors)
    for result in journal.iterate_results(prefix):
        row = _describe_result(
            journal, result, reviews.get(result.file_result.output or "", NO_REVIEW)
        )
        if row["source"] in errors:  # the row describes the earlier result, which was kept
            unreported_names.discard(row["source"])
            row |= {"status": "failed", "error": errors[row["source"]]}
        yield row | {key: row[key].removeprefix(prefix) for key in ("source", "output")}
    for name in sorted(unreported_names):
        yield {"source": name.removeprefix(prefix), "status": "failed", "error": errors[name]}
