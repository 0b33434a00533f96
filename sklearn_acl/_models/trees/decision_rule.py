"""From the trees' sums to the estimator's classes and scores, rounding included."""

from collections.abc import Callable

import numpy as np
from sklearn.base import BaseEstimator

from ..._translate.threshold import Threshold
from ..._translate.trees import Ensemble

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
        if not threshold.on_probability:
            return _first_true(threshold.predicts_second)
        return _first_true(
            lambda margins: threshold.predicts_second(
                self.probability(margins, error).astype(self._ensemble.dtype)
            )
        )


def _first_true(is_past: Callable[[np.ndarray], np.ndarray]) -> float:
    low, high = -_WIDEST_MARGIN, _WIDEST_MARGIN
    for _ in range(8):
        margins = np.linspace(low, high, 1025)
        past = is_past(margins)
        if past[0] or not past[-1]:
            return low if past[0] else high
        low, high = margins[past.argmax() - 1], margins[past.argmax()]
    return high
