"""The best set of edits that one row can afford."""

import numpy as np
from scipy import sparse
from scipy.optimize import LinearConstraint, milp

from ..._progress import out_of_time, time_left

CAPACITY = 1 + 1e-10  # one budget, and the rounding of the costs that add up to it
_SCALE = 1e4  # takes the solver's absolute tolerances below that rounding
_MAX_NODES = 20_000


def best_items(
    gains: np.ndarray,
    costs: np.ndarray,
    variables: np.ndarray,
    is_switch: np.ndarray,
    limit: int,
) -> tuple[np.ndarray, bool]:
    """Choose at most one item for each variable, and at most `limit` switches.

    Returns their positions, and whether it is proven that no other choice gains more.
    """
    items = np.flatnonzero(gains > 0)
    items = items[np.argsort(-gains[items], kind="stable")]
    # The levels of a variable all cost the same, so only its best counts.
    items = items[_ranks(2 * variables[items] + is_switch[items]) == 0]
    if not _ranks(variables[items]).any():
        # Of items that are alike but for their gain, only so many can be chosen.
        cost, switches = costs[items], is_switch[items]
        count = 1 + _ranks(np.where(switches, -1 - cost, cost))
        items = items[(count * cost <= CAPACITY) & ~(switches & (count > limit))]
        if costs[items].sum() <= CAPACITY and is_switch[items].sum() <= limit:
            return items, True
    if out_of_time():
        return items[:0], False
    _, owners = np.unique(variables[items], return_inverse=True)
    by_variable = sparse.eye_array(len(items), format="csr")[owners].T
    solved = milp(
        -_SCALE * gains[items],
        integrality=1,
        bounds=(0, 1),
        constraints=[
            LinearConstraint(_SCALE * costs[items], ub=_SCALE * CAPACITY),
            LinearConstraint(1.0 * is_switch[items], ub=limit),
            LinearConstraint(by_variable, ub=1),
        ],
        options={"mip_rel_gap": 0, "node_limit": _MAX_NODES, "time_limit": time_left()},
    )
    chosen = items[:0] if solved.x is None else items[solved.x > 0.5]
    fits = costs[chosen].cumsum() <= CAPACITY
    return chosen[fits], solved.status == 0 and bool(fits.all())


def _ranks(keys: np.ndarray) -> np.ndarray:
    """Count, for each key, the equal ones before it."""
    order = keys.argsort(kind="stable")
    ranks = np.empty_like(order)
    ranks[order] = np.arange(len(keys)) - keys[order].searchsorted(keys[order])
    return ranks
