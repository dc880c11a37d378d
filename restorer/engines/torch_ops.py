"""The primitives of `restorer.imaging.ops` for float32 tensors of ([batch,] height, width).

Importing this module registers them, so that `restorer.imaging` takes tensors on any device.
"""

import cv2
import torch
from torch import Tensor
from torch.nn import functional

from restorer.imaging import ops


@ops.downsample.register
def downsample(planes: Tensor, factor: int = ops.DOWNSAMPLE_FACTOR) -> Tensor:
    return functional.avg_pool2d(planes.unsqueeze(-3), factor).squeeze(-3)


@ops.upsample.register
def upsample(coarse: Tensor, factor: int = ops.DOWNSAMPLE_FACTOR, cubic: bool = False) -> Tensor:
    batch = coarse.reshape(-1, 1, *coarse.shape[-2:])
    fine = functional.interpolate(
        batch, scale_factor=factor, mode="bicubic" if cubic else "bilinear"
    )
    return fine.view(*coarse.shape[:-2], *fine.shape[-2:])


def reflect_indices(indices: Tensor, length: Tensor | int) -> Tensor:
    """Fold any integer `indices` into range(length), as OpenCV's BORDER_REFLECT_101 does."""
    last_index = length - 1
    return last_index - (indices % (2 * last_index + (last_index == 0)) - last_index).abs()


@ops.blur.register
def blur(planes: Tensor, kernel_size: int, sigma: float) -> Tensor:
    # A sum of shifted copies, because cuDNN would round a convolution's inputs to TF32.
    taps, radius = cv2.getGaussianKernel(kernel_size, sigma)[:, 0].tolist(), kernel_size // 2
    for axis in (-2, -1):
        length = planes.shape[axis]
        indices = torch.arange(-radius, length + radius, device=planes.device)
        padded = planes.index_select(axis, reflect_indices(indices, length))
        planes = padded.narrow(axis, 0, length) * taps[0]
        for offset, tap in enumerate(taps[1:], 1):
            planes.add_(padded.narrow(axis, offset, length), alpha=tap)
    return planes


@ops.lookup.register
def lookup(indices: Tensor, table: Tensor) -> Tensor:
    """`table` is ([batch,] length): one row for each plane."""
    clamped = indices.flatten(table.ndim - 1).clamp(0, table.shape[-1] - 1).long()
    return table.gather(-1, clamped).view(indices.shape)
