"""Statistics of the denoiser's residual: its RMS, and how much of it may be image detail."""

from collections.abc import Sequence

import numpy as np
from array_api_compat import array_namespace, to_device

from restorer.array_types import ArrayOrTensor, FloatArray

_STRIDE, _SAMPLE_COUNT = 4, 8  # a block is 8 x 8 samples, taken at every fourth pixel
BLOCK_SIZE = _STRIDE * _SAMPLE_COUNT


def compute_block_statistics(
    high_pass: ArrayOrTensor,
    residual: ArrayOrTensor,
    sigma: ArrayOrTensor,
    origin: tuple[int, int],
    weights: FloatArray | None = None,
) -> FloatArray:
    """Return float32 (blocks, 5): center row and column, texture std, residual energy, sigma.

    The planes are float32 (height, width), from `origin` on the page. `high_pass` and
    `residual` are in units of `sigma`. Blocks without the full `weights` are left out.
    """
    row_count, column_count = (size // BLOCK_SIZE for size in high_pass.shape)
    height, width = row_count * BLOCK_SIZE, column_count * BLOCK_SIZE

    def sample_blocks(plane: ArrayOrTensor) -> ArrayOrTensor:
        samples = plane[:height:_STRIDE, :width:_STRIDE]
        blocks = samples.reshape(row_count, _SAMPLE_COUNT, column_count, _SAMPLE_COUNT)
        return blocks.swapaxes(1, 2).reshape(row_count * column_count, _SAMPLE_COUNT**2)

    xp, residuals = array_namespace(residual), sample_blocks(residual)
    if not len(residuals):
        return np.zeros((0, 5), np.float32)
    measures = [
        xp.std(sample_blocks(high_pass) + residuals, axis=1),
        (residuals * residuals).mean(1),
        sigma[:height:BLOCK_SIZE, :width:BLOCK_SIZE].ravel(),
    ]
    indices = np.indices((row_count, column_count)).reshape(2, -1).T
    columns = [(indices + 0.5) * BLOCK_SIZE + origin, to_device(xp.stack(measures, axis=1), "cpu")]
    statistics = np.column_stack(columns).astype(np.float32)
    return statistics if weights is None else statistics[sample_blocks(weights).min(1) == 1]


def estimate_detail_loss(
    block_statistics: Sequence[FloatArray],
) -> tuple[float, float, tuple[int, int]] | None:
    """Return the residual's RMS, the RMS that may be detail, and the position where most is.

    The residual of pure noise is largest in flat blocks, so any excess in textured ones is detail.
    """
    if not any(map(len, block_statistics)):
        return None
    blocks: FloatArray = np.concatenate(block_statistics, dtype=np.float64)
    rows, columns, texture_std, energy, sigma = blocks.T
    order, third = np.argsort(texture_std), -(-len(blocks) // 3)
    flat, textured = order[:third], order[-third:]
    excess_energy = np.maximum(energy - energy[flat].mean(), 0)
    # Texture as faint as the noise is removed with it, so some loss is always assumed.
    excess_energy += 0.1 * energy * np.minimum(texture_std, 1)
    excess_energy *= np.square(sigma)
    worst = textured[excess_energy[textured].argmax()]
    residual_rms = float(np.sqrt((energy * np.square(sigma)).mean()))
    position = int(rows[worst]), int(columns[worst])
    return residual_rms, float(np.sqrt(excess_energy.mean())), position
