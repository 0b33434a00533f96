"""Guess the classes of the unlabelled rows from a few labelled ones.

No single model labels every kind of table well from fifty rows. Neighbour graphs
excel where classes form clusters, as in images; trees, where a few heavy-tailed
columns decide; a linear model, where columns are strongly correlated. So their votes
are multiplied, which lets a confident voter outweigh the undecided ones. The
consensus is then revised by models that are fitted to it on every row.
"""

import warnings
from typing import Any

import numpy as np
from scipy import sparse
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax
from scipy.stats import rankdata
from sklearn.decomposition import PCA, TruncatedSVD
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression

from .graph import diffuse, neighbor_graph, to_shares
from .voters import forest, kernel_features, one_hot, ridge

_MAX_COMPONENTS = 40
_MAX_DENSE_CELLS = 2**24
_N_REVISIONS = 2
_TEMPERATURE = 2.5  # the voters overlap, so their plain product is overconfident


def class_probabilities(
    X: Any, labels: np.ndarray, seed: int, sample_weight: np.ndarray | None = None
) -> np.ndarray:
    """Return out-of-fold class probabilities, of shape (n_rows, n_classes)."""
    weights = np.ones(len(labels)) if sample_weight is None else sample_weight
    weights, rng = weights / weights.mean(), np.random.default_rng(seed)
    X = _densify(X, seed)
    if X.shape[1] > 200:
        X = PCA(min(50, len(X)), random_state=seed).fit_transform(X)
    two_valued = ((X.min(axis=0) == X) | (X.max(axis=0) == X)).all(axis=0)
    ranks = rankdata(X, axis=0) * 12**0.5 / len(X)
    ranks[:, two_valued] = 1.5 * (X.max(axis=0) == X)[:, two_valued]
    additive = np.hstack([ranks, X[:, ~two_valued].clip(-4, 4)])
    voters = [
        ridge(additive, labels, weights),
        ridge(kernel_features(ranks, rng), labels, weights),
        forest(ranks, labels, weights, rng),
    ]
    votes, known = _log(np.hstack(voters), 0.12), one_hot(labels)
    votes = np.array(np.split(votes, 3, axis=1))

    def loss(theta: np.ndarray) -> tuple[float, np.ndarray]:
        log_p = log_softmax(np.tensordot(theta[:3], votes, 1) + theta[3:], axis=1)
        errors = weights[:, None] * (np.exp(log_p) - known)
        gradient = np.r_[np.tensordot(votes, errors, 2), errors.sum(axis=0)]
        value = -weights @ (log_p * known).sum(axis=1)
        return value + (theta - start) @ (theta - start) / 2, gradient + theta - start

    start = np.r_[np.full(3, 1 / 3), np.zeros(known.shape[1])]
    bounds = [(0, None)] * 3 + [(None, None)] * known.shape[1]
    theta = minimize(loss, start, jac=True, bounds=bounds, options={"maxiter": 20}).x
    return softmax(np.tensordot(theta[:3], votes, 1) + theta[3:], axis=1)


def spread_labels(X: Any, labels: np.ndarray, seed: int) -> np.ndarray:
    """Return class probabilities for every row, of shape (n_rows, n_classes).

    `X` is dense or sparse, with its columns in comparable units. `labels` holds each
    class code from 0 upwards at least once, and -1 for no label. Labelled rows keep
    their label, with probability one.
    """
    labeled = labels >= 0
    known = (labels[:, None] == np.arange(labels.max() + 1)).astype(np.float64)
    X = _densify(X, seed)
    # Ranks tame heavy tails, which would otherwise decide who is whose neighbour.
    values, ranks = _compress(X, seed), _compress(rankdata(X, axis=0), seed)
    value_graph, rank_graph = neighbor_graph(values, seed), neighbor_graph(ranks, seed)
    trees = _predict(ExtraTreesClassifier(random_state=seed), X, labels)
    # Not the labels' own shares: people often label as many rows of a rare class.
    priors = trees.mean(axis=0)
    votes = (
        _log(_match(diffuse(value_graph, known, reach=0.97, steps=50), priors))
        + _log(_match(diffuse(rank_graph, known, reach=0.97, steps=50), priors))
        + _log(trees)
        + 0.3 * _log(_predict(LogisticRegression(C=3), values, labels))
    )
    guesses = consensus = _match(softmax(votes / _TEMPERATURE, axis=1), priors)

    for _ in range(_N_REVISIONS):
        sharp = np.where(labeled[:, None], known, to_shares(guesses**5))
        votes = (
            1.25 * _log(consensus)
            + _log(diffuse(rank_graph, sharp, reach=0.8, steps=5), doubt=0.1)
            + _gaussian_votes(ranks, sharp)
        )
        guesses = softmax(votes / _TEMPERATURE, axis=1)
    return np.where(labeled[:, None], known, _match(guesses, priors))


def _densify(X: Any, seed: int) -> np.ndarray:
    """Make sparse rows dense, through their leading directions if they are large."""
    if not sparse.issparse(X):
        return np.asarray(X)
    if X.shape[0] * X.shape[1] <= _MAX_DENSE_CELLS or X.shape[1] <= 100:
        return X.toarray()
    return TruncatedSVD(100, random_state=seed).fit_transform(X)


def _compress(X: np.ndarray, seed: int) -> np.ndarray:
    """Centre, scale the widest column to unit variance, and keep few dimensions."""
    X = X - X.mean(axis=0, dtype=np.float64)
    spread = X.std(axis=0).max()
    if spread == 0:
        return X[:, :1]
    X /= spread
    if X.shape[1] <= _MAX_COMPONENTS:
        return X
    return PCA(min(_MAX_COMPONENTS, len(X)), random_state=seed).fit_transform(X)


def _predict(model: Any, X: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Fit a classifier on the labelled rows, and return its probabilities for all."""
    with warnings.catch_warnings():
        # A rough vote will do, and a label or two per class is no mistake here.
        warnings.simplefilter("ignore", ConvergenceWarning)
        warnings.filterwarnings("ignore", "The number of unique classes")
        model.fit(X[labels >= 0], labels[labels >= 0])
    return model.predict_proba(X)


def _gaussian_votes(X: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Average the votes of quadratic and linear discriminant analysis."""
    shares = weights.mean(axis=0)
    means = [np.average(X, axis=0, weights=column) for column in weights.T]
    own = [np.atleast_2d(np.cov(X.T, aweights=w, bias=True)) for w in weights.T]
    pooled = [np.average(own, axis=0, weights=shares)] * len(own)
    ridge = (0.05 * X.var(axis=0).mean() + 1e-9) * np.eye(X.shape[1])
    votes = np.zeros_like(weights)
    for covariances in (own, pooled):
        densities = [
            _log_density(X - mean, covariance + ridge)
            for mean, covariance in zip(means, covariances, strict=True)
        ]
        posterior = softmax(np.transpose(densities) + np.log(shares), axis=1)
        votes += 0.5 * np.log(posterior + 0.3)  # Gaussians are far too sure: cap them
    return votes


def _log_density(centered: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    distances = (centered @ np.linalg.inv(covariance) * centered).sum(axis=1)
    return -0.5 * (distances + np.linalg.slogdet(covariance)[1])


def _match(proba: np.ndarray, priors: np.ndarray) -> np.ndarray:
    """Rescale the classes until each gets its share of the rows (Sinkhorn)."""
    for _ in range(10):
        proba = to_shares(proba * priors / proba.mean(axis=0))
    return proba


def _log(proba: np.ndarray, doubt: float = 0.01) -> np.ndarray:
    """Turn probabilities into votes, of which none is a veto."""
    return np.log(proba + doubt / proba.shape[1])
