"""The CUDA engine: the torch network itself, in fp16.

All threads queue their work on the device's default stream, so it runs in the order of the calls
and no tensor crosses streams. A thread blocks only to download its result.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor

import restorer.engines.torch_ops  # noqa: F401 (registers the image primitives for tensors)
from restorer.array_types import ArrayOrTensor, ImageArray
from restorer.engines.base import Device, Engine, Runner
from restorer.engines.example_inputs import create_example_inputs
from restorer.errors import EngineError
from restorer.models.factory import load_network
from restorer.models.serialization import Model

Forward = Callable[..., Tensor]  # fp16 batches on the device, in and out
_MAX_INPUT_MAGNITUDE = 4096  # far above any real contrast, and far below fp16's overflow
_VALIDATION_TOLERANCE = 0.02  # RMS error, for an input of RMS 1


class TorchDevice(Device):
    """Transfers go through pinned host memory, which torch's allocator reuses."""

    def __init__(self, name: str) -> None:
        self.torch_device = torch.device(name)
        self.is_gpu = self.torch_device.type == "cuda"

    def upload(self, array: ArrayOrTensor) -> Tensor:
        if isinstance(array, Tensor):
            return array
        dtype = getattr(torch, array.dtype.name)
        pinned = torch.empty(array.shape, dtype=dtype, pin_memory=self.is_gpu)
        np.copyto(pinned.numpy(), array)
        return pinned.to(self.torch_device, non_blocking=True)

    def download(self, array: ArrayOrTensor) -> ImageArray:
        if not isinstance(array, Tensor):
            return array
        pinned = torch.empty(array.shape, dtype=array.dtype, pin_memory=self.is_gpu)
        pinned.copy_(array, non_blocking=True)
        if self.is_gpu:
            event = torch.cuda.Event(blocking=True)  # type: ignore[no-untyped-call]
            event.record(torch.cuda.current_stream(self.torch_device))
            event.synchronize()
        return pinned.numpy()

    @contextmanager
    def translate_errors(self) -> Iterator[None]:
        try:
            yield
        except torch.OutOfMemoryError as error:
            raise MemoryError from error


class CudaEngine(Engine):
    name = "cuda"
    stream_count = 2  # one thread launches kernels while another waits for its result
    tile_size = 2048  # large enough to amortize the kernel launches
    device: TorchDevice

    def __init__(self, device_name: str) -> None:
        self.device = TorchDevice(device_name)
        self.torch_device = self.device.torch_device
        self.device_count = torch.get_device_module(self.torch_device).device_count()
        is_gpu = self.device.is_gpu
        self.hardware = torch.cuda.get_device_name(self.torch_device) if is_gpu else device_name
        self.description = f"{self.name} ({self.hardware}, fp16)"

    def create_runners(self, model: Model, shape: tuple[int, ...]) -> list[Runner]:
        runners = [
            _create_runner(forward, self.device)
            for forward in self.create_forward_functions(model, shape)
        ]
        self._validate_output(runners[0], model, shape)
        return runners

    def create_forward_functions(self, model: Model, shape: tuple[int, ...]) -> list[Forward]:
        """Return the bare network, once per stream."""
        network = load_network(model).requires_grad_(False).to(self.torch_device, torch.half)
        return [network] * self.stream_count

    def _validate_output(self, runner: Runner, model: Model, shape: tuple[int, ...]) -> None:
        """Some GPUs give zeros or NaN in fp16, so compare one tile with fp32 on the CPU."""
        size = model.card.input_size or [min(length, 128) for length in shape[1:]]
        inputs = create_example_inputs(model.card, (1, shape[0], *size))
        (output,) = runner(*([self.device.upload(batch[0])] for batch in inputs))
        with torch.no_grad():
            expected = load_network(model)(*map(torch.from_numpy, inputs)).numpy()
        squared_error = np.square(self.device.download(output) - expected).mean()
        error = np.sqrt(squared_error / max(np.square(expected).mean(), 1))
        if not error < _VALIDATION_TOLERANCE:
            raise EngineError(
                f"the fp16 output of {model.name} on {self.hardware} differs from fp32 by an RMS "
                f"of {error:.3g}, and the limit is {_VALIDATION_TOLERANCE}"
            )


def _create_runner(forward: Forward, device: Device) -> Runner:
    def stack_batch(tensors: Sequence[Tensor]) -> Tensor:
        batch = tensors[0][None] if len(tensors) == 1 else torch.stack(list(tensors))
        return batch.clamp(-_MAX_INPUT_MAGNITUDE, _MAX_INPUT_MAGNITUDE).half()

    def run_batch(*inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        with device.translate_errors():
            return [forward(*map(stack_batch, inputs)).float()]

    return run_batch
