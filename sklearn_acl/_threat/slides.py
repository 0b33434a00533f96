"""Which columns slide, in which direction, and between which bounds."""

from collections.abc import Mapping

import numpy as np

from .._data.table import Table
from .columns import find_columns, per_column, reject
from .model import COLUMN_FIELDS, ThreatModel


class SlidingColumns:
    """Resolves those fields, and refuses any that asks another column to slide.

    Parameters
    ----------
    threat : ThreatModel
    table : Table
    listed, derived : ndarray of bool, shape (n_columns,)
        The columns in `categories` or `one_hot`, and those in `derived`.

    Attributes
    ----------
    columns, integer, rises, falls : ndarray of bool, shape (n_columns,)
        The columns that slide, and those that the threat limits in these ways.
    unlisted : ndarray of bool, shape (n_columns,)
        The columns that nothing but their dtype keeps still.
    bounds : (ndarray, ndarray), each of shape (n_columns,)
    """

    def __init__(
        self, threat: ThreatModel, table: Table, listed: np.ndarray, derived: np.ndarray
    ) -> None:
        self._threat, self._table = threat, table
        immutable, self.integer, rises, falls = (
            find_columns(table, getattr(threat, name), name) for name in COLUMN_FIELDS
        )
        self.rises, self.falls = rises & ~immutable, falls & ~immutable
        asked = {
            "scale": self._given("scale"),
            "relative": self._given("relative"),
            "increase_only": self.rises,
            "decrease_only": self.falls,
        }
        stays = immutable | self._others(np.any(list(asked.values()), axis=0))
        by_dtype = table.flags | table.mask(table.levels)
        self.columns = ~(stays | by_dtype | derived | listed)
        self.unlisted = by_dtype & ~(stays | listed)
        table.check_numbers_as_text(self.unlisted)
        for field, columns in (asked | {"integer": self.integer}).items():
            reject(
                table,
                columns & self.unlisted,
                f"The threat's {field} names {{}}, but text, dates, categories and "
                "flags cannot slide. Give X a numeric dtype there, or list the column "
                "in categories, one_hot or immutable.",
            )
        is_relative = asked["relative"] & isinstance(threat.relative, Mapping)
        for columns, problem in (
            (
                derived & (listed | immutable),
                "The threat's derived says that {} follows its formula, and immutable, "
                "categories or one_hot that it does not. Keep one: a derived column "
                "never moves by itself.",
            ),
            (
                is_relative & (listed | derived),
                "The threat's relative names {}, but only numbers that move by "
                "themselves have a scale. Leave categories and derived columns out.",
            ),
            (
                self.rises & self.falls,
                "The threat lists {} in both increase_only and decrease_only. Keep "
                "one, or use immutable.",
            ),
            (
                (self.rises | self.falls) & listed,
                "The threat's increase_only or decrease_only lists categorical {}, but "
                "categories have no order. List the values to switch to in categories.",
            ),
            (
                table.fractional(self.integer & self.columns),
                "The threat's integer lists {}, where X holds fractions. Round them, "
                "or apply the threat before any scaler.",
            ),
        ):
            reject(table, columns, problem)
        self.bounds = self._bounds(self.columns | derived)

    def _given(self, field: str) -> np.ndarray:
        """Return the mask of the columns that get an amount of their own, above 0."""
        amounts = getattr(self._threat, field)
        if not isinstance(amounts, Mapping | tuple):
            return self._table.mask([])
        return np.nan_to_num(per_column(self._table, amounts, field, 0)) != 0

    def _others(self, named: np.ndarray) -> np.ndarray:
        """Return the mask of the columns that `others` keeps from sliding."""
        threat = self._threat
        if threat.others is None:
            return self._table.mask([])
        amounts = threat.relative if threat.scale is None else threat.scale
        if isinstance(amounts, Mapping | tuple):
            return ~named
        # With one amount for all, `integer` and `bounds` name columns too.
        named = named | self.integer
        for end in threat.bounds or ():
            if isinstance(end, Mapping):
                named |= find_columns(self._table, tuple(end), "bounds")
        if amounts and not named.any():
            raise ValueError(
                "The threat's scale or relative is for every column, and "
                'others="immutable" keeps every column still. Name those that slide, '
                "as in scale={column: amount}."
            )
        return ~named

    def _bounds(self, bounded: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        table, (low, high) = self._table, self._threat.bounds or (None, None)
        _check_not_pairs(table, low, high)
        lower = np.where(bounded, per_column(table, low, "bounds", -np.inf), -np.inf)
        upper = np.where(bounded, per_column(table, high, "bounds", np.inf), np.inf)
        reject(
            table,
            ~(lower <= upper),
            "The threat's bounds need low <= high, without NaN, in {}.",
        )
        return lower, upper


def _check_not_pairs(table: Table, low: object, high: object) -> None:
    """On two columns, a (low, high) for each column also reads as (lows, highs)."""
    if not all(isinstance(end, tuple) and len(end) == 2 for end in (low, high)):
        return
    columns = [j for j in range(table.n_columns) if j not in table.levels]
    given = np.array([low, high], dtype=np.float64)  # in which None is NaN
    if len(columns) != 2 or (given[:, 0] >= given[:, 1]).any():
        return
    cells = np.column_stack([table.column(j) for j in columns])
    as_read, as_pairs = (
        ((cells < least) | (cells > most)).sum() for least, most in (given, given.T)
    )
    if as_pairs <= as_read and not np.array_equal(given, given.T, equal_nan=True):
        raise ValueError(
            f"The threat's bounds could be the lows {low} and the highs {high}, or one "
            "range for each column. To say which is meant, give two dicts by column: "
            "({...lows}, {...highs})."
        )
