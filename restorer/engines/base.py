"""The interface of an inference engine: a network that many threads call with one tile each."""

import threading
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple

import numpy as np

from restorer.array_types import ArrayOrTensor, ImageArray
from restorer.errors import EngineError
from restorer.models.serialization import Model

# Takes each input of a network as a sequence of examples, and returns each output as a batch.
# All are float32 arrays on the engine's device.
Runner = Callable[..., Sequence[ArrayOrTensor]]


class Device:
    """Transfers arrays to and from an engine's memory. This base class is the host itself."""

    def upload(self, array: ArrayOrTensor) -> ArrayOrTensor:
        """Return `array` on the device, in the same shape and dtype. It may already be there."""
        return array

    def download(self, array: ArrayOrTensor) -> ImageArray:
        """Return `array` as a numpy array, in the same shape and dtype. It may already be one."""
        return array

    def translate_errors(self) -> AbstractContextManager[None]:
        """Return a context in which running out of device memory raises MemoryError."""
        return nullcontext()


class Engine(ABC):
    name: str
    description: str
    device = Device()
    device_count = 1  # devices of this kind in the machine
    stream_count: int  # batches that can be in flight at once
    batch_size = 1  # the default: one tile already saturates a core or a GPU
    tile_size: int  # the default height and width of a tile, without its halo
    static_shapes = False  # whether tiles must not exceed tile_size in either dimension
    high_noise_extra_halo = 0  # pixels added to the halo at high noise, so that tiles agree

    @abstractmethod
    def create_runners(self, model: Model, shape: tuple[int, ...]) -> list[Runner]:
        """Return one runner per stream. `shape` is (channels, height, width) of a full tile."""


class _Request(NamedTuple):
    inputs: list[ArrayOrTensor]
    future: Future[list[ArrayOrTensor]]


class DynamicBatcher:
    """Collects the pending tiles of one shape into batches, across threads and scans.

    Each runner serves one thread at a time. Batches fill only while all runners are busy, and a
    partial batch runs as it is. If a batch does not fit in memory, `batch_size` is halved.
    """

    def __init__(self, runners: Sequence[Runner], batch_size: int, device: Device) -> None:
        self.batch_size, self.device = batch_size, device
        self._idle_runners, self._runner_count = list(runners), len(runners)
        self._pending: dict[tuple[int, ...], list[_Request]] = defaultdict(list)
        self._condition = threading.Condition()

    @property
    def is_idle(self) -> bool:
        return len(self._idle_runners) == self._runner_count

    def __call__(self, *inputs: ArrayOrTensor) -> list[ArrayOrTensor]:
        """Run one example: float32 inputs and outputs, with no batch axis.

        The outputs stay on the device, unless the first input is a numpy array.
        """
        outputs = self._submit(_Request([self.device.upload(each) for each in inputs], Future()))
        if isinstance(inputs[0], np.ndarray):
            return [self.device.download(output) for output in outputs]
        return outputs

    def _submit(self, request: _Request) -> list[ArrayOrTensor]:
        shape = request.inputs[0].shape
        with self._condition:
            self._pending[shape].append(request)
        while True:
            with self._condition:
                self._condition.wait_for(
                    lambda: request.future.done() or (self._idle_runners and shape in self._pending)
                )
                if request.future.done():
                    return request.future.result()
                runner, queue = self._idle_runners.pop(), self._pending.pop(shape)
                batch, remainder = queue[: self.batch_size], queue[self.batch_size :]
                if remainder:
                    self._pending[shape] = remainder
            try:
                self._run_batches(runner, batch)
            except BaseException as error:
                for each in batch:
                    if not each.future.done():
                        each.future.set_exception(error)
            with self._condition:
                self._idle_runners.append(runner)
                self._condition.notify_all()

    def _run_batches(self, runner: Runner, requests: list[_Request]) -> None:
        while requests:
            batch = requests[: self.batch_size]
            try:
                outputs = runner(*zip(*(request.inputs for request in batch), strict=True))
            except MemoryError as error:
                if len(batch) == 1:
                    height, width = batch[0].inputs[0].shape[-2:]
                    raise EngineError(
                        f"out of memory for one tile of {width} x {height} pixels: "
                        "use a smaller --tile"
                    ) from error
                self.batch_size = len(batch) // 2
                continue
            for index, request in enumerate(batch):
                request.future.set_result([output[index] for output in outputs])
            requests = requests[len(batch) :]
