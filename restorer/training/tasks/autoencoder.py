"""The classic autoencoders' task: whole small images, with new Gaussian noise in each batch."""

import gzip
import struct
from functools import lru_cache
from pathlib import Path

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn
from torch.nn import functional

from restorer.array_types import FloatArray
from restorer.errors import UsageError, format_error
from restorer.training.data.loader import Batch
from restorer.training.recipe import Recipe

_MAX_VALIDATION_COUNT = 1000  # images in each validation; the final score uses the whole set
_IDX_MAGIC = 0x803  # three dimensions of unsigned bytes


def read_idx(path: Path) -> FloatArray:
    """float32 images of (count, height, width), from 0 to 1, from MNIST's format."""
    try:
        data = path.read_bytes()
        data = gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data
        magic, *shape = struct.unpack_from(">4I", data)
        if magic != _IDX_MAGIC:
            raise ValueError(f"magic number is {magic:#x}, expected {_IDX_MAGIC:#x}")
        return np.frombuffer(data, np.uint8, offset=16).reshape(shape) / np.float32(255)
    except (OSError, EOFError, ValueError, struct.error) as error:
        raise UsageError(
            f"{path} is neither a directory nor an idx file: {format_error(error)}"
        ) from error


@lru_cache(2)
def _get_permutation(count: int, *seed: int) -> FloatArray:
    return np.random.default_rng(seed).permutation(count)


class AutoencoderTask:
    def __init__(self, images: FloatArray, recipe: Recipe, device: torch.device) -> None:
        if len(images) < 2:
            raise UsageError(f"training and validation need at least 2 images, got {len(images)}")
        self._recipe, self._device = recipe, device
        shuffled = images.clip(0, 1)[_get_permutation(len(images), 0), None]
        count = min(max(round(len(images) * recipe.validation_fraction), 1), len(images) - 1)
        self.validation_images, self._training_images = shuffled[:count], shuffled[count:]
        self.steps_per_epoch = -(-len(self._training_images) // recipe.batch_size)
        self.validation_batches = self.create_fixed_batches(
            shuffled[:count][:_MAX_VALIDATION_COUNT]
        )

    def _add_noise(self, clean: FloatArray, rng: Generator) -> Batch:
        noisy = clean + self._recipe.noise * rng.standard_normal(clean.shape, np.float32)
        pair = [noisy.clip(0, 1) if self._recipe.clip_noise else noisy, clean]
        return [torch.from_numpy(images).to(self._device) for images in pair]

    def create_fixed_batches(self, images: FloatArray) -> list[Batch]:
        rng = np.random.default_rng(0)
        return [self._add_noise(x, rng) for x in np.array_split(images, -(-len(images) // 250))]

    def create_batch(self, step: int) -> Batch:
        recipe, (epoch, batch_index) = self._recipe, divmod(step, self.steps_per_epoch)
        order = _get_permutation(len(self._training_images), recipe.seed, epoch + 1)
        indices = order[batch_index * recipe.batch_size :][: recipe.batch_size]
        rng = np.random.default_rng([recipe.seed, step])
        return self._add_noise(self._training_images[indices], rng)

    def compute_loss(self, network: nn.Module, *batch: Tensor) -> Tensor:
        noisy, clean = batch
        logits = network.compute_logits(noisy).float()  # type: ignore[operator]
        if self._recipe.loss == "cross-entropy":
            return functional.binary_cross_entropy_with_logits(logits, clean)
        criterion = functional.mse_loss if self._recipe.loss == "squared" else functional.l1_loss
        return criterion(logits.sigmoid(), clean)
