"""A page reduced to the intensity and noise energy of square cells, and straight edges in them."""

from collections.abc import Iterable
from dataclasses import dataclass

import cv2
import numpy as np

from restorer.array_types import FloatArray
from restorer.imaging.polygons import compute_normal

_MAX_CELL_COUNT = 500_000
_MIXED_DIFFERENCE = np.array([[1, -1], [-1, 1]], np.float32)  # zero on axis-aligned edges
_ENERGY_FLOOR = 3e-4  # of the dynamic range
_SEGMENT_COUNT = 12  # of an edge
_MIN_STEP_SCORE = 0.6
_STEP_WIDTH = 4  # cells that are averaged on each side of an edge


def choose_cell_size(height: int, width: int) -> int:
    """Return the smallest even size, in pixels, that keeps the cell count bounded."""
    return 2 * int(np.ceil(np.sqrt(height * width / _MAX_CELL_COUNT) / 2))


def average_blocks(plane: FloatArray, size: int) -> FloatArray:
    """Return the mean of each whole block of `size` x `size` in float32 (height, width)."""
    height, width = (length // size for length in plane.shape)
    whole_blocks = plane[: height * size, : width * size]
    return cv2.resize(whole_blocks, (width, height), interpolation=cv2.INTER_AREA)


@dataclass(frozen=True)
class CellMaps:
    """Both maps are float32 (rows, columns)."""

    cell_size: int
    intensity: FloatArray
    energy: FloatArray  # the mean absolute high-pass at two scales, about 1.5 sigma

    @classmethod
    def from_bands(cls, luminance_bands: Iterable[FloatArray], cell_size: int) -> "CellMaps":
        """Each band is float32 (rows, width); all but the last have whole cells."""
        intensities, energies = [], []
        for band in luminance_bands:
            if len(band) >= cell_size:
                half = average_blocks(band, 2)
                energy = average_blocks(np.abs(cv2.filter2D(band, -1, _MIXED_DIFFERENCE / 2)), 2)
                energy += np.abs(cv2.filter2D(half, -1, _MIXED_DIFFERENCE))
                intensities.append(average_blocks(half, cell_size // 2))
                energies.append(average_blocks(energy, cell_size // 2))
        return cls(cell_size, np.vstack(intensities), np.vstack(energies))

    def normalize(self, dynamic_range: float) -> "CellMaps":
        """Return the maps in units of `dynamic_range`, as edge fitting and segmentation expect."""
        energy = self.energy / dynamic_range + _ENERGY_FLOOR
        return CellMaps(self.cell_size, self.intensity / dynamic_range, energy)

    def downsample(self, factor: int) -> "CellMaps":
        maps = (average_blocks(each, factor) for each in (self.intensity, self.energy))
        return CellMaps(self.cell_size * factor, *maps)

    def sample_strip(
        self, start: FloatArray, end: FloatArray, first_offset: float, column_count: int
    ) -> tuple[FloatArray, FloatArray]:
        """Return both maps, resampled so that the line from `start` to `end` runs downwards.

        Column `index` lies `first_offset + index` cells from the line, along its normal.
        """
        length, normal = np.hypot(*(end - start)), compute_normal(start, end)
        direction = (end - start) / length
        origin = start / self.cell_size + first_offset * normal + direction / 2 - 0.5
        transform = np.column_stack([normal, direction, origin])
        size = column_count, max(int(length / self.cell_size), 1)
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        intensity, energy = (
            cv2.warpAffine(each, transform, size, flags=flags, borderMode=cv2.BORDER_REPLICATE)
            for each in (self.intensity, self.energy)
        )
        return intensity, energy

    def fit_edge(
        self, start: FloatArray, end: FloatArray, radius: int
    ) -> tuple[FloatArray, FloatArray, float]:
        """Move each end by up to `radius` cells, onto the strongest straight step.

        Returns the new ends, and the fraction of the edge that shows a sharp step.
        """
        reach = radius + _STEP_WIDTH
        intensity, energy = self.sample_strip(start, end, 0.5 - reach, 2 * reach)
        size = 2 * reach, _SEGMENT_COUNT

        def reduce_segments(strip: FloatArray) -> FloatArray:
            return cv2.resize(strip, size, interpolation=cv2.INTER_AREA)

        # Score `index` is for the step between columns `index + _STEP_WIDTH - 1` and the next.
        count = 2 * radius + 1
        gradient = reduce_segments(np.abs(np.diff(intensity, append=intensity[:, -1:]))) + 2e-3
        gradient /= np.median(gradient, axis=1, keepdims=True)
        sides = cv2.blur(np.log(reduce_segments(energy)), (_STEP_WIDTH, 1), anchor=(0, 0))
        scores = np.abs(sides[:, :count] - sides[:, _STEP_WIDTH:][:, :count]).clip(0, 2)
        scores += np.log(gradient[:, _STEP_WIDTH - 1 :][:, :count]).clip(0, 3)

        offsets = np.linspace(-radius, radius, 2 * count - 1)
        start_offsets, end_offsets = (each.ravel() for each in np.meshgrid(offsets, offsets))
        scores_by_line = np.empty((len(start_offsets), _SEGMENT_COUNT))
        for index, segment_scores in enumerate(scores):
            positions = start_offsets + (end_offsets - start_offsets) * (index + 0.5) / len(scores)
            scores_by_line[:, index] = np.interp(positions + radius, range(count), segment_scores)
        best = scores_by_line.sum(1).argmax()
        shift = compute_normal(start, end) * self.cell_size
        support = float((scores_by_line[best] > _MIN_STEP_SCORE).mean())
        return start + start_offsets[best] * shift, end + end_offsets[best] * shift, support
