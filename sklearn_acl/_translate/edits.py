"""Edited rows to try the user's code on, and what comes back from it."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from .._data.containers import is_frame, take_rows, to_dense
from .._data.labels import is_missing, is_number
from .._data.table import Table
from .._threat import Adversary
from .._typing import TableLike
from .layers import without_infinity

_MIN_ROWS, _MAX_ROWS = 32, 256


class Output(NamedTuple):
    """What a step returned. A value that is no number is held as its hash."""

    cells: np.ndarray | sparse.csr_array  # (n_rows, width), of float64
    is_numeric: np.ndarray  # (width,)
    names: list[Any] | None

    @classmethod
    def read(cls, X: TableLike) -> "Output":
        if sparse.issparse(X):
            cells = sparse.csr_array(X, dtype=np.float64)
            return cls(cells, np.ones(X.shape[1], dtype=bool), None)
        if not is_frame(X) and np.ndim(X) == 1:
            X = take_rows(X)[:, None]
        table = Table(X)
        cells, is_numeric = table.rows(), np.ones(table.n_columns, dtype=bool)
        for column, levels in table.levels.items():
            numbers = np.array([_number(level) for level in levels])
            cells[:, column] = numbers[cells[:, column].astype(int)]
            is_numeric[column] = all(is_number(v) or is_missing(v) for v in levels)
        return cls(cells, is_numeric, table.names)

    def flagged(self) -> sparse.csr_array:
        """Return the cells with NaN as 0, and then a flag for each NaN."""
        values = sparse.csr_array(self.cells, copy=True)
        missing = values.copy()
        missing.data = np.isnan(values.data) * 1.0
        values.data = without_infinity(values.data, nan=0)
        both = sparse.csr_array(sparse.hstack([values, missing]))
        both.eliminate_zeros()
        return both

    def positions_in(self, inputs: "Output") -> np.ndarray:
        """Return the position of the input that each of these columns equals, or -1.

        A column that is constant in the sample could equal another by chance, so it
        needs the same name, or the same position in an output of the same width.
        """
        before, after = (to_dense(part.cells).T + 0.0 for part in (inputs, self))
        varies = np.fmax.reduce(before, axis=1) > np.fmin.reduce(before, axis=1)
        by_cells = {before[j].tobytes(): j for j in np.flatnonzero(varies).tolist()}
        by_name = {name: j for j, name in enumerate(inputs.names or ())}
        source = np.full(len(after), -1)
        for j, cells in enumerate(after):
            at = by_name.get(self.names[j]) if self.names else None
            if at is None and len(before) == len(after):
                at = j
            if at is not None and np.array_equal(before[at], cells, equal_nan=True):
                source[j] = at
            else:
                source[j] = by_cells.get(cells.tobytes(), -1)
        return source


def _number(level: Any) -> float:
    if is_missing(level):
        return np.nan
    return float(level) if is_number(level) else float(hash(repr(level)) % 2**52)


def rebuild(adversary: Adversary, rows: np.ndarray, cells: np.ndarray) -> TableLike:
    """Return rows of the user's container, which may repeat, with other cells."""
    integral = adversary.integer | adversary.categories.columns
    X = adversary.table.rebuild(rows, cells, integral)
    # Repeated labels would break code that aligns on the index.
    return X.reset_index(drop=True) if hasattr(X, "iloc") else X


@dataclass(frozen=True)
class Edits:
    """A sample of rows, each in four versions.

    Attributes
    ----------
    rows : ndarray of shape (n_rows,)
    versions : ndarray of shape (4, n_rows, n_columns)
        The cells as they are, at each end of their range, and somewhere inside it.
        Each cell is within reach, though a whole row need not be.
    """

    adversary: Adversary
    rows: np.ndarray
    versions: np.ndarray

    @classmethod
    def draw(cls, adversary: Adversary) -> "Edits":
        rng, rows = np.random.default_rng(0), adversary.table.sample(_MAX_ROWS)
        rows = np.resize(rows, max(len(rows), _MIN_ROWS))
        cells = adversary.table.rows(rows)
        low, high = adversary.box(cells, np.ones(len(rows), dtype=bool))
        inside = low + (high - low) * rng.random(cells.shape)
        inside = np.where(adversary.integer, inside.round(), inside)
        versions = np.stack([cells, cells + low, cells + high, cells + inside])
        lower, upper = adversary.bounds
        versions = versions.clip(np.fmin(lower, cells), np.fmax(upper, cells))
        # Levels and derived columns have no range, so they take other rows' values.
        has_no_range = adversary.can_change & (adversary.budget == 0)
        for column, gap in adversary.categories.gaps.items():
            has_no_range[column], is_empty = False, gap.is_empty(cells[:, column])
            if not np.isnan(gap.low):
                versions[1:, is_empty, column] = [[gap.low], [gap.high], [gap.high]]
            if gap.can_blank:
                versions[1, ~is_empty & (rng.random(len(rows)) < 0.5), column] = (
                    gap.marker
                )
        for column in np.flatnonzero(has_no_range).tolist():
            values = cells[:, column]
            if column in adversary.categories.appended:
                values = adversary.categories.appended[column][0]
            is_there = np.isfinite(cells[:, column])
            if adversary.categories.has_gaps[column]:
                is_there[:] = True
            else:
                values = values[np.isfinite(values)]
            if is_there.any():
                versions[1:, is_there, column] = rng.choice(values, (3, is_there.sum()))
        return cls(adversary, rows, versions)

    def stacked(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the positions and the cells of every version of every row."""
        return np.tile(self.rows, len(self.versions)), np.vstack(list(self.versions))

    def container(self) -> TableLike:
        return rebuild(self.adversary, *self.stacked())
