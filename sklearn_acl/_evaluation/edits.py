"""The cheapest evading edit of each row so far, and ways to make it smaller."""

from collections.abc import Callable

import numpy as np
from scipy.special import logit

from .._memory import slices
from .._models import AttackTask
from .._models.decision import threshold_logit
from .._models.scores import Scores
from .._table import take_rows
from .._threat import whole_steps
from .._translate.threshold import Threshold

# From rows and a size for each, in ε's units, to perturbations of at most that size.
Proposal = Callable[[np.ndarray, np.ndarray], np.ndarray]

_MAX_ROUNDS = 60
_MAX_MOVES = 64  # a row's moves are undone singly or, beyond this many, in groups
_CELLS_PER_CALL = 2**19
_ROUNDING_ULPS = 64


class Judge:
    """Asks the estimator whether edited rows evade it, and by what margin."""

    def __init__(self, estimator: object) -> None:
        self._scores = Scores(estimator, prefer_margins=True)
        self._threshold, self._offset = Threshold.of(estimator), 0.0
        if self._threshold is not None:
            offset = threshold_logit(self._threshold, "softmax", np.dtype(np.float64))
            self._offset = offset if np.isfinite(offset) else 0.0

    def __call__(
        self, task: AttackTask, rows: np.ndarray, delta: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return where `predict` errs, and the best rival's lead, each (n_rows,)."""
        X, labels = task.adversary.apply(rows, delta), task.labels[rows]
        classes = np.asarray(task.estimator.classes_)
        is_wrong = task.estimator.predict(take_rows(X)) != classes[labels]
        logits, is_own = self._logits(X), labels[:, None] == np.arange(len(classes))
        return is_wrong, np.where(is_own, -np.inf, logits).max(axis=1) - logits[is_own]

    def precision(self, task: AttackTask) -> float:
        """Return the margin within which another batch of rows may round otherwise."""
        if not self._scores.exist:
            return 0.0
        scores = self._scores.by_class(take_rows(task.table.X, slice(1)))
        X_dtypes = np.atleast_1d(
            getattr(task.table.X, "dtypes", task.table.cells.dtype)
        )
        is_narrow = any("float32" in str(d).lower() for d in (scores.dtype, *X_dtypes))
        return _ROUNDING_ULPS * float(np.finfo("f4" if is_narrow else "f8").eps)

    def _logits(self, X: object) -> np.ndarray:
        if self._threshold is None or not self._threshold.on_probability:
            logits = self._scores.as_logits(X)
        else:
            proba = self._scores.estimator.predict_proba(X)[:, 1].astype(np.float64)
            logits = np.column_stack([0 * proba, logit(proba.clip(1e-300, 1 - 1e-16))])
        logits[:, 1] -= self._offset
        return logits


class Edits:
    """Holds an edit for each of a task's rows, and replaces it only by a better one.

    Every edit that it holds is legal, and the estimator has misclassified it.

    Attributes
    ----------
    delta : ndarray of shape (n_rows, n_coordinates)
        Zero where there is no edit.
    cost : ndarray of shape (n_rows,)
        The edit's size in ε's units; infinite where there is none.
    margin, clean_margin : ndarray of shape (n_rows,)
        The best rival's lead, with the edit and without.
    """

    def __init__(self, task: AttackTask, judge: Judge) -> None:
        self._task, self._adversary, self._judge = task, task.adversary, judge
        self._precision = judge.precision(task)
        rows = np.arange(task.table.n_rows)
        self.delta = np.zeros((len(rows), len(task.adversary.unit)))
        is_wrong, self.clean_margin = judge(task, rows, self.delta)
        self.margin = self.clean_margin.copy()
        self.cost = np.where(is_wrong, 0, np.inf)

    def offer(self, rows: np.ndarray, delta: np.ndarray) -> np.ndarray:
        """Keep those of an attack's results that evade, and return their mask."""
        evades, margin = self._judge(self._task, rows, delta)
        self._keep(rows[evades], delta[evades], margin[evades])
        return evades

    def minimize(self, rows: np.ndarray, propose: Proposal, tolerance: float) -> None:
        """Find the size at which a family of edits starts to evade.

        It is Dekker's method on the margin: secant steps, which are exact where the
        margin is linear, and bisection where they leave the bracket or stall.
        """
        low, high = np.zeros(len(rows)), self.cost[rows]
        before = np.stack([low, self.clean_margin[rows]])  # a size, and its margin
        latest = np.stack([high, self.margin[rows]])
        widths = [np.full(len(rows), np.inf)] * 3
        for _ in range(_MAX_ROUNDS):
            at = np.flatnonzero(high - low > tolerance * high)
            if not len(at):
                break
            guess = _secant(before[:, at], latest[:, at], 2 * self._precision)
            width, step = (high - low)[at], tolerance * high[at] / 3
            is_usable = (low[at] - step <= guess) & (guess <= high[at] + step)
            is_usable &= width < widths[-3][at] / 2
            widths.append(high - low)
            # Aim just past the root, and then just short of it.
            size = np.where(
                is_usable, guess + tolerance * guess / 3, low[at] + width / 2
            )
            size = np.minimum(np.maximum(size, low[at] + step), high[at] - 2 * step)
            delta = propose(rows[at], size)
            evades, margin = self._try(rows[at], delta)
            self._keep(rows[at[evades]], delta[evades], margin[evades])
            high[at] = np.where(evades, np.minimum(size, self.cost[rows[at]]), high[at])
            low[at] = np.where(evades, low[at], size)
            before[:, at], latest[:, at] = latest[:, at], (size, margin)

    def shrink(self, rows: np.ndarray, tolerance: float) -> None:
        """Shorten the numeric moves of each edit for as long as it evades."""
        adversary, n_columns = self._adversary, self._task.table.n_columns
        start, start_cost = self.delta.copy(), self.cost.copy()
        slides, unit = adversary.budget > 0, adversary.unit[:n_columns]

        def shortened(rows: np.ndarray, size: np.ndarray) -> np.ndarray:
            delta = start[rows]
            moves = delta[:, :n_columns] * unit
            if adversary.threat.norm == np.inf:
                cells = self._task.table.rows(rows)
                reach = adversary.budgets(cells, size / adversary.epsilon)
                lengths = np.minimum(np.abs(moves), reach)
            else:
                lengths = np.abs(moves) * (size / start_cost[rows])[:, None]
            lengths[:, adversary.integer] = whole_steps(lengths[:, adversary.integer])
            np.copyto(
                delta[:, :n_columns], np.sign(moves) * lengths / unit, where=slides
            )
            return delta

        self.minimize(rows, shortened, tolerance)

    def undo_needless_moves(self, rows: np.ndarray) -> None:
        """Undo moves until an edit needs each one that it has left."""
        while len(rows):
            moves = self._number_moves(rows)
            counts = moves.max(axis=1) + 1
            # A lone move is needed, since the clean row is classified correctly.
            at, move = np.nonzero(
                np.arange(_MAX_MOVES) < (counts * (counts > 1))[:, None]
            )
            evades, margin = self._try_without(rows, moves, at, move, move)
            # Rank the moves that can go, least missed first, and undo the longest run.
            left = np.full((len(rows), _MAX_MOVES), -np.inf)
            left[at[evades], move[evades]] = margin[evades]
            ranks = np.argsort(np.argsort(-left, axis=1, kind="stable"), axis=1)
            moves = np.take_along_axis(ranks, moves.clip(min=0), axis=1)
            at, last = np.nonzero(np.sort(left, axis=1)[:, ::-1] > -np.inf)
            evades, margin = self._try_without(rows, moves, at, 0 * last, last)
            at, last, margin = at[evades], last[evades], margin[evades]
            longest = np.diff(at, append=len(rows)) > 0
            at, last, rows = at[longest], last[longest], rows[at[longest]]
            delta = self.delta[rows] * (moves[at] > last[:, None])
            self._keep(rows, delta, margin[longest])

    def column_shares(self) -> np.ndarray:
        """Return each column's share of each edit, (n_rows, n_columns)."""
        adversary = self._adversary
        sizes = adversary.sizes(np.arange(len(self.delta)), self.delta)
        is_entered = (
            self.delta[:, : sizes.shape[1]] > 0
        ) & adversary.categories.columns
        for column, (_, block) in adversary.categories.appended.items():
            is_entered[:, column] = self.delta[:, block].any(axis=1)
        # A free switch has no size, so it counts as much as the edit's largest move.
        largest = sizes.max(axis=1, keepdims=True)
        sizes = np.where(is_entered & (sizes == 0), largest + (largest == 0), sizes)
        totals = sizes.sum(axis=1, keepdims=True)
        return sizes / np.where(totals > 0, totals, 1)

    def _number_moves(self, rows: np.ndarray) -> np.ndarray:
        """Number each row's moves from 0, by coordinate; -1 where nothing moves."""
        changed = self.delta[rows] != 0
        starts, first = changed.copy(), np.arange(changed.shape[1])
        for block in self._adversary.categories.blocks:  # a switch is one move
            starts[:, block], first[block] = False, block[0]
            starts[:, block[0]] = changed[:, block].any(axis=1)
        counts = starts.sum(axis=1, keepdims=True).clip(min=_MAX_MOVES)
        numbers = (starts.cumsum(axis=1) - 1) * _MAX_MOVES // counts
        return np.where(changed, numbers[:, first], -1)

    def _try_without(
        self,
        rows: np.ndarray,
        moves: np.ndarray,
        at: np.ndarray,
        first: np.ndarray,
        last: np.ndarray,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Try the edit of each of `rows[at]` without its moves `first` to `last`."""
        evades, margin = np.zeros(len(at), dtype=bool), np.zeros(len(at))
        for part in slices(len(at), moves.shape[1], _CELLS_PER_CALL):
            numbers, own = moves[at[part]], rows[at[part]]
            kept = (numbers < first[part, None]) | (numbers > last[part, None])
            evades[part], margin[part] = self._try(own, self.delta[own] * kept)
        return evades, margin

    def _try(
        self, rows: np.ndarray, delta: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Judge parts of legal edits. Only a formula or a constraint forbids one."""
        evades, margin = np.zeros(len(rows), dtype=bool), np.full(len(rows), np.nan)
        legal = np.ones(len(rows), dtype=bool)
        if self._adversary.relations:
            legal = self._adversary.is_legal(rows, delta)
        if legal.any():
            evades[legal], margin[legal] = self._judge(
                self._task, rows[legal], delta[legal]
            )
        # An edit that evades by a rounding error may not do so when it is tried again.
        needed = np.minimum(self._precision, np.abs(self.margin[rows]))
        return evades & (np.abs(margin) >= needed), margin

    def _keep(self, rows: np.ndarray, delta: np.ndarray, margin: np.ndarray) -> None:
        if not len(rows):
            return
        cost = self._adversary.cost(rows, delta).clip(max=self._adversary.epsilon)
        better = cost <= self.cost[rows]
        rows, derived = rows[better], np.flatnonzero(self._adversary.relations.derived)
        self.delta[rows], self.cost[rows] = delta[better], cost[better]
        self.margin[rows] = margin[better]
        self.delta[np.ix_(rows, derived)] = 0  # they follow, and are no moves


def _secant(one: np.ndarray, other: np.ndarray, level: float) -> np.ndarray:
    """Return the x at which the line through two (x, y) reaches a level, or NaN."""
    rise = other[1] - one[1]
    run = (other[0] - one[0]) / np.where(rise != 0, rise, np.nan)
    return other[0] + (level - other[1]) * run
