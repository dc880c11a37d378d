"""The streaming Lanczos downscaler behind pyramid levels, thumbnails and `max_side`."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from restorer.array_types import FloatArray, ImageArray
from restorer.formats.base import Bands, Page

_LOBE_COUNT = 3
_BLOCK_SIZE = 64  # input samples in one matrix product; fixed, so that band sizes do not matter


def fit_size(height: int, width: int, max_height: int, max_width: int) -> tuple[int, int]:
    """Return the largest (height, width) of the same aspect within the limits. Never enlarges."""
    scale = min(max_height / height, max_width / width, 1)
    return max(round(height * scale), 1), max(round(width * scale), 1)


def _compute_weights(
    start: int, input_size: int, output_size: int, dtype: np.dtype[Any]
) -> tuple[int, FloatArray]:
    """Return the first output index that a block of inputs reaches, and (outputs, inputs) weights.

    The block begins at input index `start`. The weights are not normalized.
    """
    scale = output_size / input_size
    positions = (np.arange(start, min(start + _BLOCK_SIZE, input_size)) + 0.5) * scale - 0.5
    first = max(int(positions[0]) - _LOBE_COUNT + 1, 0)
    stop = min(int(positions[-1]) + _LOBE_COUNT + 1, output_size)
    distances = np.arange(first, stop)[:, None] - positions
    weights = np.sinc(distances) * np.sinc(distances / _LOBE_COUNT)
    return first, (weights * (np.abs(distances) < _LOBE_COUNT)).astype(dtype)


class Downscaler:
    """Reduces the rows of `page`, pushed in order, to `height` x `width` in the same dtype.

    Memory is proportional to the width. Colors are weighted by alpha, and samples that are
    missing (no-data, NaN or infinite) do not contribute to their neighbors.
    """

    def __init__(self, page: Page, height: int, width: int) -> None:
        self._page, self._height, self._width = page, height, width
        self._dtype = np.result_type(page.dtype, np.float32)
        self._has_missing = page.dtype.kind == "f" or page.no_data is not None
        self._column_blocks = [
            (start, *_compute_weights(start, page.width, width, self._dtype))
            for start in range(0, page.width, _BLOCK_SIZE)
        ]
        self._column_norms = np.zeros((width, 1), self._dtype)
        for _, first, weights in self._column_blocks:
            self._column_norms[first : first + len(weights), 0] += weights.sum(1)
        self._row_norms = np.zeros((height, 1), self._dtype)
        self._pending = np.empty((0, page.width, page.channel_count), page.dtype)
        self._sums = np.empty((0, 1), self._dtype)
        self._input_row = self._output_row = 0  # the indices of `_pending[0]` and `_sums[0]`

    def add(self, band: ImageArray) -> ImageArray:
        """Take (rows, page.width, channels), and return the output rows that it completes."""
        rows = np.concatenate([self._pending, band]) if len(self._pending) else band
        outputs = [np.empty((0, self._width, self._page.channel_count), self._page.dtype)]
        while len(rows) >= min(_BLOCK_SIZE, self._page.height - self._input_row) > 0:
            if len(finished := self._accumulate(rows[:_BLOCK_SIZE])):
                outputs.append(self._to_pixels(self._reduce_columns(finished)))
            rows = rows[_BLOCK_SIZE:]
        self._pending = rows.copy()
        return np.concatenate(outputs)

    def _accumulate(self, block: ImageArray) -> FloatArray:
        """Filter `block` vertically, and return the rows that no later block contributes to."""
        input_height = self._page.height
        first, weights = _compute_weights(self._input_row, input_height, self._height, self._dtype)
        sums = weights @ self._to_planes(block).reshape(len(block), -1)
        sums[: len(self._sums)] += self._sums
        self._row_norms[first : first + len(weights), 0] += weights.sum(1)
        self._input_row += len(block)
        self._output_row = self._height
        if self._input_row < input_height:
            self._output_row, _ = _compute_weights(
                self._input_row, input_height, self._height, self._dtype
            )
        self._sums = sums[self._output_row - first :]
        return sums[: self._output_row - first] / self._row_norms[first : self._output_row]

    def _reduce_columns(self, rows: FloatArray) -> FloatArray:
        transposed = rows.reshape(len(rows), self._page.width, -1).transpose(1, 2, 0)
        columns = np.ascontiguousarray(transposed).reshape(self._page.width, -1)
        sums = np.zeros((self._width, columns.shape[1]), self._dtype)
        for start, first, weights in self._column_blocks:
            sums[first : first + len(weights)] += weights @ columns[start : start + _BLOCK_SIZE]
        sums /= self._column_norms
        return sums.reshape(self._width, -1, len(rows)).transpose(2, 0, 1)

    def _to_planes(self, block: ImageArray) -> FloatArray:
        """Return premultiplied samples, followed by their validity if any can be missing."""
        page, values = self._page, block.astype(self._dtype)
        if self._has_missing:
            is_valid = np.isfinite(block)
            if page.no_data is not None:
                is_valid &= block != page.no_data
            values = np.concatenate([np.where(is_valid, values, 0), is_valid], axis=2)
        if page.has_alpha:
            count = page.color_channel_count
            values[..., :count] *= values[..., count : count + 1]
        return values

    def _to_pixels(self, values: FloatArray) -> ImageArray:
        page = self._page
        if self._has_missing:
            values, coverage = np.split(values, 2, axis=2)
            values = values / np.maximum(coverage, 0.5)
        if page.has_alpha:
            count = page.color_channel_count
            min_alpha = 0.5 if page.max_value else 1e-6
            values[..., :count] /= np.maximum(values[..., count : count + 1], min_alpha)
            values[..., count] = values[..., count].clip(0, page.max_value or 1)
        if page.max_value is not None:
            values = np.rint(values).clip(np.iinfo(page.dtype).min, page.max_value)
        if self._has_missing and (coverage < 0.5).any():
            values[coverage < 0.5] = np.nan if page.no_data is None else page.no_data
        return values.astype(page.dtype, order="C")


def downscale_bands(bands: Bands, page: Page, height: int, width: int) -> Iterator[ImageArray]:
    """Yield the rows of `page`, given as `bands`, reduced to `height` x `width`."""
    downscaler = Downscaler(page, height, width)
    return (rows for band in bands if len(rows := downscaler.add(band)))
