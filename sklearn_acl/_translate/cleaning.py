"""Steps that only replace the levels of single columns, as lower-casing does.

Once it is proven that each output reads one column, calling the step on every level
tells all that it does. It then has an exact translation, though its code is not read.
"""

from math import prod
from typing import Any

import numpy as np

from .._data.containers import take_rows
from .._data.table import Table
from .circuit import Circuit
from .columns import Columns, Origin, Path
from .edits import Edits, Output, rebuild
from .tracing import trace

_MAX_COMBINATIONS = 20_000


def read_by_level(step: Any, columns: Columns, path: Path) -> Columns | None:
    """Translate a step that works row by row, or return None if it may do more."""
    for find_sources in (_traced_sources, _listed_sources):
        try:
            with np.errstate(all="ignore"):
                return _by_level(columns, path, *find_sources(step, columns, path))
        except Exception:  # the user's code may fail in any way on made-up input
            continue
    return None


def _traced_sources(step: Any, columns: Columns, path: Path) -> np.ndarray:
    """Return, for each output, the input that it equals and the raw column it replaces.

    One of the two is -1.
    """
    assert columns.path is not None
    adversary = columns.circuit.adversary
    # An edit may change a dtype, and the code may go by that.
    tables = take_rows(adversary.table.X, slice(1)), Edits.draw(adversary).container()
    (outputs,) = {tuple(trace(step, columns.path(X))) for X in tables}
    raw = [origin and origin.column for origin in columns.origins]
    pairs = [(-1, raw[j]) if is_changed else (j, -1) for j, is_changed in outputs]
    return np.array(pairs, dtype=int).T


def _listed_sources(step: Any, columns: Columns, path: Path) -> np.ndarray:
    """Return the same, by trying every combination of the levels that a step reads."""
    circuit, read = columns.circuit, np.flatnonzero(columns.raw_columns())
    shape = [len(_cells(circuit, column)) for column in read.tolist()]
    if prod(shape) > _MAX_COMBINATIONS:
        raise ValueError("There are too many.")
    X = _rows(circuit, read, np.indices(shape).reshape(len(shape), -1))
    cells = Output.read(path(X)).cells.reshape(*shape, -1)
    axes = tuple(range(len(shape)))
    firsts = (cells.take([0], axis) for axis in axes)
    varies = np.array([~np.isclose(cells, f, 0, 0, True).all(axes) for f in firsts])
    if (varies.sum(axis=0) > 1).any():
        raise ValueError("It mixes columns.")
    return np.array(np.broadcast_arrays(-1, read[varies.argmax(axis=0)]))


def _by_level(
    columns: Columns, path: Path, inputs: np.ndarray, raw: np.ndarray
) -> Columns:
    circuit, new = columns.circuit, np.flatnonzero(inputs < 0)
    read = np.unique(raw[new])
    n_levels = max((len(_cells(circuit, column)) for column in read), default=1)
    positions = np.tile(np.arange(n_levels), (len(read), 1))
    output, origins = Table(path(_rows(circuit, read, positions))), []
    for j, column in zip(new.tolist(), raw[new].tolist(), strict=True):
        values = (output.level(j, cell) for cell in output.column(j))
        pairs = zip(circuit.levels(column) or (), values, strict=False)
        origins.append(Origin(column).mapping(pairs))
    inputs[new] = len(columns) + np.arange(len(new))
    both = Columns.side_by_side([columns, Columns.of_origins(circuit, origins)])
    return both.select(inputs)


def _cells(circuit: Circuit, column: int) -> np.ndarray:
    """Return the cell of each level of a raw column. One without levels raises."""
    if column in circuit.adversary.categories.appended:
        return circuit.adversary.categories.appended[column][0]
    return np.arange(len(circuit.adversary.table.levels[column]))


def _rows(circuit: Circuit, columns: np.ndarray, positions: np.ndarray) -> Any:
    """Copy the first row, with the levels at `positions`, (n_columns, n_rows)."""
    rows = np.zeros(positions.shape[1], dtype=int)
    cells = circuit.adversary.table.rows(rows)
    for column, at in zip(columns, positions, strict=True):
        cells[:, column] = _cells(circuit, column).take(at, mode="wrap")
    return rebuild(circuit.adversary, rows, cells)
