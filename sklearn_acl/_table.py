"""The user's container as a matrix of floats, and back."""

from collections.abc import Iterator
from copy import copy
from typing import Any

import numpy as np
from scipy import sparse

from ._labels import is_missing, is_number
from ._memory import batches
from ._writing import pandas_column, polars_column, write_array

_ALL = slice(None)
_CELLS_PER_SAMPLE = 2**20


def is_frame(X: Any) -> bool:
    # A lazy frame has columns too, but no rows yet.
    return hasattr(X, "shape") and hasattr(X, "columns")


def has_categories(X: Any) -> bool:
    return "category" in map(str, getattr(X, "dtypes", ()))


def as_container(X: Any) -> Any:
    """Return frames as they are, sparse matrices as CSR and the rest as an array."""
    if is_frame(X):
        return X
    if sparse.issparse(X):
        return X.tocsr()
    array = np.asarray(X)
    if not array.ndim:
        raise ValueError(f"X must be a 2D table in memory; got {type(X).__name__}.")
    # numpy turns the numbers in a list of mixed rows into strings.
    return np.array(X, dtype=object) if array.dtype.kind in "US" else array


def take_rows(X: Any, rows: np.ndarray | slice = _ALL) -> Any:
    """Copy the rows at the given positions, keeping the container."""
    X = as_container(X)
    if isinstance(rows, slice):  # which would give a view
        rows = np.arange(*rows.indices(X.shape[0]))
    return X.iloc[rows].copy() if hasattr(X, "iloc") else X[rows]


def to_dense(X: Any) -> np.ndarray:
    return np.asarray(X.toarray() if sparse.issparse(X) else X, dtype=np.float64)


def extremes(X: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return the least and the greatest cell of each column, ignoring gaps."""
    if sparse.issparse(X):
        parts = (X[rows].tocsc() for rows in batches(X))
        X = np.vstack([to_dense(end(0)) for p in parts for end in (p.nanmin, p.nanmax)])
    return to_dense(np.fmin.reduce(X)), to_dense(np.fmax.reduce(X))


class Table:
    """Rows as cells: a number, NaN for a gap, or the code of a level.

    Attributes
    ----------
    names : list or None
        The column names of a DataFrame.
    levels : dict of int to list
        For each column that is not numeric, the value that each code stands for.
    cells : ndarray or CSR matrix of shape (n_rows, n_columns)
        A numeric matrix is not copied, and keeps its dtype. Methods return float64.
    """

    def __init__(self, X: Any) -> None:
        X = as_container(X)
        if len(X.shape) != 2 or 0 in X.shape:
            raise ValueError(f"X must be a non-empty 2D table; got shape {X.shape}.")
        self.X = X = _without_duplicates(X) if sparse.issparse(X) else X
        self.n_rows, self.n_columns = X.shape
        self.names = list(X.columns) if hasattr(X, "columns") else None
        self.levels: dict[int, list[Any]] = {}
        self.cells: Any
        if self.names is None and X.dtype != object:
            self.cells = X
        else:
            self.cells = np.column_stack([self._read(j) for j in range(self.n_columns)])

    def rows(self, rows: np.ndarray | slice = _ALL) -> np.ndarray:
        """Return some rows of cells, dense."""
        return to_dense(self.cells[rows])

    def take(self, rows: np.ndarray) -> "Table":
        """Return the table of some rows, in which each code keeps its meaning."""
        part = copy(self)
        part.X, part.n_rows = take_rows(self.X, rows), len(rows)
        part.cells = part.X if self.cells is self.X else self.cells[rows]
        return part

    def sample(self, limit: int) -> np.ndarray:
        """Choose evenly spaced rows: `limit` of them, or fewer of a very wide table."""
        count = np.clip(_CELLS_PER_SAMPLE // self.n_columns, 2, limit)
        return np.unique(np.linspace(0, self.n_rows - 1, count).astype(int))

    def column(self, column: int) -> np.ndarray:
        return to_dense(self.cells[:, [column]]).ravel()

    def batches(self, columns: np.ndarray) -> Iterator[np.ndarray]:
        """Yield some columns of cells, dense, a batch of rows at a time."""
        for rows in batches(self.cells, len(columns)):
            yield to_dense(self.cells[rows][:, columns])

    def fractional(self, columns: np.ndarray) -> np.ndarray:
        """Narrow a mask of columns to those with a cell that is not a whole number."""
        found = np.zeros_like(columns)
        if not columns.any():
            return found
        if sparse.issparse(self.cells):
            found[self.cells.indices[self.cells.data % 1 > 0]] = True
        else:
            for cells in self.batches(np.flatnonzero(columns)):
                found[columns] |= (cells % 1 > 0).any(axis=0)
        return found & columns

    def describe(self, column: int) -> str:
        """Name a column for a message."""
        return repr(self.names[column]) if self.names else str(column)

    def code(self, column: int, level: Any) -> float:
        """Return the cell that stands for a level, adding the level if it is new."""
        if column not in self.levels:
            return float(level)
        levels = self.levels[column]
        for code, known in enumerate(levels):
            if known is level or (not is_missing(known) and known == level):
                return code
        levels.append(level)
        return len(levels) - 1

    def level(self, column: int, cell: float) -> Any:
        """Return the value that a cell stands for."""
        return self.levels[column][int(cell)] if column in self.levels else cell

    def rebuild(self, rows: np.ndarray, cells: np.ndarray, integral: np.ndarray) -> Any:
        """Copy some rows of the container, with these cells in place of their own.

        An integer column that moved keeps its dtype only where `integral` is set.
        """
        before = self.rows(rows)
        moved = (cells != before) & ~np.isnan(before)
        X = take_rows(self.X, rows)
        if sparse.issparse(X):
            return type(X)(write_array(X.toarray(), cells, moved, integral))
        if not is_frame(X) and X.dtype != object:
            return write_array(X, cells, moved, integral)
        for j in np.flatnonzero(moved.any(axis=0)).tolist():
            X = self._write_column(X, j, cells[:, j], moved[:, j], integral[j])
        return X

    def _read(self, column: int) -> np.ndarray:
        values, is_categorical = _column_values(self.X, column)
        if values.dtype.kind in "biuf" and not is_categorical:
            return values.astype(np.float64)
        items = [np.nan if _is_nan(item) else item for item in values.tolist()]
        codes = {level: code for code, level in enumerate(dict.fromkeys(items))}
        if not is_categorical and all(is_number(v) or is_missing(v) for v in codes):
            return np.array([np.nan if is_missing(v) else v for v in items], np.float64)
        self.levels[column] = list(codes)
        return np.array([codes[item] for item in items], dtype=np.float64)

    def _write_column(
        self, X: Any, column: int, cells: np.ndarray, moved: np.ndarray, integral: bool
    ) -> Any:
        values = _column_values(X, column)[0]
        if column in self.levels:
            levels = np.array(self.levels[column], dtype=object)
            values = np.where(moved, levels[cells.astype(int)], values.astype(object))
        else:
            values = write_array(values, cells, moved, np.asarray(integral))
        keep_dtype = integral or column in self.levels
        if hasattr(X, "iloc"):
            X.isetitem(column, pandas_column(X.iloc[:, column], values, keep_dtype))
        elif is_frame(X):
            X = X.with_columns(polars_column(X[:, column], values, keep_dtype))
        else:
            X[:, column] = values
        return X


def _without_duplicates(X: Any) -> Any:
    """Add up the entries that share a cell, in a copy if there are any."""
    if X.has_canonical_format or all(
        _summed(X[rows]).nnz == X[rows].nnz for rows in batches(X)
    ):
        return X
    return _summed(X.copy())


def _summed(X: Any) -> Any:
    X.sum_duplicates()
    return X


def _is_nan(value: Any) -> bool:
    return isinstance(value, float) and np.isnan(value)


def _column_values(X: Any, column: int) -> tuple[np.ndarray, bool]:
    """Return one column, and whether its dtype declares it categorical."""
    series = X.iloc[:, column] if hasattr(X, "iloc") else X[:, column]
    is_categorical = str(series.dtype) == "category"
    values = np.asarray(series)
    return values, is_categorical or values.dtype.kind in "mM"
