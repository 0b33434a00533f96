"""Call HiGHS so that it can be interrupted, and no failure reads as a proof."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
from scipy import sparse
from scipy.optimize import LinearConstraint

from ...._exceptions import UnsupportedError
from ...._progress import time_left

_OPTIONS = {
    "output_flag": False,
    "threads": 1,
    "presolve": "off",  # the programs come pruned
    "mip_rel_gap": 0.0,
    "small_matrix_value": 1e-12,
}


def minimize(
    costs: np.ndarray,
    low: np.ndarray,
    high: np.ndarray,
    is_integer: np.ndarray,
    rows: list[LinearConstraint],
    **options: float,
) -> tuple[float, np.ndarray | None]:
    """Return a proven lower bound on `costs` · x, and the best x found, if any.

    The bound is inf where no x is feasible, and -inf where the solver fails. Its
    tolerances are absolute, so the unknowns and the rows must be of a size near 1.
    """
    try:
        import highspy
    except ImportError as error:
        raise UnsupportedError(
            "Attacking or certifying trees exactly needs highspy.",
            'Run pip install "sklearn-acl[trees]", or pass attack=QueryAttack().',
        ) from error
    highs, matrix = highspy.Highs(), sparse.vstack([row.A for row in rows], "csr")
    for name, value in (_OPTIONS | {"time_limit": time_left()} | options).items():
        highs.setOptionValue(name, value)
    limits = np.hstack([(row.lb, row.ub) for row in rows])
    entries = matrix.nnz, matrix.indptr[:-1], matrix.indices, matrix.data
    whole = np.flatnonzero(is_integer)
    if highspy.HighsStatus.kError in (
        highs.addVars(len(costs), low, high),
        highs.addRows(matrix.shape[0], *limits, *entries),
        highs.changeColsCost(len(costs), np.arange(len(costs)), costs),
        highs.changeColsIntegrality(len(whole), whole, np.ones(len(whole), np.uint8)),
    ):
        return -np.inf, None

    # Python handles Ctrl-C only while its main thread is free.
    highs.HandleUserInterrupt, worker = True, ThreadPoolExecutor(1)
    try:
        worker.submit(highs.run).result()
    finally:
        highs.cancelSolve()
        worker.shutdown(wait=False)

    status, info = highs.getModelStatus().name, highs.getInfo()
    if status == "kInfeasible":
        return np.inf, None
    is_found = info.primal_solution_status == highspy.kSolutionStatusFeasible
    x = np.array(highs.getSolution().col_value) if is_found else None
    if len(whole) and status in ("kOptimal", "kSolutionLimit", "kTimeLimit"):
        return info.mip_dual_bound, x
    return (info.objective_function_value if status == "kOptimal" else -np.inf), x
