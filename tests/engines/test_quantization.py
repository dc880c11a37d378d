import numpy as np
import pytest

from restorer.engines.openvino_graphs import build_unet
from restorer.engines.openvino_runtime import openvino
from restorer.engines.quantization import (
    MAX_QUANTIZED_WEIGHT,
    quantize_graph,
    round_weights_squant,
)
from restorer.models.serialization import load_model


def test_rounding_preserves_kernel_sums_with_the_smallest_changes():
    weights = np.random.default_rng(0).uniform(-63, 63, (16, 8, 3, 3))
    errors = round_weights_squant(weights) - weights
    assert np.abs(errors).max() < 1
    assert np.abs(errors.sum((2, 3))).max() <= 0.5
    # Nearest rounding would lose 1.15 of the sum. The weight closest to a tie moves up.
    kernel = np.array([0.4, 1.45, 2.3, 3.0]).reshape(1, 1, 2, 2)
    assert round_weights_squant(kernel).ravel().tolist() == [0, 2, 2, 3]


@pytest.mark.parametrize(("min_value", "step"), [(-8, 1 / 16), (0, 8 / 255)])
def test_clamp_becomes_256_levels_that_include_zero(min_value, step):
    ops = openvino.opset13
    parameter = ops.parameter([-1], np.float32)
    graph = openvino.Model([ops.clamp(parameter, min_value, 8)], [parameter])
    quantize_graph(graph)
    compiled = openvino.Core().compile_model(graph, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    levels = np.unique(compiled(np.linspace(-9, 9, 5001, dtype=np.float32))[0])
    np.testing.assert_allclose(levels, min_value + step * np.arange(256), atol=1e-5)


def test_every_convolution_of_clamped_features_gets_weights_that_cannot_overflow():
    model = load_model("fast")
    quantize_graph(graph := build_unet(model))
    weights = [
        node.data
        for node in graph.get_ops()
        if node.get_type_name() == "Constant" and node.get_element_type() == openvino.Type.i8
    ]
    layer_names = ("conv1", "conv2", "samplers", "tail")
    expected_count = sum(
        name.endswith(".weight") and any(layer in name for layer in layer_names)
        for name in model.tensors
    )
    assert len(weights) == expected_count
    assert {np.abs(each).max() for each in weights} == {MAX_QUANTIZED_WEIGHT}
