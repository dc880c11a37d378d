"""From synthesized examples to the batches of a training run."""

import itertools
from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor

from restorer.training.data.sampling import Sampler

Batch = list[Tensor]
_MAX_ECHO_BYTES = 1_000_000_000


def concatenate_batches(batches: Sequence[Batch]) -> Batch:
    return [torch.cat(parts) for parts in zip(*batches, strict=True)]


def split_batch(batch: Batch, batch_size: int) -> list[Batch]:
    return [list(parts) for parts in zip(*(torch.split(x, batch_size) for x in batch), strict=True)]


class ShuffleBuffer:
    """Synthesizes the examples of `step_count` steps at once, which is faster and mixes scans.

    A step's batch depends on `seed` and the step alone, so that a run can be resumed.
    """

    def __init__(
        self,
        synthesize: Callable[[Sampler], Batch],
        scene_count: int,
        step_count: int,
        seed: int,
        device: torch.device,
    ) -> None:
        self._synthesize, self._scene_count, self._step_count = synthesize, scene_count, step_count
        self._seed, self._device, self._buffer_index = seed, device, -1

    def get_batch(self, step: int, batch_size: int) -> Batch:
        buffer_index, batch_index = divmod(step, self._step_count)
        if buffer_index != self._buffer_index:
            sampler = Sampler.from_seed(self._scene_count, self._device, self._seed, buffer_index)
            self._examples, self._buffer_index = self._synthesize(sampler), buffer_index
            self._order = sampler.randperm(len(self._examples[0]))
        positions = torch.arange(batch_size, device=self._device) + batch_index * batch_size
        indices = self._order[positions % len(self._order)]
        return [part[indices] for part in self._examples]


def _echo_batches(batches: Iterator[Batch], echo_count: int) -> Iterator[Batch]:
    """Data echoing: `echo_count` batches for each new one, drawn from the latest examples."""
    first = next(batches)
    batch_size = len(first[0])
    slot_count = max(_MAX_ECHO_BYTES // sum(part.nbytes for part in first), 1)
    buffers = [part.new_empty((slot_count, *part.shape)) for part in first]
    for index, batch in enumerate(itertools.chain([first], batches)):
        for buffer, part in zip(buffers, batch, strict=True):
            buffer[index % slot_count] = part
        example_count = min(index + 1, slot_count) * batch_size
        for indices in torch.randint(
            example_count, (echo_count, batch_size), device=first[0].device
        ):
            yield [buffer.flatten(0, 1)[indices] for buffer in buffers]


def iterate_batches(
    create_batch: Callable[[int], Batch], first_step: int, echo_count: int
) -> Iterator[Batch]:
    batches = map(torch.no_grad()(create_batch), itertools.count(first_step // echo_count))
    return batches if echo_count == 1 else _echo_batches(batches, echo_count)
