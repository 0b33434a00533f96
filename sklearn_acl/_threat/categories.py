"""The categorical variables of a threat, as groups of one-hot coordinates."""

import warnings
from collections.abc import Hashable, Mapping
from itertools import chain, combinations
from math import comb
from typing import NamedTuple

import numpy as np

from .._data.labels import is_missing, is_number
from .._data.table import Table
from .columns import describe, find_column, find_columns, per_column, reject
from .mistakes import warn_if_levels_are_misspelt
from .model import ThreatModel

_MAX_PLANS = 64


class Plan(NamedTuple):
    """One way to share the budget: some switches, and the rest for numeric columns."""

    groups: np.ndarray  # (n_groups,): the variables that may switch
    limit: int  # how many of them
    paid: list[int]  # the variables whose costs add up to the plan's least cost


class _Group(NamedTuple):
    """One variable."""

    columns: np.ndarray  # (n_columns,): the mask of its column, or its one-hot columns
    block: np.ndarray  # (n_levels,), like the rest: its coordinates
    can_enter: np.ndarray
    can_leave: np.ndarray


class Categories:
    """The `categories` and `one_hot` fields, resolved against a table.

    A row's *coordinates* are its cells, followed by one 0/1 coordinate for each level
    of each column in `categories`. The columns of a `one_hot` group are such
    coordinates already.

    Attributes
    ----------
    columns : ndarray of bool, shape (n_columns,)
        The columns that belong to a variable, whether or not it can switch.
    in_one_hot : ndarray of bool, shape (n_columns,)
        The columns that can change as part of a `one_hot` group.
    appended : dict of int to (ndarray, ndarray)
        For each column in `categories` that can switch: the cell that stands for
        each of its levels, and that level's coordinate.
    coordinates, can_enter : ndarray of shape (n_groups, n_levels)
        Each variable's coordinates, padded to one length, and those open to a switch.
    costs : ndarray of shape (n_groups,)
        What a switch of each variable costs, in the units of ε.
    plans : tuple of Plan
        If switches compete with other moves for the budget, plans that between them
        cover every legal set of switches.
    plans_are_exact : bool
        Whether the best switches of the best plan are the best of all.
    """

    def __init__(
        self, threat: ThreatModel, table: Table, immutable: np.ndarray, epsilon: float
    ) -> None:
        self.columns = np.zeros(table.n_columns, dtype=bool)
        self.in_one_hot = self.columns.copy()
        self.appended: dict[int, tuple[np.ndarray, np.ndarray]] = {}
        self.n_coordinates = table.n_columns
        self.limit = threat.max_category_changes if epsilon else 0
        self._epsilon = epsilon
        self._groups: list[_Group] = []
        self._targets: dict[int, np.ndarray] = {}
        for key, levels in (threat.categories or {}).items():
            self._add_column(table, key, levels, immutable)
        for keys in threat.one_hot or ():
            self._add_one_hot(table, keys, immutable)
        self._pad_groups()
        self.costs = self._costs(threat, table)
        self.plans, self.plans_are_exact = self._plan(threat.norm)

    def expand(self, cells: np.ndarray) -> np.ndarray:
        """Return the coordinates of rows of cells."""
        if not self.appended:
            return cells
        coordinates = np.zeros((len(cells), self.n_coordinates))
        coordinates[:, : cells.shape[1]], rows = cells, np.arange(len(cells))
        for column, (levels, block) in self.appended.items():
            # The levels are sorted, with any NaN last, which is where a NaN is sought.
            coordinates[rows, block[levels.searchsorted(cells[:, column])]] = 1
        return coordinates

    def switch(self, cells: np.ndarray, delta: np.ndarray) -> np.ndarray:
        """Write into `cells`, in place, the levels that `delta` enters."""
        hot = np.flatnonzero(self.in_one_hot)
        cells[:, hot] += delta[:, hot]
        for column, (levels, block) in self.appended.items():
            entered = delta[:, block[0] : block[-1] + 1]
            rows = np.flatnonzero(entered.max(axis=1) > 0)
            cells[rows, column] = levels[entered.argmax(axis=1)[rows]]
        return cells

    def is_legal(self, coordinates: np.ndarray, delta: np.ndarray) -> np.ndarray:
        """Return where a perturbation makes none but allowed switches, at any cost."""
        own, can_switch = self.locate(coordinates)
        legal, count = np.ones(len(own), dtype=bool), np.zeros(len(own))
        for index, (_, block, can_enter, _) in enumerate(self._groups):
            moves, positions = delta[:, block], np.arange(len(block))
            level, switched = moves.argmax(axis=1), moves.any(axis=1)
            expected = 1.0 * (positions == level[:, None]) - (
                positions == own[:, [index]]
            )
            is_switch = (moves == expected).all(axis=1) & can_enter[level]
            legal &= ~switched | (is_switch & can_switch[:, index])
            count += switched
        return legal & (count <= self.limit)

    @property
    def blocks(self) -> list[np.ndarray]:
        """The coordinates of each variable, without padding."""
        return [group.block for group in self._groups]

    def switchable(self) -> np.ndarray:
        """List the coordinates of every variable that can switch."""
        return np.unique(self.coordinates)

    def locate(self, coordinates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's own level, and whether it can switch to another.

        Both have shape (n_rows, n_groups). A level is a position in its group.
        """
        own = np.zeros((len(coordinates), len(self._groups)), dtype=np.int64)
        can_switch = np.zeros_like(own, dtype=bool)
        for index, (_, block, can_enter, can_leave) in enumerate(self._groups):
            cells = coordinates[:, block]
            own[:, index] = level = (cells == 1).argmax(axis=1)
            has_other = can_enter.sum() > can_enter[level]
            is_set = cells.max(axis=1) == 1  # and none is missing
            can_switch[:, index] = is_set & can_leave[level] & has_other
        return own, can_switch

    def sizes(self, share: np.ndarray) -> np.ndarray:
        """Return the switches' costs in budgets, given shares of ε of shape (n, 1)."""
        with np.errstate(all="ignore"):
            sizes = np.where(self.costs > 0, self.costs / (self._epsilon * share), 0)
        return np.where(np.isclose(sizes, 1, rtol=1e-10, atol=0), 1, sizes)

    def costs_by_column(self, delta: np.ndarray) -> np.ndarray:
        """Return what the switches of a perturbation cost, (n_rows, n_columns)."""
        paid = np.zeros((len(delta), len(self.columns)))
        for group, cost in zip(self._groups, self.costs, strict=True):
            entered = delta[:, group.block] > 0
            is_appended = group.block[0] >= len(self.columns)
            paid[:, group.columns] = cost * (
                entered.any(axis=1, keepdims=True) if is_appended else entered
            )
        return paid

    def widen(
        self, cells: np.ndarray, low: np.ndarray, high: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Add what switches can do to the least and greatest moves of some cells."""
        if not self._groups:
            return low, high
        least = np.where(self.in_one_hot, 0, cells)
        most = np.where(self.in_one_hot, 1, cells)
        for column, targets in self._targets.items():
            least[:, column] = targets.min(initial=np.inf)
            most[:, column] = targets.max(initial=-np.inf)
        with np.errstate(invalid="ignore"):
            return np.fmin(low, least - cells), np.fmax(high, most - cells)

    def _claim(self, table: Table, columns: np.ndarray, field: str) -> None:
        reject(
            table,
            columns & self.columns,
            f"The threat's {field} lists {{}}, which categories or one_hot lists "
            "already. A column belongs to one variable.",
        )
        self.columns |= columns

    def _add_column(
        self, table: Table, key: Hashable, targets: tuple, immutable: np.ndarray
    ) -> None:
        column = find_column(table, key, "categories")
        mask = np.arange(table.n_columns) == column
        self._claim(table, mask, "categories")
        targets = tuple(target for target in targets if not is_missing(target))
        holds_numbers = (
            column not in table.levels and np.isfinite(table.column(column)).any()
        )
        if holds_numbers and not all(map(is_number, targets)):
            raise ValueError(
                f"The threat's categories gives {targets!r} for column "
                f"{table.describe(column)}, which holds numbers. List numbers."
            )
        if not self.limit:
            return
        if immutable[column]:
            warnings.warn(
                f"Column {table.describe(column)} is in both categories and immutable, "
                "so it cannot switch. Take it out of one of them.",
                stacklevel=2,
            )
            return
        allowed, present = (
            table.encode(column, list(targets)),
            np.unique(table.column(column)),
        )
        warn_if_levels_are_misspelt(table, column, allowed, present)
        levels = np.union1d(present, allowed)
        block = self.n_coordinates + np.arange(len(levels))
        self.n_coordinates += len(levels)
        self.appended[column] = levels, block
        missing = np.array([is_missing(table.level(column, cell)) for cell in levels])
        self._groups.append(_Group(mask, block, np.isin(levels, allowed), ~missing))
        self._targets[column] = allowed

    def _add_one_hot(self, table: Table, keys: tuple, immutable: np.ndarray) -> None:
        mask = find_columns(table, keys, "one_hot")
        self._claim(table, mask, "one_hot")
        block = np.flatnonzero(mask)
        if any(column in table.levels for column in block) or not all(
            map(_is_one_hot, table.batches(block))
        ):
            reject(
                table,
                mask,
                "The threat's one_hot group of {} must hold 0 and 1, with at most one "
                "1 per row. Check the group, and do not scale it before the attack.",
            )
        if self.limit and len(block):
            if any((cells.sum(axis=1) == 0).any() for cells in table.batches(block)):
                warnings.warn(
                    "Some rows are all 0 in the one_hot group of "
                    f"{describe(table, mask)}, and no switch leaves or enters that "
                    "state. If it is a level, as with drop_first, give it a column.",
                    stacklevel=2,
                )
            self.in_one_hot |= mask & ~immutable
            is_open = ~immutable[block]
            self._groups.append(_Group(mask, block, is_open, is_open))

    def _pad_groups(self) -> None:
        width = max((len(group.block) for group in self._groups), default=0)
        self.coordinates = np.zeros((len(self._groups), width), dtype=np.int64)
        self.can_enter = np.zeros_like(self.coordinates, dtype=bool)
        for index, (_, block, can_enter, _) in enumerate(self._groups):
            self.coordinates[index] = np.resize(block, width)
            self.can_enter[index, : len(block)] = can_enter

    def _costs(self, threat: ThreatModel, table: Table) -> np.ndarray:
        costs = per_column(table, threat.category_cost, "category_cost", np.nan)
        if isinstance(threat.category_cost, Mapping):
            named = find_columns(table, tuple(threat.category_cost), "category_cost")
            reject(
                table,
                named & ~self.columns,
                "The threat's category_cost names {}, which cannot switch. List each "
                "in categories or one_hot too.",
            )
        else:
            named = self.columns & (threat.category_cost is not None)
        reject(
            table,
            named & ~(np.isfinite(costs) & (costs >= 0)),
            "The threat's category_cost needs a finite number >= 0 for {}.",
        )
        by_group = []
        for mask, *_ in self._groups:
            given = set(costs[mask & named].tolist()) or {0.0}
            reject(
                table,
                mask & (len(given) > 1),
                "The threat's category_cost differs within the one_hot group of {}, "
                "which is one variable. Give it one cost.",
            )
            by_group.append(given.pop())
        return np.array(by_group)

    def _plan(self, norm: float) -> tuple[tuple[Plan, ...], bool]:
        """Return the `plans`, and whether each has but one price."""
        priced, every = np.flatnonzero(self.costs), np.ones(len(self.costs), dtype=bool)
        if norm == np.inf or not len(priced):
            return (), True
        counts = range(min(self.limit, len(self.costs)) + 1)
        is_uniform = len(set(self.costs.tolist())) == 1
        if is_uniform or sum(comb(len(priced), n) for n in counts) > _MAX_PLANS:
            cheapest = self.costs.argsort().tolist()
            return tuple(Plan(every, n, cheapest[:n]) for n in counts), is_uniform
        plans = []
        for paid in chain.from_iterable(combinations(priced, n) for n in counts):
            groups = (self.costs == 0) | np.isin(np.arange(len(every)), paid)
            plans.append(Plan(groups, self.limit, list(map(int, paid))))
        return tuple(plans), True


def _is_one_hot(cells: np.ndarray) -> bool:
    cells = np.nan_to_num(cells)
    return bool(np.isin(cells, (0, 1)).all() and (cells.sum(axis=1) <= 1).all())
