"""The symbolic columns that translated steps read and return."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from .._threat import Adversary
from .circuit import Circuit, Forms, same_level
from .layers import Monotone, Network, Normalize
from .maps import Activation, MonotoneMap


class Origin(NamedTuple):
    """The raw column that a column still equals, but for what imputers replaced."""

    column: int
    replacements: tuple[tuple[Any, Any], ...] = ()

    def replacing(self, old: Any, new: Any) -> "Origin":
        return Origin(self.column, (*self.replacements, (old, new)))

    def trace(self, level: Any) -> Any:
        """Return what a raw value has become."""
        for old, new in self.replacements:
            level = new if same_level(level, old) else level
        return level


@dataclass(frozen=True)
class Columns:
    """What one step hands to the next."""

    circuit: Circuit
    values: Forms
    missing: Forms  # 1 where the column is NaN, else 0
    blank: np.ndarray  # what `values` gives where the column is NaN
    origins: list[Origin | None]
    names: list[Any] | None = None

    def __len__(self) -> int:
        return len(self.origins)

    @classmethod
    def raw(cls, adversary: Adversary) -> "Columns":
        """Start a translation, from the columns of the adversary's table."""
        circuit, columns = Circuit(adversary), range(adversary.table.n_columns)
        gaps = [circuit.flag(column, np.nan) for column in columns]
        return cls(
            circuit,
            circuit.forms([circuit.value(column) for column in columns]),
            circuit.forms([{} if gap is None else {gap: 1} for gap in gaps]),
            np.zeros(len(columns)),
            [Origin(column) for column in columns],
            adversary.table.names,
        )

    @classmethod
    def complete(cls, circuit: Circuit, values: Forms) -> "Columns":
        """Return computed columns that have no gaps."""
        width = values.shape[0]
        no_gaps = circuit.forms([{}] * width)
        return cls(circuit, values, no_gaps, np.zeros(width), [None] * width)

    @classmethod
    def side_by_side(cls, parts: list["Columns"]) -> "Columns":
        circuit = parts[0].circuit
        return cls(
            circuit,
            Forms(sparse.vstack([circuit.widen(part.values) for part in parts])),
            Forms(sparse.vstack([circuit.widen(part.missing) for part in parts])),
            np.concatenate([part.blank for part in parts]),
            [origin for part in parts for origin in part.origins],
        )

    def select(self, positions: Any) -> "Columns":
        positions = np.arange(len(self))[positions]
        return Columns(
            self.circuit,
            self.values[positions],
            self.missing[positions],
            self.blank[positions],
            [self.origins[position] for position in positions],
            self.names and [self.names[position] for position in positions],
        )

    def rescale(self, factor: Any, shift: Any = 0.0) -> "Columns":
        """Multiply and shift each column. Gaps stay gaps."""
        factor = np.broadcast_to(np.asarray(factor, np.float64), len(self))
        values = self._shifted(sparse.diags_array(factor) @ self.values, shift)
        return self._computed(values, self.blank * factor + shift)

    def monotone(
        self, function: MonotoneMap, positions: Any = slice(None)
    ) -> "Columns":
        """Apply a monotone map to the columns at `positions`. NaN stays NaN."""
        positions = np.arange(len(self))[positions]
        circuit, part = self.circuit, self.select(positions)
        # A missing cell must not leave the domain, so it goes in as 0.
        blanks = sparse.diags_array(part.blank) @ circuit.widen(part.missing)
        values = circuit.compute(
            Monotone(len(part), function), circuit.widen(part.values) - blanks
        )
        part = part._computed(values, function(np.zeros((1, len(part))))[0])
        order = np.arange(len(self))
        order[positions] = len(self) + np.arange(len(part))
        return replace(
            Columns.side_by_side([self, part]).select(order), names=self.names
        )

    def normalize(self, norm: float = 2) -> "Columns":
        values = self.circuit.compute(Normalize(len(self), norm), self.values)
        return Columns.complete(self.circuit, values)

    def affine(self, weight: Any, bias: Any = 0.0) -> "Columns":
        """Mix the columns by a weight of shape (outputs, inputs)."""
        values = Forms(weight, dtype=np.float64) @ self.values
        return Columns.complete(self.circuit, self._shifted(values, bias))

    def through(self, activation: str) -> "Columns":
        """Apply "relu", "tanh" or "logistic"."""
        layer = Monotone(len(self), Activation(activation))
        return Columns.complete(self.circuit, self.circuit.compute(layer, self.values))

    def reach(self) -> np.ndarray:
        """Return the budget of each column that is a rescaled raw one, else 0."""
        budget = self.circuit.adversary.budget
        weights = abs(self.values[:, 1 : 1 + len(budget)])
        return (weights @ budget) * ((weights > 0).sum(axis=1) == 1)

    def jump(self) -> np.ndarray:
        """Return about how far one category switch can move each column."""
        registers = 1 + self.circuit.adversary.categories.switchable()
        if not len(registers):
            return np.zeros(len(self))
        return abs(self.values[:, registers]).max(axis=1).toarray().ravel()

    def compile(self) -> Network:
        return self.circuit.compile(self.values)

    def _computed(self, values: Forms, blank: np.ndarray) -> "Columns":
        return replace(self, values=values, blank=blank, origins=[None] * len(self))

    def _shifted(self, values: Forms, shift: Any) -> Forms:
        constant = np.broadcast_to(np.asarray(shift, np.float64), values.shape[0])
        return self.circuit.widen(values) + self.circuit.widen(constant[:, None])
