"""Read `monotonic_cst`, which speaks of raw columns, as a sign for each feature."""

from typing import Any

import numpy as np

from .._data.table import Table
from .._threat.columns import reject
from .default_preprocessor import DefaultPreprocessor


def feature_signs(
    constraints: Any, table: Table, preprocessor: Any, n_features: int
) -> tuple[int, ...] | None:
    """Return -1, 0 or 1 for each feature, or None if none is constrained."""
    if constraints is None or not (signs := _column_signs(constraints, table)).any():
        return None
    if isinstance(preprocessor, DefaultPreprocessor):
        is_number = np.array(preprocessor.kinds_) == "number"
        reject(
            table,
            (signs != 0) & ~is_number,
            "monotonic_cst constrains {}, but only numbers have an order. Convert to "
            "numbers, or give 0.",
        )
        signs = signs[is_number]  # the numbers are its first features
    elif preprocessor is not None:
        raise ValueError(
            "monotonic_cst cannot be guaranteed through a preprocessor, which may "
            "reverse or mix columns. Leave preprocessor out: the encoder reads strings "
            "and gaps by itself."
        )
    return tuple(np.pad(signs, (0, n_features - len(signs))).tolist())


def _column_signs(constraints: Any, table: Table) -> np.ndarray:
    if hasattr(constraints, "items"):  # a dict or a Series
        constraints = dict(constraints.items())
        names = table.names or []
        if unknown := [name for name in constraints if name not in names]:
            raise ValueError(
                f"monotonic_cst names {unknown}, not among the columns of X, {names}. "
                "For an X without names, give one value for each column."
            )
        constraints = [constraints.get(name, 0) for name in names]
    signs = np.asarray(constraints, dtype=object)
    if signs.shape != (table.n_columns,) or any(s not in (-1, 0, 1) for s in signs):
        raise ValueError(
            f"monotonic_cst must hold -1, 0 or 1 for each of the {table.n_columns} "
            f"columns of X, or map column names to them; got {constraints!r}."
        )
    return signs.astype(int)
