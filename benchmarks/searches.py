"""Searches that try to lower the figures of the package's attack, in any norm.

They share no code with the package. Each yields legal points, one per row at a time,
and `lowest_margins` keeps the worst that any row met.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import product

import numpy as np
import torch
from scipy import sparse
from scipy.optimize import Bounds, LinearConstraint, milp
from torch import Tensor

N_PAIRS = 1_000
PGD_STARTS = 6
PGD_STEPS = 80

Layer = tuple[np.ndarray, np.ndarray]  # a weight of shape (outputs, inputs), and a bias


@dataclass(frozen=True)
class Target:
    """A module from rows to logits, its rows, and the ball and box that bind them."""

    module: Callable[[Tensor], Tensor]
    X: Tensor
    y: Tensor
    norm: float
    epsilon: float
    low: Tensor  # the least move of each cell, like X in shape
    high: Tensor

    def margins(self, moves: Tensor) -> Tensor:
        """Return the true class's lead over its best rival."""
        logits, labels = self.module(self.X + moves), self.y[:, None]
        rivals = logits.scatter(1, labels, -math.inf).amax(dim=1)
        return logits.gather(1, labels)[:, 0] - rivals

    def project(self, moves: Tensor) -> Tensor:
        """Shrink moves into the box and the ball, by bisection on the shrinkage."""
        if self.norm == math.inf:
            return moves.clamp(self.low, self.high)

        def shrunk(amount: Tensor) -> Tensor:
            if self.norm == 2:
                return (moves * (1 - amount)).clamp(self.low, self.high)
            sizes = moves.abs() - amount * moves.abs().amax(dim=1, keepdim=True)
            return (moves.sign() * sizes.clamp_min(0)).clamp(self.low, self.high)

        enough = moves.new_ones(len(moves), 1)
        for power in range(1, 13):
            less = enough - 0.5**power
            fits = shrunk(less).norm(self.norm, dim=1, keepdim=True) <= self.epsilon
            enough = torch.where(fits, less, enough)
        return shrunk(enough)


Search = Callable[[Target, torch.Generator], Iterator[Tensor]]


def lowest_margins(search: Search, target: Target) -> np.ndarray:
    """Return each row's lowest margin over the clean row and a search's points."""
    lowest = target.margins(torch.zeros_like(target.X))
    for moves in search(target, torch.Generator().manual_seed(0)):
        lowest = lowest.minimum(target.margins(moves))
    return lowest.numpy()


def single_columns(target: Target, generator: torch.Generator) -> Iterator[Tensor]:
    """Take every column alone to both its ends, and halfway there."""
    columns = (target.low < target.high).any(dim=0).nonzero().ravel()
    for column, ends, share in product(columns, (target.low, target.high), (1, 0.5)):
        moves = torch.zeros_like(target.X)
        moves[:, column] = share * ends[:, column]
        yield moves


def random_pairs(target: Target, generator: torch.Generator) -> Iterator[Tensor]:
    """Split the budget at random between two random columns."""
    for _ in range(N_PAIRS):
        yield _sparse_moves(target, 2, generator)


def long_pgd(target: Target, generator: torch.Generator) -> Iterator[Tensor]:
    """Descend from sparse and dense starts.

    Every other run takes its gradients at noisy points, which see past flat stretches.
    """
    for start in range(PGD_STARTS):
        moves = _sparse_moves(target, (1, 3, target.X.shape[1])[start % 3], generator)
        velocity = torch.zeros_like(moves)
        for step in range(PGD_STEPS):
            size = target.epsilon * (1 + math.cos(math.pi * step / PGD_STEPS)) / 2
            noise = torch.randn(moves.shape, generator=generator, dtype=moves.dtype)
            point = (moves + start % 2 * size / 4 * noise).requires_grad_()
            (slope,) = torch.autograd.grad(target.margins(point).sum(), point)
            velocity = 0.6 * velocity + slope
            if target.norm == math.inf:
                direction = velocity.sign()
            else:
                free = torch.where(
                    velocity > 0, moves > target.low, moves < target.high
                )
                dual = math.inf if target.norm == 1 else 2
                direction = torch.nn.functional.normalize(velocity * free, dual, dim=1)
            moves = target.project(moves - size * direction)
            yield moves


def _sparse_moves(target: Target, count: int, generator: torch.Generator) -> Tensor:
    """Spend the whole budget on some random columns of each row."""
    movable = (target.low < target.high).any(dim=0).nonzero().ravel()
    shape = len(target.X), count
    columns = movable[torch.randint(len(movable), shape, generator=generator)]
    sizes = torch.randn(shape, generator=generator, dtype=target.X.dtype)
    if target.norm == math.inf:
        sizes = sizes.sign()
    sizes = target.epsilon * torch.nn.functional.normalize(sizes, target.norm, dim=1)
    moves = torch.zeros_like(target.X).scatter(1, columns, sizes)
    return moves.clamp(target.low, target.high)


def exact_margins(hidden: Layer, output: Layer, target: Target) -> np.ndarray:
    """Return the lowest margins of a ReLU network with one hidden layer and one logit.

    This is the big-M integer program of Tjeng et al. (2019), under ℓ1 or ℓ∞. Its
    variables are a row's rises, its falls, the hidden units and whether each is on.
    """
    (weight, bias), n_columns = hidden, target.X.shape[1]
    n_units, margins = len(bias), []
    moves, eye = np.hstack([weight, -weight]), sparse.eye_array(n_units)
    reach = target.epsilon * np.linalg.norm(weight, 1 if target.norm > 1 else np.inf, 1)
    budget = target.epsilon if target.norm == 1 else np.inf
    arrays = (part.numpy() for part in (target.X, target.y, target.low, target.high))
    for x, label, low, high in zip(*arrays, strict=True):
        clean, sign = weight @ x + bias, 2 * label - 1
        least, most = (clean - reach).clip(max=0), (clean + reach).clip(min=0)
        matrix = sparse.block_array(
            [
                [moves, -eye, None],  # a unit is at least its input,
                [-moves, eye, sparse.diags_array(-least)],  # no more if it is on,
                [None, eye, sparse.diags_array(-most)],  # and 0 if it is off
                [np.ones((1, 2 * n_columns)), None, None],
            ]
        )
        limits = np.r_[-clean, clean - least, np.zeros(n_units), budget]
        found = milp(
            np.r_[np.zeros(2 * n_columns), sign * output[0].ravel(), np.zeros(n_units)],
            constraints=LinearConstraint(matrix, ub=limits),
            integrality=np.r_[np.zeros(2 * n_columns + n_units), np.ones(n_units)],
            bounds=Bounds(0, np.r_[high, -low, most, np.ones(n_units)]),
        )
        margins.append(found.fun + sign * output[1].item())
    return np.array(margins)
