"""The cheapest edits that turn features on or off, found by calling the real steps."""

from collections.abc import Callable, Iterator

import numpy as np
from scipy import sparse

from ..._typing import TableLike
from ..task import AttackTask, Chunk
from .knapsack import CAPACITY, best_items

_N_HALVINGS = 52


class Flips:
    """Every *item* of a chunk: an edit of one variable of one row that flips features.

    Parameters
    ----------
    task, chunk
    features : callable
        Takes raw rows to the features, each 0 or 1.
    variables, readers : ndarray of shape (n_coordinates,) and (n_features,)
        The variable that each coordinate belongs to, and that each feature reads.
        A column that slides must feed at most one feature, monotonically.

    Attributes
    ----------
    clean : ndarray of shape (n_rows, n_features)
    """

    def __init__(
        self,
        task: AttackTask,
        chunk: Chunk,
        features: Callable[[TableLike], np.ndarray],
        variables: np.ndarray,
        readers: np.ndarray,
    ) -> None:
        self._adversary = adversary = task.adversary
        self._chunk, self._variables, self._readers = chunk, variables, readers
        self._features = lambda delta: features(adversary.apply(chunk.rows, delta))
        self.clean = self._features(np.zeros_like(chunk.coordinates))
        slides = map(
            self._shortest, (chunk.region.low.numpy(), chunk.region.high.numpy())
        )
        edits = (*slides,), self._switches(task.attacked[chunk.rows])
        parts = [
            (*self._items(delta), is_switch)
            for is_switch, deltas in enumerate(edits)
            for delta in deltas
        ]
        keys, deltas, changes, costs, kinds = zip(*parts, strict=True)
        self._rows, self._owners = np.divmod(np.concatenate(keys), len(variables))
        self._deltas, self._changes = (
            sparse.vstack(m, "csr") for m in (deltas, changes)
        )
        self._costs = np.concatenate(costs)
        self._is_switch = np.repeat(np.array(kinds, bool), [*map(len, keys)])
        order = self._rows.argsort()
        starts = self._rows[order].searchsorted(np.arange(1, len(chunk.rows)))
        self._by_row = np.split(order, starts)

    def maximize(
        self, weight: np.ndarray, directions: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Maximise each row's `directions` · (`weight` @ features).

        Returns δ, what it adds to the logits, and the mask of the proven maxima.
        """
        moves, limit = self._changes @ weight.T, self._adversary.categories.limit
        gains = (moves * directions[self._rows]).sum(axis=1)
        chosen, is_proven = [], np.ones(len(directions), dtype=bool)
        for row, items in enumerate(self._by_row):
            kinds = self._costs[items], self._owners[items], self._is_switch[items]
            best, is_proven[row] = best_items(gains[items], *kinds, limit)
            chosen.append(items[best])
        at = np.concatenate(chosen)
        shape = len(directions), len(gains)
        total = sparse.csr_array((np.ones(len(at)), (self._rows[at], at)), shape=shape)
        return (total @ self._deltas).toarray(), total @ moves, is_proven

    def _shortest(self, ends: np.ndarray) -> np.ndarray:
        """Shorten each slide, by bisection, to the least that flips its feature."""
        adversary = self._adversary
        if adversary.threat.norm == np.inf or not ends.any():
            return ends
        is_whole = np.isin(range(ends.shape[1]), np.flatnonzero(adversary.integer))
        far = np.where(is_whole, (ends * adversary.unit).round(), ends * adversary.unit)
        far = far * self._flipped(ends)
        near = np.zeros_like(far)
        for _ in range(_N_HALVINGS):
            middle = np.where(is_whole, np.trunc((near + far) / 2), (near + far) / 2)
            if (middle == near).all():
                break
            flips = self._flipped(middle / adversary.unit)
            near, far = np.where(flips, near, middle), np.where(flips, middle, far)
        return far / adversary.unit

    def _flipped(self, delta: np.ndarray) -> np.ndarray:
        """Return the mask, shaped like δ, of the variables that flip a feature."""
        rows, features = np.nonzero(self._features(delta) != self.clean)
        flipped = np.zeros(delta.shape, dtype=bool)
        flipped[rows, self._readers[features]] = True
        return flipped

    def _switches(self, attacked: np.ndarray) -> Iterator[np.ndarray]:
        """Yield δs that each switch every variable, and between them to every level."""
        categories, coordinates = self._adversary.categories, self._chunk.coordinates
        own, can_switch = categories.locate(coordinates)
        for level, can_enter in enumerate(categories.can_enter.T):
            switches = can_switch & attacked[:, None] & can_enter & (own != level)
            rows, groups = switches.nonzero()
            for end in (0, 1) if categories.gaps else (0,):  # of the range of a fill
                delta = np.zeros_like(coordinates)
                delta[rows, categories.coordinates[groups, level]] = 1
                delta[rows, categories.coordinates[groups, own[rows, groups]]] = -1
                for column, gap in categories.gaps.items():
                    jumps = gap.jumps(coordinates[:, column])[end]
                    delta[:, gap.jump] = jumps * switches[:, gap.group]
                yield delta

    def _items(self, delta: np.ndarray) -> tuple:
        """Split a δ by variable, into keys, δs, changes of the features, and costs."""
        adversary, chunk, width = self._adversary, self._chunk, len(self._variables)
        changes = self._features(delta) - self.clean
        rows, features = changes.nonzero()
        keys = np.unique(rows * width + self._readers[features])

        def by_item(matrix: np.ndarray, variables: np.ndarray) -> sparse.csr_array:
            rows, columns = matrix.nonzero()
            found = rows * width + variables[columns]
            kept = np.isin(found, keys)
            at = keys.searchsorted(found[kept]), columns[kept]
            shape = len(keys), matrix.shape[1]
            return sparse.csr_array((matrix[rows, columns][kept], at), shape=shape)

        sizes = by_item(adversary.sizes(chunk.rows, delta), self._variables).sum(axis=1)
        share = 1 if chunk.budget_share is None else chunk.budget_share[keys // width]
        with np.errstate(divide="ignore", invalid="ignore"):
            costs = np.where(sizes > 0, sizes / (adversary.epsilon * share), 0)
        norm, fits = adversary.threat.norm, costs <= CAPACITY
        return (
            keys[fits],
            by_item(delta, self._variables)[fits],
            by_item(changes, self._readers)[fits],
            costs[fits] ** norm if norm < np.inf else 0 * costs[fits],
        )
