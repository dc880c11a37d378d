"""Denoising a smooth chroma plane at half resolution, for a quarter of the network's work.

The detail that half resolution cannot hold is restored from the source where it exceeds the noise,
and from the denoised luminance where the two correlate. Planes are float32 numpy arrays or tensors
of (height, width), with sides that are multiples of FACTOR.
"""

from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np

from restorer.array_types import ArrayOrTensor, FloatArray
from restorer.imaging.noise_profile import (
    BAND_COUNT,
    COLUMN_STREAKS,
    ELONGATION,
    FRACTION_FLOOR,
    NoiseProfile,
    get_spectrum_labels,
)
from restorer.imaging.ops import blur, downsample, upsample

FACTOR = 2
_MAX_EXCESS_ENERGY = 0.02  # of the noise's; a plane with more fine detail needs full resolution
_BLOCK_SIZE = 8
_SHRINKAGE_THRESHOLD = 1.8  # the local energy up to which detail is noise, in units of the noise's
_GUIDE_REGULARIZER = 0.5  # likewise, the luminance energy below which the regression is damped


class SubsampledNoise(NamedTuple):
    profile: NoiseProfile  # at half resolution
    gain: float  # its sigma, relative to that at full resolution
    detail_gain: float  # likewise, the sigma of what subsampling removes


def _extract_detail(plane: ArrayOrTensor, subsampled: ArrayOrTensor) -> ArrayOrTensor:
    return plane - upsample(subsampled, FACTOR, cubic=True)


@cache
def _get_band_responses(size: int = 128) -> FloatArray:
    """Return, for unit energy in each band, the subsampled band energies and the detail energy."""
    bands, subsampled_bands = (get_spectrum_labels(n, n)[0] for n in (size, size // FACTOR))
    spectrum = np.fft.rfft2(np.random.default_rng(0).standard_normal((size, size)))
    responses = []
    for band in range(BAND_COUNT):
        noise = np.fft.irfft2(spectrum * (bands == band).reshape(spectrum.shape))
        noise = (noise / noise.std()).astype(np.float32)
        subsampled = downsample(noise, FACTOR)
        energies = np.bincount(subsampled_bands, np.abs(np.fft.rfft2(subsampled)).ravel() ** 2)
        energies *= subsampled.var() / energies.sum()
        responses.append([*energies, _extract_detail(noise, subsampled).var()])
    return np.array(responses)


def subsample_noise(profile: NoiseProfile) -> SubsampledNoise:
    energies = profile.get_spectrum_fractions()[:ELONGATION] ** 2 + 1e-9
    energies /= energies.sum()
    *band_energies, detail_energy = energies[:BAND_COUNT] @ _get_band_responses()
    streak_energies = energies[COLUMN_STREAKS:] / FACTOR  # averaged along one axis only
    energies = np.append(band_energies, streak_energies)
    gain = float(np.sqrt(energies.sum()))
    descriptor = profile.spectrum_descriptor.copy()
    descriptor[:ELONGATION] = np.log(np.sqrt(energies) / gain + FRACTION_FLOOR)
    return SubsampledNoise(
        replace(profile.scale_sigma(gain), spectrum_descriptor=descriptor),
        gain,
        float(np.sqrt(detail_energy + streak_energies.sum())),
    )


def is_smooth(patches: FloatArray, sigmas: FloatArray, profile: NoiseProfile) -> bool:
    """Whether the finest detail of chroma `patches` (count, size, size) is nearly all noise.

    `sigmas` (count,) is the noise in each patch.
    """
    size = patches.shape[-1]
    plane = (patches / sigmas[:, None, None].astype(np.float32)).reshape(-1, size)
    # Each patch loses its border, where the interpolation reads its neighbor.
    margin = _BLOCK_SIZE // 2
    detail = _extract_detail(plane, downsample(plane, FACTOR)).reshape(patches.shape)
    detail = detail[:, margin:-margin, margin:-margin].reshape(-1, size - _BLOCK_SIZE)
    energies = downsample(np.square(detail), _BLOCK_SIZE)
    # The median is the noise, unless a texture covers most of the area.
    noise_energy = min(np.median(energies), 1.5 * subsample_noise(profile).detail_gain ** 2)
    return bool(energies.mean() - noise_energy < _MAX_EXCESS_ENERGY)


def compute_guide(denoised_luminance: ArrayOrTensor) -> ArrayOrTensor:
    return denoised_luminance - blur(denoised_luminance, 7, 1.2)


def upsample_residual(
    plane: ArrayOrTensor,
    subsampled: ArrayOrTensor,
    subsampled_residual: ArrayOrTensor,
    guide: ArrayOrTensor,
    sigma: ArrayOrTensor,
    detail_gain: float,
) -> ArrayOrTensor:
    """Return the residual of `plane`, in units of `sigma`, from that of its `subsampled` copy."""
    detail = _extract_detail(plane, subsampled) / sigma
    threshold = _SHRINKAGE_THRESHOLD * detail_gain**2
    energy = blur(downsample(detail * detail, FACTOR), 7, 1.2)
    residual = upsample(subsampled_residual, FACTOR, cubic=True) / sigma
    residual -= detail * upsample(threshold / energy.clip(threshold, None), FACTOR)

    # Noise is independent of the guide, so the part of the residual that follows it is image.
    guide = guide / sigma
    covariance, variance = (
        blur(downsample(guide * each, FACTOR), 11, 2) for each in (residual, guide)
    )
    residual -= guide * upsample(covariance / (variance + _GUIDE_REGULARIZER), FACTOR)
    return residual
