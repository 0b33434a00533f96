"""The categorical variables of a threat, as groups of one-hot coordinates."""

import warnings
from numbers import Real
from typing import Any

import numpy as np

from .._labels import is_missing
from .._table import Table
from .columns import describe, find_column, find_columns, reject
from .model import ThreatModel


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
    """

    def __init__(
        self, threat: ThreatModel, table: Table, immutable: np.ndarray, active: bool
    ) -> None:
        self.columns = np.zeros(table.n_columns, dtype=bool)
        self.in_one_hot = self.columns.copy()
        self.appended: dict[int, tuple[np.ndarray, np.ndarray]] = {}
        self.n_coordinates = table.n_columns
        self.limit = threat.max_category_changes if active else 0
        # Per variable: its coordinates, the levels open to enter, and those to leave.
        self._groups: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []
        for key, levels in (threat.categories or {}).items():
            self._add_column(table, key, levels, immutable)
        for keys in threat.one_hot or ():
            self._add_one_hot(table, keys, immutable)
        self._pad_groups()

    def expand(self, cells: np.ndarray) -> np.ndarray:
        """Return the coordinates of rows of cells."""
        blocks = [
            (cells[:, [j]] == levels) | (np.isnan(cells[:, [j]]) & np.isnan(levels))
            for j, (levels, _) in self.appended.items()
        ]
        return np.hstack([cells, *blocks]) if blocks else cells

    def contract(self, coordinates: np.ndarray) -> np.ndarray:
        """Return the cells that rows of coordinates stand for."""
        cells = coordinates[:, : len(self.columns)].copy()
        for column, (levels, block) in self.appended.items():
            cells[:, column] = levels[coordinates[:, block].argmax(axis=1)]
        return cells

    def switchable(self) -> np.ndarray:
        """List the coordinates of every variable that can switch."""
        return np.unique(self._coordinates)

    def switches(
        self, coordinates: np.ndarray, attacked: np.ndarray
    ) -> tuple[np.ndarray, ...] | None:
        """Return the arrays of a `Switches` for some rows, or None if none exist."""
        if not self._groups:
            return None
        is_own = (coordinates[:, self._coordinates] == 1) & self._can_leave
        can_switch = is_own.any(axis=2) & attacked[:, None]
        allowed = can_switch[..., None] & self._can_enter & ~is_own
        mask = np.isin(np.arange(self.n_coordinates), self._coordinates)
        return self._coordinates, is_own.argmax(axis=2), allowed, mask

    def _claim(self, table: Table, columns: np.ndarray, field: str) -> None:
        reject(
            table,
            columns & self.columns,
            f"The threat's {field} lists {{}}, which categories or one_hot lists "
            "already. A column belongs to one variable.",
        )
        self.columns |= columns

    def _add_column(
        self, table: Table, key: Any, targets: tuple, immutable: np.ndarray
    ) -> None:
        column = find_column(table, key, "categories")
        self._claim(table, np.arange(table.n_columns) == column, "categories")
        targets = tuple(target for target in targets if not is_missing(target))
        if column not in table.levels and not all(isinstance(t, Real) for t in targets):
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
        allowed = [table.code(column, target) for target in targets]
        levels = np.unique(np.concatenate([table.column(column), allowed]))
        block = self.n_coordinates + np.arange(len(levels))
        self.n_coordinates += len(levels)
        self.appended[column] = levels, block
        missing = np.array([is_missing(table.level(column, cell)) for cell in levels])
        self._groups.append((block, np.isin(levels, allowed), ~missing))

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
            self._groups.append((block, ~immutable[block], ~immutable[block]))

    def _pad_groups(self) -> None:
        width = max((len(block) for block, _, _ in self._groups), default=0)
        self._coordinates = np.zeros((len(self._groups), width), dtype=np.int64)
        self._can_enter = np.zeros_like(self._coordinates, dtype=bool)
        self._can_leave = self._can_enter.copy()
        for group, (block, can_enter, can_leave) in enumerate(self._groups):
            self._coordinates[group] = np.resize(block, width)
            self._can_enter[group, : len(block)] = can_enter
            self._can_leave[group, : len(block)] = can_leave


def _is_one_hot(cells: np.ndarray) -> bool:
    cells = np.nan_to_num(cells)
    return bool(np.isin(cells, (0, 1)).all() and (cells.sum(axis=1) <= 1).all())
