"""Turn a goal into sums of trees to maximise, and keep each row's worst edit."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse
from scipy.special import logsumexp, softmax, xlogy

from ..._attacks import TreeAttack
from ..._memory import slices
from ..._solvers import ClassScore, Goal, Misclassify
from ..._solvers.trees import TOLERANCE, Choices, Cutoffs, list_all, solve
from ..._table import take_rows
from ..task import AttackTask, Chunk
from .front import Front
from .grid import Grid
from .prune import Pruner
from .reach import Reach
from .rule import Rule

_ITEMS_PER_BATCH = 2**17  # leaves and states; more would fall out of the cache
_MAX_LISTED = 1024
_N_LINEARIZATIONS = 3


class Findings(NamedTuple):
    """What a search learnt about each row."""

    delta: sparse.csr_array  # (n_rows, n_coordinates): the worst edits found
    is_wrong: np.ndarray  # the estimator misclassifies that edit
    is_safe: np.ndarray  # it misclassifies no edit
    is_worst: np.ndarray  # no edit serves the goal better
    bound: np.ndarray  # on the goal's value


class Search:
    """The search of one chunk for one goal.

    Attributes
    ----------
    delta : ndarray of shape (n_rows, n_coordinates)
        The best edits so far.
    """

    def __init__(
        self,
        task: AttackTask,
        front: Front,
        grid: Grid,
        rule: Rule,
        chunk: Chunk,
        goal: Goal,
        attack: TreeAttack,
    ) -> None:
        self._task, self._front, self._grid, self._rule = task, front, grid, rule
        self._chunk, self._attack, self._ensemble = chunk, attack, front.ensemble
        if isinstance(goal, ClassScore):
            goal = replace(
                goal, softmax=goal.softmax and front.ensemble.link == "softmax"
            )
        self._goal, self._labels = goal, goal.labels.numpy()
        self._rows = np.arange(len(chunk.rows))
        self._eye = np.eye(len(front.ensemble.base))
        features = front.features(take_rows(task.table.X, chunk.rows))
        self._reach = Reach(task, grid, chunk)
        self._pruner = Pruner(front.ensemble, grid, self._reach, features)

        self.delta = np.zeros(chunk.coordinates.shape)
        self._sums = np.zeros((len(self._rows), len(self._eye)))
        self._value = np.full(len(self._rows), -np.inf)
        self._is_wrong = np.zeros(len(self._rows), dtype=bool)
        self._is_trusted = ~self._is_wrong
        self.offer(self._rows, self.delta)

    def run(self) -> Findings:
        goal, is_safe = self._goal, np.zeros(len(self._rows), dtype=bool)
        if isinstance(goal, Misclassify):
            bound, is_safe = self._misclassify(goal)
            is_unsettled = ~is_safe & ~self._is_wrong
        else:
            bound = self._softmax_score(goal) if goal.softmax else self._score(goal)
            is_unsettled = goal.softmax & (bound > self._value + TOLERANCE)
        listed = self._try_every_state(np.flatnonzero(is_unsettled))
        bound[listed], is_safe[listed] = self._value[listed], True
        bound = np.where(self._is_trusted, np.maximum(bound, self._value), np.inf)
        is_safe &= self._is_trusted & ~self._is_wrong
        is_worst = bound <= self._value + TOLERANCE
        delta = sparse.csr_array(self.delta)
        return Findings(delta, self._is_wrong, is_safe, is_worst, bound)

    def offer(self, rows: np.ndarray, delta: np.ndarray) -> np.ndarray:
        """Keep the legal edits that do better, and return each edit's sums.

        `rows` rises, and may repeat. An illegal edit is first made legal.
        """
        task, numbers, share = (
            self._task,
            self._chunk.rows[rows],
            getattr(self._chunk, "budget_share", None),
        )
        share = None if share is None else share[rows]
        is_illegal = ~task.adversary.is_legal(numbers, delta, share)
        if is_illegal.any():
            region = self._chunk.region.take(torch.tensor(rows[is_illegal]))
            position = region.project(torch.tensor(delta[is_illegal]))
            delta[is_illegal] = region.snap(position).numpy()
        X = task.adversary.apply(numbers, delta)
        sums = self._front.sums(X)
        if not self._front.unproven:
            self._is_trusted[rows[self._front.differs(X, sums)]] = False
        classes = np.asarray(task.estimator.classes_)
        is_wrong = task.estimator.predict(X) != classes[self._labels[rows]]

        value = self._goal.take(torch.tensor(rows))(torch.tensor(self._logits(sums)))
        self._keep(rows, delta, sums, value.numpy(), is_wrong)
        return np.where(is_illegal[:, None], np.nan, sums)

    def _logits(self, sums: np.ndarray) -> np.ndarray:
        is_softmax = isinstance(self._goal, ClassScore) and self._goal.softmax
        return sums * self._ensemble.scale if is_softmax else sums

    def _keep(
        self,
        rows: np.ndarray,
        delta: np.ndarray,
        sums: np.ndarray,
        value: np.ndarray,
        is_wrong: np.ndarray,
    ) -> None:
        # In a tie, only the estimator knows which edit changes the class.
        is_wrong = is_wrong & isinstance(self._goal, Misclassify)
        order = np.lexsort((-value, ~is_wrong, rows))
        best = order[np.unique(rows[order], return_index=True)[1]]
        was_wrong, is_higher = self._is_wrong[rows[best]], value > self._value[rows]
        best = best[np.where(is_wrong[best] == was_wrong, is_higher[best], ~was_wrong)]
        at = rows[best]
        self.delta[at], self._sums[at] = delta[best], sums[best]
        self._value[at], self._is_wrong[at] = value[best], is_wrong[best]

    def _misclassify(self, goal: Misclassify) -> tuple[np.ndarray, np.ndarray]:
        """Raise each rival's lead in turn, nearest first. Return bounds and proofs."""
        labels, is_binary = self._labels, len(self._eye) == 2
        order = np.where(self._eye[labels], np.inf, -self._sums).argsort(axis=1)[:, :-1]
        bound, is_safe = np.full(len(labels), -np.inf), np.ones(len(labels), dtype=bool)
        for rivals in order.T if goal.rival is None else [goal.rival.numpy()]:
            if not is_binary:
                bound[self._is_wrong] = np.inf
            rows = np.flatnonzero(bound < np.inf)
            safe, broken = self._rule.limits(rivals[rows])
            ceiling = np.where(is_binary, np.inf, broken)
            floor = np.minimum(self._value[rows], safe - 2 * TOLERANCE)
            weights = self._eye[rivals[rows]] - self._eye[labels[rows]]
            found, is_exact, _ = self._maximize(
                rows, weights, Cutoffs(safe, broken, floor, ceiling)
            )
            bound[rows] = np.maximum(bound[rows], found)
            is_safe[rows] &= (found < safe) | is_exact
        return bound, is_safe

    def _score(self, goal: ClassScore) -> np.ndarray:
        signs = np.where(self._labels == goal.index, -1, 1)
        return self._maximize(self._rows, np.outer(signs, self._eye[goal.index]))[0]

    def _softmax_score(self, goal: ClassScore) -> np.ndarray:
        """Move the log odds, s[k] - logsumexp(the others), by way of their tangents."""
        axis, scale = self._eye[goal.index], self._ensemble.scale
        own, other = (np.flatnonzero((self._labels == goal.index) == b) for b in (1, 0))
        bound = np.full(len(self._rows), np.inf)

        def shares(sums: np.ndarray) -> np.ndarray:
            return softmax(np.where(axis, -np.inf, scale * sums), axis=1)

        leads = [
            self._maximize(own, np.tile(scale * (rival - axis), (len(own), 1)))[0]
            for rival in self._eye[axis == 0]
        ]
        bound[own] = logsumexp(leads, axis=0)
        self._maximize(own, scale * (shares(self._sums[own]) - axis))

        # Any shares q give a bound, as logsumexp(s) >= q · s + the entropy of q.
        q = shares(self._sums[other])
        for count in range(2, 2 + _N_LINEARIZATIONS):
            found, _, sums = self._maximize(other, scale * (axis - q))
            bound[other] = np.minimum(bound[other], found + xlogy(q, q).sum(axis=1))
            q += (shares(np.nan_to_num(sums)) - q) / count
            is_open = bound[other] > self._value[other] + TOLERANCE
            other, q = other[is_open], q[is_open]
        return bound

    def _maximize(
        self, rows: np.ndarray, weights: np.ndarray, cutoffs: Cutoffs | None = None
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Offer the edits that maximise `weights` · sums, of shape (len(rows), K).

        Return a bound, whether the edit attains it free of rounding, and its sums.
        """
        if not len(rows):
            return np.zeros(0), np.zeros(0, dtype=bool), weights
        endless = np.full(len(rows), np.inf)
        cutoffs = cutoffs or Cutoffs(endless, endless, -endless, endless)
        results, part = [], slice(0, 8)
        while len(batch := rows[part]):
            program, is_exact = self._pruner.program(batch, weights[part])
            solution = solve(program, cutoffs.take(part), self._attack)
            delta = self._delta(batch, program.choices, solution.chosen, solution.moves)
            is_exact &= solution.is_maximal
            results.append((delta, solution.value, solution.bound, is_exact))
            n_items = len(program.values) + len(program.choices.name)
            n_items += len(batch) * len(self._ensemble.nodes.roots)
            size = np.clip(_ITEMS_PER_BATCH * len(batch) // n_items, 1, 8 * len(batch))
            part = slice(part.stop, part.stop + size)
        delta, value, bound, is_exact = map(np.concatenate, zip(*results, strict=True))
        sums = self.offer(rows, delta)
        # The safety net: the user's own steps must lead to the leaves that were meant.
        error = np.abs((weights * sums).sum(axis=1) - value)
        self._is_trusted[rows[error > TOLERANCE]] = False
        return bound, is_exact & (error <= TOLERANCE), sums

    def _delta(
        self, rows: np.ndarray, choices: Choices, chosen: np.ndarray, moves: np.ndarray
    ) -> np.ndarray:
        states = self._reach.own[rows]
        at = choices.problem, self._grid.states.owner[choices.name[chosen]]
        by_variable = np.full(states.shape, np.nan)
        states[at], by_variable[at] = choices.name[chosen], moves
        return self._reach.delta(rows, states, by_variable)

    def _try_every_state(self, rows: np.ndarray) -> np.ndarray:
        """Ask the estimator about all that a row can reach, where that is little.

        It settles ties and softmax scores. Return the rows for which it was done.
        """
        reach, done = self._reach, [rows[:0]]
        width = max(_MAX_LISTED * self.delta.shape[1], len(self._grid.ends))
        for part in slices(len(rows), width):
            problems, names = list_all(reach.choices(rows[part]), _MAX_LISTED)
            if not len(at := rows[part][problems]):
                continue
            states, (line, rank) = reach.own[at], np.nonzero(names >= 0)
            states[line, self._grid.states.owner[names[line, rank]]] = names[line, rank]
            sums = self.offer(
                at, reach.delta(at, states, np.full(states.shape, np.nan))
            )
            done.append(np.setdiff1d(at, at[np.isnan(sums[:, 0])]))
        return np.concatenate(done)
