"""Warn of threats that are valid, but probably not what was meant."""

import warnings
from collections.abc import Mapping

import numpy as np

from .._data.labels import is_missing
from .._data.table import Table
from .columns import describe, find_columns
from .model import ThreatModel

_MIN_SHARE_OF_NUMBERS = 0.6  # the rest may be placeholders, such as "?"
_MAX_LEVELS_READ = 1000


def warn_if_numbers_are_levels(
    threat: ThreatModel, table: Table, unlisted: np.ndarray, moves_anything: bool
) -> None:
    """Numbers held as strings or categories stay put, which may be a surprise."""
    if moves_anything:
        scale = threat.scale if isinstance(threat.scale, Mapping) else {}
        named = tuple(key for key, value in scale.items() if not is_missing(value))
        suspect = find_columns(table, named, "scale")
        for column in np.flatnonzero(unlisted).tolist():
            suspect[column] |= _spells_numbers(table.levels[column])
        unlisted = unlisted & suspect
    if unlisted.any():
        warnings.warn(
            f"Nothing moves in {describe(table, unlisted)}: strings and categories "
            "cannot slide. Convert numbers to a numeric dtype, and list the rest in "
            "the threat's categories or immutable.",
            stacklevel=2,
        )


def warn_if_levels_are_misspelt(
    table: Table, column: int, listed: np.ndarray, present: np.ndarray
) -> None:
    """Point out a listed level that X holds only in another spelling.

    A level that is merely absent is no mistake: few rows may be scored.
    """
    if column not in table.levels:
        return
    held = (table.level(column, cell) for cell in present)
    spellings = {_spelling(level): level for level in held if not is_missing(level)}
    for cell in np.setdiff1d(listed, present):
        level = table.level(column, cell)
        if _spelling(level) in spellings:
            warnings.warn(
                f"The threat's categories lists {level!r} for column "
                f"{table.describe(column)}, which matches no row, though X holds "
                f"{spellings[_spelling(level)]!r}. Spell the levels as X does.",
                stacklevel=2,
            )
            return


def warn_if_bounds_are_pairs(threat: ThreatModel, table: Table) -> None:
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
        warnings.warn(
            f"The threat's bounds are read as (low, high), with the lows {ends[0]} and "
            f"the highs {ends[1]}, but look like one range for each column. To say "
            "which is meant, give two dicts by column: ({...lows}, {...highs}).",
            stacklevel=2,
        )


def _number(level: object) -> float | None:
    try:
        return float(str(level))
    except ValueError:
        return None


def _spells_numbers(levels: list[object]) -> bool:
    texts = [level for level in levels[:_MAX_LEVELS_READ] if isinstance(level, str)]
    count = sum(_number(text) is not None for text in texts)
    return count > _MIN_SHARE_OF_NUMBERS * len(texts)


def _spelling(level: object) -> object:
    """Ignore case, padding, quotes, and whether a number is held as a string."""
    text = level.decode(errors="replace") if isinstance(level, bytes) else str(level)
    text = text.strip(" \t\r\n\xa0'\"").casefold()
    return text if _number(text) is None else _number(text)
