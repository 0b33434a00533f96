"""How a classifier's scores become a label. It needs no torch."""

import copy
from collections.abc import Callable

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV

from .._translate import steps_of

_WRAPPERS = FixedThresholdClassifier | TunedThresholdClassifierCV
_WIDEST_CUTOFF = 1e15
_POINTS_PER_ROUND = 256


class DecisionRule:
    """The highest score wins, and the first class of a tie, unless a threshold is set.

    Attributes
    ----------
    has_threshold : bool
        Whether a `FixedThresholdClassifier` or `TunedThresholdClassifierCV` decides.
        The outermost one overrules any other.
    on_probability : bool
        Whether the rule reads `predict_proba`, and not `decision_function`.
    """

    def __init__(self, estimator: BaseEstimator) -> None:
        steps = steps_of(estimator, wrappers=True)
        wrapper = next((step for step in steps if isinstance(step, _WRAPPERS)), None)
        self.has_threshold = wrapper is not None
        if wrapper is None:
            self.on_probability = not hasattr(estimator, "decision_function")
            return
        self.on_probability = hasattr(wrapper, "predict_proba") and (
            wrapper.response_method != "decision_function"
        )
        # A tuned wrapper keeps its pos_label private, so a copy of it is asked.
        self._wrapper = copy.copy(wrapper)
        self._wrapper.estimator_ = _GivenScores(steps[-1].classes_)
        self._wrapper.response_method = (
            "predict_proba" if self.on_probability else "decision_function"
        )

    def predicts_second(self, scores: np.ndarray) -> np.ndarray:
        """Decide on the second of two classes' probabilities or margins, (n_rows,).

        The answer never falls as a score rises.
        """
        if not self.has_threshold:
            return scores > (1 - scores if self.on_probability else 0)
        return self._wrapper.predict(scores[:, None]) == self._wrapper.classes_[1]

    def cutoff(
        self, to_probability: Callable[[np.ndarray], np.ndarray] | None = None
    ) -> float:
        """Return the least float at which the second of two classes is predicted.

        It is a score or, given the function from margins to probabilities, a margin.
        It is infinite where one class is always predicted.
        """
        # As integers, the floats are evenly spaced, so a few rounds find the very one.
        high = int(np.float64(_WIDEST_CUTOFF).view(np.int64))
        low, count = -high, _POINTS_PER_ROUND
        while True:
            ranks = [low + (high - low) * step // count for step in range(count + 1)]
            scores = points = np.copysign(np.abs(ranks).view(np.float64), ranks)
            if self.on_probability and to_probability is not None:
                scores = to_probability(points)
            is_past = self.predicts_second(scores)
            if is_past[0] or not is_past[-1]:
                return -np.inf if is_past[0] else np.inf
            first = is_past.argmax()
            low, high = ranks[first - 1], ranks[first]
            if high - low == 1:
                return float(points[first])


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
