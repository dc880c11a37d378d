"""The masks that direct a page's repair, and their files, in which white means masked."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np

from restorer.array_types import BoolArray, ImageArray
from restorer.errors import ScanError
from restorer.formats.base import Page, Scan
from restorer.formats.io import open_scan
from restorer.formats.png import PngWriter

RowReader = Callable[[int, int], BoolArray]  # maps (top, bottom) to bool (rows, width)


def _read_union(top: int, bottom: int, *masks: Page | None) -> BoolArray | None:
    bands = [mask.read(top, bottom)[..., 0] for mask in masks if mask]
    return np.logical_or.reduce(bands) if bands else None


@dataclass(frozen=True)
class PageMasks:
    """Each mask is a page of one bool channel.

    The repaired pixels are `((user or detected) & ~excluded | added) & ~protect`.
    """

    user: Page | None = None  # replaces detection
    protect: Page | None = None  # neither denoised nor repaired
    added: Page | None = None
    excluded: Page | None = None
    infrared: Page | None = None  # from a separate file; any other is `Page.infrared`

    @property
    def requests_repair(self) -> bool:
        return bool(self.user or self.added)

    def read_blocked(self, top: int, bottom: int) -> BoolArray | None:
        """Return the pixels at which a detection is ignored, as bool (rows, width)."""
        return _read_union(top, bottom, self.excluded, self.protect)

    def read_requested(self, top: int, bottom: int) -> BoolArray | None:
        """Return the pixels that are repaired whatever is detected, as bool (rows, width)."""
        parts = []
        for mask, exception in ((self.user, self.excluded), (self.added, None)):
            if (band := _read_union(top, bottom, mask)) is not None:
                blocked = _read_union(top, bottom, exception, self.protect)
                parts.append(band if blocked is None else band & ~blocked)
        return np.logical_or.reduce(parts) if parts else None


def create_mask_page(read_rows: RowReader, height: int, width: int) -> Page:
    return Page(
        height=height,
        width=width,
        channel_count=1,
        color_channel_count=1,
        dtype=np.dtype(bool),
        max_value=1,
        read=lambda top, bottom: read_rows(top, bottom)[..., None],
    )


def load_page_masks(
    scan: Scan,
    page: Page,
    *,
    user_path: Path | None = None,
    protect_path: Path | None = None,
    infrared_scan: Scan | None = None,
    added: RowReader | None = None,
    excluded: RowReader | None = None,
    protected: RowReader | None = None,
) -> PageMasks:
    """Combine mask files with a review's edits. `infrared_scan` belongs to the main page."""
    size = page.height, page.width
    user, protect = (read_mask(path, *size) if path else None for path in (user_path, protect_path))
    added_mask, excluded_mask, protected_mask = (
        create_mask_page(reader, *size) if reader else None
        for reader in (added, excluded, protected)
    )
    if protect and protected:
        read_file = protect.read
        protected_mask = create_mask_page(
            lambda top, bottom: read_file(top, bottom)[..., 0] | protected(top, bottom), *size
        )
    infrared = infrared_scan.main_page if infrared_scan and page is scan.main_page else None
    return PageMasks(user, protected_mask or protect, added_mask, excluded_mask, infrared)


def create_mask_writer(file: BinaryIO, page: Page) -> PngWriter:
    return PngWriter(file, (page.height, page.width), 8, 0, [])


def _pack_mask(page: Page) -> ImageArray:
    """Return the masked pixels of `page` as uint8 (height, ceil(width / 8)), one bit each."""
    threshold, color_count = (page.max_value or 1) / 2, page.color_channel_count
    white_bands, opaque_bands = [], []
    for band in page.iter_bands():
        white_bands.append(np.packbits(band[..., :color_count].max(-1) > threshold, axis=1))
        if page.has_alpha:
            opaque_bands.append(np.packbits(band[..., color_count] > threshold, axis=1))
    white = np.concatenate(white_bands)
    if not page.has_alpha:
        return white
    opaque = np.concatenate(opaque_bands)
    is_dark_paint_on_layer = not (white & opaque).any() and np.bitwise_count(opaque).mean() < 4
    return opaque if is_dark_paint_on_layer else white & opaque


def read_mask(path: Path, height: int, width: int) -> Page:
    """Read a mask of any format as a page of one bool channel, stored at one bit per pixel."""
    try:
        with open_scan(path) as scan:
            page = scan.main_page
            if (page.height, page.width) != (height, width):
                raise ScanError(
                    f"its size is {page.width} x {page.height}, expected {width} x {height}"
                )
            bits = _pack_mask(page)
    except ScanError as error:
        raise ScanError(f"invalid mask {path.name}: {error}") from error

    def read_rows(top: int, bottom: int) -> BoolArray:
        return np.unpackbits(bits[top:bottom], axis=1, count=width).view(bool)

    return create_mask_page(read_rows, height, width)
