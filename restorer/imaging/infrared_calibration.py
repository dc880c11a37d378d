"""Fits an `InfraredModel` to windows of a scan, or finds that the channel is no map of defects."""

from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np

from restorer.array_types import FloatArray
from restorer.imaging.filters import blur, dilate
from restorer.imaging.infrared import (
    InfraredModel,
    align_infrared,
    compute_crosstalk_terms,
    compute_log,
    estimate_background,
    measure_depth,
    predict_crosstalk,
)

MAX_SHIFT = 16  # pixels between the infrared and the image
MIN_SIZE = 2 * MAX_SHIFT + 1
_MAX_CROSSTALK = 0.28  # the infrared's contrast over the red's; dye images give about 0.1
_MIN_SIGMAS = (0.002, 0.003, 0.003)  # so that a defect dims the image by at least 1.5%
_STRONG_SIGNIFICANCE = 10  # defects above this calibrate the gains
_GAIN_RANGE = (0.15, 6.0)


class UnusableInfraredError(ValueError):
    """The channel cannot locate defects. The message gives the reason."""


def _compute_robust_sigma(values: FloatArray) -> float:
    return 1.4826 * float(np.median(np.abs(values - np.median(values))))


def _apply_band_pass(values: FloatArray) -> FloatArray:
    return blur(values, 0.8) - blur(values, 4)


def _estimate_shift(
    visible: Sequence[FloatArray], log_infrared: Sequence[FloatArray]
) -> tuple[tuple[float, float], bool]:
    """Return the shift, and whether the image is inverted, from the cross-correlation's peak."""
    correlation = np.zeros((2 * MAX_SHIFT + 1,) * 2)
    for image, infrared in zip(visible, log_infrared, strict=True):
        template = _apply_band_pass(image.mean(-1))
        # Normalized by the local contrast, so that the image's strong edges do not dominate.
        template /= np.sqrt(blur(np.square(template), 6)) + 0.005
        detail = np.pad(_apply_band_pass(np.exp(infrared)), MAX_SHIFT)
        correlation += cv2.matchTemplate(detail, template, cv2.TM_CCORR)
    y, x = np.unravel_index(np.abs(correlation).argmax(), correlation.shape)
    peak = correlation[y, x]
    is_inside = min(y, x) > 0 and max(y, x) < 2 * MAX_SHIFT
    if not is_inside or abs(peak) <= 5 * _compute_robust_sigma(correlation):
        return (0.0, 0.0), False

    def refine_peak(index: int, before: float, after: float) -> float:
        shift = index - MAX_SHIFT + (after - before) / (2 * (2 * peak - before - after))
        # Resampling blurs, so a shift that is nearly whole is taken as whole.
        return float(round(shift) if abs(shift - round(shift)) < 0.08 else round(shift * 32) / 32)

    shift_y = refine_peak(int(y), correlation[y - 1, x], correlation[y + 1, x])
    return (shift_y, refine_peak(int(x), correlation[y, x - 1], correlation[y, x + 1])), peak < 0


def _fit_crosstalk(
    visible: Sequence[FloatArray], log_infrared: Sequence[FloatArray]
) -> tuple[FloatArray, float]:
    """Return the crosstalk weights, and the infrared's contrast relative to the image's.

    Defects dim both, as crosstalk does, so each iteration leaves out what the last one finds.
    """
    crosstalk = np.zeros((2, visible[0].shape[-1]), np.float32)
    # At half size, which also removes most of the noise.
    windows = [
        (np.atleast_3d(cv2.pyrDown(image)), cv2.pyrDown(infrared))
        for image, infrared in zip(visible, log_infrared, strict=True)
    ]
    for _ in range(4):
        samples = []
        for image, infrared in windows:
            residual = infrared - predict_crosstalk(image, crosstalk)
            kernel = np.ones((25, 25), np.uint8)
            shortfall = dilate(cv2.morphologyEx(residual, cv2.MORPH_CLOSE, kernel) - residual, 3)
            is_clean = (shortfall <= 1.5 * np.median(shortfall)) & ~dilate(infrared < -2, 7)
            if is_clean.any():
                terms = [infrared, compute_log(image[..., 0]), *compute_crosstalk_terms(image)]
                # A high-pass, since the lamp's falloff is not part of the image.
                weight = is_clean.astype(np.float32)
                norm = cv2.blur(weight, (31, 31))[is_clean]
                means = [cv2.blur(term * weight, (31, 31))[is_clean] / norm for term in terms]
                samples.append(np.stack([term[is_clean] for term in terms]) - means)
        if not samples:
            raise UnusableInfraredError("the channel is black")
        data = np.hstack(samples).astype(np.float64)
        covariance = data @ data.T / data.shape[1]
        normal = covariance[2:, 2:]
        ridge = (1e-3 * np.trace(normal) / len(normal) + 1e-7) * np.eye(len(normal))
        weights = np.linalg.solve(normal + ridge, covariance[2:, 0])
        crosstalk = weights.reshape(2, -1).astype(np.float32)
    return crosstalk, float(np.sqrt(weights @ normal @ weights / (covariance[1, 1] + 1e-4)))


def _measure_noise(residuals: Sequence[FloatArray]) -> tuple[float, float, float]:
    """Return `InfraredModel.sigmas` for the crosstalk-free log infrared of each window."""

    def measure(planes: Sequence[FloatArray], index: int) -> float:
        values = np.concatenate([plane[::2, ::2].ravel() for plane in planes])
        # The film's fine texture has a long lower tail, but so have defects: hence the limit.
        lower, median, upper = np.percentile(values, [16, 55, 87])
        sigma = np.clip(median - lower, upper - median, 2 * (upper - median))
        return max(float(sigma), _MIN_SIGMAS[index])

    fine = measure([blur(plane, 1) - cv2.blur(plane, (15, 15)) for plane in residuals], 1)
    flattened = [plane - estimate_background(plane, fine) for plane in residuals]
    coarse = measure([blur(plane, 3) for plane in flattened], 2)
    return measure(flattened, 0), measure([blur(plane, 1) for plane in flattened], 1), coarse


def _fit_gains(
    visible: Sequence[FloatArray], log_infrared: Sequence[FloatArray], model: InfraredModel
) -> InfraredModel | None:
    """Regress the image's detail on that of the depth. Returns None if there is no defect."""
    samples = []
    for image, infrared in zip(visible, log_infrared, strict=True):
        depth, significance = measure_depth(infrared, image, model)
        # Opaque defects clip, so they say little about the gain.
        is_usable = (significance > _STRONG_SIGNIFICANCE) & (blur(depth, 1) > 0.06)
        is_translucent = is_usable & ~dilate(depth > 2, 9)
        mask = is_translucent if is_translucent.any() else is_usable
        detail, image_detail = _apply_band_pass(depth), _apply_band_pass(-compute_log(image))
        residual = (image_detail - detail[..., None] * model.gains).mean(-1)
        known = (significance < _STRONG_SIGNIFICANCE).astype(np.float32)
        texture = (blur(known * np.square(residual), 6) + 1e-5) / (blur(known, 6) + 1e-3)
        samples.append(np.column_stack([detail[mask], texture[mask], image_detail[mask]]))
    data = np.concatenate(samples).astype(np.float64)
    if len(data) < 12:
        return None
    detail, texture, image_detail = data[:, 0], data[:, 1] + 1e-5, data[:, 2:]
    gains, relative_variance = model.gains.astype(np.float64), 0.1
    for _ in range(8):  # iteratively reweighted least squares, with a Cauchy loss
        predicted = detail * max(gains.mean(), _GAIN_RANGE[0])
        variance = texture + relative_variance * np.square(predicted)
        error = np.square((image_detail - detail[:, None] * gains).mean(-1))
        weights = detail / (variance + error / 4)
        gains = weights @ image_detail / (weights @ detail + 1e-12)
        information = np.square(np.square(predicted) / (variance + error / 4))
        excess = (error - texture) / (np.square(predicted) + 1e-12)
        relative_variance = np.clip(information @ excess / (information.sum() + 1e-12), 1e-3, 1)
    if not _GAIN_RANGE[0] < gains.mean() < _GAIN_RANGE[1]:
        raise UnusableInfraredError(
            f"its dark marks do not match the image (gain {gains.mean():.2f},"
            f" expected {_GAIN_RANGE[0]} to {_GAIN_RANGE[1]})"
        )
    gains = gains.clip(0.5 * gains.mean(), 1.5 * gains.mean()).astype(np.float32)
    return replace(model, gains=gains, relative_error=1.5 * float(np.sqrt(relative_variance)))


def fit_infrared_model(
    visible: Sequence[FloatArray], infrared: Sequence[FloatArray]
) -> InfraredModel:
    """Fit the model to matching windows, or raise `UnusableInfraredError`.

    `visible` windows are float32 (height, width, colors) with white at 1, and `infrared` windows
    are float32 (height, width) in stored units.
    """
    if min(infrared[0].shape) < MIN_SIZE:
        raise UnusableInfraredError(f"the scan is under {MIN_SIZE} pixels wide or high")
    level = float(np.percentile([np.median(window) for window in infrared], 75))
    if level <= 0 or not any(np.ptp(window) for window in infrared):
        raise UnusableInfraredError("the channel is blank")
    unaligned = [align_infrared(window, (0, 0), level) for window in infrared]
    shift, is_inverted = _estimate_shift(visible, unaligned)
    visible = [1 - window for window in visible] if is_inverted else visible
    log_infrared = [align_infrared(window, shift, level) for window in infrared]

    crosstalk, relative_contrast = _fit_crosstalk(visible, log_infrared)
    if relative_contrast > _MAX_CROSSTALK:
        raise UnusableInfraredError(
            f"it shows the image at {relative_contrast:.0%} of its contrast (limit"
            f" {_MAX_CROSSTALK:.0%}), as silver film and Kodachrome do"
        )
    pairs = zip(visible, log_infrared, strict=True)
    residuals = [plane - predict_crosstalk(image, crosstalk) for image, plane in pairs]
    gains = np.ones(crosstalk.shape[1], np.float32)
    sigmas = _measure_noise(residuals)
    model = InfraredModel(shift, bool(is_inverted), level, crosstalk, gains, sigmas, 0.3)
    # The depth depends slightly on the gains, through the crosstalk under each defect.
    if fitted := _fit_gains(visible, log_infrared, model):
        return _fit_gains(visible, log_infrared, fitted) or fitted
    if max(float(np.median(np.abs(np.diff(window)))) for window in infrared) == 0:
        raise UnusableInfraredError("the channel has neither defects nor sensor noise")
    return model
