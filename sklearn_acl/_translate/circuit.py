"""Follow columns through a Pipeline symbolically.

Every column is a linear *form* over numbered *registers*. Register 0 is the constant
1, the next ones are the row's coordinates, and then one for each raw column says that
its cell is missing. Another flag, a tabulated constant or a nonlinear function of some
forms takes fresh registers. Affine steps only rewrite forms, so a whole
ColumnTransformer of them compiles to a single matrix.
"""

from functools import cached_property
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from .._data.labels import is_missing, is_number
from .._threat import Adversary
from .layers import Monotone, Nonlinearity
from .rows import RowFinder

Forms: TypeAlias = sparse.csr_array  # one row per form, one column per register


def level_key(level: object) -> object:
    """Make one key of NaN, NaT and NA. scikit-learn tells None from them."""
    return np.nan if level is not None and is_missing(level) else level


def same_level(a: object, b: object) -> bool:
    return [level_key(a)] == [level_key(b)]  # a list's NaN equals itself


def as_number(level: object) -> float | None:
    """Return what a numeric step makes of a value: NaN if missing, None if text."""
    if is_missing(level):
        return np.nan
    try:
        return float(level) if is_number(level) or isinstance(level, str) else None  # type: ignore[arg-type]
    except ValueError:
        return None


def pooled(forms: Forms) -> Forms:
    """Return one form that reads whatever any of some forms reads."""
    return Forms(np.ones((1, forms.shape[0]))) @ abs(forms)


class Stage(NamedTuple):
    """A nonlinear function of some forms. Stages of one depth are independent."""

    layer: Nonlinearity
    inputs: Forms
    outputs: np.ndarray  # registers
    depth: int


class Tabulated(NamedTuple):
    """Constants, computed from raw columns that cannot change."""

    values: sparse.csr_array  # (n_rows, n_registers)
    registers: np.ndarray
    columns: np.ndarray


class Circuit:
    """The registers of one translation, for one adversary and its table.

    Attributes
    ----------
    flags : dict of (int, float) to int
        The register that says that a raw column holds a given cell.
    unproven : list of str
        See `Network.unproven`. `lower` fills it in.
    never_missing : list of ndarray
        The registers that flag a missing value which a later step would reject.
    """

    def __init__(self, adversary: Adversary) -> None:
        self.adversary = adversary
        self.n_coordinates = len(adversary.unit)
        n_columns = adversary.table.n_columns
        self.missing_flags = 1 + self.n_coordinates + np.arange(n_columns)
        self.n_registers = 1 + self.n_coordinates + n_columns
        self.flags: dict[tuple[int, float], int] = {}
        self.stages: list[Stage] = []
        self.tabulated: list[Tabulated] = []
        self.unproven: list[str] = []
        self.never_missing: list[np.ndarray] = []

    def levels(self, column: int) -> list[object] | None:
        """Return every value that a raw column can take, or None if it is numeric."""
        if column in self.adversary.categories.appended:
            cells = self.adversary.categories.appended[column][0]
            return [self.adversary.table.level(column, cell) for cell in cells]
        return self.adversary.table.levels.get(column)

    def level_flag(self, column: int, position: int) -> int:
        """Return the register of the level at a position in `levels`."""
        if column in self.adversary.categories.appended:
            return 1 + int(self.adversary.categories.appended[column][1][position])
        return self.cell_flag(column, position)

    def cell_flag(self, column: int, cell: float) -> int:
        """Return the register that says that a raw cell is `cell`.

        No slide may change that. Filling and blanking do, for the column's gaps.
        """
        gap = self.adversary.categories.gaps.get(column)
        if gap is not None and same_level(cell, gap.marker):
            return 1 + gap.missing
        if np.isnan(cell):
            return int(self.missing_flags[column])
        if (column, cell) not in self.flags:
            self.flags[column, cell] = int(self._allocate(1)[0])
        return self.flags[column, cell]

    def forms(self, rows: list[dict[int, float]]) -> Forms:
        """Build forms from their weights by register."""
        weights = np.array([w for row in rows for w in row.values()], dtype=np.float64)
        registers = np.array([r for row in rows for r in row], dtype=np.int64)
        starts = np.cumsum([0, *map(len, rows)])
        return Forms((weights, registers, starts), shape=(len(rows), self.n_registers))

    def read(self, registers: ArrayLike) -> Forms:
        """Return a form for each register."""
        registers = np.asarray(registers, dtype=np.int64)
        count = len(registers)
        parts = np.ones(count), registers, np.arange(count + 1)
        return Forms(parts, shape=(count, self.n_registers))

    def widen(self, forms: Forms | np.ndarray) -> Forms:
        """Make room in older forms for the registers added since."""
        if isinstance(forms, sparse.csr_array) and forms.shape[1] == self.n_registers:
            return forms
        older = Forms(forms)
        shape = (older.shape[0], self.n_registers)
        return Forms((older.data, older.indices, older.indptr), shape=shape)

    def stack(self, parts: list[Forms]) -> Forms:
        return Forms(sparse.vstack([self.widen(part) for part in parts]))

    def used(self, forms: Forms) -> np.ndarray:
        """Return the mask of the registers, other than 0, that some form reads."""
        used = np.zeros(self.n_registers, dtype=bool)
        used[forms.indices[forms.data != 0]] = True
        used[0] = False
        return used

    def compute(self, layer: Nonlinearity, inputs: Forms) -> Forms:
        """Put a nonlinear function of some forms into fresh registers."""
        used = self.used(inputs)
        depths = [stage.depth for stage in self.stages if used[stage.outputs].any()]
        outputs = self._allocate(layer.n_outputs)
        self.stages.append(Stage(layer, inputs, outputs, 1 + max(depths, default=0)))
        return self.read(outputs)

    def tabulate(self, values: sparse.csr_array, columns: np.ndarray) -> Forms:
        """Put constants, one row for each of the table's, into fresh registers."""
        registers = self._allocate(values.shape[1])
        self.tabulated.append(Tabulated(values, registers, columns))
        return self.read(registers)

    @cached_property
    def find_rows(self) -> RowFinder:
        return RowFinder(self.adversary)

    @cached_property
    def reaches_marker(self) -> np.ndarray:
        """The mask of the raw columns in which a cell can slide onto their marker."""
        adversary, table = self.adversary, self.adversary.table
        found = np.zeros(table.n_columns, dtype=bool)
        for cells in table.batches(np.arange(table.n_columns)):
            low, high = adversary.box(cells, np.ones(len(cells), dtype=bool))
            move = table.markers - cells
            found |= ((low <= move) & (move <= high) & (move != 0)).any(axis=0)
        return found

    def sources(self, forms: Forms) -> sparse.csr_array:
        """Return the mask, (n_forms, n_raw_columns), of what each form depends on."""
        # Walking backwards never needs the columns of every register, which after a
        # normalisation would be a square matrix.
        used = abs(self.widen(forms))
        is_used = self.used(used)
        for layer, inputs, outputs, _ in reversed(self.stages):
            if is_used[outputs].any():
                through, inputs = used[:, outputs], abs(self.widen(inputs))
                if not isinstance(layer, Monotone):  # each output reads every input
                    through, inputs = pooled(through.T).T, pooled(inputs)
                used = (used + through @ inputs).sign()
                is_used = self.used(used)
        for _, registers, columns in self.tabulated:
            if is_used[registers].any():
                used += pooled(used[:, registers].T).T @ pooled(self.read(1 + columns))
        return sparse.csr_array(used @ self._owners() > 0)

    def has_one_direction(self, forms: Forms, slides: np.ndarray) -> np.ndarray:
        """Return the mask of the forms that cannot both rise and fall with `slides`."""
        trend = np.zeros((self.n_registers, 2))  # may rise, may fall
        trend[1 + np.flatnonzero(slides), 0] = 1

        def trend_of(forms: Forms) -> np.ndarray:
            forms = self.widen(forms)
            return (forms > 0) @ trend + (forms < 0) @ trend[:, ::-1] > 0

        for layer, inputs, outputs, _ in self.stages:
            found = trend_of(inputs)
            trend[outputs] = found if isinstance(layer, Monotone) else found.any()
        rises, falls = trend_of(forms).T
        return ~(rises & falls)

    def _owners(self) -> sparse.csr_array:
        """Return the mask, (n_registers, n_raw_columns), of cells and their flags."""
        owners = np.full(self.n_registers, -1)
        columns = np.arange(self.adversary.table.n_columns)
        owners[1 + columns] = owners[self.missing_flags] = columns
        for column, (_, block) in self.adversary.categories.appended.items():
            owners[1 + block] = column
        for column, gap in self.adversary.categories.gaps.items():
            owners[1 + np.array([gap.missing, gap.jump])] = column
        owners[list(self.flags.values())] = [column for column, _ in self.flags]
        own = np.flatnonzero(owners >= 0)
        cells = np.ones(len(own)), (own, owners[own])
        return sparse.csr_array(cells, shape=(self.n_registers, len(columns)))

    def _allocate(self, count: int) -> np.ndarray:
        self.n_registers += count
        return np.arange(self.n_registers - count, self.n_registers)
