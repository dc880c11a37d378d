"""Palette images: indices into a color table."""

from collections.abc import Callable, Iterator

import numpy as np
from PIL import Image

from restorer.array_types import ImageArray
from restorer.errors import ScanError
from restorer.formats.base import Bands, Page, enumerate_bands, rechunk_bands

_DISTANCE_BATCH_SIZE = 1_000_000  # distances that are computed at once
_DITHER_ROW_COUNT = 256  # fixed, so that the result does not depend on the tile size
_MAX_UNDITHERED_ERROR = 2 / 255  # of full scale


class Palette:
    """Expands indices to colors for cleaning, and maps the result to the same table."""

    def __init__(
        self, table: ImageArray, size: tuple[int, int], read: Callable[[int, int], ImageArray]
    ):
        """`table` is (entries, 3 or 4) unsigned; `read` returns (rows, width, 1) indices."""
        if not len(table):
            raise ScanError("corrupt palette image: the palette is missing or empty")
        is_gray = (table[:, 1:3] == table[:, :1]).all()
        self._table = np.delete(table, [1, 2], axis=1) if is_gray else table
        self._read = read
        channels = self._table.shape[1]
        self.page = Page(
            height=size[0],
            width=size[1],
            channel_count=channels,
            color_channel_count=1 if is_gray else 3,
            dtype=table.dtype,
            max_value=np.iinfo(table.dtype).max,
            read=self._read_colors,
            has_alpha=channels in (2, 4),
            is_passthrough=len(np.unique(table, axis=0)) <= 2,
        )

    def _read_colors(self, top: int, bottom: int) -> ImageArray:
        indices = self._read(top, bottom)[..., 0]
        if (max_index := indices.max(initial=0)) >= len(self._table):
            raise ScanError(
                f"corrupt palette image: index {max_index} with {len(self._table)} palette entries"
            )
        return self._table[indices]

    def map_to_indices(self, bands: Bands) -> Iterator[ImageArray]:
        """Map bands of colors to bands of indices of shape (rows, width, 1).

        A color with no close entry is dithered: the nearest entry would shift the local mean.
        """
        max_error = _MAX_UNDITHERED_ERROR * np.iinfo(self._table.dtype).max
        for top, band in enumerate_bands(rechunk_bands(bands, _DITHER_ROW_COUNT)):
            indices = self._read(top, top + len(band))[..., 0].copy()
            changed = (self._table[indices] != band).any(-1)
            if changed.any():
                indices[changed] = self._find_nearest(band[changed])
                distant = np.abs(self._table[indices].astype(np.int32) - band).max(-1) > max_error
                if self.page.has_alpha:
                    distant &= band[..., -1] == self.page.max_value
                if distant.any() and len(self._table) <= 256:
                    indices[distant] = self._dither(band)[distant]
            yield indices[..., None]

    def _dither(self, band: ImageArray) -> ImageArray:
        """Return the (rows, width) indices of opaque entries, by Floyd-Steinberg diffusion."""
        channels = [0, 1, 2] if self.page.color_channel_count == 3 else [0, 0, 0]
        shift = 8 * self._table.itemsize - 8
        is_opaque = (self._table[:, -1] == self.page.max_value) | (not self.page.has_alpha)
        candidates = np.flatnonzero(is_opaque)
        palette = Image.new("P", (1, 1))
        palette.putpalette((self._table[candidates][:, channels] >> shift).astype("u1").tobytes())
        image = Image.fromarray((band[..., channels] >> shift).astype(np.uint8))
        return candidates[np.asarray(image.quantize(palette=palette))]

    def _find_nearest(self, colors: ImageArray) -> ImageArray:
        multipliers = np.uint64(1) << np.arange(0, 16 * colors.shape[1], 16, dtype=np.uint64)
        _, first, inverse = np.unique(colors @ multipliers, return_index=True, return_inverse=True)
        weights = np.ones(colors.shape[1])
        weights[self.page.color_channel_count :] = 1000  # alpha must not change
        table, targets = self._table * weights, colors[first] * weights
        parts = np.array_split(targets, len(targets) * len(table) // _DISTANCE_BATCH_SIZE + 1)
        squared_norms = np.square(table).sum(1)
        return np.concatenate([(squared_norms - 2 * part @ table.T).argmin(1) for part in parts])[
            inverse
        ]
