"""The legal perturbations of a batch of rows."""

from dataclasses import dataclass, replace
from functools import partial, reduce

import numpy as np
import torch
from torch import Tensor

from .._devices import CPU
from .._threat import Adversary, Limits, whole_steps
from .ball import Ball, better
from .jumps import Jumps
from .norms import NORMS, LInf, Norm
from .related import Related
from .switches import Switches

_PROXIMAL_STEP_SIZES = (1, 2, 4, 8, 16, 64)
_INNER_MARGIN = 5e-4


@dataclass(frozen=True)
class Region:
    """A threat bound to rows. A perturbation δ is in the adversary's `unit`s.

    A search moves a *position*, which is continuous: integers may be fractional in
    it, a category's coordinates hold a preference for each level, and derived columns
    are not read. `snap` turns a position from `project`, `step` or `sample` into the
    legal perturbation that it stands for. A legal perturbation is its own position.

    Tensors have shape (n_rows, n_coordinates) unless a comment says otherwise.
    """

    norm: Norm
    low: Tensor  # like `high`, 0 where nothing slides
    high: Tensor
    grid: Tensor | None = None  # (n_coordinates,): integers per unit; 0 if continuous
    switches: Switches | None = None
    radius: Tensor | None = None  # positive; the ball is ‖δ / radius‖ ≤ 1
    related: Related | None = None
    held: Tensor | None = None  # the switches that every perturbation makes
    max_moves: int | None = None  # if the ball is a number of equal whole steps
    has_closed_form: bool = True  # whether `maximize` is exact
    jumps: Jumps | None = None

    @classmethod
    def around(
        cls,
        adversary: Adversary,
        coordinates: np.ndarray,
        attacked: np.ndarray,
        dtype: torch.dtype = torch.float64,
        device: torch.device = CPU,
        budget_share: np.ndarray | None = None,
    ) -> "Region":
        """Bind an adversary to rows, of which only those in `attacked` may move.

        `budget_share`, of shape (n_rows,), gives each row that multiple of ε.
        """
        limits = Limits(adversary, coordinates, attacked, budget_share)
        unit, cells, budgets = adversary.unit, limits.cells, limits.radius

        def in_units(moves: np.ndarray, zero: float = 0.0) -> Tensor:
            padded = np.zeros((len(moves), len(unit)))
            padded[:, : cells.shape[1]] = moves / unit[: cells.shape[1]]
            if zero:
                padded[padded == 0] = zero
            tensor = torch.as_tensor(padded, dtype=dtype, device=device)
            return tensor.expand(len(cells), -1)

        low, high = in_units(limits.low), in_units(limits.high)
        grid = radius = max_moves = None
        if (steps := adversary.budget * adversary.integer).any():
            steps = np.pad(steps, (0, len(unit) - len(steps)))
            grid = torch.as_tensor(steps, dtype=dtype, device=device)
        if adversary.counts_steps:
            budgets = whole_steps(budgets)
            max_moves = int(budgets.max(initial=0))
        if budget_share is not None or (budgets != adversary.budget).any():
            radius = in_units(budgets, zero=1.0)
        return cls(
            NORMS[adversary.threat.norm],
            low,
            high,
            grid,
            Switches.around(limits, low),
            radius,
            Related.around(limits, device) if adversary.relations else None,
            max_moves=max_moves,
            has_closed_form=adversary.has_closed_form,
            jumps=Jumps.around(limits, low),
        )

    @property
    def is_box(self) -> bool:
        """Whether the coordinates that slide are independent of all the others."""
        return isinstance(self.norm, LInf) and self.related is None

    def separate(self) -> Tensor:
        """Return the mask, (n_coordinates,), of slides that no relation involves."""
        slides = (self.high > self.low).any(dim=0)
        if self.related is None:
            return slides
        return slides.index_fill(0, self.related.sources.coordinates, False)

    def zeros(self) -> Tensor:
        return torch.zeros_like(self.low)

    def movable(self) -> Tensor:
        """Return the mask of the rows that can move at all."""
        movable = (self.high > self.low).any(dim=1)
        if self.jumps is not None:
            movable |= (self.jumps.high > self.jumps.low).any(dim=1)
        return movable if self.switches is None else movable | self.switches.movable()

    def take(self, rows: Tensor) -> "Region":
        return replace(
            self,
            low=self.low.index_select(0, rows),  # many times as fast as low[rows]
            high=self.high.index_select(0, rows),
            radius=None if self.radius is None else self.radius.index_select(0, rows),
            held=None if self.held is None else self.held.index_select(0, rows),
            switches=self.switches and self.switches.take(rows),
            related=self.related and self.related.take(rows),
            jumps=self.jumps and self.jumps.take(rows),
        )

    def for_training(self) -> "Region":
        """Let integers that compete for the budget move by fractions too.

        A few steps of PGD miss some of the best roundings, and a network learns to
        rely on that. This larger region trains a more robust one, and sooner.
        """
        return replace(self, grid=None) if self._ball.is_knapsack else self

    def holding(self, position: Tensor) -> "Region":
        """Fix the switches that a position asks for, and leave the rest to slide."""
        if self.switches is None:
            return self
        held = self.switches.choose(position)
        ball = self._ball_after(held)
        return replace(
            self,
            low=ball.low,
            high=ball.high,
            radius=ball.radius,
            switches=None,
            held=held,
            jumps=self.jumps and self.jumps.holding(held),
        )

    def size(self, position: Tensor) -> Tensor:
        """Return the share of the budget that a position spends, (n_rows,)."""
        size = self._ball.size(position * (self.high > self.low))
        if self.switches is not None and self.switches.prices is not None:
            spent = self.switches.spent(self.switches.choose(position))
            size = (size**self.norm.order + spent) ** (1 / self.norm.order)
        return size[:, 0]

    def sample(self, generator: torch.Generator) -> Tensor:
        """Draw a random position."""
        uniform = torch.rand(
            self.low.shape,
            generator=generator,
            dtype=self.low.dtype,
            device=generator.device,
        ).to(self.low.device)
        slides = torch.lerp(self.low, self.high, uniform)
        if (jumps := self.jumps) is not None:
            drawn = jumps.low.lerp(jumps.high, uniform[:, jumps.coordinates])
            uniform = jumps.put(uniform, drawn)
        return self.project(self._with_preferences(uniform, slides))

    def project(self, position: Tensor) -> Tensor:
        """Return the nearest position inside the ball, the box and the constraints."""
        return self._project(self._ball_at(position), position, position)

    def step(self, position: Tensor, gradient: Tensor, size: float | Tensor) -> Tensor:
        """Ascend by `size` budgets, and project."""
        gradient = self.pull_back(position, gradient)
        preferences = self._step_preferences(position, gradient, size)
        ball = self._ball_at(preferences)
        target = position + size * ball.direction(gradient, position)
        return self._project(ball, target, preferences, gradient)

    def snap(self, position: Tensor) -> Tensor:
        """Return the legal perturbation that a position stands for."""
        if self.switches is None and self.held is None:
            delta = self._ball.round(position)
        else:
            switched = self._switched(position)
            ball = self._ball_after(switched)
            slides = ball.project(position) if self._is_coupled else position
            mask = switched != 0 if self.switches is None else self.switches.mask
            delta = torch.where(mask, switched, ball.round(slides))
        return (
            delta if self.related is None else self.related.complete(delta, self.grid)
        )

    def pull_back(self, position: Tensor, gradient: Tensor) -> Tensor:
        """Pass the gradient of the derived columns on to the columns that they read."""
        if self.related is None:
            return gradient
        delta = position * (self.high > self.low) + self._switched(position)
        return self.related.pull_back(delta, gradient)

    def maximize(self, weights: Tensor) -> Tensor:
        """Return, per row, a legal perturbation with a large `weights` · δ.

        It has the largest if `has_closed_form`.
        """
        if self.related is None:
            return self._maximize_unrelated(weights)
        first = self._maximize_unrelated(self.pull_back(self.zeros(), weights))
        best = better(weights, self.snap(self.zeros()), self.snap(first))
        rows = self._undecided(first)
        if len(rows):
            part, weights = self.take(rows), weights[rows]
            held = part.holding(first[rows])
            position, multipliers = held._ascend_linear(weights)
            assert part.related is not None
            priced, _ = part.related.relax(weights, multipliers, planes=True)
            # Where many constraints meet, cutting one breaks another: step off them.
            inside = held._project(held._ball, position, position, margin=_INNER_MARGIN)
            found = (
                held.snap(position),
                held.snap(inside),
                part.snap(part._maximize_unrelated(priced)),
                part.snap(part._maximize_unrelated(held.pull_back(position, weights))),
            )
            best[rows] = reduce(partial(better, weights), found, best[rows])
        return best

    def upper_bound(self, weights: Tensor, *, tight: bool = True) -> Tensor:
        """Return, per row, a value that `weights` · δ exceeds for no legal δ.

        It is differentiable in `weights`, and attained if `has_closed_form`. Otherwise
        a `tight` bound also counts integers and constraints, at several times the cost.
        """
        if self.related is None:
            return self._bound_unrelated(weights, tight)
        bound = self._bound_related(weights, None, tight)
        if not (tight and len(self.related.matrix)):
            return bound
        fixed = weights.detach()
        first = self._maximize_unrelated(self.pull_back(self.zeros(), fixed))
        rows = (~self.related.is_legal(first)).nonzero().ravel()
        if not len(rows):
            return bound
        part = self.take(rows)
        _, multipliers = part.holding(first[rows])._ascend_linear(fixed[rows])
        dual = part._bound_related(weights[rows], multipliers, tight)
        return bound.index_copy(0, rows, bound[rows].minimum(dual))

    def hull(self) -> tuple[Tensor, Tensor]:
        """Return the ends of a box that holds every legal δ, in every coordinate."""
        ends = self.low, self.high
        if self.switches is not None:
            ends = self.switches.hull(*ends)
        elif self.held is not None:
            ends = self.low + self.held.clamp_max(0), self.high + self.held.clamp_min(0)
        if self.jumps is not None:
            ends = self.jumps.hull(*ends)
        return ends if self.related is None else self.related.hull(*ends)

    @property
    def _ball(self) -> Ball:
        return Ball(
            self.norm, self.low, self.high, self.grid, self.radius, self.max_moves
        )

    @property
    def _is_coupled(self) -> bool:
        """Whether the switches that are made limit the slides."""
        is_priced = self.switches is not None and self.switches.prices is not None
        return is_priced or self.jumps is not None

    def _ball_at(self, position: Tensor) -> Ball:
        """Return what the switches of a position leave for the numeric columns."""
        if self.switches is None or not self._is_coupled:
            return self._ball
        return self._ball_after(self.switches.choose(position))

    def _ball_after(self, switched: Tensor) -> Ball:
        ball = self._ball
        if self.switches is not None and self.switches.prices is not None:
            ball = ball.after_spending(self.switches.spent(switched))
        return ball if self.jumps is None else self.jumps.close(ball, switched)

    def _switched(self, position: Tensor, switches: Switches | None = None) -> Tensor:
        """Return the switches that a position asks for, among `switches` or all."""
        if (switches := switches or self.switches) is not None:
            delta = switches.choose(position)
        else:
            delta = self.zeros() if self.held is None else self.held
        return delta if self.jumps is None else self.jumps.complete(delta, position)

    def _with_preferences(self, preferences: Tensor, slides: Tensor) -> Tensor:
        if self.switches is not None:
            return torch.where(self.switches.mask, preferences, slides)
        if self.jumps is not None:
            return self.jumps.put(slides, self.jumps.project(preferences))
        return slides

    def _project(
        self,
        ball: Ball,
        target: Tensor,
        preferences: Tensor,
        gradient: Tensor | None = None,
        margin: float = 0.0,
    ) -> Tensor:
        """Project the slides of `target`, in the metric of a step along `gradient`."""
        if self.related is None:
            return self._with_preferences(preferences, ball.project(target))
        metric = ball.metric(torch.ones_like(target) if gradient is None else gradient)
        slides, _ = self.related.project(
            ball, target, metric, self._switched(preferences), margin=margin
        )
        return self._with_preferences(preferences, slides)

    def _preferring(self, weights: Tensor, jumps: Tensor | None = None) -> Tensor:
        """Return a position in which each level has what it adds to `weights` · δ."""
        if self.jumps is None:
            return weights
        # Under a shared budget, the plans weigh a blank against its column's slide.
        box = self._ball if isinstance(self.norm, LInf) else None
        return self.jumps.credit(weights, jumps, box)

    def _step_preferences(
        self, position: Tensor, gradient: Tensor, size: float | Tensor
    ) -> Tensor:
        """A long step takes the gradient's favourite levels, and a short one fewer."""
        pull, jumps = gradient, None
        if self.jumps is not None:
            jumps = self.jumps.step(position, gradient, size, self._switched(position))
            pull = self.jumps.put(self._preferring(gradient, jumps), 0 * jumps)
        if (switches := self.switches) is not None:
            pull = pull * switches.mask
            if switches.prices is not None:
                # A level must also beat what its cost would buy in other columns.
                left = (1 - switches.prices).clamp_min(0) ** (1 / self.norm.order)
                most = self._ball.upper_bound(gradient, tight=False)[:, None]
                pull = pull.scatter_add(1, switches.own_coordinates, most * (1 - left))
            pull = pull / pull.abs().amax(dim=1, keepdim=True).clamp_min(1e-30)
            if isinstance(size, Tensor):
                position = position.lerp(pull, (2 * size).to(position).clamp_max(1))
            else:
                position = position.lerp(pull, min(2 * size, 1))
        if self.jumps is None or jumps is None:
            return position
        return self.jumps.put(position, jumps)

    def _maximize_unrelated(self, weights: Tensor) -> Tensor:
        """Maximise as if there were no formulas and no constraints."""
        if (switches := self.switches) is None and self.held is None:
            return self._ball.maximize(weights)
        plans = [switches.within(plan) for plan in switches.plans] if switches else []
        position = self._preferring(weights)
        choices = [self._switched(position, plan) for plan in plans]
        choices = choices or [self._switched(position)]
        deltas = (made + self._ball_after(made).maximize(weights) for made in choices)
        return reduce(partial(better, weights), deltas)

    def _bound_unrelated(self, weights: Tensor, tight: bool) -> Tensor:
        """Bound `weights` · δ, (n_rows,), without formulas and constraints."""
        if (switches := self.switches) is None and self.held is None:
            return self._ball.upper_bound(weights, tight)
        position = self._preferring(weights.detach())
        if switches is None or switches.prices is None:
            made = self._switched(position)
            bound = self._ball_after(made).upper_bound(weights, tight)
            return bound + (weights * made).sum(dim=1)
        bounds, free = [], replace(switches, prices=None)
        for plan in switches.plans:
            spent = switches.prices[:, plan.paid].sum(dim=1, keepdim=True)
            made = self._switched(position, free.within(plan))
            ball = self._ball.after_spending(spent)
            if self.jumps is not None and plan.is_exact:  # another plan has the slide
                ball = self.jumps.close(ball, made)
            bound = ball.upper_bound(weights, tight) + (weights * made).sum(dim=1)
            bounds.append(bound.masked_fill(spent[:, 0] > 1 + 1e-6, -torch.inf))
        return torch.stack(bounds).amax(dim=0)

    def _bound_related(
        self, weights: Tensor, multipliers: Tensor | None, tight: bool
    ) -> Tensor:
        assert self.related is not None
        bounds = []
        for planes in (True, False) if len(self.related.places) else (True,):
            relaxed, shift = self.related.relax(weights, multipliers, planes)
            bounds.append(self._bound_unrelated(relaxed, tight) + shift)
        return reduce(torch.minimum, bounds)

    def _undecided(self, delta: Tensor) -> Tensor:
        """List the rows on which the relations may give another maximum than δ."""
        assert self.related is not None
        is_decided = self.related.is_legal(delta) & (len(self.related.places) == 0)
        return (~is_decided & self.movable()).nonzero().ravel()

    def _ascend_linear(self, weights: Tensor) -> tuple[Tensor, Tensor]:
        """Maximise `weights` · δ over the slides, by the proximal point method.

        Returns a position, and the Lagrange multipliers of the constraints there.
        """
        assert self.related is not None
        ball, position, multipliers = self._ball, self.zeros(), None
        switched = self._switched(position)
        for size in _PROXIMAL_STEP_SIZES:
            gradient = self.pull_back(position, weights)
            metric = size * ball.metric(gradient)
            position, multipliers = self.related.project(
                ball,
                position + metric * gradient,
                metric,
                switched,
                position,
                multipliers,
            )
        assert multipliers is not None
        return self._with_preferences(self._preferring(weights), position), multipliers
