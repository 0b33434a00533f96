"""Translate a fitted transformer: read it if it is known, and else call it."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

from sklearn.base import BaseEstimator

from .._data.containers import to_dense
from .._exceptions import UnsupportedError
from .calling import CannotCallError, agrees_on_edited_rows, call, tabulate
from .columns import Columns, Path
from .dispatch import agree, call_quietly, probe, refuse, steps_of, translate, unwrap
from .trust import why_untrusted, why_wrappers_untrusted


def lower_front(estimator: BaseEstimator, columns: Columns) -> tuple[Columns, Any]:
    """Translate every step of a classifier but its head, and return that too."""
    columns.circuit.unproven += why_wrappers_untrusted(estimator)
    *front, head = steps_of(estimator)
    for step in front:
        columns = lower(step, columns)
    return columns, head


def lower(transformer: BaseEstimator, columns: Columns) -> Columns:
    """Translate a fitted transformer, or a Pipeline of them.

    Whatever is not certain to match is added to ``columns.circuit.unproven``.
    """
    if columns.path is None:
        return _read_for_any_rows(transformer, columns)
    if unwrap(transformer) == []:
        return columns
    path = _then(columns.path, transformer)
    if (columns.raw_columns() & columns.circuit.adversary.can_change).any():
        outputs = _read_or_call(transformer, columns, path)
    else:
        outputs = _as_constant(transformer, columns, path)
    return replace(outputs, path=path)


def _then(path: Path, transformer: BaseEstimator) -> Path:
    return lambda X: transformer.transform(path(X))


def _read(transformer: BaseEstimator, columns: Columns) -> Columns:
    """Translate a transformer as if it were of its known class."""
    columns.circuit.unproven += why_untrusted(transformer)
    steps = unwrap(transformer)
    if steps is None:
        return translate(transformer, columns)
    for step in steps:
        columns = lower(step, columns)
    return columns


def _read_for_any_rows(transformer: BaseEstimator, columns: Columns) -> Columns:
    if reasons := why_untrusted(transformer):
        with suppress(ValueError):  # it may not accept made-up numbers
            rows, ours = probe(transformer, _read, len(columns))
            if agree(ours, to_dense(call_quietly(transformer.transform, rows)), 1e-5):
                return _read(transformer, columns)
        refuse(transformer, f"{reasons[0]}, and may give other output")
    return _read(transformer, columns)


def _read_or_call(transformer: BaseEstimator, columns: Columns, path: Path) -> Columns:
    try:
        outputs = _read(transformer, columns)
    except CannotCallError:
        raise
    except UnsupportedError as refusal:
        why = refusal.reason
    else:
        if not why_untrusted(transformer) or agrees_on_edited_rows(outputs, path):
            return outputs
        why = "its output differs from that of the class it derives from"
    return call(transformer, columns, path, why)


def _as_constant(transformer: BaseEstimator, columns: Columns, path: Path) -> Columns:
    """Handle a step whose inputs cannot change. Whatever it does, it can be trusted.

    Its translation is kept if it is affine, which takes no memory for each row and
    lets later steps see which raw columns they read.
    """
    circuit = columns.circuit
    n_stages, n_doubts = len(circuit.stages), len(circuit.unproven)
    with suppress(ValueError):
        outputs = _read_for_any_rows(transformer, replace(columns, path=None))
        if (len(circuit.stages), len(circuit.unproven)) == (n_stages, n_doubts):
            return outputs
    del circuit.stages[n_stages:], circuit.unproven[n_doubts:]
    return tabulate(transformer, columns, path)
