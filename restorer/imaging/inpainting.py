"""The input of the repair network, and the meaning of its output."""

import numpy as np

from restorer.array_types import ArrayOrTensor, BoolArray, FloatArray
from restorer.imaging.normalization import compute_normalized_high_pass
from restorer.imaging.ops import downsample

GAIN = 8.0  # the dynamic range, in the units of the network's fill
HIGH_PASS_GAIN = 20.0  # with less, the activations of the coarsest scale die early in training


def build_inpainting_input(plane: FloatArray, holes: BoolArray | None = None) -> FloatArray:
    """Return float32 (3, height, width): the high-pass, the intensity from -1 to 1, and `holes`.

    `plane` is float32 (height, width), with black at 0 and white at 1. With `holes`, which must be
    prefilled by normalized convolution, the network fills these instead of detecting defects.
    """
    inputs = np.zeros((3, *plane.shape), np.float32)
    sigma = np.float32(1 / HIGH_PASS_GAIN)
    inputs[0] = compute_normalized_high_pass(plane, downsample(plane), sigma)
    inputs[1] = 2 * plane - 1
    if holes is not None:
        inputs[2] = 3 * holes
    return inputs


def compute_logits(output: ArrayOrTensor) -> ArrayOrTensor:
    """Convert the network's first output plane. The offset is the prior that defects are rare."""
    return 2 * output - 3.5
