"""Film grain, scanner noise and camera noise, for batches of (batch, size, size)."""

from typing import NamedTuple

import torch
from torch import Tensor

from restorer.imaging.noise_profile import SPATIAL_KNOT_COUNT
from restorer.training.data.filters import (
    apply_box_filter,
    apply_gaussian_blur,
    apply_random_dihedral,
    apply_where,
    compute_gaussian_mtf,
    compute_mean,
    get_frequencies,
    interpolate_curve,
    normalize_rms,
    resize,
)
from restorer.training.data.image_pool import ImagePool
from restorer.training.data.sampling import Sampler
from restorer.training.data.scenes import zoom_and_rotate
from restorer.training.recipe import NoiseOptions

_CURVE_KNOT_COUNT = 33


class NoiseSample(NamedTuple):
    noise: Tensor
    sigma_map: Tensor
    log_sigma_by_intensity: Tensor  # (batch, _CURVE_KNOT_COUNT), for intensities from 0 to 1
    log_spatial_gain: Tensor  # (batch, PLACE_KNOTS, PLACE_KNOTS)


def _sample_power_spectrum(sampler: Sampler, squared_frequency: Tensor) -> Tensor:
    """The spectrum of one population of grains, with a mean of 1."""
    radius = sampler.mix(0.75, sampler.log_uniform(0.3, 1.5), sampler.log_uniform(1.5, 4))
    gaussian = compute_gaussian_mtf(squared_frequency, radius) ** 2
    matern = (1 + squared_frequency * (5 * radius) ** 2) ** -sampler.uniform(1, 3)
    # Resampled, or smoothed in a camera: flat up to a cutoff frequency.
    order = sampler.uniform(2, 5).floor()
    butterworth = 1 / (1 + (squared_frequency * (4.5 * radius) ** 2) ** order)
    power = sampler.mix(0.55, gaussian, sampler.mix(0.65, matern, butterworth))
    return power / compute_mean(power)


def _sample_correlated_noise(scenes: Tensor, sampler: Sampler, options: NoiseOptions) -> Tensor:
    fy, fx = get_frequencies(scenes)
    aspect = sampler.mix(0.15, sampler.log_uniform(0.4, 2.5), 1.0)
    squared_frequency = fy**2 * aspect + fx**2 / aspect

    def add_population(power: Tensor, frequency: Tensor, weight: Tensor) -> Tensor:
        return power + weight * _sample_power_spectrum(sampler.with_count(len(power)), frequency)

    power = _sample_power_spectrum(sampler, squared_frequency)
    weight = sampler.log_uniform(0.05, 1)
    power = apply_where(sampler.bernoulli(0.25), add_population, power, squared_frequency, weight)
    power = power + sampler.mix(0.45, sampler.log_uniform(0.005, 1), 0.0)  # the sensor's own noise
    power = sampler.mix(options.white_probability, 1.0, power)
    high_pass = 1 - compute_gaussian_mtf(squared_frequency, sampler.uniform(0.6, 2.5))
    sharpening = sampler.mix(options.sharpened_probability, sampler.uniform(0.3, 2.5), 0.0)
    white = torch.view_as_complex(sampler.randn(*power.shape[1:], 2))
    return normalize_rms(torch.fft.irfft2(white * (power.sqrt() * (1 + sharpening * high_pass))))


def _sample_scanned_grain(grain: ImagePool, sampler: Sampler, size: int) -> Tensor:
    zoom = sampler.mix(0.5, 1.0, sampler.log_uniform(0.7, 2.5))
    field = zoom_and_rotate(grain.sample_crops(sampler, size), zoom, torch.zeros_like(zoom))
    return normalize_rms(apply_random_dihedral(field, sampler)) * sampler.mix(0.5, 1.0, -1.0)


def _sample_streaks(sampler: Sampler, size: int) -> Tensor:
    """Lines from a scanner's uneven sensor or lamp, constant or slowly drifting."""
    lines = sampler.randn(4, size)
    lines = sampler.mix(0.7, lines[:, :1], lines)
    neighbors = lines.roll(1, 2) + lines.roll(-1, 2)
    lines = lines + sampler.mix(0.3, sampler.uniform(0.2, 1), 0.0) * neighbors
    streaks = normalize_rms(resize(lines, size)) * sampler.log_uniform(0.15, 1.3)
    return sampler.mix(0.5, streaks, streaks.mT)


def _sample_intensity_curve(sampler: Sampler) -> Tensor:
    """The log gain of the noise at each intensity: flat, shot noise, film, or a random walk."""
    intensity = torch.linspace(0, 1, _CURVE_KNOT_COUNT, device=sampler.device)
    exponent = sampler.mix(0.5, 0.5, sampler.uniform(0.5, 1.1))
    shot = exponent * (intensity + sampler.log_uniform(0.02, 0.6)).log()
    hump = intensity ** sampler.uniform(0.2, 1.2) * (1 - intensity) ** sampler.uniform(0.2, 1.6)
    film = (hump / hump.amax(2, keepdim=True) + sampler.log_uniform(0.1, 1)).log()
    steps = sampler.normal(0.3) + 0.25 * sampler.randn(1, 5)
    walk = interpolate_curve(steps.cumsum(2)[:, 0], intensity.expand_as(shot))
    curve = sampler.mix(0.25, 0.0, sampler.mix(0.27, shot, sampler.mix(0.55, film, walk)))
    curve = curve - curve[..., 4:-4].mean(2, keepdim=True)
    return sampler.mix(0.5, curve.flip(2), curve)[:, 0]


def _sample_spatial_gain(sampler: Sampler) -> Tensor:
    """The log gain of the noise across the frame: a tilt, a vignette and a random part."""
    x = torch.linspace(-1, 1, SPATIAL_KNOT_COUNT, device=sampler.device)
    y = x[:, None]
    steepness = sampler.uniform(0.15, 0.55)
    grid = steepness * (sampler.normal(1) * y + sampler.normal(1) * x)
    grid = grid + sampler.normal(0.28) * ((x**2 + y**2) / 2 - 0.5)
    return grid + 0.08 * sampler.randn(SPATIAL_KNOT_COUNT, SPATIAL_KNOT_COUNT)


class NoiseModel:
    """`grain` holds scans of real grain, which replace some of the synthetic fields."""

    def __init__(self, options: NoiseOptions, grain: ImagePool | None = None) -> None:
        self.options, self._grain = options, grain

    def sample_sigma(self, sampler: Sampler) -> Tensor:
        full_range, typical_range = self.options.sigma_range, self.options.typical_sigma_range
        return (
            sampler.mix(0.55, sampler.log_uniform(*full_range), sampler.log_uniform(*typical_range))
            / 255
        )

    def _sample_field(self, scenes: Tensor, sampler: Sampler) -> Tensor:
        """Noise with an RMS near 1, a random spectrum and a random marginal distribution."""
        options, size, intensity = self.options, scenes.shape[-1], scenes.clamp(0, 1)

        def replace_with_grain(field: Tensor) -> Tensor:
            assert self._grain
            return _sample_scanned_grain(self._grain, sampler.with_count(len(field)), size)

        def vary_grain_size(field: Tensor, sigma: Tensor, weight: Tensor) -> Tensor:
            return field.lerp(normalize_rms(apply_gaussian_blur(field, sigma)), weight)

        def shape_distribution(field: Tensor, intensity: Tensor) -> Tensor:
            subset = sampler.with_count(len(field))
            slope = subset.mix(0.5, subset.uniform(0, 0.4), 0.0)
            skew = subset.uniform(-0.1, 0.1) + slope * (0.5 - intensity)
            return field + skew * (field**2 - 1) + subset.uniform(-0.02, 0.14) * field**3

        def add_streaks(field: Tensor) -> Tensor:
            return field + _sample_streaks(sampler.with_count(len(field)), size)

        field = _sample_correlated_noise(scenes, sampler, options)
        if self._grain:
            is_scanned = sampler.bernoulli(options.scanned_grain_probability)
            field = apply_where(is_scanned, replace_with_grain, field)
        blend = sampler.uniform(0.4, 1.2), sampler.mix(0.5, intensity, 1 - intensity)
        field = apply_where(sampler.bernoulli(0.12), vary_grain_size, field, *blend)
        is_skewed = sampler.bernoulli(options.non_gaussian_probability)
        field = normalize_rms(apply_where(is_skewed, shape_distribution, field, intensity))
        return apply_where(sampler.bernoulli(options.streak_probability), add_streaks, field)

    def sample_noise(self, scenes: Tensor, sigma: Tensor, sampler: Sampler) -> NoiseSample:
        """Noise for `scenes`, whose typical RMS is `sigma`, of (batch, 1, 1)."""
        curve = _sample_intensity_curve(sampler) + sigma[:, 0].log()
        grid = _sample_spatial_gain(sampler) * sampler.bernoulli(self.options.uneven_probability)
        log_gain = resize(grid, scenes.shape[-1], align_corners=True)
        sigma_map = (interpolate_curve(curve, scenes) + log_gain).exp()

        def amplify_in_texture(field: Tensor, scene: Tensor, sigma: Tensor, gain: Tensor) -> Tensor:
            """In-camera noise reduction smooths flat regions more than textured ones."""
            activity = apply_box_filter((scene - apply_box_filter(scene, 5)).abs(), 7)
            return field * (1 + gain * activity / (activity + sigma))

        is_processed = sampler.bernoulli(self.options.camera_processed_probability)
        field, gain = self._sample_field(scenes, sampler), sampler.uniform(0.2, 1.2)
        field = apply_where(is_processed, amplify_in_texture, field, scenes, sigma, gain)
        return NoiseSample(field * sigma_map, sigma_map, curve, grid)
