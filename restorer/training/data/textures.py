"""Crops of photographs that fine texture fills entirely, such as lawn, gravel or bark.

They have no flat part that shows the noise level, so they are the noise estimator's hard negatives.
"""

from collections.abc import Sequence

import cv2
import numpy as np

from restorer.array_types import FloatArray

_BLOCK_SIZE = 16
_BLOCKS_PER_SIDE = 14
_SELECTED_FRACTION = 0.06  # of the images


def _find_best_crop(image: FloatArray) -> tuple[float, FloatArray]:
    """The crop whose flattest part has the most fine detail, after that amount of detail."""
    plane, size = image.astype(np.float32), _BLOCK_SIZE * _BLOCKS_PER_SIDE
    if min(plane.shape) < size:
        return 0, image
    detail = np.abs(plane - cv2.blur(plane, (3, 3)))
    blocks = cv2.resize(detail, None, None, 1 / _BLOCK_SIZE, 1 / _BLOCK_SIZE, cv2.INTER_AREA)
    windows = np.lib.stride_tricks.sliding_window_view(blocks, (_BLOCKS_PER_SIDE,) * 2)
    scores = np.quantile(windows, 0.05, axis=(2, 3))
    top, left = _BLOCK_SIZE * np.array(np.unravel_index(scores.argmax(), scores.shape))
    return float(scores.max()), image[top : top + size, left : left + size]


def select_textures(images: Sequence[FloatArray]) -> list[FloatArray]:
    """The best crop of each of the most textured gray `images`."""
    ranked = sorted(map(_find_best_crop, images), key=lambda candidate: -candidate[0])
    return [crop for _, crop in ranked[: int(len(images) * _SELECTED_FRACTION) + 1]]
