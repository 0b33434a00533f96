"""Imputers and category encoders: steps that ask which value a cell holds."""

import warnings
from copy import deepcopy
from dataclasses import replace
from difflib import get_close_matches
from typing import TypeAlias

import numpy as np
from scipy import sparse
from sklearn.impute import MissingIndicator, SimpleImputer
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, TargetEncoder

from .._data.labels import is_missing, is_number
from .._data.table import Table
from .calling import CannotCallError
from .circuit import Circuit, Forms, as_number, same_level
from .columns import Columns, Origin
from .dispatch import call_quietly, refuse, translate
from .edits import Output

Encoder: TypeAlias = OneHotEncoder | OrdinalEncoder | TargetEncoder

_MAX_SPELLINGS_CHECKED = 20


@translate.register(SimpleImputer)
def _simple_imputer(imputer: SimpleImputer, columns: Columns) -> Columns:
    circuit, fills = columns.circuit, imputer.statistics_.tolist()
    is_filled, blank = _filled_cells(imputer, columns)
    numbers = np.array([as_number(fill) for fill in fills], dtype=np.float64)
    jumps = sparse.diags_array(np.nan_to_num(numbers) - blank)
    markers = [imputer.missing_values, *[None] * _fills_none(imputer)]
    origins = [
        origin and origin.mapping((marker, fill) for marker in markers)
        for origin, fill in zip(columns.origins, fills, strict=True)
    ]
    filled = replace(
        Columns.complete(circuit, circuit.widen(columns.values) + jumps @ is_filled),
        is_numeric=columns.is_numeric & np.isfinite(numbers),
        origins=origins,
    )
    if not imputer.keep_empty_features:
        filled = filled.select([not is_missing(fill) for fill in fills])
    if not imputer.add_indicator:
        return filled
    indicators = Columns.complete(circuit, is_filled)
    return Columns.side_by_side(
        [filled, indicators.select(imputer.indicator_.features_)]
    )


@translate.register(MissingIndicator)
def _missing_indicator(step: MissingIndicator, columns: Columns) -> Columns:
    flags = Columns.complete(columns.circuit, _filled_cells(step, columns)[0])
    if step.error_on_new:
        others = np.setdiff1d(np.arange(len(columns)), step.features_)
        columns.circuit.never_missing.append(flags.values[others].indices)
    if not columns.is_numeric.all():
        refuse(step, "whether it takes None as missing depends on the dtype")
    return flags.select(step.features_)


def _fills_none(step: SimpleImputer | MissingIndicator) -> bool:
    """Whether None counts as NaN: in a cast to float, or if pandas' NA is sought."""
    marker, dtype = step.missing_values, getattr(step, "statistics_", np.zeros(0)).dtype
    is_nan = isinstance(marker, float | np.floating)
    return (
        is_missing(marker) and marker is not None and not (is_nan and dtype.kind == "O")
    )


def _filled_cells(
    step: SimpleImputer | MissingIndicator, columns: Columns
) -> tuple[Forms, np.ndarray]:
    """Return which cells count as missing, and what their forms give until then."""
    circuit, marker = columns.circuit, step.missing_values
    if is_missing(marker) and marker is not None:
        spared = [
            {
                circuit.level_flag(origin.column, position): 1.0
                for position, level in enumerate(circuit.levels(origin.column) or ())
                if origin.trace(level) is None
            }
            if origin and not _fills_none(step)
            else {}
            for origin in columns.origins
        ]
        return circuit.widen(columns.missing) - circuit.forms(spared), columns.blank
    flags = [
        {
            flag: 1.0
            for flag, level in _levels(step, columns, position, [marker]).items()
            if same_level(level, marker)
        }
        for position in range(len(columns))
    ]
    blank = np.nan_to_num(as_number(marker) or 0.0)
    return circuit.forms(flags), np.full(len(columns), blank)


@translate.register(OneHotEncoder)
@translate.register(OrdinalEncoder)
@translate.register(TargetEncoder)
def _category_encoder(encoder: Encoder, columns: Columns) -> Columns:
    """Tabulate the encoder: a reference row's output, plus a jump for each level."""
    circuit, reference = columns.circuit, _reference_row(encoder, columns)
    by_flag = [
        _levels(encoder, columns, position, list(known))
        for position, known in enumerate(encoder.categories_)
    ]
    if isinstance(encoder, OneHotEncoder):  # dense, it would be quadratic in the levels
        encoder = deepcopy(encoder).set_output(transform="default")
        encoder.sparse_output = True
    # Each output reads one column, so row i can hold the i-th level of every column.
    rows = np.tile(reference, (1 + max(map(len, by_flag)), 1))
    registers = np.zeros(rows.shape, dtype=np.int64)
    for position, levels in enumerate(by_flag):
        rows[1 : 1 + len(levels), position] = np.fromiter(levels.values(), np.object_)
        registers[1 : 1 + len(levels), position] = list(levels)
    table = _encode(encoder, rows)
    jumps = sparse.coo_array(table - table[np.zeros(len(rows), dtype=int)])
    read = np.tile(np.arange(len(by_flag)).repeat(output_widths(encoder)), 2)[jumps.col]
    shape = table.shape[1], circuit.n_registers
    forms = Forms((jumps.data, (jumps.col, registers[jumps.row, read])), shape=shape)
    _check_unknown_targets(encoder, columns)
    return Columns.with_missing(circuit, forms + circuit.widen(table[[0]].T))


def output_widths(encoder: Encoder) -> np.ndarray:
    """Return how many outputs of an encoder read each of its columns."""
    n_columns = len(encoder.categories_)
    if not isinstance(encoder, OneHotEncoder):
        return np.full(n_columns, len(encoder.get_feature_names_out()) // n_columns)
    widths = np.array([len(known) for known in encoder.categories_])
    for position, rare in enumerate(getattr(encoder, "infrequent_categories_", ())):
        widths[position] -= 0 if rare is None else len(rare) - 1
    if encoder.drop_idx_ is not None:
        widths -= [index is not None for index in encoder.drop_idx_]
    return widths


def _origin(step: object, columns: Columns, position: int) -> Origin:
    if (origin := columns.origins[position]) is None:
        refuse(step, "it compares values that an earlier step has computed")
    return origin


def _levels(
    step: object, columns: Columns, position: int, sought: list[object]
) -> dict[int, object]:
    """Return the values that can reach a step, by the register that flags each.

    For a numeric column, these are only the `sought` ones and those that were imputed.
    """
    circuit, origin = columns.circuit, _origin(step, columns, position)
    column, levels = origin.column, circuit.levels(origin.column)
    if levels is not None:
        flags = [circuit.level_flag(column, i) for i in range(len(levels))]
    else:
        levels = [*sought, *(old for pairs in origin.replacements for old in pairs)]
        if not all(is_number(level) or is_missing(level) for level in levels):
            _check_all_missing(circuit.adversary.table, column)
            levels = [level for level in levels if is_missing(level)] or [np.nan]
        _check_stays(step, circuit, column, levels)
        flags = [circuit.cell_flag(column, as_number(v) or 0.0) for v in levels]
    return dict(zip(flags, map(origin.trace, levels), strict=True))


def _check_stays(step: object, circuit: Circuit, column: int, sought: list) -> None:
    """Refuse a numeric column in which a slide or a fill can reach a sought value."""
    adversary, table = circuit.adversary, circuit.adversary.table
    if not adversary.can_change[column]:
        return
    name, marker = table.describe(column), table.markers[column]
    if isinstance(step, SimpleImputer | MissingIndicator) and all(
        is_missing(level) or level == marker for level in sought
    ):
        if any(map(is_number, sought)) and (
            circuit.reaches_marker[column] or adversary.relations.derived[column]
        ):
            raise CannotCallError(
                f"The threat's bounds let column {name} slide onto {marker:g}, which "
                f"{type(step).__name__} reads as missing.",
                "Give it bounds that leave that value out and, if the attacker may "
                "leave the cell empty, list it in blank.",
            )
        return
    if column in adversary.categories.gaps or not np.isnan(table.column(column)).all():
        raise ValueError(
            f"{type(step).__name__} looks for exact values in column {name}, which the "
            "threat moves as a number. List that column in the threat's categories or "
            "immutable."
        )


def _check_all_missing(table: Table, column: int) -> None:
    """A column of strings looks numeric if these rows hold none of them."""
    if not np.isnan(table.column(column)).all():
        raise ValueError(
            f"The model was fitted on strings in column {table.describe(column)}, and "
            "cannot take numbers there. to_torch takes numeric rows only; "
            "adversarial_examples takes the DataFrame itself."
        )


def _check_unknown_targets(encoder: Encoder, columns: Columns) -> None:
    """A listed level that neither X nor the encoder has is probably a typo."""
    adversary = columns.circuit.adversary
    table, categories = adversary.table, adversary.categories
    for origin, known in zip(columns.origins, encoder.categories_, strict=True):
        if origin is None or origin.column not in categories.appended:
            continue
        cells = np.setdiff1d(
            categories.appended[origin.column][0], table.column(origin.column)
        )
        listed = (table.level(origin.column, cell) for cell in cells[~np.isnan(cells)])
        seen = set(known.tolist()) | set(known)
        listed = (level for level in listed if not is_missing(level))
        unknown = [level for level in listed if origin.trace(level) not in seen]
        problem = (
            f"for column {table.describe(origin.column)}, but neither X nor "
            f"{type(encoder).__name__} has such a level"
        )
        for level in unknown[:_MAX_SPELLINGS_CHECKED]:
            if meant := _near_spellings(origin.trace(level), known):
                raise ValueError(
                    f"The threat's categories lists {level!r} {problem}. Spell it "
                    f"{meant[0]!r} or, for a level never seen, unlike any other."
                )
        if unknown:
            warnings.warn(
                f"The threat's categories lists {unknown[:5]} {problem}, so it is "
                "encoded as an unknown one. If that is not meant, check its spelling.",
                stacklevel=2,
            )


def _near_spellings(level: object, known: np.ndarray) -> list[str]:
    """List the words that differ from one by a slip. Codes with digits are all near."""
    if not isinstance(level, str) or any(map(str.isdigit, level)):
        return []
    words = [str(word) for word in known if isinstance(word, str)]
    swapped = [word for word in words if sorted(word) == sorted(level)]
    return swapped + get_close_matches(level, words, cutoff=0.8)


def _reference_row(encoder: Encoder, columns: Columns) -> np.ndarray:
    """Return a row that the encoder accepts.

    A numeric cell that matches no level raises no flag and so reads as this row's.
    Where the encoder tolerates unknown values, this row's must therefore be one.
    """
    row = np.array([known[0] for known in encoder.categories_], dtype=object)
    if getattr(encoder, "handle_unknown", "ignore") != "error":
        for position, known in enumerate(encoder.categories_):
            column = _origin(encoder, columns, position).column
            if columns.circuit.levels(column) is None:
                largest = max(map(abs, map(float, filter(is_number, known))), default=0)
                row[position] = 2 * np.ceil(largest) + 1
    return row


def _encode(encoder: Encoder, rows: np.ndarray) -> sparse.csr_array:
    """Return the encoder's output with NaN as 0, then a flag for each NaN."""
    if all(known.dtype != object for known in encoder.categories_):
        rows = np.array(rows.tolist())
    try:
        output = call_quietly(encoder.transform, rows)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"{type(encoder).__name__} rejects a value in X or in the threat's "
            f"categories: {error}. Remove the value, or set handle_unknown."
        ) from error
    return Output.read(output).flagged()
