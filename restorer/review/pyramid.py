"""A lazily built image pyramid of one page, cut into tiles, in bounded memory."""

import threading
from collections import OrderedDict

import numpy as np

from restorer.array_types import ImageArray
from restorer.review.page_reader import PageReader, resize_area

TILE_SIZE = 512
_MAX_RETAINED_PIXEL_COUNT = 8_000_000  # levels of at most this size are never evicted
_MAX_CACHE_BYTES = 64_000_000  # for the strips of the larger levels
_MIN_CACHED_STRIP_COUNT = 2


def downsample(pixels: ImageArray, factor: int) -> ImageArray:
    """Average `factor` x `factor` blocks of uint16 (rows, columns, channels), rounding sizes up."""
    if factor == 1:
        return pixels
    padding = [(0, -size % factor) for size in pixels.shape[:2]]
    if any(after for _, after in padding):
        pixels = np.pad(pixels, [*padding, (0, 0)], mode="edge")
    return resize_area(pixels, pixels.shape[0] // factor, pixels.shape[1] // factor)


def get_tile_window(
    height: int, width: int, level: int, row: int, column: int
) -> tuple[int, int, int, int]:
    """The (top, left, height, width) of a tile in full-resolution pixels of the page.

    Raises IndexError for a tile outside the pyramid, whose last level is a single tile.
    """
    last_level = ((max(height, width) - 1) // TILE_SIZE).bit_length()
    if level <= last_level:
        extent = TILE_SIZE << level
        top, left = row * extent, column * extent
        if top < height and left < width:
            return top, left, min(extent, height - top), min(extent, width - left)
    raise IndexError(f"no tile at level={level}, row={row}, column={column}")


class Pyramid:
    """Level `n` is the page reduced by 2**n. A strip is one row of tiles. Thread-safe."""

    def __init__(self, reader: PageReader) -> None:
        self.reader = reader
        self._lock = threading.Lock()
        self._retained: dict[tuple[int, int], ImageArray] = {}
        self._cached: OrderedDict[tuple[int, int], ImageArray] = OrderedDict()
        self._first_retained_level = 0
        while (
            reader.height * reader.width > _MAX_RETAINED_PIXEL_COUNT * 4**self._first_retained_level
        ):
            self._first_retained_level += 1
        self.byte_count = reader.byte_count

    def get_tile(self, level: int, row: int, column: int) -> ImageArray:
        """A uint16 (at most TILE_SIZE, at most TILE_SIZE, channels) view into a strip."""
        with self._lock:
            strip = self._get_strip(level, row)
            strips = [*self._retained.values(), *self._cached.values()]
            self.byte_count = self.reader.byte_count + sum(each.nbytes for each in strips)
        return strip[:, column * TILE_SIZE : (column + 1) * TILE_SIZE]

    def _get_strip(self, level: int, row: int) -> ImageArray:
        key = (level, row)
        if level >= self._first_retained_level:
            if key not in self._retained:
                self._retained[key] = self._build_strip(level, row)
            return self._retained[key]
        if key not in self._cached:
            self._cached[key] = self._build_strip(level, row)
        self._cached.move_to_end(key)
        while len(self._cached) > _MIN_CACHED_STRIP_COUNT and (
            sum(strip.nbytes for strip in self._cached.values()) > _MAX_CACHE_BYTES
        ):
            self._cached.popitem(last=False)
        return self._cached[key]

    def _build_strip(self, level: int, row: int) -> ImageArray:
        extent, height = TILE_SIZE << level, self.reader.height
        if level > self._first_retained_level:
            child_rows = [each for each in (2 * row, 2 * row + 1) if each * extent // 2 < height]
            parts = [downsample(self._get_strip(level - 1, each), 2) for each in child_rows]
        else:
            bands = self.reader.iter_bands(row * extent, min((row + 1) * extent, height), 2**level)
            parts = [downsample(band, 2**level) for band in bands]
        return np.concatenate(parts)
