"""Whatever a user hands in as a model, as a fitted classifier. It needs no torch."""

import copy
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from .._exceptions import UnsupportedError
from .trees.reading import as_classifier


def read_classifier(estimator: Any) -> BaseEstimator:
    """Return a model as a fitted classifier, or refuse it by name."""
    if isinstance(estimator, BaseEstimator) and not hasattr(estimator, "fit"):
        raise ValueError(
            f"The scorer was handed {type(estimator).__name__}, which is no model and "
            "cannot be attacked. RidgeClassifierCV does that when it scores "
            "leave-one-out predictions: give it cv=5."
        )
    estimator = _with_fitted_threshold(as_classifier(estimator))
    if isinstance(estimator, BaseEstimator):
        check_is_fitted(estimator)
    classes = getattr(estimator, "classes_", [])
    is_single = len(classes) > 1 and not np.ndim(classes[0])
    if not (is_single and hasattr(estimator, "predict")):
        raise UnsupportedError(
            f"{type(estimator).__name__} has no classes_, or does not predict one of "
            "two classes or more for each row.",
            "Pass a fitted classifier, or a Pipeline or refitted search that ends in "
            "one. Any other model needs a wrapper with classes_ and predict.",
        )
    return estimator


def _with_fitted_threshold(estimator: Any) -> Any:
    """Around a fitted model, a `FixedThresholdClassifier` has nothing left to learn."""
    if isinstance(estimator, Pipeline) and estimator.steps:
        *front, (name, last) = estimator.steps
        if (fitted := _with_fitted_threshold(last)) is not last:
            estimator = copy.copy(estimator)
            estimator.steps = [*front, (name, fitted)]
    elif isinstance(estimator, FixedThresholdClassifier) and not hasattr(
        estimator, "estimator_"
    ):
        estimator = copy.copy(estimator)
        estimator.estimator = read_classifier(estimator.estimator)
        estimator.estimator_ = estimator.estimator
    return estimator
