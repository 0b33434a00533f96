"""Derived columns and linear constraints, for the perturbations of a batch of rows."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from .._threat import Limits, Relations
from .ball import Ball, toward_zero
from .norms import rounding_error

_UNBOUNDED = 1e100  # finite, so that a weight of 0 cancels it
_LARGEST_MOVE = 1e30
_DUAL_STEPS = 12
_DUAL_TOLERANCE = 1e-4
_SPARE_CUTS = 6
_BACKOFF_FACTORS = (0.999, 0.9, 0.5, 0.0)


class _Sources(NamedTuple):
    """The coordinates that move the related columns, each of shape (n_sources,)."""

    coordinates: Tensor
    places: Tensor  # among the related columns
    factors: Tensor  # what a perturbation of 1 adds to that column
    slide: Tensor  # false for the levels of a category


@dataclass(frozen=True)
class Related:
    """A threat's `Relations`, bound to rows.

    *Moves* are in input units and float64, of shape (n_rows, n_related). A `delta`
    holds switches rather than preferences, and its derived coordinates are not read.
    """

    relations: Relations
    sources: _Sources
    switching: Tensor  # every coordinate of the categories that hold a source
    places: Tensor  # (n_derived,): of the derived columns, among the related ones
    coordinates: Tensor  # (n_derived,): and among the coordinates, with a unit of 1
    matrix: Tensor  # (n_constraints, n_related)
    cells: Tensor  # (n_rows, n_related)
    slack: Tensor  # (n_rows, n_constraints)
    # The `Enclosure` of each derived column's move.
    slopes: Tensor  # (n_rows, n_derived, n_related)
    ends: Tensor  # (n_rows, n_derived, 4): below, above, low and high

    @classmethod
    def around(cls, limits: Limits, device: torch.device) -> "Related":
        adversary, cells = limits.adversary, limits.cells
        box = adversary.categories.widen(cells, limits.low, limits.high)
        relations, appended = adversary.relations, adversary.categories.appended
        columns, places = relations.columns, relations.derived_places
        sources = []
        for place, column in enumerate(columns.tolist()):
            if column in appended:
                levels, block = appended[column]
                pairs = zip(
                    block, np.nan_to_num(levels, posinf=0, neginf=0), strict=True
                )
                sources += [(j, place, level, False) for j, level in pairs]
            elif adversary.can_change[column] and not relations.derived[column]:
                slides = adversary.budget[column] > 0
                sources.append((column, place, adversary.unit[column], slides))
        related, groups = cells[:, columns], adversary.categories.coordinates
        low, high = (np.broadcast_to(end[:, columns], related.shape) for end in box)
        slopes = np.zeros((len(cells), len(places), len(columns)))
        ends = np.zeros((len(cells), len(places), 4))
        for index, enclosure in enumerate(relations.enclose(related, low, high)):
            slopes[:, index], ends[:, index] = (
                enclosure.slope,
                np.array(enclosure[1:]).T,
            )

        def tensor(array: object, dtype: type | None = None) -> Tensor:
            return torch.as_tensor(np.array(array, dtype), device=device)

        return cls(
            relations,
            _Sources(*map(tensor, zip(*sources, strict=True))),
            tensor(
                groups[np.isin(groups, [j for j, *_ in sources]).any(axis=1)].ravel()
            ),
            tensor(places, np.int64),
            tensor(columns[places]),
            tensor(relations.matrix[:, columns]),
            tensor(related),
            tensor(limits.slack.clip(max=_UNBOUNDED)),
            tensor(slopes),
            tensor(ends.clip(-_UNBOUNDED, _UNBOUNDED)),
        )

    def take(self, rows: Tensor) -> "Related":
        return replace(
            self,
            cells=self.cells[rows],
            slack=self.slack[rows],
            slopes=self.slopes[rows],
            ends=self.ends[rows],
        )

    def is_legal(self, delta: Tensor) -> Tensor:
        """Return where the derived columns are finite and the constraints hold."""
        return self._holds(self._with_derived(delta), rounding_error(delta))

    def complete(self, delta: Tensor, grid: Tensor | None) -> Tensor:
        """Shorten moves until the relations hold, and fill in the derived columns."""
        moves, delta = self._with_derived(delta), delta.clone()
        rows = (~self._holds(moves, rounding_error(delta))).nonzero().ravel()
        if len(rows):
            part = self.take(rows)
            delta[rows] = part._back_off(part._cut(delta[rows], grid), grid)
            moves[rows] = part._with_derived(delta[rows])
        return delta.index_copy_(1, self.coordinates, moves[:, self.places].to(delta))

    def pull_back(self, delta: Tensor, gradient: Tensor) -> Tensor:
        """Pass the derived columns' gradient on to their inputs, by the chain rule."""
        if not len(self.places):
            return gradient
        outer = gradient[:, self.coordinates, None]
        return self._added(gradient, (outer * self._jacobian(delta)).sum(dim=1))

    def project(
        self,
        ball: Ball,
        target: Tensor,
        metric: Tensor,
        switched: Tensor,
        start: Tensor | None = None,
        multipliers: Tensor | None = None,
        margin: float = 0.0,
    ) -> tuple[Tensor, Tensor]:
        """Come near `target` in the ball, while all but keeping the constraints.

        This is gradient ascent on the constraints' Lagrange multipliers, with formulas
        linearised at `start`. `complete` removes what small excess is left.

        Parameters
        ----------
        ball : Ball
        target, metric, switched, start : Tensor of shape (n_rows, n_coordinates)
            A coordinate with a larger `metric` gives way more readily. `switched`
            holds the switches that are made.
        multipliers : Tensor of shape (n_rows, n_constraints), default=None
            A first guess.
        margin : float, default=0
            Aim this share of each constraint's range inside it, and try for longer.

        Returns
        -------
        position, multipliers : Tensor
        """
        position = ball.project(target)
        guess = torch.zeros_like(self.slack) if multipliers is None else multipliers
        if not len(self.matrix):
            return position, guess
        point = switched + (position if start is None else start)
        normals = self._normals(point)
        totals = self._with_derived(point).nan_to_num(0, 0, 0) @ self.matrix.T
        room = self.slack - totals + _times(normals, self._moves(point - switched))
        ends = (ball.high - ball.low)[:, self.sources.coordinates]
        reach = _times(normals.abs(), self._by_column(ends * self.sources.factors))
        give = metric[:, self.sources.coordinates] * self.sources.factors**2
        curvature = _times(normals**2, self._by_column(give * (ends > 0)))
        safe_rate = torch.where(curvature > 0, 1 / curvature, 0)

        multipliers, room = torch.zeros_like(guess), room - margin * reach
        excess = _times(normals, self._moves(position)) - room
        tolerance = _DUAL_TOLERANCE * reach
        rows = (excess > tolerance).any(dim=1).nonzero().ravel()
        price = torch.where(guess > 0, guess, (safe_rate * excess).clamp_min(0))[rows]
        rate, last = safe_rate[rows], (excess * (guess == 0))[rows]
        for _ in range(4 * _DUAL_STEPS if margin else _DUAL_STEPS):
            if not len(rows):
                break
            push = (price[..., None] * normals[rows]).sum(dim=1)
            push = self._added(torch.zeros_like(target[rows]), push)
            found = ball.take(rows).project(target[rows] - metric[rows] * push)
            position[rows], multipliers[rows] = found, price
            excess = _times(normals[rows], self._moves(found)) - room[rows]
            excess = torch.where(price > 0, excess, excess.clamp_min(0))
            # Each multiplier's rate follows the secant method, within safe limits.
            progress = torch.where(last != 0, 1 - excess / last, 1)
            rate = rate / torch.where(progress < -0.01, 1, progress.clamp_min(0.25))
            price = (price + rate * excess).clamp_min(0)
            is_open = (excess.abs() > tolerance[rows]).any(dim=1)
            rows, price, rate, last = (x[is_open] for x in (rows, price, rate, excess))
        return position, multipliers

    def relax(
        self, weights: Tensor, multipliers: Tensor | None, planes: bool
    ) -> tuple[Tensor, Tensor]:
        """Return w and c such that `weights` · δ ≤ w · δ + c for every legal δ.

        w has no weight on derived columns, which are replaced by their enclosing
        `planes`, or else by their intervals. Any `multipliers` ≥ 0 are sound.
        """
        shift = self.slack.new_zeros(len(weights))
        extra, outer = torch.zeros_like(self.cells), weights[:, self.coordinates]
        if multipliers is not None:
            shift, extra = (multipliers * self.slack).sum(1), -multipliers @ self.matrix
        outer = outer + extra[:, self.places]
        least, most = (self.ends[..., :2] if planes else self.ends[..., 2:]).unbind(2)
        shift = shift + (outer * torch.where(outer > 0, most, least)).sum(dim=1)
        if planes:
            extra = extra + (outer[..., None] * self.slopes).sum(dim=1)
        return self._added(weights, extra), shift.to(weights)

    def hull(self, low: Tensor, high: Tensor) -> tuple[Tensor, Tensor]:
        """Widen a box, (n_rows, n_coordinates) at each end, by the derived columns."""
        ends = self.ends[..., 2:]
        # With one huge end, the centre and radius of the box would lose the other.
        is_open = (ends.abs() >= _UNBOUNDED).any(dim=2)
        huge = min(_UNBOUNDED, torch.finfo(low.dtype).max ** 0.4)
        least = ends[..., 0].masked_fill(is_open, -huge).to(low)
        most = ends[..., 1].masked_fill(is_open, huge).to(high)
        return (
            low.index_copy(1, self.coordinates, least),
            high.index_copy(1, self.coordinates, most),
        )

    def _by_column(self, by_source: Tensor) -> Tensor:
        totals = self.cells.new_zeros(len(by_source), self.cells.shape[1])
        return totals.index_add_(1, self.sources.places, by_source)

    def _moves(self, delta: Tensor) -> Tensor:
        return self._by_column(
            delta[:, self.sources.coordinates] * self.sources.factors
        )

    def _added(self, weights: Tensor, by_column: Tensor) -> Tensor:
        """Add weights on the related columns to those on the editable coordinates."""
        extra = by_column[:, self.sources.places] * self.sources.factors
        weights = weights.index_add(1, self.sources.coordinates, extra.to(weights))
        return weights.index_fill(1, self.coordinates, 0)

    def _moved_cells(self, delta: Tensor) -> Tensor:
        """A move to a bound at 0 must give 0, and not a rounding error to divide by."""
        moved = self.cells + self._moves(delta)
        is_zero = moved.abs() < rounding_error(delta) * self.cells.abs()
        return moved.masked_fill(is_zero, 0)

    def _with_derived(self, delta: Tensor) -> Tensor:
        moves = self._moves(delta)
        if not len(self.places):
            return moves
        values = self.relations.derive(self.cells, self._moved_cells(delta), torch)
        stored = self.cells[:, self.places]
        derived = torch.where(stored.isfinite(), torch.stack(values, 1) - stored, 0)
        return moves.index_copy_(1, self.places, derived)

    def _jacobian(self, delta: Tensor) -> Tensor:
        """Return the slopes of the formulas, (n_rows, n_derived, n_related)."""
        with torch.enable_grad():
            moved = self._moved_cells(delta.detach()).requires_grad_()
            values = self.relations.derive(self.cells, moved, torch, everywhere=True)
            slopes = [
                torch.autograd.grad(value.sum(), moved, retain_graph=True)[0]
                for value in values
            ]
        follows = self.cells[:, self.places, None].isfinite()
        return torch.stack(slopes, dim=1).nan_to_num(0, 1e12, -1e12) * follows

    def _normals(self, delta: Tensor) -> Tensor:
        """Return the constraints' gradients, (n_rows, n_constraints, n_related)."""
        through_formulas = self.matrix[:, self.places]
        if not through_formulas.any():
            return self.matrix.expand(len(delta), -1, -1)
        return self.matrix + through_formulas @ self._jacobian(delta)

    def _excess(self, moves: Tensor, error: float) -> Tensor:
        """Return by how much each constraint is broken; 0 within a rounding error."""
        excess = moves @ self.matrix.T - self.slack
        noise = error * moves.abs() + 1e-15 * self.cells.nan_to_num(0, 0, 0).abs()
        return torch.where(excess > noise @ self.matrix.abs().T, excess, 0)

    def _holds(self, moves: Tensor, error: float) -> Tensor:
        # Networks are attacked in float32, where anything larger would overflow.
        is_finite = (moves[:, self.places].abs() < _LARGEST_MOVE).all(dim=1)
        return is_finite & ~self._excess(moves, error).any(dim=1)

    def _cut(self, delta: Tensor, grid: Tensor | None) -> Tensor:
        """Take each broken constraint's excess out of the moves that add to it.

        Shorter moves stay in the box and the ball. The finest columns give way first.
        """
        at, places, factors, slide = self.sources
        grid = None if grid is None else grid[at]
        rows = torch.arange(len(delta), device=delta.device)
        for _ in range(len(self.matrix) and len(self.matrix) + _SPARE_CUTS):
            excess = self._excess(self._with_derived(delta), rounding_error(delta))
            excess, worst = excess.nan_to_num(0, 0).max(dim=1, keepdim=True)
            if not excess.any():
                break
            rates = self._normals(delta)[rows[:, None], worst, places] * factors * slide
            harm = (rates * delta[:, at]).clamp_min(0)
            coarseness = harm * 0 if grid is None else rates.abs() / grid
            order = coarseness.nan_to_num(0, 0).argsort(dim=1, stable=True)
            ordered = harm.gather(1, order)
            before = harm.scatter(1, order, ordered.cumsum(dim=1) - ordered)
            kept = 1 - torch.where(harm > 0, (excess - before) / harm, 0).clamp(0, 1)
            delta[:, at] = toward_zero(delta[:, at] * kept.to(delta), grid)
        return delta

    def _back_off(self, delta: Tensor, grid: Tensor | None) -> Tensor:
        """Fall back towards the clean row, which is always legal.

        The related columns' slides are given up first; failing that their switches;
        and failing that, both.
        """
        slides = self.sources.coordinates[self.sources.slide]
        unswitched = delta.index_fill(1, self.switching, 0)
        trials = [(delta, factor) for factor in _BACKOFF_FACTORS]
        is_legal = self.is_legal(delta)
        for start, factor in (*trials, (unswitched, 1.0), (unswitched, 0.0)):
            if is_legal.all():
                break
            shorter = toward_zero(factor * start, grid)[:, slides]
            trial = start.index_copy(1, slides, shorter)
            delta = delta.where(is_legal[:, None], trial)
            is_legal = self.is_legal(delta)
        return delta


def _times(matrices: Tensor, vectors: Tensor) -> Tensor:
    """Multiply each row's own matrix by its own vector."""
    return (matrices * vectors[:, None]).sum(dim=2)
