"""The last check of a tile, which trusts no model: removing noise moves pixels only so far."""

from collections.abc import Callable
from functools import partial

import numpy as np
from array_api_compat import array_namespace, to_device

from restorer.array_types import ArrayOrTensor, FloatArray
from restorer.errors import ScanError

_BLOCK_SIZE = 64
_ROW_STRIDE = 3
# A block's mean may move by the smaller of these multiples of the estimated noise sigma and of the
# source's own standard deviation, which bounds the noise whatever the estimator says.
_MAX_SHIFT_IN_SIGMAS = 1.0
_MAX_SHIFT_IN_STDS = 0.5
_MAX_RMS_IN_STDS = 2.0
_TOLERANCE = 0.03  # of the dynamic range; added to each limit

# Maps (strips, rows, width) to (strips, width).
_Reduction = Callable[[ArrayOrTensor], ArrayOrTensor]


def check_finite(values: FloatArray, name: str) -> None:
    """Raise ScanError if `values` hold NaN or an infinity. `name` says what they are."""
    if not np.isfinite(values).all():
        raise ScanError(f"output check failed: {name} is not finite, so no result was written")


def _reduce_strips(plane: ArrayOrTensor, reduce: _Reduction) -> ArrayOrTensor:
    """Reduce strips of _BLOCK_SIZE rows, and return (width, strips). The last one may overlap."""
    size = min(_BLOCK_SIZE, len(plane))
    count, remainder = divmod(len(plane), size)
    groups = [plane[: count * size].reshape(count, size, -1)]
    if remainder:
        groups.append(plane[None, -size:])
    return array_namespace(plane).concat([reduce(strips) for strips in groups]).T


def _average_rows(strips: ArrayOrTensor) -> ArrayOrTensor:
    return strips.mean(1)


def _compute_block_means(plane: ArrayOrTensor, *reductions: _Reduction) -> FloatArray:
    """Apply each of `reductions` down each block, and average across it.

    Returns a numpy array of (reductions, block rows, block columns).
    """
    means = [_reduce_strips(_reduce_strips(plane, each), _average_rows) for each in reductions]
    return np.asarray(to_device(array_namespace(plane).stack(means), "cpu"))


def _average_squares(strips: ArrayOrTensor, offset: ArrayOrTensor, unit: float) -> ArrayOrTensor:
    """Return the mean square of `strips` minus `offset`, in `unit`s, over a sample of the rows."""
    samples = strips[:, ::_ROW_STRIDE] - offset
    samples /= unit
    samples *= samples
    return samples.mean(1)


def check_residual(
    residual: ArrayOrTensor,
    source: ArrayOrTensor,
    sigma: ArrayOrTensor,
    dynamic_range: float,
    origin: tuple[int, int],
) -> None:
    """Raise ScanError unless noise can explain `residual`, block by block.

    `residual`, the `source` plane and the noise `sigma` are float32 (height, width), in the units
    of `dynamic_range`. `origin` is the (row, column) of their first pixel on the page.
    """
    xp, unit = array_namespace(residual), float(dynamic_range)
    means, mean_squares = _compute_block_means(
        residual, _average_rows, partial(_average_squares, offset=0, unit=unit)
    )
    check_finite(means, f"the denoiser's output in the tile at row {origin[0]}")
    shifts, rms_values = np.abs(means) / unit, np.sqrt(mean_squares)
    if max(shifts.max(), rms_values.max()) <= _TOLERANCE:
        return
    offset = source[0, 0]  # so that a large black level does not swamp the variance in float32
    means, mean_squares = _compute_block_means(
        source,
        lambda strips: (strips[:, ::_ROW_STRIDE] - offset).mean(1),
        partial(_average_squares, offset=offset, unit=unit),
    )
    stds = np.sqrt(np.maximum(mean_squares - (means / unit) ** 2, 0))
    for _ in range(2):
        sigma = _reduce_strips(sigma, lambda strips: xp.max(strips[:, ::8], axis=1))
    sigmas = np.asarray(to_device(sigma, "cpu")) / unit
    # The mean of fewer pixels holds more noise.
    scale = _BLOCK_SIZE / np.sqrt(np.minimum(residual.shape, _BLOCK_SIZE).prod())
    max_shifts = np.minimum(_MAX_SHIFT_IN_SIGMAS * sigmas, _MAX_SHIFT_IN_STDS * stds)
    for measure, values, limits in (
        ("mean", shifts, (max_shifts + _TOLERANCE) * scale),
        ("RMS", rms_values, (_MAX_RMS_IN_STDS * stds + _TOLERANCE) * scale),
    ):
        index = np.unravel_index((values - limits).argmax(), values.shape)
        if values[index] > limits[index]:
            row, column = np.multiply(index, _BLOCK_SIZE) + origin
            raise ScanError(
                f"output check failed: the {measure} change near row {row}, column {column} is "
                f"{values[index] * dynamic_range:.4g}, and noise explains at most "
                f"{limits[index] * dynamic_range:.4g}, so no result was written"
            )
