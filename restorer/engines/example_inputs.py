"""Synthetic inputs for a network, to export it and to validate an engine's output."""

import numpy as np

from restorer.array_types import FloatArray
from restorer.models.card import ModelCard


def create_example_inputs(card: ModelCard, shape: tuple[int, ...]) -> list[FloatArray]:
    """Return float32 noise of sigma 1 in `shape` (batch, channels, height, width).

    Networks that take a condition also get zeros of (batch, condition_size).
    """
    tiles = np.random.default_rng(0).standard_normal(shape, np.float32)
    if card.role == "autoencoder":
        return [tiles]
    return [tiles, np.zeros((shape[0], card.options["conditions"]), np.float32)]


def get_small_shape(card: ModelCard, batch_size: int) -> tuple[int, ...]:
    """Return a (batch, channels, height, width) that the network accepts and runs quickly."""
    return (batch_size, card.input_channel_count, *(card.input_size or (64, 64)))
