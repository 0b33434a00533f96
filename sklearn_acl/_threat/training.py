"""The adversary that an encoder trains against."""

import numpy as np

from .._data.containers import extremes
from .._data.spread import spread
from .._data.table import Table
from .._memory import slices
from .._validation import check_number
from .adversary import Adversary
from .columns import reject
from .model import ThreatModel, check_threat
from .scales import deviations

_AUTO_EPSILON = 0.1
_CELLS_PER_LOOK = 2**16


def training_adversary(
    threat: ThreatModel | None, table: Table, epsilon: float | str
) -> Adversary:
    """Resolve `epsilon`, which may be "auto", and require that some cell can move."""
    threat = check_threat(threat)
    if isinstance(epsilon, str) and epsilon == "auto":
        adversary = _automatic(threat, table)
    else:
        check_number(epsilon, 'epsilon, unless "auto",')
        adversary = Adversary(threat, table, float(epsilon))
    _check_within_bounds(adversary)
    if adversary.epsilon and not _moves_a_cell(adversary):
        raise ValueError(
            f"No cell of X can move at epsilon={epsilon!r}, so there is no attack to "
            "train against. An integer column needs a budget of 1 or more, and a "
            "switch its category_cost; text and flags move only if the threat's "
            "categories lists them. Raise epsilon or scale or, to train with no "
            "attacker, pass epsilon=0."
        )
    adversary.warn_if_steps_round_to_zero()
    return adversary


def _automatic(threat: ThreatModel, table: Table) -> Adversary:
    if threat.scale not in (None, "std") or threat.relative not in (None, {}):
        raise ValueError(
            'epsilon="auto" would allow a tenth of the amounts in the threat\'s scale '
            "or relative: pass epsilon=1 if those are the budgets, or epsilon=0.1 for "
            "a tenth of them."
        )
    adversary = Adversary(threat, table, _AUTO_EPSILON, deviations(table))
    if adversary.moves_anything or threat.scale == "std":
        return adversary
    # Numbers of two values, such as words present or absent, are all there is.
    return Adversary(threat, table, _AUTO_EPSILON, spread(table.cells)[1])


def _check_within_bounds(adversary: Adversary) -> None:
    table, (lower, upper) = adversary.table, adversary.bounds
    least, greatest = extremes(table.cells)
    is_marked = (table.markers == least) | (table.markers == greatest)
    for column in np.flatnonzero(is_marked).tolist():
        cells = table.column(column)
        cells = cells[~np.isnan(cells) & (cells != table.markers[column])]
        least[column] = cells.min(initial=np.inf)
        greatest[column] = cells.max(initial=-np.inf)
    # A scaler's output can miss its own range by a float32 rounding error.
    below = least < lower - 1e-6 * (np.abs(lower) + adversary.budget)
    above = greatest > upper + 1e-6 * (np.abs(upper) + adversary.budget)
    reject(
        table,
        below | above,
        "X breaks the threat's bounds in {}. Bounds are in the units of the X "
        "given to this call: widen them, or clip X.",
    )


def _moves_a_cell(adversary: Adversary) -> bool:
    rows = np.arange(adversary.table.n_rows)
    parts = slices(len(rows), len(adversary.unit), _CELLS_PER_LOOK)
    return adversary.moves_anything and any(
        (limits.low < limits.high).any() or limits.can_switch.any()
        for limits in (adversary.limits(rows[part]) for part in parts)
    )
