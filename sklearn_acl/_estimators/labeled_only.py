"""A classifier that ignores unlabelled rows."""

from collections.abc import Callable, Hashable
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin, MetaEstimatorMixin, clone
from sklearn.utils import Tags, check_consistent_length, get_tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from .._data.containers import take_rows
from .._data.labels import check_one_marker, split_labels
from .._translate import unwrap
from .._typing import TableLike
from .saved import Versioned


def _inner_has(method: str) -> Callable[["LabeledOnly"], bool]:
    return lambda self: hasattr(getattr(self, "estimator_", self.estimator), method)


class LabeledOnly(ClassifierMixin, MetaEstimatorMixin, Versioned):
    """Fit a classifier on the labelled rows alone.

    Put it last in a Pipeline whose earlier steps learn from every row. A bare
    classifier would learn the marker as one more class. Under metadata routing,
    request `sample_weight` on this wrapper.

    Parameters
    ----------
    estimator : classifier
    unlabeled : object, default=-1
        The value in `y` that means "no label". NaN and None always do. Beside them, -1
        could be a class, so it is refused: pass None if it is one.

    Attributes
    ----------
    estimator_ : fitted clone of `estimator`
    classes_ : ndarray of shape (n_classes,)

    Examples
    --------
    >>> from sklearn.linear_model import LogisticRegression
    >>> LabeledOnly(LogisticRegression()).fit([[0], [1], [2]], [0, -1, 1]).classes_
    array([0, 1])
    """

    def __init__(self, estimator: BaseEstimator, *, unlabeled: Hashable = -1) -> None:
        self.estimator = estimator
        self.unlabeled = unlabeled

    def fit(
        self, X: TableLike, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Fit a clone of `estimator` on the rows that have a label."""
        if y is None:
            raise ValueError(
                "LabeledOnly requires y to be passed, but the target y is None."
            )
        check_one_marker(y, self.unlabeled)
        X, y, sample_weight = labeled_part(X, y, sample_weight, self.unlabeled)
        options = {} if sample_weight is None else {"sample_weight": sample_weight}
        self.estimator_ = clone(self.estimator).fit(X, y, **options)
        self.classes_ = self.estimator_.classes_
        return self

    def predict(self, X: TableLike) -> np.ndarray:
        return self._fitted().predict(X)

    @available_if(_inner_has("predict_proba"))
    def predict_proba(self, X: TableLike) -> np.ndarray:
        return self._fitted().predict_proba(X)

    @available_if(_inner_has("predict_log_proba"))
    def predict_log_proba(self, X: TableLike) -> np.ndarray:
        return self._fitted().predict_log_proba(X)

    @available_if(_inner_has("decision_function"))
    def decision_function(self, X: TableLike) -> np.ndarray:
        return self._fitted().decision_function(X)

    def score(
        self, X: TableLike, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> float:
        """Return the accuracy on the rows that have a label."""
        return super().score(*labeled_part(X, y, sample_weight, self.unlabeled))

    @property
    def n_features_in_(self) -> int:
        return self._fitted().n_features_in_

    @property
    def feature_names_in_(self) -> np.ndarray:
        return self._fitted().feature_names_in_

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags = get_tags(self.estimator).input_tags
        return tags

    def _fitted(self) -> BaseEstimator:
        check_is_fitted(self)
        return self.estimator_


def labeled_part(
    X: TableLike, y: ArrayLike, sample_weight: Any, unlabeled: Hashable
) -> tuple[Any, np.ndarray, np.ndarray | None]:
    """Drop the rows that have no label."""
    labeled, labels = split_labels(y, unlabeled)
    check_consistent_length(X, labeled)
    if labeled.all():
        return X, labels, sample_weight
    if not labeled.any():
        raise ValueError(
            "No row has a label: y holds only missing values or "
            f"unlabeled={unlabeled!r}. In a search, use cv=LabeledKFold()."
        )
    weights = None if sample_weight is None else np.asarray(sample_weight)[labeled]
    return take_rows(X, np.flatnonzero(labeled)), labels, weights


@unwrap.register(LabeledOnly)
def _unwrap(wrapper: LabeledOnly) -> list[Any]:
    return [getattr(wrapper, "estimator_", wrapper.estimator)]
