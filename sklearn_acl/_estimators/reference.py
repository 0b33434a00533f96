"""Training rows that an estimator keeps, so that a scorer can measure its gap."""

from typing import Any, NamedTuple

import numpy as np

from .._table import take_rows


class ReferenceRows(NamedTuple):
    """Labelled rows.

    `weights` is each row's `sample_weight` times the number of rows that it stands for
    in a sample, or None if those are all 1.
    """

    X: Any
    y: np.ndarray
    weights: np.ndarray | None = None


def keep_rows(
    X: Any,
    labeled: np.ndarray,
    y: np.ndarray,
    sample_weight: np.ndarray | None,
    limit: int,
    seed: int,
) -> ReferenceRows | None:
    """Copy at most `limit` labelled rows, thinning the largest classes first."""
    rows = np.flatnonzero(labeled)
    if not len(rows) or not limit:
        return None
    if len(rows) <= limit:
        weights = None if sample_weight is None else sample_weight[rows]
        return ReferenceRows(take_rows(X, rows), y.copy(), weights)
    _, labels, counts = np.unique(y, return_inverse=True, return_counts=True)
    quotas = _quotas(counts, limit)
    rng = np.random.default_rng(seed)
    draws = [
        rng.choice(np.flatnonzero(labels == label), quota, replace=False)
        for label, quota in enumerate(quotas)
    ]
    kept = np.sort(np.concatenate(draws))
    weights = counts[labels[kept]] / quotas[labels[kept]]
    if sample_weight is not None:
        weights *= sample_weight[rows[kept]]
    return ReferenceRows(take_rows(X, rows[kept]), y[kept], weights)


def _quotas(counts: np.ndarray, limit: int) -> np.ndarray:
    quotas = np.zeros_like(counts)
    for served, label in enumerate(np.argsort(counts)):
        fair_share = (limit - quotas.sum()) // (len(counts) - served)
        quotas[label] = min(counts[label], fair_share)
    return quotas
