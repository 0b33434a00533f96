"""Follow columns through a Pipeline symbolically, then compile them to a network.

Every column is a linear *form* over numbered *registers*. Register 0 is the constant
1 and the next ones are the row's coordinates. A flag, such as "this cell is missing",
or a nonlinear function of some forms takes fresh registers. Affine steps only rewrite
forms, so a whole ColumnTransformer of them compiles to a single matrix.
"""

from typing import Any, NamedTuple, TypeAlias

import numpy as np
from scipy import sparse

from .._labels import is_missing, is_number
from .._memory import check_fits
from .._threat import Adversary
from .layers import Affine, Flags, Network, Nonlinearity

Forms: TypeAlias = sparse.csr_array  # one row per form, one column per register


def same_level(a: Any, b: Any) -> bool:
    if is_missing(a) or is_missing(b):  # scikit-learn tells None from NaN
        return is_missing(a) and is_missing(b) and (a is None) == (b is None)
    return bool(a == b)


class _Stage(NamedTuple):
    layer: Nonlinearity
    inputs: Forms
    outputs: np.ndarray  # registers


class Circuit:
    """The registers of one translation, for one adversary and its table."""

    def __init__(self, adversary: Adversary) -> None:
        self.adversary = adversary
        self.n_registers = 1 + len(adversary.unit)
        self._flags: dict[tuple[int, float | None], int] = {}
        self._stages: list[_Stage] = []
        self.unproven: list[str] = []  # see `Network.unproven`

    def levels(self, column: int) -> list[Any] | None:
        """Return every value that a raw column can take, or None if it is numeric."""
        if column in self.adversary.categories.appended:
            cells = self.adversary.categories.appended[column][0]
            return [self.adversary.table.level(column, cell) for cell in cells]
        return self.adversary.table.levels.get(column)

    def slides(self, column: int) -> bool:
        """Whether the attacker can change a column that has no `levels`."""
        return bool(
            self.adversary.budget[column]
            or self.adversary.categories.in_one_hot[column]
        )

    def flag(self, column: int, level: Any) -> int | None:
        """Return the register that says a raw cell is `level`; None if none can be."""
        levels = self.levels(column)
        if levels is None:
            return self._match(column, None if is_missing(level) else float(level))
        position = next((i for i, v in enumerate(levels) if same_level(v, level)), None)
        return None if position is None else self.level_flag(column, position)

    def level_flag(self, column: int, position: int) -> int:
        """Return the register of the level at a position in `levels`."""
        if column in self.adversary.categories.appended:
            return 1 + int(self.adversary.categories.appended[column][1][position])
        return self._match(column, position)

    def value(self, column: int) -> dict[int, float]:
        """Return the weights, by register, that give a raw column as a number."""
        levels = self.levels(column)
        if levels is None:
            return {1 + column: 1}
        return {
            self.level_flag(column, position): float(level)
            for position, level in enumerate(levels)
            if is_number(level)
        }

    def forms(self, rows: list[dict[int, float]]) -> Forms:
        """Build forms from their weights by register."""
        weights = np.array([w for row in rows for w in row.values()], dtype=np.float64)
        registers = np.array([r for row in rows for r in row], dtype=np.int64)
        starts = np.cumsum([0, *map(len, rows)])
        return Forms((weights, registers, starts), shape=(len(rows), self.n_registers))

    def widen(self, forms: Any) -> Forms:
        """Make room in older forms for the registers added since."""
        forms = Forms(forms)
        shape = (forms.shape[0], self.n_registers)
        return Forms((forms.data, forms.indices, forms.indptr), shape=shape)

    def compute(self, layer: Nonlinearity, inputs: Forms) -> Forms:
        """Put a nonlinear function of some forms into fresh registers."""
        outputs = self.n_registers + np.arange(inputs.shape[0])
        self.n_registers += len(outputs)
        self._stages.append(_Stage(layer, inputs, outputs))
        return self._registers(outputs)

    def compile(self, forms: Forms) -> Network:
        """Work back from the outputs, keeping only the registers that they need."""
        forms = self.widen(forms)
        layers: list[Affine | Nonlinearity] = []
        for layer, inputs, outputs in reversed(self._stages):
            needed = _needed(forms)
            if not np.isin(outputs, needed).any():
                continue
            carried = np.setdiff1d(needed, outputs)
            layers.append(_to_affine(forms, np.concatenate([outputs, carried])))
            layers.append(layer)
            forms = Forms(sparse.vstack([self.widen(inputs), self._registers(carried)]))
        flags, registers = self._read_inputs(_needed(forms))
        return Network(
            flags,
            _to_affine(forms, registers),
            tuple(layers[::-1]),
            tuple(self.unproven),
        )

    def _match(self, column: int, cell: float | None) -> int:
        if (column, cell) not in self._flags:
            self._flags[column, cell] = self.n_registers
            self.n_registers += 1
        return self._flags[column, cell]

    def _registers(self, registers: np.ndarray) -> Forms:
        return self.forms([{register: 1} for register in registers])

    def _read_inputs(self, needed: np.ndarray) -> tuple[Flags | None, np.ndarray]:
        """Return the layer that computes the needed flags, and what it outputs."""
        coordinates = 1 + np.arange(len(self.adversary.unit))
        wanted = set(needed.tolist())
        flags = {key: r for key, r in self._flags.items() if r in wanted}
        may_be_missing = ~np.isin(coordinates, needed)
        may_be_missing[[column for column, cell in flags if cell is None]] = True
        if not flags and not may_be_missing.any():
            return None, coordinates
        columns = np.array([column for column, _ in flags], dtype=np.int64)
        cells = np.array([cell for _, cell in flags], dtype=np.float64)
        registers = np.array([*coordinates, *flags.values()])
        return Flags(columns, cells, may_be_missing), registers


def _needed(forms: Forms) -> np.ndarray:
    return np.setdiff1d(forms.indices[forms.data != 0], [0])


def _to_affine(forms: Forms, registers: np.ndarray) -> Affine:
    weight, bias = forms[:, registers], forms[:, [0]].toarray().ravel()
    is_square = weight.shape[0] == weight.shape[1] > 1
    if is_square and weight.count_nonzero() == np.count_nonzero(weight.diagonal()):
        return Affine(weight.diagonal(), bias)
    check_fits(
        weight.shape,
        "The weights of a step that encodes, selects or mixes columns",
        "Have it read or keep fewer columns, or apply it to X beforehand.",
    )
    return Affine(weight.toarray(), bias)
