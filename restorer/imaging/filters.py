"""Short forms of the OpenCV filters that repair uses, on (height, width[, channels]) arrays."""

import cv2
import numpy as np

from restorer.array_types import BoolArray, FloatArray, IndexArray


def blur(values: FloatArray, sigma: float) -> FloatArray:
    """Return the Gaussian blur of float32 `values`, with a kernel radius of about 3 `sigma`."""
    size = 2 * max(round(3 * sigma), 2) + 1
    return cv2.GaussianBlur(values, (size, size), sigma).reshape(values.shape)


def dilate(values: FloatArray, size: int) -> FloatArray:
    """Return the maximum of float32 or bool `values` over a square of `size` pixels."""
    kernel = np.ones((size, size), np.uint8)
    if values.dtype == bool:
        return cv2.dilate(values.view(np.uint8), kernel).view(bool)
    return cv2.dilate(values, kernel)


def label_components(mask: BoolArray) -> tuple[int, IndexArray]:
    """Return the label count, and int32 labels of the 8-connected components; 0 is unmasked."""
    return cv2.connectedComponents(mask.view(np.uint8))
