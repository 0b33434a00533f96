"""The `scale` and `relative` fields, resolved against a table."""

import numpy as np

from .._data.containers import extremes
from .._data.spread import has_three_values, spread
from .._data.table import Table
from .columns import per_column, reject
from .model import ThreatModel

_MIN_ROWS_FOR_STD = 10


class Scales:
    """How far each cell may slide at ε = 1: `fixed`, plus `shares` of its magnitude.

    Parameters
    ----------
    threat : ThreatModel
    table : Table
    slides : ndarray of bool, shape (n_columns,)
    measured : ndarray of shape (n_columns,), or None
        Stands in for the threat's `scale`.

    Attributes
    ----------
    fixed, shares : ndarray of shape (n_columns,)
        Both are 0 where a column does not slide.
    """

    def __init__(
        self,
        threat: ThreatModel,
        table: Table,
        slides: np.ndarray,
        measured: np.ndarray | None,
    ) -> None:
        self._table = table
        shares = per_column(table, threat.relative, "relative", np.nan)
        if measured is not None:
            fixed = measured
        elif threat.scale == "std":
            if table.n_rows < _MIN_ROWS_FOR_STD:
                raise ValueError(
                    f'scale="std" needs {_MIN_ROWS_FOR_STD} rows or more, and X has '
                    f"{table.n_rows}. Give the amounts, measured on more rows: "
                    "scale={column: amount}."
                )
            fixed = deviations(table)
        else:
            is_stated = threat.scale is not None or threat.relative not in (None, {})
            fixed = per_column(table, threat.scale, "scale", np.nan if is_stated else 1)
        is_left_out = slides & np.isnan(fixed) & np.isnan(shares)
        if is_left_out.any():  # an empty column needs none, and its `std()` is NaN
            is_left_out &= ~np.isnan(extremes(table.cells)[0])
        reject(
            table,
            is_left_out,
            "The threat's scale and relative give no amount for {}. Give one, or 0. To "
            'keep still every column that no field names, pass others="immutable".',
        )
        amounts = np.array([fixed, shares])
        amounts = np.where(slides & ~np.isnan(amounts), amounts, 0)
        for field, amount in zip(("scale", "relative"), amounts, strict=True):
            reject(
                table,
                np.isinf(amount) | (amount < 0),
                f"The threat's {field} needs a finite number >= 0 for {{}}.",
            )
        self.fixed, self.shares = amounts

    def of(self, cells: np.ndarray) -> np.ndarray:
        """Return the scale of each cell, (n_rows or 1, n_columns)."""
        if not self.shares.any():
            return self.fixed[None]
        return self.fixed + self.shares * _magnitudes(cells, self._table.markers)

    def mean(self) -> np.ndarray:
        """Return each column's mean scale over the rows of the table."""
        table = self._table
        columns, totals = np.flatnonzero(self.shares), np.zeros(table.n_columns)
        for cells in table.batches(columns) if len(columns) else ():
            totals[columns] += _magnitudes(cells, table.markers[columns]).sum(axis=0)
        return self.fixed + self.shares * totals / table.n_rows


def deviations(table: Table) -> np.ndarray:
    """Return the standard deviation of each column of more than two values, or 0."""
    found = spread(table.cells)[1] * has_three_values(table.cells)
    least, greatest = extremes(table.cells)
    is_marked = (least <= table.markers) & (table.markers <= greatest)
    for column in np.flatnonzero(
        is_marked | np.isinf([least, greatest]).any(0)
    ).tolist():
        cells = table.column(column)
        cells = cells[np.isfinite(cells) & (cells != table.markers[column])]
        found[column] = cells.std() if len(np.unique(cells)) > 2 else 0
    return found


def _magnitudes(cells: np.ndarray, markers: np.ndarray) -> np.ndarray:
    """A cell that is missing or infinite cannot slide, so it counts as 0."""
    return np.nan_to_num(abs(cells), posinf=0) * (cells != markers)
