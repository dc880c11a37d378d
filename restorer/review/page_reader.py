"""Row access to one page of a file, without keeping the file open.

On Windows an open file cannot be replaced, so a handle that outlived a read would make a
concurrent `restorer clean` fail.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from restorer.array_types import ImageArray
from restorer.errors import ScanError
from restorer.formats.base import Page, Scan
from restorer.formats.io import open_scan
from restorer.review.display import ValueRange

THUMBNAIL_SIZE = 384
_BAND_PIXEL_COUNT = 250_000
_MAX_UNSAMPLED_PIXEL_COUNT = 4_000_000  # a thumbnail of a larger page reads only some rows


def list_viewable_pages(scan: Scan) -> list[Page]:
    """The cleaned and the bilevel pages, without thumbnails and pyramid levels."""
    pages = [page for page in scan.pages if not page.is_passthrough or page.max_value == 1]
    return pages or [scan.main_page]


def has_high_depth(page: Page) -> bool:
    return page.max_value is None or page.max_value > 255


def resize_area(pixels: ImageArray, height: int, width: int) -> ImageArray:
    """Resize uint16 or float32 (rows, columns, channels) by area averaging."""
    resized = cv2.resize(pixels, (width, height), interpolation=cv2.INTER_AREA)
    return resized.reshape(height, width, -1)


def sample_thumbnail(page: Page) -> tuple[ImageArray, ValueRange]:
    """A uint16 (height, width, 1 or 3) thumbnail, and the value range that it was quantized by."""
    scale = min(THUMBNAIL_SIZE / max(page.height, page.width), 1)
    height, width = (max(round(size * scale), 1) for size in (page.height, page.width))
    if page.height * page.width <= _MAX_UNSAMPLED_PIXEL_COUNT:
        rows = page.read(0, page.height)
    else:
        row_indices = (2 * np.arange(height) + 1) * page.height // (2 * height)
        column_step = max(page.width // (8 * width), 1)
        rows = np.concatenate(
            [page.read(y, y + 1)[:, ::column_step].copy() for y in row_indices.tolist()]
        )
    rows = rows[..., : page.color_channel_count]
    value_range = ValueRange.from_samples(page, rows)
    return resize_area(value_range.quantize(rows), height, width), value_range


class PageReader:
    """Reads the page at `position` in `list_viewable_pages` as uint16. Thread-safe.

    With `reference`, pixels are converted to that reader's size, channels and value range, so
    that a converted or reduced result lines up with its source.
    """

    def __init__(self, path: Path, position: int, reference: "PageReader | None" = None) -> None:
        self._path, self._position = path, position
        self._decoded_page: Page | None = None
        self._lock = threading.Lock()
        with self._open_page() as page:
            self.is_high_depth = has_high_depth(page)
            self._stored_type = (page.dtype, page.max_value)
            self.height: int = reference.height if reference else page.height
            self.width: int = reference.width if reference else page.width
            self.channel_count: int = (
                reference.channel_count if reference else page.color_channel_count
            )
            self.thumbnail: ImageArray
            self.value_range: ValueRange
            if reference is None:
                self.thumbnail, self.value_range = sample_thumbnail(page)
            elif self._stored_type == reference._stored_type:
                self.thumbnail, self.value_range = reference.thumbnail, reference.value_range
            else:
                self.thumbnail, self.value_range = (
                    reference.thumbnail,
                    ValueRange(0, page.max_value or 1),
                )

    @property
    def byte_count(self) -> int:
        """The memory held for a format that can only be decoded whole."""
        page = self._decoded_page
        return page.height * page.width * page.channel_count * page.dtype.itemsize if page else 0

    def convert_noise_level(self, level: float) -> float:
        """Convert from a PageResult's scale, where white is 255, to a fraction of the range."""
        white = self._stored_type[1] or 1
        return level / 255 * white / (self.value_range.high - self.value_range.low)

    @contextmanager
    def _open_page(self) -> Iterator[Page]:
        with self._lock:
            if self._decoded_page is None:
                with open_scan(self._path) as scan:
                    pages = list_viewable_pages(scan)
                    if self._position >= len(pages):
                        raise ScanError(f"{self._path} has no page {self._position + 1}")
                    page = pages[self._position]
                    if scan.decoded_byte_count < page.height * page.width:
                        yield page
                        return
                    pixels = page.read(0, page.height)
                    self._decoded_page = replace(page, read=lambda top, bottom: pixels[top:bottom])
        yield self._decoded_page

    def iter_bands(self, top: int, bottom: int, alignment: int = 1) -> Iterator[ImageArray]:
        """Yield rows `top` to `bottom` as uint16 (rows, width, channel_count) bands.

        Each band but the last has a multiple of `alignment` rows. Exhaust the iterator promptly,
        since the file is open until then.
        """
        step = max(_BAND_PIXEL_COUNT // self.width // alignment, 1) * alignment
        with self._open_page() as page:
            for start in range(top, bottom, step):
                yield self._read_rows(page, start, min(start + step, bottom))

    def read_window(self, top: int, left: int, height: int, width: int) -> ImageArray:
        """A uint16 (height, width, channel_count) rectangle that lies within the page."""
        bands = self.iter_bands(top, top + height)
        return np.concatenate([band[:, left : left + width].copy() for band in bands])

    def _read_rows(self, page: Page, top: int, bottom: int) -> ImageArray:
        is_resized = (page.height, page.width) != (self.height, self.width)
        if is_resized:  # nearest neighbor, which shows the result's real resolution
            row_indices = np.arange(top, bottom) * page.height // self.height
            top, bottom = int(row_indices[0]), int(row_indices[-1]) + 1
        rows = self.value_range.quantize(page.read(top, bottom)[..., : page.color_channel_count])
        if is_resized:
            rows = rows[row_indices - top].take(np.arange(self.width) * page.width // self.width, 1)
        if page.color_channel_count != self.channel_count:
            rows = rows[..., :1].repeat(self.channel_count, 2)
        return rows
