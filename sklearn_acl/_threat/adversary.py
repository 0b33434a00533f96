"""A threat and its size, resolved against the columns of one table."""

import warnings
from copy import copy
from dataclasses import replace
from functools import cached_property

import numpy as np

from .._data.table import Table
from .._data.writing import EXACT_INTEGERS
from .._typing import TableLike
from .._validation import check_number
from .categories import Categories
from .columns import describe, reject
from .expressions import quote
from .formulas import Formula, resolve_formulas
from .limits import Limits
from .model import ThreatModel, check_threat
from .relations import Constraint, Relations, resolve_constraints
from .scales import Scales
from .slides import SlidingColumns

_TOLERANCE = 1e-9


def whole_steps(budget: np.ndarray) -> np.ndarray:
    """Round down, though 0.29 * 100 falls just short of the 29 that was meant."""
    return np.floor(budget + _TOLERANCE)


class Adversary:
    """What an attacker may do to each column of a table.

    Parameters
    ----------
    threat : ThreatModel or None
    table : Table
    epsilon : float
    measured_scale : ndarray of shape (n_columns,), default=None
        Stands in for the threat's `scale`.

    Attributes
    ----------
    budget : ndarray of shape (n_columns,)
        How far each column may slide; for a `relative` one, on the average row. It is
        0 for categories, and for immutable and derived columns.
    bounds : (ndarray, ndarray), each of shape (n_columns,)
    integer : ndarray of bool, shape (n_columns,)
        The columns that slide by whole numbers.
    unit : ndarray of shape (n_coordinates,)
        What a perturbation of 1 adds to each coordinate.
    categories : Categories
    relations : Relations

    Notes
    -----
    In the methods, `cells` has shape (n_rows, n_columns), `rows` are positions in the
    table, `delta` has shape (n_rows, n_coordinates), and `share`, of shape (n_rows,),
    gives each row that multiple of ε.
    """

    def __init__(
        self,
        threat: ThreatModel | None,
        table: Table,
        epsilon: float,
        measured_scale: np.ndarray | None = None,
    ) -> None:
        check_number(epsilon, "epsilon")
        self.threat = threat = check_threat(threat)
        self.table, self.epsilon = table, epsilon
        self.categories = categories = Categories(threat, table, epsilon)
        formulas = resolve_formulas(threat, table)
        derived = table.mask(formula.column for formula in formulas)
        self._sliding = slides = SlidingColumns(
            threat, table, categories.listed, derived
        )
        self._scales = Scales(threat, table, slides.columns, measured_scale)
        self.budget = epsilon * self._scales.mean()
        self.integer = slides.integer & slides.columns
        self.bounds = self._lower, self._upper = slides.bounds
        self._has_bounds = np.isfinite(self.bounds).any()
        self.unit = np.ones(categories.n_coordinates)
        self.unit[: table.n_columns] = np.where(self.budget > 0, self.budget, 1)

        editable = (self.budget > 0) | categories.in_one_hot
        editable[[*categories.appended, *categories.gaps]] = True
        constraints = resolve_constraints(threat, table) + self._limits_of(derived)
        self.relations = Relations(formulas, constraints, editable, table.markers)
        self.can_change = editable | self.relations.derived
        self._whole = self._whole_columns(formulas, slides.integer)
        reject(
            table,
            categories.has_gaps & (derived | table.mask(self.relations.columns)),
            "The threat fills or blanks {}, which derived or constraints involve, and "
            "a missing cell has no value there. Leave out one of the two.",
        )

    @property
    def pinned(self) -> ThreatModel:
        """The threat with all that these rows decided spelt out, for other rows."""
        threat = replace(self.threat, one_hot=self.categories.one_hot or None)
        if threat.scale != "std":
            return threat
        names, amounts = self.table.names or (), self._scales.fixed.tolist()
        if len(set(names)) == len(amounts):
            amounts = dict(zip(names, amounts, strict=True))
        return replace(threat, scale=amounts)

    @cached_property
    def moves_anything(self) -> bool:
        return bool(self.can_change.any())

    @cached_property
    def is_relative(self) -> bool:
        """Whether a column's budget differs from row to row."""
        return bool(self._scales.shares.any())

    @cached_property
    def counts_steps(self) -> bool:
        """Whether the numeric moves are so many equal steps, such as added words."""
        slides = self.budget > 0
        return bool(
            self.threat.norm == 1
            and len(set(self.budget[slides].tolist())) == 1
            and self.integer[slides].all()
            and not (self.is_relative or self.categories.plans)
        )

    @property
    def has_closed_form(self) -> bool:
        """Whether `Region.maximize` finds the exact maximum of a linear function."""
        competing = self.threat.norm != np.inf and (self.budget[self.integer] > 0).any()
        is_knapsack = competing and not self.counts_steps
        are_exact = all(plan.is_exact for plan in self.categories.plans)
        return are_exact and not (self.relations or is_knapsack)

    def take(self, rows: np.ndarray) -> "Adversary":
        """Return this adversary, with its units and coordinates, on some rows."""
        part = copy(self)
        part.table = self.table.take(rows)
        return part

    def coordinates(self, rows: np.ndarray) -> np.ndarray:
        """Return rows as a network reads them: cells, then one-hot categories."""
        return self.categories.expand(self.table.rows(rows))

    def limits(
        self,
        rows: np.ndarray,
        attacked: np.ndarray | None = None,
        share: np.ndarray | None = None,
    ) -> Limits:
        return Limits(self, self.coordinates(rows), attacked, share)

    def budgets(self, cells: np.ndarray, share: np.ndarray | None = None) -> np.ndarray:
        """Return the radius of each cell in input units, (n_rows or 1, n_columns)."""
        budgets = self.epsilon * self._scales.of(cells)
        return budgets if share is None else budgets * share[:, None]

    def box(
        self, cells: np.ndarray, attacked: np.ndarray, share: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the least and the greatest slide of each cell, in input units."""
        budgets = self.budgets(cells, share)
        low = np.where(self._sliding.rises, 0, -budgets)
        high = np.where(self._sliding.falls, 0, budgets)
        fixed = ~np.isfinite(cells) | (cells == self.table.markers)
        if self._has_bounds:
            finite = np.where(fixed, 0, cells)
            low = np.maximum(low, np.minimum(self._lower - finite, 0))
            high = np.minimum(high, np.maximum(self._upper - finite, 0))
        if self.integer.any():
            low = np.where(self.integer, -whole_steps(-low), low)
            high = np.where(self.integer, whole_steps(high), high)
        if fixed.any() or not attacked.all():
            fixed |= ~attacked[:, None]
            low, high = np.where(fixed, 0, low), np.where(fixed, 0, high)
        return low, high

    def apply(self, rows: np.ndarray, delta: np.ndarray) -> TableLike:
        """Return some rows of the user's container, moved by a legal perturbation."""
        before = self.table.rows(rows)
        slides = self._slides(delta)
        slides[:, self.integer] = slides[:, self.integer].round()
        cells = before + slides
        with np.errstate(invalid="ignore"):
            # A small move of a large number can round to a larger move.
            overshot = abs(cells - before) > abs(slides) + _TOLERANCE * self.budget
            if overshot.any():
                cells[overshot] = np.nextafter(cells[overshot], before[overshot])
            if self._has_bounds:  # the distance to a bound can land just beyond it
                cells = cells.clip(
                    np.fmin(self._lower, before), np.fmax(self._upper, before)
                )
            cells = self.categories.switch(cells, delta)
            if self.relations:
                cells = self._derive(before, self.table.as_stored(before, cells))
                cells = self._keep_constraints(before, cells)
            is_huge = (abs(before) >= EXACT_INTEGERS) & (self.budget > 0)
            moves = np.where(is_huge & (slides != 0), slides, cells - before)
        return self.table.rebuild(rows, cells, self._whole, moves)

    def sizes(self, rows: np.ndarray, delta: np.ndarray) -> np.ndarray:
        """Return each column's move in the units of ε, (n_rows, n_columns).

        A switch has its cost, which in a `one_hot` group goes to the column entered.
        """
        moves = abs(self._slides(delta))
        with np.errstate(all="ignore"):
            sizes = np.where(moves, moves / self._scales.of(self.table.rows(rows)), 0)
        return sizes + self.categories.costs_by_column(delta)

    def cost(self, rows: np.ndarray, delta: np.ndarray) -> np.ndarray:
        """Return the smallest ε whose ball holds each perturbation, (n_rows,)."""
        return np.linalg.norm(self.sizes(rows, delta), self.threat.norm, axis=1)

    def is_legal(
        self, rows: np.ndarray, delta: np.ndarray, share: np.ndarray | None = None
    ) -> np.ndarray:
        """Return where the threat allows a perturbation, whatever the row's class."""
        limits = self.limits(rows, share=share)
        before, budget = limits.cells, self.epsilon * (1 + _TOLERANCE)
        legal = self.cost(rows, delta) <= budget * (1 if share is None else share)
        moves = (delta * self.unit)[:, : self.table.n_columns]
        noise = _TOLERANCE * self.budget
        fits = (limits.low - noise <= moves) & (moves <= limits.high + noise)
        fits &= ~self.integer | (abs(moves - moves.round()) <= noise)
        fits |= self.relations.derived | self.categories.in_one_hot
        legal &= fits.all(axis=1)
        legal &= self.categories.is_legal(limits.coordinates, delta)
        edited = self.categories.switch(before + self._slides(delta), delta)
        after, derived = self._derive(before, edited), self.relations.derived
        legal &= (np.isfinite(after) == np.isfinite(before))[:, derived].all(axis=1)
        noise = _TOLERANCE * self.relations.magnitude(moves)
        noise += 1e-14 * self.relations.magnitude(before)
        return legal & (self.relations.excess(before, after) <= noise).all(axis=1)

    def controls(self, classes: np.ndarray) -> np.ndarray:
        """Return the mask of the classes whose rows the attacker may edit."""
        known = classes.tolist()
        listed = known if self.threat.classes is None else self.threat.classes
        if unknown := [name for name in listed if name not in known]:
            raise ValueError(
                f"The threat's classes lists {unknown}, but the classes are {known}."
            )
        return np.array([name in listed for name in known])

    def warn_if_steps_round_to_zero(self) -> None:
        stuck = self.integer & (self.budget > 0) & (whole_steps(self.budget) < 1)
        if (stuck := stuck & (self._scales.shares == 0)).any():
            warnings.warn(
                f"The budget of integer {describe(self.table, stuck)} rounds to zero, "
                "so nothing moves there. Raise epsilon or scale, or use immutable.",
                stacklevel=2,
            )

    def check_is_stated(self) -> None:
        """Refuse an attacker whom nothing but dtypes keeps from every column."""
        reject(
            self.table,
            self._sliding.unlisted & bool(self.epsilon and not self.moves_anything),
            "Nothing moves in X, since text and flags cannot slide. If {} may switch, "
            "say so in the threat's categories or one_hot, and if not, in immutable.",
        )

    def warn_if_too_coarse(self) -> None:
        """Attacked rows keep their dtype, in which a small move can round to none."""
        self.warn_if_steps_round_to_zero()
        rows = self.table.sample(32)
        before = self.table.rows(rows)
        moved = self.table.rebuild(
            rows, before + self.budget, np.zeros(before.shape[1], bool)
        )
        with np.errstate(invalid="ignore"):
            moves = Table(moved).rows() - before
        if (stuck := (self.budget > 0) & (np.fmax.reduce(moves) == 0)).any():
            warnings.warn(
                f"The budget of {describe(self.table, stuck)} is below the precision "
                "of X's dtype, so nothing moves there. Convert X to float64, subtract "
                "the offset, or use immutable.",
                stacklevel=2,
            )

    def _slides(self, delta: np.ndarray) -> np.ndarray:
        """Return the moves of the cells that slide, (n_rows, n_columns)."""
        return delta[:, : self.table.n_columns] * self.budget

    def _keep_constraints(self, before: np.ndarray, cells: np.ndarray) -> np.ndarray:
        """Take back the last digits of moves that rounding has taken over a limit."""
        adjustable = ((self.budget > 0) | self.relations.derived) & ~self._whole
        for _ in range(len(self.relations.matrix)):
            shortened = self.relations.shorten(before, cells, adjustable)
            if shortened is None:
                break
            cells = self.table.as_stored(before, shortened)
        return cells

    def _derive(self, before: np.ndarray, cells: np.ndarray) -> np.ndarray:
        related = self.relations.columns
        values = self.relations.derive(before[:, related], cells[:, related])
        for formula, value in zip(self.relations.formulas, values, strict=True):
            cells[:, formula.column] = value
        return cells

    def _limits_of(self, derived: np.ndarray) -> list[Constraint]:
        """A derived column's bounds and direction limit the moves of its inputs."""
        # No row may break a limit further, so one of -inf allows no rise at all.
        upper = np.where(self._sliding.falls, -np.inf, self._upper)
        lower = np.where(self._sliding.rises, np.inf, self._lower)
        return [
            ({column: sign}, limit)
            for column in np.flatnonzero(derived).tolist()
            for sign, limit in ((1.0, upper[column]), (-1.0, -lower[column]))
            if limit < np.inf
        ]

    def _whole_columns(
        self, formulas: list[Formula], integer: np.ndarray
    ) -> np.ndarray:
        """Return the columns that keep an integer dtype, as long as they fit in it."""
        whole = self.integer | self.categories.columns
        whole |= self.categories.has_gaps & (self.budget == 0)
        for formula in formulas:
            inputs = {
                name: (whole[j] or not self.can_change[j])
                and not self.table.fractional(self.table.mask([j])).any()
                for name, j in formula.inputs.items()
            }
            whole[formula.column] = formula.expression.keeps_whole(inputs)
            if integer[formula.column] and not whole[formula.column]:
                raise ValueError(
                    f"The threat's integer lists column "
                    f"{self.table.describe(formula.column)}, but its formula "
                    f"{quote(formula.text)} can give fractions. List the formula's "
                    "inputs in integer, or take that column out."
                )
        return whole
