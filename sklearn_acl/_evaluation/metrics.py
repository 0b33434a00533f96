"""Metrics that rank rows by their scores.

`labels`, of shape (n_rows,), holds positions among the estimator's classes, and -1 for
a class that it lacks. `scores` has a column per class or, with two classes, one for
the second alone.
"""

import numpy as np
from scipy.special import digamma
from sklearn.metrics import roc_auc_score

from .._models.result import is_own_class


def one_vs_rest(
    labels: np.ndarray, scores: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the mask of each column's positive rows, and the scores to rank by.

    A row of an unknown class counts as an error: it is a negative that outranks every
    other row. An infinite score, which is a bound left open, ranks first or last.
    """
    top = 1 + 2 * np.abs(scores).max(where=np.isfinite(scores), initial=0)
    scores = np.where(labels[:, None] < 0, top, scores.clip(-top, top))
    return is_own_class(labels, scores), scores


def has_every_class(
    labels: np.ndarray, scores: np.ndarray, weights: np.ndarray | None = None
) -> bool:
    return len(_present(labels, weights)) == max(scores.shape[1], 2)


def check_every_class(
    labels: np.ndarray, scores: np.ndarray, weights: np.ndarray | None = None
) -> None:
    if not has_every_class(labels, scores, weights):
        raise ValueError(
            f"AUC needs rows of every class, but only {len(_present(labels, weights))} "
            f"of {max(scores.shape[1], 2)} are here. Use stratified folds, no more of "
            "them than the rarest class has labels."
        )


def classwise_auc(
    labels: np.ndarray,
    scores: np.ndarray,
    weights: np.ndarray | None = None,
    average: str = "macro",
) -> float:
    """Average the one-vs-rest AUCs."""
    check_every_class(labels, scores, weights)
    is_own, scores = one_vs_rest(labels, scores)
    return float(
        roc_auc_score(
            is_own.squeeze(), scores.squeeze(), average=average, sample_weight=weights
        )
    )


def threshold_at_fpr(
    negative_scores: np.ndarray, weights: np.ndarray, max_fpr: float
) -> float:
    """Return the lowest score that at most `max_fpr` of the negatives exceed."""
    order = np.argsort(negative_scores)[::-1]
    shares = weights[order].cumsum() / weights.sum()
    # 0.29 of 100 rows must allow 29, whichever way the division rounds.
    n_flagged = np.searchsorted(shares, max_fpr * (1 + 1e-12), side="right")
    return negative_scores[order[n_flagged]] if n_flagged < len(order) else -np.inf


def least_average_precision(
    is_positive: np.ndarray, scores: np.ndarray, weights: np.ndarray
) -> float:
    """Bound the average precision of any ranking that is at least as good as this one.

    Average precision itself is no such bound: it can fall when one of two tied
    positives moves up. So negatives win ties here, and each positive counts as a run
    of rows of the smallest weight. Without ties or weights the two are equal.
    """
    order = np.lexsort((is_positive, -scores))
    is_positive, weights = is_positive[order], weights[order]
    weights = weights / weights[is_positive].min()
    false = np.cumsum(weights * ~is_positive)[is_positive]
    flagged, run = weights.cumsum()[is_positive], weights[is_positive]
    # Over a run, precision is 1 - false / k for k = flagged - run + 1, ..., flagged.
    lost = false * (digamma(flagged + 1) - digamma(flagged - run + 1))
    return float(1 - lost.sum() / run.sum())


def _present(labels: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    counted = labels if weights is None else labels[weights > 0]
    return np.unique(counted[counted >= 0])
