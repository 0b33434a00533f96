"""The one record that every search and every proof returns."""

from typing import Any, NamedTuple

import numpy as np


class Result(NamedTuple):
    """What is known of some rows. Each field is None where nothing is.

    Attributes
    ----------
    edit : ndarray of shape (n_rows, n_coordinates)
        The worst legal δ found. Only one chunk's are held at a time.
    correct : ndarray of bool, shape (n_rows,)
        The rows that no edit found has the estimator misclassify.
    scores : ndarray of shape (n_rows, n_scores)
        `Scores.for_auc` at the worst found: the lowest for a row's own class, and the
        highest for any other.
    certified : ndarray of bool, shape (n_rows,)
        The rows that keep their true class under every legal edit.
    bounds : ndarray like `scores`
        What no legal edit takes the scores beyond. They may be infinite.
    timed_out : ndarray of bool, shape (n_rows,)
        The rows whose work the time limit cut short.
    advice : str
        From a search that is meant to settle every row: what to do about open ones.
    """

    edit: Any = None
    correct: Any = None
    scores: Any = None
    certified: Any = None
    bounds: Any = None
    timed_out: Any = None
    advice: str = ""

    @property
    def is_open(self) -> np.ndarray:
        """The rows that are neither broken nor proven safe."""
        return self.correct & (True if self.certified is None else ~self.certified)

    @property
    def n_open(self) -> int:
        """How many of them are so because time ran out."""
        return int(np.count_nonzero(self.is_open & self.timed_out))


def is_own_class(labels: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Return the mask, shaped like `scores`, of the scores of each row's own class."""
    n_columns = scores.shape[1]
    return labels[:, None] == (np.arange(n_columns) if n_columns > 1 else 1)


def worse_scores(labels: np.ndarray, one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Take the lower score for a row's own class, and the higher for any other."""
    is_own = is_own_class(labels, one)
    return np.where(is_own, np.minimum(one, other), np.maximum(one, other))
