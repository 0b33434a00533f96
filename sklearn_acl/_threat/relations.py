"""What ties columns together: formulas and linear constraints."""

from types import ModuleType
from typing import Any

import numpy as np
from scipy import sparse

from .._data.table import Table
from .columns import find_named_column
from .enclosure import Enclosure, enclose
from .expressions import parse_constraint
from .formulas import Formula
from .model import ThreatModel

Constraint = tuple[dict[int, float], float]  # Σ weight × column ≤ limit

_ROUNDING = 2.0**-51


def resolve_constraints(threat: ThreatModel, table: Table) -> list[Constraint]:
    constraints = []
    for text in threat.constraints or ():
        for by_name, limit in parse_constraint(text):
            weights: dict[int, float] = {}
            for name, weight in by_name.items():
                column = find_named_column(table, name, text, "constraints")
                weights[column] = weights.get(column, 0) + weight
            constraints.append((weights, limit))
    return constraints


class Relations:
    """The formulas and constraints that the attacker's edits can affect.

    Parameters
    ----------
    formulas : list of Formula
        In the order in which they can be computed.
    constraints : list of (dict, float)
    editable : ndarray of bool, shape (n_columns,)
        The columns that slide or switch.
    markers : ndarray of shape (n_columns,)
        See `Table`.

    Attributes
    ----------
    formulas : list of Formula
        Those with an input that can change.
    derived : ndarray of bool, shape (n_columns,)
        Their columns.
    matrix : ndarray of shape (n_constraints, n_columns)
        A legal edit has ``matrix @ (moved cells - clean cells) <= slack(clean cells)``.
    columns : ndarray of int, shape (n_related,)
        Every column that a formula or a constraint involves. An argument of shape
        (n_rows, n_related) holds these alone.
    """

    def __init__(
        self,
        formulas: list[Formula],
        constraints: list[Constraint],
        editable: np.ndarray,
        markers: np.ndarray,
    ) -> None:
        self._markers = markers
        # For each column that can change, the editable columns that it depends on.
        sources = {column: {column} for column in np.flatnonzero(editable).tolist()}
        self.formulas = []
        for formula in formulas:
            read = [sources[j] for j in formula.inputs.values() if j in sources]
            if read:
                sources[formula.column] = set.union(*read)
                self.formulas.append(formula)
        self.derived = np.zeros_like(editable)
        self.derived[[formula.column for formula in self.formulas]] = True

        constraints = [c for c in constraints if not sources.keys().isdisjoint(c[0])]
        self.matrix = np.zeros((len(constraints), len(editable)))
        for row, (weights, _) in zip(self.matrix, constraints, strict=True):
            row[list(weights)] = list(weights.values())
        self._limits = np.array([limit for _, limit in constraints])
        # A sparse product keeps a missing cell out of the constraints that omit it.
        self._weights = sparse.csr_array(self.matrix)

        related = self.derived | self.matrix.any(axis=0)
        related[[j for f in self.formulas for j in f.inputs.values()]] = True
        self.columns = np.flatnonzero(related)
        self._place = {j: place for place, j in enumerate(self.columns.tolist())}
        self._sources = [
            [self._place[j] for j in sources[f.column]] for f in self.formulas
        ]

    def __bool__(self) -> bool:
        return bool(len(self.columns))

    @property
    def derived_places(self) -> list[int]:
        """The position in `columns` of each formula's column."""
        return [self._place[formula.column] for formula in self.formulas]

    def slack(self, cells: np.ndarray) -> np.ndarray:
        """Return how far each constraint's left side may rise, (n_rows, n_constraints).

        That is 0 where a row breaks it already, and inf where a cell of it is missing.
        """
        totals = np.where(cells == self._markers, np.nan, cells) @ self._weights.T
        with np.errstate(invalid="ignore"):
            return np.where(np.isfinite(totals), self._limits - totals, np.inf).clip(0)

    def excess(self, clean: np.ndarray, moved: np.ndarray) -> np.ndarray:
        """Return by how much an edit of (n_rows, n_columns) breaks each constraint."""
        with np.errstate(invalid="ignore"):
            rise = np.nan_to_num(moved - clean) @ self._weights.T
        return rise - self.slack(clean)

    def magnitude(self, cells: np.ndarray) -> np.ndarray:
        """Return the size of each constraint's terms, which sets its rounding error."""
        return np.nan_to_num(abs(cells), posinf=0) @ abs(self._weights).T

    def shorten(
        self, clean: np.ndarray, moved: np.ndarray, adjustable: np.ndarray
    ) -> np.ndarray | None:
        """Shorten moves of the `adjustable` columns by what rounding has added.

        Return the new cells, which keep each limit in whatever order its terms are
        summed, or None if nothing needs to change.
        """
        weights, moves = self.matrix[:, self.columns], (moved - clean)[:, self.columns]
        moves = np.nan_to_num(moves) * adjustable[self.columns]
        margin = _ROUNDING * (self.magnitude(clean) + self.magnitude(moved))
        excess, cut = self.excess(clean, moved) + margin, np.zeros_like(moves)
        for index in np.flatnonzero((excess > 0).any(axis=0)):
            harms = (weights[index] * moves).clip(0)
            total = harms.sum(axis=1, keepdims=True).clip(1e-300)
            share = (2 * margin + excess)[:, [index]].clip(0, total) / total
            cut = np.maximum(cut, share * (harms > 0) * (excess[:, [index]] > 0))
        if not cut.any():
            return None
        old, new = clean[:, self.columns], moved[:, self.columns]
        moved[:, self.columns] = np.where(cut < 1, new - cut * moves, old)
        return moved

    def derive(
        self,
        clean: Any,
        moved: Any,
        library: ModuleType = np,
        *,
        everywhere: bool = False,
    ) -> list[Any]:
        """Compute each formula's column from arrays or tensors, (n_rows, n_related).

        Unless `everywhere`, a cell that is not finite stays as it is, and so does
        one whose inputs have not moved, which may have been stored rounded.
        """
        values: dict[int, Any] = {}
        for formula, sources in zip(self.formulas, self._sources, strict=True):
            inputs = {
                name: values[j] if j in values else moved[:, self._place[j]]
                for name, j in formula.inputs.items()
            }
            value = formula.expression.evaluate(inputs, library)
            if not everywhere:
                old, new = clean[:, sources], moved[:, sources]
                stored = clean[:, self._place[formula.column]]
                follows = ((new < old) | (new > old)).any(1) & library.isfinite(stored)
                value = library.where(follows, value, stored)
            values[formula.column] = value
        return list(values.values())

    def enclose(
        self, cells: np.ndarray, low: np.ndarray, high: np.ndarray
    ) -> list[Enclosure]:
        """Enclose the move of each formula's column.

        `cells`, and the least and greatest moves of the editable columns, have shape
        (n_rows, n_related).
        """
        eye, values, moves = np.eye(len(self.columns)), {}, []
        for column, place in self._place.items():
            slope, cell = np.broadcast_to(eye[place], cells.shape), cells[:, place]
            least, most = cell + low[:, place], cell + high[:, place]
            values[column] = Enclosure(slope, cell, cell, least, most)
        for formula, sources in zip(self.formulas, self._sources, strict=True):
            inputs = {name: values[j] for name, j in formula.inputs.items()}
            value, stored = enclose(formula.expression, inputs), values[formula.column]
            follows = (high > low)[:, sources].any(axis=1) & np.isfinite(stored.low)
            with np.errstate(invalid="ignore"):
                ends = np.where(follows, np.array(value[1:]) - stored.low, 0)
            # A row that does not move keeps its stored cell.
            ends[::2], ends[1::2] = ends[::2].clip(max=0), ends[1::2].clip(min=0)
            moves.append(Enclosure(value.slope * follows[:, None], *ends))
            values[formula.column] = Enclosure(moves[-1].slope, *(ends + stored.low))
        return moves
