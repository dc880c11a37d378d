"""Tone curves that map stored samples to 8-bit display values. They never affect a result."""

from dataclasses import dataclass
from typing import Literal

import cv2
import numpy as np

from restorer.array_types import FloatArray, ImageArray
from restorer.formats.base import Page

DisplayMode = Literal["auto", "stored", "linear", "negative"]
MAX_VALUE = 65535
_DISPLAY_GAMMA = 2.2
_MAX_LINEAR_MEDIAN = 0.2  # of the white level: middle gray is 0.18 if linear, 0.46 if encoded
_MIN_DENSITY_RANGE = 0.25  # in natural log units, so that a flat negative is not all grain
_PRINT_CONTRAST = 0.8
_RESIDUAL_RANGE = 8  # black to white in the residual view, in multiples of the residual's RMS


@dataclass(frozen=True)
class ValueRange:
    """The stored values that map to 0 and to MAX_VALUE in the uint16 working representation."""

    low: float
    high: float

    @classmethod
    def from_samples(cls, page: Page, samples: ImageArray) -> "ValueRange":
        """The page's nominal range, or for float, signed and 32-bit data that of `samples`."""
        if page.max_value and page.dtype.kind == "u" and page.dtype.itemsize <= 2:
            return cls(0, page.max_value)
        values = samples[np.isfinite(samples)].astype(np.float64)
        if values.size:  # the minimum may be a no-data value
            values = values[values > values.min()]
        if not values.size:
            return cls(0, page.max_value or 1)
        low, high = np.percentile(values, [0.1, 99.9])
        low, nominal = min(float(low), 0), page.max_value or 1
        if low > -0.1 * nominal and 0.1 * nominal < high < 1.2 * nominal:
            return cls(0, nominal)
        return cls(low, low + max(1.1 * (float(high) - low), 1e-12))

    def quantize(self, pixels: ImageArray) -> ImageArray:
        """Convert stored samples of any shape and dtype to uint16."""
        if pixels.dtype.kind == "u" and self.low == 0:
            if (self.high, pixels.itemsize) == (MAX_VALUE, 2):
                return pixels.astype(np.uint16, copy=False)
            if (self.high, pixels.itemsize) == (255, 1):
                return np.multiply(pixels, 257, dtype=np.uint16)
        with np.errstate(over="ignore", invalid="ignore"):
            values = (pixels - np.float32(self.low)) * np.float32(
                MAX_VALUE / (self.high - self.low)
            )
        return np.rint(np.nan_to_num(values, copy=False).clip(0, MAX_VALUE)).astype(np.uint16)


@dataclass(frozen=True)
class DisplayCurve:
    """Lookup tables from uint16 working values to display values."""

    mode: DisplayMode  # never "auto"
    tables: FloatArray  # (1 or 3, 65536) float32, range 0 to 255
    median_slope: float  # display units per working unit, both on a 0 to 1 scale

    @classmethod
    def fit(cls, samples: ImageArray, mode: DisplayMode, is_high_depth: bool) -> "DisplayCurve":
        """Fit a curve to `samples`, a uint16 thumbnail of shape (height, width, 1 or 3).

        Only data of more than 8 bits (`is_high_depth`) is ever taken to be linear by "auto".
        """
        height, width, channel_count = samples.shape
        # The film holder and the clear rebate lie at the border, and would set the range.
        center = samples[height // 10 : height - height // 10, width // 10 : width - width // 10]
        values = center.reshape(-1, channel_count) / np.float32(MAX_VALUE)
        median = float(np.median(values))
        highlight = max(float(np.percentile(samples, 99.9)) / MAX_VALUE, 1 / MAX_VALUE)
        # A container that is mostly unused, such as 12 bits in 16, is scaled up.
        white = highlight if highlight < (0.5 if is_high_depth else 0.125) else 1.0
        if mode == "auto":
            is_linear = is_high_depth and median < _MAX_LINEAR_MEDIAN * white
            mode = "negative" if _has_orange_mask(values) else "linear" if is_linear else "stored"
        levels = np.linspace(0, 1, MAX_VALUE + 1, dtype=np.float32)
        if mode == "negative":
            tables = np.stack([_invert_density(levels, channel) for channel in values.T])
        elif mode == "linear":
            tables = (levels[None] / highlight) ** (1 / _DISPLAY_GAMMA)
        else:
            tables = levels[None] / white
        start = min(round(median * MAX_VALUE), MAX_VALUE - 64)
        slope = float(np.abs(tables[:, start + 64] - tables[:, start]).mean()) * MAX_VALUE / 64
        return cls(mode, (255 * tables.clip(0, 1)).astype(np.float32), max(slope, 0.1))

    def _look_up(self, pixels: ImageArray) -> FloatArray:
        if len(self.tables) == 1:
            return self.tables[0].take(pixels)
        return np.dstack([table.take(pixels[..., i]) for i, table in enumerate(self.tables)])

    def render(self, pixels: ImageArray) -> ImageArray:
        """Map uint16 (height, width, 1 or 3) to uint8 of the same shape."""
        return (self._look_up(pixels) + 0.5).astype(np.uint8)

    def render_residual(
        self, before: ImageArray, after: ImageArray, residual_rms: float
    ) -> ImageArray:
        """Amplify `before - after` around middle gray, as uint8 (height, width, 1 or 3).

        `residual_rms` is the expected RMS of the difference, as a fraction of MAX_VALUE.
        """
        gain = 1 / (_RESIDUAL_RANGE * max(residual_rms * self.median_slope, 1e-3))
        residual = (self._look_up(before) - self._look_up(after)) * np.float32(gain)
        return (residual + 128.5).clip(0, 255).astype(np.uint8)


def _has_orange_mask(values: FloatArray) -> bool:
    """Whether (count, channels) samples, range 0 to 1, are of a masked color negative."""
    if values.shape[1] != 3:
        return False
    darkest, lightest = np.percentile(values, [1, 99], axis=0) + 1e-6
    # The film base's densities relative to red. Their ratio does not depend on gamma, and is
    # lower in a sepia print and higher in a faded slide.
    green_density, blue_density = np.log(lightest[0] / lightest[1:])
    return bool(
        blue_density > 0.55
        and 0.36 * blue_density < green_density < 0.8 * blue_density
        and darkest[0] > max(0.02 * lightest[0], 1.2 * darkest[1])  # no neutral black
        and np.mean(values[:, 0] > values[:, 2]) > 0.97
    )


def _invert_density(levels: FloatArray, channel: FloatArray) -> FloatArray:
    """Stretch one channel's density range over the display's, which also removes the mask.

    A power law only scales density, so linear and gamma-encoded scans give the same positive.
    """
    densest, thinnest = np.log(np.percentile(channel, [0.2, 99.8]) + 1e-4)
    extent = max(thinnest - densest, _MIN_DENSITY_RANGE)
    density = 0.5 + ((thinnest + densest) / 2 - np.log(levels + 1e-4)) / extent
    # Density alone looks washed out. The margins keep grain at both ends from clipping.
    return 0.03 + 0.93 * np.expm1(_PRINT_CONTRAST * density) / np.expm1(_PRINT_CONTRAST)


def apply_orientation(pixels: ImageArray, orientation: int) -> ImageArray:
    """A view of (height, width, channels) `pixels` as EXIF `orientation` (1 to 8) displays it."""
    if orientation > 4:
        pixels = pixels.swapaxes(0, 1)
    flip_x, flip_y = orientation in (2, 3, 6, 7), orientation in (3, 4, 7, 8)
    return pixels[:: -1 if flip_y else 1, :: -1 if flip_x else 1]


def encode_image(pixels: ImageArray, suffix: Literal[".png", ".bmp"]) -> bytes:
    """Encode uint8 (height, width, 1 or 3). Over loopback, BMP is faster at both ends."""
    if pixels.shape[2] == 3:
        pixels = cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR)
    return cv2.imencode(suffix, pixels)[1].tobytes()
