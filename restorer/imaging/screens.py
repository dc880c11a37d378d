"""Halftone screens and grids, which the noise estimator mistakes for grain."""

from dataclasses import dataclass
from functools import cache
from statistics import NormalDist

import cv2
import numpy as np

from restorer.array_types import FloatArray

WINDOW_SIZE = 128
_MIN_PEAK_RADIUS = 4.5  # periods across a window
_MIN_PEAK_FRACTION = 0.1  # of a window's high-pass energy, in its strongest peak
_MAX_FINE_PITCH, _MIN_FINE_PEAK_FRACTION = 4.5, 0.15
_MAX_UNRESOLVED_PITCH = 3.2
_MIN_PROMINENCE = 2.0  # the energy of a peak's 3 x 3 bins over that of the 40 around them
_MIN_LINE_SCREEN_FRACTION = 0.4
_PITCH_TOLERANCE = 0.05
_PROBABILITIES = (0.002, 0.02, 0.1, 0.3, 0.7, 0.9, 0.98, 0.998)


@dataclass(frozen=True)
class Screen:
    pitch: float  # pixels
    is_halftone: bool  # false for a ruled grid


@cache
def _get_hann_window(size: int) -> FloatArray:
    """Return a Hann window whose alternating signs put frequency 0 at the spectrum's center."""
    taper = np.hanning(size + 2)[1:-1] * (-1.0) ** np.arange(size)
    return (np.outer(taper, taper) / np.square(taper).sum()).astype(np.float32)


@cache
def _get_high_pass_mask(size: int, min_radius: float) -> FloatArray:
    return (np.hypot(*(np.indices((size, size)) - size // 2)) >= min_radius).astype(np.float32)


def _compute_power(window: FloatArray) -> FloatArray:
    """Return the periodogram of a square `window`, in which white noise averages its variance."""
    tapered = (window - window.mean()) * _get_hann_window(len(window))
    spectrum: FloatArray = cv2.dft(tapered, flags=cv2.DFT_COMPLEX_OUTPUT)
    spectrum *= spectrum
    return spectrum[..., 0] + spectrum[..., 1]


def _find_window_screen(window: FloatArray) -> Screen | None:
    size, power = len(window), _compute_power(window)
    # A screen near the scanner's resolution is faint beside the image, but not beside fine detail.
    return _find_peak(power, _MIN_PEAK_RADIUS, _MIN_PEAK_FRACTION) or _find_peak(
        power, size / _MAX_FINE_PITCH, _MIN_FINE_PEAK_FRACTION
    )


def _find_peak(power: FloatArray, min_radius: float, min_fraction: float) -> Screen | None:
    """Return the screen whose peak has `min_fraction` of the `power` beyond `min_radius` bins."""
    size = len(power)
    high_pass = power * _get_high_pass_mask(size, min_radius)
    y, x = (index - size // 2 for index in divmod(int(high_pass.argmax()), size))
    total, max_power = float(high_pass.sum()) / 2, high_pass[y + size // 2, x + size // 2]
    if 9 * max_power <= min_fraction * total:
        return None

    def sum_around(y: int, x: int, reach: int = 1) -> float:
        rows, columns = (np.arange(-reach, reach + 1) + each + size // 2 for each in (y, x))
        return float(power.take(rows, 0, mode="wrap").take(columns, 1, mode="wrap").sum())

    peak = sum_around(y, x)
    if peak <= max(min_fraction * total, _MIN_PROMINENCE * (sum_around(y, x, 3) - peak)):
        return None
    has_dots = sum_around(x, -y) > 0.3 * peak
    if not has_dots and peak < _MIN_LINE_SCREEN_FRACTION * total:  # such as lines of text
        return None
    # The harmonics of thin rules are as strong as their fundamental; those of dots are not.
    radius, radii = float(np.hypot(y, x)), np.arange(5, size // 2)
    rows, columns = np.rint(np.outer((y, x), radii) / radius).astype(int) + size // 2
    harmonics = power[rows, columns][np.abs(radii - radius) > 3]
    is_ruled = has_dots and harmonics.max() > 0.45 * max_power
    is_faint = min_radius > _MIN_PEAK_RADIUS
    return Screen(size / radius, is_halftone=is_faint or not is_ruled)


def find_screen(windows: FloatArray, scale: int = 1) -> Screen | None:
    """Return the pattern that recurs in float32 `windows` (count, size, size), if there is one.

    The size is even. A window's pixel stands for `scale` pixels of the page.
    """
    peaks = [peak for peak in map(_find_window_screen, windows) if peak]
    groups = [
        [other for other in peaks if abs(other.pitch / peak.pitch - 1) < _PITCH_TOLERANCE]
        for peak in peaks
    ]
    group = max(groups, key=len) if groups else []
    if len(group) < min(max(len(windows), 1), 2):
        return None
    is_halftone = 3 * sum(peak.is_halftone for peak in group) >= len(group)
    return Screen(scale * float(np.median([peak.pitch for peak in group])), is_halftone)


def measure_max_sigma(windows: FloatArray, pitch: float) -> float:
    """Return the highest sigma that Gaussian noise can have in `windows` (count, size, size).

    Adding such noise never leaves two quantiles closer together than they are in the noise alone.
    Ink and paper crowd a screen's extreme quantiles, so the bound is tight there.
    """
    quantiles = np.quantile(windows.reshape(len(windows), -1), _PROBABILITIES, axis=1)
    normal_quantiles = [NormalDist().inv_cdf(probability) for probability in _PROBABILITIES]
    sigma = float((np.diff(quantiles, axis=0).T / np.diff(normal_quantiles)).min())
    if pitch > _MAX_UNRESOLVED_PITCH:
        return sigma
    # So fine a screen reaches neither ink nor paper, but only noise lies between its few peaks.
    median_power = min(float(np.median(_compute_power(window))) for window in windows)
    return min(sigma, float(np.sqrt(median_power / np.log(2))))
