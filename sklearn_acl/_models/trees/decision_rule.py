"""From the trees' sums to the estimator's classes and scores, rounding included."""

import numpy as np
from sklearn.base import BaseEstimator

from ..._translate.threshold import Threshold, first_true
from .reading import Ensemble

_WIDEST_MARGIN = 1e9


class DecisionRule:
    """The leads at which a rival class may take over a row, and at which it must."""

    def __init__(self, estimator: BaseEstimator, ensemble: Ensemble) -> None:
        self._ensemble = ensemble
        low = high = 0.0
        if (threshold := Threshold.of(estimator)) is not None:
            low, high = (self._crossing(threshold, error) for error in (1, -1))
        self._tie = low - ensemble.rounding, high + ensemble.rounding

    def limits(self, rivals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the ends of the range of a rival's lead in which rounding decides."""
        low, high = self._tie
        return np.where(rivals == 0, -high, low), np.where(rivals == 0, -low, high)

    def rounded(self, probabilities: np.ndarray, error: np.ndarray | int) -> np.ndarray:
        """Round probabilities up (1) or down (-1), past the library's own error."""
        info = np.finfo(self._ensemble.dtype)
        return (probabilities + error * (4 * float(info.eps) * probabilities)).clip(
            0, 1
        )

    def probability(self, margins: np.ndarray, error: np.ndarray | int) -> np.ndarray:
        """Return the second of two classes' probability, rounded as `rounded` does."""
        ensemble = self._ensemble
        total = 1 / ensemble.scale  # of a forest's two sums; a softmax ignores it
        margins = margins.clip(-_WIDEST_MARGIN, _WIDEST_MARGIN)
        sums = np.column_stack([total - margins, total + margins]) / 2
        return self.rounded(ensemble.probabilities(sums)[:, 1], error)

    def _crossing(self, threshold: Threshold, error: int) -> float:
        """Find the margin at which the second class takes over."""

        def predicts_second(scores: np.ndarray) -> np.ndarray:
            if threshold.on_probability:
                scores = self.probability(scores, error).astype(self._ensemble.dtype)
            return threshold.predicts_second(scores)

        margin = first_true(predicts_second, _WIDEST_MARGIN, n_rounds=8)
        return min(max(margin, -_WIDEST_MARGIN), _WIDEST_MARGIN)
