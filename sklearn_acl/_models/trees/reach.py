"""The states that the rows of a chunk can get to, and at what cost."""

import numpy as np

from ..task import AttackTask, Chunk
from .grid import Grid, windows
from .solver import Choices, Segments, Slides

# So that (3/5)² + (4/5)² fits a budget of 1. Only whole steps and switches need it.
_DISCOUNT = 1 - 1e-12
_UNAFFORDABLE = 2.0
# A move that meets a constraint exactly is rounded back, perhaps out of its state.
_CLEARANCE = 1e-12
# The solver takes more whole steps than these for a continuum, and `delta` rounds.
_MAX_STEPS = 2**16


class Reach:
    """A threat, bound to rows and to a grid.

    A cost is a term of the norm, in budgets, raised to the norm's power. Under ℓ∞ it
    is 0. Each array has shape (n_rows, n_variables).

    Attributes
    ----------
    own, first, last : ndarray
        A row's own state, and the lowest and the highest that it can move to.
    switch_cost : ndarray
    """

    def __init__(self, task: AttackTask, grid: Grid, chunk: Chunk) -> None:
        self._adversary = adversary = task.adversary
        self._grid, self._power = grid, float(adversary.threat.norm)
        self.n_slides, self.limit = len(grid.columns), adversary.categories.limit
        cells = chunk.coordinates[:, : task.table.n_columns]
        share = chunk.budget_share
        share = np.ones(len(cells)) if share is None else share
        self._attacked = task.attacked[chunk.rows]
        padding = (0, 0), (0, len(grid.groups))
        self._cells, self._least, self._greatest = (
            np.pad(values[:, grid.columns], padding)
            for values in (cells, *windows(adversary, cells, self._attacked, share))
        )
        radius = adversary.budgets(cells, share)[:, grid.columns]
        self._radius = np.pad(
            np.where(radius > 0, radius, 1), padding, constant_values=1
        )
        self._is_integer = np.pad(adversary.integer[grid.columns], padding[1])
        self.own, self.first, self.last = map(
            self._locate, (self._cells, self._least, self._greatest)
        )
        self.switch_cost = np.zeros(self.own.shape)
        if len(grid.groups):
            self._add_groups(chunk, share)
        self._add_constraints(cells)

    def slide_cost(
        self, rows: np.ndarray, variables: np.ndarray, states: np.ndarray
    ) -> np.ndarray:
        """Return the cost of sliding to states between `first` and `last`."""
        if np.isinf(self._power):
            return np.zeros(len(rows))
        cells = self._cells[rows, variables]
        move = cells.clip(*self._grid.ends[states].T) - cells
        cost = (np.abs(move) / self._radius[rows, variables]) ** self._power
        return (cost * np.where(self._is_integer[variables], _DISCOUNT, 1)).clip(max=1)

    def choices(self, rows: np.ndarray) -> Choices:
        """Return the choices of one problem for each of some rows."""
        grid = self._grid
        is_tied = self._is_tied & (self._least < self._greatest)[rows]
        problem, variable = np.nonzero((self.first < self.last)[rows] | is_tied)
        at = rows[problem], variable
        states = Segments(self.last[at] - self.first[at] + 1)
        name = states.spread(self.first[at]) + states.position
        row, kind, own = map(states.spread, (*at, self.own[at]))
        is_level = kind >= self.n_slides
        switches = is_level & (name != own)
        window = self._least[row, kind, None], self._greatest[row, kind, None]
        moves = grid.ends[name].clip(*window) - self._cells[row, kind, None]
        shortest = np.zeros(len(name)).clip(*moves.T)
        price = np.where(
            grid.can_enter[name], self.switch_cost[row, kind], _UNAFFORDABLE
        )
        cost = np.where(is_level, switches * price, self.slide_cost(row, kind, name))
        slid = shortest[:, None] * self._coefficients[kind]
        slid += _CLEARANCE * self._sizes[row] * (slid > 0) * ~self._is_integer[kind, None]
        switched = self._level_terms[name] - self._level_terms[own]
        terms = np.where(is_level[:, None], switched, slid)
        sizes, unit = self._sizes[rows], self._unit[at]
        capacity = np.tile([1, self.limit], (len(rows), 1))
        return Choices(
            states,
            problem,
            name,
            states.starts + self.own[at] - self.first[at],
            moves / states.spread(unit)[:, None],
            np.column_stack([cost, switches, terms / self._sizes[row]]),
            np.hstack([capacity, self._slack[rows] / sizes]),
            self._power,
            Slides(
                is_tied[problem, variable],
                self._is_integer[variable] & (unit == 1),
                self._radius[at] / unit,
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
        grid, unit, n = self._grid, self._adversary.unit, self.n_slides
        chosen, wanted = self.own[rows], self._cells[rows]
        variables = grid.states.owner[states]
        chosen[lines, variables] = states
        moves = moves * self._unit[rows[lines], variables]
        whole = self._is_integer[variables]
        wanted[lines, variables] += np.where(whole, moves.round(), moves)
        cells, (low, high) = self._cells[rows, :n], np.moveaxis(grid.ends[chosen], 2, 0)
        wanted = wanted[:, :n].clip(low[:, :n], high[:, :n])
        delta = np.zeros((len(rows), len(unit)))
        with np.errstate(invalid="ignore"):  # a missing or infinite cell stays put
            slides = np.nan_to_num((wanted - cells) / unit[grid.columns])
        for _ in range(4):  # the way back from δ can round to just outside the state
            ends = cells + slides * unit[grid.columns]
            way = (ends < low[:, :n]).astype(int) - (ends > high[:, :n])
            slides += way * np.spacing(np.abs(slides))
        delta[:, grid.columns] = slides
        each = np.arange(len(rows))[:, None]
        delta[each, low[:, n:].astype(int)] += 1
        delta[each, grid.ends[self.own[rows, n:], 0].astype(int)] -= 1
        return delta

    def _locate(self, values: np.ndarray) -> np.ndarray:
        """Return the state of each sliding cell, and each other variable's first."""
        states = self._grid.states
        found = np.tile(states.starts, (len(values), 1))
        for variable, start in enumerate(states.starts[: self.n_slides]):
            cuts = self._grid.ends[start + 1 : start + states.sizes[variable], 0]
            found[:, variable] += cuts.searchsorted(values[:, variable], "right")
        return found

    def _add_groups(self, chunk: Chunk, share: np.ndarray) -> None:
        categories, groups = self._adversary.categories, self._grid.groups
        levels, states = slice(self.n_slides, None), self._grid.states
        sizes = categories.sizes(share[:, None])[:, groups]
        self.switch_cost[:, levels] = (sizes.clip(max=1) * _DISCOUNT) ** self._power
        own, can_switch = (a[:, groups] for a in categories.locate(chunk.coordinates))
        is_free = can_switch & (sizes <= 1) & self._attacked[:, None]
        self.own[:, levels] += own
        self.first[:, levels] += np.where(is_free, 0, own)
        self.last[:, levels] += np.where(is_free, states.sizes[levels] - 1, own)

    def _add_constraints(self, cells: np.ndarray) -> None:
        """Leave out those that read a derived column, which can only raise a bound."""
        grid, relations = self._grid, self._adversary.relations
        is_linear = ~relations.matrix[:, relations.derived].any(axis=1)
        matrix = relations.matrix[is_linear]
        self._slack = relations.slack(cells)[:, is_linear]
        by_coordinate = np.zeros((len(self._adversary.unit), len(matrix)))
        by_coordinate[: cells.shape[1]] = matrix.T
        for column, (levels, block) in self._adversary.categories.appended.items():
            by_coordinate[block] = np.outer(np.nan_to_num(levels), matrix[:, column])
        is_level = grid.states.owner >= self.n_slides
        self._level_terms = np.zeros((len(grid.ends), len(matrix)))
        self._level_terms[is_level] = by_coordinate[grid.ends[is_level, 0].astype(int)]
        # For a categorical variable, it only matters which of these are not 0.
        self._coefficients = grid.states.max(np.abs(self._level_terms))
        self._coefficients[: self.n_slides] = matrix.T[grid.columns]
        is_slide = np.arange(len(grid.states)) < self.n_slides
        self._is_tied = is_slide & self._coefficients.any(axis=1)
        with np.errstate(invalid="ignore"):
            widths = np.where(is_slide, np.fmax(self._greatest - self._least, 0), 1)
        is_counted = self._is_integer & (widths < _MAX_STEPS)
        self._unit = np.where(is_counted, 1, _power_of_two(widths))
        self._sizes = _power_of_two(widths @ np.abs(self._coefficients))


def _power_of_two(sizes: np.ndarray) -> np.ndarray:
    """Return a unit near each size, or 1 for 0. Dividing by it rounds nothing."""
    return np.ldexp(1.0, np.frexp(sizes)[1])
