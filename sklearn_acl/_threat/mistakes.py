"""Refuse threats that are valid, but have a second and likelier reading."""

from contextlib import suppress

import numpy as np

from .._data.labels import is_missing
from .._data.table import Table
from .model import ThreatModel


def check_spelling(
    table: Table, column: int, listed: np.ndarray, present: np.ndarray
) -> None:
    """Refuse a listed level that X holds only in another spelling.

    A level that is merely absent is no mistake: few rows may be scored.
    """
    if column not in table.levels:
        return
    held = (table.level(column, cell) for cell in np.setdiff1d(present, listed))
    spellings = {_spelling(level): level for level in held if not is_missing(level)}
    for cell in np.setdiff1d(listed, present):
        level = table.level(column, cell)
        if (other := spellings.get(_spelling(level))) is not None:
            raise ValueError(
                f"The threat's categories lists {level!r} for column "
                f"{table.describe(column)}, which matches no row, though X holds "
                f"{other!r}. Spell it as X does or, if they are two levels, list both."
            )


def check_bounds_are_ends(threat: ThreatModel, table: Table) -> None:
    """On two columns, a (low, high) for each column also reads as (lows, highs)."""
    ends = threat.bounds or ()
    if not ends or not all(isinstance(end, tuple) and len(end) == 2 for end in ends):
        return
    columns = [j for j in range(table.n_columns) if j not in table.levels]
    given = np.array(ends, dtype=np.float64)  # in which None is NaN
    if len(columns) != 2 or (given[:, 0] >= given[:, 1]).any():
        return
    cells = np.column_stack([table.column(j) for j in columns])
    as_read, as_pairs = (
        ((cells < low) | (cells > high)).sum() for low, high in (given, given.T)
    )
    if as_pairs <= as_read and not np.array_equal(given, given.T, equal_nan=True):
        raise ValueError(
            f"The threat's bounds could be the lows {ends[0]} and the highs {ends[1]}, "
            "or one range for each column. To say which is meant, give two dicts by "
            "column: ({...lows}, {...highs})."
        )


def _spelling(level: object) -> object:
    """Ignore case, padding, quotes, and whether a number is held as a string."""
    text = level.decode(errors="replace") if isinstance(level, bytes) else str(level)
    text = text.strip(" \t\r\n\xa0'\"").casefold()
    with suppress(ValueError):
        return float(text)
    return text
