"""From the trees' sums to the estimator's classes and scores, rounding included."""

import numpy as np

from ..rule import DecisionRule
from .reading import Ensemble

_WIDEST_MARGIN = 1e9


def tied_margins(ensemble: Ensemble, rule: DecisionRule) -> tuple[float, float]:
    """Return the leads of a class over an earlier one at which rounding decides."""

    def cutoff(error: int) -> float:
        found = rule.cutoff(
            lambda margins: probability(ensemble, margins, error).astype(ensemble.dtype)
        )
        return min(max(found, -_WIDEST_MARGIN), _WIDEST_MARGIN)

    low, high = (cutoff(1), cutoff(-1)) if rule.has_threshold else (0, 0)
    return low - ensemble.rounding, high + ensemble.rounding


def probability(
    ensemble: Ensemble, margins: np.ndarray, error: np.ndarray | int
) -> np.ndarray:
    """Return the second of two classes' probability, rounded as `rounded` does."""
    total = 1 / ensemble.scale  # of a forest's two sums; a softmax ignores it
    margins = margins.clip(-_WIDEST_MARGIN, _WIDEST_MARGIN)
    sums = np.column_stack([total - margins, total + margins]) / 2
    return rounded(ensemble, ensemble.probabilities(sums)[:, 1], error)


def rounded(
    ensemble: Ensemble, probabilities: np.ndarray, error: np.ndarray | int
) -> np.ndarray:
    """Round probabilities up (1) or down (-1), past the library's own error."""
    step = 4 * float(np.finfo(ensemble.dtype).eps)
    return (probabilities * (1 + error * step)).clip(0, 1)
