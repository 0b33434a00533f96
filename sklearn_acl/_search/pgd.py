"""The one PGD loop, for training and for scoring."""

from collections.abc import Callable
from typing import Protocol

import torch
from torch import Tensor

from .region import Region

Loss = Callable[[Tensor], Tensor]  # from perturbations to one loss per row

_ALL = slice(None)


class StepSize(Protocol):
    def __call__(self, delta: Tensor, value: Tensor) -> float | Tensor:
        """Look at an iterate, and return the size of the next step."""


def ascend(
    loss: Loss, region: Region, start: Tensor, n_steps: int, step_size: StepSize
) -> Tensor:
    """Take projected gradient steps from a position, and return the last iterate."""
    position = start
    for _ in range(n_steps):
        delta = region.snap(position)
        value, gradient = value_and_gradient(loss, delta)
        position = region.step(position, gradient, step_size(delta, value))
    return region.snap(position)


def value_and_gradient(loss: Loss, delta: Tensor) -> tuple[Tensor, Tensor]:
    """Differentiate with respect to the input alone, leaving weights' gradients be."""
    delta = delta.detach().requires_grad_()
    value = loss(delta)
    (gradient,) = torch.autograd.grad(value.sum(), delta)
    return value.detach(), gradient.nan_to_num()  # as where sqrt meets 0


class Best:
    """The perturbation with the highest loss so far, row by row."""

    def __init__(self, delta: Tensor, value: Tensor) -> None:
        self.delta, self.value = delta.clone(), value.to(delta, copy=True)

    @classmethod
    def none(cls, like: Tensor) -> "Best":
        """Start from nothing, which any offer beats."""
        return cls(like, like.new_full((len(like),), -torch.inf))

    def offer(self, delta: Tensor, value: Tensor, rows: Tensor | slice = _ALL) -> None:
        """Keep what is no worse, so that a search can cross a plateau."""
        value = value.to(self.value)
        better = value >= self.value[rows]
        self.delta[rows] = torch.where(better[:, None], delta, self.delta[rows])
        self.value[rows] = torch.where(better, value, self.value[rows])

    def offer_stacked(self, delta: Tensor, value: Tensor) -> None:
        """Offer the best of several copies of these rows, one copy after another."""
        n_rows = len(self.value)
        value, copy = value.view(-1, n_rows).max(dim=0)
        rows = torch.arange(n_rows, device=copy.device)
        self.offer(delta[copy * n_rows + rows], value)


class FixedStepSize:
    """Textbook PGD, which may also show each iterate to a `Best`."""

    def __init__(self, size: float, best: Best | None = None) -> None:
        self.size, self.best = size, best

    def __call__(self, delta: Tensor, value: Tensor) -> float:
        if self.best is not None:
            self.best.offer(delta, value)
        return self.size


class AdaptiveStepSize:
    """Steps shrink from `first_size` towards 0, and faster on a row that overshoots."""

    def __init__(self, best: Best, first_size: float, n_steps: int) -> None:
        self.best = best
        self.rows = torch.arange(len(best.value), device=best.value.device)
        self._limits = (
            first_size * (1 - step / n_steps) ** 1.5 for step in range(n_steps)
        )
        self._size = torch.full_like(best.value, first_size)
        self._previous = torch.full_like(best.value, -torch.inf)

    def keep(self, kept: Tensor) -> None:
        """Go on with some of the rows, given by their positions among the last ones."""
        self.rows, self._size = self.rows[kept], self._size[kept]
        self._previous = self._previous[kept]

    def __call__(self, delta: Tensor, value: Tensor) -> Tensor:
        self.best.offer(delta, value, self.rows)
        size = torch.where(value < self._previous, 0.7 * self._size, self._size)
        self._size, self._previous = size.clamp_max(next(self._limits)), value
        return self._size[:, None].to(delta)
