"""The categorical variables of a threat, as groups of one-hot coordinates."""

from collections.abc import Mapping
from itertools import chain, combinations
from math import comb
from typing import NamedTuple

import numpy as np

from .._data.labels import is_missing, is_number
from .._data.table import Table
from .columns import find_column, find_columns, per_column, reject
from .gaps import Gap, fill_levels
from .model import ThreatModel
from .spelling import check_spelling

_MAX_PLANS = 64


class Plan(NamedTuple):
    """One way to share the budget: some switches, and the rest for numeric columns."""

    groups: np.ndarray  # (n_groups,): the variables that may switch
    limit: int  # how many of them
    paid: list[int]  # the variables whose costs add up to the plan's least cost
    is_exact: bool  # whether the best switches of the best plan are the best of all


class _Group(NamedTuple):
    """One variable."""

    columns: np.ndarray  # (n_columns,): the mask of its column, or its one-hot columns
    block: np.ndarray  # (n_levels,), like the rest: its coordinates
    can_enter: np.ndarray
    can_leave: np.ndarray


class Categories:
    """The fields that list switches, resolved against a table.

    A row's *coordinates* are its cells, followed by one 0/1 coordinate for each level
    of each column in `categories`. The columns of a `one_hot` group are such
    coordinates already, and only its level of all zeros is appended. So are the
    three coordinates of each `Gap`.

    Attributes
    ----------
    columns : ndarray of bool, shape (n_columns,)
        The columns that hold levels of a variable, whether or not it can switch.
    listed, has_gaps : ndarray of bool, shape (n_columns,)
        Those in `categories` or `one_hot`, and the columns to fill or blank.
    in_one_hot : ndarray of bool, shape (n_columns,)
        The columns that can change as part of a `one_hot` group.
    one_hot : list of tuple
        The threat's groups, with None in each in which all zeros is a level.
    appended : dict of int to (ndarray, ndarray)
        For each column in `categories` that can switch: the cell that stands for
        each of its levels, and that level's coordinate.
    gaps : dict of int to Gap
        For each numeric column, not of levels, that can be filled or blanked.
    coordinates, can_enter : ndarray of shape (n_groups, n_levels)
        Each variable's coordinates, padded to one length, and those open to a switch.
    costs : ndarray of shape (n_groups,)
        What a switch of each variable costs, in the units of ε.
    plans : tuple of Plan
        If switches compete with other moves for the budget, plans that between them
        cover every legal set of switches.
    """

    def __init__(self, threat: ThreatModel, table: Table, epsilon: float) -> None:
        self.columns, self.listed, self.in_one_hot = np.zeros(
            (3, table.n_columns), bool
        )
        self.appended: dict[int, tuple[np.ndarray, np.ndarray]] = {}
        self.gaps: dict[int, Gap] = {}
        self.n_coordinates = table.n_columns
        most = threat.max_category_changes
        self.limit = (table.n_columns if most is None else most) if epsilon else 0
        self._epsilon = epsilon
        self._groups: list[_Group] = []
        self._dropped: list[np.ndarray] = []  # blocks that end in a level of all zeros
        immutable = find_columns(table, threat.immutable, "immutable")
        self._add_columns(threat, table, immutable)
        self.one_hot = [
            self._add_one_hot(table, keys, immutable) for keys in threat.one_hot or ()
        ]
        self.limit = min(self.limit, len(self._groups))
        self._pad_groups()
        self.costs = self._costs(threat, table)
        self.plans = self._plan(threat.norm)

    def expand(self, cells: np.ndarray) -> np.ndarray:
        """Return the coordinates of rows of cells."""
        if self.n_coordinates == cells.shape[1]:
            return cells
        coordinates = np.zeros((len(cells), self.n_coordinates))
        coordinates[:, : cells.shape[1]], rows = cells, np.arange(len(cells))
        for column, (levels, block) in self.appended.items():
            # The levels are sorted, with any NaN last, which is where a NaN is sought.
            coordinates[rows, block[levels.searchsorted(cells[:, column])]] = 1
        for block in self._dropped:
            coordinates[:, block[-1]] = cells[:, block[:-1]].sum(axis=1) == 0
        for column, gap in self.gaps.items():
            coordinates[:, gap.missing] = is_empty = gap.is_empty(cells[:, column])
            coordinates[:, gap.present] = np.isfinite(cells[:, column]) & ~is_empty
        return coordinates

    def switch(self, cells: np.ndarray, delta: np.ndarray) -> np.ndarray:
        """Write into `cells`, in place, the levels that `delta` enters."""
        hot = np.flatnonzero(self.in_one_hot)
        cells[:, hot] += delta[:, hot]
        for column, (levels, block) in self.appended.items():
            entered = delta[:, block[0] : block[-1] + 1]
            rows = np.flatnonzero(entered.max(axis=1) > 0)
            cells[rows, column] = levels[entered.argmax(axis=1)[rows]]
        for column, gap in self.gaps.items():
            cells[:, column] = gap.apply(cells[:, column], delta)
        return cells

    def encode_gaps(
        self, delta: np.ndarray, cells: np.ndarray, new: np.ndarray
    ) -> None:
        """Write into `delta` the fills and blanks that lead from `cells` to `new`."""
        for column, gap in self.gaps.items():
            step = 1.0 * gap.is_empty(new[:, column]) - gap.is_empty(cells[:, column])
            jump = np.nan_to_num(new[:, column]) - np.nan_to_num(cells[:, column])
            delta[:, gap.missing], delta[:, gap.present] = step, -step
            delta[:, gap.jump] = np.where(step, jump, 0)
            delta[step != 0, column] = 0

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
        for column, gap in self.gaps.items():
            legal &= gap.is_legal(coordinates[:, column], delta[:, column], delta)
        return legal & (count <= self.limit)

    @property
    def blocks(self) -> list[np.ndarray]:
        """The coordinates of each variable, without padding."""
        return [group.block for group in self._groups]

    @property
    def variables(self) -> list[np.ndarray]:
        """The mask of each variable's columns."""
        return [group.columns for group in self._groups]

    def switchable(self) -> np.ndarray:
        """List the coordinates of every variable that can switch."""
        return np.unique(self.coordinates)

    def count_simultaneous(self, norm: float) -> int:
        """Estimate how many variables can switch at once."""
        can_enter = np.array([group.can_enter.any() for group in self._groups], bool)
        sizes = self.sizes(np.ones((1, 1))).ravel()[can_enter]
        spent = sizes if norm == np.inf else (np.sort(sizes) ** norm).cumsum()
        return min(int((spent <= 1).sum()), self.limit)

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
        return np.where(abs(sizes - 1) <= 1e-10, 1, sizes)

    def costs_by_column(self, delta: np.ndarray) -> np.ndarray:
        """Return what the switches of a perturbation cost, (n_rows, n_columns)."""
        paid = np.zeros((len(delta), len(self.columns)))
        for group, cost in zip(self._groups, self.costs, strict=True):
            moves = delta[:, group.block]
            if group.block[0] >= len(self.columns):
                pays = moves.any(axis=1, keepdims=True)
            else:  # the column entered or, if that level has none, the one left
                moves = delta[:, group.block[: group.columns.sum()]]
                pays = moves * (moves.sum(axis=1, keepdims=True) + 0.5) > 0
            paid[:, group.columns] = cost * pays
        return paid

    def widen(
        self, cells: np.ndarray, low: np.ndarray, high: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Add what switches can do to the least and greatest moves of some cells."""
        if not self._groups:
            return low, high
        least = np.where(self.in_one_hot, 0, cells)
        most = np.where(self.in_one_hot, 1, cells)
        for column, (levels, block) in self.appended.items():
            targets = levels[np.isin(block, self.coordinates[self.can_enter])]
            least[:, column] = targets.min(initial=np.inf)
            most[:, column] = targets.max(initial=-np.inf)
        with np.errstate(invalid="ignore"):
            return np.fmin(low, least - cells), np.fmax(high, most - cells)

    def _append(self, count: int) -> np.ndarray:
        self.n_coordinates += count
        return np.arange(self.n_coordinates - count, self.n_coordinates)

    def _add_columns(
        self, threat: ThreatModel, table: Table, immutable: np.ndarray
    ) -> None:
        levels = _by_column(table, threat.categories, "categories")
        fills = _by_column(table, threat.fill, "fill")
        blank = find_columns(table, threat.blank, "blank")
        for column, given in list(levels.items()):
            marker = table.marker(column)
            kept = tuple(v for v in given if not (is_missing(v) or v == marker))
            blank[column] |= len(kept) < len(given)
            levels[column] = kept
            if given and not kept:
                del levels[column]
        self.listed[list(levels)] = True
        self.has_gaps = blank | table.mask(fills)
        reject(
            table,
            immutable & (self.listed | self.has_gaps),
            "The threat's immutable says that {} stays, and categories, fill or blank "
            "that it switches. Take it out of one; a scale of 0 stops sliding alone.",
        )
        for column in dict.fromkeys([*levels, *np.flatnonzero(self.has_gaps).tolist()]):
            fill, can_blank = fills.get(column), bool(blank[column])
            # A column of text looks numeric if these rows hold none.
            is_text = column in table.levels or not all(map(is_number, fill or ()))
            if column in levels or is_text or table.flags[column]:
                self._add_levels(table, column, levels.get(column), fill, can_blank)
                continue
            gap = Gap.read(threat, table, column, fill, can_blank)
            if self.limit:
                block = self._append(3)
                self.gaps[column] = gap.at(len(self._groups), block)
                ways = np.array([fill is not None, can_blank])
                self._groups.append(
                    _Group(table.mask([column]), block[:2], ways, ways[::-1])
                )

    def _add_levels(
        self,
        table: Table,
        column: int,
        targets: tuple | None,
        fill: tuple | None,
        can_blank: bool,
    ) -> None:
        self.columns[column] = True
        can_leave_value = targets is not None or can_blank
        if fill is not None:
            targets = fill_levels(table, column, fill, targets, can_blank)
        holds_numbers = (
            column not in table.levels and np.isfinite(table.column(column)).any()
        )
        if holds_numbers and not all(map(is_number, targets or ())):
            raise ValueError(
                f"The threat's categories or fill gives {targets!r} for column "
                f"{table.describe(column)}, which holds numbers. List numbers."
            )
        if not self.limit:
            return
        allowed = table.encode(column, list(targets or ()))
        present = np.unique(table.column(column))
        check_spelling(table, column, allowed, present)
        empty = table.encode(column, [table.empty_value(column)] * can_blank)
        levels = np.union1d(present, [*allowed, *empty])
        is_empty = np.array([table.is_empty(column, cell) for cell in levels])
        can_enter = np.isin(levels, allowed)
        can_enter[levels.searchsorted(empty)] = True
        can_leave = np.where(is_empty, fill is not None, can_leave_value)
        block, mask = self._append(len(levels)), table.mask([column])
        self.appended[column] = levels, block
        self._groups.append(_Group(mask, block, can_enter, can_leave))

    def _add_one_hot(self, table: Table, keys: tuple, immutable: np.ndarray) -> tuple:
        named = tuple(key for key in keys if key is not None)
        mask = find_columns(table, named, "one_hot")
        reject(
            table,
            mask & (self.listed | self.has_gaps),
            "The threat's one_hot lists {}, which another group, categories, fill or "
            "blank lists already. A column belongs to one variable.",
        )
        self.columns |= mask
        self.listed |= mask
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
        has_zeros = len(named) < len(keys) or any(
            (cells.sum(axis=1) == 0).any() for cells in table.batches(block)
        )
        if self.limit and len(block):
            self.in_one_hot |= mask & ~immutable
            is_open = ~immutable[block]
            if has_zeros:
                block = np.append(block, self._append(1))
                is_open = np.append(is_open, True)
                self._dropped.append(block)
            self._groups.append(_Group(mask, block, is_open, is_open))
        return (*named, None) if has_zeros else named

    def _pad_groups(self) -> None:
        width = max((len(group.block) for group in self._groups), default=0)
        self.coordinates = np.zeros((len(self._groups), width), dtype=np.int64)
        self.can_enter = np.zeros_like(self.coordinates, dtype=bool)
        for index, (_, block, can_enter, _) in enumerate(self._groups):
            self.coordinates[index] = np.resize(block, width)
            self.can_enter[index, : len(block)] = can_enter

    def _costs(self, threat: ThreatModel, table: Table) -> np.ndarray:
        costs = per_column(table, threat.category_cost, "category_cost", np.nan)
        switches = self.columns | self.has_gaps
        if isinstance(threat.category_cost, Mapping):
            named = find_columns(table, tuple(threat.category_cost), "category_cost")
            reject(
                table,
                named & ~switches,
                "The threat's category_cost names {}, which cannot switch. List each "
                "in categories, one_hot, fill or blank too.",
            )
        else:
            named = switches & (threat.category_cost is not None)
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

    def _plan(self, norm: float) -> tuple[Plan, ...]:
        # A blank hands the budget of its column's slide to the other columns.
        blanks = [gap.group for gap in self.gaps.values() if gap.can_blank]
        competing = sorted({*np.flatnonzero(self.costs).tolist(), *blanks})
        if norm == np.inf or not competing:
            return ()
        every, cheapest = np.ones(len(self.costs), bool), self.costs.argsort().tolist()
        spent = (self.costs[cheapest] ** norm).cumsum()
        n_affordable = (spent <= self._epsilon**norm * (1 + 1e-6)).sum()
        counts = range(min(self.limit, n_affordable) + 1)
        is_uniform = len(set(self.costs.tolist())) == 1 and not blanks
        if is_uniform or sum(comb(len(competing), n) for n in counts) > _MAX_PLANS:
            return tuple(Plan(every, n, cheapest[:n], is_uniform) for n in counts)
        plans, is_free = [], ~np.isin(np.arange(len(every)), competing)
        for paid in chain.from_iterable(combinations(competing, n) for n in counts):
            groups = is_free | np.isin(np.arange(len(every)), paid)
            plans.append(Plan(groups, self.limit, list(paid), True))
        return tuple(plans)


def _by_column(table: Table, values: Mapping | None, field: str) -> dict[int, tuple]:
    found = {find_column(table, k, field): v for k, v in (values or {}).items()}
    if len(found) < len(values or ()):
        raise ValueError(f"The threat's {field} lists a column twice. Keep one.")
    return found


def _is_one_hot(cells: np.ndarray) -> bool:
    cells = np.nan_to_num(cells)
    return bool(np.isin(cells, (0, 1)).all() and (cells.sum(axis=1) <= 1).all())
