"""A threat and its size, resolved against the columns of one table."""

import warnings
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np

from .._table import Table, extremes
from .._validation import check_number
from .categories import Categories
from .columns import describe, find_columns, per_column, reject
from .model import COLUMN_FIELDS, ThreatModel, check_threat

# A budget such as 0.29 * 100 falls a rounding error short of the 29 that was meant.
_WHOLE_TOLERANCE = 1e-9


class Adversary:
    """What an attacker may do to each column of a table.

    Parameters
    ----------
    threat : ThreatModel or None
    table : Table
    epsilon : float
    default_scale : float or ndarray, default=1.0
        Stands in for a threat that has no `scale`.

    Attributes
    ----------
    budget : ndarray of shape (n_columns,)
        How far each column may slide; 0 for categories and immutable columns.
    bounds : (ndarray, ndarray), each of shape (n_columns,)
    unit : ndarray of shape (n_coordinates,)
        What a perturbation of 1 adds to each coordinate.
    """

    def __init__(
        self,
        threat: ThreatModel | None,
        table: Table,
        epsilon: float,
        default_scale: float | np.ndarray = 1.0,
    ) -> None:
        check_number(epsilon, "epsilon")
        self.threat = threat = check_threat(threat)
        self.table = table
        immutable, integer, rises, falls = (
            find_columns(table, getattr(threat, name), name) for name in COLUMN_FIELDS
        )
        self.categories = Categories(threat, table, immutable, active=epsilon > 0)
        is_level = np.isin(np.arange(table.n_columns), list(table.levels))
        slides = ~(immutable | is_level | self.categories.columns)
        self.budget = epsilon * self._scale(slides, default_scale)
        self.integer = integer & slides
        self.bounds = self._lower, self._upper = self._bounds(slides)
        self._check_directions(rises & ~immutable, falls & ~immutable, slides)
        self._check_integers(integer & is_level & ~immutable)
        self._warn_if_numbers_are_levels(
            is_level & ~(immutable | self.categories.columns), epsilon
        )
        self._down = np.where(rises, 0, -self.budget)
        self._up = np.where(falls, 0, self.budget)
        self._has_bounds = np.isfinite(self.bounds).any()
        self.unit = np.ones(self.categories.n_coordinates)
        self.unit[: table.n_columns] = np.where(self.budget > 0, self.budget, 1)

    @cached_property
    def moves_anything(self) -> bool:
        return bool(self.budget.any() or len(self.categories.switchable()))

    @cached_property
    def can_change(self) -> np.ndarray:
        """The mask of the columns that some legal edit may change, in any way."""
        changes = (self.budget > 0) | self.categories.in_one_hot
        changes[list(self.categories.appended)] = True
        return changes

    @property
    def has_closed_form(self) -> bool:
        """Whether `Region.maximize` finds the exact maximum of a linear function."""
        return True

    def coordinates(self, rows: np.ndarray) -> np.ndarray:
        """Return rows as a network reads them: cells, then one-hot categories."""
        return self.categories.expand(self.table.rows(rows))

    def box(
        self, cells: np.ndarray, attacked: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the least and the greatest move of each cell, in input units."""
        low, high = self._down[None], self._up[None]
        if self._has_bounds:
            low = np.maximum(low, np.minimum(self._lower - cells, 0))
            high = np.minimum(high, np.maximum(self._upper - cells, 0))
        if self.integer.any():
            low = np.where(self.integer, np.ceil(low - _WHOLE_TOLERANCE), low)
            high = np.where(self.integer, np.floor(high + _WHOLE_TOLERANCE), high)
        missing = np.isnan(cells)
        if missing.any() or not attacked.all():
            fixed = missing | ~attacked[:, None]
            low, high = np.where(fixed, 0, low), np.where(fixed, 0, high)
        return low, high

    def apply(self, rows: np.ndarray, delta: np.ndarray) -> Any:
        """Return some rows of the user's container, moved by a legal perturbation."""
        before = self.table.rows(rows)
        cells = self.categories.contract(
            self.categories.expand(before) + delta * self.unit
        )
        cells[:, self.integer] = cells[:, self.integer].round()
        # Adding the distance to a bound can land a rounding error beyond it.
        cells = cells.clip(np.fmin(self._lower, before), np.fmax(self._upper, before))
        return self.table.rebuild(rows, cells, self.integer | self.categories.columns)

    def controls(self, classes: np.ndarray) -> np.ndarray:
        """Return the mask of the classes whose rows the attacker may edit."""
        known = classes.tolist()
        listed = known if self.threat.classes is None else self.threat.classes
        if unknown := [name for name in listed if name not in known]:
            raise ValueError(
                f"The threat's classes lists {unknown}, but the classes are {known}."
            )
        return np.array([name in listed for name in known])

    def check_within_bounds(self) -> None:
        (lower, upper), (least, greatest) = self.bounds, extremes(self.table.cells)
        # A scaler's output can miss its own range by a float32 rounding error.
        below = least < lower - 1e-6 * (np.abs(lower) + self.budget)
        above = greatest > upper + 1e-6 * (np.abs(upper) + self.budget)
        reject(
            self.table,
            below | above,
            "X breaks the threat's bounds in {}. Bounds are in the units of the X "
            "given to this call: widen them, or clip X.",
        )

    def warn_if_too_coarse(self) -> None:
        """Attacked rows keep their dtype, in which a small move can round to none."""
        rows = self.table.sample(32)
        before = self.table.rows(rows)
        moved = self.table.rebuild(
            rows, before + self.budget, np.zeros(before.shape[1], bool)
        )
        moves = Table(moved).rows() - before
        if (stuck := (self.budget > 0) & (np.fmax.reduce(moves) == 0)).any():
            warnings.warn(
                f"The budget of {describe(self.table, stuck)} is below the precision "
                "of X's dtype, so nothing moves there. Convert X to float64, subtract "
                "the offset, or use immutable.",
                stacklevel=2,
            )

    def _scale(self, slides: np.ndarray, default: float | np.ndarray) -> np.ndarray:
        if self.threat.scale is None:
            return np.where(slides, default, 0)
        scale = per_column(self.table, self.threat.scale, "scale", default=np.nan)
        reject(
            self.table,
            slides & ~(np.isfinite(scale) & (scale >= 0)),
            "The threat's scale needs a finite number >= 0 for {}. Give one, or list "
            "those columns in immutable.",
        )
        return np.where(slides, scale, 0)

    def _bounds(self, slides: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        low, high = self.threat.bounds or (None, None)
        lower = np.where(
            slides, per_column(self.table, low, "bounds", -np.inf), -np.inf
        )
        upper = np.where(slides, per_column(self.table, high, "bounds", np.inf), np.inf)
        reject(
            self.table,
            ~(lower <= upper),
            "The threat's bounds need low <= high, without NaN, in {}.",
        )
        return lower, upper

    def _check_directions(
        self, rises: np.ndarray, falls: np.ndarray, slides: np.ndarray
    ) -> None:
        reject(
            self.table,
            rises & falls,
            "The threat lists {} in both increase_only and decrease_only. Keep one, or "
            "use immutable.",
        )
        for field, columns in (("increase_only", rises), ("decrease_only", falls)):
            reject(
                self.table,
                columns & ~slides,
                f"The threat's {field} lists categorical {{}}, but categories have no "
                "order. List the values to switch to in categories instead.",
            )

    def _warn_if_numbers_are_levels(self, unlisted: np.ndarray, epsilon: float) -> None:
        """Numbers held as strings or categories stay put, which may be a surprise."""
        if self.moves_anything:
            named = self.threat.scale if isinstance(self.threat.scale, Mapping) else ()
            unlisted = unlisted & find_columns(self.table, tuple(named), "scale")
        if epsilon and unlisted.any():
            warnings.warn(
                f"Nothing moves in {describe(self.table, unlisted)}: strings and "
                "categories cannot slide. Convert numbers to a numeric dtype, and "
                "list the rest in the threat's categories or immutable.",
                stacklevel=2,
            )

    def _check_integers(self, not_numeric: np.ndarray) -> None:
        reject(self.table, not_numeric, "The threat's integer lists non-numeric {}.")
        reject(
            self.table,
            self.table.fractional(self.integer),
            "The threat's integer lists {}, where X holds fractions. Round them, or "
            "apply the threat before any scaler.",
        )
        stuck = self.integer & (self.budget > 0) & (self.budget < 1 - _WHOLE_TOLERANCE)
        if stuck.any():
            warnings.warn(
                f"The budget of integer {describe(self.table, stuck)} rounds to zero, "
                "so nothing moves there. Raise epsilon or scale, or use immutable.",
                stacklevel=2,
            )
