"""What a tile processor reads: the rows of one row of tiles, and one tile of them."""

from dataclasses import dataclass, replace

import numpy as np

from restorer.array_types import BoolArray, ImageArray
from restorer.imaging.noise_profile import Window
from restorer.imaging.polygons import Bounds
from restorer.imaging.tiling import TileInterval


@dataclass(frozen=True)
class RowBand:
    """The rows that one row of tiles reads, from row `top` of the page."""

    top: int
    pixels: ImageArray  # (height, width, channels), as stored
    protect_mask: BoolArray | None  # (height, width, 1): true where a pixel must not change


@dataclass(frozen=True)
class Tile:
    """A window that the network reads, and the valid region within it, whose result is used."""

    band: RowBand
    row: TileInterval
    column: TileInterval

    @property
    def valid_region(self) -> tuple[slice, slice]:
        return self.row.valid_slice, self.column.valid_slice

    @property
    def valid_origin(self) -> tuple[int, int]:
        return self.row.valid_start, self.column.valid_start

    @property
    def valid_shape(self) -> tuple[int, int]:
        rows, columns = self.valid_region
        return rows.stop - rows.start, columns.stop - columns.start

    def crop(self, array: ImageArray) -> ImageArray:
        """Return the window of one of the band's arrays, mirrored past the page's end."""
        row, column, top = self.row, self.column, self.band.top
        window = array[row.start - top : row.stop - top, column.start : column.stop]
        padding = [
            (0, interval.stop - interval.start - size)
            for interval, size in zip((row, column), window.shape, strict=False)
        ]
        if not any(after for _, after in padding):
            return window
        return np.pad(window, padding + [(0, 0)] * (window.ndim - 2), mode="symmetric")

    def crop_valid_region(self, origin: tuple[int, int], shape: tuple[int, ...]) -> "Tile":
        """Return the tile with a valid region of `shape`, at `origin` within the present one."""
        row, column = (
            replace(
                each,
                valid_start=each.valid_start + start,
                valid_stop=each.valid_start + start + size,
            )
            for each, start, size in zip((self.row, self.column), origin, shape, strict=True)
        )
        return Tile(self.band, row, column)

    def limit_halo(self, halo: int, alignment: int) -> "Tile":
        """Return the tile with no more context around its valid region than `halo` needs."""
        return Tile(
            self.band, *(each.limit_halo(halo, alignment) for each in (self.row, self.column))
        )

    def locate_window(self, part: "Tile") -> tuple[slice, ...]:
        """Return the window of `part` within this tile's window."""
        pairs = (self.row, part.row), (self.column, part.column)
        return tuple(
            slice(inner.start - outer.start, inner.stop - outer.start) for outer, inner in pairs
        )

    def locate_valid_region(self, part: "Tile") -> tuple[slice, ...]:
        """Return the valid region of `part` within this tile's valid region."""
        starts = np.subtract(part.valid_origin, self.valid_origin)
        return tuple(map(slice, starts, starts + part.valid_shape))

    def locate_in_bounds(self, bounds: Bounds) -> Window:
        """Return the window's edges as fractions of `bounds`."""
        height, width = bounds.bottom - bounds.top, bounds.right - bounds.left
        return (
            (self.row.start - bounds.top) / height,
            (self.row.stop - bounds.top) / height,
            (self.column.start - bounds.left) / width,
            (self.column.stop - bounds.left) / width,
        )
