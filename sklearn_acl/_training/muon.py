"""Muon (Jordan et al. 2024): momentum whose singular values are all set near 1.

`torch.optim.Muon` computes in bfloat16, slow on most CPUs, and takes no biases.
"""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor

# Lets one learning_rate suit both solvers: a step of unit norm is small per weight.
_RATE_PER_ADAM_RATE = 10.0
_MOMENTUM = 0.9
_DECAY_PER_RATE = 0.04
_NEWTON_SCHULZ_STEPS = 3
_QUINTIC = 3.4445, -4.775, 2.0315
# A dead unit's momentum would decay into denormal numbers, which many CPUs are slow at.
_NEGLIGIBLE = 1e-12
_SQUARES_MEMORY = 50  # updates


def orthogonalize(matrices: Tensor, n_steps: int = _NEWTON_SCHULZ_STEPS) -> Tensor:
    """Push each matrix's singular values towards 1 with an odd polynomial."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalize(matrices.mT, n_steps).mT
    norms = torch.linalg.vector_norm(matrices, dim=(1, 2), keepdim=True)
    matrices = matrices / norms.clamp_min_(_NEGLIGIBLE)
    linear, cubic, quintic = _QUINTIC
    for _ in range(n_steps):
        gram = torch.bmm(matrices, matrices.mT)
        factor = torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic)
        matrices = torch.baddbmm(matrices, factor, matrices, beta=linear)
    return matrices


class Muon(torch.optim.Optimizer):
    """Each group of parameters names its ``kind``.

    - "matrices", of shape (n_models, n_inputs, n_outputs).
    - "vectors", of shape (n_models, 1, n_outputs), whose steps have unit length.
    - "kernel": one model's weight as torch lays it out, with the outputs first.
    - "elements", of any shape, which take Adam's steps without weight decay.
    """

    def __init__(self, params: Iterable[Any], lr: float) -> None:
        # Schedulers such as CyclicLR vary the momentum too.
        super().__init__(params, {"lr": lr, "momentum": _MOMENTUM})

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = None if closure is None else closure()
        with torch.no_grad():
            for group in self.param_groups:
                update = self._adam if group["kind"] == "elements" else self._muon
                for weight in group["params"]:
                    if weight.grad is not None:  # else a callback has frozen it
                        update(weight, weight.grad, group)
        return loss

    def _muon(self, weight: Tensor, gradient: Tensor, group: dict[str, Any]) -> None:
        momentum, rate = group["momentum"], group["lr"] * _RATE_PER_ADAM_RATE
        ahead = gradient.add(self._velocity(weight, gradient, momentum), alpha=momentum)
        if group["kind"] == "vectors":
            direction, fan_out = orthogonalize(ahead, n_steps=0), 1.0
        elif group["kind"] == "matrices":
            direction, fan_out = orthogonalize(ahead), ahead.shape[2] / ahead.shape[1]
        else:
            direction = orthogonalize(ahead.flatten(1)[None]).reshape_as(weight)
            fan_out = len(weight) / weight[0].numel()
        step = rate * max(1, fan_out) ** 0.5
        weight.mul_(1 - _DECAY_PER_RATE * rate).sub_(direction, alpha=step)

    def _adam(self, weight: Tensor, gradient: Tensor, group: dict[str, Any]) -> None:
        momentum, rate = group["momentum"], group["lr"]
        velocity, state = self._velocity(weight, gradient, momentum), self.state[weight]
        state["step"] = state.get("step", 0) + 1
        squares = gradient.square()
        share = 1 / min(state["step"], _SQUARES_MEMORY)
        state["squares"] = state.get("squares", squares).lerp(squares, share)
        sizes = state["squares"].sqrt().clamp_min_(_NEGLIGIBLE)
        weight.addcdiv_(velocity, sizes, value=-rate * (1 - momentum))

    def _velocity(self, weight: Tensor, gradient: Tensor, momentum: float) -> Tensor:
        state = self.state[weight]
        velocity = gradient.add(state.get("velocity", 0), alpha=momentum)
        state["velocity"] = velocity.hardshrink(_NEGLIGIBLE)
        return state["velocity"]
