"""Tile normalization: the denoiser's input is the tile's high-pass, in units of the local noise.

Exposure and bit depth cancel, and reduced precision rounds only the residual. Each function
takes float32 numpy planes of (height, width), or tensors of (batch, height, width), in the
scan's own units. Both sides are multiples of DOWNSAMPLE_FACTOR. A `coarse` plane is downsampled.
"""

import numpy as np

from restorer.array_types import ArrayOrTensor
from restorer.imaging.noise_profile import NoiseProfile, Window
from restorer.imaging.ops import blur, downsample, upsample

WHOLE_FRAME: Window = (0.0, 1.0, 0.0, 1.0)


def compute_sigma_map(
    coarse_luma: ArrayOrTensor, profile: NoiseProfile, window: Window
) -> ArrayOrTensor:
    """The noise's sigma at each pixel of the tile that covers `window` of the page."""
    top, bottom, left, right = window
    height, width = coarse_luma.shape[-2:]
    rows = top + (np.arange(height) + 0.5) * (bottom - top) / height
    columns = left + (np.arange(width) + 0.5) * (right - left) / width
    return upsample(profile.compute_sigma_grid(blur(coarse_luma, 3, 0.6), rows, columns))


def compute_normalized_high_pass(
    plane: ArrayOrTensor, coarse: ArrayOrTensor, sigma: ArrayOrTensor
) -> ArrayOrTensor:
    """`plane` minus its low-pass, divided by `sigma`."""
    high_pass = upsample(-blur(coarse, 9, 1.8))
    high_pass += plane
    high_pass /= sigma
    return high_pass


def normalize_tile(
    luma: ArrayOrTensor, profile: NoiseProfile, window: Window = WHOLE_FRAME
) -> tuple[ArrayOrTensor, ArrayOrTensor]:
    """The denoiser's input for a luminance tile, and the sigma map that scales its output."""
    coarse = downsample(luma)
    sigma_map = compute_sigma_map(coarse, profile, window)
    return compute_normalized_high_pass(luma, coarse, sigma_map), sigma_map
