"""Muon (Jordan et al., 2024) for convolutions; torch's own takes only matrices."""

from collections import defaultdict
from collections.abc import Iterable

import torch
from torch import Tensor

_MOMENTUM = 0.95
_NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.775, 2.0315)


def _orthogonalize(matrices: Tensor) -> Tensor:
    if matrices.shape[1] > matrices.shape[2]:
        return _orthogonalize(matrices.mT).mT
    linear, cubic, quintic = _NEWTON_SCHULZ_COEFFICIENTS
    matrices = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)
    for _ in range(5):
        gram = matrices @ matrices.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic)
        matrices = torch.baddbmm(matrices, polynomial, matrices, beta=linear)
    return matrices


class Muon(torch.optim.Optimizer):
    def __init__(self, weights: Iterable[Tensor], lr: Tensor, decay: float, dtype: torch.dtype):
        weights_by_shape = defaultdict(list)
        for weight in weights:
            weights_by_shape[weight.shape].append(weight)
        super().__init__([{"params": group} for group in weights_by_shape.values()], {"lr": lr})
        self.decay, self.dtype = decay, dtype

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            weights = group["params"]
            gradients = torch.stack([weight.grad.flatten(1) for weight in weights])
            state = self.state[weights[0]]
            if not state:
                state["momentum"] = torch.zeros_like(gradients)
            state["momentum"].lerp_(gradients, 1 - _MOMENTUM)
            updates = _orthogonalize(gradients.lerp_(state["momentum"], _MOMENTUM).to(self.dtype))
            decay_factor, changes = 1 - group["lr"] * self.decay, updates.float() * group["lr"]
            for weight, change in zip(weights, changes, strict=True):
                weight.mul_(decay_factor).sub_(change.reshape(weight.shape))
