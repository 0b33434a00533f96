"""One maximisation per row: a goal, through a network, over a region."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from .._memory import slices
from .goals import Goal, check_scores
from .local_network import LocalNetwork
from .pgd import AdaptiveStepSize, Best, ascend, value_and_gradient
from .region import Region

# Step sizes, in budgets.
LONG_STEP = 2.0  # across the ball
SHORT_STEP = 0.5
# Candidates are stacked until a batch holds this many cells, which suits the cache.
_CELLS_PER_BATCH = 2**17
_MIN_SHARE_MOVING = 0.8  # below it, dropping the rows that stand still pays


@dataclass(frozen=True)
class Problem:
    """Maximise `goal` of `network` over `region`."""

    network: LocalNetwork
    region: Region
    goal: Goal

    def __len__(self) -> int:
        return len(self.region.low)

    @property
    def is_exact(self) -> bool:
        """Whether one call of `Region.maximize` solves it."""
        return (
            not self.network.layers
            and self.goal.is_linear(self.network.base.shape[1])
            and self.region.has_closed_form
        )

    def loss(self, delta: Tensor) -> Tensor:
        """Return the goal's value, (n_rows,), at δ of shape (n_rows, n_coordinates)."""
        return check_scores(self.goal(self.network(delta)))

    def legal(self, position: Tensor) -> Tensor:
        """Return a legal δ near any position."""
        region = self.region
        if region.is_box or region.related is not None:
            return region.snap(region.project(position))
        # Projecting sorts every coordinate, and most candidates have no need of it.
        strays = (position < region.low) | (position > region.high)
        if region.switches is not None:
            strays &= ~region.switches.mask
        is_outside = strays.any(dim=1) | (region.size(position) > 1 + 1e-12)
        if len(rows := is_outside.nonzero().ravel()):
            inside = region.take(rows).project(position[rows])
            position = position.index_copy(0, rows, inside)
        return region.snap(position)

    def take(self, rows: Tensor) -> "Problem":
        return Problem(
            self.network.take(rows), self.region.take(rows), self.goal.take(rows)
        )

    def with_secants(self, *, hidden: bool = False) -> "Problem":
        """Give the preprocessing, or all layers, their mean slopes over the region."""
        network = self.network.with_secants(*self.region.hull(), hidden=hidden)
        return replace(self, network=network)

    def stacked(self, n_candidates: int) -> Iterator[tuple[slice, "Problem"]]:
        """Yield runs of candidates, each with one copy of all the rows per candidate.

        The rows of a copy follow those of the copy before.
        """
        width = max(self.region.low.shape[1], self.network.base.shape[1])
        copies, rows = self, torch.arange(len(self), device=self.region.low.device)
        for run in slices(n_candidates, len(self) * width, _CELLS_PER_BATCH):
            count = len(range(n_candidates)[run])
            if len(copies) != count * len(self):
                copies = self.take(rows.repeat(count))
            yield run, copies

    def solve(self, start: Tensor, n_steps: int, first_size: float) -> Best:
        """Run PGD from a position, and return the best legal point that it meets."""
        if self.is_exact:
            delta = self.region.maximize(value_and_gradient(self.loss, start)[1])
            return Best(delta, self.loss(delta))
        best, problem, position = Best.none(start), self, start
        step_size = AdaptiveStepSize(best, first_size, n_steps)
        # Snapping loses a position's fractions and preferences, so it must come last.
        region = self.region
        is_continuous = not (region.switches or region.related) and region.grid is None
        for stride in [1] * n_steps if is_continuous else [n_steps]:
            last = ascend(problem.loss, problem.region, position, stride, step_size)
            # Most rows soon reach a corner, from which no later step would take them.
            moving = (last != position).any(dim=1).nonzero().ravel()
            if not len(moving):
                return best
            position = last
            if len(moving) < _MIN_SHARE_MOVING * len(last):
                problem, position = problem.take(moving), last[moving]
                step_size.keep(moving)
        best.offer(position, problem.loss(position), step_size.rows)
        return best

    def slide(self, position: Tensor, n_steps: int, first_size: float) -> Best:
        """Do so with the categories held at the levels that the position asks for."""
        if self.region.switches is None:
            return self.solve(self.region.project(position), n_steps, first_size)
        held = replace(self, region=self.region.holding(position))
        if held.region.movable().any():
            return held.slide(position, n_steps, first_size)
        delta = held.legal(position)
        return Best(delta, held.loss(delta))
