"""PSNR and SSIM, accumulated band by band so that images of any size can be compared."""

import cv2
import numpy as np

from restorer.array_types import FloatArray

_WINDOW_SIZE = 7  # with the constants below, scikit-image's default SSIM
_SSIM_C1, _SSIM_C2 = 0.01**2, 0.03**2
_MAX_PSNR = 100.0  # reported for equal images, since JSON has no infinity


def compute_psnr(mean_squared_error: float) -> float:
    return min(float(-10 * np.log10(mean_squared_error + 1e-30)), _MAX_PSNR)


def _compute_ssim_map(first: FloatArray, second: FloatArray) -> FloatArray:
    def compute_mean(values: FloatArray) -> FloatArray:
        margin = _WINDOW_SIZE // 2
        return cv2.blur(values, (_WINDOW_SIZE, _WINDOW_SIZE))[margin:-margin, margin:-margin]

    first_mean, second_mean = compute_mean(first), compute_mean(second)
    product, squares = first_mean * second_mean, first_mean**2 + second_mean**2
    bessel_correction = _WINDOW_SIZE**2 / (_WINDOW_SIZE**2 - 1)
    covariance = bessel_correction * (compute_mean(first * second) - product)
    variances = bessel_correction * (compute_mean(first**2 + second**2) - squares)
    similarity = (2 * product + _SSIM_C1) * (2 * covariance + _SSIM_C2)
    return similarity / ((squares + _SSIM_C1) * (variances + _SSIM_C2))


class MetricAccumulator:
    """Compares two images from 0 to 1, given as consecutive (rows, width[, channels]) bands."""

    def __init__(self) -> None:
        self._error_totals, self._ssim_totals = np.zeros(2), np.zeros(2)  # each a sum and a count
        self._previous_rows: FloatArray | None = None

    def add(self, result: FloatArray, reference: FloatArray, adjoining: bool = True) -> None:
        pair = np.stack([result, reference]).astype(np.float64)
        self._error_totals += np.square(pair[0] - pair[1]).sum(), result.size
        if adjoining and self._previous_rows is not None:
            pair = np.concatenate([self._previous_rows, pair], axis=1)
        self._previous_rows = pair[:, 1 - _WINDOW_SIZE :]
        if min(pair.shape[1:3]) >= _WINDOW_SIZE:
            similarity = _compute_ssim_map(*pair)
            self._ssim_totals += similarity.sum(), similarity.size

    @property
    def psnr(self) -> float:
        return compute_psnr(self._error_totals[0] / self._error_totals[1])

    @property
    def ssim(self) -> float | None:
        """None for an image smaller than SSIM's window."""
        return float(self._ssim_totals[0] / self._ssim_totals[1]) if self._ssim_totals[1] else None
