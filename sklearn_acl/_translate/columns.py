"""The symbolic columns that translated steps read and return."""

from collections.abc import Callable, Iterable
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from .._exceptions import UnsupportedError
from .._threat import Adversary
from .circuit import Circuit, Forms, as_number, level_key, pooled
from .compiler import compile_network
from .layers import NO_BOUND, Monotone, Network, Nonlinearity, Normalize, Opaque
from .maps import Activation, MonotoneMap, safe_input

# Takes raw rows, in the user's container, through the user's own steps.
Path = Callable[[Any], Any]


class Origin(NamedTuple):
    """The raw column that a column still equals, but for values that steps replaced."""

    column: int
    replacements: tuple[dict[object, object], ...] = ()  # by `level_key`, in turn

    def mapping(self, pairs: Iterable[tuple[object, object]]) -> "Origin":
        """Replace values, given as (old, new)."""
        replaced = {level_key(old): new for old, new in pairs}
        return Origin(self.column, (*self.replacements, replaced))

    def trace(self, level: object) -> object:
        """Return what a raw value has become."""
        for replaced in self.replacements:
            level = replaced.get(level_key(level), level)
        return level


@dataclass(frozen=True)
class Columns:
    """What one step hands to the next.

    Attributes
    ----------
    values : Forms
    missing : Forms
        1 where the column is NaN, else 0.
    blank : ndarray of shape (width,)
        What `values` gives where the column is NaN.
    is_numeric : ndarray of bool, shape (width,)
        False for text and other objects, of which `values` says nothing.
    origins : list of Origin or None
    names : list or None
    path : callable or None
        Computes these columns for rows of the table. None if the translation must
        hold for any rows, and so cannot call a step.
    """

    circuit: Circuit
    values: Forms
    missing: Forms
    blank: np.ndarray
    is_numeric: np.ndarray
    origins: list[Origin | None]
    names: list[Any] | None = None
    path: Path | None = None

    def __len__(self) -> int:
        return len(self.origins)

    @classmethod
    def raw(cls, adversary: Adversary, *, any_rows: bool = False) -> "Columns":
        """Start a translation, from the columns of the adversary's table.

        It holds for the legal edits of that table's rows or, for export, `any_rows`.
        """
        table = adversary.table
        origins = list(map(Origin, range(table.n_columns)))
        columns = cls.of_origins(Circuit(adversary), origins)
        return replace(
            columns, names=table.names, path=None if any_rows else lambda X: X
        )

    @classmethod
    def of_origins(cls, circuit: Circuit, origins: list[Origin]) -> "Columns":
        """Return raw columns. Only those that have levels may have had any replaced."""
        values: list[dict[int, float]] = [{} for _ in origins]
        missing: list[dict[int, float]] = [{} for _ in origins]
        is_numeric = np.ones(len(origins), dtype=bool)
        for j, origin in enumerate(origins):
            column = origin.column
            if (levels := circuit.levels(column)) is None:
                values[j][1 + column] = 1
                missing[j][circuit.cell_flag(column, np.nan)] = 1
            if (gap := circuit.adversary.categories.gaps.get(column)) is not None:
                values[j][1 + gap.jump] = 1
            for position, level in enumerate(levels or ()):
                level = origin.trace(level) if origin.replacements else level
                if isinstance(level, str) and not is_numeric[j]:
                    continue  # of text, only the gaps count
                if (number := as_number(level)) is None:
                    is_numeric[j] = False
                elif np.isnan(number):
                    missing[j][circuit.level_flag(column, position)] = 1
                elif np.isfinite(number):
                    values[j][circuit.level_flag(column, position)] = number
        forms = circuit.forms(values), circuit.forms(missing)
        return cls(circuit, *forms, np.zeros(len(origins)), is_numeric, [*origins])

    @classmethod
    def complete(cls, circuit: Circuit, values: Forms) -> "Columns":
        """Return computed numbers, none of which is missing."""
        width = values.shape[0]
        none = Forms((width, circuit.n_registers))
        is_numeric = np.ones(width, dtype=bool)
        return cls(circuit, values, none, np.zeros(width), is_numeric, [None] * width)

    @classmethod
    def with_missing(cls, circuit: Circuit, forms: Forms) -> "Columns":
        """Return computed numbers from their forms, and then a flag for each NaN."""
        width = forms.shape[0] // 2
        return replace(cls.complete(circuit, forms[:width]), missing=forms[width:])

    @classmethod
    def side_by_side(cls, parts: list["Columns"]) -> "Columns":
        circuit = parts[0].circuit
        return cls(
            circuit,
            circuit.stack([part.values for part in parts]),
            circuit.stack([part.missing for part in parts]),
            np.concatenate([part.blank for part in parts]),
            np.concatenate([part.is_numeric for part in parts]),
            [origin for part in parts for origin in part.origins],
        )

    def select(self, positions: ArrayLike | slice) -> "Columns":
        chosen = np.arange(len(self))[positions]  # type: ignore[index]
        return Columns(
            self.circuit,
            self.values[chosen],
            self.missing[chosen],
            self.blank[chosen],
            self.is_numeric[chosen],
            [self.origins[position] for position in chosen],
            self.names and [self.names[position] for position in chosen],
        )

    def rescale(self, factor: ArrayLike, shift: ArrayLike = 0.0) -> "Columns":
        """Multiply and shift each column. NaN stays NaN."""
        factor = np.broadcast_to(np.asarray(factor, np.float64), len(self))
        values = self._shifted(sparse.diags_array(factor) @ self._numbers(), shift)
        return self._computed(values, self.blank * factor + shift)

    def monotone(
        self, function: MonotoneMap, positions: ArrayLike | slice = slice(None)
    ) -> "Columns":
        """Apply a monotone map to the columns at `positions`. NaN stays NaN."""
        positions = np.arange(len(self))[positions]  # type: ignore[index]
        circuit, part = self.circuit, self.select(positions)
        # A missing cell must not leave the domain, so another value goes in for it.
        safe = np.full((1, len(part)), safe_input(function))
        swap = sparse.diags_array(safe[0] - part.blank) @ circuit.widen(part.missing)
        inputs = circuit.widen(part._numbers()) + swap
        values = circuit.compute(Monotone(len(part), function), inputs)
        part = part._computed(values, function(safe)[0])
        order = np.arange(len(self))
        order[positions] = len(self) + np.arange(len(part))
        return replace(
            Columns.side_by_side([self, part]).select(order), names=self.names
        )

    def normalize(self, norm: float = 2) -> "Columns":
        return self.then(Normalize(len(self), norm))

    def affine(self, weight: ArrayLike, bias: ArrayLike = 0.0) -> "Columns":
        """Mix the columns by a weight of shape (n_outputs, width)."""
        values = Forms(weight, dtype=np.float64) @ self._full()
        return Columns.complete(self.circuit, self._shifted(values, bias))

    def through(self, activation: str) -> "Columns":
        """Apply "relu", "tanh" or "logistic"."""
        return self.then(Monotone(len(self), Activation(activation)))

    def through_module(self, module: Any, name: str) -> "Columns":
        """Apply a copy of a torch module, in eval mode. `name` is for messages."""
        self.circuit.unproven.append(f"{name} {NO_BOUND}")
        frozen = deepcopy(module).eval().requires_grad_(False)
        return self.then(Opaque(len(self), frozen))

    def then(self, layer: Nonlinearity) -> "Columns":
        """Apply a layer that reads all the columns, and rejects NaN."""
        return Columns.complete(self.circuit, self.circuit.compute(layer, self._full()))

    def reach(self) -> np.ndarray:
        """Return the budget of each column that is a rescaled raw one, else 0."""
        budget = self.circuit.adversary.budget
        weights = abs(self.values[:, 1 : 1 + len(budget)])
        return (weights @ budget) * ((weights > 0).sum(axis=1) == 1)

    def jump(self) -> np.ndarray:
        """Return about how far one category switch can move each column."""
        categories = self.circuit.adversary.categories
        registers = 1 + categories.switchable()
        if not len(registers):
            return np.zeros(len(self))
        jumps = abs(self.values[:, registers]).max(axis=1).toarray().ravel()
        # An imputed column weighs its missing flag by a value, which is no distance.
        fills = [1 + gap.jump for gap in categories.gaps.values()]
        return jumps * (abs(self.values[:, fills]).sum(axis=1) == 0)

    def raw_columns(self) -> np.ndarray:
        """Return the mask of the raw columns that any of these depends on."""
        if not all(self.origins):
            return self.circuit.sources(pooled(self._all_read())).toarray()[0]
        read = np.zeros(self.circuit.adversary.table.n_columns, dtype=bool)
        read[[origin.column for origin in self.origins if origin]] = True
        return read

    def sources(self) -> tuple[sparse.csr_array, np.ndarray]:
        """Say what each column depends on.

        Returns
        -------
        reads : sparse matrix of bool, shape (width, n_raw_columns)
            The raw columns whose value, level or absence a column may depend on.
        is_monotone : ndarray of bool, shape (width,)
            Whether it reads at most one column that slides, and only rises or only
            falls with it.
        """
        circuit, adversary = self.circuit, self.circuit.adversary
        reads = circuit.sources(self._all_read())
        slides = adversary.can_change & ~adversary.categories.columns
        is_single = reads @ slides.astype(int) <= 1
        return reads, is_single & circuit.has_one_direction(self.values, slides)

    def compile(self) -> Network:
        """Return the network from a row's coordinates to these columns."""
        complete = np.zeros(self.circuit.n_registers, dtype=bool)
        complete[np.concatenate([*self.circuit.never_missing, self._flags()])] = True
        _check_blanks(self.circuit, complete)
        return compile_network(self.circuit, self.values, complete)

    def compile_with_missing(self) -> Network:
        """Return the network to these columns, and then to a flag for each NaN."""
        return Columns.complete(self.circuit, self._forms()).compile()

    def _forms(self) -> Forms:
        return self.circuit.stack([self.values, self.missing])

    def _all_read(self) -> Forms:
        """Return a form for each column that reads all it does, even if it is text."""
        circuit = self.circuit
        origins = circuit.forms([{1 + o.column: 1} if o else {} for o in self.origins])
        return (
            abs(circuit.widen(self.values)) + abs(circuit.widen(self.missing)) + origins
        )

    def _flags(self) -> np.ndarray:
        return self.missing.indices[self.missing.data > 0]

    def _numbers(self) -> Forms:
        if not self.is_numeric.all():
            raise UnsupportedError(
                "Cannot take a gradient through a numeric step: it reads text, dates "
                "or other objects.",
                "Convert those columns to numbers, or pass attack=QueryAttack().",
                "it reads text, dates or other objects",
            )
        return self.values

    def _full(self) -> Forms:
        """Return the values, for a step that rejects NaN."""
        self.circuit.never_missing.append(self._flags())
        return self._numbers()

    def _computed(self, values: Forms, blank: np.ndarray) -> "Columns":
        return replace(self, values=values, blank=blank, origins=[None] * len(self))

    def _shifted(self, values: Forms, shift: ArrayLike) -> Forms:
        constant = np.broadcast_to(np.asarray(shift, np.float64), values.shape[0])
        return self.circuit.widen(values) + self.circuit.widen(constant[:, None])


def _check_blanks(circuit: Circuit, complete: np.ndarray) -> None:
    """Refuse a blank in a column whose NaN the model would reject."""
    table, categories = circuit.adversary.table, circuit.adversary.categories
    entered = np.zeros_like(complete)
    entered[1 + categories.coordinates[categories.can_enter]] = True
    rejected = circuit.read(np.flatnonzero(entered & complete))
    if len(columns := circuit.sources(rejected).indices):
        raise ValueError(
            f"The threat leaves column {table.describe(columns[0])} empty, but the "
            "model takes no missing value there. Put a SimpleImputer before the steps "
            "that read it, or take it out of blank."
        )
