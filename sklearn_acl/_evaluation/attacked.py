"""Adversarial rows, and the AUC that they leave."""

from functools import partial
from typing import Any

import numpy as np
import torch
from sklearn.metrics import roc_auc_score

from .._attacks import Attack, AttackTask, ClassScore, Method, Misclassify
from .._threat import ThreatModel
from .._translate import class_scores, has_softmax
from .setup import choose_attack, make_task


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
    return attacked_rows(
        make_task(estimator, X, y, epsilon, threat), choose_attack(attack)
    )


def attacked_rows(task: AttackTask, attack: Attack) -> Any:
    return task.perturb(attack, Misclassify(_labels(task)))


def call_on_attacked(
    task: AttackTask, attack: Attack, *methods: Method
) -> list[np.ndarray]:
    """Put methods to the estimator about what `attacked_rows` would return."""
    return task.call_on_attacked(attack, Misclassify(_labels(task)), *methods)


def attacked_scores(task: AttackTask, attack: Attack) -> np.ndarray:
    """Return, for each class that the AUC averages over, its worst score on each row.

    That is the lowest on the rows of the class and the highest on the others. No one
    perturbation does so for every class, so each class gets an attack of its own.
    """
    estimator, n_classes = task.estimator, len(task.estimator.classes_)
    scores = partial(auc_scores, estimator)
    if n_classes == 2:
        return call_on_attacked(task, attack, scores)[0]
    worst = np.empty((len(task.labels), n_classes))
    for index in range(n_classes):
        goal = ClassScore(_labels(task), index, has_softmax(estimator))
        worst[:, index] = task.call_on_attacked(attack, goal, scores)[0][:, index]
    return worst


def auc_scores(estimator: Any, X: Any) -> np.ndarray:
    """Return a column of scores per class or, with two classes, for the second."""
    if len(estimator.classes_) > 2:
        return class_scores(estimator, X)
    # Prefer the margin, as scikit-learn does: probabilities saturate into ties.
    if hasattr(estimator, "decision_function"):
        return estimator.decision_function(X)[:, None]
    return estimator.predict_proba(X)[:, 1:]


def clean_scores(task: AttackTask) -> np.ndarray:
    """Return what `attacked_scores` gives when nothing moves."""
    return task.call_on_clean(partial(auc_scores, task.estimator))


def is_correct(task: AttackTask, predicted: np.ndarray) -> np.ndarray:
    return predicted == np.asarray(task.estimator.classes_)[task.labels]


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
    task: AttackTask, attack: Attack, weights: Any = None, average: str = "macro"
) -> float:
    return classwise_auc(task.labels, attacked_scores(task, attack), weights, average)


def _labels(task: AttackTask) -> torch.Tensor:
    return torch.tensor(task.labels.clip(min=0))  # unlabelled rows cannot move anyway
