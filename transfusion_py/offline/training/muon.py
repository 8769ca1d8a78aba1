"""The Muon optimiser: SGD with momentum, whose update is made orthogonal before each step.

torch.optim.Muon takes only matrices, and always computes in bfloat16, which most CPUs emulate.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from transfusion_py.network.hardware import cpu_has

_MOMENTUM = 0.92
_MIN_ROWS = 16  # The output layers have fewer rows, and so are left to AdamW.


def suits_muon(weight: Tensor) -> bool:
    """Return whether this is a hidden layer's matrix. Other weights are better left to AdamW."""
    return weight.ndim > 1 and len(weight) >= _MIN_ROWS


class Muon(torch.optim.Optimizer):
    """Muon for matrices and convolutions. Its steps are scaled to share AdamW's learning rate."""

    def __init__(self, weights: Iterable[Tensor], lr: float, weight_decay: float) -> None:
        super().__init__(weights, {"lr": lr, "weight_decay": weight_decay})

    def step(self, closure: Any = None) -> Any:
        """Update every weight that has a gradient."""
        with torch.no_grad():
            for group in self.param_groups:
                for weight in group["params"]:
                    if weight.grad is None:
                        continue
                    gradient = weight.grad.reshape(len(weight), -1)
                    momentum = self.state[weight].setdefault("momentum", torch.zeros_like(gradient))
                    momentum.lerp_(gradient, 1 - _MOMENTUM)
                    update = _orthogonalize(gradient.lerp(momentum, _MOMENTUM))
                    size = group["lr"] * 0.2 * max(update.shape) ** 0.5
                    weight.mul_(1 - group["lr"] * group["weight_decay"])
                    weight.sub_(update.reshape(weight.shape), alpha=size)


def _orthogonalize(matrix: Tensor) -> Tensor:
    """Return the matrix with every singular value brought near 1, by five Newton-Schulz steps."""
    tall = matrix.shape[0] > matrix.shape[1]
    x = (matrix.T if tall else matrix) / (matrix.norm() + 1e-12)
    if cpu_has("avx512bf16"):
        x = x.bfloat16()
    for _ in range(5):
        gram = x @ x.T
        step = torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
        x = torch.addmm(x, step, x, beta=3.4445)
    return (x.T if tall else x).float()
