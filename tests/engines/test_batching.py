import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from helpers import wait_until

from restorer.engines.base import Device, DynamicBatcher
from restorer.errors import EngineError


def run_concurrently(run_batch, batch_size, tiles):
    """Submit all `tiles` while the only runner is blocked. Return the batcher and the futures."""
    all_submitted = threading.Event()

    def run_when_submitted(batch):
        all_submitted.wait()
        return run_batch(batch)

    batcher = DynamicBatcher([run_when_submitted], batch_size, Device())
    with ThreadPoolExecutor(len(tiles)) as pool:
        futures = [pool.submit(batcher, tiles[0])]
        wait_until(lambda: not batcher._idle_runners)
        futures += [pool.submit(batcher, tile) for tile in tiles[1:]]
        wait_until(lambda: sum(map(len, list(batcher._pending.values()))) == len(tiles) - 1)
        all_submitted.set()
    return batcher, futures


def test_pending_tiles_are_batched_by_shape_without_padding():
    batch_sizes = []

    def double_tiles(batch):
        batch_sizes.append(len(batch))
        return [np.stack(batch) * 2]

    tiles = [np.full((1, 2 + index % 2), index) for index in range(15)]
    _, futures = run_concurrently(double_tiles, 4, tiles)
    for future, tile in zip(futures, tiles, strict=True):
        np.testing.assert_array_equal(future.result()[0], tile * 2)
    assert sorted(batch_sizes) == [1, 3, 3, 4, 4]


@pytest.mark.parametrize("capacity", [0, 2])
def test_out_of_memory_halves_the_batch(capacity):
    def raise_out_of_memory(batch):
        if len(batch) > capacity:
            raise MemoryError
        return [np.stack(batch)]

    tiles = [np.full((2, 3), index) for index in range(9)]
    batcher, futures = run_concurrently(raise_out_of_memory, 8, tiles)
    for future, tile in zip(futures, tiles, strict=True):
        if capacity:
            np.testing.assert_array_equal(future.result()[0], tile)
            assert batcher.batch_size == capacity
        else:
            with pytest.raises(EngineError, match="3 x 2 pixels: use a smaller --tile"):
                future.result()
