"""The cheapest evading edit of each row so far, and ways to make it smaller."""

from collections.abc import Callable

import numpy as np

from .._memory import slices
from .._models.base import Model
from .._progress import out_of_time
from .._threat import whole_steps
from .oracle import Oracle, Predictions

# From rows and a size for each, in ε's units, to perturbations of about that size.
Proposal = Callable[[np.ndarray, np.ndarray], np.ndarray]

_MAX_ROUNDS = 60
_MAX_MOVES = 64  # a row's moves are undone singly or, beyond this many, in groups
_MAX_SHRUNK_MOVES = 4
_CELLS_PER_CALL = 2**19


class CheapestEdits:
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

    def __init__(self, model: Model, oracle: Oracle) -> None:
        self._model, self._adversary, self._oracle = model, model.task.adversary, oracle
        self.delta = np.zeros((len(model.task.labels), len(self._adversary.unit)))
        is_wrong, self.clean_margin = oracle.judge(model.clean)
        self.margin = self.clean_margin.copy()
        self.cost = np.where(is_wrong, 0, np.inf)

    def offer(self, rows: np.ndarray, delta: np.ndarray) -> np.ndarray:
        """Keep those of an attack's results that evade, and return their mask."""
        evades, margin = self._query(rows, delta)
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
            if not len(at) or out_of_time():
                break
            guess = _secant(before[:, at], latest[:, at], 2 * self._oracle.precision)
            width, step = (high - low)[at], tolerance * high[at] / 3
            is_usable = (low[at] - step <= guess) & (guess <= high[at] + step)
            is_usable &= width < widths[-3][at] / 2
            widths.append(high - low)
            # Aim just past the root, and then just short of it.
            size = np.where(
                is_usable, guess + tolerance * guess / 3, low[at] + width / 2
            )
            size = np.minimum(np.maximum(size, low[at] + step), high[at] - 2 * step)
            _, margin = self._keep_if_evading(rows[at], propose(rows[at], size))
            # A proposal may be smaller than was asked or, if it cannot be, larger.
            high[at] = self.cost[rows[at]]
            low[at] = np.where(high[at] > size + step / 2, size, low[at])
            before[:, at], latest[:, at] = latest[:, at], (size, margin)

    def shrink(self, rows: np.ndarray, tolerance: float) -> None:
        """Shorten an edit's numeric moves together, for as long as it evades."""
        self._shorten(rows, self._slides(), tolerance)

    def shrink_each(self, rows: np.ndarray, tolerance: float) -> None:
        """Shorten an edit's largest moves in turn, as steps in the scores call for."""
        sizes = self._adversary.sizes(np.arange(len(self.delta)), self.delta)
        sizes *= self._slides()
        n_moves = np.count_nonzero(sizes, axis=1)
        rows = rows[n_moves[rows] > 1]
        for turn, column in enumerate(np.argsort(-sizes, axis=1).T[:_MAX_SHRUNK_MOVES]):
            chosen = column[:, None] == np.arange(sizes.shape[1])
            self._shorten(rows[n_moves[rows] > turn], chosen, tolerance)

    def undo_needless_moves(self, rows: np.ndarray) -> None:
        """Undo moves until an edit needs each one that it has left."""
        while len(rows) and not out_of_time():
            moves = self._number_moves(rows)
            left = self._margins_without_each(rows, moves)
            n_spare = np.count_nonzero(left > -np.inf, axis=1)
            # Rank the moves, least missed first, and bisect for how many can go.
            ranks = np.argsort(np.argsort(-left, axis=1, kind="stable"), axis=1)
            moves = np.take_along_axis(ranks, moves.clip(min=0), axis=1)
            start, undone, count = self.delta[rows], 0 * n_spare, n_spare.copy()
            while len(at := np.flatnonzero(undone < n_spare)):
                delta = start[at] * (moves[at] >= count[at, None])
                evades = self._keep_if_evading(rows[at], delta)[0]
                undone[at] = np.where(evades, count[at], undone[at])
                n_spare[at] = np.where(evades, n_spare[at], count[at] - 1)
                count = (undone + n_spare + 1) // 2
            rows = rows[undone > 0]

    def column_shares(self) -> np.ndarray:
        """Return each column's share of each edit, (n_rows, n_columns)."""
        adversary = self._adversary
        sizes = adversary.sizes(np.arange(len(self.delta)), self.delta)
        is_entered = (
            self.delta[:, : sizes.shape[1]] > 0
        ) & adversary.categories.columns
        for column, (_, block) in adversary.categories.appended.items():
            is_entered[:, column] = self.delta[:, block].any(axis=1)
        for column, gap in adversary.categories.gaps.items():
            is_entered[:, column] = self.delta[:, gap.missing] != 0
        # A free switch has no size, so it counts as much as the edit's largest move.
        largest = sizes.max(axis=1, keepdims=True)
        sizes = np.where(is_entered & (sizes == 0), largest + (largest == 0), sizes)
        totals = sizes.sum(axis=1, keepdims=True)
        return sizes / np.where(totals > 0, totals, 1)

    def _slides(self) -> np.ndarray:
        """Return the mask of the cells that an edit slides, (n_rows, n_columns)."""
        budget = self._adversary.budget
        return (self.delta[:, : len(budget)] != 0) & (budget > 0)

    def _shorten(self, rows: np.ndarray, chosen: np.ndarray, tolerance: float) -> None:
        """Shorten the slides in a mask, (n_rows, n_columns), and keep other moves."""
        if not len(rows := rows[chosen[rows].any(axis=1)]):
            return
        adversary, start = self._adversary, self.delta.copy()
        norm, unit = adversary.threat.norm, adversary.unit[: chosen.shape[1]]
        sizes = adversary.sizes(np.arange(len(start)), start)
        kept = np.linalg.norm(sizes * ~chosen, norm, axis=1)
        shortened = np.linalg.norm(sizes * chosen, norm, axis=1)

        def propose(rows: np.ndarray, size: np.ndarray) -> np.ndarray:
            if norm == np.inf:
                factor = size[:, None] / np.maximum(sizes[rows], size[:, None])
            else:
                left = (size**norm - kept[rows] ** norm).clip(min=0) ** (1 / norm)
                factor = (left / shortened[rows])[:, None]
            delta = start[rows]
            slides = delta[:, : len(unit)]
            lengths = np.abs(slides) * unit * factor
            lengths[:, adversary.integer] = whole_steps(lengths[:, adversary.integer])
            np.copyto(slides, np.sign(slides) * lengths / unit, where=chosen[rows])
            return delta

        self.minimize(rows, propose, tolerance)

    def _number_moves(self, rows: np.ndarray) -> np.ndarray:
        """Number each row's moves from 0, by coordinate; -1 where nothing moves."""
        changed = self.delta[rows] != 0
        starts, first = changed.copy(), np.arange(changed.shape[1])
        for block in self._adversary.categories.blocks:  # a switch is one move
            starts[:, block], first[block] = False, block[0]
            starts[:, block[0]] = changed[:, block].any(axis=1)
        for gap in self._adversary.categories.gaps.values():  # with the value filled in
            starts[:, gap.jump], first[gap.jump] = False, first[gap.missing]
        counts = starts.sum(axis=1, keepdims=True).clip(min=_MAX_MOVES)
        numbers = (starts.cumsum(axis=1) - 1) * _MAX_MOVES // counts
        return np.where(changed, numbers[:, first], -1)

    def _margins_without_each(self, rows: np.ndarray, moves: np.ndarray) -> np.ndarray:
        """Return the margin without each move, (n_rows, _MAX_MOVES), if it evades."""
        counts = moves.max(axis=1) + 1
        counts[counts == 1] = 0  # it is needed, as the clean row is not misclassified
        pairs = np.argwhere(np.arange(_MAX_MOVES) < counts[:, None])
        left = np.full((len(rows), _MAX_MOVES), -np.inf)
        for part in slices(len(pairs), moves.shape[1], _CELLS_PER_CALL):
            at, move = pairs[part].T
            delta = self.delta[rows[at]] * (moves[at] != move[:, None])
            evades, margin = self._try(rows[at], delta, only_if_wrong=True)
            left[at[evades], move[evades]] = margin[evades]
        return left

    def _keep_if_evading(self, rows: np.ndarray, delta: np.ndarray) -> Predictions:
        evades, margin = self._try(rows, delta)
        self._keep(rows[evades], delta[evades], margin[evades])
        return evades, margin

    def _try(
        self, rows: np.ndarray, delta: np.ndarray, only_if_wrong: bool = False
    ) -> Predictions:
        """Evaluate parts of legal edits. Only a formula or a constraint forbids one."""
        evades, margin = np.zeros(len(rows), dtype=bool), np.full(len(rows), np.nan)
        legal: np.ndarray | slice = slice(None)
        if self._adversary.relations:
            legal = self._adversary.is_legal(rows, delta)
        if len(asked := rows[legal]):
            evades[legal], margin[legal] = self._query(
                asked, delta[legal], only_if_wrong
            )
        # An edit that evades by a rounding error may not do so when it is tried again.
        needed = np.minimum(self._oracle.precision, np.abs(self.margin[rows]))
        return evades & (np.abs(margin) >= needed), margin

    def _query(
        self, rows: np.ndarray, delta: np.ndarray, only_if_wrong: bool = False
    ) -> Predictions:
        return self._oracle.judge(self._model.query(rows, delta), only_if_wrong)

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
