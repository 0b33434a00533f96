"""The `scale` and `relative` fields, resolved against a table."""

from collections.abc import Mapping

import numpy as np

from .._data.table import Table
from .columns import per_column, reject
from .model import ThreatModel


class Scales:
    """How far each cell may slide at ε = 1: `fixed`, plus `shares` of its magnitude.

    Parameters
    ----------
    threat : ThreatModel
    table : Table
    slides, immutable : ndarray of bool, shape (n_columns,)
    default : float or ndarray
        Stands in for a threat that has no `scale`.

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
        immutable: np.ndarray,
        default: float | np.ndarray,
    ) -> None:
        shares = per_column(table, threat.relative, "relative", default=0)
        reject(
            table,
            (shares != 0)
            & ~(slides | immutable)
            & isinstance(threat.relative, Mapping),
            "The threat's relative names {}, but only numbers that move by "
            "themselves have a scale. Leave categories and derived columns out.",
        )
        reject(
            table,
            slides & ~(np.isfinite(shares) & (shares >= 0)),
            "The threat's relative needs a finite share >= 0 for {}.",
        )
        is_named = ~np.isnan(per_column(table, threat.relative, "relative", np.nan))
        if threat.scale is None:
            fixed = np.where(is_named, 0, default)
        else:
            fixed = per_column(table, threat.scale, "scale", default=np.nan)
            fixed[is_named & np.isnan(fixed)] = 0
            reject(
                table,
                slides & ~(np.isfinite(fixed) & (fixed >= 0)),
                "The threat's scale needs a finite number >= 0 for {}. Give one, or "
                "list those columns in immutable.",
            )
        self.fixed, self.shares = np.where(slides, [fixed, shares], 0)

    def of(self, cells: np.ndarray) -> np.ndarray:
        """Return the scale of each cell, (n_rows or 1, n_columns)."""
        if not self.shares.any():
            return self.fixed[None]
        return self.fixed + self.shares * _magnitudes(cells)

    def mean(self, table: Table) -> np.ndarray:
        """Return each column's mean scale over the rows of a table."""
        columns, totals = np.flatnonzero(self.shares), np.zeros(table.n_columns)
        for cells in table.batches(columns) if len(columns) else ():
            totals[columns] += _magnitudes(cells).sum(axis=0)
        return self.fixed + self.shares * totals / table.n_rows


def _magnitudes(cells: np.ndarray) -> np.ndarray:
    """A cell that is missing or infinite cannot move, so it counts as 0."""
    return np.nan_to_num(abs(cells), posinf=0)
