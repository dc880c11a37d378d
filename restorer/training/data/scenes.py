"""Random views of clean images: zoomed, rotated, blurred, graded and clipped."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from restorer.training.data.filters import (
    apply_gaussian_blur,
    apply_random_dihedral,
    apply_unsharp_mask,
    apply_where,
)
from restorer.training.data.image_pool import PoolMixture
from restorer.training.data.sampling import Sampler
from restorer.training.recipe import SceneOptions


def zoom_and_rotate(images: Tensor, zoom: Tensor, angle: Tensor) -> Tensor:
    """Magnify about the center, bicubically. `angle` is in radians."""
    size = images.shape[-1]
    x = ((torch.arange(size, device=images.device) + 0.5) * (2 / size) - 1) / zoom
    cosine, sine, y = angle.cos(), angle.sin(), x.mT
    grid = torch.stack([x * cosine - y * sine, x * sine + y * cosine], -1)
    return functional.grid_sample(images[:, None], grid, "bicubic", "reflection", False)[:, 0]


def sample_scenes(
    mixture: PoolMixture, sampler: Sampler, size: int, options: SceneOptions
) -> tuple[Tensor, Tensor]:
    """Scenes of (count, size, size) from about 0 to 1, and the index of each one's pool."""
    scenes, sources = mixture.sample_crops(sampler, size)
    is_oversampled = sampler.bernoulli(options.oversampled_probability)
    zoom = torch.where(is_oversampled & sampler.bernoulli(0.8), sampler.log_uniform(1, 4), 1.0)
    is_rotated = sampler.bernoulli(options.rotated_probability + 0.3 * (zoom > 1.3))
    angle = is_rotated * sampler.uniform(-math.pi / 4, math.pi / 4)
    scenes = apply_where(is_rotated | (zoom > 1), zoom_and_rotate, scenes, zoom, angle)
    is_blurred = is_oversampled & ((zoom == 1) | sampler.bernoulli(0.3))
    scenes = apply_where(is_blurred, apply_gaussian_blur, scenes, sampler.log_uniform(0.4, 1.8))
    scenes = apply_random_dihedral(scenes, sampler).clamp(0, 1)
    scenes = apply_where(sampler.bernoulli(0.35), torch.pow, scenes, sampler.log_uniform(0.55, 2.3))
    # Blown highlights and clipped paper lie far above white, so that no noise shows in them.
    overexposure = sampler.mix(0.5, sampler.uniform(0.05, 0.5), 0.0)
    scenes = scenes + overexposure * (50 * scenes - 49).clamp(min=0)
    sharpening = sampler.uniform(0.3, 1.2), sampler.uniform(0.7, 1.8)
    scenes = apply_where(sampler.bernoulli(0.1), apply_unsharp_mask, scenes, *sharpening)
    graded = (scenes - 0.5) * sampler.uniform(0.5, 1.35) + sampler.uniform(0.42, 0.58)
    return sampler.mix(0.4, graded, scenes), sources


def join_mosaics(scenes: Tensor) -> Tensor:
    """Join each four scenes into one of twice the size, since a large scan has varied content."""
    count, size = len(scenes) // 4, scenes.shape[-1]
    return scenes.view(count, 2, 2, size, size).transpose(2, 3).reshape(count, 2 * size, 2 * size)
