"""Reading the patches and windows from which the noise of an area of a page is estimated."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from restorer.array_types import BoolArray, FloatArray, ImageArray, IndexArray
from restorer.formats.base import Page
from restorer.imaging.no_data import NoDataRule, fill_masked
from restorer.imaging.noise_features import PATCH_SIZE, compute_patch_origins
from restorer.imaging.polygons import Bounds, compute_depth
from restorer.imaging.screens import WINDOW_SIZE

_SMALL_PAGE_PIXEL_COUNT = 2_000_000  # the patches of such a page overlap, so it is read at once
_LARGE_AREA_SIZE = 1200  # from this shorter side on, windows double in size for coarse screens
_MIN_WINDOW_SIZE = 64
_BORDER_MARGIN = 3  # pixels between a sample and a region's border
_MAX_EXCLUDED_FRACTIONS = (0.02, 0.2, 0.8)  # of a patch; the first that leaves enough patches
_MIN_PATCH_COUNT = 16


@dataclass(frozen=True)
class Area:
    """What is sampled: all of `bounds`, or only what lies in `polygon` and outside its `holes`."""

    bounds: Bounds
    max_patch_count: int
    polygon: FloatArray | None = None
    holes: Sequence[FloatArray] = ()
    min_stride: int = PATCH_SIZE // 2

    def plan_patches(self) -> IndexArray:
        """Return the (top, left) of each patch, on JPEG's block grid."""
        top, left, bottom, right = self.bounds
        top, left = -(-top // 8) * 8, -(-left // 8) * 8
        max_count = self.max_patch_count * (4 if self.holes else 1)
        rows, columns = compute_patch_origins(
            bottom - top, right - left, max_count, self.min_stride
        )
        origins = self._select_inside(rows + top, columns + left, PATCH_SIZE)
        return origins[:: len(origins) // (self.max_patch_count + 1) + 1]

    def plan_windows(self) -> tuple[IndexArray, int]:
        """Return the (top, left) of each window in which a screen is sought, and their size."""
        top, left, bottom, right = self.bounds
        shorter_side = min(bottom - top, right - left)
        size = WINDOW_SIZE * (2 if shorter_side >= _LARGE_AREA_SIZE else 1)
        size = size if shorter_side >= 1.25 * size else _MIN_WINDOW_SIZE

        def spread_origins(start: int, stop: int) -> IndexArray:
            count = min((stop - start) // size, 3)
            return start + (stop - start - size) * (2 * np.arange(count) + 1) // max(2 * count, 1)

        origins = spread_origins(top, bottom), spread_origins(left, right)
        return self._select_inside(*origins, size), size

    def _select_inside(self, rows: IndexArray, columns: IndexArray, size: int) -> IndexArray:
        origins = np.stack([np.repeat(rows, len(columns)), np.tile(columns, len(rows))], 1)
        if self.polygon is None:
            return origins
        probes = np.indices((3, 3)).reshape(2, -1) * size / 2
        y, x = (origins[:, axis, None] + probes[axis] for axis in (0, 1))
        is_inside = compute_depth(self.polygon, x, y) >= (_BORDER_MARGIN if not self.holes else 0)
        for hole in self.holes:
            is_inside &= compute_depth(hole, x, y) < -_BORDER_MARGIN
        return origins[is_inside.all(1)]


@dataclass(frozen=True)
class Samples:
    """Color samples of an area, in stored units."""

    bounds: Bounds
    origins: IndexArray  # (count, 2): the top and left of each patch on the page
    patches: ImageArray  # (count, PATCH_SIZE, PATCH_SIZE, colors)
    windows: ImageArray  # (count, size, size, colors)
    patch_mask: BoolArray | None = None  # (count, PATCH_SIZE, PATCH_SIZE): the protected pixels

    def compute_centers(self, bounds: Bounds) -> FloatArray:
        """Return each patch's center, as (row, column) fractions of `bounds`."""
        start, stop = np.reshape(bounds, (2, 2))
        return ((self.origins - start + PATCH_SIZE / 2) / (stop - start)).clip(0, 1)

    def exclude_invalid(self, no_data: NoDataRule | None) -> "Samples":
        """Drop the samples that no-data or protected pixels cover, and fill in the others."""
        windows, mask = self.windows, self.patch_mask
        if no_data and len(windows) and (window_mask := no_data.find(windows)) is not None:
            windows = windows[~window_mask.any((1, 2))]
        if no_data and len(self.patches) and (invalid := no_data.find(self.patches)) is not None:
            mask = invalid if mask is None else mask | invalid
        if mask is None or not mask.any():
            return replace(self, windows=windows, patch_mask=None)
        fractions = mask.mean((1, 2))
        min_count = min(_MIN_PATCH_COUNT, (fractions <= _MAX_EXCLUDED_FRACTIONS[-1]).sum() / 2)
        selections = (fractions <= max_fraction for max_fraction in _MAX_EXCLUDED_FRACTIONS)
        is_selected = next(each for each in selections if each.sum() >= min_count)
        mask = mask[is_selected]
        patches = np.where(mask[..., None], 0, self.patches[is_selected]).astype(np.float32)
        for index in np.flatnonzero(fractions[is_selected]):
            mean = float(patches[index][~mask[index]].mean())
            patches[index] = fill_masked(patches[index], mask[index], mean)
        return Samples(self.bounds, self.origins[is_selected], patches, windows)


def hold_small_page(page: Page) -> Page:
    """Return `page`, decoded once and for all if it is small."""
    if page.height * page.width >= _SMALL_PAGE_PIXEL_COUNT:
        return page
    pixels = page.read(0, page.height)
    return replace(page, read=lambda top, bottom: pixels[top:bottom])


def read_samples(page: Page, areas: Sequence[Area], protect_mask: Page | None) -> list[Samples]:
    """Sample all `areas` in one pass over `page`."""
    requests = [
        request
        for area in areas
        for request in ((area.plan_patches(), PATCH_SIZE), area.plan_windows())
    ]
    squares = _read_squares(page, requests)
    masks = _read_squares(protect_mask, requests) if protect_mask else None
    samples = []
    for area, index in zip(areas, range(0, len(requests), 2), strict=True):
        patches, windows, patch_mask = squares[index], squares[index + 1], None
        if masks:
            windows, patch_mask = windows[~masks[index + 1].any((1, 2, 3))], masks[index][..., 0]
        samples.append(Samples(area.bounds, requests[index][0], patches, windows, patch_mask))
    return samples


def _read_squares(page: Page, requests: Sequence[tuple[IndexArray, int]]) -> list[ImageArray]:
    """Return (count, size, size, colors) for each request of row-major origins and a size.

    No row is read twice. A square is mirrored where the page is smaller than it.
    """
    color_count = page.color_channel_count
    squares = [
        np.empty((len(origins), size, size, color_count), page.dtype) for origins, size in requests
    ]
    by_top: dict[int, list[tuple[ImageArray, IndexArray]]] = defaultdict(list)
    for (origins, _), outputs in zip(requests, squares, strict=True):
        tops, starts = np.unique(origins[:, 0], return_index=True)
        for top, (start, stop) in zip(tops.tolist(), pairwise([*starts, None]), strict=True):
            by_top[top].append((outputs[start:stop], origins[start:stop, 1]))
    rows, rows_top = np.empty((0, page.width, color_count), page.dtype), 0
    for top in sorted(by_top):
        rows, rows_top = rows[top - rows_top :], top
        bottom = min(top + max(outputs.shape[1] for outputs, _ in by_top[top]), page.height)
        if top + len(rows) < bottom:
            new_rows = page.read(top + len(rows), bottom)[..., :color_count]
            rows = np.concatenate([rows, new_rows]) if len(rows) else new_rows
        for outputs, lefts in by_top[top]:
            size = outputs.shape[1]
            strip = rows[:size]
            if min(strip.shape[:2]) < size:
                padding = [(0, max(size - length, 0)) for length in strip.shape[:2]]
                strip = np.pad(strip, [*padding, (0, 0)], mode="symmetric")
            for output, left in zip(outputs, lefts.tolist(), strict=True):
                output[...] = strip[:, left : left + size]
    return squares
