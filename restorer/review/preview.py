"""Full-size crops of one scan, processed at several strengths and with several models."""

from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path

import cv2
import numpy as np

from restorer.api import Restorer
from restorer.array_types import BoolArray, FloatArray, ImageArray
from restorer.discovery import find_infrared_file
from restorer.errors import ScanError
from restorer.formats.base import Page
from restorer.formats.io import open_scan
from restorer.pipeline.noise_estimation import NoiseEstimate
from restorer.review.display import DisplayCurve, DisplayMode, ValueRange, apply_orientation
from restorer.review.page_reader import has_high_depth, sample_thumbnail

CROP_SIZE = 288
_MAX_CANDIDATE_COUNT = 5  # along each axis
_OUTLINE_COLOR = (255, 150, 0)
Window = tuple[int, int, int, int]  # top, left, height, width


def _list_offsets(size: int) -> list[int]:
    count, max_offset = (
        min(max(size // CROP_SIZE, 1), _MAX_CANDIDATE_COUNT),
        max(size - CROP_SIZE, 0),
    )
    return [max_offset * (2 * index + 1) // (2 * count) for index in range(count)]


def _select_windows(page: Page, value_range: ValueRange, curve: DisplayCurve) -> list[Window]:
    """The crops with the most, the median and the least texture as displayed, from a grid."""
    height, width = min(page.height, CROP_SIZE), min(page.width, CROP_SIZE)
    textures = {}
    for top in _list_offsets(page.height):
        rows = page.read(top, top + height)[..., : page.color_channel_count]
        for left in _list_offsets(page.width):
            pixels = curve.render(value_range.quantize(rows[:, left : left + width]))
            smoothed = cv2.GaussianBlur(pixels.mean(-1, dtype=np.float32), (0, 0), 2)
            textures[top, left, height, width] = np.abs(cv2.Laplacian(smoothed, -1)).mean()
    ranked = sorted(textures, key=textures.__getitem__, reverse=True)
    return list(dict.fromkeys([ranked[0], ranked[len(ranked) // 2], ranked[-1]]))


def _draw_outlines(pixels: ImageArray, mask: BoolArray) -> ImageArray:
    """Return uint8 (height, width, 1 or 3) `pixels` as RGB, with a line around `mask`."""
    inner, outer = (cv2.dilate(mask.astype(np.uint8), np.ones((n, n), np.uint8)) for n in (5, 7))
    outlined = np.broadcast_to(pixels, (*mask.shape, 3)).copy()
    outlined[outer > inner] = _OUTLINE_COLOR
    return outlined


def render_preview_columns(
    source: Path,
    restorers: Mapping[str, Restorer],
    display_mode: DisplayMode = "auto",
    user_masks: Mapping[int, Path] = {},
    protect_masks: Mapping[int, Path] = {},
) -> tuple[dict[str, list[FloatArray]], DisplayMode]:
    """Return the crops of each titled column, and the display mode that was used.

    Crops are (height, width, 1 or 3) display values from 0 to 1, in the scan's orientation.
    """
    with open_scan(source) as scan, ExitStack() as stack:
        page = scan.main_page
        if page.is_passthrough:
            raise ScanError("bilevel image: restorer copies it unchanged, so there is no preview")
        thumbnail, value_range = sample_thumbnail(page)
        curve = DisplayCurve.fit(thumbnail, display_mode, has_high_depth(page))
        windows = _select_windows(page, value_range, curve)
        masks = next(iter(restorers.values())).load_masks(
            scan,
            page,
            stack,
            user_masks=user_masks,
            protect_masks=protect_masks,
            infrared_path=find_infrared_file(source),
        )

        def render_crop(pixels: ImageArray) -> ImageArray:
            return curve.render(value_range.quantize(pixels[..., : page.color_channel_count]))

        originals = [render_crop(page.crop(*window)) for window in windows]
        columns = {"original": originals}
        estimates: dict[str, NoiseEstimate] = {}
        for title, restorer in restorers.items():
            pipeline, digest = restorer.select_pipeline(masks), restorer.models[0].digest
            if digest not in estimates:
                estimates[digest] = pipeline.estimate_noise(page, masks.protect)
            crops = [
                pipeline.restore_window(page, each, estimates[digest], masks) for each in windows
            ]
            if len(columns) == 1 and crops[0][1] is not None:
                columns["repairs"] = [
                    original if mask is None else _draw_outlines(original, mask)
                    for original, (_, mask) in zip(originals, crops, strict=True)
                ]
            columns[title] = [render_crop(pixels) for pixels, _ in crops]
        return {
            title: [apply_orientation(crop, page.orientation) / np.float32(255) for crop in column]
            for title, column in columns.items()
        }, curve.mode
