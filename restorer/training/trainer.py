"""The one training loop."""

import copy
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Protocol

import numpy as np
import torch
from torch import Tensor, nn

from restorer.errors import ModelError
from restorer.training.cuda_graph import CudaGraphStep, StepFunction
from restorer.training.data.loader import Batch, iterate_batches
from restorer.training.muon import Muon
from restorer.training.recipe import Recipe
from restorer.utils.filesystem import write_atomically

_MAX_VALIDATION_INTERVAL_SECONDS = 300
_MIN_VALIDATION_COUNT = 12
_MAX_STEP_SECONDS = 10  # a longer step was suspended, and that time was not spent training


class Task(Protocol):
    """What a network is to learn. Batches are on the training device."""

    validation_batches: list[Batch]

    def create_batch(self, step: int) -> Batch:
        """The batch for `step`, the same at each call, so that a run can be resumed."""

    def compute_loss(self, network: nn.Module, *batch: Tensor) -> Tensor: ...


@dataclass
class TrainingState:
    step: int = 0
    seconds: float = 0.0
    completed_fraction: float = 0.0
    best_loss: float = float("inf")
    # The step, the training loss and the validation loss at each validation.
    loss_history: list[tuple[int, float, float]] = field(default_factory=list)


ProgressCallback = Callable[[TrainingState], None]


def get_training_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def _get_compute_dtype(device: torch.device) -> torch.dtype:
    if device.type == "cuda":
        is_native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        is_native = torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if is_native else torch.float32


def _create_optimizers(
    network: nn.Module, recipe: Recipe, device: torch.device
) -> list[torch.optim.Optimizer]:
    """Muon for the hidden layers' weights if the recipe has its rate, and Adam for the rest."""
    hidden_weights: list[Tensor] = []
    other_weights: list[Tensor] = []
    for name, weight in network.named_parameters():
        is_conditioning = name.startswith(("film_scales", "film_shifts"))
        is_hidden = weight.ndim > 1 and min(weight.shape[:2]) >= 16 and not is_conditioning
        (hidden_weights if recipe.muon_rate and is_hidden else other_weights).append(weight)
    # Rates are tensors, so that a captured CUDA graph sees them change.
    rate = torch.zeros((), device=device)
    optimizers: list[torch.optim.Optimizer] = [
        torch.optim.Adam(other_weights, rate, fused=True, capturable=device.type == "cuda")
    ]
    if hidden_weights:
        dtype = _get_compute_dtype(device)
        optimizers.append(Muon(hidden_weights, rate.clone(), recipe.weight_decay, dtype))
    return optimizers


@contextmanager
def _defer_interrupt() -> Iterator[threading.Event]:
    """Turn Ctrl-C into an event, so that it cannot interrupt an update."""
    interrupted = threading.Event()
    if threading.current_thread() is not threading.main_thread():
        yield interrupted
        return
    previous_handler = signal.signal(signal.SIGINT, lambda *_: interrupted.set())
    try:
        yield interrupted
    finally:
        signal.signal(signal.SIGINT, previous_handler)


@contextmanager
def _configure_backends() -> Iterator[None]:
    """Settings of the process that speed up training, and that its host must not inherit."""
    was_flushing = torch.tensor(1e-40).mul(1).item() == 0  # torch has no getter
    was_benchmarking, torch.backends.cudnn.benchmark = torch.backends.cudnn.benchmark, True
    torch.set_flush_denormal(True)  # denormal gradients slow a CPU many times over
    try:
        yield
    finally:
        torch.set_flush_denormal(was_flushing)
        torch.backends.cudnn.benchmark = was_benchmarking


class Trainer:
    """Trains `network` in place, and leaves it with the recipe's `final_weights`."""

    def __init__(self, network: nn.Module, task: Task, recipe: Recipe, checkpoint_path: Path):
        self._device = get_training_device()
        self._network = network.to(self._device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._task, self._recipe, self._checkpoint_path = task, recipe, checkpoint_path
        self._use_autocast = _get_compute_dtype(self._device) == torch.bfloat16
        self._optimizers = _create_optimizers(network, recipe, self._device)
        self._run_step: StepFunction = self._optimize_step
        if self._device.type == "cuda":
            self._run_step = CudaGraphStep(self._optimize_step)
        self._state = TrainingState()
        self._best_weights = copy.deepcopy(network.state_dict())

    def load_checkpoint(self) -> None:
        try:
            checkpoint = torch.load(self._checkpoint_path, self._device, weights_only=True)
            self._network.load_state_dict(checkpoint["network"])
            for optimizer, saved in zip(self._optimizers, checkpoint["optimizers"], strict=True):
                # Its settings stay, since the checkpoint may come from another kind of device.
                optimizer.load_state_dict(optimizer.state_dict() | {"state": saved["state"]})
            self._best_weights = checkpoint["best_weights"]
            self._state = TrainingState(**checkpoint["state"])
        except Exception as error:
            raise ModelError(
                f"{self._checkpoint_path} is not a checkpoint of this recipe and this version "
                "of restorer: pass --overwrite to start again"
            ) from error

    def run(self, on_progress: ProgressCallback) -> TrainingState:
        """Train to the recipe's end, or until Ctrl-C, which leaves `completed_fraction` below 1."""
        state, losses = self._state, list[Tensor]()
        if not state.loss_history:
            self._validate_and_checkpoint(float("nan"))
        state.completed_fraction = self._compute_completed_fraction()
        validated_seconds, validated_fraction = state.seconds, state.completed_fraction
        step_start = time.monotonic()
        with _configure_backends(), _defer_interrupt() as interrupted:
            batches = iterate_batches(self._task.create_batch, state.step, self._recipe.echo_count)
            while state.completed_fraction < 1 and not interrupted.is_set():
                self._update_learning_rates()
                losses.append(self._run_step(next(batches)))
                now = time.monotonic()
                state.seconds += min(now - step_start, _MAX_STEP_SECONDS)
                state.step, step_start = state.step + 1, now
                state.completed_fraction = self._compute_completed_fraction()
                if (
                    state.seconds - validated_seconds > _MAX_VALIDATION_INTERVAL_SECONDS
                    or state.completed_fraction - validated_fraction > 1 / _MIN_VALIDATION_COUNT
                ):
                    self._validate_and_checkpoint(torch.stack(losses).mean().item())
                    validated_seconds, validated_fraction = state.seconds, state.completed_fraction
                    losses = []
                on_progress(state)
            if losses:
                self._validate_and_checkpoint(torch.stack(losses).mean().item())
        if self._recipe.final_weights == "best":
            self._network.load_state_dict(self._best_weights)
        return state

    def _compute_completed_fraction(self) -> float:
        if self._recipe.minutes:
            return min(self._state.seconds / 60 / self._recipe.minutes, 1)
        return min(self._state.step / self._recipe.steps, 1)

    def _update_learning_rates(self) -> None:
        recipe, state = self._recipe, self._state
        multiplier = min((state.step + 1) / (recipe.warmup + 1), 1)
        if recipe.cooldown:
            multiplier *= min((1 - state.completed_fraction) / recipe.cooldown, 1)
        peak_rates = (recipe.adam_rate, recipe.muon_rate)
        for optimizer, peak_rate in zip(self._optimizers, peak_rates, strict=False):
            for group in optimizer.param_groups:
                group["lr"].fill_(peak_rate * multiplier)

    def _optimize_step(self, batch: Sequence[Tensor]) -> Tensor:
        recipe, network = self._recipe, self._network
        network.zero_grad()
        with torch.autocast(self._device.type, torch.bfloat16, self._use_autocast, False):
            loss = self._task.compute_loss(network, *batch)
        loss.backward()  # type: ignore[no-untyped-call]
        if recipe.muon_rate:
            nn.utils.clip_grad_norm_(network.parameters(), 1.0, foreach=True)
        for optimizer in self._optimizers:
            optimizer.step()
        if recipe.max_norm:
            for weight in network.parameters():
                if weight.ndim > 1:
                    weight.data.copy_(weight.data.renorm(2, 0, recipe.max_norm))
        return loss.detach()

    def _validate_and_checkpoint(self, training_loss: float) -> None:
        task, state = self._task, self._state
        with torch.no_grad():
            losses = [task.compute_loss(self._network, *x).item() for x in task.validation_batches]
        loss = float(np.mean(losses))
        state.loss_history.append((state.step, training_loss, loss))
        if loss < state.best_loss:
            state.best_loss, self._best_weights = loss, copy.deepcopy(self._network.state_dict())
        checkpoint = {
            "network": self._network.state_dict(),
            "best_weights": self._best_weights,
            "optimizers": [optimizer.state_dict() for optimizer in self._optimizers],
            "state": asdict(state),
        }
        with write_atomically(self._checkpoint_path) as temporary_path:
            torch.save(checkpoint, temporary_path)
