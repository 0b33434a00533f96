"""Turn a goal into sums of trees to maximise, for one chunk of rows."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit, logsumexp, softmax, xlogy

from ..._attacks import TreeAttack
from ..._data.containers import take_rows
from ..._memory import slices
from ..._progress import Progress, out_of_time
from ..._search import ClassScore, Goal, Misclassify
from ..base import Model
from ..result import Result
from ..task import Chunk
from .front import Front
from .grid import Grid
from .prune import Pruner
from .reach import Reach
from .reading import Ensemble
from .reading.ensemble import STORED_ZERO
from .rounding import probability, rounded, tied_margins
from .solver import TOLERANCE, Cutoffs, list_all, solve
from .worst import WorstEdits

_ITEMS_PER_BATCH = 2**16  # leaves and states; more would fall out of the cache
_STATES_PER_BATCH = 2**21
_MAX_LISTED = 1024
_N_TANGENTS = 3


class _Maximum(NamedTuple):
    bound: np.ndarray  # (n_rows,)
    is_exact: np.ndarray  # (n_rows,): the edit attains it, and no rounding takes part
    sums: np.ndarray  # (n_rows, n_classes): at that edit


class Search:
    """The search of one chunk for one goal."""

    def __init__(
        self,
        model: Model,
        front: Front,
        grid: Grid,
        chunk: Chunk,
        goal: Goal,
        attack: TreeAttack,
    ) -> None:
        self._model, self._rows, self._attack = model, chunk.rows, attack
        self._ensemble, self._grid, task = front.ensemble, grid, model.task
        if isinstance(goal, ClassScore) and front.ensemble.link != "softmax":
            goal = replace(goal, softmax=False)
        self._goal, self._labels = goal, goal.labels.numpy()
        self._eye = np.eye(len(front.ensemble.base))
        features = front.features(take_rows(task.table.X, chunk.rows))
        attacked, share = task.attacked[chunk.rows], chunk.budget_share
        limits = task.adversary.limits(chunk.rows, attacked, share)
        self._reach = Reach(limits, grid, features)
        self._worst = WorstEdits(model, front, chunk, goal)
        # A level has one state, whether its zeros are stored or absent.
        of_levels = features[:, front.variable >= task.table.n_columns]
        self._worst.is_trusted &= (of_levels != STORED_ZERO).all(axis=1)

    def run(self, progress: Progress) -> Result:
        goal, worst, self._progress = self._goal, self._worst, progress
        self._n_uncounted = len(self._rows)
        if isinstance(goal, Misclassify):
            bound, is_safe = self._misclassify(goal)
            is_safe &= worst.is_trusted & ~worst.is_wrong
            found = Result(worst.delta, ~worst.is_wrong, certified=is_safe)
        else:
            bound = self._softmax_score(goal) if goal.softmax else self._score(goal)
            found = Result(worst.delta)
        progress.advance(self._n_uncounted)
        if isinstance(goal, Misclassify) and len(self._eye) > 2:
            return found
        bound = np.where(worst.is_trusted, np.maximum(bound, worst.value), np.inf)
        return found._replace(bounds=self._as_scores(bound)[:, None])

    def _as_scores(self, bound: np.ndarray) -> np.ndarray:
        """Turn a bound on a margin, a class's sum or its log odds into `for_auc`."""
        ensemble, goal, worst = self._ensemble, self._goal, self._worst
        is_margin = isinstance(goal, Misclassify)
        index = 1 if isinstance(goal, Misclassify) else goal.index
        signs = np.where(self._labels == index, -1, 1)
        scores = signs * (bound + ensemble.rounding)
        if self._model.scores.auc_reads_probability and is_margin:
            scores = probability(ensemble, scores, signs)
        elif self._model.scores.auc_reads_probability:
            link = expit if ensemble.link == "softmax" else ensemble.probabilities
            scores = rounded(ensemble, link(scores), signs)
        # Where the bound is attained, the estimator's own score keeps a tie a tie.
        attained = self._model.query(self._rows, worst.delta).scores[
            :, index - is_margin
        ]
        return np.where(bound <= worst.value + TOLERANCE, attained, scores)

    def _misclassify(self, goal: Misclassify) -> tuple[np.ndarray, np.ndarray]:
        """Raise each rival's lead in turn, nearest first. Return bounds and proofs."""
        labels, worst, is_binary = self._labels, self._worst, len(self._eye) == 2
        order = np.where(self._eye[labels], np.inf, -worst.sums).argsort(axis=1)
        bound, is_safe = np.full(len(labels), -np.inf), np.ones(len(labels), dtype=bool)
        low, high = tied_margins(self._ensemble, self._model.rule)
        for rivals in order.T[:-1] if goal.rival is None else [goal.rival.numpy()]:
            if not is_binary:  # with two classes, AUC wants every row's worst score
                bound[worst.is_wrong] = np.inf
            rows = np.flatnonzero(bound < np.inf)
            safe, broken = np.where(
                rivals[rows] == 0, [[-high], [-low]], [[low], [high]]
            )
            floor = np.minimum(worst.value[rows], safe - 2 * TOLERANCE)
            cutoffs = Cutoffs(safe, broken, floor, np.where(is_binary, np.inf, broken))
            weights = self._eye[rivals[rows]] - self._eye[labels[rows]]
            found = self._maximize(rows, weights, self._attack, cutoffs)
            bound[rows] = np.maximum(bound[rows], found.bound)
            is_safe[rows] &= (found.bound < safe) | found.is_exact
        rule, members = self._model.rule, self._ensemble.members
        if members and (rule.on_probability or not rule.has_threshold):
            is_safe = self._members_keep_class(members)
        listed = self._try_all(np.flatnonzero(~is_safe & ~worst.is_wrong))
        is_safe[listed] = True
        if not members:  # whose wrong edits need not have the largest margins
            bound[listed] = worst.value[listed]
        return bound, is_safe

    def _members_keep_class(self, members: Ensemble) -> np.ndarray:
        """Bound a mean of sigmoids by a line above each, over its member's range."""
        rows, rule = np.flatnonzero(~self._worst.is_wrong), self._model.rule
        is_second = self._labels[rows, None] == 1
        signs, eye = members.scale * (1 - 2 * is_second), np.eye(len(members.base))
        cutoff = rule.cutoff() if rule.has_threshold else 0.5
        needed = len(eye) * (np.where(is_second, 1 - cutoff, cutoff) - TOLERANCE)

        def most(weights: np.ndarray) -> np.ndarray:
            attack = replace(self._attack, max_nodes=0)
            return self._solve(members, rows, weights, attack)[2].clip(max=1e3)

        high = np.transpose([most(signs * one) for one in eye])
        low = np.transpose([-most(-signs * one) for one in eye])
        # To change the class, each must give what the others at their most do not.
        lacking = needed - expit(high).sum(axis=1, keepdims=True)
        low = logit((expit(high) + lacking).clip(0, 1)).clip(low, high)
        slopes = (expit(high) - expit(low)) / (high - low).clip(min=1e-9)
        tangent = 2 * np.arctanh(np.sqrt((1 - 4 * slopes).clip(0, 1 - 1e-15)))
        points = np.array([low, high, tangent.clip(low, high)])
        shifts = (expit(points) - slopes * points).max(axis=0).sum(axis=1)
        delta, _, bound, _ = self._solve(members, rows, signs * slopes, self._attack)
        if len(rows):
            self._worst.offer(rows, delta)
        is_safe = (lacking[:, 0] > 0) | (bound + shifts < needed[:, 0])
        return np.isin(np.arange(len(self._labels)), rows[is_safe])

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
        found = self._solve(self._ensemble, rows, weights, attack, cutoffs)
        delta, value, bound, is_exact = found
        sums = self._worst.offer(rows, delta)
        # Check that the user's own steps lead to the leaves that were meant.
        error = np.abs((weights * sums).sum(axis=1) - value)
        self._worst.is_trusted[rows[error > TOLERANCE]] = False
        return _Maximum(bound, is_exact & (error <= TOLERANCE), sums)

    def _solve(
        self,
        ensemble: Ensemble,
        rows: np.ndarray,
        weights: np.ndarray,
        attack: TreeAttack,
        cutoffs: Cutoffs | None = None,
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Return each row's best δ, its value, a bound, and whether that is exact."""
        nodes, reach, bound = ensemble.nodes, self._reach, np.full(len(rows), np.inf)
        cutoffs = cutoffs or Cutoffs(*np.outer([1, 1, -1, 1], bound))
        delta = np.zeros((len(rows), self._worst.delta.shape[1]))
        value, is_exact = np.full(len(rows), np.nan), np.zeros(len(rows), dtype=bool)
        most = 1 + _STATES_PER_BATCH // self._grid.runs.shape[1]
        part = slice(0, min(1 + _ITEMS_PER_BATCH // len(nodes.feature), most))
        while len(batch := rows[part]) and not out_of_time():
            choices = reach.choices(batch)
            pruner = Pruner(ensemble, self._grid, choices, reach.features[batch])
            program, is_exact[part] = pruner.program(weights[part])
            solution = solve(program, cutoffs.take(part), attack)
            states = program.choices.name[solution.chosen]
            delta[part] = reach.delta(batch, choices.problem, states, solution.moves)
            value[part], bound[part] = solution.value, solution.bound
            is_exact[part] &= solution.is_maximal
            self._progress.advance(count := min(len(batch), self._n_uncounted))
            self._n_uncounted -= count
            n_items = len(program.values) + len(program.choices.name)
            size = _ITEMS_PER_BATCH // (n_items // len(batch) + len(nodes.roots))
            part = slice(
                part.stop, part.stop + np.clip(size, 1, min(8 * len(batch), most))
            )
        return delta, value, bound, is_exact

    def _try_all(self, rows: np.ndarray) -> np.ndarray:
        """Ask the estimator about all that a row can reach, where that is little.

        It settles ties and softmax scores. Return the rows for which it was done.
        """
        reach, done = self._reach, [rows[:0]]
        width = _MAX_LISTED * max(
            len(self._worst.delta.T), len(self._ensemble.nodes.roots)
        )
        for part in slices(len(rows), max(width, len(self._grid.ends))):
            if out_of_time():
                break
            problems, names = list_all(reach.choices(rows[part]), _MAX_LISTED)
            if len(at := rows[part][problems]):
                delta = reach.delta(
                    at, np.argwhere(names >= 0)[:, 0], names[names >= 0]
                )
                is_illegal = np.isnan(self._worst.offer(at, delta)[:, 0])
                done.append(np.setdiff1d(at, at[is_illegal]))
        return np.concatenate(done)
