"""The centre and width of each column, measured a batch of rows at a time."""

import numpy as np
from scipy import sparse
from sklearn.preprocessing import StandardScaler

from .._memory import map_batches
from .._typing import Matrix
from .containers import extremes, to_dense

_ROUNDING = 1e-15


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


def has_three_values(X: Matrix) -> np.ndarray:
    """Return the mask of the columns that hold more than two values, NaN aside."""
    least, greatest = extremes(X)

    def is_between(part: Matrix) -> np.ndarray:
        if not sparse.issparse(part):
            return ((least < part) & (part < greatest)).any(axis=0)
        at, cells = part.indices, part.data
        found = np.bincount(at, minlength=len(least)) < part.shape[0]
        found &= (least < 0) & (greatest > 0)
        found[at[(least[at] < cells) & (cells < greatest[at])]] = True
        return found

    return np.any(map_batches(is_between, X), axis=0)


def _moments(X: Matrix) -> np.ndarray:
    with np.errstate(invalid="ignore", divide="ignore"):  # a column of NaN alone
        scaler = StandardScaler(with_mean=False).fit(X)
    moments = np.broadcast_arrays(scaler.n_samples_seen_, scaler.mean_, scaler.var_)
    return np.nan_to_num(moments)
