"""Converts any torch network to an OpenVINO graph. Importing torch and exporting take seconds."""

import tempfile
import warnings
from pathlib import Path

import torch
from torch.export import Dim

from restorer.engines.example_inputs import create_example_inputs, get_small_shape
from restorer.engines.openvino_runtime import openvino
from restorer.models.factory import load_network
from restorer.models.serialization import Model


def export_to_openvino(model: Model) -> tuple[bytes, bytes]:
    """Return the graph's XML and weights. It takes any batch, and any size the network takes."""
    examples = create_example_inputs(model.card, get_small_shape(model.card, batch_size=2))
    shapes = [[-1, *example.shape[1:]] for example in examples]
    shapes[0][2:] = model.card.input_size or (-1, -1)
    dynamic_shapes = [
        {axis: Dim.AUTO for axis, size in enumerate(shape) if size < 0} for shape in shapes
    ]
    with warnings.catch_warnings(action="ignore"):
        inputs = tuple(map(torch.from_numpy, examples))
        program = torch.export.export(load_network(model), inputs, dynamic_shapes=dynamic_shapes)
        graph = openvino.convert_model(program, input=list(map(openvino.PartialShape, shapes)))
    _replace_transposed_convolutions(graph)
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "graph.xml")
        openvino.save_model(graph, path, compress_to_fp16=False)
        return path.read_bytes(), path.with_suffix(".bin").read_bytes()


def _replace_transposed_convolutions(graph: openvino.Model) -> None:
    """Where the stride equals the kernel size, a 1 x 1 convolution and a shuffle run faster."""
    ops = openvino.opset13
    for node in graph.get_ordered_ops():
        if node.get_type_name() == "ConvolutionBackpropData":
            features, weights = node.input_values()
            kernel = weights.get_node().data
            if list(kernel.shape[2:]) == node.get_attributes()["strides"]:
                pointwise = kernel.transpose(2, 3, 1, 0).reshape(-1, len(kernel), 1, 1).copy()
                blocks = ops.convolution(features, pointwise, [1, 1], [0, 0], [0, 0], [1, 1])
                shuffled = ops.depth_to_space(blocks, "blocks_first", kernel.shape[2])
                node.output(0).replace(shuffled.output(0))
