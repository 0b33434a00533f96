"""The decision threshold that a wrapper puts on a classifier of two classes."""

import copy
from collections.abc import Callable

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV

from .dispatch import steps_of

_WRAPPERS = FixedThresholdClassifier | TunedThresholdClassifierCV


class Threshold:
    """The rule of a `FixedThresholdClassifier` or `TunedThresholdClassifierCV`.

    Attributes
    ----------
    on_probability : bool
        Whether it reads `predict_proba`, and not `decision_function`.
    """

    def __init__(self, wrapper: BaseEstimator) -> None:
        self.on_probability = hasattr(wrapper, "predict_proba") and (
            wrapper.response_method != "decision_function"
        )
        # A tuned wrapper keeps its pos_label private, so a copy of it is asked.
        self._wrapper = copy.copy(wrapper)
        self._wrapper.estimator_ = _GivenScores(wrapper.classes_)
        self._wrapper.response_method = (
            "predict_proba" if self.on_probability else "decision_function"
        )

    @classmethod
    def of(cls, estimator: BaseEstimator) -> "Threshold | None":
        """Read the outermost wrapper that sets a threshold; it overrules any other."""
        steps = steps_of(estimator, wrappers=True)
        return next((cls(step) for step in steps if isinstance(step, _WRAPPERS)), None)

    def predicts_second(self, scores: np.ndarray) -> np.ndarray:
        """Decide on the second class's probabilities or margins, of shape (n_rows,).

        The answer never falls as a score rises.
        """
        return self._wrapper.predict(scores[:, None]) == self._wrapper.classes_[1]


def first_true(
    is_past: Callable[[np.ndarray], np.ndarray], limit: float, *, n_rounds: int
) -> float:
    """Find where a monotone test turns true; infinite if not within ±`limit`.

    Each round tests a grid of points, and narrows the interval 1,024 times.
    """
    low, high = -limit, limit
    for _ in range(n_rounds):
        points = np.linspace(low, high, 1025)
        past = is_past(points)
        if past[0] or not past[-1]:
            return -np.inf if past[0] else np.inf
        low, high = points[past.argmax() - 1], points[past.argmax()]
    return high


class _GivenScores(ClassifierMixin, BaseEstimator):
    """A classifier whose only input column is its score."""

    def __init__(self, classes: np.ndarray) -> None:
        self.classes = self.classes_ = classes

    def fit(self, X: np.ndarray, y: np.ndarray) -> "_GivenScores":
        return self

    def decision_function(self, X: np.ndarray) -> np.ndarray:
        return X[:, 0]

    def predict_proba(self, X: np.ndarray) -> np.ndarray:
        return np.hstack([1 - X, X])
