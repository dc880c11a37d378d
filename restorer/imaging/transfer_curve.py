"""The root curve under which the noise of a linear scan is nearly even across intensities."""

from dataclasses import dataclass

import numpy as np
from array_api_compat import array_namespace

from restorer.array_types import FloatArray
from restorer.imaging.noise_features import PatchFeatures
from restorer.imaging.noise_profile import INTENSITY_KNOT_COUNT, NoiseProfile

_MAX_PATCH_COUNT = 256
_BLOCK_SIZE = 8
_BIN_COUNT, _MIN_BIN_COUNT = 8, 4
_MIN_BIN_WIDTH = 0.15  # in log intensity
_MIN_FLAT_BIN_SIZE = 2  # patches
_MIN_BIN_SIZE = 12  # blocks
_OFFSET = 0.002  # of white; it keeps the curve's slope finite at black
# Sigma grows as intensity ** slope, across a range of log intensity.
_MIN_SLOPE = 0.4
_MIN_LOG_SIGMA_RANGE = 1.2
_MIN_FLAT_SLOPE = 0.2
_MIN_SIGMA_RATIO = 1.2  # of the estimated noise, in lighter patches over the dark ones
_MIN_FLAT_SIGMA = 0.06 / 255  # of the dynamic range
_FOURTH_ROOT_MIN_SLOPE = 0.7
_FOURTH_ROOT_MIN_LOG_RANGE = 2.4


@dataclass(frozen=True)
class TransferCurve:
    """Adds `offset`, and takes the square root `root_count` times."""

    root_count: int
    offset: float

    @property
    def exponent(self) -> float:
        return 0.5**self.root_count

    def encode(self, values: FloatArray) -> FloatArray:
        """Return `values` of any shape and dtype, in stored units, as float32 on the curve."""
        xp = array_namespace(values)
        encoded = (xp.astype(values, xp.float32) + self.offset).clip(self.offset / 2, None)
        for _ in range(self.root_count):
            encoded **= 0.5
        return encoded

    def decode_residual(self, encoded: FloatArray, residual: FloatArray) -> FloatArray:
        """Return the change in stored units that adds `residual` to `encoded`; 0 stays exact."""
        for _ in range(self.root_count):
            encoded, residual = encoded * encoded, residual * (2 * encoded + residual)
        return residual

    def compute_gain(self, encoded: FloatArray) -> FloatArray:
        """Return the stored units per encoded unit at `encoded`."""
        power: int = 2**self.root_count
        return power * encoded ** (power - 1)


def choose_transfer_curve(
    patches: FloatArray, features: PatchFeatures, profile: NoiseProfile
) -> TransferCurve | None:
    """Return the curve for float32 luminance `patches` (count, 32, 32), or None if none helps.

    `features` and `profile` are those of `patches`, in stored units.
    """
    black_level = features.black_level
    white_level = black_level + features.dynamic_range
    if white_level <= max(-20 * black_level, 0):
        return None
    offset = _OFFSET * white_level - min(black_level, 0)
    # Texture also grows with intensity, so the estimator and the flat patches can veto a curve.
    # The lightest patches may be a clear border, which has no noise.
    sigmas = profile.lookup_sigma(np.quantile(patches.mean((1, 2)), [0.1, 0.3, 0.5, 0.7, 0.9]))
    if sigmas.max() < _MIN_SIGMA_RATIO * sigmas[0]:
        return None
    flat_slope, _ = _fit_slope(*_measure_flat_patches(features, offset), _MIN_FLAT_BIN_SIZE)
    if flat_slope is not None and flat_slope < _MIN_FLAT_SLOPE:
        return None
    slope, log_range = _fit_slope(*_measure_blocks(patches, offset), _MIN_BIN_SIZE)
    if slope is None or slope < _MIN_SLOPE or slope * log_range < _MIN_LOG_SIGMA_RANGE:
        return None
    is_steep = slope > _FOURTH_ROOT_MIN_SLOPE and log_range > _FOURTH_ROOT_MIN_LOG_RANGE
    return TransferCurve(2 if is_steep else 1, offset)


def _measure_flat_patches(features: PatchFeatures, offset: float) -> tuple[FloatArray, FloatArray]:
    """Return the log intensity and the log sigma of each patch that holds only noise."""
    is_flat = features.find_flat_patches(_MIN_FLAT_SIGMA)
    fractions = features.intensity_weights[is_flat] @ np.linspace(0, 1, INTENSITY_KNOT_COUNT)
    intensity = features.black_level + features.dynamic_range * fractions + offset
    return np.log(intensity), features.block_log_sigmas[is_flat, 1:3, 1:3].mean((1, 2))


def _measure_blocks(patches: FloatArray, offset: float) -> tuple[FloatArray, FloatArray]:
    """Return the log intensity and the log high-pass energy of the blocks of `patches`."""
    patches = patches[:: -(-len(patches) // _MAX_PATCH_COUNT)]
    count = patches.shape[-1] // _BLOCK_SIZE
    blocks = patches.reshape(-1, count, _BLOCK_SIZE, count, _BLOCK_SIZE).transpose(2, 4, 0, 1, 3)
    blocks = blocks.reshape(_BLOCK_SIZE, _BLOCK_SIZE, -1)
    halved = (blocks[::2, ::2] + blocks[1::2, ::2] + blocks[::2, 1::2] + blocks[1::2, 1::2]) / 4
    fine, coarse = (
        np.abs(np.diff(np.diff(each, axis=0), axis=1)).mean((0, 1)) for each in (blocks, halved)
    )
    energy, intensity = fine / 2 + coarse, halved.mean((0, 1)) + offset
    is_usable = (fine > 1e-3 * offset) & (energy < 0.6 * intensity)  # not blank, nor clipped black
    return np.log(intensity[is_usable]), np.log(energy[is_usable])


def _fit_slope(
    log_intensity: FloatArray, log_sigma: FloatArray, min_bin_size: int
) -> tuple[float | None, float]:
    """Return the slope of the noise floor, if enough intensities occur, and their log range.

    It is the Theil-Sen slope of bins, which a clear border or one textured bin cannot tilt.
    """
    if len(log_intensity) < _MIN_BIN_COUNT * min_bin_size:
        return None, 0.0
    order = np.argsort(log_intensity)
    log_intensity, log_sigma = log_intensity[order], log_sigma[order]
    low, high = log_intensity[len(order) // 200], log_intensity[-1 - len(order) // 200]
    bin_width = max((high - low) / _BIN_COUNT, _MIN_BIN_WIDTH)
    starts = np.searchsorted(log_intensity, low + bin_width * np.arange(1, _BIN_COUNT))
    points = [
        (intensities.mean(), np.sort(sigmas)[len(sigmas) // 4])
        for intensities, sigmas in zip(
            np.split(log_intensity, starts), np.split(log_sigma, starts), strict=True
        )
        if len(sigmas) >= min_bin_size
    ]
    if len(points) < _MIN_BIN_COUNT:
        return None, 0.0
    x, y = np.array(points).T
    first, second = np.triu_indices(len(points), 1)
    return float(np.median((y[second] - y[first]) / (x[second] - x[first]))), float(np.ptp(x))
