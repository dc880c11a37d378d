"""Conversions between pixel formats: bit depth, channels, color keys and premultiplied alpha."""

from collections.abc import Iterator

import numpy as np

from restorer.array_types import ImageArray
from restorer.formats.base import Bands, Page, enumerate_bands


def convert_pixels(pixels: ImageArray, source: Page, target: Page) -> ImageArray:
    """Convert (rows, width, channels) `pixels` from the format of `source` to that of `target`.

    `target` has at most as many extra channels as `source`.
    """
    color_count = source.color_channel_count
    extra_count = target.channel_count - target.color_channel_count
    if target.color_channel_count != color_count:
        gray = pixels[..., :color_count].mean(-1, keepdims=True)
        extras = pixels[..., color_count : color_count + extra_count]
        pixels = np.concatenate([gray] * target.color_channel_count + [extras], axis=2)
    pixels = pixels[..., : target.channel_count]
    if (pixels.dtype, source.max_value) == (target.dtype, target.max_value):
        return pixels
    scale = (target.max_value or 1) / (source.max_value or 1)
    values = np.multiply(pixels, scale, dtype=np.result_type(source.dtype, target.dtype, "f4"))
    if target.max_value is not None:
        values = np.nan_to_num(values, copy=False) if source.max_value is None else values
        values = np.rint(values, out=values).clip(0, target.max_value, out=values)
    return values.astype(target.dtype)


def unpremultiply_alpha(pixels: ImageArray, page: Page) -> ImageArray:
    """Return `pixels` with straight color, which is 0 where alpha is. Premultiplying undoes it."""
    count, result = page.color_channel_count, pixels.copy()
    alpha = pixels[..., count : count + 1] / np.float64(page.max_value or 1)
    colors = pixels[..., :count] / np.where(alpha > 0, alpha, np.inf)
    result[..., :count] = np.rint(colors).clip(max=page.max_value) if page.max_value else colors
    return result


def premultiply_alpha(pixels: ImageArray, page: Page) -> ImageArray:
    count, result = page.color_channel_count, pixels.copy()
    alpha = pixels[..., count : count + 1] / np.float64(page.max_value or 1)
    colors = pixels[..., :count] * alpha
    result[..., :count] = np.rint(colors) if page.max_value else colors
    return result


def preserve_color_key(bands: Bands, page: Page) -> Iterator[ImageArray]:
    """Keep the transparent color of `page` on exactly the pixels that had it."""
    for top, band in enumerate_bands(bands):
        source = page.read(top, top + len(band))
        is_keyed = (source == page.color_key).all(-1) | (band == page.color_key).all(-1)
        yield np.where(is_keyed[..., None], source, band)


def expand_color_key(pixels: ImageArray, page: Page) -> ImageArray:
    """Append an alpha channel that is 0 where `pixels` have the transparent color of `page`."""
    is_opaque = (pixels != page.color_key).any(-1, keepdims=True)
    return np.concatenate([pixels, is_opaque * pixels.dtype.type(page.max_value)], axis=2)
