"""The runs that a gradient attack is made of."""

import math
import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import islice

import torch
from torch import Tensor

from ..._attacks import GradientAttack
from ..._progress import out_of_time
from ..._search.goals import Goal, Misclassify, check_scores
from ..._search.knapsack import knapsack_starts
from ..._search.local_network import LocalNetwork
from ..._search.network import Monotone, Normalize
from ..._search.norms import L1, LInf
from ..._search.pgd import Best, value_and_gradient
from ..._search.problem import LONG_STEP, SHORT_STEP, Problem
from ..._search.random_search import finish_by_queries
from ..._search.region import Region
from ..._search.secants import front_depth
from . import sparse_starts
from .switch_search import tries_all, try_switches

# Step sizes, in budgets, that keep a run near its start.
_POLISHING_STEP = 0.3
_FINE_STEP = 0.08
# Restarts go on while this share of the rows gains this much of a logit by them.
_MIN_SHARE_GAINING, _CLEAR_GAIN = 0.02, 0.15
_MAX_EXTRA_ROUNDS = 4
_CLEAR_LOSS = 1e-4  # a margin that the estimator's own rounding will not take back
_NEAR_BOUNDARY_SHARE = 0.08
_NEAR_BOUNDARY_RESTARTS = 5  # for each of n_restarts
_MAX_QUERIED_COLUMNS = 32  # among more, a few hundred queries find nothing
_MAX_SHARE_WITHOUT_GRADIENT = 0.2

# Under a shared budget, a stage tries this many rows first. It goes on to the rest if
# it raises these rows' scores by this share of what the attack has raised them so far.
_N_PILOT_ROWS, _MIN_GAIN = 32, 2e-4
FEW_ROWS = 128  # up to here, a second call costs more than leaving rows out saves
# A start is left out if it trails a row's best by more than this share of that rise.
_MAX_LAG = 0.4

# From a problem and its best δ so far, to better ones or to positions to start from.
Search = Callable[[Problem, Tensor], Best]
Starts = Callable[[Problem, Tensor], list[Tensor]]


def gradient_search(
    network: LocalNetwork,
    region: Region,
    goal: Goal,
    attack: GradientAttack,
    stop_early: bool = True,
) -> Tensor:
    """Return the legal δ, (n_rows, n_coordinates), that best serves the goal.

    With `stop_early`, no more is spent on a row once its goal is met.
    """
    search = _GradientSearch(Problem(network, region, goal), attack, stop_early)
    search.ascend_from_clean_rows()
    if not search.is_exact:
        if attack.n_restarts:
            search.restart()
        if attack.n_restarts and region.norm.order < math.inf:
            search.start_from_sparse_edits()
        search.try_switches()
        if attack.n_restarts and not region.is_box:
            search.exchange_moves()
        search.refine()
        if attack.n_restarts and _may_jump(network, region):
            search.query()
    return search.best.delta


class _AlongRidges(LInf):
    """Steps in proportion to the gradient. Its signs alone stall on a ReLU's ridge."""

    def direction(
        self, gradient: Tensor, delta: Tensor, low: Tensor, high: Tensor
    ) -> Tensor:
        return L1().direction(gradient, delta, low, high)


def _may_jump(network: LocalNetwork, region: Region) -> bool:
    """Whether the preprocessing is too rough for secants, and queries would help."""
    is_rough = any(
        isinstance(layer, Normalize)  # which turns sharply near the origin
        or (isinstance(layer, Monotone) and torch.as_tensor(layer.blur).any())
        for layer in network.layers[: front_depth(network)]
    )
    n_columns = (region.high > region.low).any(dim=0).sum()
    return network.calls_steps or (is_rough and bool(n_columns <= _MAX_QUERIED_COLUMNS))


def _run_from(
    starts: list[Tensor], problem: Problem, delta: Tensor, n_steps: int
) -> Best:
    """Run PGD from each start, without straying far, in the hope of beating `delta`."""
    best, floor = Best.none(delta), None
    if starts and len(problem) > 2 * _N_PILOT_ROWS and not problem.region.is_box:
        floor = problem.loss(delta).lerp(problem.loss(0 * delta), _MAX_LAG)
    for run, copies in problem.stacked(len(starts)):
        start, count = torch.cat(starts[run]), len(starts[run])
        is_tried = torch.ones_like(start[:, 0], dtype=torch.bool)
        if floor is not None:
            is_tried = copies.loss(copies.legal(start)) >= floor.repeat(count)
            is_tried &= ~start.isclose(delta.repeat(count, 1)).all(dim=1)
        if len(rows := is_tried.nonzero().ravel()):
            found = Best.none(start)
            part = copies.take(rows).slide(start[rows], n_steps, _POLISHING_STEP)
            found.offer(part.delta, part.value, rows)
            best.offer_stacked(found.delta, found.value)
    return best


class _GradientSearch:
    """Runs on one chunk, each on the rows that the earlier ones left open.

    Attributes
    ----------
    problem : Problem
        With the network's true gradient, which settles on a local maximum.
    smoothed : Problem
        With secants through the preprocessing, which lead off a plateau.
    """

    def __init__(
        self, problem: Problem, attack: GradientAttack, stop_early: bool
    ) -> None:
        network, region = problem.network, problem.region
        self.problem = replace(problem, network=network.within(*region.hull()))
        self.smoothed, self.attack = problem.with_secants(), attack
        self.clean_logits = check_scores(network(region.zeros()))
        self.best = Best(region.zeros(), problem.goal(self.clean_logits))
        self._open = region.movable()
        is_enough = problem.goal.needs_only_labels(self.clean_logits.shape[1])
        self._stops_early = stop_early and is_enough and bool(network.layers)
        self._generator = torch.Generator().manual_seed(int(attack.random_state))

    @property
    def is_exact(self) -> bool:
        """Whether closed forms, one per rival class, cover every case."""
        goal = self.problem.goal
        if isinstance(goal, Misclassify):
            goal = replace(goal, rival=goal.labels)  # any rival makes it linear
        return replace(self.problem, goal=goal).is_exact

    def ascend_from_clean_rows(self) -> None:
        """Run once for the goal itself, and once towards each near rival class."""
        zeros = self.problem.region.zeros()
        self._ascend(self.smoothed, zeros)
        n_targets = self.attack.n_targets if self.problem.network.layers else None
        targeted = self.problem.goal.targeted(self.clean_logits)
        for goal, rows in islice(targeted, n_targets):
            self._ascend(replace(self.smoothed, goal=goal), zeros, rows)

    def restart(self) -> None:
        """Start where secants through every layer point, and then at random.

        Those secants count the hidden units that are inactive on the clean row, and
        active only in some corner of the region, which a random start would never hit.
        """
        region, n_restarts = self.problem.region, self.attack.n_restarts
        chords = self.problem.with_secants(hidden=True)
        gradient = value_and_gradient(chords.loss, region.zeros())[1]
        self._warn_if_flat(gradient)
        before = self.best.value.clone()
        self._ascend(self.smoothed, region.maximize(gradient))
        for _ in range(n_restarts - 1):
            self._ascend(self.smoothed, region.sample(self._generator))
        if region.is_box:
            self._restart_while_improving(before)
        self._restart_near_boundary(_NEAR_BOUNDARY_RESTARTS * n_restarts)

    def start_from_sparse_edits(self) -> None:
        """Run from the best ways to spend a shared budget on a few columns."""
        n_kept = 1 + self.attack.n_restarts
        self._polish(partial(knapsack_starts, generator=self._generator))
        # No row goes without these, since no other row shows what one column can do.
        singles = self._from(lambda p, _: sparse_starts.single_edits(p, n_kept))
        self._improve(self.problem, singles)
        self._polish(lambda p, _: sparse_starts.pairs(p, n_kept))
        self._polish(lambda p, _: sparse_starts.greedy_sums(p))

    def try_switches(self) -> None:
        """Try each number of switches. Levels are added only while that gains."""
        if (switches := self.problem.region.switches) is None:
            return
        is_stuck = False
        for count in range(min(switches.limit, len(switches.coordinates)) + 1):
            is_greedy, before = not tries_all(switches, count), self.best.value.clone()
            if not (is_greedy and is_stuck):
                self._improve(self.smoothed, partial(try_switches, count=count))
            is_stuck = (
                is_greedy and count > 1 and bool((self.best.value <= before).all())
            )

    def exchange_moves(self) -> None:
        """Run from other rows' edits, and from the best edit with one move changed."""
        n_kept = self.attack.n_restarts
        self._polish(self._transferred(1 + n_kept))
        for rank in (1, 2):  # the longest move has had its turn, as a single edit
            self._polish(partial(sparse_starts.swaps, rank=rank, n_kept=n_kept))
        self._polish(sparse_starts.shifts)
        if self._stops_early:  # rows that were lost since have better edits to lend
            self._polish(self._transferred(1 + n_kept))
        # This beats rounding a step, where there are integers, costs or constraints.
        self._polish(
            lambda p, delta: [p.region.maximize(value_and_gradient(p.loss, delta)[1])]
        )

    def refine(self) -> None:
        """Go on from the best point, with steps that settle on a maximum."""
        slide = partial(Problem.slide, n_steps=self.attack.n_steps)
        region = self.problem.region
        if not region.is_box:
            for size in (SHORT_STEP, _FINE_STEP):
                self._where_it_pays(self.problem, partial(slide, first_size=size))
            return
        if region.grid is not None:
            self._improve(self.smoothed, partial(slide, first_size=SHORT_STEP))
        ridges = replace(self.smoothed, region=replace(region, norm=_AlongRidges()))
        self._improve(ridges, partial(slide, first_size=LONG_STEP))

    def query(self) -> None:
        """Finish without a gradient."""

        def search(problem: Problem, delta: Tensor) -> Best:
            found = finish_by_queries(problem, delta, self.attack)
            return Best(found, problem.loss(found))

        self._improve(self.problem, search)

    def _ascend(
        self, problem: Problem, start: Tensor, among: Tensor | bool = True
    ) -> None:
        if len(rows := self._rows(among)):
            found = problem.take(rows).solve(
                start[rows], self.attack.n_steps, LONG_STEP
            )
            if problem.goal is not self.problem.goal:
                found = Best(found.delta, self.problem.take(rows).loss(found.delta))
            self._offer(rows, found)

    def _transferred(self, n_kept: int) -> Starts:
        rows = self.problem.region.movable()
        donors, labels = self.best.delta[rows], self.problem.goal.labels[rows]
        return partial(
            sparse_starts.transferred, donors=donors, labels=labels, n_kept=n_kept
        )

    def _polish(self, starts: Starts) -> None:
        self._where_it_pays(self.problem, self._from(starts))

    def _from(self, starts: Starts) -> Search:
        return lambda problem, delta: _run_from(
            starts(problem, delta), problem, delta, self.attack.n_steps
        )

    def _where_it_pays(self, problem: Problem, search: Search) -> None:
        """Search a pilot sample, and then the rows that stand to gain, judging by it.

        Half of the pilot are the rows nearest to changing class, and half are spread.
        """
        rows, goal, before = self._rows(), problem.goal, self.best.value.clone()
        if len(rows) <= FEW_ROWS:
            return self._improve(problem, search)
        shortfall = (-before).where(self._open & (before <= 0), torch.inf)
        is_pilot = torch.zeros_like(self._open)
        is_pilot[rows[:: 2 * len(rows) // _N_PILOT_ROWS]] = True
        is_pilot[shortfall.topk(_N_PILOT_ROWS // 2, largest=False).indices] = True
        self._improve(problem, search, is_pilot)
        gains = (self.best.value - before)[is_pilot]
        rise = (before - goal(self.clean_logits))[rows].mean()
        pays = (not self._stops_early) & (gains.mean() > _MIN_GAIN * rise)
        self._improve(
            problem, search, ~is_pilot & (pays | (shortfall < 2 * gains.max()))
        )

    def _improve(
        self, problem: Problem, search: Search, among: Tensor | bool = True
    ) -> None:
        """Hand a search some open rows, and their best δ so far."""
        if len(rows := self._rows(among)):
            self._offer(rows, search(problem.take(rows), self.best.delta[rows]))

    def _rows(self, among: Tensor | bool = True) -> Tensor:
        """List the open rows in a mask; none once the time is up."""
        return (self._open & among & (not out_of_time())).nonzero().ravel()

    def _restart_while_improving(self, before: Tensor) -> None:
        """Where starts reach different maxima, try more, and other rows' edits too."""
        region, goal = self.problem.region, self.problem.goal
        for _ in range(_MAX_EXTRA_ROUNDS):
            gained = self.best.value - before > _CLEAR_GAIN
            if goal.needs_only_labels(self.clean_logits.shape[1]):
                gained &= self.best.value > 0
            if not gained[region.movable()].double().mean() > _MIN_SHARE_GAINING:
                return
            before = self.best.value.clone()
            for _ in range(self.attack.n_restarts):
                self._ascend(self.smoothed, region.sample(self._generator))
            self._improve(self.smoothed, self._from(self._transferred(2)))

    def _restart_near_boundary(self, n_starts: int) -> None:
        """Give the rows with the smallest margins many more starts, in one batch."""
        standing = self._rows(self.best.value <= 0)
        if not (isinstance(self.problem.goal, Misclassify) and len(standing)):
            return
        count = math.ceil(_NEAR_BOUNDARY_SHARE * len(standing))
        rows = standing[self.best.value[standing].topk(count).indices]
        copies = self.smoothed.take(rows.repeat(n_starts))
        start = copies.region.sample(self._generator)
        found = copies.solve(start, self.attack.n_steps, LONG_STEP)
        best = Best.none(self.best.delta[rows])
        best.offer_stacked(found.delta, found.value)
        self._offer(rows, best)

    def _warn_if_flat(self, secants: Tensor) -> None:
        """Warn where the score has no gradient, and yet may change in the region."""
        _, gradient = value_and_gradient(self.smoothed.loss, torch.zeros_like(secants))
        is_flat, is_constant = (
            g.abs().amax(dim=1) < 1e-30 for g in (gradient, secants)
        )
        share = (is_flat & ~is_constant)[self.problem.region.movable()].double().mean()
        if share > _MAX_SHARE_WITHOUT_GRADIENT:
            warnings.warn(
                f"The gradient vanishes on {share:.0%} of the attacked rows, so the "
                "model may look more robust than it is. Its units are saturated or "
                "dead: scale its inputs, and compare with attack=QueryAttack().",
                stacklevel=2,
            )

    def _offer(self, rows: Tensor, found: Best) -> None:
        self.best.offer(found.delta, found.value, rows)
        if self._stops_early:
            self._open &= self.best.value <= _CLEAR_LOSS
