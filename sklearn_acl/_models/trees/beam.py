"""Beam search over a few whole steps among many columns, such as added words.

A random search rarely meets the few columns that matter. This one tries each column
by itself and then combines the best, on rows that stay sparse.
"""

from collections.abc import Callable

import numpy as np
from scipy import sparse

from ..._search import Region

_BEAM_WIDTH = 6
_N_SHORTLISTED = 48
_MAX_EXCHANGES = 3

# From a sparse matrix of whole moves, (n_edits, n_columns), to the value of each edit.
Value = Callable[[sparse.csr_array], np.ndarray]


def is_few_steps(region: Region) -> bool:
    """Whether a row can only take a few whole steps, among many more columns."""
    if region.max_moves is None or region.switches or region.related:
        return False
    return 2 * region.max_moves < region.low.shape[1]


def beam_search(
    value: Value, low: np.ndarray, high: np.ndarray, n_moves: int, columns: np.ndarray
) -> np.ndarray:
    """Return one row's best moves in `columns`, of shape (n_columns,).

    `low` and `high`, of that shape, limit each column, and `n_moves` their sum.
    """
    search = _Beam(value, low, high)
    down, up = columns[low[columns] < 0], columns[high[columns] > 0]
    steps = np.concatenate([-1 - down, 1 + up])
    if len(steps) and n_moves:
        shortlist = search.shortlist(steps, n_moves)
        search.grow(shortlist, n_moves)
        search.exchange(shortlist, n_moves)
    return search.moves(search.best[None]).toarray()[0]


class _Beam:
    """A step is ±(1 + its column), or 0 for none. An edit is a row of steps."""

    def __init__(self, value: Value, low: np.ndarray, high: np.ndarray) -> None:
        self._value, self._low, self._high = value, low, high
        self.best = np.zeros(1, dtype=int)
        self._best_value = value(self.moves(self.best[None]))[0]

    def moves(self, edits: np.ndarray) -> sparse.csr_array:
        """Add up each edit's steps, as far as the columns' limits allow."""
        rows, steps = edits.nonzero()[0], edits[edits != 0]
        moves = sparse.csr_array(
            (np.sign(steps).astype(float), (rows, abs(steps) - 1)),
            shape=(len(edits), len(self._low)),
        )
        at = moves.indices
        moves.data = moves.data.clip(self._low[at], self._high[at])
        return moves

    def shortlist(self, steps: np.ndarray, n_moves: int) -> np.ndarray:
        """Return the steps that do most when taken once, or with the whole budget."""
        once, repeated = (
            self._offer(steps[:, None].repeat(count, axis=1)) for count in (1, n_moves)
        )
        # A word that only dilutes the others shows its effect when it is repeated.
        orders = np.lexsort((-repeated, -once)), np.lexsort((-once, -repeated))
        ranks = np.minimum(*(order.argsort() for order in orders))
        return steps[ranks.argsort(kind="stable")[:_N_SHORTLISTED]]

    def grow(self, steps: np.ndarray, n_moves: int) -> None:
        """Add a step at a time. An edit is also worth what repeating that step is."""
        beam = np.zeros((1, 0), dtype=int)
        for n_left in range(n_moves, 0, -1):
            edits = _extended(beam, steps)
            repeated = np.pad(edits, [(0, 0), (0, n_left - 1)], mode="edge")
            now, later = self._offer(
                np.vstack([np.pad(edits, [(0, 0), (0, n_left - 1)]), repeated])
            ).reshape(2, -1)
            beam = np.unique(
                np.sort(
                    np.vstack(
                        [_best_distinct(edits, now), _best_distinct(edits, later)]
                    )
                ),
                axis=0,
            )

    def exchange(self, steps: np.ndarray, n_moves: int) -> None:
        """Replace one step of the best edit at a time, for as long as that helps."""
        for _ in range(_MAX_EXCHANGES):
            before, best = (
                self._best_value,
                np.pad(self.best, (0, n_moves - len(self.best))),
            )
            others = [np.delete(best, i) for i in np.unique(best, return_index=True)[1]]
            self._offer(_extended(np.array(others), steps))
            if self._best_value <= before:
                break

    def _offer(self, edits: np.ndarray) -> np.ndarray:
        values = self._value(self.moves(edits))
        if values.max() > self._best_value:
            self.best, self._best_value = edits[values.argmax()], values.max()
        return values


def _extended(edits: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """Append each step to each edit."""
    return np.column_stack(
        [edits.repeat(len(steps), axis=0), np.tile(steps, len(edits))]
    )


def _best_distinct(edits: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return the best edits, of which no two have the same steps."""
    ranked = np.sort(edits[np.argsort(-values, kind="stable")])
    first = np.sort(np.unique(ranked, axis=0, return_index=True)[1])
    return ranked[first[:_BEAM_WIDTH]]
