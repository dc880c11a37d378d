"""Small patches from all of a scan, and the statistics from which its noise is estimated."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from array_api_compat import array_namespace, device

from restorer.array_types import ArrayOrTensor, BoolArray, FloatArray, ImageArray, IndexArray
from restorer.imaging.noise_profile import (
    INTENSITY_KNOT_COUNT,
    SPATIAL_KNOT_COUNT,
    compute_interpolation_weights,
)
from restorer.imaging.ops import convert_like

PATCH_SIZE = 32
MAX_PATCH_COUNT = 2048
_JPEG_BLOCK_SIZE = 8  # patches start on this grid
_ENERGY_FLOOR = 2e-8  # (0.04 / 255) squared: below any noise that matters
_MAX_FLAT_SPREAD = 0.9  # the range of log sigma among the blocks of a patch of noise
_RING_EDGES = {
    32: (0.02, 0.04, 0.07, 0.11, 0.16, 0.23, 0.32, 0.43, 0.55),
    16: (0.07, 0.13, 0.2, 0.29, 0.4, 0.53),
    8: (0.15, 0.3, 0.48),
}


def compute_patch_origins(
    height: int, width: int, max_count: int = MAX_PATCH_COUNT, min_stride: int = PATCH_SIZE // 2
) -> tuple[IndexArray, IndexArray]:
    """Return the rows and the columns at which patches start, evenly spread over the scan."""
    max_row_count, max_column_count = (
        max((size - PATCH_SIZE) // min_stride + 1, 1) for size in (height, width)
    )
    # Each row of patches costs a read, so a large scan gets fewer rows than columns.
    row_count = min(max_row_count, max(round((max_count * height / width) ** 0.5 * 0.7), 4), 256)
    column_count = min(max_column_count, max(max_count // row_count, 1))
    row_count = min(max_row_count, max(max_count // column_count, 1))

    def spread_origins(size: int, count: int) -> IndexArray:
        origins = np.linspace(0, max(size - PATCH_SIZE, 0), count).astype(int)
        return origins // _JPEG_BLOCK_SIZE * _JPEG_BLOCK_SIZE

    return spread_origins(height, row_count), spread_origins(width, column_count)


def compute_patch_centers(
    rows: ImageArray, columns: ImageArray, height: int, width: int
) -> FloatArray:
    """Return the center of each patch, as (count, 2) row and column fractions of the frame."""
    grid = np.meshgrid(
        (rows + PATCH_SIZE / 2) / height, (columns + PATCH_SIZE / 2) / width, indexing="ij"
    )
    return np.stack(grid, -1).reshape(-1, 2).clip(0, 1)


@dataclass(frozen=True)
class PatchFeatures:
    """The noise estimator's input, one row per patch, and the range that it is scaled to.

    For a batch of scans, the fields are tensors with a leading batch axis.
    """

    features: ArrayOrTensor
    intensity_weights: ArrayOrTensor
    spatial_weights: ArrayOrTensor
    black_level: ArrayOrTensor
    dynamic_range: ArrayOrTensor

    @property
    def block_log_sigmas(self) -> FloatArray:
        """The log RMS of one scan's 8 x 8 blocks, relative to the dynamic range.

        The shape is (patches, 4 ranks, 4 frequency bands). The ranks are 0, 3, 8 and 15 of 16.
        """
        return 2 * (self.features[:, -21:-5].reshape(-1, 4, 4) - 2)

    def find_flat_patches(self, min_sigma: float) -> BoolArray:
        """Return which of one scan's patches hold only noise: their blocks have equal energy.

        `min_sigma` is relative to the dynamic range, and leaves out blank and clipped patches.
        """
        log_sigmas = self.block_log_sigmas[..., 1:3]
        spread = (log_sigmas[:, -1] - log_sigmas[:, 0]).mean(1)
        return (spread < _MAX_FLAT_SPREAD) & (log_sigmas[:, 0].max(1) > np.log(min_sigma))

    def compute_log_sigma(
        self, log_sigma_by_intensity: ArrayOrTensor, log_spatial_gain: ArrayOrTensor
    ) -> ArrayOrTensor:
        """Each patch's log sigma, from the estimator's curve and its flattened grid."""
        by_intensity = self.intensity_weights @ log_sigma_by_intensity[..., None]
        return (by_intensity + self.spatial_weights @ log_spatial_gain[..., None])[..., 0]


def compute_dynamic_range(patches: ArrayOrTensor) -> tuple[ArrayOrTensor, ArrayOrTensor]:
    """The black level and the dynamic range of (..., count, rows, columns), without outliers.

    The range is at least a quarter of that between the extremes. Without this floor it collapses
    on a nearly blank page, and on a screen whose period matches the sampling.
    """
    xp, batch_shape = array_namespace(patches), patches.shape[:-3]
    samples = xp.sort(patches[..., 3::8, 3::8].reshape(*batch_shape, -1), axis=-1, stable=False)
    outlier_count = samples.shape[-1] // 500
    pixels = patches.reshape(*batch_shape, -1)
    extremes = [xp.min(pixels, axis=-1), xp.max(pixels, axis=-1)]
    robust_ends = [samples[..., outlier_count], samples[..., -1 - outlier_count]]
    black_level, white_level, low, high = xp.astype(xp.stack([*robust_ends, *extremes]), xp.float64)
    deficit = ((high - low) / 4 - (white_level - black_level)).clip(0, None)
    fraction = deficit / ((high - low) - (white_level - black_level)).clip(1e-300, None)
    black_level, white_level = (
        black_level + (low - black_level) * fraction,
        white_level + (high - white_level) * fraction,
    )
    dynamic_range = xp.maximum(white_level - black_level, 1e-4 * abs(white_level)).clip(1e-12, None)
    if not batch_shape:
        return float(black_level), float(dynamic_range)
    return tuple(
        xp.astype(value, xp.float32)[:, None, None] for value in (black_level, dynamic_range)
    )


def extract_patch_features(
    patches: ArrayOrTensor, intensities: ArrayOrTensor, centers: ArrayOrTensor
) -> PatchFeatures:
    """Describe float32 `patches` (count, PATCH_SIZE, PATCH_SIZE), or a tensor batch of such.

    `intensities` holds the same patches' luminance. `centers` is (count, 2), from 0 to 1.
    """
    xp, leading_shape = array_namespace(patches), patches.shape[:-2]
    black_level, dynamic_range = compute_dynamic_range(intensities)

    def flatten_pixels(values: ArrayOrTensor) -> ArrayOrTensor:
        return values.reshape(*leading_shape, -1)

    def compute_mean(values: ArrayOrTensor) -> ArrayOrTensor:
        return xp.mean(xp.astype(flatten_pixels(values), xp.float32, copy=False), axis=-1)[
            ..., None
        ]

    means = compute_mean(patches)
    scaled = flatten_pixels(patches) - means
    scaled *= 1 / dynamic_range
    scaled = scaled.reshape(-1, PATCH_SIZE, PATCH_SIZE)
    means = means if intensities is patches else compute_mean(intensities)
    intensity = (means - black_level) / dynamic_range

    quadrant_energies = _compute_band_energies(scaled, 16)
    flattest = xp.argmin(quadrant_energies[..., :12].sum(-1), axis=1)
    subsampled = flatten_pixels(intensities[..., ::2, ::2])
    parts = [
        _compute_band_energies(scaled, 32),
        quadrant_energies[xp.arange(len(scaled), device=device(scaled)), flattest],
        xp.max(quadrant_energies, axis=1),
        xp.sort(_compute_band_energies(scaled, 8), axis=1, stable=False)[:, [0, 3, 8, 15]],
        intensity * 2 - 1,
        xp.std(subsampled, axis=-1)[..., None] * (4 / dynamic_range),
        2 * compute_mean(subsampled <= black_level + dynamic_range * 1e-3),
        2 * compute_mean(subsampled >= black_level + dynamic_range * 0.999),
        _compute_blockiness(scaled),
    ]
    y_weights, x_weights = (
        compute_interpolation_weights(centers[..., axis], SPATIAL_KNOT_COUNT) for axis in (0, 1)
    )
    return PatchFeatures(
        xp.concat([flatten_pixels(part) for part in parts], axis=-1),
        compute_interpolation_weights(intensity[..., 0], INTENSITY_KNOT_COUNT),
        (y_weights[..., None] * x_weights[..., None, :]).reshape(*centers.shape[:-1], -1),
        black_level,
        dynamic_range,
    )


def _compute_band_energies(patches: ArrayOrTensor, block_size: int) -> ArrayOrTensor:
    """Return the log DCT energy as (patches, blocks, bands), centered near zero."""
    transform, bands = (
        convert_like(matrix, patches) for matrix in _get_block_transform(block_size)
    )
    count, blocks_per_side = len(patches), PATCH_SIZE // block_size
    along_rows = (patches.reshape(-1, PATCH_SIZE) @ transform.T).reshape(patches.shape)
    power = transform[:block_size, :block_size] @ along_rows.reshape(-1, block_size, PATCH_SIZE)
    power *= power
    energy = power.reshape(-1, block_size * PATCH_SIZE) @ bands
    log_energy = array_namespace(patches).log(energy + _ENERGY_FLOOR)
    return (log_energy / 4 + 2).reshape(count, blocks_per_side**2, -1)


@cache
def _get_block_transform(block_size: int) -> tuple[FloatArray, FloatArray]:
    """Return the DCT of a row of blocks, and the matrix that averages it in each block's bands."""
    index = np.arange(block_size)
    basis = np.cos(np.pi * index[:, None] * (index + 0.5) / block_size)
    basis /= np.linalg.norm(basis, axis=1, keepdims=True)
    y, x = np.meshgrid(index, index, indexing="ij")
    label = np.searchsorted(_RING_EDGES[block_size], np.hypot(y, x) / (2 * block_size))
    if block_size > 8:
        # Edges and streaks lie along the axes, so those get bands of their own.
        sector = np.select([y == 0, x == 0, y > 2 * x, x > 2 * y], [3, 4, 1, 2])
        label = np.where(sector > 2, label // 2, label) + 100 * sector
    label[0, 0] = -1
    is_member = label.reshape(-1, 1) == np.unique(label)[1:]
    weights = (is_member / is_member.sum(0)).reshape(block_size, block_size, -1)
    identity = np.eye(PATCH_SIZE // block_size)
    bands = np.vstack([np.kron(identity, row_weights) for row_weights in weights])
    return np.kron(identity, basis).astype(np.float32), bands.astype(np.float32)


def _compute_blockiness(patches: FloatArray) -> FloatArray:
    """Return the log ratio of the steps on JPEG's block grid to those between its lines."""
    xp, steps = array_namespace(patches), convert_like(_get_step_matrix(), patches)
    magnitudes = abs(steps @ patches) + abs(steps @ patches.swapaxes(1, 2))
    means = magnitudes.reshape(len(patches), 2, -1).mean(2) + 1e-4
    return 2 * xp.log(means[:, 0] / means[:, 1])


@cache
def _get_step_matrix() -> FloatArray:
    """Return the differences across three lines of the block grid, then three between them."""
    return np.diff(np.eye(PATCH_SIZE, dtype=np.float32), axis=0)[[7, 15, 23, 3, 11, 19]]
