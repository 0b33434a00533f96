"""The classifier at the end of a Pipeline, as logits."""

from typing import Any

import numpy as np
from scipy.special import softmax
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier

from .columns import Columns
from .dispatch import agree, call_quietly, probe, refuse, steps_of, translate
from .layers import Network


def lower_classifier(estimator: Any, columns: Columns) -> Network:
    """Translate a fitted classifier into a network from raw columns to logits."""
    *front, head = steps_of(estimator)
    for step in front:
        columns = translate(step, columns)
    return lower_head(head, columns).compile()


def lower_head(head: Any, columns: Columns) -> Columns:
    """Return one logit per class. With two classes, the first is always 0."""
    rows, logits = probe(head, _logits, len(columns))
    if not call_quietly(lambda X: matches(head, X, logits, 1e-5), rows):
        refuse(head, "its scores are not the ones that its weights give")
    return _logits(head, columns)


def matches(estimator: Any, X: Any, logits: np.ndarray, tolerance: float) -> bool:
    """Whether logits reproduce a classifier's own scores."""
    if not hasattr(estimator, "decision_function"):
        return agree(softmax(logits, axis=1), estimator.predict_proba(X), tolerance)
    return agree(logits, decision_scores(estimator, X), tolerance)


def has_softmax(estimator: Any) -> bool:
    """Whether classes rank by `predict_proba`, and not by `decision_function`."""
    head = steps_of(estimator)[-1]
    if isinstance(head, LogisticRegression | LinearDiscriminantAnalysis):
        return True
    return hasattr(estimator, "predict_proba") and not _is_linear(head)


def decision_scores(estimator: Any, X: Any) -> np.ndarray:
    scores = estimator.decision_function(X)
    return (
        np.column_stack([np.zeros(len(scores)), scores]) if scores.ndim == 1 else scores
    )


def _is_linear(head: Any) -> bool:
    return hasattr(head, "coef_") and hasattr(head, "decision_function")


def _logits(head: Any, columns: Columns) -> Columns:
    if isinstance(head, MLPClassifier):
        columns = _perceptron(head, columns)
    elif _is_linear(head):
        columns = columns.affine(head.coef_.reshape(-1, len(columns)), head.intercept_)
    else:
        refuse(head, "it is neither a linear classifier nor an MLPClassifier")
    return columns.affine(np.array([[0.0], [1.0]])) if len(columns) == 1 else columns


def _perceptron(head: MLPClassifier, columns: Columns) -> Columns:
    for depth, weight in enumerate(head.coefs_):
        if depth and head.activation != "identity":
            columns = columns.through(head.activation)
        columns = columns.affine(weight.T, head.intercepts_[depth])
    return columns
