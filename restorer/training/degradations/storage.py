"""What saving a file does to a batch of (batch, size, size): clipping, quantization and JPEG."""

from functools import cache

import numpy as np
import torch
from torch import Tensor

from restorer.training.data.filters import apply_where
from restorer.training.data.sampling import Sampler
from restorer.training.recipe import NoiseOptions

# ITU-T T.81, table K.1.
_JPEG_LUMINANCE_TABLE = [
    [16, 11, 10, 16, 24, 40, 51, 61],
    [12, 12, 14, 19, 26, 58, 60, 55],
    [14, 13, 16, 24, 40, 57, 69, 56],
    [14, 17, 22, 29, 51, 87, 80, 62],
    [18, 22, 37, 56, 68, 109, 103, 77],
    [24, 35, 55, 64, 81, 104, 113, 92],
    [49, 64, 78, 87, 103, 121, 120, 101],
    [72, 92, 95, 98, 112, 100, 103, 99],
]


@cache
def _get_jpeg_constants(device: torch.device) -> tuple[Tensor, Tensor]:
    """The (64, 64) DCT matrix of a flattened block, and the (64,) quantization table."""
    index = np.arange(8)
    basis = np.cos(np.pi * index[:, None] * (index + 0.5) / 8)
    basis /= np.linalg.norm(basis, axis=1, keepdims=True)
    return (
        torch.tensor(np.kron(basis, basis), dtype=torch.float32, device=device),
        torch.tensor(_JPEG_LUMINANCE_TABLE, dtype=torch.float32, device=device).flatten(),
    )


def quantize_to_8_bits(images: Tensor) -> Tensor:
    return (images * 255).round() / 255


def apply_jpeg(images: Tensor, quality: Tensor) -> Tensor:
    """Encode and decode `images`, from 0 to 1. `quality` is libjpeg's, of (batch, 1, 1)."""
    count, size = len(images), images.shape[-1]
    basis, table = _get_jpeg_constants(images.device)
    scale = torch.where(quality < 50, 5000 / quality, 200 - 2 * quality)
    step = ((table * scale + 50) / 100).floor().clamp(1, 255)
    blocks = ((images * 255).round() - 128).view(count, size // 8, 8, size // 8, 8).transpose(2, 3)
    coefficients = blocks.reshape(count, -1, 64) @ basis.T
    decoded = ((coefficients / step).round() * step @ basis).view(blocks.shape).transpose(2, 3)
    return (decoded.reshape(images.shape) + 128).round().clamp(0, 255) / 255


def apply_storage(
    images: Tensor, sampler: Sampler, options: NoiseOptions
) -> tuple[Tensor, Tensor, Tensor]:
    """The stored images, their JPEG error, and which were clipped (float files are not)."""
    shift = (sampler.with_count(1).rand(2)[0] * 7 + 1).long().tolist()

    def apply_unaligned_jpeg(selected: Tensor, quality: Tensor) -> Tensor:
        """An image that was cropped after compression has its blocks off the grid."""
        decoded = apply_jpeg(selected.roll(shift, (1, 2)), quality)
        return decoded.roll([-offset for offset in shift], (1, 2))

    clipped, quality = images.clamp(0, 1), (100 - sampler.log_uniform(2, 60)).round()
    is_jpeg, is_aligned = sampler.bernoulli(options.jpeg_probability), sampler.bernoulli(0.7)
    decoded = apply_where(is_jpeg & is_aligned, apply_jpeg, clipped, quality)
    decoded = apply_where(is_jpeg & ~is_aligned, apply_unaligned_jpeg, decoded, quality)
    stored = apply_where(
        sampler.bernoulli(options.eight_bit_probability), quantize_to_8_bits, decoded
    )
    is_clipped = is_jpeg | sampler.bernoulli(options.clipped_probability)
    return torch.where(is_clipped, stored, images), decoded - clipped, is_clipped
