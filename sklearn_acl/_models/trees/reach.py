"""The states that the rows of a chunk can get to, at what cost, and by what edit."""

import numpy as np

from ..._threat.limits import Limits
from .grid import Grid
from .reading.ensemble import STORED_ZERO
from .solver import Choices, Partition, TiedMoves

# So that (3/5)² + (4/5)² fits a budget of 1. Only whole steps and switches need it.
_DISCOUNT = 1 - 1e-12
# A move that meets a constraint exactly is rounded back, perhaps out of its state.
_CLEARANCE = 1e-12
# The solver takes more whole steps than these for a continuum, and `delta` rounds.
_MAX_STEPS = 2**16


class Reach:
    """A threat's limits, in terms of a grid.

    A cost is a term of the norm, in budgets, raised to the norm's power. Under ℓ∞ it
    is 0. The arrays by row have shape (n_rows, n_variables). In them a level's cell is
    its coordinate, and a cell that can be filled is NaN.

    Attributes
    ----------
    features : ndarray of shape (n_rows, n_features)
        Those of the clean rows.
    """

    def __init__(self, limits: Limits, grid: Grid, features: np.ndarray) -> None:
        self._limits, self._grid, self.features = limits, grid, features
        self._adversary = adversary = limits.adversary
        categories, self._power = adversary.categories, float(adversary.threat.norm)
        self._columns = columns = np.array([a.column for a in grid.axes], dtype=int)
        self._is_number = columns >= 0
        self._is_integer = adversary.integer[columns] & self._is_number
        self._cells, self._least, self._greatest, radius = (
            np.broadcast_to(values, limits.cells.shape)[:, columns]
            for values in (limits.cells, limits.least, limits.greatest, limits.radius)
        )
        self._radius = np.where(radius > 0, radius, 1)
        self._is_empty, self._can_switch = np.zeros((2, *radius.shape), dtype=bool)
        self._switch_cost = np.zeros(radius.shape)
        for variable, axis in enumerate(grid.axes):
            if axis.group < 0:
                continue
            can_switch, at = limits.can_switch[:, axis.group], np.s_[:, variable]
            size = limits.switch_sizes[:, axis.group].clip(max=1) * _DISCOUNT
            self._can_switch[at], self._switch_cost[at] = can_switch, size**self._power
            if (gap := categories.gaps.get(axis.column)) is None:
                own = axis.ends[limits.own[:, axis.group], 0]
                self._cells[at] = self._least[at] = self._greatest[at] = own
                continue
            self._is_empty[at] = is_empty = gap.is_empty(self._cells[at])
            empty = is_empty, variable
            self._cells[empty] = np.nan
            self._least[empty] = np.where(can_switch[is_empty], gap.low, np.nan)
            self._greatest[empty] = gap.high
        self._add_constraints()

    def choices(self, rows: np.ndarray) -> Choices:
        """Return the choices of one problem for each of some rows."""
        grid, is_reachable = self._grid, self._reachable(rows)
        counts = grid.states.sum(is_reachable.T).T
        is_tied = self._is_tied & (self._least < self._greatest)[rows]
        is_free = (counts > 1) | is_tied
        problem, variable = is_free.nonzero()
        name = (is_reachable & is_free[:, grid.states.owner]).nonzero()[1]
        states = Partition(counts[is_free])
        row, kind = at = states.spread(rows[problem]), states.spread(variable)

        (low, high), cells = grid.ends[name].T, self._cells[at]
        is_own = np.where(
            np.isnan(low), self._is_empty[at], cells.clip(low, high) == cells
        )
        slides = self._is_number[kind] & ~np.isnan(low + cells * 0)
        switches, own = ~slides & ~is_own, states.argmax(is_own)
        moves = np.clip([low, high], self._least[at], self._greatest[at]) - cells
        moves = np.where(slides, moves, 0)
        shortest, is_integer = np.zeros(len(name)).clip(*moves), self._is_integer[kind]
        share = (np.abs(shortest) / self._radius[at]).clip(max=1)
        share *= (
            _DISCOUNT if np.isinf(self._power) else np.where(is_integer, _DISCOUNT, 1)
        )
        cost = share**self._power + switches * self._switch_cost[at]

        terms = shortest[:, None] * self._coefficients[kind]
        terms += _CLEARANCE * self._sizes[row] * (terms > 0) * ~is_integer[:, None]
        terms += self._level_terms[name] - states.spread(self._level_terms[name[own]])
        sizes, unit = self._sizes[rows], self._unit[rows[problem], variable]
        capacity = np.tile([1, self._adversary.categories.limit], (len(rows), 1))
        return Choices(
            states,
            problem,
            name,
            own,
            (moves / states.spread(unit)).T,
            np.column_stack([cost, switches, terms / self._sizes[row]]),
            np.hstack([capacity, self._slack[rows] / sizes]),
            self._power,
            TiedMoves(
                is_tied[is_free],
                self._is_integer[variable] & (unit == 1),
                self._radius[rows[problem], variable] / unit,
                self._coefficients[variable] * unit[:, None] / sizes[problem],
            ),
        )

    def delta(
        self,
        rows: np.ndarray,
        lines: np.ndarray,
        states: np.ndarray,
        moves: np.ndarray | float = 0.0,
    ) -> np.ndarray:
        """Return a δ for each of `rows`, which ends in some states.

        Each state is for the row at a position in `lines`, and is entered as near to
        its entry of `moves` as can be. The other variables stay as they are.
        """
        adversary, (low, high) = self._adversary, self._grid.ends[states].T
        at = rows[lines], self._grid.states.owner[states]
        cells, columns, moves = (
            self._cells[at],
            self._columns[at[1]],
            moves * self._unit[at],
        )
        # Every fill costs the same, and one in mid-state is safe from rounding.
        fills = np.clip([low, high], self._least[at], self._greatest[at]).mean(axis=0)
        wanted = np.where(self._is_empty[at], fills, cells + moves)
        wanted = np.where(self._is_integer[at[1]], wanted.round(), wanted).clip(
            low, high
        )
        unit = adversary.unit[columns]
        with np.errstate(invalid="ignore"):  # a missing or infinite cell stays put
            slides = np.nan_to_num((wanted - cells) / unit)
        for _ in range(4):  # the way back from δ can round to just outside the state
            ends = cells + slides * unit
            way = (ends < low).astype(int) - (ends > high)
            slides += way * np.spacing(np.abs(slides))

        delta, number = np.zeros((len(rows), len(adversary.unit))), columns >= 0
        before, edited = self._limits.cells[rows], (lines[number], columns[number])
        after = before.copy()
        markers = adversary.table.markers[columns]
        delta[edited] = slides[number]
        after[edited] = np.where(np.isnan(wanted), markers, wanted)[number]
        adversary.categories.encode_gaps(delta, before, after)
        delta[lines[~number], low[~number].astype(int)] += 1
        delta[lines[~number], cells[~number].astype(int)] -= 1
        return delta

    def _reachable(self, rows: np.ndarray) -> np.ndarray:
        """Mark the states that each row can be in, (len(rows), n_states)."""
        grid, (low, high) = self._grid, self._grid.ends.T
        least, greatest, can_switch, is_empty = (
            values[rows].repeat(grid.states.sizes, axis=1)
            for values in (
                self._least,
                self._greatest,
                self._can_switch,
                self._is_empty,
            )
        )
        found = (least <= high) & (low <= greatest)
        found |= (can_switch & grid.can_enter) | (is_empty & np.isnan(low))
        # A sparse matrix's cell of 0 is stored if it was, and otherwise absent.
        for twin in np.flatnonzero((low[1:] == 0) & (low[:-1] == 0) & (high[1:] == 0)):
            features = grid.axes[grid.states.owner[twin]].features
            is_stored = (self.features[rows[:, None], features] == STORED_ZERO).any(
                axis=1
            )
            found[:, twin : twin + 2] &= np.column_stack([~is_stored, is_stored])
        return found

    def _add_constraints(self) -> None:
        """Leave out those that read a derived column, which can only raise a bound."""
        grid, relations = self._grid, self._adversary.relations
        is_linear = ~relations.matrix[:, relations.derived].any(axis=1)
        matrix, is_number = relations.matrix[is_linear], self._is_number
        self._slack = self._limits.slack[:, is_linear]
        by_coordinate = np.zeros((len(self._adversary.unit), len(matrix)))
        by_coordinate[: matrix.shape[1]] = matrix.T
        for column, (levels, block) in self._adversary.categories.appended.items():
            by_coordinate[block] = np.outer(np.nan_to_num(levels), matrix[:, column])
        is_level = ~grid.states.spread(is_number)
        self._level_terms = np.zeros((len(grid.ends), len(matrix)))
        self._level_terms[is_level] = by_coordinate[grid.ends[is_level, 0].astype(int)]
        # For a categorical variable, only the size of these matters.
        self._coefficients = grid.states.max(np.abs(self._level_terms))
        self._coefficients[is_number] = matrix.T[self._columns[is_number]]
        self._is_tied = is_number & self._coefficients.any(axis=1)
        with np.errstate(invalid="ignore"):
            widths = np.where(is_number, np.fmax(self._greatest - self._least, 0), 1)
        is_counted = self._is_integer & (widths < _MAX_STEPS)
        self._unit = np.where(is_counted, 1, _power_of_two(widths))
        self._sizes = _power_of_two(widths @ np.abs(self._coefficients))


def _power_of_two(sizes: np.ndarray) -> np.ndarray:
    """Return a unit near each size, or 1 for 0. Dividing by it rounds nothing."""
    return np.ldexp(1.0, np.frexp(sizes)[1])
