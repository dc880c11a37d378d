"""Latent vectors of images, from the encoder of an autoencoder."""

from collections.abc import Callable, Mapping
from itertools import batched
from pathlib import Path

import numpy as np
import torch

from restorer.array_types import FloatArray
from restorer.errors import ModelError, UsageError
from restorer.formats.grayscale import read_grayscale
from restorer.models.factory import load_network
from restorer.models.serialization import Model

_BATCH_SIZE = 256


@torch.no_grad()
def compute_embeddings(
    image_paths: Mapping[str, Path], model: Model, on_error: Callable[[str], None]
) -> dict[str, FloatArray]:
    """A float32 vector for each name. An unusable image is reported to `on_error` and omitted."""
    input_size = model.require_role("autoencoder").card.input_size
    if input_size is None:
        raise ModelError(
            f"model {model.name} has no dense latent layer: train one with --arch latent or dense"
        )
    encoder, embeddings = load_network(model).get_submodule("encoder"), dict[str, FloatArray]()
    for names in batched(image_paths, _BATCH_SIZE):
        images = {}
        for name in names:
            try:
                image = read_grayscale(image_paths[name])
            except UsageError as error:
                on_error(str(error))
                continue
            if image.shape == input_size:
                images[name] = image
            else:
                on_error(
                    f"{name}: the image is {image.shape[1]} x {image.shape[0]} pixels, and "
                    f"{model.name} accepts only {input_size[1]} x {input_size[0]}"
                )
        if images:
            batch = torch.from_numpy(np.stack(list(images.values()))[:, None])
            embeddings.update(zip(images, encoder(batch).numpy(), strict=True))
    return embeddings
