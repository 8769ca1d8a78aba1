"""The Muon optimiser for convolutions: momentum, made orthogonal before each step.

torch.optim.Muon takes only matrices, and computes in bfloat16, which most CPUs emulate.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

_MOMENTUM = 0.92


class Muon(torch.optim.Optimizer):
    """Steps are scaled to AdamW's size, so the two share a learning rate."""

    def __init__(self, weights: Iterable[Tensor], lr: float, weight_decay: float) -> None:
        super().__init__(weights, {"lr": lr, "weight_decay": weight_decay})

    def step(self, closure: Any = None) -> Any:
        """Move every weight once."""
        with torch.no_grad():
            for group in self.param_groups:
                for weight in group["params"]:
                    if weight.grad is None:
                        continue
                    gradient = weight.grad.reshape(len(weight), -1)
                    momentum = self.state[weight].setdefault("momentum", torch.zeros_like(gradient))
                    momentum.lerp_(gradient, 1 - _MOMENTUM)
                    update = _orthogonal(gradient.lerp(momentum, _MOMENTUM))
                    size = group["lr"] * 0.2 * max(update.shape) ** 0.5
                    weight.mul_(1 - group["lr"] * group["weight_decay"])
                    weight.sub_(update.reshape(weight.shape), alpha=size)


def _orthogonal(matrix: Tensor) -> Tensor:
    """Five Newton-Schulz steps bring every singular value near 1."""
    tall = matrix.shape[0] > matrix.shape[1]
    x = (matrix.T if tall else matrix) / (matrix.norm() + 1e-12)
    for _ in range(5):
        gram = x @ x.T
        step = torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
        x = torch.addmm(x, step, x, beta=3.4445)
    result: Tensor = x.T if tall else x
    return result
