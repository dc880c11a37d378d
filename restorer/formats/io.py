"""Opening a file of any format, and writing it in its own or another."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import BinaryIO

from restorer.errors import ScanError, convert_to_scan_error
from restorer.formats.base import Page, RestoreFunction, Scan, WriteOptions
from restorer.formats.conversion import convert_scan
from restorer.formats.detection import SCANNER_RAW_SUFFIXES, UNSUPPORTED_SUFFIXES, detect_format
from restorer.formats.rendition import WriteContext

# Imported on first use, so that a run over TIFF files does not load the other decoders.
_SCAN_CLASSES = {
    "tiff": ("tiff.file", "TiffScan"),
    "png": ("png", "PngScan"),
    "jpeg": ("jpeg", "JpegScan"),
    "jp2": ("jpeg2000", "Jpeg2000Scan"),
    "webp": ("webp", "WebpScan"),
    "bmp": ("bmp", "BmpScan"),
    "pnm": ("pnm", "PnmScan"),
}


def _get_scan_class(name: str) -> type[Scan]:
    module, display_name = _SCAN_CLASSES[name]
    scan_class: type[Scan] = getattr(import_module(f"restorer.formats.{module}"), display_name)
    return scan_class


def _expose_infrared_channel(page: Page) -> None:
    """Film scanners store infrared as the one extra sample that is not alpha."""
    index, read = page.color_channel_count + page.has_alpha, page.read
    if page.channel_count == index + 1 and page.infrared is None:
        page.infrared = replace(
            page,
            channel_count=1,
            color_channel_count=1,
            has_alpha=False,
            is_passthrough=True,
            decoded_byte_count=0,
            read=lambda top, bottom: read(top, bottom)[..., index:],
        )
        page.infrared_channel = index


@contextmanager
def open_scan(path: Path) -> Iterator[Scan]:
    """Open `path`. Inside the block, file errors become ScanError and bugs InternalError."""
    with convert_to_scan_error():
        name, suffix = detect_format(path), path.suffix.lower()
        is_scanner_raw = name == "tiff" and suffix in SCANNER_RAW_SUFFIXES  # TiffScan decides
        # Most raw formats are TIFF-based.
        if suffix in UNSUPPORTED_SUFFIXES and name in (None, "tiff") and not is_scanner_raw:
            raise ScanError(UNSUPPORTED_SUFFIXES[suffix])
        if name is None:
            raise ScanError(
                "unrecognized image format" if path.stat().st_size else "the file is empty"
            )
        with closing(_get_scan_class(name)(path)) as scan:
            for page in scan.pages:
                _expose_infrared_channel(page)
            yield scan


def write_result(
    scan: Scan, file: BinaryIO, restore_page: RestoreFunction, options: WriteOptions
) -> list[str]:
    """Write the restored `scan` to `file`, and return notes on what was left out or changed."""
    format_name = options.format or scan.format
    context = WriteContext(options, restore_page, format_name, format_name != scan.format)
    if context.is_converted:
        convert_scan(scan, _get_scan_class(format_name), file, context)
    else:
        scan.rewrite(file, context)
    return context.notes
