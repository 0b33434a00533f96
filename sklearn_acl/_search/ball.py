"""The moves of numeric columns: a ball, cut by a box and by a grid of integers."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from .norms import L2, LInf, Norm, rounding_error

_ROUNDING_BISECTIONS = 14
_MULTIPLIER_BISECTIONS = 16
_NEARLY_SPENT = 0.99
_TOP_UPS = 3
_CANDIDATES_PER_MOVE = 4


class Ball(NamedTuple):
    """‖δ / radius‖ ≤ 1 and low ≤ δ ≤ high, with δ × grid whole. See `Region`."""

    norm: Norm
    low: Tensor
    high: Tensor
    grid: Tensor | None = None
    radius: Tensor | None = None
    max_moves: int | None = None

    @property
    def is_knapsack(self) -> bool:
        """Whether integers compete for the budget, which has no closed form."""
        has_integers = self.grid is not None and not isinstance(self.norm, LInf)
        return has_integers and self.max_moves is None

    def take(self, rows: Tensor) -> "Ball":
        return self._replace(
            low=self.low[rows],
            high=self.high[rows],
            # `_on_largest` gives each row its own columns.
            grid=self.grid
            if self.grid is None or self.grid.ndim == 1
            else self.grid[rows],
            radius=None if self.radius is None else self.radius[rows],
        )

    def size(self, delta: Tensor) -> Tensor:
        """Return ‖δ / radius‖, (n_rows, 1)."""
        scaled = delta if self.radius is None else delta / self.radius
        return torch.linalg.vector_norm(scaled, self.norm.order, dim=1, keepdim=True)

    def after_spending(self, spent: Tensor) -> "Ball":
        """Return what is left once `spent`, (n_rows, 1), is taken from ‖δ‖ᵖ ≤ 1."""
        left = (1 - spent).clamp_min(0) ** (1 / self.norm.order)
        reach = self._toward_zero(self._radius * left)
        return self._replace(
            low=self.low.maximum(-reach),
            high=self.high.minimum(reach),
            radius=torch.where(reach > 0, self._radius * left, self._radius),
            max_moves=None,
        )

    def direction(self, gradient: Tensor, position: Tensor) -> Tensor:
        """Return a direction of ascent, one budget long."""
        if self.radius is None:
            return self.norm.direction(gradient, position, self.low, self.high)
        scaled = gradient * self.radius
        return self.radius * self.norm.direction(scaled, position, self.low, self.high)

    def metric(self, gradient: Tensor) -> Tensor:
        """Return the factors that turn a gradient into a step of about one budget.

        Projecting such a step onto a constraint ascends only in this same metric.
        """
        radius = self._radius * (self.high > self.low)
        slope = (gradient * radius).abs()
        top = slope.amax(dim=1, keepdim=True)
        top = torch.where(top > 1e-20, top, 1)
        if isinstance(self.norm, LInf):
            return radius**2 / slope.maximum(1e-4 * top)
        return radius**2 / top

    def project(self, position: Tensor) -> Tensor:
        """Return the nearest point in the ball and the box, on the grid or not."""
        if self._is_sparse:
            return self._on_largest(position, Ball.project)
        if self.radius is None or isinstance(self.norm, LInf):
            return self.norm.project(position, self.low, self.high)
        return self._scaled(self.norm.project, position / self.radius)

    def round(self, position: Tensor) -> Tensor:
        """Move a projected position onto the grid, without leaving the ball.

        Rounding to the nearest can overspend, and rounding down wastes the budget. So
        the position is stretched as far as its rounding fits, as seats are apportioned
        by the Sainte-Laguë method.
        """
        if self.grid is None:
            return position
        if isinstance(self.norm, LInf):
            return self._nearest(position)
        if self._is_sparse:
            return self._on_largest(position, Ball.round)
        position, error = position.clamp(self.low, self.high), rounding_error(position)
        delta = self._nearest(position)
        is_near = (self.size(position) < _NEARLY_SPENT) | (
            self.size(delta - position) <= error
        )
        rows = (~is_near | (self.size(delta) > 1 + error))[:, 0].nonzero().ravel()
        if len(rows):
            delta[rows] = self.take(rows)._apportion(position[rows])
        return delta

    def maximize(self, weights: Tensor) -> Tensor:
        """Return a point with a large `weights` · δ: the largest unless a knapsack."""
        delta = self._maximize_off_grid(weights)
        if not self.is_knapsack:
            return delta if self.max_moves is None else self._nearest(delta)
        rounded = self._top_up(self.round(delta), weights)
        greedy = self._top_up(torch.zeros_like(delta), weights)
        return better(weights, rounded, greedy)

    def upper_bound(self, weights: Tensor, tight: bool) -> Tensor:
        """Bound `weights` · δ from above, differentiably, for each row."""
        fixed = weights.detach()
        if not (tight and self.is_knapsack and isinstance(self.norm, L2)):
            return (weights * self._maximize_off_grid(fixed)).sum(dim=1)
        # Lagrangian relaxation: at a price μ for ‖δ‖², each coordinate has its own
        # best point on the grid, and every μ ≥ 0 gives a bound.
        room = torch.where(fixed > 0, self.high, self.low)
        most = (fixed * room).sum(dim=1, keepdim=True).clamp_min(1e-30)
        peak = fixed * self._radius**2 / 2

        def best_at(log_price: Tensor) -> Tensor:
            return self._nearest((peak / log_price.exp()).clamp(self.low, self.high))

        def bound_at(log_price: Tensor) -> Tensor:
            delta = best_at(log_price)
            unspent = 1 - self.size(delta) ** 2
            return (weights * delta).sum(dim=1) + (log_price.exp() * unspent)[:, 0]

        prices = _bisect(
            lambda log_price: self.size(best_at(log_price)) > 1,
            most.log() - 20,
            most.log(),
            _MULTIPLIER_BISECTIONS,
        )
        return torch.minimum(*map(bound_at, prices))

    @property
    def _radius(self) -> Tensor:
        return self.low.new_ones(()) if self.radius is None else self.radius

    @property
    def _is_sparse(self) -> bool:
        """Whether so few cells can move that it pays to look at the largest alone."""
        moves = math.inf if self.max_moves is None else max(self.max_moves, 1)
        return 2 * _CANDIDATES_PER_MOVE * moves < self.low.shape[1]

    def _on_largest(
        self, vector: Tensor, method: Callable[["Ball", Tensor], Tensor]
    ) -> Tensor:
        """Apply a method to the largest entries that the box lets move."""
        assert self.grid is not None
        assert self.max_moves is not None
        room = torch.where(vector > 0, self.high, self.low)
        count = _CANDIDATES_PER_MOVE * max(self.max_moves, 1)
        top = (vector * room.sign()).topk(count, dim=1).indices
        part = self._replace(
            low=self.low.gather(1, top),
            high=self.high.gather(1, top),
            grid=self.grid[top],
            radius=None if self.radius is None else self.radius.gather(1, top),
        )
        found = method(part, vector.gather(1, top))
        return torch.zeros_like(vector).scatter_(1, top, found)

    def _maximize_off_grid(self, weights: Tensor) -> Tensor:
        if self._is_sparse:
            return self._on_largest(weights, Ball._maximize_off_grid)
        if self.radius is None or isinstance(self.norm, LInf):
            return self.norm.maximize(weights, self.low, self.high)
        return self._scaled(self.norm.maximize, weights * self.radius)

    def _scaled(self, method: Callable[..., Tensor], vector: Tensor) -> Tensor:
        """Call one of the norm's methods, in coordinates where the radius is 1."""
        found = method(vector, self.low / self._radius, self.high / self._radius)
        return (found * self._radius).clamp(self.low, self.high)

    def _apportion(self, position: Tensor) -> Tensor:
        """Round a position, also trying the first step that did not fit on its own."""
        delta, beyond = self._stretch(position, self.low, self.high)
        rows = (self.size(delta) < _NEARLY_SPENT)[:, 0].nonzero().ravel()
        if self.max_moves is not None or not len(rows):
            return delta
        # That step may be long, and worth more than all the moves that it displaces.
        part, position, beyond = self.take(rows), position[rows], beyond[rows]
        longest = ((beyond - delta[rows]) / part._radius).abs().argmax(1, keepdim=True)
        step = beyond.gather(1, longest)
        ends = (end.scatter(1, longest, step) for end in (part.low, part.high))
        pinned, _ = part._stretch(position, *ends)
        delta[rows] = better(position / part._radius**2, delta[rows], pinned)
        return delta

    def _stretch(self, position: Tensor, low: Tensor, high: Tensor) -> list[Tensor]:
        """Return the last rounded multiple of a position that fits, and the next."""
        assert self.grid is not None
        # Equal moves would all round up at once, so each has its own threshold.
        ties = torch.linspace(1.01, 0.99, position.shape[1], device=position.device)
        tilted = torch.where(self.grid > 0, position * ties, position)
        limit, zeros = 1 + rounding_error(position), torch.zeros_like(position[:, :1])

        def stretched(log1p_factor: Tensor) -> Tensor:
            return self._nearest((tilted * log1p_factor.expm1()).clamp(low, high))

        ends = _bisect(
            lambda log1p_factor: self.size(stretched(log1p_factor)) <= limit,
            zeros,
            zeros + 5,
            _ROUNDING_BISECTIONS,
        )
        return [stretched(end) for end in ends]

    def _top_up(self, delta: Tensor, weights: Tensor) -> Tensor:
        """Spend what rounding has left, each time on the coordinate that gains most."""
        order, radius = self.norm.order, self._radius
        for _ in range(_TOP_UPS):
            left = (1 - self.size(delta) ** order).clamp_min(0)
            reach = radius * ((delta / radius).abs() ** order + left) ** (1 / order)
            moved = self._toward_zero(reach * weights.sign()).clamp(self.low, self.high)
            best = (weights * (moved - delta)).argmax(dim=1, keepdim=True)
            delta = delta.scatter(1, best, moved.gather(1, best))
        return delta

    def _nearest(self, delta: Tensor) -> Tensor:
        assert self.grid is not None
        return torch.where(
            self.grid > 0, (delta * self.grid).round() / self.grid, delta
        )

    def _toward_zero(self, delta: Tensor) -> Tensor:
        return toward_zero(delta, self.grid)


def toward_zero(delta: Tensor, grid: Tensor | None) -> Tensor:
    """Shorten the moves of integer columns to whole numbers."""
    if grid is None:
        return delta
    steps = delta * grid
    whole = (steps + steps.sign() * rounding_error(delta)).trunc()
    return torch.where(grid > 0, whole / grid, delta)


def better(weights: Tensor, first: Tensor, second: Tensor) -> Tensor:
    """Return, per row, the point with the larger `weights` · δ; `first` on a tie."""
    gain = (weights * (second - first)).sum(dim=1, keepdim=True)
    return torch.where(gain > 0, second, first)


def _bisect(
    holds: Callable[[Tensor], Tensor], low: Tensor, high: Tensor, n_steps: int
) -> tuple[Tensor, Tensor]:
    """Bracket, per row, the point up to which a condition holds."""
    for _ in range(n_steps):
        middle = (low + high) / 2
        is_below = holds(middle)
        low, high = middle.where(is_below, low), high.where(is_below, middle)
    return low, high
