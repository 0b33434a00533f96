"""Training rows that an estimator keeps, so that a scorer can measure its gap."""

from typing import NamedTuple

import numpy as np

from .._data.containers import take_rows
from .._typing import TableLike


class ReferenceRows(NamedTuple):
    """Labelled rows. In a sample, `weights` says how many rows each stands for."""

    X: TableLike
    y: np.ndarray
    weights: np.ndarray | None = None


def keep_rows(
    X: TableLike,
    labeled: np.ndarray,
    y: np.ndarray,
    sample_weight: np.ndarray | None,
    limit: int,
    seed: int,
) -> tuple[ReferenceRows | None, np.ndarray | None]:
    """Copy at most `limit` labelled rows. Return them, and their `sample_weight`."""
    rows = np.flatnonzero(labeled)
    if not len(rows) or not limit:
        return None, None
    kept, weights = np.arange(len(rows)), None
    if len(rows) > limit:
        kept, weights = _subsample(y, limit, seed)
    reference = ReferenceRows(take_rows(X, rows[kept]), y[kept], weights)
    return reference, None if sample_weight is None else sample_weight[rows[kept]]


def _subsample(y: np.ndarray, limit: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Thin the largest classes first. Return positions, and what each stands for."""
    _, labels, counts = np.unique(y, return_inverse=True, return_counts=True)
    quotas = _quotas(counts, limit)
    rng = np.random.default_rng(seed)
    draws = [
        rng.choice(np.flatnonzero(labels == label), quota, replace=False)
        for label, quota in enumerate(quotas)
    ]
    kept = np.sort(np.concatenate(draws))
    return kept, counts[labels[kept]] / quotas[labels[kept]]


def _quotas(counts: np.ndarray, limit: int) -> np.ndarray:
    quotas = np.zeros_like(counts)
    for served, label in enumerate(np.argsort(counts)):
        fair_share = (limit - quotas.sum()) // (len(counts) - served)
        quotas[label] = min(counts[label], fair_share)
    return quotas
