"""The classifier at the end of a Pipeline, as logits."""

import sys
from typing import Literal, TypeAlias

import numpy as np
from scipy.special import expit, softmax
from sklearn import linear_model
from sklearn.base import BaseEstimator
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import (
    LogisticRegression,
    Perceptron,
    RidgeClassifier,
    RidgeClassifierCV,
    SGDClassifier,
)
from sklearn.multiclass import OneVsRestClassifier
from sklearn.naive_bayes import BernoulliNB, ComplementNB, MultinomialNB
from sklearn.neural_network import MLPClassifier
from sklearn.svm import SVC, LinearSVC, NuSVC

from .._data.containers import to_dense
from .._typing import TableLike
from .columns import Columns
from .dispatch import agree, call_quietly, probe, refuse, steps_of
from .jumps import binarize
from .layers import Network
from .lowering import lower_front
from .trust import why_untrusted

# How `predict_proba` follows from the logits. The last two act on each class's logit
# by itself, and the results are then scaled to sum to 1.
Link: TypeAlias = Literal["softmax", "logistic", "modified_huber"]

_NAIVE_BAYES = BernoulliNB, ComplementNB, MultinomialNB
# Each predicts the class with the largest logit.
_KNOWN_HEADS = (
    *_NAIVE_BAYES,
    LinearDiscriminantAnalysis,
    LinearSVC,
    LogisticRegression,
    MLPClassifier,
    NuSVC,
    OneVsRestClassifier,
    Perceptron,
    getattr(linear_model, "PassiveAggressiveClassifier", Perceptron),  # deprecated
    RidgeClassifier,
    RidgeClassifierCV,
    SGDClassifier,
    SVC,
)


def lower_classifier(estimator: BaseEstimator, columns: Columns) -> Network:
    """Translate a fitted classifier into a network from raw columns to logits."""
    return classifier_logits(estimator, columns).compile()


def classifier_logits(estimator: BaseEstimator, columns: Columns) -> Columns:
    """Return one logit per class. With two classes, the first is always 0."""
    columns, head = lower_front(estimator, columns)
    skorch = sys.modules.get("skorch")  # which is loaded if there is an instance
    if skorch and isinstance(head, skorch.NeuralNet):
        from .skorch_head import SkorchLogits

        name = type(head).__name__
        try:
            return _from_zero(columns.through_module(SkorchLogits(head), name))
        except (AttributeError, IndexError, RuntimeError, TypeError) as error:
            refuse(head, f"its module fails on a matrix of floats ({error})")
    reasons = why_untrusted(head, *_KNOWN_HEADS)
    if not isinstance(head, _KNOWN_HEADS):
        reasons = [f"the decision rule of {type(head).__name__} is not known"]
    if reasons:
        rows, expected = probe(head, _logits, len(columns))
        if not call_quietly(lambda X: matches(head, X, expected, 1e-5), rows):
            refuse(head, "its scores are not the ones that its weights give")
    columns.circuit.unproven += reasons
    return _logits(head, columns)


def matches(
    estimator: BaseEstimator, X: TableLike, logits: np.ndarray, tolerance: float
) -> bool:
    """Whether logits, (n_rows, n_classes), reproduce a classifier's own scores."""
    if not hasattr(estimator, "decision_function"):
        return agree(softmax(logits, axis=1), estimator.predict_proba(X), tolerance)
    return agree(logits, decision_scores(estimator, X), tolerance)


def link_of(estimator: BaseEstimator) -> Link | None:
    """Say how a known head turns logits into probabilities, if in a known way."""
    head = steps_of(estimator)[-1]
    if isinstance(head, (LinearDiscriminantAnalysis, MLPClassifier, *_NAIVE_BAYES)):
        return "softmax"
    if isinstance(head, LogisticRegression):
        # Before scikit-learn 1.8, it could be one-vs-rest, or doubled for two classes.
        scheme = getattr(head, "multi_class", None)
        if len(head.classes_) == 2:
            return None if scheme == "multinomial" else "softmax"
        is_ovr = scheme == "ovr" or head.solver == "liblinear"
        return "logistic" if is_ovr else "softmax"
    if isinstance(head, SGDClassifier):
        links: dict[str, Link] = {
            "log_loss": "logistic",
            "modified_huber": "modified_huber",
        }
        return links.get(head.loss)
    if isinstance(head, OneVsRestClassifier) and hasattr(head, "decision_function"):
        link = link_of(head.estimators_[0])
        return "logistic" if link == "softmax" else link
    return None


def probabilities(logits: np.ndarray, link: Link) -> np.ndarray:
    """Return `predict_proba` for logits, (n_rows, n_classes), in their dtype."""
    if link == "softmax" and logits.shape[1] > 2:
        return softmax(logits, axis=1)
    each = (logits.clip(-1, 1) + 1) / 2 if link == "modified_huber" else expit(logits)
    if logits.shape[1] == 2:
        return np.column_stack([1 - each[:, 1], each[:, 1]])
    each = each + np.finfo(each.dtype).tiny
    return each / each.sum(axis=1, keepdims=True)


def ranks_by_probability(estimator: BaseEstimator) -> bool:
    """Whether classes rank by `predict_proba`, and not by `decision_function`."""
    head = steps_of(estimator)[-1]
    if isinstance(head, LogisticRegression | LinearDiscriminantAnalysis):
        return True
    return hasattr(estimator, "predict_proba") and not _is_linear(head)


def decision_scores(estimator: BaseEstimator, X: TableLike) -> np.ndarray:
    """Return `decision_function` with a column per class, the first 0 of two."""
    scores = estimator.decision_function(X)
    return (
        np.column_stack([np.zeros(len(scores)), scores]) if scores.ndim == 1 else scores
    )


def _is_linear(head: BaseEstimator) -> bool:
    return all(hasattr(head, a) for a in ("coef_", "intercept_", "decision_function"))


def _logits(head: BaseEstimator, columns: Columns) -> Columns:
    if isinstance(head, SVC | NuSVC) and len(head.classes_) > 2:
        refuse(head, "with three classes or more, it predicts by one-vs-one votes")
    if isinstance(head, MLPClassifier):
        columns = _perceptron(head, columns)
    elif isinstance(head, OneVsRestClassifier):
        columns = _one_vs_rest(head, columns)
    elif isinstance(head, _NAIVE_BAYES):
        columns = _naive_bayes(head, columns)
    elif _is_linear(head):
        columns = columns.affine(head.coef_.reshape(-1, len(columns)), head.intercept_)
    else:
        refuse(head, "it is neither a linear classifier nor an MLPClassifier")
    return _from_zero(columns)


def _from_zero(logits: Columns) -> Columns:
    """Put a logit of 0 for the first class before a lone one for the second."""
    return logits.affine(np.array([[0.0], [1.0]])) if len(logits) == 1 else logits


def naive_bayes_weights(head: BaseEstimator) -> tuple[np.ndarray, np.ndarray]:
    """Return the weight and bias that give the joint log-likelihood of each class."""
    weight, bias = to_dense(head.feature_log_prob_), to_dense(head.class_log_prior_)
    if isinstance(head, ComplementNB):
        bias = np.zeros_like(bias)
    elif isinstance(head, BernoulliNB):
        with np.errstate(divide="ignore"):
            absent = np.log(1 - np.exp(weight))
        weight, bias = weight - absent, bias + absent.sum(axis=1)
    if not (np.isfinite(weight).all() and np.isfinite(bias).all()):
        refuse(head, "it gives a class or a feature a probability of 0 (raise alpha)")
    return weight, bias


def _naive_bayes(head: BaseEstimator, columns: Columns) -> Columns:
    weight, bias = naive_bayes_weights(head)
    if getattr(head, "binarize", None) is not None:
        columns = binarize(columns, head.binarize)
    if len(bias) == 2:
        weight, bias = np.diff(weight, axis=0), np.diff(bias)
    return columns.affine(weight, bias)


def _perceptron(head: MLPClassifier, columns: Columns) -> Columns:
    for depth, weight in enumerate(head.coefs_):
        if depth and head.activation != "identity":
            columns = columns.through(head.activation)
        columns = columns.affine(weight.T, head.intercepts_[depth])
    return columns


def _one_vs_rest(head: OneVsRestClassifier, columns: Columns) -> Columns:
    if head.multilabel_ or not hasattr(head, "decision_function"):
        refuse(head, "it needs one label per row, and a decision_function per class")
    return Columns.side_by_side(
        [classifier_logits(member, columns).select([1]) for member in head.estimators_]
    )
