"""The weight of each region at each pixel of a tile, which depends on position alone."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from restorer.array_types import BoolArray, FloatArray
from restorer.imaging.polygons import Bounds, compute_bounds, compute_depth
from restorer.imaging.segmentation import FEATHER
from restorer.pipeline.noise_estimation import Region
from restorer.pipeline.tiles import Tile

_CELL_WIDTH = 32


def iter_region_weights(
    regions: Sequence[Region], tile: Tile, halos: Sequence[int] | None
) -> Iterator[tuple[int, Tile, FloatArray | None]]:
    """Yield the index of each region that shows in `tile`, a part that it needs, and its weights.

    The weights are float32 over the part's valid region, and sum to 1 across regions. They are
    None if the region is the only one in the tile. Given each region's halo, a region may
    have several parts.
    """
    (top, left), (height, width) = tile.valid_origin, tile.valid_shape
    uncovered = None  # the weight that is left for the regions beneath
    for index, region in reversed(list(enumerate(regions))):
        halo = halos[index] if halos else None
        polygon = None if region.coverage is None else region.coverage - (left, top)
        corners = np.array([[0, width, 0, width], [0, 0, height, height]], np.float32)
        if polygon is None or compute_depth(polygon, *corners).min() >= FEATHER:
            if uncovered is None:
                yield index, tile, None
            else:
                yield from _crop_to_support(index, tile, uncovered, 0, 0, halo)
            return
        first_row, first_column, stop_row, stop_column = compute_bounds(
            polygon, height, width, FEATHER
        )
        if first_row == stop_row or first_column == stop_column:
            continue
        y = np.arange(first_row, stop_row, dtype=np.float32)[:, None] + 0.5
        x = np.arange(first_column, stop_column, dtype=np.float32) + 0.5
        weights = (compute_depth(polygon, x, y) / (2 * FEATHER) + 0.5).clip(0, 1)
        if uncovered is None:
            uncovered = np.ones((height, width), np.float32)
        weights *= uncovered[first_row:stop_row, first_column:stop_column]
        uncovered[first_row:stop_row, first_column:stop_column] -= weights
        yield from _crop_to_support(index, tile, weights, first_row, first_column, halo)


def _crop_to_support(
    index: int, tile: Tile, weights: FloatArray, top: int, left: int, halo: int | None
) -> Iterator[tuple[int, Tile, FloatArray]]:
    """Yield rectangles that cover the nonzero `weights`, which start at (`top`, `left`)."""
    for bounds in _cover_with_rectangles(weights > 0, halo):
        support = weights[bounds.top : bounds.bottom, bounds.left : bounds.right]
        origin = top + bounds.top, left + bounds.left
        yield index, tile.crop_valid_region(origin, support.shape), support


def _cover_with_rectangles(mask: BoolArray, halo: int | None) -> list[Bounds]:
    """Return disjoint rectangles over `mask`, with a small total area once each has its `halo`.

    The bounding box of a mount would include the prints on it. Without `halo`, that box is used.
    """
    rows, columns = (np.flatnonzero(mask.any(axis)) for axis in (1, 0))
    if not len(rows):
        return []
    box = Bounds(int(rows[0]), int(columns[0]), int(rows[-1]) + 1, int(columns[-1]) + 1)
    if halo is None:
        return [box]

    # Rows with the same occupied cells form a band, and each run of its cells a rectangle.
    cells = np.logical_or.reduceat(mask, np.arange(0, mask.shape[1], _CELL_WIDTH), axis=1)
    cuts = np.flatnonzero((cells[1:] != cells[:-1]).any(1)) + 1
    rectangles: list[Bounds] = []
    for top, bottom in pairwise([0, *cuts.tolist(), len(mask)]):
        runs = np.flatnonzero(np.diff(cells[top], prepend=False, append=False)) * _CELL_WIDTH
        rectangles += [
            Bounds(top, left, bottom, min(right, mask.shape[1]))
            for left, right in runs.reshape(-1, 2).tolist()
        ]

    def compute_area(candidate: list[Bounds]) -> int:
        return sum((b.bottom - b.top + 2 * halo) * (b.right - b.left + 2 * halo) for b in candidate)

    return min([box], rectangles, key=compute_area)
