"""Pages as float32 grayscale in the range 0 to 1, for training, metrics and display."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from restorer.array_types import FloatArray, ImageArray
from restorer.errors import ScanError, UsageError
from restorer.formats.base import Page
from restorer.formats.io import open_scan


def normalize_pixels(page: Page, pixels: ImageArray) -> FloatArray:
    """Return the color channels of `pixels` (..., channels) as floats, with white at 1."""
    values = pixels[..., : page.color_channel_count] / np.float32(page.max_value or 1)
    return np.nan_to_num(values, False, 0, 1, 0) if pixels.dtype.kind == "f" else values


def to_grayscale(page: Page, pixels: ImageArray) -> FloatArray:
    """Return the mean of the color channels: float32, shape (...), with white at 1."""
    colors = normalize_pixels(page, pixels).astype(np.float32, copy=False)
    first, *others = np.moveaxis(colors, -1, 0)  # a mean over the last axis is many times slower
    return sum(others, first) / page.color_channel_count if others else first


def to_grayscale_page(page: Page) -> Page:
    def read(top: int, bottom: int) -> FloatArray:
        return to_grayscale(page, page.read(top, bottom))[..., None]

    dtype = np.dtype(np.float32)
    return replace(
        page,
        channel_count=1,
        color_channel_count=1,
        has_alpha=False,
        dtype=dtype,
        max_value=None,
        read=read,
        decoded_byte_count=0,
    )


def read_grayscale(path: Path) -> FloatArray:
    try:
        with open_scan(path) as scan:
            page = scan.main_page
            return to_grayscale(page, page.read(0, page.height))
    except ScanError as error:
        raise UsageError(f"{path}: {error}") from error
