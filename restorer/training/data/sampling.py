"""Seeded random parameters, one for each image of a batch."""

import math
from typing import Self

import numpy as np
import torch
from torch import Tensor


class Sampler:
    """Parameters have the shape (count, 1, 1), so that they broadcast over a batch of images."""

    def __init__(self, count: int, generator: torch.Generator) -> None:
        self.count, self.generator, self.device = count, generator, generator.device

    @classmethod
    def from_seed(cls, count: int, device: torch.device, *seed: int) -> Self:
        state = int(np.random.SeedSequence(seed).generate_state(1)[0])
        return cls(count, torch.Generator(device).manual_seed(state))

    def with_count(self, count: int) -> Self:
        """A sampler for another batch size that continues the same random sequence."""
        return type(self)(count, self.generator)

    def rand(self, *shape: int) -> Tensor:
        """Uniform values from 0 to 1, of (count, *shape)."""
        return torch.rand(self.count, *shape, generator=self.generator, device=self.device)

    def randn(self, *shape: int) -> Tensor:
        """Standard normal values of (count, *shape)."""
        return torch.randn(self.count, *shape, generator=self.generator, device=self.device)

    def randperm(self, length: int) -> Tensor:
        return torch.randperm(length, generator=self.generator, device=self.device)

    def multinomial(self, weights: Tensor) -> Tensor:
        """Indices into `weights`, of (count,)."""
        return torch.multinomial(weights, self.count, True, generator=self.generator)

    def uniform(self, low: float = 0.0, high: float = 1.0) -> Tensor:
        return low + (high - low) * self.rand(1, 1)

    def log_uniform(self, low: float, high: float) -> Tensor:
        return self.uniform(math.log(low), math.log(high)).exp()

    def normal(self, std: float) -> Tensor:
        return std * self.randn(1, 1)

    def bernoulli(self, probability: float | Tensor) -> Tensor:
        return self.uniform() < probability

    def mix(self, probability: float, value: Tensor | float, default: Tensor | float) -> Tensor:
        """For each image, `value` with `probability`, and otherwise `default`."""
        return torch.where(self.bernoulli(probability), value, default)
