"""Images of any sizes in one tensor on the training device, and random crops of them."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import torch
from loky import get_reusable_executor
from numpy.random import Generator
from torch import Tensor

from restorer.array_types import FloatArray
from restorer.engines.torch_ops import reflect_indices
from restorer.training.data.sampling import Sampler
from restorer.utils.system import get_cpu_count

_MIN_PARALLEL_COUNT = 200  # fewer images take less time than starting processes


class ImagePool:
    """`images` are (height, width) or (height, width, channels), and keep their dtype."""

    def __init__(
        self, images: Sequence[FloatArray], device: torch.device, weights: Sequence[float] = ()
    ) -> None:
        rows = [image.reshape(-1, *image.shape[2:]) for image in images]
        self._pixels = torch.from_numpy(np.concatenate(rows)).to(device)
        self._shapes = torch.tensor([image.shape[:2] for image in images], device=device)
        self._offsets = self._shapes.prod(1).cumsum(0) - self._shapes.prod(1)
        self._weights = torch.tensor(weights or [1.0] * len(images), device=device)

    def __len__(self) -> int:
        return len(self._weights)

    def sample_indices(self, sampler: Sampler) -> Tensor:
        return sampler.multinomial(self._weights)

    def sample_crops(self, sampler: Sampler, size: int, indices: Tensor | None = None) -> Tensor:
        """float32 crops of (count, size, size, ...). A smaller image is reflected to fill one."""
        indices = self.sample_indices(sampler) if indices is None else indices
        shapes = self._shapes[indices, :, None]
        origins = (sampler.rand(2, 1) * (shapes - size + 1)).long()
        positions = origins + torch.arange(size, device=sampler.device)
        y, x = reflect_indices(positions, shapes).unbind(1)
        row_offsets = self._offsets[indices, None] + y * shapes[:, 1]
        return self._pixels[row_offsets[:, :, None] + x[:, None]].float()


class PoolMixture:
    """Named pools, each sampled with a probability in proportion to its weight."""

    def __init__(self, pools: Mapping[str, ImagePool], weights: Mapping[str, float]) -> None:
        self.weights = {name: weights[name] for name in pools if weights.get(name)}
        self.pools = {name: pools[name] for name in self.weights}
        self.image_count = sum(map(len, self.pools.values()))

    def sample_crops(self, sampler: Sampler, size: int) -> tuple[Tensor, Tensor]:
        """Crops of (count, size, size), and the index of each one's pool, of (count,)."""
        sources = sampler.multinomial(torch.tensor([*self.weights.values()], device=sampler.device))
        crops = torch.empty(sampler.count, size, size, device=sampler.device)
        for index, pool in enumerate(self.pools.values()):
            if count := int((sources == index).sum()):
                crops[sources == index] = pool.sample_crops(sampler.with_count(count), size)
        return crops, sources

    def map_sources(self, sources: Tensor, values: Mapping[str, float], default: float) -> Tensor:
        """The entry of `values` for each crop's pool, as (count, 1, 1)."""
        table = [float(values.get(name, default)) for name in self.pools]
        return torch.tensor(table, device=sources.device)[sources].view(-1, 1, 1)


def generate_images(
    generate: Callable[[Generator], FloatArray], count: int, seed: Sequence[int]
) -> list[FloatArray]:
    """`count` results of `generate`, which are the same on any number of cores."""
    rngs = np.random.default_rng(seed).spawn(count)
    if count < _MIN_PARALLEL_COUNT:
        return list(map(generate, rngs))
    executor = get_reusable_executor(get_cpu_count(), env={"OPENCV_FOR_THREADS_NUM": "1"})
    return list(executor.map(generate, rngs, chunksize=-(-count // get_cpu_count())))
