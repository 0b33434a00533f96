"""Call HiGHS so that no failure reads as a proof."""

import numpy as np
from scipy.optimize import Bounds, LinearConstraint, milp

from ...._progress import time_left

_OPTIONS = {"presolve": False, "mip_rel_gap": 0.0}  # the programs come pruned


def minimize(
    costs: np.ndarray,
    low: np.ndarray,
    high: np.ndarray,
    is_integer: np.ndarray,
    rows: list[LinearConstraint],
    mip_max_nodes: int | None = None,
) -> tuple[float, np.ndarray | None]:
    """Return a proven lower bound on `costs` · x, and the best x found, if any.

    The bound is inf where no x is feasible, and -inf where the solver fails. Its
    tolerances are absolute, so the unknowns and the rows must be of a size near 1.
    """
    result = milp(
        costs,
        integrality=is_integer,
        bounds=Bounds(low, high),
        constraints=rows,
        options=_OPTIONS | {"time_limit": time_left(), "node_limit": mip_max_nodes},
    )
    if result.x is None:  # a rejected model has the status of an infeasible one
        is_proof = result.status == 2 and "infeasible" in result.message
        return (np.inf if is_proof else -np.inf), None
    if result.mip_dual_bound is not None and np.any(is_integer):
        return result.mip_dual_bound, result.x
    return (result.fun if result.success else -np.inf), result.x
