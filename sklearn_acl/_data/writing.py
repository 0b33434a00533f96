"""Write moved cells back, keeping the dtype of an array or a column where it can."""

from decimal import Decimal
from typing import TYPE_CHECKING, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse

from .._typing import Matrix

if TYPE_CHECKING:
    import pandas as pd

EXACT_INTEGERS = 2**53  # float64 holds every integer up to this one


class Edit(NamedTuple):
    """New cells for some rows. Each array has shape (n_rows, n_columns)."""

    cells: np.ndarray
    moves: np.ndarray  # exact even where a cell is too large to show them
    moved: np.ndarray
    integral: np.ndarray  # where an integer dtype is kept, if the new cells are whole

    def columns(self, columns: int | list[int]) -> "Edit":
        return Edit(*(part[:, columns] for part in self))


def write_array(values: np.ndarray, edit: Edit) -> np.ndarray:
    """Copy `values` with the moved cells written in, widening the dtype if it must."""
    moved = edit.moved
    if values.dtype.kind == "f":
        return np.where(moved, round_towards(edit.cells, values), values).astype(
            values.dtype, copy=False
        )
    old, new, moves = values[moved], edit.cells[moved], edit.moves[moved]
    slid = np.isfinite(moves)  # rather than filled or blanked
    huge = np.flatnonzero((abs(new) >= EXACT_INTEGERS) & slid)
    exact = [int(old[i]) + int(moves[i]) for i in huge]
    if is_whole(edit) and slid.all():
        new = new.clip(-EXACT_INTEGERS, EXACT_INTEGERS).astype(np.int64)
        if exact:
            new = new.astype(object)
            new[huge] = exact
        dtype = _integer_dtype(new, values.dtype)
    else:
        for i, target in zip(huge, exact, strict=True):
            new[i] = target  # which rounds, perhaps out of the budget
            if abs(int(new[i]) - int(old[i])) > abs(moves[i]):
                new[i] = np.nextafter(new[i], -moves[i] * np.inf)
        dtype = np.dtype(object if values.dtype == object else np.float64)
    values = values.astype(dtype)
    values[moved] = new
    return values


def write_sparse(X: Matrix, edit: Edit) -> Matrix:
    """Keep the stored zeros of a CSR matrix: XGBoost tells them from absent cells."""
    values = write_array(X.toarray(), edit)
    is_stored = values != 0
    at = np.arange(X.shape[0]).repeat(np.diff(X.indptr)), X.indices
    is_stored[at] |= ~edit.moved[at]
    pattern = sparse.csr_array(is_stored)
    return type(X)((values[is_stored], pattern.indices, pattern.indptr), X.shape)


def is_whole(edit: Edit) -> bool:
    """Whether no moved cell is a fraction, in a column that should hold integers."""
    has_fractions = (edit.cells[edit.moved] % 1 > 0).any()
    return bool(edit.integral[edit.moved].all() and not has_fractions)


def round_towards(new: np.ndarray, old: np.ndarray) -> np.ndarray:
    """Cast to the dtype of `old`, never rounding out of the attacker's budget."""
    if old.dtype == new.dtype:
        return new
    with np.errstate(invalid="ignore", over="ignore"):
        cast = new.astype(old.dtype)
        overshot = np.abs(cast.astype(np.float64) - old) > np.abs(new - old)
    return np.where(overshot, np.nextafter(cast, old), cast)


def _integer_dtype(whole: np.ndarray, dtype: np.dtype) -> np.dtype:
    """Return `dtype` if some integers fit in it, and else one in which they do."""
    if dtype == np.object_ or not len(whole):
        return dtype
    for each in (dtype, np.dtype(np.int64)):
        least, most = (
            (0, 1) if each.kind == "b" else (np.iinfo(each).min, np.iinfo(each).max)
        )
        if least <= int(whole.min()) and int(whole.max()) <= most:
            return each
    return np.dtype(np.float64)


def pandas_column(
    original: "pd.Series", values: np.ndarray, whole: bool
) -> "pd.Series":
    """Return new values in the dtype of a column, or in the nearest that holds them."""
    import pandas as pd

    column = pd.Series(values, index=original.index, dtype=values.dtype)
    dtype = original.dtype
    if isinstance(dtype, np.dtype):  # `values` of numbers have the right dtype already
        is_lossless = values.dtype == object and (whole or dtype.kind in "mM")
        return column.astype(dtype) if is_lossless else column
    if isinstance(dtype, pd.CategoricalDtype):
        unknown = pd.Index(column.dropna().unique()).difference(dtype.categories)
        return column.astype(original.cat.add_categories(unknown).dtype)
    if isinstance(dtype, pd.SparseDtype) and values.dtype != dtype.subtype:
        dtype = pd.SparseDtype(values.dtype, 0)
    is_exact = dtype.kind in "biu" or dtype.type is Decimal
    if isinstance(dtype, pd.SparseDtype) or not is_exact:
        return column.astype(dtype)
    missing = column.isna().to_numpy()
    numbers = np.where(missing, 0, values)
    if not whole or dtype.type is Decimal:
        floats = pd.arrays.FloatingArray(numbers.astype(np.float64), missing)
        return pd.Series(floats, index=original.index)
    numbers = numbers.astype(_integer_dtype(numbers, dtype.numpy_dtype))
    column = pd.Series(pd.array(numbers), index=original.index).mask(missing)
    return column.astype(dtype) if numbers.dtype == dtype.numpy_dtype else column


def narwhals_column(original: nw.Series, values: np.ndarray, whole: bool) -> nw.Series:
    """Do the same for a column of polars or pyarrow."""
    missing, dtype = (values != values) | np.equal(values, None), original.dtype  # type: ignore[call-overload]
    if dtype.is_float():  # in which NaN and null differ
        missing &= ~original.is_nan().fill_null(False).to_numpy()
    items = values[~missing]
    if dtype.is_integer() or dtype == nw.Boolean:
        own = original.head(0).to_numpy().dtype
        items = items.astype(_integer_dtype(items, own) if whole else np.float64)
        if items.dtype != own:
            dtype = nw.Int64() if items.dtype.kind == "i" else nw.Float64()
    elif dtype.is_decimal():
        items, dtype = items.astype(np.float64), nw.Float64()
    elif isinstance(dtype, nw.Enum):
        dtype = nw.Enum(dict.fromkeys([*dtype.categories, *items]))
    elif dtype.is_temporal():
        values = values.astype(original.head(0).to_numpy().dtype)
        column = nw.new_series(original.name, values, backend=original.implementation)
        return column.cast(dtype)
    cells = np.full(len(values), None)
    cells[~missing] = items
    return nw.new_series(
        original.name, cells.tolist(), dtype, backend=original.implementation
    )
