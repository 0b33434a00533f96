"""Read arrays, sparse matrices and DataFrames of any library alike."""

from collections.abc import Hashable

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse

from .._memory import batches
from .._typing import Matrix, TableLike
from .writing import EXACT_INTEGERS

_ALL = slice(None)


def is_frame(X: TableLike) -> bool:
    # A lazy frame has columns too, but no rows yet.
    return hasattr(X, "shape") and hasattr(X, "columns")


def is_pandas(X: TableLike) -> bool:
    # narwhals would refuse the repeated column names that pandas allows.
    return hasattr(X, "iloc")


def as_narwhals(frame: TableLike) -> nw.DataFrame:
    return nw.from_native(frame, eager_only=True)


def column_names(X: TableLike) -> list[Hashable] | None:
    if not is_frame(X):
        return None
    return list(X.columns if is_pandas(X) else as_narwhals(X).columns)


def is_categorical(dtype: object) -> bool:
    return str(dtype) == "category" or isinstance(dtype, nw.Categorical | nw.Enum)


def as_container(X: TableLike) -> TableLike:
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


def take_rows(X: TableLike, rows: np.ndarray | slice = _ALL) -> TableLike:
    """Copy the rows at the given positions, keeping the container."""
    X = as_container(X)
    if isinstance(rows, slice):  # which would give a view
        rows = np.arange(*rows.indices(X.shape[0]))
    if is_pandas(X):
        return X.iloc[rows].copy()
    return as_narwhals(X)[rows].to_native() if is_frame(X) else X[rows]


def column_values(X: TableLike, column: int) -> tuple[np.ndarray, bool]:
    """Return one column, and whether its dtype says that it holds no numbers."""
    if not is_frame(X):
        return X[:, column], X.dtype.kind in "mM"
    if is_pandas(X):
        series = X.iloc[:, column]
        dtype, values = series.dtype, np.asarray(series)
        is_declared = is_categorical(dtype) or dtype.type is str or dtype.kind in "mM"
        has_integers = not is_declared and dtype.kind in "iu"
    else:
        series = as_narwhals(X)[:, column]
        dtype, has_integers = series.dtype, series.dtype.is_integer()
        if dtype.is_nested():
            return np.fromiter(series.to_list(), object), True
        is_declared = not (
            dtype.is_numeric() or dtype in (nw.Boolean, nw.Object, nw.Unknown)
        )
        values = (
            series.cast(nw.String) if dtype == nw.Categorical else series
        ).to_numpy()
    if (
        has_integers
        and values.dtype.kind == "f"
        and (abs(values) >= EXACT_INTEGERS).any()
    ):
        # Missing values made them floats.
        values = np.fromiter(series.to_list(), object)
    return values, is_declared


def to_dense(X: TableLike) -> np.ndarray:
    return np.asarray(X.toarray() if sparse.issparse(X) else X, dtype=np.float64)


def extremes(X: Matrix) -> tuple[np.ndarray, np.ndarray]:
    """Return the least and the greatest cell of each column, ignoring NaN."""
    if sparse.issparse(X):
        parts = (X[rows].tocsc() for rows in batches(X))
        X = np.vstack([to_dense(end(0)) for p in parts for end in (p.nanmin, p.nanmax)])
    return to_dense(np.fmin.reduce(X)), to_dense(np.fmax.reduce(X))


def without_duplicates(X: Matrix) -> Matrix:
    """Add up the entries that share a cell, in a copy if there are any."""
    if X.has_canonical_format or all(
        _summed(X[rows]).nnz == X[rows].nnz for rows in batches(X)
    ):
        return X
    return _summed(X.copy())


def _summed(X: Matrix) -> Matrix:
    X.sum_duplicates()
    return X
