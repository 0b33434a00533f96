"""The user's container as a matrix of floats, and back."""

from collections.abc import Hashable, Iterable, Iterator, Mapping
from copy import copy
from functools import cached_property
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse

from .._memory import batches
from .._typing import TableLike
from .containers import (
    as_container,
    as_narwhals,
    column_names,
    column_values,
    is_categorical,
    is_frame,
    is_pandas,
    take_rows,
    to_dense,
    without_duplicates,
)
from .labels import is_missing, is_number
from .text import number_as_text
from .writing import (
    EXACT_INTEGERS,
    Edit,
    is_whole,
    narwhals_column,
    pandas_column,
    round_towards,
    write_array,
    write_sparse,
)

_ALL = slice(None)
_CELLS_PER_SAMPLE = 2**20
_TIMES = np.datetime64, np.timedelta64


class Table:
    """Rows as cells: a number, NaN for a missing value, or the code of a level.

    Attributes
    ----------
    names : list or None
        The column names of a DataFrame.
    levels : dict of int to list
        For each column that is not numeric, the value that each code stands for.
    cells : ndarray or CSR matrix of shape (n_rows, n_columns)
        A numeric matrix is not copied, and keeps its dtype. Methods return float64.
    flags : ndarray of bool, shape (n_columns,)
        The columns of True and False.
    markers : ndarray of shape (n_columns,)
        The cell that a model reads as missing, such as -999, or NaN.
    """

    def __init__(self, X: TableLike) -> None:
        X = as_container(X)
        if len(X.shape) != 2 or 0 in X.shape:
            raise ValueError(f"X must be a non-empty 2D table; got shape {X.shape}.")
        self.X = X = without_duplicates(X) if sparse.issparse(X) else X
        self.n_rows, self.n_columns = X.shape
        self.names = column_names(X)
        self.levels: dict[int, list[Any]] = {}
        self.markers = np.full(self.n_columns, np.nan)
        self.flags = np.array([getattr(d, "kind", "") == "b" for d in self._dtypes])
        self.cells: Any
        if self.names is None and X.dtype != object:
            self.cells = X
        else:
            self.cells = self._read_columns()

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
            values = to_dense(self.cells.data)
            found[self.cells.indices[np.floor(values) < values]] = True
        else:
            for cells in self.batches(np.flatnonzero(columns)):
                found[columns] |= (np.floor(cells) < cells).any(axis=0)
        return found & columns

    def mask(self, columns: Iterable[int]) -> np.ndarray:
        mask = np.zeros(self.n_columns, dtype=bool)
        mask[list(columns)] = True
        return mask

    def describe(self, column: int) -> str:
        """Name a column for a message."""
        return repr(self.names[column]) if self.names else str(column)

    def check_numbers_as_text(self, columns: np.ndarray | None = None) -> None:
        """Refuse numbers typed as text, in the columns of a mask or in all."""
        found = [
            f"column {self.describe(column)} (such as {example!r})"
            for column, levels in self.levels.items()
            if (columns is None or columns[column])
            and not is_categorical(self._dtypes[column])
            and (example := number_as_text(levels, self.n_rows)) is not None
        ]
        if found:
            raise ValueError(
                f"X holds numbers as text in {', '.join(found[:8])}, and text cannot "
                "slide. Convert them to a numeric dtype: read_csv takes decimal=, "
                'thousands= and na_values=, and signs such as "%" and "$" must go. If '
                "they are codes, give the column a categorical dtype, or list it in "
                "the threat's categories or immutable."
            )

    def mark_missing(self, markers: Mapping[int, Any]) -> None:
        """Record the value that a model reads as missing, by column."""
        for column, marker in markers.items():
            is_absent = sparse.issparse(self.X) and marker == 0  # as most words are
            fits = column in self.levels or _is_exact_number(marker)
            if fits and not (is_missing(marker) or is_absent):
                (self.markers[column],) = self.encode(column, [marker])

    def missing(self, cells: np.ndarray) -> np.ndarray:
        """Return where numeric cells, (n_rows, n_columns), are NaN or a marker."""
        return np.isnan(cells) | (cells == self.markers)

    def marker(self, column: int) -> Any:
        """Return the value that a model reads as missing in a column, or NaN."""
        cell = self.markers[column]
        return cell if np.isnan(cell) else self.level(column, cell)

    def is_empty(self, column: int, cell: float) -> bool:
        return cell == self.markers[column] or is_missing(self.level(column, cell))

    def empty_value(self, column: int) -> Any:
        """Return what a blank leaves in a column: the kind of gap that it has."""
        if column not in self.levels or not np.isnan(self.markers[column]):
            return self.marker(column)
        usual = np.nan if is_pandas(self.X) or not is_frame(self.X) else None
        return next(filter(is_missing, self.levels[column]), usual)

    def encode(self, column: int, levels: list[Any]) -> np.ndarray:
        """Return the cells that stand for some levels, adding those that are new.

        A numeric column takes codes from now on if float64 cannot hold the levels.
        """
        if column not in self.levels and not all(map(_is_exact_number, levels)):
            self._make_categorical(column)
        if column not in self.levels:
            cells = np.array(levels, dtype=np.float64)
            dtype = self._narrow_floats.get(column, np.float64)
            return cells.astype(dtype).astype(np.float64)
        known = self.levels[column]
        if example := [v for v in known if isinstance(v, _TIMES)][:1]:
            levels = [_as_datetime(level, example[0].dtype) for level in levels]
        codes = {_key(level): code for code, level in enumerate(known)}
        for level in levels:
            if codes.setdefault(_key(level), len(known)) == len(known):
                known.append(level)
        return np.array([codes[_key(level)] for level in levels], dtype=np.float64)

    def level(self, column: int, cell: float) -> Any:
        """Return the value that a cell stands for."""
        return self.levels[column][int(cell)] if column in self.levels else cell

    def as_stored(self, before: np.ndarray, cells: np.ndarray) -> np.ndarray:
        """Round moved cells, (n_rows, n_columns), as `rebuild` will, in place."""
        for dtype in set(self._narrow_floats.values()):
            at = [j for j, own in self._narrow_floats.items() if own == dtype]
            cells[:, at] = round_towards(cells[:, at], before[:, at].astype(dtype))
        return cells

    def rebuild(
        self,
        rows: np.ndarray,
        cells: np.ndarray,
        integral: np.ndarray,
        moves: np.ndarray | None = None,
    ) -> TableLike:
        """Copy some rows of the container, with these cells in place of their own.

        An integer column that moved keeps its dtype only where `integral`, of shape
        (n_columns,), is set. Integers too large for float64 add the exact `moves`.
        """
        before = self.rows(rows)
        with np.errstate(invalid="ignore"):
            moves = cells - before if moves is None else moves
        moved = (moves != 0) & np.isfinite(before) | np.isnan(before) & ~np.isnan(cells)
        edit = Edit(cells, moves, moved, np.broadcast_to(integral, cells.shape))
        X = take_rows(self.X, rows)
        if sparse.issparse(X):
            return write_sparse(X, edit)
        if not is_frame(X) and X.dtype != object and not self.levels:
            return write_array(X, edit)
        columns = np.flatnonzero(moved.any(axis=0)).tolist()
        if not columns:
            return X
        if is_pandas(X):
            return self._write_pandas(X, columns, edit)
        if is_frame(X):
            frame = as_narwhals(X)
            new = (
                narwhals_column(frame[:, j], *self._new(X, j, edit)) for j in columns
            )
            return frame.with_columns(*new).to_native()
        written = {j: self._new(X, j, edit)[0] for j in columns}
        X = X.astype(
            np.result_type(X, *(v for j, v in written.items() if j not in self.levels))
        )
        for column, values in written.items():
            X[:, column] = values
        return X

    @cached_property
    def _dtypes(self) -> list[object]:
        """Each column's dtype: one of numpy's, unless it has none that is exact."""
        if not is_frame(self.X):
            return [self.X.dtype] * self.n_columns
        if is_pandas(self.X):
            return list(self.X.dtypes)
        dtypes = as_narwhals(self.X).schema.dtypes()
        exact = {nw.Float32: np.dtype(np.float32), nw.Boolean: np.dtype(bool)}
        return [exact.get(type(dtype), dtype) for dtype in dtypes]

    @cached_property
    def _narrow_floats(self) -> dict[int, np.dtype]:
        dtypes = (getattr(dtype, "numpy_dtype", dtype) for dtype in self._dtypes)
        return {
            column: dtype
            for column, dtype in enumerate(dtypes)
            if isinstance(dtype, np.dtype) and dtype.kind == "f" and dtype.itemsize < 8
        }

    def _is_plain(self, column: int) -> bool:
        """Whether a column of pandas can be read and written in a block of numbers."""
        dtype = self._dtypes[column]
        is_numeric = isinstance(dtype, np.dtype) and dtype.kind in "biuf"
        return is_numeric and column not in self.levels

    def _read_columns(self) -> np.ndarray:
        cells = np.empty((self.n_rows, self.n_columns))
        columns = range(self.n_columns)
        plain = [j for j in columns if self._is_plain(j)] if is_pandas(self.X) else []
        for rows in batches(cells) if plain else ():
            cells[rows, plain] = self.X.iloc[rows, plain].to_numpy(np.float64)
        for column in sorted(set(columns) - set(plain)):
            cells[:, column] = self._read(column, *column_values(self.X, column))
        return cells

    def _read(self, column: int, values: np.ndarray, as_levels: bool) -> np.ndarray:
        """Return a column's cells, (n_rows,), and record its levels if it has any."""
        if values.dtype.kind in "biuf" and not as_levels:
            return values
        if values.dtype.kind in "mM":  # `tolist` would turn the finest into integers
            dates, cells = np.unique(values, return_inverse=True)
            self.levels[column] = list(dates)
            return cells
        items = values.tolist()
        keys = list(map(_key, items))
        levels = dict(zip(keys, items, strict=True))
        given = [level for level in levels.values() if not is_missing(level)]
        if not as_levels and all(map(is_number, given)):
            are_flags = {type(level) for level in given} in ({bool}, {np.bool_})
            self.flags[column] |= are_flags
            return np.array([np.nan if is_missing(v) else v for v in items], np.float64)
        self.levels[column] = list(levels.values())
        codes = {key: code for code, key in enumerate(levels)}
        return np.array([codes[key] for key in keys])

    def _make_categorical(self, column: int) -> None:
        if sparse.issparse(self.X):
            raise ValueError(
                f"The threat's categories for column {self.describe(column)} must be "
                "numbers below 2**53, since X is sparse."
            )
        marker = self.marker(column)
        codes = self._read(column, column_values(self.X, column)[0], True)
        self.mark_missing({column: marker})
        if self.cells is self.X:
            self.cells = self.X.astype(np.float64)
        self.cells[:, column] = codes

    def _new(self, X: TableLike, column: int, edit: Edit) -> tuple[np.ndarray, bool]:
        """Return a column's new values, and whether it can keep an integer dtype."""
        values, edit = column_values(X, column)[0], edit.columns(column)
        if column not in self.levels:
            return write_array(values, edit), is_whole(edit)
        known, values = self.levels[column], np.fromiter(values, object)
        codes = edit.cells[edit.moved].astype(int).tolist()
        values[edit.moved] = np.fromiter((known[code] for code in codes), object)
        return values, True

    def _write_pandas(self, X: TableLike, columns: list[int], edit: Edit) -> TableLike:
        """Write a block for each dtype, since pandas is slow to set single columns."""
        import pandas as pd

        blocks: dict[tuple[object, bool], list[int]] = {}
        singles = []
        for j in columns:
            if self._is_plain(j):
                blocks.setdefault((self._dtypes[j], edit.integral[0, j]), []).append(j)
            else:
                singles.append(j)
        order = sorted(set(range(self.n_columns)) - set(columns))
        parts = [X.iloc[:, order]] if order else []
        for (dtype, integral), block in blocks.items():
            values = write_array(X.iloc[:, block].to_numpy(), edit.columns(block))
            if integral and values.dtype != dtype:  # widen only the columns that must
                singles += block
            else:
                parts.append(pd.DataFrame(values, X.index, copy=False))
                order += block
        parts += [pandas_column(X.iloc[:, j], *self._new(X, j, edit)) for j in singles]
        frame = pd.concat(parts, axis=1).iloc[:, np.argsort(order + singles)]
        frame.columns, frame.attrs = X.columns, X.attrs
        return frame


def _key(value: object) -> Hashable:
    """Return what tells levels apart, even NaN, which equals nothing, and lists."""
    if isinstance(value, str):
        return value
    try:
        hash(value)
    except TypeError:
        return "unhashable", id(value)
    return ("missing", type(value).__name__) if is_missing(value) else value


def _is_exact_number(value: Any) -> bool:
    return isinstance(value, float) or (
        is_number(value) and abs(value) < EXACT_INTEGERS
    )


def _as_datetime(value: Any, dtype: np.dtype) -> np.datetime64:
    """Read a date, a Timestamp or a string such as "2024-01-31"."""
    value = None if is_missing(value) else getattr(value, "asm8", value)
    return np.array([value], dtype)[0]
