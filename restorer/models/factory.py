"""Builds torch networks from model cards, and exports their tensors for model files."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import nn

from restorer.array_types import FloatArray
from restorer.errors import ModelError, format_error
from restorer.models import autoencoders
from restorer.models.noise_estimator import NoiseEstimator
from restorer.models.serialization import Component, Model
from restorer.models.unet import UNet

ARCHITECTURES: dict[str, Callable[..., nn.Module]] = {
    "unet": UNet,
    "profiler": NoiseEstimator,
    "transposed": autoencoders.build_transposed,
    "pooled": autoencoders.build_pooled,
    "stacked": autoencoders.build_stacked,
    "latent": autoencoders.build_latent,
    "shallow": autoencoders.build_shallow,
    "dense": autoencoders.build_dense,
    "plain-unet": autoencoders.build_plain_unet,
}

# The constructor parameter for each key of `options` in recipes and model cards.
_PARAMETER_NAMES = {
    "widths": "widths",
    "width": "width",
    "down": "encoder_depths",
    "up": "decoder_depths",
    "conditions": "condition_size",
    "inputs": "in_channels",
    "outputs": "out_channels",
    "features": "feature_count",
    "tone_knots": "intensity_knot_count",
    "place_knots": "spatial_knot_count",
    "character": "descriptor_size",
    "size": "input_size",
    "code": "latent_size",
}


def build_network(architecture: str, options: dict[str, Any]) -> nn.Module:
    if architecture not in ARCHITECTURES:
        choices = ", ".join(ARCHITECTURES)
        raise ModelError(f"unknown architecture {architecture}: expected one of {choices}")
    prefix = f"invalid options for architecture {architecture}"
    if unknown_keys := sorted(options.keys() - _PARAMETER_NAMES.keys()):
        raise ModelError(f"{prefix}: unknown key {', '.join(unknown_keys)}")
    try:
        return ARCHITECTURES[architecture](
            **{_PARAMETER_NAMES[key]: value for key, value in options.items()}
        )
    except (TypeError, ValueError, IndexError, RuntimeError) as error:
        cause = format_error(error)
        for key, parameter_name in _PARAMETER_NAMES.items():
            cause = cause.replace(repr(parameter_name), repr(key))
        raise ModelError(f"{prefix}: {cause}") from error


def get_component_tensors(model: Model, component: Component) -> dict[str, FloatArray]:
    prefix = f"{component}."
    return {name: tensor for name, tensor in model.tensors.items() if name.startswith(prefix)}


def load_network(model: Model, component: Component = "network") -> nn.Module:
    """One component of `model`, in float32 on the CPU, in evaluation mode."""
    card = model.card
    with torch.device("meta"):  # allocates nothing, whatever size the card declares
        if component == "noise_estimator":
            network = build_network("profiler", card.noise_estimator_options or {})
        else:
            network = build_network(card.architecture, card.options)
    state_dict = {
        name.removeprefix(f"{component}."): torch.tensor(tensor, dtype=torch.float32)
        for name, tensor in get_component_tensors(model, component).items()
    }
    try:
        network.load_state_dict(state_dict, assign=True)
    except RuntimeError as error:
        raise ModelError(
            f"model {model.name}: the {component} tensors do not match the options on its card"
        ) from error
    return network.eval()


def export_tensors(network: nn.Module, component: Component) -> dict[str, FloatArray]:
    """The weights in float16, which halves the file at no measurable loss of quality."""
    return {
        f"{component}.{name}": np.ascontiguousarray(tensor.detach().cpu().numpy(), np.float16)
        for name, tensor in network.state_dict().items()
    }
