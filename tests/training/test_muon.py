import pytest
import torch

from restorer.training.muon import Muon


@pytest.mark.parametrize("shape", [(16, 16, 3, 3), (48, 16)])
def test_update_is_the_orthogonalized_gradient_plus_weight_decay(shape):
    torch.manual_seed(0)
    weights = [torch.randn(shape, requires_grad=True) for _ in range(2)]
    initial = [weight.detach().clone() for weight in weights]
    for weight, scale in zip(weights, (1e-4, 1e3), strict=True):
        weight.grad = scale * torch.randn(shape)

    Muon(weights, torch.tensor(0.1), decay=0.5, dtype=torch.float32).step()

    for weight, start in zip(weights, initial, strict=True):
        update = (start * (1 - 0.1 * 0.5) - weight.detach()).flatten(1) / 0.1
        left, _, right = torch.linalg.svd(weight.grad.flatten(1), full_matrices=False)
        diagonal = left.T @ update @ right.T
        # Five Newton-Schulz steps bring the singular values near 1, and keep the singular vectors.
        assert diagonal.diag().min() > 0.65 and diagonal.diag().max() < 1.25
        assert (diagonal - diagonal.diag().diag()).abs().max() < 1e-3


def test_momentum_carries_a_gradient_into_the_next_step():
    weight = torch.zeros(16, 16, requires_grad=True)
    optimizer = Muon([weight], torch.tensor(1.0), decay=0, dtype=torch.float32)
    weight.grad = torch.eye(16)
    optimizer.step()
    first_update = weight.detach().clone()
    weight.grad = torch.zeros(16, 16)
    optimizer.step()
    torch.testing.assert_close(weight.detach(), 2 * first_update)
