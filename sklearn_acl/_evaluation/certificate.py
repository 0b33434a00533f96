"""Figures that no attack can go below."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from .._data.labels import split_labels
from .._threat import ThreatModel
from .._typing import TableLike
from .metrics import classwise_auc, has_every_class
from .setup import make_model, unlabeled_marker


@dataclass(frozen=True, eq=False)
class Certificate:
    """Proven lower bounds on accuracy and AUC, and the rows that are proven safe."""

    certified: np.ndarray = field(repr=False)
    accuracy: float
    auc: float


def certify(
    estimator: BaseEstimator,
    X: TableLike,
    y: ArrayLike,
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
        A step that cannot be bounded raises an `UnsupportedError` that names it.
    X : array-like, sparse matrix or DataFrame of shape (n_samples, n_features)
    y : array-like of shape (n_samples,)
        The true classes. Rows without a label are neither certified nor scored. Those
        of a class that the estimator lacks count as errors, with a warning.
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
            A lower bound on the adversarial AUC; NaN if a class has no row, or if
            only the predictions can be proven.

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
    model = make_model(estimator, X, y, epsilon, threat)
    labeled, _ = split_labels(y, unlabeled_marker(estimator))
    if not labeled.any():
        raise ValueError("No row to certify has a label.")
    certified, scores = model.certify()
    labels, auc = model.task.labels[labeled], np.nan
    if scores is not None and has_every_class(labels, scores):
        auc = classwise_auc(labels, scores[labeled])
    return Certificate(certified & labeled, float(certified[labeled].mean()), auc)
