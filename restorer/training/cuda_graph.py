"""A training step as a CUDA graph, since small kernels take longer to launch than to run."""

from collections import deque
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

StepFunction = Callable[[Sequence[Tensor]], Tensor]
_WARMUP_STEPS = 3  # eager steps, in which cuDNN selects kernels and optimizers create their state
_MAX_QUEUE_DEPTH = 16


class CudaGraphStep:
    """Equivalent to `step`. A batch with another shape than the captured one runs eagerly."""

    def __init__(self, step: StepFunction) -> None:
        self._step, self._warmup_count = step, 0
        self._graph, self._stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()  # type: ignore[no-untyped-call]
        self._inputs: list[Tensor] = []
        self._events = deque[torch.cuda.Event]()

    def __call__(self, batch: Sequence[Tensor]) -> Tensor:
        if self._warmup_count < _WARMUP_STEPS:
            return self._warm_up(batch)
        if not self._inputs:
            self._inputs = [part.clone() for part in batch]
            with torch.cuda.graph(self._graph, stream=self._stream):
                self._loss = self._step(self._inputs)
        if batch[0].shape != self._inputs[0].shape:
            return self._step(batch)
        for static_input, part in zip(self._inputs, batch, strict=True):
            static_input.copy_(part)
        self._graph.replay()
        self._limit_queue_depth()
        return self._loss.clone()

    def _warm_up(self, batch: Sequence[Tensor]) -> Tensor:
        self._warmup_count += 1
        torch.cuda.synchronize()
        with torch.cuda.stream(self._stream):
            loss = self._step(batch)
        torch.cuda.synchronize()
        return loss

    def _limit_queue_depth(self) -> None:
        """Wait for the GPU, so that the learning-rate schedule follows the work that is done."""
        self._events.append(torch.cuda.Event(blocking=True))  # type: ignore[no-untyped-call]
        self._events[-1].record()
        if len(self._events) > _MAX_QUEUE_DEPTH:
            self._events.popleft().synchronize()
