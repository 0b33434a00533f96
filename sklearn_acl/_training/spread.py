"""The centre and width of each column, measured a batch of rows at a time."""

import numpy as np
from sklearn.preprocessing import StandardScaler

from .._data.containers import extremes, to_dense
from .._memory import map_batches
from .._typing import Matrix

_ROUNDING = 1e-15
# Scaling up a nearly constant column, or a rare level, would only amplify the attacker.
_MIN_SPREAD_IN_BUDGETS = 4.0


def spread(X: Matrix) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and standard deviation of each column's finite cells."""
    least, greatest = extremes(X)
    if np.isinf([least, greatest]).any():  # which a preprocessor may drop or clip
        cells = to_dense(X)
        return spread(np.where(np.isinf(cells), np.nan, cells))
    # Not partial_fit, which loses a column for good if one batch has only NaN there.
    counts, means, variances = np.stack(map_batches(_moments, X), axis=1)
    shares = counts / counts.sum(axis=0).clip(min=1)
    mean = (shares * means).sum(axis=0)
    variance = (shares * (variances + (means - mean) ** 2)).sum(axis=0)
    varies = greatest - least > _ROUNDING * np.abs(mean)
    return mean, np.where(varies, np.sqrt(variance), 0)


def standard_scale(
    deviation: np.ndarray, budget: np.ndarray, jump: np.ndarray | float = 0.0
) -> np.ndarray:
    """Return what standardising divides each column by. All are (n_columns,).

    `jump` is how far a category switch can move the column.
    """
    scale = np.maximum(deviation, np.maximum(_MIN_SPREAD_IN_BUDGETS * budget, jump))
    return np.where(scale > 0, scale, 1)


def _moments(X: Matrix) -> np.ndarray:
    with np.errstate(invalid="ignore", divide="ignore"):  # a column of NaN alone
        scaler = StandardScaler(with_mean=False).fit(X)
    moments = np.broadcast_arrays(scaler.n_samples_seen_, scaler.mean_, scaler.var_)
    return np.nan_to_num(moments)
