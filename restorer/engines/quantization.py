"""Post-training int8 quantization of an OpenVINO graph. Clamps give the activation ranges."""

import numpy as np

from restorer.array_types import FloatArray, IndexArray
from restorer.engines.openvino_runtime import openvino

_ops = openvino.opset13
# Processors without VNNI add pairs of products in 16 bits, which full 8-bit weights overflow.
MAX_QUANTIZED_WEIGHT = 63


def round_weights_squant(weights: FloatArray) -> IndexArray:
    """Round (out_channels, in_channels, height, width) to int8, preserving each kernel's sum.

    Adjacent activations are correlated, so the sum matters most. This is the kernel step of
    SQuant (Guo et al., 2022).
    """
    kernels = weights.reshape(-1, weights[0, 0].size)
    rounded = np.rint(kernels)
    sum_error = np.rint((kernels - rounded).sum(1, keepdims=True))
    rank = ((rounded - kernels) * np.sign(sum_error)).argsort(1).argsort(1)
    rounded += np.sign(sum_error) * (rank < np.abs(sum_error))
    return rounded.reshape(weights.shape).astype(np.int8)


def quantize_graph(graph: openvino.Model) -> None:
    """Quantize, in place, each clamped tensor and the weights of the convolutions that read it."""
    for node in graph.get_ordered_ops():
        node_type = node.get_type_name()
        if node_type == "Clamp":
            low, high = node.get_attributes()["min"], node.get_attributes()["max"]
            if low < 0:
                high *= 127 / 128  # so that zero is one of the 256 levels
            bounds = [_ops.constant(np.float32(bound)) for bound in (low, high, low, high)]
            node.output(0).replace(_ops.fake_quantize(node.input_value(0), *bounds, 256).output(0))
        elif node_type == "Convolution":
            features, weights = (value.get_node() for value in node.input_values())
            if features.get_type_name() == "FakeQuantize":
                max_magnitude = np.abs(weights.data).max((1, 2, 3), keepdims=True)
                scale = np.maximum(max_magnitude, 1e-12) / MAX_QUANTIZED_WEIGHT
                quantized = _ops.constant(round_weights_squant(weights.data / scale))
                dequantized = _ops.multiply(_ops.convert(quantized, np.float32), scale)
                node.input(1).replace_source_output(dequantized.output(0))
