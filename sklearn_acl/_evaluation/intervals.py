"""Rates and ranking metrics, each with a 95% confidence interval.

Each gets the Clopper-Pearson interval of a rate over an effective number of trials.
Unlike ± two standard errors, that stays within [0, 1] and keeps a width at 1. Weights,
of shape (n_rows,), say how much a row matters and not how often it was seen, so their
scale is immaterial.
"""

from typing import NamedTuple

import numpy as np
from scipy.stats import beta, binom, norm

from .metrics import classwise_auc, has_every_class, one_vs_rest, threshold_at_fpr

_TAIL = 0.025


class Estimate(NamedTuple):
    """A figure and its interval; all NaN where there is none."""

    value: float = np.nan
    low: float = np.nan
    high: float = np.nan

    @property
    def standard_error(self) -> float:
        return (self.high - self.low) / (2 * norm.isf(_TAIL))


def estimate_rate(hits: np.ndarray, weights: np.ndarray | None = None) -> Estimate:
    weights = np.ones(len(hits)) if weights is None else weights
    if not weights.any():
        return Estimate()
    rate = float(np.average(hits, weights=weights))
    variance = np.square(weights * (hits - rate) / weights.sum()).sum()
    n_trials = effective_rows(weights)
    if variance > 0 and np.ptp(weights) > 0:  # heavy rows may differ from light ones
        n_trials = min(n_trials, rate * (1 - rate) / variance)
    return clopper_pearson(rate, n_trials)


def estimate_auc(
    labels: np.ndarray, scores: np.ndarray, weights: np.ndarray | None = None
) -> Estimate:
    """Give the AUC the interval of a rate whose variance is the same."""
    if not has_every_class(labels, scores, weights):
        return Estimate()
    auc = classwise_auc(labels, scores, weights)
    weights = np.ones(len(labels)) if weights is None else weights
    variance = _auc_variance(*one_vs_rest(labels, scores), weights)
    rarest = min(effective_rows(weights[labels == k]) for k in range(labels.max() + 1))
    if rarest == 1 or variance < 1e-20:  # the rows show no spread to go by
        return clopper_pearson(auc, rarest)
    n_trials = min(auc * (1 - auc) / variance, effective_rows(weights))
    return clopper_pearson(auc, n_trials)


def estimate_recall_at_fpr(
    is_positive: np.ndarray,
    scores: np.ndarray,
    clean_scores: np.ndarray,
    weights: np.ndarray,
    max_fpr: float,
) -> Estimate:
    """Take recall at the threshold that the clean negatives set.

    That threshold is an estimate too. What recall loses or gains over its interval is
    added in quadrature to recall's own error.
    """
    negatives = clean_scores[~is_positive], weights[~is_positive]
    n_negatives = round(effective_rows(negatives[1]))
    fewest, most = binom.interval(1 - 2 * _TAIL, n_negatives, max_fpr)
    strict, recall, lenient = (
        estimate_rate(
            scores[is_positive] > threshold_at_fpr(*negatives, fpr),
            weights[is_positive],
        )
        for fpr in (fewest / n_negatives, max_fpr, most / n_negatives)
    )
    value = recall.value
    low = value - np.hypot(value - recall.low, value - strict.value)
    high = value + np.hypot(recall.high - value, lenient.value - value)
    return Estimate(value, max(float(low), 0.0), min(float(high), 1.0))


def effective_rows(weights: np.ndarray) -> float:
    """Count the equally weighted rows that would give as steady a mean (Kish)."""
    shares = weights / weights.max()
    return float(shares.sum() ** 2 / np.square(shares).sum())


def clopper_pearson(rate: float, n_trials: float) -> Estimate:
    hits, misses = rate * n_trials, (1 - rate) * n_trials
    low = beta.ppf(_TAIL, hits, misses + 1) if hits > 0 else 0.0
    high = beta.ppf(1 - _TAIL, hits + 1, misses) if misses > 0 else 1.0
    return Estimate(rate, float(low), float(high))


def _auc_variance(is_own: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> float:
    """DeLong's method: sum the squares of what each row adds to the mean AUC."""
    influence = np.zeros(len(weights))
    for positive, column in zip(is_own.T, scores.T, strict=True):
        rank = np.unique(column, return_inverse=True)[1]
        for side, sign in ((positive, 1), (~positive, -1)):
            others = np.bincount(rank, weights * ~side) / weights[~side].sum()
            below = (others.cumsum() - others / 2)[rank[side]]
            shares = weights[side] / weights[side].sum()
            influence[side] += sign * shares * (below - shares @ below)
    return float(np.square(influence / scores.shape[1]).sum())
