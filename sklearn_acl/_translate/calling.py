"""Steps that are called and not read: on constants, or on each edit of a row."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import NoReturn

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator

from .._data.containers import take_rows, to_dense
from .._exceptions import UnsupportedError
from .._memory import ASSUMED_WIDTH, batches
from .._typing import TableLike
from .cleaning import read_by_level
from .columns import Columns, Path
from .differences import Differences
from .dispatch import agree, refuse
from .edits import Edits, Output, rebuild
from .layers import Called

# Summing in another order, in float32, changes a result by about this share.
_ROUNDING = 1e-4
# Each costs several calls per row and gradient.
_MAX_COLUMNS_ONE_BY_ONE = 500


class CannotCallError(UnsupportedError):
    """The last resort has failed, so no step around this one need try it again."""


def _refuse(step: BaseEstimator, reason: str) -> NoReturn:
    refuse(step, reason, CannotCallError)


def tabulate(step: BaseEstimator, columns: Columns, path: Path) -> Columns:
    """Call a step whose inputs cannot change, once, on the whole table."""
    circuit, table = columns.circuit, columns.circuit.adversary.table
    parts = [
        Output.read(path(take_rows(table.X, rows)))
        for rows in batches(table.cells, ASSUMED_WIDTH)
    ]
    if len({part.cells.shape[1] for part in parts}) > 1:
        _refuse_batch_effects(step)
    values = sparse.csr_array(sparse.vstack([part.flagged() for part in parts]))
    if values.shape[0] != table.n_rows:
        _refuse_batch_effects(step)
    rows = table.sample(64)
    _check_row_wise(step, path, take_rows(table.X, rows), values[rows])
    if not _close(values[circuit.find_rows.of_table], values):
        _refuse(step, "it gives different output for rows that hold the same values")
    forms = circuit.tabulate(values, np.flatnonzero(columns.raw_columns()))
    is_numeric = np.all([part.is_numeric for part in parts], axis=0)
    outputs = Columns.with_missing(circuit, forms)
    # Leaving out the flags that no row raises keeps later layers narrow.
    is_raised = values[:, len(outputs) :].sum(axis=0) > 0
    missing = sparse.csr_array(sparse.diags_array(is_raised * 1.0) @ outputs.missing)
    return replace(
        outputs, missing=missing, is_numeric=is_numeric, names=parts[0].names
    )


def call(step: BaseEstimator, columns: Columns, path: Path, why: str) -> Columns:
    """Stand in for a step that works row by row, by calling it on the edited rows.

    A column that it only hands on keeps its forms, so later steps can still be read.
    `why` says why the step itself cannot.
    """
    assert columns.path is not None
    circuit, adversary = columns.circuit, columns.circuit.adversary
    edits = Edits.draw(adversary)
    with _on_edited_rows(step):
        X = edits.container()
        inputs = Output.read(columns.path(take_rows(X)))
        output = Output.read(path(take_rows(X)))
    _check_row_wise(step, path, X, output.flagged())
    exact = read_by_level(step, columns, path)
    if exact is not None and agrees_on_edited_rows(exact, path):
        return replace(exact, names=output.names)
    circuit.unproven.append(f"{type(step).__name__} is called and not read, as {why}")
    source = output.positions_in(inputs)
    new = np.flatnonzero(source < 0)
    parts = [columns]
    if len(new):
        read = np.flatnonzero(columns.raw_columns() & adversary.can_change)
        with _on_edited_rows(step):
            callee = Differences(type(step).__name__, path, edits, read, new)
        if (count := callee.n_tried_one_by_one) > _MAX_COLUMNS_ONE_BY_ONE:
            _refuse(step, f"{why}, and it mixes too many columns ({count}) to try each")
        positions = np.arange(adversary.table.n_rows, dtype=np.float64)[:, None]
        row = circuit.tabulate(
            sparse.csr_array(positions), np.flatnonzero(columns.raw_columns())
        )
        forms = circuit.stack([row, circuit.read(1 + callee.coordinates)])
        everything = np.ones(2 * len(new), dtype=bool)
        layer = Called(forms.shape[0], callee, everything, everything[: len(new)])
        computed = Columns.with_missing(circuit, circuit.compute(layer, forms))
        parts.append(replace(computed, is_numeric=output.is_numeric[new]))
        source[new] = len(columns) + np.arange(len(new))
    return replace(Columns.side_by_side(parts).select(source), names=output.names)


def agrees_on_edited_rows(outputs: Columns, path: Path) -> bool:
    """Whether a translation gives what the steps do, on a sample of edited rows."""
    adversary = outputs.circuit.adversary
    edits = Edits.draw(adversary)
    rows, cells = edits.stacked()
    X = rebuild(adversary, rows, cells)
    try:
        theirs = Output.read(path(X))
        coordinates = adversary.categories.expand(cells)
        ours, missing = np.hsplit(outputs.compile_with_missing()(coordinates), 2)
    except ValueError:
        return False
    if len(outputs) != len(theirs.is_numeric):
        return False
    ours = np.hstack([np.where(missing > 0.5, 0, ours), missing])
    numbers = np.tile(theirs.is_numeric & outputs.is_numeric, 2)
    return agree(ours[:, numbers], to_dense(theirs.flagged()[:, numbers]), _ROUNDING)


@contextmanager
def _on_edited_rows(step: BaseEstimator) -> Iterator[None]:
    """Turn a failure of the user's code on made-up rows into a refusal."""
    try:
        with np.errstate(all="ignore"):
            yield
    except Exception as error:
        _refuse(
            step,
            f"it fails on edited rows, with {type(error).__name__}: {error}. If they "
            "are not valid, give the threat bounds or integer columns",
        )


def _close(ours: sparse.csr_array, theirs: sparse.csr_array) -> bool:
    if ours.shape != theirs.shape:
        return False
    error, size = (to_dense(abs(a).max(axis=0)) for a in (ours - theirs, theirs))
    return bool((error <= _ROUNDING * size + 1e-6).all())


def _check_row_wise(
    step: BaseEstimator, path: Path, X: TableLike, whole: sparse.csr_array
) -> None:
    """Check that rows get the same output in another batch, and in another order."""
    everything = np.arange(X.shape[0])
    if whole.shape[0] != len(everything):
        _refuse_batch_effects(step)
    for rows in (everything[::-2], everything[:1], everything[-1:]):
        try:
            with np.errstate(all="ignore"):
                part = Output.read(path(take_rows(X, rows))).flagged()
        except Exception:
            _refuse_batch_effects(step)
        same_shape = part.shape == (len(rows), whole.shape[1])
        # The whole sample is included, since it sets the scale of each column.
        if not same_shape or not _close(
            sparse.vstack([part, whole], "csr"), whole[np.append(rows, everything)]
        ):
            _refuse_batch_effects(step)


def _refuse_batch_effects(step: BaseEstimator) -> NoReturn:
    _refuse(
        step,
        "it does not work row by row, since its output for a row is random or depends "
        "on the other rows. Learn statistics, such as a mean, in a step's fit",
    )
