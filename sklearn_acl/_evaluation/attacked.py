"""Adversarial rows, and the AUC that they leave."""

from typing import Any

import numpy as np
from sklearn.metrics import roc_auc_score

from .._attacks import Attack, check_attack
from .._models import Model
from .._threat import ThreatModel
from .setup import make_model


def adversarial_examples(
    estimator: Any,
    X: Any,
    y: Any,
    *,
    epsilon: float,
    threat: ThreatModel | None = None,
    attack: Any = None,
) -> Any:
    """Return the legal edit of each row that most shrinks its true class's lead.

    With three classes or more, the search on a row may stop once it is misclassified.

    Parameters
    ----------
    estimator : fitted classifier, Pipeline or search
    X : array-like, sparse matrix or DataFrame of shape (n_samples, n_features)
    y : array-like of shape (n_samples,)
        The true classes. Rows without a label come back unchanged.
    epsilon : float
        The attacker's budget, in the units of `X` times the threat's `scale`.
    threat : ThreatModel, default=None
        By default, an unbounded ℓ∞ ball.
    attack : GradientAttack or QueryAttack, default=None
        By default, ``GradientAttack()``.

    Returns
    -------
    X_adversarial : the container of `X`, with its index and dtypes
        An integer column that moved becomes float, unless the threat declares it
        `integer`.

    Raises
    ------
    ValueError
        If a sparse `X` would fill in beyond scikit-learn's `working_memory`.

    Examples
    --------
    >>> from sklearn.linear_model import LogisticRegression
    >>> X, y = np.array([[0.0], [1.0]]), [0, 1]
    >>> adversarial_examples(LogisticRegression().fit(X, y), X, y, epsilon=0.25)
    array([[0.25],
           [0.75]])
    """
    attack = check_attack(attack)
    return make_model(estimator, X, y, epsilon, threat).adversarial_rows(attack)


def classwise_auc(
    labels: np.ndarray, scores: np.ndarray, weights: Any = None, average: str = "macro"
) -> float:
    """Average one-vs-rest AUCs. A lone column scores the second of two classes."""
    n_classes = max(scores.shape[1], 2)
    if (present := len(np.unique(labels))) < n_classes:
        raise ValueError(
            f"AUC needs rows of every class, but only {present} of {n_classes} are "
            "here. Use stratified folds, no more of them than the rarest class has "
            "labels."
        )
    is_own = np.eye(n_classes)[labels][:, -scores.shape[1] :]
    return float(
        roc_auc_score(
            is_own.squeeze(), scores.squeeze(), average=average, sample_weight=weights
        )
    )


def adversarial_auc(
    model: Model, attack: Attack | None, weights: Any = None, average: str = "macro"
) -> float:
    return classwise_auc(
        model.task.labels, model.worst_scores(attack), weights, average
    )
