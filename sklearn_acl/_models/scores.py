"""A classifier's own answers, and which of its methods rank the rows."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
import torch
from sklearn.base import BaseEstimator

from .._exceptions import UnsupportedError
from .._translate import decision_scores, ranks_by_probability, steps_of
from .._typing import TableLike
from .task import Method


class Scores:
    """A classifier's own scores, in the forms that attacks and metrics read.

    Attributes
    ----------
    ranks_by_probability : bool
        Whether classes rank by `predict_proba`, and not by `decision_function`.
    auc_reads_probability : bool
        The same for `for_auc`.
    exist : bool
        Whether it has either method.
    """

    def __init__(
        self, estimator: BaseEstimator, *, prefer_margins: bool = False
    ) -> None:
        self.estimator = estimator
        has_margins = hasattr(estimator, "decision_function")
        self.ranks_by_probability = ranks_by_probability(estimator) and not (
            prefer_margins and has_margins
        )
        self.exist = self.ranks_by_probability or has_margins
        self._n_classes = len(estimator.classes_)
        # Of two classes prefer the margin, as scikit-learn does: it never saturates.
        self.auc_reads_probability = self.ranks_by_probability and (
            self._n_classes > 2 or not has_margins
        )
        self._head = steps_of(estimator)[-1]
        shape = getattr(self._head, "decision_function_shape", None)
        self._is_one_vs_one = shape == "ovo" and self._n_classes > 2

    def by_class(self, X: TableLike) -> np.ndarray:
        """Return the scores that rank rows for each class, (n_rows, n_classes)."""
        if not self.exist:
            raise UnsupportedError(
                f"{type(self._head).__name__} has neither predict_proba nor "
                "decision_function, so it cannot rank rows.",
                'Score its labels, as "accuracy" or "recall" does.',
            )
        if self.ranks_by_probability:
            return np.asarray(self.estimator.predict_proba(X))
        scores = decision_scores(self.estimator, X)
        if self._is_one_vs_one:
            return _count_votes(scores, self._n_classes)
        if scores.shape[1] != self._n_classes:
            raise UnsupportedError(
                f"The decision_function of {type(self._head).__name__} has "
                f"{scores.shape[1]} columns for {self._n_classes} classes.",
                'Give it one per class, as decision_function_shape="ovr" does.',
            )
        return scores

    def for_auc(self, X: TableLike) -> np.ndarray:
        """Return a column per class or, with two classes, for the second alone."""
        if self._n_classes > 2 or not self.exist:
            scores = self.by_class(X)
        elif self.auc_reads_probability:
            scores = self.by_class(X)[:, 1:]
        else:
            scores = decision_scores(self.estimator, X)[:, 1:]
        return self._checked(scores)

    def as_logits(self, X: TableLike) -> np.ndarray:
        """Return what a search by queries climbs, (n_rows, n_classes)."""
        if not self.exist:
            predicted = np.asarray(self.estimator.predict(X))
            return (predicted[:, None] == self.estimator.classes_).astype(np.float64)
        scores = self._checked(self.by_class(X)).astype(np.float64)
        return np.log(scores.clip(min=1e-300)) if self.ranks_by_probability else scores

    def _checked(self, scores: np.ndarray) -> np.ndarray:
        """Comparisons with NaN are false, so such a row would pass for unbroken."""
        if np.isnan(scores).any():
            raise ValueError(
                f"{type(self._head).__name__} scores some rows as NaN. Look for "
                "infinities in X, and give the threat bounds that keep each column "
                "where its steps are defined."
            )
        return scores


class Answers:
    """What the estimator says of some rows. Each answer is computed when first read.

    `call` applies any other method to those rows.
    """

    def __init__(
        self, scores: Scores, labels: np.ndarray, call: Callable[[Method], np.ndarray]
    ) -> None:
        self._scores, self.labels, self.call = scores, labels, call

    @cached_property
    def correct(self) -> np.ndarray:
        estimator, labels = self._scores.estimator, self.labels
        truth = np.asarray(estimator.classes_)[labels]
        return (labels >= 0) & (self.call(estimator.predict) == truth)

    @cached_property
    def scores(self) -> np.ndarray:
        return self.call(self._scores.for_auc)

    @cached_property
    def logits(self) -> torch.Tensor:
        return torch.tensor(self.call(self._scores.as_logits), dtype=torch.float64)


def _count_votes(margins: np.ndarray, n_classes: int) -> np.ndarray:
    """Turn a margin for each pair of classes into votes, with ties broken by margin."""
    eye = np.eye(n_classes)
    first, second = (eye[classes] for classes in np.triu_indices(n_classes, 1))
    total = margins @ (first - second)
    votes = (margins >= 0) @ first + (margins < 0) @ second
    return votes + total / (3 * (np.abs(total) + 1))
