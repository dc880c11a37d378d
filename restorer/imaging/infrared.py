"""Defect removal with a film scanner's infrared channel.

Dyes are nearly transparent to infrared, and dust is not. A defect's *depth* is the logarithm of
the factor by which it dims the infrared, after the faint image of the dyes (crosstalk) is removed.
Unless stated otherwise, arrays are float32; `visible` is (height, width, colors) with white at 1
and dark defects, and planes are (height, width).
"""

from dataclasses import dataclass

import cv2
import numpy as np

from restorer.array_types import BoolArray, FloatArray
from restorer.imaging.filters import blur, dilate

HALO = 112  # pixels of context that a tile needs
MAX_DEFECT_WIDTH = 65  # a wider shadow is the film holder or a mount
SEED_SIGNIFICANCE = 5.0  # in standard deviations; no defect is found with less
_RIM_SIGNIFICANCE = 2.0
_MAX_RIM_WIDTH = 12
_LOG_OFFSET = 0.004
_HOLDER_LOG_LEVEL = -1.0  # a darker background is not film, and its noise would pass for defects
_OPAQUE_DEPTHS = (1.2, 1.8)  # in the visible image: filling starts, and replaces division


@dataclass(frozen=True)
class InfraredModel:
    """How one scan's infrared channel relates to its visible channels."""

    shift: tuple[float, float]  # (y, x) of a defect in the infrared, less that in the image
    is_inverted: bool  # whether defects are light, as in a negative that was made positive
    level: float  # the stored infrared value of clean film
    crosstalk: FloatArray  # (2, colors): log infrared per unit of `visible`, and of its logarithm
    gains: FloatArray  # (colors,): a defect's depth in each channel per unit of infrared depth
    sigmas: tuple[float, float, float]  # of the depth's noise: unblurred, and blurred by 1 and 3
    relative_error: float  # of a predicted visible depth


def compute_log(values: FloatArray) -> FloatArray:
    return np.log(np.maximum(values, 0) + np.float32(_LOG_OFFSET))


def compute_log_luminance(visible: FloatArray) -> FloatArray:
    color_count = visible.shape[-1]
    return compute_log(cv2.transform(visible, np.full((1, color_count), 1 / color_count)))


def align_infrared(infrared: FloatArray, shift: tuple[float, float], level: float) -> FloatArray:
    """Return the logarithm of the stored `infrared` plane, registered to the visible image."""
    if any(shift):
        matrix = np.array([[1, 0, shift[1]], [0, 1, shift[0]]], np.float64)
        flags = cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP
        size = infrared.shape[::-1]
        infrared = cv2.warpAffine(infrared, matrix, size, None, flags, cv2.BORDER_REPLICATE)
    return compute_log(infrared / np.float32(level))


def compute_crosstalk_terms(visible: FloatArray) -> list[FloatArray]:
    """The planes that `InfraredModel.crosstalk` weights. Two shapes cover any tone curve."""
    channels = [channel.clip(0, 1) for channel in np.moveaxis(visible, -1, 0)]
    return channels + [np.log(channel + np.float32(0.05)) for channel in channels]


def predict_crosstalk(visible: FloatArray, crosstalk: FloatArray) -> FloatArray:
    terms = zip(compute_crosstalk_terms(visible), crosstalk.ravel(), strict=True)
    return np.asarray(sum(term * np.float32(weight) for term, weight in terms))


def estimate_background(log_infrared: FloatArray, sigma: float) -> FloatArray:
    """Return the level of clean film at each pixel. `sigma` is the noise after a blur of 1."""
    smooth = blur(log_infrared, 1)
    kernel, radius = np.ones((MAX_DEFECT_WIDTH,) * 2, np.uint8), MAX_DEFECT_WIDTH // 2
    # Extended, so that a thin strip of the film holder along an edge counts as wide.
    extended = cv2.copyMakeBorder(smooth, *(radius,) * 4, cv2.BORDER_REPLICATE)
    # A closing follows steps and passes over defects, but lies on the peaks of the noise.
    closed = cv2.morphologyEx(extended, cv2.MORPH_CLOSE, kernel)[radius:-radius, radius:-radius]
    envelope = closed - np.float32(2 * sigma)
    is_clean = ~dilate(smooth < envelope - np.float32(4 * sigma + 0.004), 5)
    weight = is_clean.astype(np.float32)
    offset = cv2.blur((smooth - envelope) * weight, (49, 49)) / (cv2.blur(weight, (49, 49)) + 0.01)
    return envelope + offset


def measure_depth(
    log_infrared: FloatArray, visible: FloatArray, model: InfraredModel
) -> tuple[FloatArray, FloatArray]:
    """Return each pixel's depth, and its significance in standard deviations."""
    crosstalk = predict_crosstalk(visible, model.crosstalk)
    background = estimate_background(log_infrared - crosstalk, model.sigmas[1])
    depth = background + crosstalk - log_infrared
    # The crosstalk comes from the image under the defect, so it is predicted again from that.
    indices = np.flatnonzero(depth > 3 * model.sigmas[0])
    dimmed = visible.reshape(-1, visible.shape[-1])[None, indices]
    for _ in range(2):
        corrected = dimmed * np.exp(depth.take(indices).clip(0, 4)[:, None] * model.gains)
        change = predict_crosstalk(corrected, model.crosstalk)[0] - crosstalk.take(indices)
        depth.ravel()[indices] += change
        crosstalk.ravel()[indices] += change

    # Infrared focuses less sharply, so the prediction is least certain at the image's edges.
    edge_variance = blur(np.square(crosstalk - blur(crosstalk, 2)), 2)
    fine, coarse = blur(depth, 1), blur(depth, 3)
    significance = np.maximum(
        fine / np.sqrt(model.sigmas[1] ** 2 + 0.25 * edge_variance),
        # The minimum keeps the blur from widening a deep defect.
        np.minimum(coarse, dilate(fine, 3)) / np.sqrt(model.sigmas[2] ** 2 + 0.25 * edge_variance),
    )
    significance[dilate(background < _HOLDER_LOG_LEVEL, 7)] = 0
    # A Wiener filter, since the division would add the infrared's noise to the image.
    detail = depth - fine
    variance = np.maximum(blur(np.square(detail), 1.5), model.sigmas[0] ** 2)
    return fine + detail * (1 - model.sigmas[0] ** 2 / variance), significance


def find_defect_pixels(significance: FloatArray) -> BoolArray:
    """Hysteresis thresholding, with a bounded distance so that tiles agree."""
    near_seed = dilate(significance > SEED_SIGNIFICANCE, 2 * _MAX_RIM_WIDTH + 1)
    return near_seed & (significance > _RIM_SIGNIFICANCE)


def _compute_weighted_statistics(
    plane: FloatArray, weight: FloatArray, sigma: float
) -> tuple[FloatArray, FloatArray]:
    """Return the local mean and variance of `plane`, under a Gaussian window times `weight`."""
    norm = blur(weight, sigma)
    mean = blur(weight * plane, sigma) / norm
    return mean, np.maximum(blur(weight * np.square(plane), sigma) / norm - np.square(mean), 0)


def _estimate_local_gain(
    log_luminance: FloatArray, depth: FloatArray, model: InfraredModel
) -> FloatArray:
    """Return a factor for `depth`, since defects differ in how much visible light they stop.

    It is the ridge regression that levels a defect with its surroundings, so it is 1 wherever
    these have more texture than the model has error.
    """
    divided = log_luminance + depth
    weight = 1 / (1 + np.square(np.square(depth / 0.03)))
    mean, texture_variance = _compute_weighted_statistics(divided, weight, 6)
    ridge = (texture_variance + 1e-4) / (2 * model.relative_error) ** 2
    translucent = depth * (depth < _OPAQUE_DEPTHS[0])
    change = blur(translucent * (mean - divided), 3) / (blur(np.square(translucent), 3) + ridge)
    return (1 + change).clip(0, 2)


def _compute_fill_weight(
    luminance: FloatArray, depth: FloatArray, removed_variance: FloatArray, model: InfraredModel
) -> FloatArray:
    """Weigh the error of division against that of interpolation, which is the local texture."""
    peak_depth = dilate(depth, 3)
    error_variance = np.square(model.relative_error * blur(peak_depth, 0.7))
    # The denoiser has removed some of a defect's fine detail, and division would overshoot there.
    detail_variance = dilate(np.square(depth - blur(depth, 2)), 3)
    error_variance += np.minimum(detail_variance, removed_variance)
    weight = 1 / (1 + error_variance / 0.005**2)
    variance = _compute_weighted_statistics(luminance, weight, 3)[1]
    fill_weight = error_variance / (error_variance + variance + 2e-5)
    low, high = _OPAQUE_DEPTHS
    fill_weight = np.maximum(fill_weight, (peak_depth - low) / (high - low))
    return ((fill_weight - 0.25) / 0.6).clip(0, 1)


def remove_defects(
    visible: FloatArray,
    denoised: FloatArray,
    depth: FloatArray,
    mask: BoolArray,
    model: InfraredModel,
) -> tuple[FloatArray, FloatArray]:
    """Divide out the defects under `mask`, and fill those that division cannot recover.

    The `denoised` version of `visible` is corrected, so that a repair matches its surroundings.
    Returns it, and the weight of the fill in each pixel, from 0 to 1.
    """
    luminance, mean_gain = compute_log_luminance(denoised), model.gains.mean()
    depth = depth.clip(0, 4) * mask * mean_gain
    depth *= _estimate_local_gain(luminance, depth, model)
    removed_variance = cv2.blur(np.square(compute_log_luminance(visible) - luminance), (9, 9))
    fill_weight = _compute_fill_weight(luminance + depth, depth, removed_variance, model) * mask

    corrected, holes = denoised.copy(), fill_weight > 0
    factors = np.exp(depth[mask][:, None] * (model.gains / mean_gain))
    corrected[mask] = (denoised[mask] + _LOG_OFFSET) * factors - _LOG_OFFSET
    if holes.any():
        for channel in np.moveaxis(corrected, -1, 0):
            # OpenCV's weights assume the range of 8-bit samples.
            fill = cv2.inpaint(channel * 255, holes.view(np.uint8), 2, cv2.INPAINT_NS)[holes] / 255
            channel[holes] += (fill - channel[holes]) * fill_weight[holes]
    return corrected, fill_weight
