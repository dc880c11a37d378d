"""Samples that hold no measurement: NaN, infinities and sentinels such as -9999."""

from dataclasses import dataclass

import cv2
import numpy as np

from restorer.array_types import BoolArray, FloatArray, ImageArray

_MAX_MAGNITUDE = 1e30  # above this, a float is a sentinel near the limit of its type
_MAX_SENTINEL_COUNT = 4  # distinct sentinels at each end of the range
_LOWER_MARGIN, _UPPER_MARGIN = 0.5, 16.0  # in units of the image's largest magnitude
_SAMPLE_STRIDE = 31  # a prime, so that it meets every channel and every phase of a screen
_FILL_KERNEL_SIZES = (5, 17)


@dataclass(frozen=True)
class NoDataRule:
    """A sample is valid from `min_value` to `max_value`, unless it equals `declared_value`."""

    min_value: float
    max_value: float
    declared_value: float | None
    fill_value: float  # a typical valid sample, for pixels far from any valid one

    @classmethod
    def fit(cls, samples: ImageArray, declared_value: float | None) -> "NoDataRule | None":
        """Fit the rule to `samples` (any shape and dtype), or return None if all are valid.

        Sentinels are rarely declared, and a lone one escapes any sample, so the rule is a range.
        It comes from the distinct values: a sentinel counts once, however much it covers.
        """
        if declared_value is None and _fills_integer_range(samples):
            return None
        stride = _SAMPLE_STRIDE if samples.size > 1000 * _SAMPLE_STRIDE else 1
        values = samples.ravel()[::stride]
        if declared_value is not None:
            values = values[values != declared_value]
        values = np.unique(values).astype(np.float64)
        values = values[np.abs(values) < _MAX_MAGNITUDE]
        if not len(values):
            return cls(-_MAX_MAGNITUDE, _MAX_MAGNITUDE, declared_value, 0.0)
        trim_count = min(_MAX_SENTINEL_COUNT, (len(values) - 1) // 2)
        low, high = float(values[trim_count]), float(values[-1 - trim_count])
        magnitude = max(abs(low), abs(high), 1.0)
        min_value = min(2 * low, 0) - _LOWER_MARGIN * magnitude
        max_value = _UPPER_MARGIN * magnitude
        is_unsigned = samples.dtype.kind == "u"
        if is_unsigned and declared_value is None and max_value >= np.iinfo(samples.dtype).max:
            return None
        return cls(min_value, max_value, declared_value, float(values[len(values) // 2]))

    def find(self, pixels: ImageArray) -> BoolArray | None:
        """Return a bool mask of the `pixels` (..., colors) with an invalid sample, or None."""
        low, high = float(pixels.min()), float(pixels.max())
        may_be_declared = self.declared_value is not None and low <= self.declared_value <= high
        if self.min_value <= low and high <= self.max_value and not may_be_declared:
            return None
        is_valid = (pixels >= np.float64(self.min_value)) & (pixels <= np.float64(self.max_value))
        if self.declared_value is not None:
            is_valid &= pixels != self.declared_value
        mask = ~is_valid.all(-1)
        return mask if mask.any() else None

    def fill(self, pixels: ImageArray) -> tuple[ImageArray, BoolArray | None]:
        """Return `pixels` (height, width, colors) with no invalid sample, and their mask."""
        mask = self.find(pixels)
        return (pixels if mask is None else fill_masked(pixels, mask, self.fill_value)), mask

    def revert_collisions(self, result: ImageArray, source: ImageArray) -> None:
        """Undo, in place, each change of a valid `source` sample into the declared value."""
        if self.declared_value is not None:
            np.copyto(result, source, where=result == self.declared_value)


def _fills_integer_range(samples: ImageArray) -> bool:
    """Whether a few `samples` already show that their type has no room for a sentinel."""
    if samples.dtype.itemsize == 1 or samples.dtype.kind != "u":
        return samples.dtype.itemsize == 1
    values = np.unique(samples.ravel()[:: samples.size // 61 + 1])[:-_MAX_SENTINEL_COUNT]
    return len(values) > 0 and _UPPER_MARGIN * float(values[-1]) >= np.iinfo(samples.dtype).max


def fill_masked(pixels: ImageArray, mask: BoolArray, fill_value: float) -> FloatArray:
    """Replace `pixels` (height, width, colors) under `mask` by the mean of their neighbors.

    The float32 result fades to `fill_value` 8 pixels from the last unmasked pixel.
    """
    filled = np.where(mask[..., None], 0, pixels).astype(np.float32)
    known = (~mask).astype(np.float32)

    def sum_neighbors(plane: FloatArray) -> FloatArray:
        near, far = (cv2.blur(plane, (size, size))[mask] for size in _FILL_KERNEL_SIZES)
        return near + 0.05 * far

    weight = sum_neighbors(known) + 1e-4
    for plane in np.moveaxis(filled, -1, 0):
        plane[mask] = (sum_neighbors(np.ascontiguousarray(plane)) + 1e-4 * fill_value) / weight
    return filled
