"""Which of a classifier's own methods rank its rows."""

from typing import Any

import numpy as np

from .._translate import decision_scores, has_softmax


class Scores:
    """A classifier's own scores, in the forms that attacks and metrics read.

    Attributes
    ----------
    ranks_by_probability : bool
        Whether classes rank by `predict_proba`, and not by `decision_function`.
    exist : bool
        Whether it has either method.
    """

    def __init__(self, estimator: Any) -> None:
        self.estimator = estimator
        self.ranks_by_probability = has_softmax(estimator)
        self.exist = self.ranks_by_probability or hasattr(
            estimator, "decision_function"
        )

    def by_class(self, X: Any) -> np.ndarray:
        """Return the scores that rank rows for each class, (n_rows, n_classes)."""
        if self.ranks_by_probability:
            return self.estimator.predict_proba(X)
        return decision_scores(self.estimator, X)

    def for_auc(self, X: Any) -> np.ndarray:
        """Return a column per class or, with two classes, for the second alone."""
        if len(self.estimator.classes_) > 2:
            return self.by_class(X)
        # Prefer the margin, as scikit-learn does: probabilities saturate into ties.
        if hasattr(self.estimator, "decision_function"):
            return self.estimator.decision_function(X)[:, None]
        return self.estimator.predict_proba(X)[:, 1:]

    def as_logits(self, X: Any) -> np.ndarray:
        """Return what a search by queries climbs, (n_rows, n_classes)."""
        if self.ranks_by_probability:
            return np.log(self.by_class(X).astype(np.float64).clip(min=1e-300))
        if self.exist:
            return self.by_class(X)
        predicted = self.estimator.predict(X)
        return (predicted[:, None] == self.estimator.classes_).astype(np.float64)
