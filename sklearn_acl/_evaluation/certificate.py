"""Figures that no attack can go below."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .._attacks import AttackTask, GradientAttack
from .._certificates import (
    Decision,
    bound_rows,
    check_boundable,
    read_decision,
    survives_worst_cases,
)
from .._devices import plain_autograd
from .._threat import ThreatModel
from .._translate import has_softmax
from .attacked import attacked_scores, classwise_auc, clean_scores, is_correct
from .setup import make_task


@dataclass(frozen=True, eq=False)
class Certificate:
    """Proven lower bounds on accuracy and AUC, and the rows that are proven safe."""

    certified: np.ndarray = field(repr=False)
    accuracy: float
    auc: float


def certify(
    estimator: Any,
    X: Any,
    y: Any,
    *,
    epsilon: float,
    threat: ThreatModel | None = None,
) -> Certificate:
    """Prove how well a fitted classifier does against every legal edit of some rows.

    For a linear Pipeline the answer is exact, but for a softmax AUC over three classes
    or more. For a network it is a lower bound: a row that is not certified may still
    be safe. A decision threshold set by `FixedThresholdClassifier` or
    `TunedThresholdClassifierCV` is respected.

    Parameters
    ----------
    estimator : fitted classifier, Pipeline or search
        A step that cannot be bounded raises a ValueError that names it.
    X : array-like, sparse matrix or DataFrame of shape (n_samples, n_features)
    y : array-like of shape (n_samples,)
        The true classes. Rows without a label are neither certified nor scored.
    epsilon, threat
        The attacker, as in `adversarial_examples`.

    Returns
    -------
    certificate : object with these attributes
        certified : ndarray of bool, shape (n_samples,)
            The rows that keep their true class under every legal edit.
        accuracy : float
            Their share of the labelled rows.
        auc : float
            A lower bound on the adversarial AUC; NaN unless every class has a row.

    Examples
    --------
    >>> from sklearn.linear_model import LogisticRegression
    >>> X, y = [[0.0], [1.0], [2.0], [3.0]], [0, 0, 1, 1]
    >>> certificate = certify(LogisticRegression().fit(X, y), X, y, epsilon=0.6)
    >>> certificate
    Certificate(accuracy=0.5, auc=0.75)
    >>> certificate.certified
    array([ True, False, False,  True])
    """
    task = make_task(estimator, X, y, epsilon, threat)
    labeled = task.labels >= 0
    if not labeled.any():
        raise ValueError("No row to certify has a label.")
    certified, scores = prove(task)
    labels, auc = task.labels[labeled], np.nan
    if len(np.unique(labels)) == len(estimator.classes_):
        auc = classwise_auc(labels, scores[labeled])
    return Certificate(certified & labeled, float(certified[labeled].mean()), auc)


def prove(task: AttackTask) -> tuple[np.ndarray, np.ndarray]:
    """Return the certified rows, and scores no better than `attacked_scores` can be."""
    with plain_autograd():
        check_boundable(task)
        decision = read_decision(task)
        if task.network.is_linear:
            return survives_worst_cases(task), _linear_scores(task, decision)
        return _bound(task, decision)


def _bound(task: AttackTask, decision: Decision) -> tuple[np.ndarray, np.ndarray]:
    correct = is_correct(task, task.call_on_clean(task.estimator.predict))
    return bound_rows(task, decision, correct, clean_scores(task))


def _linear_scores(task: AttackTask, decision: Decision) -> np.ndarray:
    found = attacked_scores(task, GradientAttack(n_steps=1, n_restarts=0))
    if found.shape[1] == 1 or not has_softmax(task.estimator):
        return found  # each score is linear, so the attack is a closed form
    # Where a bound is attained, the estimator's own score keeps a tie a tie.
    bounds = _bound(task, decision)[1]
    attained = np.abs(found - bounds) <= 3 * decision.slack[:, None] * found
    return np.where(attained, found, bounds)
