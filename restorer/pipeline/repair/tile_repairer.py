"""The repair stage's work on one tile, which runs in the thread pool."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from restorer.array_types import BoolArray, FloatArray, ImageArray, IndexArray
from restorer.formats.base import Page
from restorer.imaging.filters import dilate
from restorer.imaging.tiling import TileInterval
from restorer.pipeline.noise_estimation import NoiseEstimate
from restorer.pipeline.repair.large_holes import CoarseFill
from restorer.pipeline.repair.network_detector import STROKE_REACH, NetworkDetector
from restorer.pipeline.repair.proposals import Detector, Proposal, SparsePixels, TileInput


class RepairBand(NamedTuple):
    """The rows that one row of tiles reads. `top` and `left` locate them in the page."""

    top: int
    left: int
    source: ImageArray
    denoised: ImageArray | None
    infrared: ImageArray | None
    requested: BoolArray | None


class TileRepairs(NamedTuple):
    candidates: SparsePixels
    requested: SparsePixels


def _pad_symmetrically(array: ImageArray, shape: tuple[int, ...]) -> ImageArray:
    """Return `array` mirrored past its end, to the height and width of `shape`."""
    padding = [(0, shape[0] - array.shape[0]), (0, shape[1] - array.shape[1]), (0, 0)]
    return np.pad(array, padding[: array.ndim], mode="symmetric") if np.any(padding) else array


@dataclass(frozen=True)
class TileRepairer:
    page: Page
    estimate: NoiseEstimate
    strength: float
    detects: bool  # false if only the requested pixels are repaired
    detector: Detector
    network: NetworkDetector  # fills a user's strokes, whichever the detector
    coarse_fill: CoarseFill | None

    def process_tile(
        self, band: RepairBand, row: TileInterval, column: TileInterval
    ) -> TileRepairs | None:
        shape, columns = (
            (row.stop - row.start, column.stop - column.start),
            slice(column.start, column.stop),
        )
        source, denoised, infrared, requested = (
            None if array is None else _pad_symmetrically(array[:, columns], shape)
            for array in band[2:]
        )
        assert source is not None
        is_valid = np.zeros(source.shape[:2], bool)
        is_valid[row.valid_slice, column.valid_slice] = True
        if not self.detects and (requested is None or not (requested & is_valid).any()):
            return None
        pixels, no_data = self.estimate.fill_no_data(source)
        if no_data is not None:
            is_valid &= ~no_data
        if denoised is not None:
            denoised = self.estimate.fill_no_data(denoised)[0]
        proposal = self.detector.propose_repairs(TileInput(pixels, denoised, infrared))

        top, left = band.top, band.left + column.start
        if requested is not None:
            # The proposal differs in the mirrored padding, so the strokes are mirrored instead.
            inside = np.s_[: len(band.source), : band.source.shape[1] - column.start]
            strokes = _pad_symmetrically((requested & ~proposal.is_filled)[inside], requested.shape)
            if (dilate(strokes, 2 * STROKE_REACH + 1) & is_valid).any():
                coarse = self.coarse_fill
                fallback = coarse.sample_window(top, left, *strokes.shape) if coarse else None
                self.network.fill_strokes(proposal, pixels, strokes, fallback)
        is_candidate = is_valid.take(proposal.candidates) & self.detects
        forced = (
            proposal.candidates[:0] if requested is None else np.flatnonzero(requested & is_valid)
        )
        candidates, evidence = proposal.candidates[is_candidate], proposal.evidence[:, is_candidate]
        return TileRepairs(
            self._extract_pixels(source, proposal, candidates, evidence, top, left),
            self._extract_pixels(source, proposal, forced, np.zeros((0, len(forced))), top, left),
        )

    def _extract_pixels(
        self,
        source: ImageArray,
        proposal: Proposal,
        indices: IndexArray,
        evidence: FloatArray,
        top: int,
        left: int,
    ) -> SparsePixels:
        """Return the repaired values at the flat `indices` of the tile at `top`, `left`."""
        estimate, profile = self.estimate, self.estimate.page_profile.clamp_min_sigma(0)
        rows, columns = np.divmod(indices.astype(np.int32), source.shape[1])
        pixels = source[rows, columns, : self.page.color_channel_count][None]
        rows, columns = rows + top, columns + left
        residuals = np.stack([plane.take(indices) for plane in proposal.residuals])[:, None]
        if self.strength < 1 and profile.exceeds_threshold:
            # The grain that the rest of the image retains. It depends on the position alone.
            size = len(profile.noise_texture)
            grain = profile.noise_texture[rows % size, columns % size]
            grain *= proposal.grain_weight.take(indices) * np.float32(1 - self.strength)
            luminance = estimate.color_space.extract_plane(pixels, 0) + residuals[0]
            residuals[0] += grain * profile.lookup_sigma(luminance)
        values = estimate.color_space.apply_residual(pixels, residuals, self.page.max_value)
        if estimate.no_data:
            estimate.no_data.revert_collisions(values, pixels)
        return SparsePixels(rows, columns, values[0].T, evidence)
