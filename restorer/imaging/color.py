"""Conversion between a scan's color channels and its luminance and two chroma planes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from array_api_compat import array_namespace

from restorer.array_types import ArrayOrTensor, FloatArray, ImageArray

_OPPONENT = np.array([[1 / 3, 1 / 3, 1 / 3], [1 / 2, 0, -1 / 2], [1 / 4, -1 / 2, 1 / 4]])
_MAX_FLOAT16 = float(np.finfo(np.float16).max)


@dataclass(frozen=True)
class ColorSpace:
    """Chroma is measured from the scan's own tint, so a neutral or a sepia print has none."""

    matrix: FloatArray  # a row for each plane, a column for each channel

    @classmethod
    def create_neutral(cls, channel_count: int) -> "ColorSpace":
        return cls(np.ones((1, 1)) if channel_count == 1 else _OPPONENT)

    @classmethod
    def fit(cls, patches: ImageArray) -> "ColorSpace":
        """Fit the color space to `patches` (count, height, width, 1 or 3) of any dtype."""
        if patches.shape[-1] == 1 or not len(patches):
            return cls.create_neutral(patches.shape[-1])
        planes = patches[:, ::4, ::4].astype(np.float32).astype(np.float64) @ _OPPONENT.T
        luminance, *chromas = np.moveaxis(planes - planes.mean((1, 2), keepdims=True), -1, 0)
        energy = np.square(luminance).sum() + 1e-30
        tints = [0, *((luminance * chroma).sum() / energy for chroma in chromas)]
        return cls(_OPPONENT - np.outer(tints, _OPPONENT[0]))

    @cached_property
    def _inverse(self) -> FloatArray:
        return np.linalg.inv(self.matrix).astype(np.float32)

    def extract_plane(self, pixels: ArrayOrTensor, index: int) -> ArrayOrTensor:
        """Return plane `index` of `pixels` (..., channels) as float32 (...), in their units."""
        xp = array_namespace(pixels)
        plane = xp.astype(pixels[..., 0], xp.float32)
        if len(self.matrix) > 1:
            weights = self.matrix[index].astype(np.float32)
            plane *= weights[0]
            for channel in (1, 2):
                plane += xp.astype(pixels[..., channel], xp.float32) * weights[channel]
        return plane

    def convert_to_channels(self, planes: Mapping[int, ArrayOrTensor]) -> list[ArrayOrTensor]:
        """Return each color channel of float32 `planes`, keyed by index. A missing plane is 0."""
        if len(self.matrix) == 1:
            return [planes[0]]
        (first_index, first_plane), *others = planes.items()
        channels = []
        for weights in self._inverse:
            channel = first_plane * weights[first_index]
            for index, plane in others:
                channel += plane * weights[index]
            channels.append(channel)
        return channels

    def apply_residual(
        self, pixels: ImageArray, residuals: FloatArray, max_value: int | None
    ) -> ImageArray:
        """Return `pixels` (..., channels) plus the `residuals` (planes, ...) of their planes."""
        channels = self.convert_to_channels(dict(enumerate(residuals)))
        return add_residuals(pixels, channels, max_value)


def add_residuals(
    pixels: ArrayOrTensor, residuals: Sequence[ArrayOrTensor], max_value: int | None
) -> ArrayOrTensor:
    """Return `pixels` (height, width, channels) plus the `residuals` of their first channels.

    Integers are rounded and clipped to `max_value`. Floats, for which it is None, are not.
    """
    xp = array_namespace(pixels)
    result = xp.empty_like(pixels)
    result[..., len(residuals) :] = pixels[..., len(residuals) :]
    is_exact_in_float32 = pixels.itemsize <= (4 if max_value is None else 2)
    for channel, residual in enumerate(residuals):
        values = xp.astype(pixels[..., channel], xp.float32 if is_exact_in_float32 else xp.float64)
        values += residual
        if max_value is not None:
            min_value = max(xp.iinfo(pixels.dtype).min, -max_value - 1)
            xp.clip(xp.round(values, out=values), min_value, max_value, out=values)
        elif pixels.itemsize == 2:  # a finite float16 must not overflow
            values = xp.where(xp.isfinite(values), values.clip(-_MAX_FLOAT16, _MAX_FLOAT16), values)
        result[..., channel] = values
    return result
