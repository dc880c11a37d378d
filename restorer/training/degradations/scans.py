"""Whole simulated scans, each with its true noise profile."""

from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from restorer.imaging.noise_features import (
    PATCH_SIZE,
    PatchFeatures,
    compute_patch_centers,
    compute_patch_origins,
    extract_patch_features,
)
from restorer.imaging.noise_profile import (
    BAND_COUNT,
    FRACTION_FLOOR,
    NoiseProfile,
    get_spectrum_labels,
)
from restorer.training.data.filters import apply_where, compute_mean
from restorer.training.data.image_pool import PoolMixture
from restorer.training.data.sampling import Sampler
from restorer.training.data.scenes import join_mosaics, sample_scenes
from restorer.training.degradations.defects import DefectModel
from restorer.training.degradations.noise import NoiseModel
from restorer.training.degradations.storage import apply_storage, quantize_to_8_bits
from restorer.training.recipe import SceneOptions


class ScanBatch(NamedTuple):
    """Images are float32 of (batch, size, size), from about 0 to 1."""

    clean: Tensor
    noisy: Tensor
    valid_mask: Tensor  # neither clipped nor covered by a border
    profile: NoiseProfile  # meaningless where `is_noise_free`
    is_noise_free: Tensor  # (batch, 1, 1)


class PatchSampler:
    """The same `count` patches of every scan of a batch, from the grid that the pipeline uses."""

    def __init__(self, size: int, count: int, sampler: Sampler) -> None:
        rows, columns = compute_patch_origins(size, size)
        origins = np.stack(np.meshgrid(rows, columns, indexing="ij"), -1).reshape(-1, 2)
        indices = sampler.randperm(len(origins))[:count]
        self._y, self._x = torch.tensor(origins, device=sampler.device)[indices].T
        centers = compute_patch_centers(rows, columns, size, size)
        self._centers = torch.tensor(centers, dtype=torch.float32, device=sampler.device)[indices]

    def extract_patches(self, images: Tensor) -> Tensor:
        """Patches of (batch, count, PATCH, PATCH)."""
        return images.unfold(1, PATCH_SIZE, 1).unfold(2, PATCH_SIZE, 1)[:, self._y, self._x]

    def extract_features(self, images: Tensor) -> PatchFeatures:
        patches = self.extract_patches(images)
        return extract_patch_features(patches, patches, self._centers.expand(len(images), -1, -1))


@cache
def _get_spectrum_weights(size: int, device: torch.device) -> Tensor:
    band, direction = get_spectrum_labels(size, size)
    columns = [band == index for index in range(BAND_COUNT)] + [direction]
    return torch.tensor(np.stack(columns, 1), dtype=torch.float32, device=device)


def compute_spectrum_descriptor(noise: Tensor, jpeg_fraction: Tensor) -> Tensor:
    """The (batch, 12) descriptor of known `noise`, whose RMS is `jpeg_fraction` JPEG's error."""
    spectrum = torch.fft.rfft2(noise)
    power = spectrum.real**2 + spectrum.imag**2
    power[:, :, 1:] *= 2  # the half of the spectrum that rfft2 omits
    power /= power.sum((1, 2), keepdim=True) + 1e-20
    # A streak is the power on an axis beyond that of the lines next to it.
    row_sums, column_sums = power.sum(2), power.sum(1)
    column_streaks = (row_sums[:, 0] - (row_sums[:, 2] + row_sums[:, -2]) / 2).clamp(min=0)
    row_streaks = (column_sums[:, 0] - column_sums[:, 2] / 2).clamp(min=0)
    power[:, 0], power[:, :, 0] = power[:, 2].clone(), power[:, :, 2] / 2
    sums = power.flatten(1) @ _get_spectrum_weights(noise.shape[-1], noise.device)
    anisotropy = (1 + sums[:, -1] / (power.sum((1, 2)) + 1e-20)) / 2
    extras = [column_streaks, row_streaks, anisotropy**2, jpeg_fraction.flatten() ** 2]
    return (torch.cat([sums[:, :-1], torch.stack(extras, 1)], 1).sqrt() + FRACTION_FLOOR).log()


def _sample_border(sampler: Sampler, size: int) -> Tensor:
    """True under a film border or a mount."""
    x = torch.linspace(0, 1, size, device=sampler.device)
    top, bottom, left, right = (sampler.mix(0.6, sampler.uniform(0, 0.3), -1.0) for _ in range(4))
    return (x[:, None] < top) | (1 - x[:, None] < bottom) | (x < left) | (1 - x < right)


def simulate_scans(
    scenes: Tensor, sigma: Tensor, is_noise_free: Tensor, model: NoiseModel, sampler: Sampler
) -> ScanBatch:
    """Add noise of about `sigma` and some borders to `scenes`, store them, and invert some."""
    options, size = model.options, scenes.shape[-1]
    noise, sigma_map, curve, grid = model.sample_noise(scenes, sigma, sampler)
    has_border = sampler.bernoulli(options.border_probability)
    border = _sample_border(sampler, size) & has_border
    offset = sampler.mix(0.5, sampler.uniform(0, 0.13), 0.0)
    scenes = torch.where(border, sampler.mix(0.5, offset, 1 - offset), scenes)

    def add_border_noise(noise: Tensor, border: Tensor, sigma: Tensor) -> Tensor:
        return torch.where(border, sigma * sampler.with_count(len(noise)).randn(size, size), noise)

    border_sigma = sampler.mix(0.5, sampler.uniform(0, 0.25), 0.0) * sigma
    noise = apply_where(has_border, add_border_noise, noise, border, border_sigma)
    noisy, jpeg_error, is_clipped = apply_storage(scenes + noise, sampler, options)
    clean = torch.where(is_clipped, scenes.clamp(0, 1), scenes)
    valid_mask = (clean == scenes) & ~border

    # Storage changes the noise, so the profile is measured from the stored image.
    weight = valid_mask / sigma_map
    valid_fraction = compute_mean(valid_mask.float()).clamp(min=1e-4)
    residual = (noisy - clean) * weight
    gain = (compute_mean(residual.square()) / valid_fraction).sqrt().clamp(min=0.2)
    jpeg_fraction = (compute_mean((jpeg_error * weight).square()) / valid_fraction).sqrt() / gain
    descriptor = compute_spectrum_descriptor(residual, jpeg_fraction.clamp(max=1.5))

    clean = apply_where(is_noise_free & sampler.bernoulli(0.7), quantize_to_8_bits, clean)
    noisy = torch.where(is_noise_free, clean, noisy)
    is_negative = sampler.bernoulli(options.negative_probability)
    clean, noisy = (torch.where(is_negative, 1 - images, images) for images in (clean, noisy))
    curve = torch.where(is_negative[:, 0], curve.flip(1), curve) + gain[:, 0].log()
    black_level, dynamic_range = torch.zeros_like(sigma), torch.ones_like(sigma)
    profile = NoiseProfile(black_level, dynamic_range, sigma * gain, curve, grid, descriptor)
    return ScanBatch(clean, noisy, valid_mask, profile, is_noise_free)


@dataclass(frozen=True)
class ScanSynthesizer:
    """Scans for the noise estimator and the denoisers, to which defects are content."""

    mixture: PoolMixture
    scene_options: SceneOptions
    noise: NoiseModel
    defects: DefectModel | None = None

    def sample_scans(self, sampler: Sampler, size: int, is_mosaic: bool = False) -> ScanBatch:
        options = self.noise.options
        scene_sampler = sampler.with_count(sampler.count * (4 if is_mosaic else 1))
        scenes, sources = sample_scenes(
            self.mixture, scene_sampler, size // 2 if is_mosaic else size, self.scene_options
        )
        probability: Tensor | float = options.noise_free_probability
        if is_mosaic:
            scenes = join_mosaics(scenes)
        else:
            overrides = dict.fromkeys(
                ("graphics", "textures"), options.noise_free_detail_probability
            )
            probability = self.mixture.map_sources(
                sources, overrides, options.noise_free_probability
            )
        if self.defects:
            scenes = self.defects.add_defects(scenes, sampler)[0]
        # Some noise is too faint to remove.
        sigma = sampler.mix(
            0.03, sampler.log_uniform(0.1, 0.8) / 255, self.noise.sample_sigma(sampler)
        )
        return simulate_scans(scenes, sigma, sampler.bernoulli(probability), self.noise, sampler)

    def sample_layouts(self, sampler: Sampler, min_size: int = 0) -> list[ScanBatch]:
        """About `sampler.count` scans: small ones, large ones and mosaics, in a batch each."""
        layouts = ((256, False, 0.7), (384, False, 0.2), (384, True, 0.1))
        return [
            self.sample_scans(
                sampler.with_count(max(round(sampler.count * fraction), 1)),
                max(size, -(-min_size // 16) * 16),
                is_mosaic,
            )
            for size, is_mosaic, fraction in layouts
        ]
