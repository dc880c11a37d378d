"""OpenVINO graphs of the built-in architectures, made from their tensors without importing torch.

Each builder mirrors a `forward` in `restorer.models`, and the engine tests compare the two.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from restorer.array_types import FloatArray
from restorer.engines.openvino_runtime import openvino
from restorer.errors import ModelError
from restorer.models.serialization import Component, Model

Node = Any
_ops = openvino.opset13
_MAX_ACTIVATION = 8.0


def _make_constant(value: float) -> Node:
    return _ops.constant(np.float32(value))


def _convolve(features: Node, kernel: FloatArray, stride: int = 1) -> Node:
    padding = [(kernel.shape[-1] - stride) // 2] * 2
    return _ops.convolution(features, kernel.copy(), [stride] * 2, padding, padding, [1, 1])


def _clamp_activations(features: Node, min_value: float = -_MAX_ACTIVATION) -> Node:
    return _ops.clamp(features, min_value, _MAX_ACTIVATION)


def _flatten(features: Node) -> Node:
    return _ops.reshape(features, [1, -1], special_zero=False)


class _Layers:
    """Applies layers by their names in a state dict, removing their tensors from it."""

    def __init__(self, state_dict: dict[str, FloatArray]) -> None:
        self.state_dict = state_dict

    def pop_parameters(self, name: str) -> tuple[FloatArray, FloatArray]:
        return self.state_dict.pop(f"{name}.weight"), self.state_dict.pop(f"{name}.bias")

    def apply_linear(self, name: str, features: Node) -> Node:
        weight, bias = self.pop_parameters(name)
        return _ops.matmul(features, weight, transpose_a=False, transpose_b=True) + bias

    def apply_mlp(self, name: str, features: Node) -> Node:
        return self.apply_linear(f"{name}.2", _ops.swish(self.apply_linear(f"{name}.0", features)))

    def apply_convolution(self, name: str, features: Node, stride: int = 1) -> Node:
        weight, bias = self.pop_parameters(name)
        kernel = weight if weight.ndim == 4 else weight[..., None, None]
        return _convolve(features, kernel, stride) + bias.reshape(1, -1, 1, 1)

    def apply_head(self, tiles: Node) -> Node:
        weight, bias = self.pop_parameters("head")
        shuffled = weight.reshape(len(weight), -1, 2, 2, 3, 3).transpose(0, 1, 4, 2, 5, 3)
        kernel = shuffled.reshape(len(weight), -1, 6, 6)
        return _convolve(tiles, kernel, stride=2) + bias.reshape(1, -1, 1, 1)

    def apply_upsampler(self, name: str, features: Node) -> Node:
        """A 2 x 2 transposed convolution runs faster as a 1 x 1 convolution and a shuffle."""
        weight, bias = self.pop_parameters(name)
        blocks = _convolve(features, weight.transpose(2, 3, 1, 0).reshape(-1, len(weight), 1, 1))
        return _ops.depth_to_space(blocks, "blocks_first", 2) + bias.reshape(1, -1, 1, 1)

    def apply_tail(self, features: Node) -> Node:
        """Each step computes 2 x 2 positions, since 4 output channels would not fill a vector."""
        weight, bias = self.pop_parameters("tail")
        weight = weight.reshape(-1, 2, 2, *weight.shape[1:])
        kernel = np.zeros((len(weight), 2, 2, 2, 2, weight.shape[3], 4, 4), np.float32)
        for y, x in np.ndindex(2, 2):
            kernel[:, y, :, x, ..., y : y + 3, x : x + 3] = weight
        blocks = _convolve(features, kernel.reshape(-1, *kernel.shape[-3:]), stride=2)
        bias = np.tile(bias.reshape(-1, 2, 2), (1, 2, 2)).reshape(1, -1, 1, 1)
        return _ops.depth_to_space(blocks + bias, "depth_first", 4)

    def apply_stage(self, name: str, features: Node, block_count: int) -> Node:
        features = _clamp_activations(features)
        for index in range(block_count):
            hidden = self.apply_convolution(f"{name}.{index}.conv1", features)
            hidden = self.apply_convolution(f"{name}.{index}.conv2", _clamp_activations(hidden, 0))
            features = _clamp_activations(features + hidden)
        return features

    def apply_attention_pool(self, name: str, embeddings: Node) -> Node:
        logits = self.apply_linear(f"{name}.attention", embeddings) * _make_constant(3)
        pooled = _ops.matmul(_ops.softmax(logits, 1), embeddings, True, False)
        return self.apply_mlp(f"{name}.output_mlp", _flatten(pooled))

    def apply_knot_pool(
        self, name: str, embeddings: Node, knot_weights: Node, context: Node
    ) -> Node:
        projected = self.apply_linear(f"{name}.projection", embeddings)
        logits, values = _ops.variadic_split(projected, 2, [1, -1]).outputs()
        weights = _ops.softmax(_ops.multiply(logits, _make_constant(3)), 1) * knot_weights
        weight_sums = _ops.unsqueeze(_ops.reduce_sum(weights, 1), 2) + _make_constant(1e-4)
        means = _ops.matmul(weights, values, True, False) / weight_sums
        log_sums = _ops.log(weight_sums) / _make_constant(4) + _make_constant(1)
        knot_features = _flatten(_ops.concat([means, log_sums], 2))
        return self.apply_mlp(f"{name}.output_mlp", _ops.concat([knot_features, context], 1))


@contextmanager
def _consume_layers(model: Model, component: Component) -> Iterator[_Layers]:
    """Raise ModelError unless the block uses exactly the component's tensors, in valid shapes."""
    prefix = f"{component}."
    state_dict = {
        name.removeprefix(prefix): tensor.astype(np.float32)
        for name, tensor in model.tensors.items()
        if name.startswith(prefix)
    }
    message = f"model {model.name}: the {component} tensors do not match the options on its card"
    try:
        yield _Layers(state_dict)
    except (LookupError, RuntimeError, TypeError, ValueError) as error:
        raise ModelError(message) from error
    if state_dict:
        raise ModelError(message)


def build_unet(model: Model) -> openvino.Model:
    """Mirror `UNet.forward`, for any batch size, height and width."""
    options = model.card.options
    with _consume_layers(model, "network") as layers:
        tiles = _ops.parameter([-1, model.card.input_channel_count, -1, -1], np.float32)
        condition = _ops.parameter([-1, options["conditions"]], np.float32)
        embedding = _ops.relu(layers.apply_linear("condition_mlp.0", condition))
        embedding = _ops.relu(layers.apply_linear("condition_mlp.2", embedding))
        embedding = _ops.unsqueeze(embedding, [2, 3])
        features, skips = layers.apply_head(tiles), []
        for index in range(len(options["widths"])):
            if index:
                skips.append(features)
                features = layers.apply_convolution(f"downsamplers.{index - 1}", features, stride=2)
            scale = layers.apply_convolution(f"film_scales.{index}", embedding) + _make_constant(1)
            shift = layers.apply_convolution(f"film_shifts.{index}", embedding)
            features = features * scale + shift
            features = layers.apply_stage(f"encoders.{index}", features, options["down"][index])
        for index in reversed(range(len(skips))):
            features = layers.apply_upsampler(f"upsamplers.{index}", features) + skips[index]
            features = layers.apply_stage(f"decoders.{index}", features, options["up"][index])
        return openvino.Model([layers.apply_tail(features)], [tiles, condition])


def build_noise_estimator(model: Model) -> openvino.Model:
    """Mirror `NoiseEstimator.forward`, for a batch of one and any patch count."""
    options = model.card.noise_estimator_options or {}
    with _consume_layers(model, "noise_estimator") as layers:
        inputs = features, intensity_weights, spatial_weights = [
            _ops.parameter([1, -1, options[key]], np.float32)
            for key in ("features", "tone_knots", "place_knots")
        ]
        embeddings = layers.apply_mlp("patch_encoder", features)
        context = layers.apply_attention_pool("pools.0", embeddings)
        for index in range(2):
            repeated_context = _ops.broadcast(context, _ops.shape_of(embeddings))
            block_input = _ops.concat([embeddings, repeated_context], 2)
            embeddings = embeddings + layers.apply_mlp(f"context_blocks.{index}", block_input)
            context = context + layers.apply_attention_pool(f"pools.{index + 1}", embeddings)
        global_output = layers.apply_mlp("global_head", context)
        offset, descriptor = _ops.variadic_split(global_output, 1, [1, -1]).outputs()
        log_sigma = layers.apply_knot_pool("intensity_head", embeddings, intensity_weights, context)
        log_gain = layers.apply_knot_pool("spatial_head", embeddings, spatial_weights, context)
        log_gain = log_gain * _make_constant(0.3)
        outputs = [
            _ops.subtract(offset, _make_constant(4)) + log_sigma,
            log_gain - _ops.reduce_mean(log_gain, 1, keep_dims=True),
            _ops.subtract(descriptor, _make_constant(1.5)),
        ]
        return openvino.Model(outputs, inputs)
