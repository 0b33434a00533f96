"""Turn a goal into sums of trees to maximise, for one chunk of rows."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import logsumexp, softmax, xlogy

from ..._attacks import TreeAttack
from ..._data.containers import take_rows
from ..._memory import slices
from ..._search import ClassScore, Goal, Misclassify
from ..task import AttackTask, Chunk
from .decision_rule import DecisionRule
from .front import Front
from .grid import Grid
from .prune import Pruner
from .reach import Reach
from .solver import TOLERANCE, Cutoffs, list_all, solve
from .worst import WorstEdits

_ITEMS_PER_BATCH = 2**17  # leaves and states; more would fall out of the cache
_MAX_LISTED = 1024
_N_TANGENTS = 3


class Findings(NamedTuple):
    """What a search learnt about each row."""

    delta: sparse.csr_array  # (n_rows, n_coordinates): the worst edits found
    is_wrong: np.ndarray  # the estimator misclassifies that edit
    is_safe: np.ndarray  # it misclassifies no edit
    is_worst: np.ndarray  # no edit serves the goal better
    bound: np.ndarray  # on the goal's value


class _Maximum(NamedTuple):
    bound: np.ndarray  # (n_rows,)
    is_exact: np.ndarray  # (n_rows,): the edit attains it, and no rounding takes part
    sums: np.ndarray  # (n_rows, n_classes): at that edit


class Search:
    """The search of one chunk for one goal."""

    def __init__(
        self,
        task: AttackTask,
        front: Front,
        grid: Grid,
        rule: DecisionRule,
        chunk: Chunk,
        goal: Goal,
        attack: TreeAttack,
    ) -> None:
        self._ensemble, self._rule, self._attack = front.ensemble, rule, attack
        if isinstance(goal, ClassScore) and front.ensemble.link != "softmax":
            goal = replace(goal, softmax=False)
        self._goal, self._labels = goal, goal.labels.numpy()
        self._eye = np.eye(len(front.ensemble.base))
        features = front.features(take_rows(task.table.X, chunk.rows))
        self._reach, self._n_states = Reach(task, grid, chunk), len(grid.ends)
        self._pruner = Pruner(front.ensemble, grid, self._reach, features)
        self._worst = WorstEdits(task, front, chunk, goal)

    def run(self) -> Findings:
        goal, worst = self._goal, self._worst
        is_safe = np.zeros(len(self._labels), dtype=bool)
        if isinstance(goal, Misclassify):
            bound, is_safe = self._misclassify(goal)
        else:
            bound = self._softmax_score(goal) if goal.softmax else self._score(goal)
        bound = np.where(worst.is_trusted, np.maximum(bound, worst.value), np.inf)
        return Findings(
            sparse.csr_array(worst.delta),
            worst.is_wrong,
            is_safe & worst.is_trusted & ~worst.is_wrong,
            bound <= worst.value + TOLERANCE,
            bound,
        )

    def _misclassify(self, goal: Misclassify) -> tuple[np.ndarray, np.ndarray]:
        """Raise each rival's lead in turn, nearest first. Return bounds and proofs."""
        labels, worst, is_binary = self._labels, self._worst, len(self._eye) == 2
        order = np.where(self._eye[labels], np.inf, -worst.sums).argsort(axis=1)
        bound, is_safe = np.full(len(labels), -np.inf), np.ones(len(labels), dtype=bool)
        for rivals in order.T[:-1] if goal.rival is None else [goal.rival.numpy()]:
            if not is_binary:  # with two classes, AUC wants every row's worst score
                bound[worst.is_wrong] = np.inf
            rows = np.flatnonzero(bound < np.inf)
            safe, broken = self._rule.limits(rivals[rows])
            floor = np.minimum(worst.value[rows], safe - 2 * TOLERANCE)
            cutoffs = Cutoffs(safe, broken, floor, np.where(is_binary, np.inf, broken))
            weights = self._eye[rivals[rows]] - self._eye[labels[rows]]
            found = self._maximize(rows, weights, self._attack, cutoffs)
            bound[rows] = np.maximum(bound[rows], found.bound)
            is_safe[rows] &= (found.bound < safe) | found.is_exact
        listed = self._try_all(np.flatnonzero(~is_safe & ~worst.is_wrong))
        bound[listed], is_safe[listed] = worst.value[listed], True
        return bound, is_safe

    def _score(self, goal: ClassScore) -> np.ndarray:
        signs = np.where(self._labels == goal.index, -1, 1)
        weights = np.outer(signs, self._eye[goal.index])
        return self._maximize(np.arange(len(signs)), weights, self._attack).bound

    def _softmax_score(self, goal: ClassScore) -> np.ndarray:
        """Move the log odds, s[k] - logsumexp(the others), by way of their tangents."""
        axis, scale, worst = self._eye[goal.index], self._ensemble.scale, self._worst
        rows = np.arange(len(self._labels))
        rows = np.setdiff1d(rows, self._try_all(rows))
        own, other = (rows[(self._labels[rows] == goal.index) == b] for b in (1, 0))
        bound = np.full(len(self._labels), -np.inf)
        attack = replace(self._attack, max_nodes=0)  # a tangent's maximum is no answer

        def maximize(rows: np.ndarray, weights: np.ndarray) -> _Maximum:
            weights = np.broadcast_to(scale * weights, (len(rows), len(axis)))
            return self._maximize(rows, weights, attack)

        def shares(sums: np.ndarray) -> np.ndarray:
            return softmax(np.where(axis, -np.inf, scale * np.nan_to_num(sums)), axis=1)

        leads = [maximize(own, rival - axis).bound for rival in self._eye[axis == 0]]
        bound[own], bound[other] = logsumexp(leads, axis=0), np.inf
        maximize(own, shares(worst.sums[own]) - axis)

        # Any shares q give a bound, as logsumexp(s) >= q · s + the entropy of q.
        q = shares(worst.sums[other])
        for count in range(2, 2 + _N_TANGENTS):
            found = maximize(other, axis - q)
            bound[other] = bound[other].clip(max=found.bound + xlogy(q, q).sum(axis=1))
            q += (shares(found.sums) - q) / count
            is_open = bound[other] > worst.value[other] + TOLERANCE
            other, q = other[is_open], q[is_open]
        return bound

    def _maximize(
        self,
        rows: np.ndarray,
        weights: np.ndarray,
        attack: TreeAttack,
        cutoffs: Cutoffs | None = None,
    ) -> _Maximum:
        """Offer the edits that maximise `weights`, (len(rows), n_classes), · sums."""
        if not len(rows):
            return _Maximum(np.zeros(0), np.zeros(0, dtype=bool), weights)
        nodes, endless = self._ensemble.nodes, np.full(len(rows), np.inf)
        cutoffs = cutoffs or Cutoffs(endless, endless, -endless, endless)
        results, part = [], slice(0, 1 + _ITEMS_PER_BATCH // len(nodes.feature))
        while len(batch := rows[part]):
            program, is_exact = self._pruner.program(batch, weights[part])
            solution = solve(program, cutoffs.take(part), attack)
            choices = program.choices
            delta = self._reach.delta(
                batch, choices.problem, choices.name[solution.chosen], solution.moves
            )
            is_exact &= solution.is_maximal
            results.append((delta, solution.value, solution.bound, is_exact))
            n_items = len(program.values) + len(choices.name)
            size = _ITEMS_PER_BATCH // (n_items // len(batch) + len(nodes.roots))
            part = slice(part.stop, part.stop + np.clip(size, 1, 8 * len(batch)))
        delta, value, bound, is_exact = map(np.concatenate, zip(*results, strict=True))
        sums = self._worst.offer(rows, delta)
        # Check that the user's own steps lead to the leaves that were meant.
        error = np.abs((weights * sums).sum(axis=1) - value)
        self._worst.is_trusted[rows[error > TOLERANCE]] = False
        return _Maximum(bound, is_exact & (error <= TOLERANCE), sums)

    def _try_all(self, rows: np.ndarray) -> np.ndarray:
        """Ask the estimator about all that a row can reach, where that is little.

        It settles ties and softmax scores. Return the rows for which it was done.
        """
        reach, done = self._reach, [rows[:0]]
        width = _MAX_LISTED * max(
            len(self._worst.delta.T), len(self._ensemble.nodes.roots)
        )
        for part in slices(len(rows), max(width, self._n_states)):
            problems, names = list_all(reach.choices(rows[part]), _MAX_LISTED)
            if len(at := rows[part][problems]):
                delta = reach.delta(
                    at, np.argwhere(names >= 0)[:, 0], names[names >= 0]
                )
                is_illegal = np.isnan(self._worst.offer(at, delta)[:, 0])
                done.append(np.setdiff1d(at, at[is_illegal]))
        return np.concatenate(done)
