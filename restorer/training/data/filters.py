"""Filters on float32 batches of square images, of (batch, size, size)."""

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from restorer.training.data.sampling import Sampler


def apply_where(
    selected: Tensor, function: Callable[..., Tensor], images: Tensor, *arguments: Tensor
) -> Tensor:
    """Replace the `selected` images by `function(images, *arguments)`, computing no others."""
    indices = selected.flatten().nonzero()[:, 0]
    if not len(indices):
        return images
    result = function(images[indices], *(argument[indices] for argument in arguments))
    return images.index_copy(0, indices, result)


def get_frequencies(images: Tensor) -> tuple[Tensor, Tensor]:
    """The y and x frequencies of the images' rfft2 spectrum, in cycles per pixel."""
    size, device = images.shape[-1], images.device
    return torch.fft.fftfreq(size, device=device)[:, None], torch.fft.rfftfreq(size, device=device)


def compute_gaussian_mtf(squared_frequency: Tensor, sigma: Tensor | float) -> Tensor:
    return (-2 * math.pi**2 * sigma**2 * squared_frequency).clamp(min=-30).exp()


def apply_gaussian_blur(images: Tensor, sigma: Tensor | float) -> Tensor:
    """A circular blur, with one `sigma` for each image."""
    fy, fx = get_frequencies(images)
    return torch.fft.irfft2(torch.fft.rfft2(images) * compute_gaussian_mtf(fy**2 + fx**2, sigma))


def apply_unsharp_mask(images: Tensor, amount: Tensor, sigma: Tensor | float = 1.0) -> Tensor:
    return images + amount * (images - apply_gaussian_blur(images, sigma))


def apply_box_filter(images: Tensor, width: int) -> Tensor:
    padded = functional.pad(images[:, None], (width // 2,) * 4, mode="reflect")
    return functional.avg_pool2d(functional.avg_pool2d(padded, (width, 1), 1), (1, width), 1)[:, 0]


def apply_random_flips(images: Tensor, sampler: Sampler) -> Tensor:
    """Flips the last two axes, so that a pair of (batch, 2, size, size) stays aligned."""
    images = apply_where(sampler.bernoulli(0.5), lambda selected: selected.flip(-1), images)
    return apply_where(sampler.bernoulli(0.5), lambda selected: selected.flip(-2), images)


def apply_random_dihedral(images: Tensor, sampler: Sampler) -> Tensor:
    """One of the eight flips and rotations for each image."""
    flipped = apply_random_flips(images, sampler)
    return apply_where(sampler.bernoulli(0.5), lambda selected: selected.mT, flipped)


def resize(images: Tensor, size: int, align_corners: bool = False) -> Tensor:
    resized = functional.interpolate(images[:, None], size, None, "bilinear", align_corners)
    return resized[:, 0]


def compute_mean(images: Tensor) -> Tensor:
    return images.mean((1, 2), keepdim=True)


def normalize_rms(images: Tensor) -> Tensor:
    """Each image with a mean of 0 and an RMS of 1."""
    centered = images - compute_mean(images)
    return centered / (compute_mean(centered.square()) + 1e-20).sqrt()


def interpolate_curve(curves: Tensor, positions: Tensor) -> Tensor:
    """Evaluate `curves` of (batch, knot_count) at `positions` of (batch, ...), from 0 to 1."""
    last_index = curves.shape[1] - 1
    scaled = positions.flatten(1).clamp(0, 1) * last_index
    indices = scaled.long().clamp(max=last_index - 1)
    values = curves.gather(1, indices).lerp(curves.gather(1, indices + 1), scaled - indices)
    return values.view(positions.shape)
