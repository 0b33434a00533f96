"""Upper confidence bounds on the mean of independent values in [0, `limit`]."""

from math import log, sqrt

import numpy as np


def hoeffding(values: np.ndarray, limit: float, delta: float) -> float:
    return float(values.mean()) + limit * sqrt(log(1 / delta) / (2 * len(values)))


def bernstein(values: np.ndarray, limit: float, delta: float) -> float:
    """The empirical Bernstein bound of Maurer and Pontil (2009)."""
    m, log_term = len(values), log(2 / delta)
    spread = sqrt(2 * values.var(ddof=1) * log_term / m)
    return float(values.mean()) + spread + 7 * limit * log_term / (3 * (m - 1))


INEQUALITIES = {"bernstein": bernstein, "hoeffding": hoeffding}
