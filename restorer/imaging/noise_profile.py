"""The noise profile of one plane of a scan."""

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np
from array_api_compat import array_namespace, device

from restorer.array_types import ArrayOrTensor, FloatArray
from restorer.imaging.ops import convert_like, lookup

# The upper edge of each frequency band, in cycles per pixel.
BAND_EDGES = np.array([0.03, 0.06, 0.1, 0.16, 0.25, 0.36, 0.5, 0.71])
BAND_COUNT = len(BAND_EDGES)
# The spectrum descriptor holds the bands, and then these four values.
COLUMN_STREAKS, ROW_STREAKS, ELONGATION, COMPRESSION = range(BAND_COUNT, BAND_COUNT + 4)
DESCRIPTOR_SIZE = BAND_COUNT + 4
# Fractions are stored as log(fraction + FRACTION_FLOOR), which keeps an empty band finite.
FRACTION_FLOOR = 0.04
INTENSITY_KNOT_COUNT = 12
SPATIAL_KNOT_COUNT = 3
_TABLE_SIZE = 1024
_NOISE_THRESHOLD = 0.6 / 255  # of the dynamic range; a plane with less noise is not denoised
_MIN_SIGMA = 0.1 / 255
_TEXTURE_SIZE = 256
Window = tuple[float, float, float, float]  # top, bottom, left, right, as fractions of the frame


def compute_interpolation_weights(positions: FloatArray, knot_count: int) -> FloatArray:
    """Return float32 (..., knot_count) weights of evenly spaced knots at `positions` (0 to 1)."""
    xp = array_namespace(positions)
    knot_indices = xp.arange(knot_count, device=device(positions))
    distance = positions.clip(0, 1)[..., None] * (knot_count - 1) - knot_indices
    return xp.astype((1 - abs(distance)).clip(0, None), xp.float32)


@lru_cache(4)
def _get_table_weights(knot_count: int) -> FloatArray:
    return compute_interpolation_weights(np.linspace(0, 1, _TABLE_SIZE), knot_count)


@dataclass(frozen=True)
class NoiseProfile:
    """The local sigma is exp(log_sigma_by_intensity + log_spatial_gain).

    Values are in the plane's own units, so exposure and bit depth cancel.
    The fields are floats and numpy arrays for one plane. For a batch they are tensors with a
    leading batch axis, and the three scalars have the shape (batch, 1, 1).
    """

    black_level: ArrayOrTensor
    dynamic_range: ArrayOrTensor  # from the lowest intensity to the highest
    sigma: ArrayOrTensor  # the geometric mean over the frame
    log_sigma_by_intensity: ArrayOrTensor  # at even steps across the dynamic range
    log_spatial_gain: ArrayOrTensor  # on a grid that spans the frame
    spectrum_descriptor: ArrayOrTensor

    @classmethod
    def create_noise_free(cls, black_level: float, dynamic_range: float) -> "NoiseProfile":
        """Return the profile of white noise far below the threshold, for one plane."""
        band_fractions = np.sqrt(np.diff(BAND_EDGES**2, prepend=0)) / BAND_EDGES[-1]
        descriptor = np.log(np.append(band_fractions, [0, 0, 0.5, 0]) + FRACTION_FLOOR)
        gains = np.zeros((SPATIAL_KNOT_COUNT, SPATIAL_KNOT_COUNT))
        dynamic_range = max(dynamic_range, 1e-12)
        profile = cls(
            black_level, dynamic_range, 0, np.zeros(INTENSITY_KNOT_COUNT), gains, descriptor
        )
        return profile.with_uniform_sigma(0)

    @cached_property
    def _sigma_table(self) -> ArrayOrTensor:
        xp = array_namespace(self.log_sigma_by_intensity)
        weights = convert_like(
            _get_table_weights(self.log_sigma_by_intensity.shape[-1]), self.log_sigma_by_intensity
        )
        return xp.astype(
            xp.exp(weights @ self.log_sigma_by_intensity[..., None])[..., 0], xp.float32
        )

    def lookup_sigma(self, intensities: ArrayOrTensor) -> ArrayOrTensor:
        return lookup(
            (intensities - self.black_level) * ((_TABLE_SIZE - 1) / self.dynamic_range),
            self._sigma_table,
        )

    def compute_sigma_grid(
        self, intensities: ArrayOrTensor, rows: ArrayOrTensor, columns: ArrayOrTensor
    ) -> ArrayOrTensor:
        """Return the sigma at `intensities`, whose `rows` and `columns` are frame fractions."""
        xp = array_namespace(intensities)
        # In float64, so that a pixel's sigma does not depend on the shape of its tile.
        grid = xp.astype(self.log_spatial_gain, xp.float64)
        y_weights, x_weights = (
            convert_like(compute_interpolation_weights(positions, SPATIAL_KNOT_COUNT), grid)
            for positions in (rows, columns)
        )
        log_gain = xp.astype(y_weights @ grid @ x_weights.T, xp.float32)
        return self.lookup_sigma(intensities) * xp.exp(log_gain)

    def compute_sigma_at(self, intensities: FloatArray, positions: FloatArray) -> FloatArray:
        """Return the sigma at `intensities` (count,) and frame fractions `positions` (count, 2)."""
        y_weights, x_weights = compute_interpolation_weights(positions.T, SPATIAL_KNOT_COUNT)
        log_gain = (y_weights @ self.log_spatial_gain * x_weights).sum(1)
        return self.lookup_sigma(intensities) * np.exp(log_gain)

    @property
    def exceeds_threshold(self) -> ArrayOrTensor:
        """Whether the noise is strong enough to be removed."""
        return self.sigma >= _NOISE_THRESHOLD * self.dynamic_range

    def scale_sigma(self, factor: float) -> "NoiseProfile":
        return replace(
            self,
            sigma=self.sigma * factor,
            log_sigma_by_intensity=self.log_sigma_by_intensity + np.log(factor),
        )

    def clamp_min_sigma(self, fraction: float) -> "NoiseProfile":
        """Return the profile with a sigma of at least `fraction` of the dynamic range."""
        xp = array_namespace(self.log_sigma_by_intensity)
        min_sigma = max(fraction, _MIN_SIGMA) * self.dynamic_range
        if self.log_sigma_by_intensity.ndim == 1:
            sigma, log_min_sigma = max(self.sigma, min_sigma), np.log(min_sigma)
        else:
            sigma, log_min_sigma = xp.maximum(self.sigma, min_sigma), xp.log(min_sigma[:, 0])
        return replace(
            self,
            sigma=sigma,
            log_sigma_by_intensity=xp.maximum(self.log_sigma_by_intensity, log_min_sigma),
        )

    def with_uniform_sigma(self, sigma: float) -> "NoiseProfile":
        """Return the profile of one plane with `sigma` at every intensity and position."""
        sigma = max(sigma, _MIN_SIGMA * self.dynamic_range)
        return replace(
            self,
            sigma=sigma,
            log_sigma_by_intensity=np.full(INTENSITY_KNOT_COUNT, np.log(sigma)),
            log_spatial_gain=np.zeros_like(self.log_spatial_gain),
        )

    def extend_range(self, other: "NoiseProfile") -> "NoiseProfile":
        """Return the profile of one plane, resampled to the dynamic range of `other`."""
        knots = np.linspace(0, 1, INTENSITY_KNOT_COUNT)
        intensities = other.black_level + other.dynamic_range * knots
        return replace(
            self,
            black_level=other.black_level,
            dynamic_range=other.dynamic_range,
            log_sigma_by_intensity=np.log(self.lookup_sigma(intensities)),
        )

    def crop_to_window(self, window: Window) -> "NoiseProfile":
        """Return the profile whose frame is `window` of this one."""
        top, bottom, left, right = window
        y_weights, x_weights = (
            compute_interpolation_weights(
                np.linspace(*ends, SPATIAL_KNOT_COUNT), SPATIAL_KNOT_COUNT
            )
            for ends in ((top, bottom), (left, right))
        )
        return replace(self, log_spatial_gain=y_weights @ self.log_spatial_gain @ x_weights.T)

    def get_conditioning_vector(self) -> ArrayOrTensor:
        """Return the spectrum descriptor and the log relative sigma, centered near zero."""
        xp = array_namespace(self.spectrum_descriptor)
        relative_sigma = xp.asarray(
            self.sigma / self.dynamic_range, device=device(self.spectrum_descriptor)
        )
        log_sigma = xp.log(relative_sigma).reshape(*self.spectrum_descriptor.shape[:-1], 1)
        return xp.astype(
            xp.concat([self.spectrum_descriptor + 1.5, log_sigma + 3.5], axis=-1), xp.float32
        )

    @cached_property
    def noise_texture(self) -> FloatArray:
        """A tileable float32 square of noise with this spectrum and a sigma of 1."""
        band, _ = get_spectrum_labels(_TEXTURE_SIZE, _TEXTURE_SIZE)
        density = (
            self.get_spectrum_fractions()[:BAND_COUNT] ** 2
            / np.bincount(band, minlength=BAND_COUNT)[:BAND_COUNT]
            + 1e-12
        )
        spectrum = np.fft.rfft2(np.random.default_rng(0).standard_normal((_TEXTURE_SIZE,) * 2))
        field = np.fft.irfft2(spectrum * np.sqrt(density[band]).reshape(spectrum.shape))
        return ((field - field.mean()) / field.std()).astype(np.float32)

    def get_spectrum_fractions(self) -> FloatArray:
        """Return the spectrum descriptor as fractions of the sigma."""
        return np.maximum(np.exp(self.spectrum_descriptor) - FRACTION_FLOOR, 0)


@lru_cache(16)
def get_spectrum_labels(height: int, width: int) -> tuple[FloatArray, FloatArray]:
    """Return each rfft2 bin's band, and 1 or -1 as its x or its y frequency is higher."""
    y_frequency, x_frequency = np.abs(np.fft.fftfreq(height))[:, None], np.fft.rfftfreq(width)
    band = np.searchsorted(BAND_EDGES, np.hypot(y_frequency, x_frequency))
    return band.ravel(), np.sign(x_frequency - y_frequency).astype(np.float32).ravel()
