"""Find, to the last bit, the raw values at which features cross thresholds.

A translation rounds differently from the steps that it stands for. So rows are written
in the user's own dtypes and put through the user's own steps, and the floats bisected.
"""

from collections.abc import Callable

import numpy as np

from ..._data.table import Table
from ..._memory import slices
from ..._threat import Adversary
from ..._typing import TableLike
from .front import Front
from .reading.ensemble import STORED_ZERO
from .solver import Partition

_CELLS_PER_CALL = 2**16  # up to here, a call of the steps costs mostly overhead
_SIGN = np.int64(-(2**63))


class Probe:
    """Tries out values of the columns that slide, many columns in each row.

    `templates`, of shape (n_columns,), holds a row in which each column can change.
    The methods' arguments and results have one entry for each query.
    """

    def __init__(self, front: Front, adversary: Adversary, templates: np.ndarray):
        self._front, self._adversary, self._templates = front, adversary, templates

    def features(self, features: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Return some features, each for a value of the column that it depends on."""
        columns = self._front.variable[features]
        found = self._query(columns, values, self._front.features, features)
        return np.where(found == STORED_ZERO, 0, found)  # that was the template's

    def cuts(
        self, features: np.ndarray, limits: np.ndarray, *ends: np.ndarray
    ) -> list[np.ndarray]:
        """Find the neighbouring values between which `feature <= limit` changes.

        It is known to between the two `ends`. The values are as X's dtypes hold them.
        """
        columns = self._front.variable[features]
        at_first = self.features(features, ends[0]) <= limits
        low, high = map(_ranks, ends)
        depth = np.bincount(columns).max(initial=1) * self._adversary.table.n_columns
        n_tries = int(np.clip(_CELLS_PER_CALL // depth, 1, 63))
        tries = np.arange(n_tries + 2, dtype=np.uint64)
        while len(left := np.flatnonzero(high - low > 1)):
            width = (high - low)[left, None]
            stride = np.maximum(width // np.uint64(n_tries + 1), np.uint64(1))
            ranks = low[left, None] + np.minimum(stride * tries, width)
            ranks[:, -1] = high[left]
            asked = left.repeat(n_tries)
            values = _floats(ranks[:, 1:-1].ravel())
            found = self.features(features[asked], values)
            is_same = (found <= limits[asked]) == at_first[asked]
            n_same = is_same.reshape(-1, n_tries).cumprod(axis=1).sum(axis=1)
            low[left], high[left] = (
                ranks[np.arange(len(left)), n_same + side] for side in (0, 1)
            )
        return [
            self._query(columns, _floats(side), lambda X: Table(X).rows(), columns)
            for side in (low, high)
        ]

    def _query(
        self,
        columns: np.ndarray,
        values: np.ndarray,
        read: Callable[[TableLike], np.ndarray],
        outputs: np.ndarray,
    ) -> np.ndarray:
        """Put each value in its column of a template row, and read one output of it.

        `read` maps rows to (n_rows, n_outputs). The other arguments and the result have
        shape (n_queries,). Queries of different columns share a row where they can.
        """
        adversary, answers = self._adversary, np.empty(len(columns))
        table, integer = adversary.table, adversary.integer
        values = np.where(integer[columns], values.round(), values)
        order = columns.argsort(kind="stable")
        line = np.empty_like(columns)
        line[order] = Partition(np.unique(columns, return_counts=True)[1]).position
        keys, line = np.unique(
            line * table.n_rows + self._templates[columns], return_inverse=True
        )
        for part in slices(len(keys), table.n_columns):
            rows, here = keys[part] % table.n_rows, line - part.start
            asked = (here >= 0) & (here < len(rows))
            cells = table.rows(rows)
            cells[here[asked], columns[asked]] = values[asked]
            found = read(table.rebuild(rows, cells, integer))
            answers[asked] = found[here[asked], outputs[asked]]
        return answers


def _ranks(values: np.ndarray) -> np.ndarray:
    """Number the floats in order, so that neighbours differ by 1."""
    bits = values.view(np.int64)
    return np.where(bits < 0, ~bits, bits ^ _SIGN).view(np.uint64)


def _floats(ranks: np.ndarray) -> np.ndarray:
    bits = ranks.view(np.int64)
    return np.where(bits < 0, bits ^ _SIGN, ~bits).view(np.float64)
