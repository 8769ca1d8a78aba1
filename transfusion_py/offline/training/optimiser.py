"""The optimiser: Muon for the hidden layers' matrices, and AdamW for the other weights."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from transfusion_py.network.hardware import cpu_has

Moments = dict[str, dict[str, Tensor]]  # the optimiser's state, by the name of a weight

_MAX_GRADIENT_NORM = 10.0
_MOMENTUM = 0.92
_MIN_ROWS = 16  # The output layers have fewer rows, and so are left to AdamW.


class Optimiser:
    """Updates a network's weights. It goes on from `moments`, where these have a weight."""

    def __init__(self, network: nn.Module, weight_decay: float, moments: Moments) -> None:
        self._names: dict[Tensor, str] = {
            weight: name for name, weight in network.named_parameters()
        }
        others = [weight for weight in network.parameters() if not suits_muon(weight)]
        self._parts = (
            Muon(filter(suits_muon, network.parameters()), 0.0, weight_decay),
            torch.optim.AdamW(others, weight_decay=0, fused=True),
        )
        for part in self._parts:
            names = [self._names[weight] for weight in part.param_groups[0]["params"]]
            state = {i: moments[name] for i, name in enumerate(names) if name in moments}
            part.load_state_dict({**part.state_dict(), "state": state})

    def step(self, loss: Tensor, learning_rate: float) -> None:
        """Make one step that lowers `loss`."""
        loss.backward()  # type: ignore[no-untyped-call]
        nn.utils.clip_grad_norm_(list(self._names), _MAX_GRADIENT_NORM)
        for part in self._parts:
            part.param_groups[0]["lr"] = learning_rate
            part.step()
            part.zero_grad()

    def get_moments(self) -> Moments:
        """Return the state that a checkpoint stores."""
        return {
            self._names[weight]: state
            for part in self._parts
            for weight, state in part.state.items()
        }


def suits_muon(weight: Tensor) -> bool:
    """Return whether this is a hidden layer's matrix. Other weights are better left to AdamW."""
    return weight.ndim > 1 and len(weight) >= _MIN_ROWS


class Muon(torch.optim.Optimizer):
    """SGD with momentum, whose update is made orthogonal, and scaled to share AdamW's learning rate.

    torch.optim.Muon takes no convolutions, and always computes in bfloat16, which most CPUs emulate.
    """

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
