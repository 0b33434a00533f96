"""Choose a search's winner by its score and its gap together."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._validation import check_number


@dataclass(frozen=True)
class RobustRefit:
    max_gap: float
    score: str
    gap: str

    def __call__(self, cv_results: dict[str, Any]) -> int:
        scores = _means(cv_results, self.score)
        gaps = np.abs(_means(cv_results, self.gap))
        gaps[np.isnan(scores)] = np.nan
        if np.isnan(gaps).all():
            name = self.score if np.isnan(scores).all() else self.gap
            raise ValueError(
                f'Every {name!r} is NaN. Pass error_score="raise" to see why.'
            )
        if (smallest := np.nanmin(gaps)) > self.max_gap:
            warnings.warn(
                f"No candidate has a gap within max_gap={self.max_gap}. Taking the one "
                f"with the smallest, {smallest:.3g}.",
                stacklevel=2,
            )
        qualifies = gaps <= max(self.max_gap, smallest)
        return int(np.nanargmax(np.where(qualifies, scores, np.nan)))


def _means(cv_results: dict[str, Any], name: str) -> np.ndarray:
    prefix = "mean_test_"
    if prefix + name not in cv_results:
        known = [
            key.removeprefix(prefix) for key in cv_results if key.startswith(prefix)
        ]
        raise ValueError(
            f"robust_refit needs a scorer called {name!r}, but the search has {known}. "
            "Rename it, or pass score= and gap=."
        )
    return np.asarray(cv_results[prefix + name], dtype=np.float64)


def robust_refit(
    max_gap: float, *, score: str = "adv_auc", gap: str = "neg_gap"
) -> RobustRefit:
    """Make a `refit=` rule that takes the best score among candidates with a small gap.

    If none qualifies, it warns and takes the smallest gap. With any such rule
    scikit-learn sets no `best_score_`, and halving searches ignore it.

    Parameters
    ----------
    max_gap : float
        The largest mean gap allowed.
    score, gap : str
        The keys of the two scorers in the search's `scoring` dict.

    Returns
    -------
    refit : picklable callable

    Examples
    --------
    >>> results = {"mean_test_adv_auc": [0.9, 0.8], "mean_test_neg_gap": [-0.1, -0.01]}
    >>> robust_refit(max_gap=0.05)(results)
    1
    """
    check_number(max_gap, "max_gap")
    return RobustRefit(max_gap, score, gap)
