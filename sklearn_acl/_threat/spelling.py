"""Notice a listed level that is another spelling of one in X."""

from contextlib import suppress

import numpy as np

from .._data.labels import is_missing
from .._data.table import Table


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


def _spelling(level: object) -> object:
    """Ignore case, padding, quotes, and whether a number is held as a string."""
    text = level.decode(errors="replace") if isinstance(level, bytes) else str(level)
    text = text.strip(" \t\r\n\xa0'\"").casefold()
    with suppress(ValueError):
        return float(text)
    return text
