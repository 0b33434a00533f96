"""Find the columns, and the per-column values, that a threat's fields name."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from .._data.table import Table
from .expressions import quote


def find_column(table: Table, key: Hashable, field: str) -> int:
    if table.names is not None and key in table.names:
        return table.names.index(key)
    # In a frame whose names are integers, an integer is never a position.
    is_position = isinstance(key, int) and not any(
        isinstance(name, int) for name in table.names or ()
    )
    if is_position and -table.n_columns <= key < table.n_columns:
        return key % table.n_columns
    if table.names is not None:
        known = f"Its columns are {table.names}."
    else:
        known = (
            f"It has {table.n_columns} columns; names need a DataFrame. If a step "
            "comes before the encoder, pass it as the encoder's preprocessor instead."
        )
    raise ValueError(f"The threat's {field} names column {key!r}, not in X. {known}")


def find_named_column(table: Table, name: str, text: str, field: str) -> int:
    """Find a numeric column that the expression `text` names."""
    names = table.names or range(table.n_columns)
    found = [j for j, known in enumerate(names) if str(known) == name]
    if not found and not any(isinstance(known, str) for known in names):
        found = [j for j, known in enumerate(names) if f"x{known}" == name]
    where = f"{quote(text)} in the threat's {field} names column {name!r}"
    if len(found) != 1:
        known = table.names or f"x0 to x{table.n_columns - 1}"
        problem = "more than once in X" if found else "not in X"
        raise ValueError(f"{where}, which is {problem}. Its columns are {known}.")
    if found[0] in table.levels:
        raise ValueError(
            f"{where}, which holds strings or categories. Give it a numeric dtype."
        )
    return found[0]


def find_columns(table: Table, keys: tuple | None, field: str) -> np.ndarray:
    """Return the mask of the columns that a field lists by index, mask or name."""
    if keys and all(isinstance(key, bool) for key in keys):
        _check_length(table, keys, field)
        return np.array(keys)
    if keys and len(keys) == table.n_columns > len(set(keys)) and set(keys) <= {0, 1}:
        raise ValueError(
            f"The threat's {field} could be a mask, or the positions "
            f"{sorted(set(keys))}. For a mask, use True and False; for positions, list "
            "each once."
        )
    return table.mask(find_column(table, key, field) for key in keys or ())


def per_column(table: Table, values: Any, field: str, default: float) -> np.ndarray:
    """Return one float per column, with `default` where a field gives none."""
    by_column: list[Any] = [None] * table.n_columns
    if isinstance(values, Mapping):
        for key, value in values.items():
            by_column[find_column(table, key, field)] = value
    elif not isinstance(values, tuple):
        by_column = [values] * table.n_columns
    elif len(values) == table.n_columns - len(table.levels):
        numeric = iter(values)
        for column in range(table.n_columns):
            by_column[column] = None if column in table.levels else next(numeric)
    else:
        _check_length(table, values, field)
        by_column = list(values)
    try:
        return np.array([float(default if v is None else v) for v in by_column])
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"The threat's {field} must hold one number per column; got {values!r}."
        ) from error


def reject(table: Table, columns: np.ndarray, problem: str) -> None:
    """Raise if any column is flagged, naming them where `problem` has ``{}``."""
    if columns.any():
        raise ValueError(problem.format(describe(table, columns)))


def describe(table: Table, columns: np.ndarray) -> str:
    names = [table.describe(column) for column in np.flatnonzero(columns).tolist()]
    more = f" and {len(names) - 8} more" if len(names) > 8 else ""
    return f"column{'s' * (len(names) > 1)} {', '.join(names[:8])}{more}"


def _check_length(table: Table, values: tuple, field: str) -> None:
    if len(values) != table.n_columns:
        raise ValueError(
            f"The threat's {field} has {len(values)} entries, but X has "
            f"{table.n_columns} columns. Give one per column, or use names."
        )
