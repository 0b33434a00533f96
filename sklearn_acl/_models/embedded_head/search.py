"""Attack a head that only answers queries, behind a front that has a gradient.

The gradient says how to take the embedding in any direction, and the head's answers,
which cost far less than the whole model's, say which direction is worth taking.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from itertools import islice
from typing import Protocol

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from torch import Tensor
from torch.nn.functional import normalize

from ..._attacks import GradientAttack
from ..._progress import out_of_time
from ..._search.goals import Goal, Misclassify, check_scores
from ..._search.local_network import LocalNetwork
from ..._search.network import Affine
from ..._search.pgd import Best, value_and_gradient
from ..._search.problem import LONG_STEP, Problem
from ..._search.random_search import finish_by_queries
from ..._search.region import Region
from ..._search.weights import times
from ..._warnings import caught_warnings
from ..network.gradient_search import gradient_search
from .score_table import ScoreTable

_N_PROBES = 4096  # to which a linear head is fitted
# The most noise on a probe, over the embeddings' typical size. A head is sensible near
# the rows, but only far probes meet the classes that these rows lack.
_NEAR_SPREAD, _FAR_SPREAD = 0.1, 2.0
_N_NEIGHBOURS = 8  # that estimate the head's slope around an embedding
_ROUNDS_PER_STEP = 3
_NEAR_BOUNDARY_SHARE = 0.2
_NEAR_BOUNDARY_RESTARTS = 4  # for each of n_restarts
_N_BISECTIONS = 30
_ABSENT_LOGIT = -1e3


class Head(Protocol):
    """Both methods take embeddings, (n_rows, n_components)."""

    def logits(self, embedded: Tensor) -> Tensor:
        """Return the head's scores, (n_rows, n_classes)."""

    def classes(self, embedded: Tensor) -> Tensor:
        """Return the position of each predicted class, (n_rows,)."""

    @property
    def cuts(self) -> np.ndarray:
        """Where its scores on one number are known to jump, in ascending order."""


def embedding_search(
    front: LocalNetwork, head: Head, region: Region, goal: Goal, attack: GradientAttack
) -> Tensor:
    """Return the legal δ, (n_rows, n_coordinates), that best serves the goal."""
    search = _EmbeddingSearch(Problem(front, region, goal), head, attack)
    if search.rows().numel():
        if search.clean.shape[1] == 1:
            search.scan_intervals()
        else:
            search.attack_linear_head(_NEAR_SPREAD)
            weight = search.attack_linear_head(_FAR_SPREAD)
            search.follow_estimated_gradient(weight)
            search.restart_near_boundary(weight)
        search.query()
    return search.best.delta


class _EmbeddingSearch:
    """The stages of one chunk's search. The problem's network ends in the embedding."""

    def __init__(self, problem: Problem, head: Head, attack: GradientAttack) -> None:
        self.problem, self.head, self.attack = problem, head, attack
        zeros = problem.region.zeros()
        self.clean = check_scores(problem.network(zeros))
        self.n_classes = head.logits(self.clean[:1]).shape[1]
        self.best = Best(zeros, problem.goal(self._logits(self.clean)))
        self._ceiling = torch.full_like(self.best.value, torch.inf)
        self._generator = torch.Generator().manual_seed(int(attack.random_state))

    def rows(self) -> Tensor:
        """List the rows on which there may be more to gain."""
        is_done = (self.best.value >= self._ceiling) | out_of_time()
        if self.problem.goal.needs_only_labels(self.n_classes):
            is_done |= self.best.value > 0
        return (self.problem.region.movable() & ~is_done).nonzero().ravel()

    def scan_intervals(self) -> None:
        """Find how far the one number can go each way, and the worst point between."""
        network, region = self.problem.network, self.problem.region
        sided = _followed_by(network, np.array([[0.0], [1.0]]), np.zeros(2))
        # A head may change its answer at the very end of the interval.
        thorough = (
            replace(self.attack, n_steps=3 * self.attack.n_steps)
            if region.is_box
            else self.attack
        )
        falls = torch.ones(len(self.problem), dtype=torch.int64)
        down, up = (
            gradient_search(sided, region, Misclassify(labels), thorough)
            for labels in (falls, 1 - falls)
        )
        for end in (down, up):
            self._offer(self.rows(), end[self.rows()])
        table = ScoreTable(
            self.problem.goal, self._logits, network(down), network(up), self.head.cuts
        )
        everywhere = torch.arange(len(self.problem))
        ceiling = table.worst(everywhere, network(down), network(up))[1]
        self._ceiling = ceiling.to(self._ceiling)
        # A switch makes the embedding jump, so each path holds one choice of levels.
        choices = [region.zeros()]
        if (switches := region.switches) is not None:
            draws = range(4 * self.attack.n_restarts)
            choices += [down, up, *(region.sample(self._generator) for _ in draws)]
        for levels in choices:
            if switches is not None:
                down, up = (levels.where(switches.mask, end) for end in (down, up))
            self._bisect(table, down, up)

    def attack_linear_head(self, spread: float) -> Tensor:
        """Attack a linear surrogate of the head, and return its weight."""
        weight, bias = self._fit_linear_head(spread)
        problem = replace(
            self.problem, network=_followed_by(self.problem.network, weight, bias)
        )
        if not len(rows := self.rows()):
            return torch.tensor(weight)
        problem = problem.take(rows)
        network, region, goal = problem.network, problem.region, problem.goal
        self._offer(
            rows, gradient_search(network, region, goal, self.attack, stop_early=False)
        )
        smoothed, zeros = problem.with_secants(), region.zeros()
        for aim, _ in islice(goal.targeted(network(zeros)), self.attack.n_targets):
            found = replace(smoothed, goal=aim).solve(
                zeros, self.attack.n_steps, LONG_STEP
            )
            self._offer(rows, found.delta)
        return torch.tensor(weight)

    def follow_estimated_gradient(self, weight: Tensor) -> None:
        """Step along the head's estimated gradient, or else the linear surrogate's."""
        smoothed = self.problem.with_secants()
        for turn in range(_ROUNDS_PER_STEP * self.attack.n_steps):
            if not len(rows := self.rows()):
                return
            problem = (smoothed if turn % 2 else self.problem).take(rows)
            position = self.best.delta[rows]
            embedded = problem.network(position)
            logits = embedded @ weight.T
            linear = value_and_gradient(problem.goal, logits)[1] @ weight
            aim = normalize(self._slope(rows, embedded)) + self._uniform(
                len(rows)
            ) * normalize(linear)
            aim = aim + self._uniform(len(rows)) * normalize(self._normal(*aim.shape))
            size = 0.02 ** self._uniform(len(rows))
            for _ in range(3):
                delta = problem.region.snap(position)
                gradient = value_and_gradient(_along(problem.network, aim), delta)[1]
                position = problem.region.step(position, gradient, size)
                self._offer(rows, problem.region.snap(position))

    def restart_near_boundary(self, weight: Tensor) -> None:
        """Search anew, several times over, on the rows with the smallest margins."""
        rows, n_copies = self.rows(), _NEAR_BOUNDARY_RESTARTS * self.attack.n_restarts
        rows = rows[self.best.value[rows] <= 0]
        if not (isinstance(self.problem.goal, Misclassify) and len(rows) and n_copies):
            return
        count = math.ceil(_NEAR_BOUNDARY_SHARE * len(rows))
        rows = rows[self.best.value[rows].topk(count).indices]
        copies = _EmbeddingSearch(
            self.problem.take(rows.repeat(n_copies)), self.head, self.attack
        )
        copies._offer(torch.arange(count), self.best.delta[rows])
        copies.follow_estimated_gradient(weight)
        copies.query()
        best = Best.none(self.best.delta[rows])
        best.offer_stacked(copies.best.delta, copies.best.value)
        self.best.offer(best.delta, best.value, rows)

    def query(self) -> None:
        """Finish by random search, which finds optima that no gradient leads to."""
        if len(rows := self.rows()):
            problem, delta = self.problem.take(rows), self.best.delta[rows]
            found = finish_by_queries(problem, delta, self.attack, self._logits)
            self._offer(rows, found)

    def _bisect(self, table: ScoreTable, down: Tensor, up: Tensor) -> None:
        """Reach the worst embedding on the line between two positions."""
        if not len(rows := self.rows()):
            return
        problem, down, up = self.problem.take(rows), down[rows], up[rows]

        def point(share: Tensor) -> Tensor:
            return problem.legal(down.lerp(up, share))

        below, above = down.new_zeros(len(rows), 1), down.new_ones(len(rows), 1)
        first, last = problem.network(point(below)), problem.network(point(above))
        target = table.worst(rows, first.minimum(last), first.maximum(last))[0]
        for _ in range(_N_BISECTIONS):
            middle = (below + above) / 2
            is_short = (problem.network(point(middle)) < target) == (first < last)
            below, above = middle.where(is_short, below), above.where(is_short, middle)
        for share in (below, above):
            self._offer(rows, point(share))

    def _fit_linear_head(self, spread: float) -> tuple[np.ndarray, np.ndarray]:
        """Fit a surrogate of the head on noisy copies of the rows' embeddings."""
        scale = float(self.clean.square().mean().sqrt()) or 1.0
        centres = self.clean[torch.arange(_N_PROBES) % len(self.clean)]
        noise = spread * scale * 0.05 ** self._uniform(_N_PROBES)
        probes = centres + noise * self._normal(*centres.shape)
        classes = self.head.classes(probes).numpy()
        weight = np.zeros((self.n_classes, probes.shape[1]))
        bias = np.full(self.n_classes, _ABSENT_LOGIT)
        met = np.unique(classes)
        bias[met] = 0
        if len(met) > 1:
            with caught_warnings():  # a fit that has not converged still guides
                fitted = LogisticRegression().fit(probes.numpy() / scale, classes)
            scored = met[-len(fitted.coef_) :]
            weight[scored], bias[scored] = fitted.coef_ / scale, fitted.intercept_
        return weight, bias

    def _slope(self, rows: Tensor, embedded: Tensor) -> Tensor:
        """Estimate which way the goal rises, within a part of the row's reach."""
        reach = (embedded - self.clean[rows]).norm(dim=1, keepdim=True)
        offsets = normalize(self._normal(_N_NEIGHBOURS // 2, *embedded.shape), dim=2)
        offsets = torch.cat([offsets, -offsets])
        nearby = embedded + offsets * reach * 0.05 ** self._uniform(len(rows))
        goal = self.problem.goal.take(rows.repeat(_N_NEIGHBOURS))
        values = goal(self.head.logits(nearby.flatten(0, 1))).view(_N_NEIGHBOURS, -1, 1)
        return ((values - values[0]) * offsets).sum(dim=0)

    def _logits(self, embedded: Tensor) -> Tensor:
        """Score embeddings, with the predicted class on top if only the class counts.

        Votes can tie, and an SVC's scores need not agree with its prediction.
        """
        logits = self.head.logits(embedded)
        if self.n_classes == 2 or not isinstance(self.problem.goal, Misclassify):
            return logits
        top = logits.amax(dim=1, keepdim=True) + 1e-6
        return logits.scatter(1, self.head.classes(embedded)[:, None], top)

    def _offer(self, rows: Tensor, delta: Tensor) -> None:
        if len(rows):
            logits = self._logits(self.problem.network.take(rows)(delta))
            self.best.offer(
                delta, check_scores(self.problem.goal.take(rows)(logits)), rows
            )

    def _uniform(self, n_rows: int) -> Tensor:
        return torch.rand(n_rows, 1, generator=self._generator, dtype=torch.float64)

    def _normal(self, *shape: int) -> Tensor:
        return torch.randn(shape, generator=self._generator, dtype=torch.float64)


def _followed_by(
    network: LocalNetwork, weight: np.ndarray, bias: np.ndarray
) -> LocalNetwork:
    """Put a linear head on a network. A linear one keeps its closed form."""
    head = Affine(weight, bias)
    if network.layers:
        return replace(network, layers=[*network.layers, head])
    return replace(
        network, base=head(network.base), weight=times(head.weight, network.weight)
    )


def _along(network: LocalNetwork, aim: Tensor) -> Callable[[Tensor], Tensor]:
    return lambda delta: (network(delta) * aim).sum(dim=1)
