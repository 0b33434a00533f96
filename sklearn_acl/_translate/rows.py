"""Find the row of a table that some coordinates came from."""

import numpy as np

from .._threat import Adversary


class RowFinder:
    """Maps rows, moved or not, to rows of the table that they could be edits of.

    The two agree in every column that cannot change, and in the missing and infinite
    cells that stay so. That is all that a constant depends on, and all that a called
    step needs to copy from the user's container.
    """

    def __init__(self, adversary: Adversary) -> None:
        self._can_change, table = adversary.can_change, adversary.table
        self._has_gaps = adversary.categories.has_gaps
        parts = table.batches(np.arange(table.n_columns))
        hashes = np.concatenate([self._hashes(cells) for cells in parts])
        self._sorted, self._rows, inverse = np.unique(
            hashes, return_index=True, return_inverse=True
        )
        self.of_table: np.ndarray = self._rows[inverse]  # what its own rows map to

    def __call__(self, coordinates: np.ndarray) -> np.ndarray:
        hashes = self._hashes(coordinates[:, : len(self._can_change)])
        found = self._sorted.searchsorted(hashes).clip(max=len(self._rows) - 1)
        if (self._sorted[found] != hashes).any():
            raise RuntimeError("These rows are no legal edits of the translated table.")
        return self._rows[found]

    def _hashes(self, cells: np.ndarray) -> np.ndarray:
        is_free = np.isfinite(cells) | (np.isnan(cells) & self._has_gaps)
        # Adding 0.0 and rewriting NaN leave one bit pattern for each value.
        keys = np.where(self._can_change & is_free, 0, cells) + 0.0
        keys[np.isnan(keys)] = np.nan
        return np.array([hash(key.tobytes()) for key in keys], dtype=np.int64)
