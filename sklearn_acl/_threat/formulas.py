"""The derived columns of a threat, resolved against a table and checked on its rows."""

from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

import numpy as np

from .._data.table import Table
from .columns import find_column, find_named_column
from .expressions import Expression, parse_formula, quote
from .model import ThreatModel

_MAX_DECIMALS = 10
_FLOAT32_ERROR = 2.0**-23
_RELATIVE_ERROR = 1e-5  # of a value that was stored to six significant digits


class Formula(NamedTuple):
    """How one column is derived."""

    column: int
    text: str
    expression: Expression
    inputs: dict[str, int]  # the column of each name in the expression


def resolve_formulas(threat: ThreatModel, table: Table) -> list[Formula]:
    """Return the threat's formulas, each after those of the columns that it reads."""
    formulas: dict[int, Formula] = {}
    for key, text in (threat.derived or {}).items():
        if isinstance(key, str):
            column = find_named_column(table, key, text, "derived")
        else:
            column = find_column(table, key, "derived")
        if column in formulas or column in table.levels:
            raise ValueError(
                f"{quote(text)} in the threat's derived computes column "
                f"{table.describe(column)}, which must be numeric and have one formula."
            )
        expression = parse_formula(text)
        inputs = {
            name: find_named_column(table, name, text, "derived")
            for name in expression.names
        }
        formulas[column] = Formula(column, text, expression, inputs)
    ordered = _in_order(formulas)
    for formula in ordered:
        _check_against_rows(formula, table)
    return ordered


def _in_order(formulas: dict[int, Formula]) -> list[Formula]:
    graph = {column: formula.inputs.values() for column, formula in formulas.items()}
    try:
        order = list(TopologicalSorter(graph).static_order())
    except CycleError as error:
        cycle = ", ".join(quote(formulas[column].text) for column in error.args[1][1:])
        raise ValueError(
            f"The threat's derived is circular, through {cycle}. Leave out the formula "
            "of the column that the attacker sets."
        ) from None
    return [formulas[column] for column in order if column in formulas]


def _check_against_rows(formula: Formula, table: Table) -> None:
    """Require the formula to give each clean cell, but for the rounding of the row."""
    stored = table.column(formula.column)
    inputs = {name: table.column(column) for name, column in formula.inputs.items()}
    computed = formula.expression.evaluate(inputs)
    with np.errstate(all="ignore"):
        allowed = _RELATIVE_ERROR * abs(stored) + _half_last_digit(stored) + 1e-12
        for name, cells in inputs.items():
            rounding = _half_last_digit(cells)
            # Whole numbers are taken to be counts, and so exact.
            error = 0 if rounding == 0.5 else rounding + _FLOAT32_ERROR * abs(cells)
            shifted = formula.expression.evaluate(inputs | {name: cells + error})
            allowed += np.nan_to_num(abs(shifted - computed), posinf=0)
        wrong = np.isfinite(stored) & ~(abs(computed - stored) <= allowed)
    if wrong.any():
        row = wrong.argmax()
        raise ValueError(
            f"{quote(formula.text)} in the threat's derived disagrees with column "
            f"{table.describe(formula.column)} on {wrong.sum()} of {len(wrong)} rows: "
            f"at position {row} it gives {computed[row]:.8g}, and X holds "
            f"{stored[row]:.8g}. Correct the formula, or apply the threat before any "
            "step that scales or fills these columns."
        )


def _half_last_digit(cells: np.ndarray) -> float:
    """Return the most that rounding to a column's number of decimals can change."""
    cells = cells[np.isfinite(cells)]
    for decimals in range(_MAX_DECIMALS + 1):
        rounded = cells.round(decimals)
        if ((rounded == cells) | (rounded.astype(np.float32) == cells)).all():
            return 0.5 * 10.0**-decimals
    return 0.0
