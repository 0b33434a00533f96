"""Write moved cells back, keeping the dtype of an array or a column where it can."""

from typing import Any

import numpy as np


def write_array(
    values: np.ndarray, cells: np.ndarray, moved: np.ndarray, integral: np.ndarray
) -> np.ndarray:
    """Copy `values` with the moved cells written in, widening the dtype if it must."""
    new = cells[moved]
    if values.dtype.kind == "f":
        new = _round_towards(new, values[moved])
    elif (moved & ~integral).any():
        values = values if values.dtype == object else values.astype(np.float64)
    else:
        new = new.astype(np.int64)
        if not _fits(new, values.dtype):
            values = values.astype(np.int64)
    values = values.copy()
    values[moved] = new
    return values


def _fits(whole: np.ndarray, dtype: np.dtype) -> bool:
    return bool((whole.astype(dtype) == whole).all())


def _round_towards(new: np.ndarray, old: np.ndarray) -> np.ndarray:
    """Cast to the dtype of `old`, never rounding out of the attacker's budget."""
    cast = new.astype(old.dtype)
    overshot = np.abs(cast.astype(np.float64) - old) > np.abs(new - old)
    return np.where(overshot, np.nextafter(cast, old), cast)


def pandas_column(original: Any, values: np.ndarray, keep_dtype: bool) -> Any:
    import pandas as pd

    column = pd.Series(values, index=original.index, dtype=values.dtype)
    dtype = original.dtype
    if isinstance(dtype, np.dtype):  # `values` already has the dtype that it should
        return column
    if isinstance(dtype, pd.CategoricalDtype):
        unknown = pd.Index(column.dropna().unique()).difference(dtype.categories)
        return column.astype(original.cat.add_categories(unknown).dtype)
    if isinstance(dtype, pd.SparseDtype) and values.dtype != dtype.subtype:
        dtype = pd.SparseDtype(values.dtype, 0)
    if isinstance(dtype, pd.SparseDtype) or dtype.kind not in "biu":
        return column.astype(dtype)
    column = column.map(float, na_action="ignore").astype("Float64")
    if not keep_dtype:
        return column
    whole = column.dropna().to_numpy(np.int64)
    return column.astype(dtype if _fits(whole, dtype.numpy_dtype) else "Int64")


def polars_column(original: Any, values: np.ndarray, keep_dtype: bool) -> Any:
    import polars as pl

    column = pl.Series(original.name, values.tolist(), strict=False)
    column = column.set(original.is_null(), None) if original.null_count() else column
    dtype = original.dtype if keep_dtype or original.dtype.is_float() else pl.Float64
    if column.cast(dtype, strict=False).null_count() == column.null_count():
        return column.cast(dtype)
    if isinstance(dtype, pl.Enum):
        levels = dict.fromkeys([*dtype.categories, *column.drop_nulls()])
        return column.cast(pl.Enum(list(levels)))
    return column.cast(pl.Int64)
