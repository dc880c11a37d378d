"""A coarse fill for painted holes that are wider than a tile's context."""

from dataclasses import dataclass

import cv2
import numpy as np

from restorer.array_types import FloatArray
from restorer.formats.base import Page
from restorer.formats.masks import PageMasks
from restorer.imaging.hole_filling import fill_by_pyramid
from restorer.pipeline.noise_estimation import NoiseEstimate

_MIN_CELL_SIZE = 8
_MAX_CELL_COUNT = 1_000_000
_MIN_HOLE_WIDTH = 40
_BAND_PIXEL_COUNT = 2_000_000


@dataclass(frozen=True)
class CoarseFill:
    colors: FloatArray  # (rows of cells, columns of cells, colors), in stored units
    cell_size: int

    def sample_window(self, top: int, left: int, height: int, width: int) -> FloatArray:
        """Return a window of the page as float32 (height, width, colors)."""
        scale = 1 / self.cell_size
        x, y = ((start + 0.5) * scale - 0.5 for start in (left, top))
        matrix = np.array([[scale, 0, x], [0, scale, y]])
        flags, border = cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP, cv2.BORDER_REPLICATE
        return np.atleast_3d(
            cv2.warpAffine(self.colors, matrix, (width, height), None, flags, border)
        )


def _has_large_hole(masks: PageMasks, top: int, bottom: int, band_height: int) -> bool:
    samples = []
    for start in range(top, bottom, band_height):
        requested = masks.read_requested(start, min(start + band_height, bottom))
        if requested is None:
            return False
        samples.append(requested[::_MIN_CELL_SIZE, ::_MIN_CELL_SIZE].astype(np.uint8))
    kernel = np.ones((_MIN_HOLE_WIDTH // _MIN_CELL_SIZE - 1,) * 2, np.uint8)
    return bool(cv2.erode(np.concatenate(samples), kernel).any())


def compute_coarse_fill(
    page: Page, estimate: NoiseEstimate, masks: PageMasks, top: int, bottom: int
) -> CoarseFill | None:
    """Return None unless rows `top` to `bottom` have a large hole, since this reads the page."""
    cell_size = _MIN_CELL_SIZE * int(
        np.ceil(np.sqrt(page.height * page.width / _MAX_CELL_COUNT) / _MIN_CELL_SIZE)
    )
    band_height = cell_size * max(_BAND_PIXEL_COUNT // (page.width * cell_size), 1)
    if not _has_large_hole(masks, top, bottom, band_height):
        return None
    rows_of_cells = []
    for start in range(0, page.height, band_height):
        stop = min(start + band_height, page.height)
        pixels, requested = page.read(start, stop), masks.read_requested(start, stop)
        assert requested is not None
        known = (~requested).astype(np.float32)[..., None]
        band = np.dstack([estimate.fill_no_data(pixels)[0].astype(np.float32) * known, known])
        padding = [(0, -size % cell_size) for size in band.shape[:2]]
        band, scale = np.pad(band, [*padding, (0, 0)], mode="edge"), 1 / cell_size
        rows_of_cells.append(cv2.resize(band, None, None, scale, scale, cv2.INTER_AREA))
    cells = np.concatenate(rows_of_cells)
    if not cells[..., -1].any():
        return None
    return CoarseFill(fill_by_pyramid(cells[..., :-1], cells[..., -1].copy()), cell_size)
