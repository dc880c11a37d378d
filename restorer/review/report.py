"""The offline report: the review page over embedded data, with a crop of the top-ranked scans."""

import hashlib
import json
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import Any, Literal

import msgspec

from restorer.array_types import ImageArray
from restorer.batch.journal import open_journal
from restorer.discovery import STATE_DIRECTORY
from restorer.errors import ScanError, convert_to_scan_error
from restorer.review.catalog import decode_scan_id, list_scans
from restorer.review.display import encode_image
from restorer.review.html_page import render_html_page
from restorer.review.page_view import Layer, PageView
from restorer.review.pyramid import TILE_SIZE
from restorer.review.scan_record import ScanRecord, describe_scan
from restorer.utils.escaping import escape_control_characters
from restorer.utils.filesystem import compute_sha256, write_atomically
from restorer.version import __version__

_MAX_CROPPED_PAGE_COUNT = 10  # of one scan
_SERVE_HINT = "Run restorer review with --serve to see every page of every scan"


def _write_file(path: Path, data: bytes) -> None:
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(data)


def _write_crop(record: ScanRecord, page: dict[str, Any], stem: Path) -> dict[str, Any]:
    """Write the images of one page's crop around its focus, and return their description."""
    view = PageView(record, page["position"])
    height, width = min(page["height"], TILE_SIZE), min(page["width"], TILE_SIZE)
    center_y, center_x = page["focus"] or (page["height"] // 2, page["width"] // 2)
    top = max(min(center_y - height // 2, page["height"] - height), 0)
    left = max(min(center_x - width // 2, page["width"] - width), 0)
    window = (top, left, height, width)

    @cache
    def read_window(layer: Literal["before", "after"]) -> ImageArray:
        return view.get_pyramid(layer).reader.read_window(*window)

    has_both = record.source_file and record.output_file
    layers: list[Layer] = ["before" if record.source_file else "after"]
    layers += ["after", "removed"] if has_both else []
    images = {"thumbnail": view.render_thumbnail("auto")}
    images.update((layer, view.render_layer(layer, "auto", read_window)) for layer in layers)
    for name, pixels in images.items():
        _write_file(stem.with_name(f"{stem.name}-{name}.png"), encode_image(pixels, ".png"))
    return {
        "stem": stem.name,
        **dict(zip(("y", "x", "height", "width"), window, strict=True)),
        "display_mode": view.get_curve("auto").mode,
        "repairs": msgspec.to_builtins(view.find_repairs(window) if has_both else []),
    }


def _describe_with_crops(record: ScanRecord, directory: Path) -> dict[str, Any]:
    """A scan's details, with a crop or a problem for each page. Crops are cached by content."""
    try:
        with convert_to_scan_error():
            # The whole result is read, since a retouch can keep its size and mtime.
            output_sha256 = record.output_file and compute_sha256(record.output_file.path)
    except ScanError as error:
        problem = f"The result cannot be read: {escape_control_characters(error)}."
        return describe_scan(record, read_files=False) | {"problem": problem}
    details = describe_scan(record.with_output_sha256(output_sha256))
    source_sha256 = record.source_file and record.result.file_result.source_sha256
    content = f"{__version__} {source_sha256} {output_sha256}"
    ranked_pages = sorted(details["pages"], key=lambda page: (-page["repaired"], -page["risk"]))
    for page in ranked_pages[_MAX_CROPPED_PAGE_COUNT:]:
        page["problem"] = f"This page has no crop. {_SERVE_HINT}."
    for page in ranked_pages[:_MAX_CROPPED_PAGE_COUNT]:
        stem = hashlib.sha256(f"{content} {page['position']}".encode()).hexdigest()[:24]
        description_path = directory / f"{stem}-crop.json"  # written last
        try:
            if not description_path.exists():
                crop = _write_crop(record, page, directory / stem)
                _write_file(description_path, json.dumps(crop).encode())
            page["crop"] = json.loads(description_path.read_bytes())
        except ScanError as error:
            page["problem"] = f"This page cannot be shown: {escape_control_characters(error)}."
    return details


def write_report(output_directory: Path, crop_count: int) -> tuple[Path, int]:
    """Return the report's path and its scan count. The first `crop_count` scans get crops."""
    directory = output_directory / STATE_DIRECTORY / "review"
    details: dict[str, dict[str, Any]] = {}
    records = {}
    with open_journal(output_directory, "read") as journal:
        listing = list_scans(journal)
        ranked_rows = sorted(listing.scans, key=lambda row: (-row.repaired, -row.risk))
        for rank, row in enumerate(ranked_rows, 1):
            record = ScanRecord.load(journal, decode_scan_id(row.id))
            if rank <= crop_count:
                records[row.id] = record
            else:
                problem = f"This scan has no crop. {_SERVE_HINT}, or with --crops {rank}."
                details[row.id] = describe_scan(record, read_files=False) | {"problem": problem}
    with ThreadPoolExecutor(2) as pool:  # each thread may hold a whole decoded scan
        cropped = pool.map(lambda each: _describe_with_crops(each, directory), records.values())
        details.update(zip(records, cropped, strict=True))
    page_path = directory / "index.html"
    _write_file(page_path, render_html_page({"listing": listing, "details": details}).encode())
    pages = (page for scan_id in records for page in details[scan_id]["pages"])
    stems = {page["crop"]["stem"] for page in pages if "crop" in page}
    for path in directory.glob(f"{'[0-9a-f]' * 24}-*"):
        if path.name.partition("-")[0] not in stems:
            path.unlink(missing_ok=True)
    return page_path, len(listing.scans)
