"""Interpolation under defects: the network's prefill, and the refinement of its fill."""

import cv2
import numpy as np

from restorer.array_types import BoolArray, FloatArray
from restorer.imaging.filters import blur, dilate

_RELIABLE_CONTRAST = 0.03  # of the dynamic range; a pixel that changes less is trusted
_FILL_ERROR = 0.07  # the network's typical error, as a fraction of the defect's contrast
_SHRINKAGE_WINDOW = (15, 15)


def fill_by_normalized_convolution(
    plane: FloatArray, mask: BoolArray, fallback: FloatArray | None = None
) -> FloatArray:
    """Return float32 `plane`, with each masked pixel set to the mean of the unmasked ones near it.

    More than 24 pixels inside a hole, the value is that of `fallback`, by default `plane`.
    """
    known = (~mask).astype(np.float32)
    weighted, filled = np.dstack([plane * known, known]), plane.copy()
    total, weight = (cv2.blur(weighted, (9, 9))[mask] + 0.02 * cv2.blur(weighted, (49, 49))[mask]).T
    fallback, fallback_weight = (plane, 1e-6) if fallback is None else (fallback, 2e-3)
    filled[mask] = (total + fallback_weight * fallback[mask]) / (weight + fallback_weight)
    return filled


def fill_by_pyramid(total: FloatArray, weight: FloatArray) -> FloatArray:
    """Push-pull interpolation across holes of any size.

    `total` is float32 (height, width, channels), premultiplied by `weight`, which is float32
    (height, width) from 0 in a hole to 1.
    """
    height, width, channel_count = total.shape
    if weight.min() >= 1 or max(height, width) == 1:
        return total / np.maximum(weight, 1e-12)[..., None]
    coarse_weight = cv2.pyrDown(weight)
    gain = 1 / np.maximum(coarse_weight, 0.25)
    coarse_total = np.atleast_3d(cv2.pyrDown(total)) * gain[..., None]
    coarse = fill_by_pyramid(coarse_total, coarse_weight * gain)
    upsampled = cv2.pyrUp(coarse)[:height, :width].reshape(height, width, channel_count)
    return total + upsampled * (1 - weight[..., None])


def refine_fill(plane: FloatArray, residual: FloatArray, sigma: float) -> FloatArray:
    """Return `plane + residual` with less of the residue that the network's errors leave.

    Both are float32 (height, width) in units of the dynamic range, like the noise's `sigma`.
    The network cancels a defect only to within several percent of its contrast, so the stronger
    the defect, the more the result relies on the neighbors.
    """
    filled, contrast, indices = plane + residual, np.abs(residual), np.flatnonzero(residual != 0)
    fill, strength = filled.take(indices), contrast.take(indices)

    weight = 1 / (1 + np.square(contrast / _RELIABLE_CONTRAST))
    total, norm = (blur(x, 1.5).take(indices) for x in (filled * weight, weight))
    fill += (total / norm - fill) * np.minimum(1.3 * strength / (strength + 0.15), 1)

    # Wiener shrinkage to the local mean, which takes effect where the surroundings are flat.
    def compute_local_mean(values: FloatArray) -> FloatArray:
        return cv2.blur(values, _SHRINKAGE_WINDOW).take(indices)

    known = (contrast < _RELIABLE_CONTRAST).astype(np.float32)
    known_fraction = compute_local_mean(known) + 1e-6
    mean = compute_local_mean(known * filled) / known_fraction
    variance = compute_local_mean(known * np.square(filled)) / known_fraction - np.square(mean)
    texture_variance = np.maximum(variance - sigma**2, sigma**2 / 10 + 1e-9)
    peak = dilate(contrast, 3).take(indices)
    error_variance = np.square(_FILL_ERROR * peak) * (known_fraction > 0.15)
    filled.put(indices, fill + (mean - fill) * error_variance / (error_variance + texture_variance))
    return filled


def interpolate_chroma(
    chroma: FloatArray, contrast: FloatArray, fallback: FloatArray | None = None
) -> FloatArray:
    """Return a smoothed float32 `chroma` plane, from the pixels whose luminance barely changes.

    `contrast` is the change of luminance, in units of the dynamic range.
    """
    unknown = np.abs(contrast) >= _RELIABLE_CONTRAST
    weight = np.where(unknown, np.float32(0.02), np.float32(1))
    filled = fill_by_normalized_convolution(chroma, unknown, fallback)
    return blur(filled * weight, 1.2) / blur(weight, 1.2)
