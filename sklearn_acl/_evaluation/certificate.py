"""Figures that no attack can go below."""

import warnings
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from .._data.labels import split_labels
from .._progress import deadline
from .._threat import ThreatModel
from .._typing import TableLike
from .._validation import check_effort
from .metrics import classwise_auc, has_every_class
from .outcomes import out_of_time_note
from .setup import make_model, unlabeled_marker


@dataclass(frozen=True, eq=False)
class Certificate:
    """Proven lower bounds on accuracy and AUC, and the rows that are proven safe."""

    certified: np.ndarray = field(repr=False)
    accuracy: float
    auc: float
    n_open: int = field(default=0, repr=False)


def certify(
    estimator: BaseEstimator,
    X: TableLike,
    y: ArrayLike,
    *,
    epsilon: float,
    threat: ThreatModel | None = None,
    time_limit: float | None = None,
    verbose: int = 0,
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
    time_limit : float, default=None
        Seconds. When they run out, it warns and returns what is proven so far.
    verbose : int, default=0
        Whether to show a progress bar, on stderr.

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
        n_open : int
            The rows that `time_limit` left neither broken nor proven safe.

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
    check_effort(time_limit, verbose)
    with deadline(time_limit):
        model = make_model(estimator, X, y, epsilon, threat)
        labeled, _ = split_labels(y, unlabeled_marker(model.estimator))
        if not labeled.any():
            raise ValueError("No row to certify has a label.")
        proven = model.prove(verbose=verbose)
    if proven.timed_out.any():
        note = out_of_time_note(proven.n_open, labeled.sum())
        warnings.warn(f"In certify, {note}", stacklevel=2)
    labels, auc = model.task.labels[labeled], np.nan
    if proven.bounds is not None and has_every_class(labels, proven.bounds):
        auc = classwise_auc(labels, proven.bounds[labeled])
    accuracy = float(proven.certified[labeled].mean())
    return Certificate(proven.certified, accuracy, auc, proven.n_open)
