"""Registration of a clean image to its noisy pair: geometry first, then intensity.

Images are float32 (height, width) planes from 0 to 1.
"""

from collections.abc import Callable
from contextlib import suppress

import cv2
import numpy as np

from restorer.array_types import FloatArray

# A transform is a 2 x 3 matrix from (x, y) in the noisy image to (x, y) in the clean one.
IDENTITY = np.eye(2, 3)
_SEARCH_SIZE = 160
_ANGLES = (0, -2, 2, -4, 4)
_MIN_NCC = 0.5
_SNAP_TOLERANCE = 0.1  # pixels; this close to an integer shift, resampling would only blur


def _smooth_image(plane: FloatArray) -> FloatArray:
    return cv2.GaussianBlur(cv2.medianBlur(plane, 3), (0, 0), 1)


def _apply_band_pass(plane: FloatArray) -> FloatArray:
    return cv2.GaussianBlur(plane, (0, 0), 1.2) - cv2.GaussianBlur(plane, (0, 0), 8)


def transform_points(points: FloatArray, transform: FloatArray) -> FloatArray:
    return points @ transform[:, :2].T + transform[:, 2]


def scale_transform(transform: FloatArray, factor: float) -> FloatArray:
    """Return `transform` for images that are `factor` times as large."""
    linear, half = transform[:, :2], np.full(2, (factor - 1) / 2)
    return np.c_[linear, transform[:, 2] * factor + half - linear @ half]


def warp_image(
    clean: FloatArray, transform: FloatArray, shape: tuple[int, ...], outside: float | None = None
) -> FloatArray:
    flags = cv2.INTER_LANCZOS4 | cv2.WARP_INVERSE_MAP
    border = cv2.BORDER_REFLECT if outside is None else cv2.BORDER_CONSTANT
    return cv2.warpAffine(clean, transform, shape[::-1], None, flags, border, outside or 0)


def refine_transform_ecc(
    noisy: FloatArray, clean: FloatArray, transform: FloatArray, motion: int = cv2.MOTION_EUCLIDEAN
) -> FloatArray | None:
    with suppress(cv2.error):  # raised if ECC does not converge
        criteria = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 30, 1e-5)
        initial_transform = transform.astype(np.float32)
        return cv2.findTransformECC(
            _smooth_image(noisy), _smooth_image(clean), initial_transform, motion, criteria
        )[1].astype(float)
    return None


def _match_template(noisy: FloatArray, clean: FloatArray) -> FloatArray:
    """Return the transform of the best integer shift at any of _ANGLES."""
    height, width = (
        max(min(pair) * 2 // 3, 1) for pair in zip(noisy.shape, clean.shape, strict=True)
    )
    center, corner = (
        (np.array(noisy.shape[::-1]) - 1) / 2,
        (np.array(noisy.shape[::-1]) - (width, height)) // 2,
    )
    noisy, clean = _apply_band_pass(noisy), _apply_band_pass(clean)
    candidates = []
    for angle in _ANGLES:
        rotation = cv2.getRotationMatrix2D(tuple(center), angle, 1)
        rotation[:, 2] -= corner
        template = cv2.warpAffine(noisy, rotation, (width, height))
        _, score, _, position = cv2.minMaxLoc(
            cv2.matchTemplate(clean, template, cv2.TM_CCOEFF_NORMED)
        )
        rotation[:, 2] += position
        candidates.append((score, rotation))
    return max(candidates, key=lambda candidate: candidate[0])[1]


def _compute_ncc(noisy: FloatArray, clean: FloatArray, transform: FloatArray) -> float:
    warped = warp_image(
        _apply_band_pass(_smooth_image(clean)), transform, noisy.shape, outside=np.nan
    )
    is_overlap = np.isfinite(warped)
    first, second = _apply_band_pass(_smooth_image(noisy))[is_overlap], warped[is_overlap]
    return float(first @ second / (np.linalg.norm(first) * np.linalg.norm(second) + 1e-12))


def find_transform(noisy: FloatArray, clean: FloatArray) -> FloatArray | None:
    """Return a shift with a slight rotation, or None if the images do not match."""
    pyramid = [(noisy, clean)]
    while (
        max(pyramid[-1][0].shape) > 1.5 * _SEARCH_SIZE
        and min(*pyramid[-1][0].shape, *pyramid[-1][1].shape) > 64
    ):
        first, second = (
            cv2.resize(plane, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
            for plane in pyramid[-1]
        )
        pyramid.append((first, second))
    transform = scale_transform(_match_template(*pyramid[-1]), 0.5)
    for level in reversed(pyramid):
        transform = scale_transform(transform, 2)
        refined = refine_transform_ecc(*level, transform)
        transform = transform if refined is None else refined
    scores = [_compute_ncc(noisy, clean, candidate) for candidate in (IDENTITY, transform)]
    return (IDENTITY, transform)[np.argmax(scores)] if max(scores) > _MIN_NCC else None


def snap_to_integer_shift(transform: FloatArray, height: int, width: int) -> FloatArray:
    corners = np.array([[0, 0], [width, 0], [0, height], [width, height]])
    shifts = transform_points(corners, transform) - corners
    integer_shift = np.rint(shifts.mean(0))
    return (
        np.c_[np.eye(2), integer_shift]
        if np.abs(shifts - integer_shift).max() < _SNAP_TOLERANCE
        else transform
    )


def fit_tone_curve(noisy: FloatArray, clean: FloatArray) -> Callable[[FloatArray], FloatArray]:
    """Fit a cubic from `clean` to `noisy` intensities (1-D), robust to specks and clipping."""
    low, dynamic_range = clean.min(), np.ptp(clean) + 1e-6
    powers, weights = np.vander((clean - low) / dynamic_range, 4), np.ones(len(clean))
    for _ in range(8):
        weighted = powers.T * weights
        coefficients = np.linalg.lstsq(weighted @ powers, weighted @ noisy, rcond=1e-10)[0]
        error = noisy - powers @ coefficients
        weights = np.square(
            np.maximum(1 - np.square(error / (8 * np.median(np.abs(error)) + 1e-6)), 0)
        )
    return lambda plane: np.polyval(
        coefficients, ((plane - low) / dynamic_range).clip(-0.1, 1.1)
    ).astype(np.float32)
