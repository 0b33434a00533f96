"""The rows as the teacher's models read them: dense, centred and in like units."""

from typing import NamedTuple

import numpy as np
from scipy.stats import rankdata
from sklearn.utils.extmath import randomized_svd

from .._typing import Matrix

_MAX_SPARSE_COLUMNS = 10_000  # the commonest; a vocabulary is mostly rare words
_MAX_COLUMNS = 800
_KEPT_COLUMNS, _KEPT_DIRECTIONS = 150, 100  # of a table that is wider than that
_LABELS_PER_KEPT_COLUMN = 10  # few labels would pick many columns by chance
_N_COMPONENTS = 40
_FLAG_STEP = 1.5  # in deviations; standardising would let rare levels dominate
_MAX_DEVIATIONS = 3.0


class Features(NamedTuple):
    """Views of the same rows, each a float32 array of shape (n_rows, its width)."""

    blend: np.ndarray  # ranks, robust to heavy tails, beside clipped values
    additive: np.ndarray  # the blend beside squared ranks: a curve for each column
    relevant: np.ndarray  # the blend, stretched along the columns that separate classes
    whitened: np.ndarray  # for classes that differ in directions of little variance

    @classmethod
    def of(cls, X: Matrix, known: np.ndarray, seed: int) -> "Features":
        """`known`, of shape (n_rows, n_classes), has each row's weight at its label."""
        X = _narrow(X, known, seed)
        is_high = X.max(axis=0) == X
        is_flag = (is_high | (X.min(axis=0) == X)).all(axis=0)
        flags = _centered(_FLAG_STEP * is_high[:, is_flag])
        numbers = X[:, ~is_flag]
        # One scale for all: columns that vary less than their budget were scaled down.
        values = _centered(numbers / numbers.std(axis=0).max(initial=1e-30))
        ranks = _centered(rankdata(numbers.T, axis=1).T * (12**0.5 / len(X)))
        clipped = _centered(values.clip(-_MAX_DEVIATIONS, _MAX_DEVIATIONS))
        blend = np.hstack([flags, 0.5**0.5 * ranks, 0.5**0.5 * clipped])
        stretch = np.sqrt(0.5 + _relevance(blend, known), dtype=np.float32)
        components = principal_components(np.hstack([flags, values]), seed)
        variances = components.var(axis=0)
        return cls(
            blend=blend,
            additive=np.hstack([blend, _centered(ranks**2 / 2)]),
            relevant=blend * stretch,
            whitened=components / np.sqrt(variances + 0.05 * variances.mean() + 1e-9),
        )


def principal_components(X: np.ndarray, seed: int) -> np.ndarray:
    """Project centred rows on their 40 leading directions at most."""
    directions = randomized_svd(X, _N_COMPONENTS, n_iter=2, random_state=seed)[2]
    return X @ directions.T


def whiten_within_classes(X: np.ndarray, guesses: np.ndarray) -> np.ndarray:
    """Shrink the directions along which the rows of one class vary.

    `guesses`, of shape (n_rows, n_classes), shares each row's weight among the classes.
    """
    totals, weights = guesses.sum(axis=0), guesses.sum(axis=1, keepdims=True)
    sums = guesses.T @ X
    scatter = X.T @ (weights * X) - sums.T @ (sums / totals[:, None])
    variances, directions = np.linalg.eigh(scatter / totals.sum())
    variances = variances.clip(min=0)
    return X @ directions / np.sqrt(variances + 0.3 * variances.mean() + 1e-9)


def _narrow(X: Matrix, known: np.ndarray, seed: int) -> np.ndarray:
    """Of a wide table keep the most relevant columns, and the leading directions."""
    if X.shape[1] <= _MAX_COLUMNS:
        return X if isinstance(X, np.ndarray) else X.toarray()
    if not isinstance(X, np.ndarray):
        frequencies = np.bincount(X.nonzero()[1], minlength=X.shape[1])
        X = X[:, np.argsort(-frequencies, kind="stable")[:_MAX_SPARSE_COLUMNS]]
    X = X.astype(np.float64, copy=False)
    count = min(np.count_nonzero(known) // _LABELS_PER_KEPT_COLUMN + 1, _KEPT_COLUMNS)
    kept = np.argsort(-_relevance(X, known), kind="stable")[:count]
    directions = randomized_svd(X, _KEPT_DIRECTIONS, n_iter=2, random_state=seed)[2]
    columns, components = _narrow(X[:, kept], known, seed), X @ directions.T
    # Directions gather the variance of many columns, and would dominate the kept ones.
    return np.hstack([columns, components / (components.std(axis=0).max() + 1e-30)])


def _relevance(X: Matrix, known: np.ndarray) -> np.ndarray:
    """Return each column's F statistic between the classes: about 1 for noise."""
    totals = known.sum(axis=0)
    contrasts = known - known.sum(axis=1, keepdims=True) * totals / totals.sum()
    between = (np.asarray(X.T @ contrasts) ** 2 / totals).sum(axis=1)
    if not isinstance(X, np.ndarray):
        variances = np.ravel(X.power(2).mean(axis=0)) - np.ravel(X.mean(axis=0)) ** 2
    else:
        variances = X.var(axis=0)
    return between / (len(totals) - 1) / variances.clip(min=1e-9)


def _centered(X: np.ndarray) -> np.ndarray:
    return (X - X.mean(axis=0)).astype(np.float32)
