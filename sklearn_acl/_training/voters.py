"""Quick models whose vote on a labelled row never uses that row's own label.

Each takes every row's features, `labels` with -1 for none, and the rows' weights, and
returns class probabilities of shape (n_rows, n_classes).
"""

import numpy as np
from sklearn.metrics.pairwise import euclidean_distances
from sklearn.tree import ExtraTreeClassifier

_PENALTIES = np.logspace(-2, 2.5, 10)  # in units of a row's mean squared norm
_N_LANDMARKS = 256
_N_TREES = 50
_MAX_TREE_ROWS = 2_000


def one_hot(labels: np.ndarray) -> np.ndarray:
    return (labels[:, None] == np.arange(labels.max() + 1)).astype(np.float64)


def ridge(X: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Regress the classes on X, at the penalty of the least leave-one-out error."""
    labeled = labels >= 0
    Y, w = one_hot(labels)[labeled], weights[labeled, None]
    shares = (w * Y).sum(axis=0) / w.sum()
    X, Y = X - (w * X[labeled]).sum(axis=0) / w.sum(), Y - shares
    variances, directions = np.linalg.eigh(X[labeled].T @ (w * X[labeled]))
    X = X @ directions
    squares, moments = X[labeled] ** 2, X[labeled].T @ (w * Y)
    candidates = []
    for penalty in _PENALTIES * (variances.sum() / w.sum() + 1e-9):
        shrink = 1 / (variances[:, None].clip(min=0) + penalty)
        leverage = w * (squares @ shrink + 1 / w.sum())
        votes = X @ (shrink * moments)
        votes[labeled] = (votes[labeled] - leverage * Y) / (1 - leverage).clip(min=1e-9)
        candidates.append(((w * (votes[labeled] - Y) ** 2).sum(), votes))
    return (min(candidates, key=lambda pair: pair[0])[1] + shares).clip(0, 1)


def kernel_features(X: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return features whose inner products approach a Gaussian kernel (Nyström)."""
    landmarks = rng.permutation(len(X))[:_N_LANDMARKS]
    distances = euclidean_distances(X, X[landmarks], squared=True)
    kernel = np.exp(-2 * distances / (distances.mean() + 1e-12))
    values, vectors = np.linalg.eigh(kernel[landmarks])
    kept = values > 1e-4
    return kernel @ (vectors[:, kept] / np.sqrt(values[kept]))


def forest(
    X: np.ndarray, labels: np.ndarray, weights: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Average extremely randomised trees, each over the rows that it did not see."""
    X = np.ascontiguousarray(X, dtype=np.float32)
    labeled = np.flatnonzero(labels >= 0)
    size = min(int(0.6 * len(labeled)), _MAX_TREE_ROWS)
    shares = np.bincount(labels[labeled], weights[labeled])
    votes = np.tile(0.5 * shares / shares.sum(), (len(X), 1))
    for seed in rng.integers(2**31, size=_N_TREES):
        bag = rng.choice(labeled, size, replace=False)
        tree = ExtraTreeClassifier(
            min_samples_leaf=2, max_features=0.3, random_state=seed
        ).fit(X[bag], labels[bag], weights[bag], check_input=False)
        proba = tree.predict_proba(X, check_input=False)
        proba[bag] = 0
        votes[:, tree.classes_] += proba
    return votes / votes.sum(axis=1, keepdims=True)
