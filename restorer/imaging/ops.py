"""The four image primitives of tile normalization.

These versions take one float32 numpy plane of (height, width), and run in OpenCV.
`restorer.engines.torch_ops` registers the versions for tensors of (batch, height, width).
"""

from functools import singledispatch

import cv2
import numpy as np
from array_api_compat import array_namespace, device

from restorer.array_types import ArrayOrTensor

DOWNSAMPLE_FACTOR = 4  # smooth fields are computed at this fraction of the size


def convert_like(constant: ArrayOrTensor, other: ArrayOrTensor) -> ArrayOrTensor:
    """The numpy array `constant` in the library, dtype and device of `other`."""
    return array_namespace(other).asarray(constant, dtype=other.dtype, device=device(other))


@singledispatch
def downsample(plane: ArrayOrTensor, factor: int = DOWNSAMPLE_FACTOR) -> ArrayOrTensor:
    """The mean of each block of `factor` pixels squared. `factor` is a power of 2."""
    for _ in range(factor.bit_length() - 1):  # OpenCV has a fast path for halving
        plane = cv2.resize(plane, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    return plane


@singledispatch
def upsample(
    coarse: ArrayOrTensor, factor: int = DOWNSAMPLE_FACTOR, cubic: bool = False
) -> ArrayOrTensor:
    """Bilinear or bicubic interpolation by `factor`."""
    interpolation = cv2.INTER_CUBIC if cubic else cv2.INTER_LINEAR
    return cv2.resize(coarse, None, fx=factor, fy=factor, interpolation=interpolation)


@singledispatch
def blur(plane: ArrayOrTensor, kernel_size: int, sigma: float) -> ArrayOrTensor:
    """A Gaussian blur, with edges reflected about their last pixel."""
    return cv2.GaussianBlur(plane, (kernel_size, kernel_size), sigma)


@singledispatch
def lookup(indices: ArrayOrTensor, table: ArrayOrTensor) -> ArrayOrTensor:
    """The entries of `table` (length,) at `indices`, which are clamped and rounded down."""
    return table.take(indices.clip(0, len(table) - 1).astype(np.int32))
