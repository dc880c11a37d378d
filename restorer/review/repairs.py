"""The individual repairs of a page: the connected components of its repair mask."""

from collections.abc import Callable, Iterator

import cv2
import msgspec
import numpy as np

from restorer.array_types import BoolArray, FloatArray, ImageArray, IndexArray
from restorer.review.display import MAX_VALUE
from restorer.review.page_reader import PageReader

_BAND_PIXEL_COUNT = 16_000_000
_CHUNK_PIXEL_COUNT = 1_000_000
# The margin keeps an outline clear of its repair, and lets a rejection cover a mask that grows
# by a pixel under other settings. It cannot cover another component: none is adjacent.
_MARGIN_KERNEL = np.ones((3, 3), np.uint8)


class Repair(msgspec.Struct, gc=False):
    """One repair, in stored pixel coordinates."""

    contours: list[list[list[int]]]  # closed (x, y) paths under the even-odd rule
    pixel_count: int
    change: float  # the sum over its pixels of |before - after|, with white at 1


def _iter_mask_bands(
    read_mask: Callable[[int, int], BoolArray], top: int, bottom: int, width: int
) -> Iterator[tuple[int, ImageArray]]:
    """Yield (first row, uint8 band), cut at rows that cross the fewest repairs."""
    step = max(_BAND_PIXEL_COUNT // width, 16)
    while top < bottom:
        band = read_mask(top, min(top + step, bottom))
        if top + step < bottom:
            band = band[: step // 2 + int(np.count_nonzero(band[step // 2 :], axis=1).argmin()) + 1]
        yield top, band.view(np.uint8)
        top += len(band)


def _measure_changes(
    before: PageReader, after: PageReader, rows: IndexArray, columns: IndexArray
) -> FloatArray:
    """The mean absolute change over the channels, 0 to 1, at pixels that are sorted by row."""
    changes, start = np.empty(len(rows), np.float32), 0
    while start < len(rows):
        top = int(rows[start])
        stop = int(np.searchsorted(rows, top + max(_CHUNK_PIXEL_COUNT // before.width, 1)))
        bottom, indices = int(rows[stop - 1]) + 1, (rows[start:stop] - top, columns[start:stop])
        old, new = (
            np.concatenate(list(reader.iter_bands(top, bottom)))[indices].astype(np.float32)
            for reader in (before, after)
        )
        changes[start:stop] = np.abs(old - new).mean(-1) / MAX_VALUE
        start = stop
    return changes


def _trace_outline(component: BoolArray, top: int, left: int) -> list[list[list[int]]]:
    """The contours, in page coordinates, of a bool (height, width) array dilated by one pixel."""
    padded = cv2.copyMakeBorder(component.view(np.uint8), 1, 1, 1, 1, cv2.BORDER_CONSTANT)
    contours, _ = cv2.findContours(
        cv2.dilate(padded, _MARGIN_KERNEL),
        cv2.RETR_LIST,
        cv2.CHAIN_APPROX_SIMPLE,
        offset=(left - 1, top - 1),
    )
    return [np.maximum(contour[:, 0], 0).tolist() for contour in contours]


def find_repairs(
    read_mask: Callable[[int, int], BoolArray],
    before: PageReader,
    after: PageReader,
    window: tuple[int, int, int, int] | None = None,
) -> list[Repair]:
    """List the repairs within `window` (top, left, height, width), largest change first.

    `read_mask` maps (top, bottom) to a bool array of shape (bottom - top, page width). A scratch
    that runs through more than one band of 16 megapixels is listed once for each band.
    """
    top, left, height, width = window or (0, 0, before.height, before.width)
    repairs: list[Repair] = []
    for band_top, band in _iter_mask_bands(read_mask, top, top + height, before.width):
        band = band[:, left : left + width]
        rows, columns = np.nonzero(band)
        if not len(rows):
            continue
        label_count, labels, stats, _ = cv2.connectedComponentsWithStats(band, connectivity=8)
        changes = _measure_changes(before, after, rows + band_top, columns + left)
        totals = (
            np.bincount(labels[rows, columns].astype(int), changes, label_count).round(3).tolist()
        )
        for label, (x, y, box_width, box_height, pixel_count) in enumerate(stats.tolist()):
            if label:  # 0 is the background
                component = labels[y : y + box_height, x : x + box_width] == label
                contours = _trace_outline(component, band_top + y, left + x)
                repairs.append(Repair(contours, pixel_count, totals[label]))
    return sorted(repairs, key=lambda repair: -repair.change)
