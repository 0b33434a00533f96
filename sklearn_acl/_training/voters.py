"""Quick models whose vote on a labelled row leaves that row's own label out.

Each takes features of shape (n_rows, n_features) and `known`, of shape (n_rows,
n_classes), which has each row's weight at its label and zeros for an unlabelled row.
Each returns rough class probabilities, of the shape of `known`.
"""

import warnings
from math import isqrt

import numpy as np
from scipy.special import softmax
from sklearn.metrics.pairwise import euclidean_distances
from sklearn.tree import ExtraTreeClassifier

from .graph import normalize_rows

_N_LANDMARKS = 256
_PENALTIES = np.logspace(-2, 1, 7)[:, None]  # as multiples of the kernel's diagonal
_METRIC_ROWS, _METRIC_CONTRASTS, _METRIC_ROUNDS = 500, 3, 2
_N_TREES = 40
_TREE_SHARE = 0.7
_MAX_TREE_ROWS = 1_500
_CELLS_PER_SPLIT = 15_000


def choose_landmarks(known: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Choose the rows that a kernel is measured against. Few labels all qualify."""
    return rng.permutation(np.flatnonzero(known.any(axis=1)))[:_N_LANDMARKS]


def linear_ridge(X: np.ndarray, known: np.ndarray, landmarks: np.ndarray) -> np.ndarray:
    """Regress the classes on the columns."""
    if X.shape[1] > len(landmarks):
        X = _nystroem(X @ X[landmarks].T, landmarks)
    return _ridge(X, known)


def kernel_ridge(X: np.ndarray, known: np.ndarray, landmarks: np.ndarray) -> np.ndarray:
    """Regress the classes with a Gaussian kernel as wide as a typical distance."""
    kernel = _gaussian_kernel(X, X[landmarks], sharpness=1)
    return _ridge(_nystroem(kernel, landmarks), known)


def stretch_by_slopes(
    X: np.ndarray, known: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Scale each column by how steeply a kernel regression of the classes uses it.

    This finds columns that matter only together, which would otherwise pass for label
    noise. It is the diagonal form of a recursive feature machine.
    """
    rows = rng.permutation(np.flatnonzero(known.any(axis=1)))[:_METRIC_ROWS]
    shares = known.sum(axis=0) / known.sum()
    Y = known[rows] - known[rows].sum(axis=1, keepdims=True) * shares
    # A few random contrasts stand in for many classes.
    Y = Y @ rng.normal(size=(len(shares), min(len(shares) - 1, _METRIC_CONTRASTS)))
    sample, stretch = X[rows], np.ones(X.shape[1], dtype=X.dtype)
    for _ in range(_METRIC_ROUNDS):
        Z = sample * stretch
        kernel = _gaussian_kernel(Z, Z, sharpness=2)
        coefficients = np.linalg.solve(kernel + 0.1 * np.eye(len(Z)), Y)
        slopes = np.zeros_like(stretch)
        for column in coefficients.T.astype(X.dtype):
            pulls = kernel * column
            gradients = pulls @ Z - pulls.sum(axis=1, keepdims=True) * Z
            slopes += (gradients**2).mean(axis=0)
        stretch = np.sqrt(slopes / (sample.var(axis=0) + 1e-6))
        stretch /= stretch.max() + 1e-30
    return X * stretch


def forest(X: np.ndarray, known: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Average extremely randomised trees, each over the rows that it did not see."""
    X = np.ascontiguousarray(X)
    labels, weights = known.argmax(axis=1), known.sum(axis=1)
    labeled = np.flatnonzero(weights)
    size = min(int(_TREE_SHARE * len(labeled)), _MAX_TREE_ROWS)
    min_split = max(size // 300, 1) + 1  # the last splits cost most and tell least
    # Trying half the columns at each split beats the usual few, if it can be afforded.
    n_tried = max(min(X.shape[1] // 2, _CELLS_PER_SPLIT // size), isqrt(X.shape[1]))
    # Half a vote for the classes' shares serves a row that every tree has seen.
    votes = np.tile(0.5 * known.sum(axis=0) / known.sum(), (len(X), 1))
    for seed in rng.integers(2**31, size=_N_TREES):
        bag = rng.choice(labeled, size, replace=False)
        tree = ExtraTreeClassifier(
            min_samples_split=min_split, max_features=n_tried, random_state=seed
        )
        with warnings.catch_warnings():
            # A label or two per class is no mistake here.
            warnings.filterwarnings("ignore", "The number of unique classes")
            tree.fit(X[bag], labels[bag], weights[bag], check_input=False)
        proba = tree.predict_proba(X, check_input=False)
        proba[bag] = 0
        votes[:, tree.classes_] += proba
    return normalize_rows(votes)


def _gaussian_kernel(A: np.ndarray, B: np.ndarray, sharpness: float) -> np.ndarray:
    distances = euclidean_distances(A, B, squared=True)
    distances *= sharpness / (distances.mean() + 1e-12)
    return np.exp(-distances.clip(max=30))  # the cap avoids slow denormal numbers


def _nystroem(kernel: np.ndarray, landmarks: np.ndarray) -> np.ndarray:
    """Return features whose inner products match a (n_rows, n_landmarks) kernel."""
    values, vectors = np.linalg.eigh(kernel[landmarks])
    kept = values > 1e-5 * values[-1]  # the others are lost in float32's rounding
    return kernel @ (vectors[:, kept] / np.sqrt(values[kept]))


def _ridge(X: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Return a ridge regression's predictions, leave-one-out on the labelled rows.

    The penalty is averaged over by its marginal likelihood, which with few labels is
    steadier than choosing one by its error.
    """
    labeled = known.any(axis=1)
    weights = known[labeled].sum(axis=1, keepdims=True)
    total, shares = weights.sum(), known.sum(axis=0) / known.sum()
    Y = known[labeled] / weights - shares
    roots = np.sqrt(weights).astype(X.dtype)
    X = X - (roots**2).T @ X[labeled] / float(total)
    design = roots * X[labeled]
    variances, directions = np.linalg.eigh(design.T @ design)
    variances, design = variances.clip(min=0).astype(np.float64), design @ directions
    moments = design.T @ (roots * Y).astype(X.dtype)

    penalties = _PENALTIES * (variances.sum() / total + 1e-12)
    inverses = 1 / (variances + penalties)  # of shape (n_penalties, n_features)
    errors = (weights * Y**2).sum() - inverses @ (moments**2).sum(axis=1)
    complexities = np.log1p(variances / penalties).sum(axis=1)
    evidence = -(len(Y) * np.log(errors.clip(min=1e-12)) + complexities) / 2
    inverse = (softmax(evidence) @ inverses).astype(X.dtype)[:, None]

    votes = (X @ (directions @ (inverse * moments))).astype(np.float64)
    leverage = (design**2 @ inverse + weights / total).clip(max=1 - 1e-6)
    votes[labeled] = (votes[labeled] - leverage * Y) / (1 - leverage)
    return (votes + shares).clip(0, 1)
