"""The runs that a gradient attack is made of."""

import math
import warnings
from dataclasses import dataclass, replace
from itertools import combinations, islice

import torch
from torch import Tensor

from .._attacks import GradientAttack
from .goals import Goal, Misclassify
from .network import LocalNetwork
from .pgd import AdaptiveStepSize, Best, ascend, value_and_gradient
from .region import Region, Switches

_ACROSS_THE_BALL = 2.0
_SHORT_STEP = 0.5
_CLOSE_CALL_SHARE = 0.08
_CLOSE_CALL_RESTARTS = 5  # for each of n_restarts
_MAX_COMBINATIONS = 128
_MAX_SHARE_WITHOUT_GRADIENT = 0.2


def gradient_search(
    network: LocalNetwork, region: Region, goal: Goal, attack: GradientAttack
) -> Tensor:
    """Return the legal δ of each row that best serves the goal."""
    is_linear = not network.layers
    network = network.with_secants(*region.hull()) if network.layers else network
    search = Search(Problem(network, region, goal), attack.n_steps)
    if not is_linear:
        search.warn_if_flat()
    search.run(goal)
    n_targets = None if is_linear else attack.n_targets
    for targeted, rows in islice(goal.targeted(search.clean_logits), n_targets):
        search.run(targeted, among=rows)
    if not search.is_exact:
        generator = torch.Generator().manual_seed(int(attack.random_state))
        for _ in range(attack.n_restarts):
            search.run(goal, start=region.sample(generator))
        search.retry_close_calls(_CLOSE_CALL_RESTARTS * attack.n_restarts, generator)
        search.try_switches()
        search.refine()
    return search.best.delta


@dataclass(frozen=True)
class Problem:
    """Maximise `goal` of `network` over `region`, on top of a `held` perturbation."""

    network: LocalNetwork
    region: Region
    goal: Goal
    held: Tensor | None = None

    def loss(self, delta: Tensor) -> Tensor:
        return self.goal(
            self.network(delta if self.held is None else delta + self.held)
        )

    def take(self, rows: Tensor) -> "Problem":
        return Problem(
            self.network.take(rows), self.region.take(rows), self.goal.take(rows)
        )

    def is_linear(self) -> bool:
        n_classes = self.network.base.shape[1]
        return not self.network.layers and self.goal.is_linear(n_classes)

    def solve(self, start: Tensor, n_steps: int, first_size: float) -> Tensor:
        if self.is_linear():
            return self.region.maximize(value_and_gradient(self.loss, start)[1])
        best = Best(start, start.new_full((len(start),), -torch.inf))
        step_size = AdaptiveStepSize(best, first_size, n_steps)
        last = ascend(self.loss, self.region, start, n_steps, step_size)
        best.offer(last, self.loss(last))
        return best.delta


class Search:
    """Runs on one chunk, each on the rows that the earlier ones left open."""

    def __init__(self, problem: Problem, n_steps: int) -> None:
        self.problem, self.n_steps = problem, n_steps
        zeros = problem.region.zeros()
        self.clean_logits = problem.network(zeros)
        self.best = Best(zeros, problem.goal(self.clean_logits))
        self._open = problem.region.movable()

    @property
    def is_exact(self) -> bool:
        """Whether closed forms, one per rival class, have covered every case."""
        is_margin = isinstance(self.problem.goal, Misclassify)
        return self.problem.is_linear() or (
            is_margin and not self.problem.network.layers
        )

    def run(
        self, goal: Goal, start: Tensor | None = None, among: Tensor | None = None
    ) -> None:
        rows = (self._open if among is None else self._open & among).nonzero().ravel()
        if len(rows):
            problem = replace(self.problem, goal=goal).take(rows)
            start = problem.region.zeros() if start is None else start[rows]
            self._offer(rows, problem.solve(start, self.n_steps, _ACROSS_THE_BALL))

    def retry_close_calls(self, n_starts: int, generator: torch.Generator) -> None:
        """Give the rows that only just held many more starts, all in one batch."""
        standing = (self._open & (self.best.value <= 0)).nonzero().ravel()
        if not (
            isinstance(self.problem.goal, Misclassify) and len(standing) and n_starts
        ):
            return
        count = math.ceil(_CLOSE_CALL_SHARE * len(standing))
        rows = standing[self.best.value[standing].topk(count).indices]
        copies = self.problem.take(rows.repeat(n_starts))
        found = copies.solve(
            copies.region.sample(generator), self.n_steps, _ACROSS_THE_BALL
        )
        winners = copies.loss(found).view(n_starts, count).argmax(dim=0)
        self._offer(rows, found[winners * count + torch.arange(count).to(winners)])

    def try_switches(self) -> None:
        """Try the levels themselves, since a gradient misjudges so long a move.

        Where there are too many combinations, add each level to the best so far.
        """
        switches = self.problem.region.switches
        if switches is None:
            return
        levels = switches.open_levels()
        for count in range(min(switches.limit, len(switches.coordinates)) + 1):
            afresh = count < 2 or math.comb(len(levels), count) <= _MAX_COMBINATIONS
            for chosen in combinations(levels, count if afresh else 1):
                if len({group for group, _ in chosen}) == len(chosen):
                    self._try_levels(switches, chosen, afresh)

    def refine(self) -> None:
        """Go on from the best point with short steps."""
        rows = self._open.nonzero().ravel()
        self._slide(rows, self.best.delta[rows], self.n_steps, _SHORT_STEP)

    def warn_if_flat(self) -> None:
        region = self.problem.region
        gradient = value_and_gradient(self.problem.loss, region.zeros())[1]
        flat = (gradient.abs().amax(dim=1) < 1e-30)[self._open].double().mean()
        if flat > _MAX_SHARE_WITHOUT_GRADIENT:
            warnings.warn(
                f"The gradient vanishes on {flat:.0%} of the attacked rows, so the "
                "model may look more robust than it is. Its units are saturated or "
                "dead: scale its inputs, and compare with attack=QueryAttack().",
                stacklevel=2,
            )

    def _try_levels(
        self, switches: Switches, chosen: tuple[tuple[int, int], ...], afresh: bool
    ) -> None:
        groups, levels = torch.tensor(chosen, dtype=torch.int64).view(-1, 2).T
        possible = switches.allowed[:, groups, levels].all(dim=1)
        rows = (self._open & possible).nonzero().ravel()
        position = self.best.delta[rows].masked_fill(switches.mask & afresh, 0)
        coordinates = switches.coordinates[groups, levels].expand(len(rows), -1)
        self._slide(
            rows, switches.force_levels(position, coordinates), 2, _ACROSS_THE_BALL
        )

    def _slide(
        self, rows: Tensor, position: Tensor, n_steps: int, first_size: float
    ) -> None:
        """Hold the categories that a position asks for, and move the numbers."""
        if not len(rows):
            return
        problem = self.problem.take(rows)
        sliding = problem.region.without_switches()
        start = sliding.project(position)
        held = problem.region.snap(position) - sliding.snap(start)
        problem = replace(problem, region=sliding, held=held)
        self._offer(rows, held + problem.solve(start, n_steps, first_size))

    def _offer(self, rows: Tensor, delta: Tensor) -> None:
        goal = self.problem.goal
        value = goal.take(rows)(self.problem.network.take(rows)(delta))
        self.best.offer(delta, value, rows)
        if self.problem.network.layers:
            self._open &= ~goal.is_met(self.best.value, self.clean_logits.shape[1])
