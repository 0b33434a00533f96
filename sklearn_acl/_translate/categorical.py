"""Imputers and category encoders: steps that ask which value a cell holds."""

from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse
from sklearn.impute import SimpleImputer
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder

from .._labels import is_missing, is_number
from .._memory import slices
from .._table import to_dense
from .circuit import Forms
from .columns import Columns, Origin
from .dispatch import call_quietly, checked, refuse, translate

Encoder: TypeAlias = OneHotEncoder | OrdinalEncoder


@translate.register(SimpleImputer)
def _simple_imputer(imputer: SimpleImputer, columns: Columns) -> Columns:
    # Made-up numbers cannot check an imputer of strings; the real rows do that later.
    takes_numbers = imputer.statistics_.dtype != object
    return (checked(_impute) if takes_numbers else _impute)(imputer, columns)


def _impute(imputer: SimpleImputer, columns: Columns) -> Columns:
    circuit, fills = columns.circuit, imputer.statistics_.tolist()
    gaps, blank = _gaps(imputer, columns)
    jumps = np.array([float(fill) if is_number(fill) else 0 for fill in fills]) - blank
    values = circuit.widen(columns.values) + sparse.diags_array(jumps) @ gaps
    origins = [
        origin and origin.replacing(imputer.missing_values, fill)
        for origin, fill in zip(columns.origins, fills, strict=True)
    ]
    filled = replace(Columns.complete(circuit, values), origins=origins)
    if not imputer.keep_empty_features:
        filled = filled.select([not is_missing(fill) for fill in fills])
    if not imputer.add_indicator:
        return filled
    indicators = Columns.complete(circuit, gaps).select(imputer.indicator_.features_)
    return Columns.side_by_side([filled, indicators])


def _gaps(imputer: SimpleImputer, columns: Columns) -> tuple[Forms, np.ndarray]:
    """Return which cells the imputer fills, and what their forms give until then."""
    circuit, marker = columns.circuit, imputer.missing_values
    if is_missing(marker) and marker is not None:
        return circuit.widen(columns.missing), columns.blank
    flags = [
        circuit.flag(_origin(imputer, columns, position).column, marker)
        for position in range(len(columns))
    ]
    gaps = circuit.forms([{} if flag is None else {flag: 1} for flag in flags])
    return gaps, np.full(len(columns), float(marker) if is_number(marker) else 0.0)


@translate.register(OneHotEncoder)
@translate.register(OrdinalEncoder)
def _category_encoder(encoder: Encoder, columns: Columns) -> Columns:
    """Tabulate the encoder: a reference row's output, plus a jump for each level."""
    circuit = columns.circuit
    reference = _reference_row(encoder, columns)
    start = _encode(encoder, reference[None])
    registers, tables = [0], [sparse.csr_array(start)]
    for position in range(len(columns)):
        levels, flags = _levels(encoder, columns, position)
        rows = np.tile(reference, (len(levels), 1))
        rows[:, position] = levels
        registers += flags
        for part in slices(len(rows), start.size):
            tables.append(sparse.csr_array(_encode(encoder, rows[part]) - start))
    forms = sparse.csr_array(sparse.vstack(tables).T) @ circuit.forms(
        [{register: 1} for register in registers]
    )
    width = forms.shape[0] // 2
    return replace(Columns.complete(circuit, forms[:width]), missing=forms[width:])


def _origin(step: Any, columns: Columns, position: int) -> Origin:
    """Return the raw column that a step reads, which must not move by fractions."""
    circuit, origin = columns.circuit, columns.origins[position]
    if origin is None:
        refuse(step, "it compares values that an earlier step has computed")
    if circuit.levels(origin.column) is None and circuit.slides(origin.column):
        raise ValueError(
            f"{type(step).__name__} looks for exact values in column "
            f"{circuit.adversary.table.describe(origin.column)}, which the threat "
            "moves as a number. List that column in the threat's categories or "
            "immutable."
        )
    return origin


def _levels(
    encoder: Encoder, columns: Columns, position: int
) -> tuple[list, list[int]]:
    """Return the values that can reach the encoder, and the register of each."""
    circuit, origin = columns.circuit, _origin(encoder, columns, position)
    levels = circuit.levels(origin.column)
    if levels is not None:
        flags = [circuit.level_flag(origin.column, i) for i in range(len(levels))]
        return [origin.trace(level) for level in levels], flags
    known = [*encoder.categories_[position], *(old for old, _ in origin.replacements)]
    if not all(is_number(level) or is_missing(level) for level in known):
        raise ValueError(
            f"{type(encoder).__name__} was fitted on strings, but column "
            f"{circuit.adversary.table.describe(origin.column)} holds numbers. "
            "to_torch takes numeric rows only; adversarial_examples takes the "
            "DataFrame itself."
        )
    by_flag = {circuit.flag(origin.column, level): level for level in known}
    levels = [origin.trace(level) for level in by_flag.values()]
    return levels, [flag for flag in by_flag if flag is not None]


def _reference_row(encoder: Encoder, columns: Columns) -> np.ndarray:
    """Return a row that the encoder accepts.

    A numeric cell that matches no level raises no flag and so reads as this row's.
    Where the encoder tolerates unknown values, this row's must therefore be one.
    """
    row = np.array([known[0] for known in encoder.categories_], dtype=object)
    if encoder.handle_unknown != "error":
        for position, known in enumerate(encoder.categories_):
            if (
                columns.circuit.levels(_origin(encoder, columns, position).column)
                is None
            ):
                row[position] = max(filter(is_number, known), default=0) + 1.0
    return row


def _encode(encoder: Encoder, rows: np.ndarray) -> np.ndarray:
    """Return the encoder's output with NaN as 0, then a flag for each NaN."""
    if all(known.dtype != object for known in encoder.categories_):
        rows = np.array(rows.tolist())
    try:
        output = to_dense(call_quietly(encoder.transform, rows))
    except ValueError as error:
        raise ValueError(
            f"{type(encoder).__name__} rejects a value in X or in the threat's "
            f"categories: {error}. Remove the value, or set handle_unknown."
        ) from error
    return np.hstack([np.nan_to_num(output), np.isnan(output)])
