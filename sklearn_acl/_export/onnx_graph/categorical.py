"""Imputers and category encoders, on numbers and on strings."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.impute import SimpleImputer
from sklearn.preprocessing import OneHotEncoder

from ..._data.containers import to_dense
from ..._data.labels import is_missing, is_number
from ..._translate import call_quietly
from ..._translate.categorical import Encoder, output_widths
from ..._translate.circuit import same_level
from .columns import GraphColumns
from .graph import Tensor


def impute(imputer: SimpleImputer, columns: GraphColumns) -> GraphColumns:
    filled, indicators = [], []
    for position, fill in enumerate(imputer.statistics_.tolist()):
        column = columns.select([position])
        is_numeric = column.items[0].aliases is None
        impute_column = _impute_numbers if is_numeric else _impute_strings
        values, mask = impute_column(imputer, column, fill)
        if imputer.keep_empty_features or not is_missing(fill):
            filled.append(values)
        if imputer.add_indicator and position in imputer.indicator_.features_:
            flags = columns.graph.cast(mask, np.float64)
            indicators.append(GraphColumns.of(columns.graph, flags, 1))
    return GraphColumns.side_by_side(filled + indicators)


def _impute_numbers(
    imputer: SimpleImputer, column: GraphColumns, fill: Any
) -> tuple[GraphColumns, Tensor]:
    """Return the filled column, and the mask of shape (n_rows, 1) of what is filled."""
    if isinstance(fill, str):
        column.refuse_type(imputer, f"is numeric, and is filled with {fill!r}")
    graph, x = column.graph, column.tensor()
    mask = _equals(column, x, imputer.missing_values)
    fill = np.nan if is_missing(fill) else float(fill)
    return GraphColumns.of(graph, graph.add("Where", mask, fill, x), 1), mask


def _equals(column: GraphColumns, x: Tensor, value: Any) -> Tensor:
    if is_missing(value):
        return column.graph.add("IsNaN", x)
    return column.graph.add("Equal", x, float(value) if is_number(value) else np.nan)


def _impute_strings(
    imputer: SimpleImputer, column: GraphColumns, fill: Any
) -> tuple[GraphColumns, Tensor]:
    """As `_impute_numbers`. The strings stay as they are, and get another meaning."""
    item, marker = column.items[0], imputer.missing_values
    aliases = dict(item.aliases or {})
    if isinstance(marker, str) and (
        marker not in aliases or is_missing(aliases[marker])
    ):
        aliases[marker] = marker
    if not is_missing(marker):  # NaN is then an error, though None is not
        nans = [s for s, value in aliases.items() if same_level(value, np.nan)]
        column.graph.rejected.append(_is_among(column, nans))
    takes_any_missing = str(marker) == "<NA>" and is_missing(marker)  # as pandas.isna
    filled = {
        spelling: fill
        for spelling, value in aliases.items()
        if same_level(value, marker) or (takes_any_missing and is_missing(value))
    }
    item = item._replace(aliases={**aliases, **filled})
    return GraphColumns(column.graph, [item]), _is_among(column, filled)


def _is_among(column: GraphColumns, strings: Iterable[str]) -> Tensor:
    found = _look_up_strings(column, dict.fromkeys(strings, 1), default=0)
    return column.graph.cast(found, np.bool_)


def encode(encoder: Encoder, columns: GraphColumns) -> GraphColumns:
    """Look up each cell's category in a table of the encoder's own answers."""
    graph, parts, start = columns.graph, [], 0
    columns.reject(np.inf)
    for position, width in enumerate(output_widths(encoder).tolist()):
        table = _tabulate(encoder, position)[:, start : start + width]
        start += width
        levels = encoder.categories_[position].tolist()
        codes = level_codes(encoder, columns.select([position]), levels)
        # An encoder that rejects unknown values has no row for them. Gather then
        # fails, and onnxruntime's error quotes the node's name.
        name = f"unknown category in column {columns.describe(position)} ({codes})"
        if isinstance(encoder, OneHotEncoder):
            # The position of the 1, or -1. A whole table would be quadratic in size.
            ones = (table @ np.arange(1, width + 1)).astype(np.int64) - 1
            hot = graph.add("Gather", ones, codes, name=name)
            output = graph.cast(graph.add("Equal", hot, np.arange(width)), np.float64)
            if not width:  # its one level is dropped, but an unknown one must fail
                graph.rejected.append(graph.add("Greater", hot, 0))
        else:
            rows = graph.add("Gather", to_dense(table), codes, name=name)
            output = graph.add("Squeeze", rows, [1])
        parts.append(GraphColumns.of(graph, output, width))
    return GraphColumns.side_by_side(parts)


def _tabulate(encoder: Encoder, position: int) -> sparse.csr_array:
    """Encode each level of a column, and then an unknown one if that is allowed."""
    levels = encoder.categories_[position].tolist()
    if getattr(encoder, "handle_unknown", None) != "error":
        levels.append(_unknown_level(levels))
    row = np.array([known[0] for known in encoder.categories_], dtype=object)
    rows = np.tile(row, (len(levels), 1))
    rows[:, position] = levels
    output = call_quietly(encoder.transform, rows)
    return sparse.csr_array(output if sparse.issparse(output) else to_dense(output))


def _unknown_level(levels: list[Any]) -> Any:
    if strings := [level for level in levels if isinstance(level, str)]:
        return max(strings, key=len) + "?"
    return next(n for n in range(len(levels) + 1) if n not in filter(is_number, levels))


def level_codes(
    step: BaseEstimator, column: GraphColumns, levels: Sequence[Any]
) -> Tensor:
    """Return each cell's position in `levels`, or their number if it is not there.

    The result is of int64, and has the shape (n_rows, 1).
    """
    aliases = column.items[0].aliases
    present = [level for level in levels if not is_missing(level)]
    if aliases is None:
        if not all(is_number(level) and float(level) == level for level in present):
            column.refuse_type(step, "has levels that float64 cannot hold")
        return _look_up_numbers(column, levels)
    if any(map(is_number, present)):
        column.refuse_type(step, "mixes numbers with other values")
    codes = {
        spelling: next(
            (i for i, level in enumerate(levels) if same_level(level, value)),
            len(levels),
        )
        for spelling, value in aliases.items()
    }
    # A level that was fitted, such as a real "None", is no missing value.
    codes |= {str(level): i for i, level in enumerate(levels) if not is_missing(level)}
    return _look_up_strings(column, codes, default=len(levels))


def _look_up_numbers(column: GraphColumns, levels: Sequence[Any]) -> Tensor:
    graph, x = column.graph, column.tensor()
    keys = np.array([np.nan if is_missing(v) else v for v in levels], dtype=np.float64)
    both_missing = graph.add("And", graph.add("IsNaN", x), np.isnan(keys))
    matches = graph.add("Or", graph.add("Equal", x, keys), both_missing)
    candidates = graph.add("Where", matches, np.arange(len(keys)), len(keys))
    return graph.add("ReduceMin", candidates, [1])


def _look_up_strings(
    column: GraphColumns, table: dict[str, int], default: int
) -> Tensor:
    table = table or {"": default}  # the operator needs a key
    return column.graph.add(
        "LabelEncoder",
        column.tensor(),
        domain="ai.onnx.ml",
        keys_strings=list(table),
        values_int64s=list(table.values()),
        default_int64=default,
    )
