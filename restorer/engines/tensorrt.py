"""The TensorRT engine: an fp16 plan that takes one tile of any size up to the full tile.

A batch runs tile by tile, so neither partial nor halved batches need another plan.
"""

import tempfile
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import tensorrt
import torch
from torch import Tensor

from restorer.engines.cache import load_or_build
from restorer.engines.cuda import CudaEngine, Forward
from restorer.engines.example_inputs import create_example_inputs
from restorer.errors import EngineError
from restorer.models.factory import load_network
from restorer.models.serialization import Model

_MIN_TILE_SIZE = 8


class SerializedPlan(NamedTuple):
    input_names: list[str]  # in the order of the network's arguments
    data: bytes  # a raw plan, because torch-tensorrt's saved programs are unpickled on loading


def build_plan(model: Model, shape: tuple[int, ...], device: torch.device) -> SerializedPlan:
    """Build a plan that is tuned for, and limited to, `shape` (channels, height, width)."""
    import torch_tensorrt  # slow, and needed only here

    card, max_shape = model.card, (1, *shape)
    inputs = [
        torch.from_numpy(batch).to(device, torch.half)
        for batch in create_example_inputs(card, max_shape)
    ]
    input_specs: list[Any] = list(inputs)
    dynamic_shapes: list[Any] = [None] * len(inputs)
    if not card.input_size:
        min_block_count = -(-_MIN_TILE_SIZE // card.alignment)
        dynamic_shapes[0] = {
            axis: card.alignment
            * torch.export.Dim(name, min=min_block_count, max=max_shape[axis] // card.alignment)
            for axis, name in ((2, "block_rows"), (3, "block_columns"))
        }
        min_shape = (1, shape[0], *[min_block_count * card.alignment] * 2)
        input_specs[0] = torch_tensorrt.Input(
            min_shape=min_shape, opt_shape=max_shape, max_shape=max_shape, dtype=torch.half
        )
    network = load_network(model).to(device, torch.half)
    program = torch.export.export(network, tuple(inputs), dynamic_shapes=dynamic_shapes)
    with tempfile.TemporaryDirectory() as directory:
        timing_cache_path = Path(directory, "timings")  # the default is shared between users
        plan = torch_tensorrt.dynamo.convert_exported_program_to_serialized_trt_engine(
            program,
            arg_inputs=input_specs,
            device=device,
            min_block_size=1,
            timing_cache_path=str(timing_cache_path),
        )
    return SerializedPlan(list(map(str, program.graph_signature.user_inputs)), bytes(plan))


class PlanExecutor:
    """One execution context of a plan, as a Forward function. It serves one thread at a time."""

    def __init__(self, plan: Any, input_names: list[str], device: torch.device) -> None:
        self._context = plan.create_execution_context()
        if self._context is None:
            raise EngineError("not enough GPU memory for a TensorRT context: use a smaller --tile")
        tensor_names = set(map(plan.get_tensor_name, range(plan.num_io_tensors)))
        (self._output_name,) = tensor_names - set(input_names)
        self._plan, self._input_names = plan, input_names
        self._stream = torch.cuda.Stream(device)  # type: ignore[no-untyped-call]

    def __call__(self, *batches: Tensor) -> Tensor:
        outputs = [self._execute(example) for example in zip(*batches, strict=True)]
        return outputs[0] if len(outputs) == 1 else torch.cat(outputs)

    def _execute(self, example: tuple[Tensor, ...]) -> Tensor:
        context, device = self._context, example[0].device
        inputs = [tensor[None].contiguous() for tensor in example]
        for name, tensor in zip(self._input_names, inputs, strict=True):
            if not context.set_input_shape(name, tuple(tensor.shape)):
                raise EngineError(
                    f"the TensorRT plan does not accept shape {tuple(tensor.shape)} for input "
                    f"{name}: use --engine cuda"
                )
            context.set_tensor_address(name, tensor.data_ptr())
        output = inputs[0].new_empty(tuple(context.get_tensor_shape(self._output_name)))
        context.set_tensor_address(self._output_name, output.data_ptr())
        # On the default stream TensorRT would block the host, so it gets a stream of its own.
        default_stream = torch.cuda.current_stream(device)
        self._stream.wait_stream(default_stream)
        with torch.cuda.device(device):
            is_enqueued = context.execute_async_v3(self._stream.cuda_stream)
        default_stream.wait_stream(self._stream)
        if not is_enqueued:
            raise EngineError(f"TensorRT failed to run its plan on {device}: use --engine cuda")
        return output


class TensorRtEngine(CudaEngine):
    name = "tensorrt"
    static_shapes = True
    tile_size = 1024  # tiles are not shrunk to fit a page, so larger ones would waste more

    def __init__(self, device_name: str) -> None:
        super().__init__(device_name)
        self._runtime = tensorrt.Runtime(tensorrt.Logger(tensorrt.Logger.ERROR))

    def create_forward_functions(self, model: Model, shape: tuple[int, ...]) -> list[Forward]:
        device = self.torch_device
        libraries = (tensorrt.__version__, version("torch-tensorrt"), torch.__version__)
        capability = torch.cuda.get_device_capability(device)
        key = (model.digest, shape, "fp16", self.hardware, capability, libraries)
        with torch.cuda.device(device):
            plan, input_names = load_or_build(
                key, lambda: msgspec.msgpack.encode(build_plan(model, shape, device)), self._load
            )
            return [PlanExecutor(plan, input_names, device) for _ in range(self.stream_count)]

    def _load(self, entry: bytes) -> tuple[Any, list[str]]:
        input_names, data = msgspec.msgpack.decode(entry, type=SerializedPlan)
        plan = self._runtime.deserialize_cuda_engine(data)
        if plan is None:
            raise EngineError(f"TensorRT cannot load the plan that it built for {self.hardware}")
        return plan, input_names
