"""Filling a missing cell, and blanking one that has a value."""

from typing import NamedTuple

import numpy as np

from .._data.labels import is_number
from .._data.table import Table
from .columns import find_columns, per_column
from .model import ThreatModel

_TOLERANCE = 1e-9


class Gap(NamedTuple):
    """A numeric column that can be filled or blanked, and its three coordinates.

    `present` and `missing` are the levels of a variable. A switch between them also
    sets `jump`, so that the cell's value is its clean one plus `jump`, with NaN as 0.
    Whatever is linear in a value and in a missing flag is thus linear in δ. A cell
    that switches does not slide.
    """

    low: float  # like `high`, NaN if the column cannot be filled
    high: float
    is_whole: bool
    can_blank: bool
    marker: float  # what a blank leaves
    group: int = -1
    present: int = -1
    missing: int = -1
    jump: int = -1

    @classmethod
    def read(
        cls,
        threat: ThreatModel,
        table: Table,
        column: int,
        fill: tuple | None,
        can_blank: bool,
    ) -> "Gap":
        whole = bool(find_columns(table, threat.integer, "integer")[column])
        marker = table.markers[column]
        if fill is None:
            return cls(np.nan, np.nan, whole, can_blank, marker)
        low, high = _range(table, column, fill)
        lower, upper = (
            per_column(table, end, "bounds", np.nan)[column]
            for end in threat.bounds or (None, None)
        )
        is_outside = low < lower or high > upper
        if whole:
            low, high = np.ceil(low), np.floor(high)
        else:  # a narrow float must not round out of the range
            ends = np.tile([[low], [high]], table.n_columns)
            low, high = table.as_stored(0 * ends + (low + high) / 2, ends)[:, column]
        # The marker is no value, even to a model that compares in float32.
        step = 1 if whole else abs(float(np.spacing(np.float32(marker))))
        low = low + step if low == marker else low
        high = high - step if high == marker else high
        if is_outside or low > high:
            raise ValueError(
                f"The threat's fill for column {table.describe(column)} must keep to "
                "its bounds, and hold a value that is no missing-value marker and, if "
                f"the column is in integer, whole; got {fill!r}."
            )
        return cls(low, high, whole, can_blank, marker)

    def at(self, group: int, block: np.ndarray) -> "Gap":
        present, missing, jump = block.tolist()
        return self._replace(group=group, present=present, missing=missing, jump=jump)

    def is_empty(self, cells: np.ndarray) -> np.ndarray:
        return np.isnan(cells) | (cells == self.marker)

    def jumps(self, cells: np.ndarray) -> np.ndarray:
        """Return the least and the greatest jump of a column's cells, (2, n_rows)."""
        ends = np.where(self.is_empty(cells), [[self.low], [self.high]], self.marker)
        return np.nan_to_num(ends) - np.nan_to_num(cells, posinf=0, neginf=0)

    def apply(self, cells: np.ndarray, delta: np.ndarray) -> np.ndarray:
        """Return a column's cells after the fills and blanks of a perturbation."""
        filled = (np.nan_to_num(cells) + delta[:, self.jump]).clip(self.low, self.high)
        filled = filled.round() if self.is_whole else filled
        cells = np.where(delta[:, self.present] > 0, filled, cells)
        return np.where(delta[:, self.missing] > 0, self.marker, cells)

    def is_legal(
        self, cells: np.ndarray, slides: np.ndarray, delta: np.ndarray
    ) -> np.ndarray:
        """Return where the jump and the slide agree with the switch."""
        switched, jump = delta[:, self.missing] != 0, delta[:, self.jump]
        low, high = self.jumps(cells) * switched
        noise = _TOLERANCE * abs(jump)
        legal = (low - noise <= jump) & (jump <= high + noise)
        if self.is_whole:
            legal &= abs((jump - low) - (jump - low).round()) <= noise
        return legal & ~(switched & (slides != 0))


def fill_levels(
    table: Table, column: int, fill: tuple, listed: tuple | None, can_blank: bool
) -> tuple:
    """Return the levels that a missing cell of a categorical column may take."""
    is_range = len(fill) == 2 and all(type(end) in (int, float) for end in fill)
    if is_range and column not in table.levels:
        low, high = _range(table, column, fill)
        fill = tuple(v for v in listed or (0, 1) if is_number(v) and low <= v <= high)
    elif is_range and listed is None:
        raise ValueError(
            f"The threat's fill gives a range for column {table.describe(column)}, "
            "which holds text, dates or categories. Give it a numeric dtype or, if "
            "those are two of its values, list them in categories too."
        )
    # A level is open to every row that can leave its own.
    if (listed is not None or can_blank) and set(fill) != set(listed or ()):
        raise ValueError(
            f"Column {table.describe(column)} is categorical, and the threat lets it "
            "switch in two ways. Give it the same values in fill and in categories."
        )
    return fill


def _range(table: Table, column: int, fill: tuple) -> tuple[float, float]:
    is_pair = len(fill) == 2 and all(map(is_number, fill))
    if not (is_pair and -np.inf < fill[0] <= fill[1] < np.inf):
        raise ValueError(
            f"The threat's fill for column {table.describe(column)} must be two finite "
            f"numbers, (low, high); got {fill!r}."
        )
    return float(fill[0]), float(fill[1])
