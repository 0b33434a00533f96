"""Class probabilities for every row, from a committee of quick models.

No single model suits every table. A linear one is best where labels are noisy; kernels
and trees, where columns interact; neighbour graphs, where classes form clusters, as in
images. So their log probabilities are added up, with weights fitted to how well each
predicts labels that it has not seen (stacking). Few labels move those weights little
from their defaults, and many labels decide them.

One thing is not out of fold: the columns are selected and scaled with all the labels.
On wide tables of few rows, that leans a row's probabilities towards its own label.
"""

import numpy as np
from scipy import sparse
from scipy.optimize import minimize, minimize_scalar
from scipy.special import log_softmax, softmax
from scipy.stats import entropy

from .graph import diffuse, neighbor_graph, normalize_rows, spread_labels
from .teacher_features import (
    Features,
    Matrix,
    principal_components,
    whiten_within_classes,
)
from .voters import (
    choose_landmarks,
    forest,
    kernel_ridge,
    linear_ridge,
    stretch_by_slopes,
)

_STACKING_PENALTY = 5.0  # holds the voters' weights near their defaults
_MIN_LABELS, _MIN_LABELS_PER_COLUMN = 200, 6  # to look for interactions
_N_REVISIONS = 2


def class_probabilities(
    X: Matrix,
    labels: np.ndarray,
    seed: int,
    sample_weight: np.ndarray | None = None,
    learns_from_unlabeled: bool = True,
) -> np.ndarray:
    """Estimate each row's class probabilities from the other rows' labels.

    Parameters
    ----------
    X : array or sparse matrix of shape (n_rows, n_features)
        With its columns in comparable units.
    labels : array of shape (n_rows,)
        Two or more class codes from 0, none skipped, and -1 for no label.
    seed : int
    sample_weight : array of shape (n_rows,), default=None
        Positive. Only the ratios matter.
    learns_from_unlabeled : bool, default=True
        Whether models of the unlabelled rows vote too, if those are the majority.

    Returns
    -------
    probabilities : array of shape (n_rows, n_classes)
    """
    rng, labeled = np.random.default_rng(seed), labels >= 0
    weights = np.ones(len(labels)) if sample_weight is None else sample_weight
    known = one_hot(labels) * (weights / weights[labeled].mean())[:, None]
    features = Features.of(X, known, seed)
    landmarks = choose_landmarks(known, rng)
    # Each voter's default weight, and its probabilities.
    voters = [
        (0.45, linear_ridge(features.additive, known, landmarks)),
        (0.30, kernel_ridge(features.relevant, known, landmarks)),
        (0.10, kernel_ridge(features.whitened, known, landmarks)),
        (0.35, forest(features.blend, known, rng)),
    ]
    # With fewer labels, in all or per column, interactions would show by chance.
    if labeled.sum() >= max(_MIN_LABELS, _MIN_LABELS_PER_COLUMN * X.shape[1]):
        interacting = stretch_by_slopes(features.blend, known, rng)
        voters.append((0.05, kernel_ridge(interacting, known, landmarks)))
    proba = _stack(voters, known)
    if labeled.mean() > 0.5 or not learns_from_unlabeled:
        return proba

    shares = _class_shares(proba, known, weights)
    components = principal_components(features.blend, seed)
    guesses = _sharpen(proba, known, shares, weights)
    graphs = [
        neighbor_graph(whiten_within_classes(components, guesses), rng),
        neighbor_graph(principal_components(features.relevant, seed), rng),
    ]
    voters += [
        (0.3, _match(spread_labels(graph, known), shares, weights)) for graph in graphs
    ]
    proba = _match(_stack(voters, known), shares, weights)
    revised = _revise(proba, components, graphs[0], known, shares, weights)
    return np.where(labeled[:, None], proba, revised)


def one_hot(labels: np.ndarray) -> np.ndarray:
    """Return an array of shape (n_rows, n_classes), of zeros where the label is -1."""
    return (labels[:, None] == np.arange(labels.max() + 1)).astype(np.float64)


def _stack(voters: list[tuple[float, np.ndarray]], known: np.ndarray) -> np.ndarray:
    """Fit a weight for each voter and an offset for each class, and pool the votes."""
    n_voters, shares = len(voters), known.sum(axis=0) / known.sum()
    votes = np.array([_log_ratio(proba, shares, floor=0.15) for _, proba in voters])
    labeled = known.any(axis=1)
    record, known = votes[:, labeled], known[labeled]
    defaults = np.r_[[weight for weight, _ in voters], np.log(shares)]
    # Parameters in units of their rough standard errors make L-BFGS quick.
    information = np.r_[np.full(n_voters, known.sum()), known.sum(axis=0)]
    units = (information + _STACKING_PENALTY) ** -0.5

    def logits(steps: np.ndarray, votes: np.ndarray) -> np.ndarray:
        weights, offsets = np.split(defaults + units * steps, [n_voters])
        return np.tensordot(weights, votes, 1) + offsets

    def loss(steps: np.ndarray) -> tuple[float, np.ndarray]:
        log_proba = log_softmax(logits(steps, record), axis=1)
        errors = known.sum(axis=1, keepdims=True) * np.exp(log_proba) - known
        gradient = np.r_[np.tensordot(record, errors, 2), errors.sum(axis=0)]
        pull = _STACKING_PENALTY * units * steps
        value = pull @ (units * steps) / 2 - np.vdot(known, log_proba)
        return value, units * (gradient + pull)

    # Leaving a row out tilts a useless model against that row's label. A negative
    # weight would read the label from that tilt.
    lowest = np.r_[-defaults[:n_voters], np.full(len(shares), -np.inf)] / units
    fit = minimize(
        loss,
        np.zeros_like(defaults),
        jac=True,
        bounds=[(low, None) for low in lowest],
        options={"maxiter": 25, "ftol": 1e-4},
    )
    return softmax(logits(fit.x, votes), axis=1)


def _class_shares(
    proba: np.ndarray, known: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Trust the labels' shares, unless the votes differ by more than sampling would.

    People often label as many rows of a rare class as of a common one.
    """
    shares = known.sum(axis=0) / known.sum()
    excess = np.average(proba, axis=0, weights=weights) - shares
    chi_square = known.sum() * (excess**2 / shares).sum() / (len(shares) - 1)
    return shares + excess * (1 - 1 / max(chi_square, 1))


def _revise(
    proba: np.ndarray,
    X: np.ndarray,
    graph: sparse.csr_array,
    known: np.ndarray,
    shares: np.ndarray,
    weights: np.ndarray,
) -> np.ndarray:
    """Add the votes of models that are fitted to the sharpened guesses of all rows."""
    revised = proba
    for _ in range(_N_REVISIONS):
        guesses = _sharpen(revised, known, shares, weights)
        nearby = normalize_rows(diffuse(graph, guesses, reach=0.8, steps=5))
        votes = (
            _log_ratio(proba, shares, floor=0.01)
            + 0.5 * _log_ratio(nearby, shares, floor=0.1)
            + _gaussian_votes(X, guesses)
        )
        revised = _match(softmax(votes, axis=1), shares, weights)
    # These voters repeat the guesses, so they may reorder rows but add no certainty.
    evidence = np.log(revised / shares)
    certainty = weights @ entropy(proba, axis=1)

    def tempered(power: float) -> np.ndarray:
        return _match(softmax(power * evidence, axis=1) * shares, shares, weights)

    def miss(power: float) -> float:
        return abs(weights @ entropy(tempered(power), axis=1) - certainty)

    return tempered(minimize_scalar(miss, bounds=(0, 1), options={"xatol": 0.01}).x)


def _sharpen(
    proba: np.ndarray, known: np.ndarray, shares: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Give each row's weight to its label, or else mostly to its likeliest class."""
    labeled = known.any(axis=1)
    guesses = _match(normalize_rows(proba**3), shares, weights)
    guesses[labeled] = normalize_rows(known[labeled])
    return guesses * (weights / weights.mean())[:, None]


def _gaussian_votes(X: np.ndarray, guesses: np.ndarray) -> np.ndarray:
    """Average the log probabilities of quadratic and linear discriminant analysis."""
    totals = guesses.sum(axis=0)
    means = guesses.T @ X / totals[:, None]
    own = [np.atleast_2d(np.cov(X.T, aweights=w, bias=True)) for w in guesses.T]
    pooled = [np.average(own, axis=0, weights=totals)] * len(own)
    ridge = (0.05 * X.var(axis=0).mean() + 1e-9) * np.eye(X.shape[1])
    votes = np.zeros_like(guesses)
    for covariances in (own, pooled):
        densities = [
            _log_density(X - mean, covariance + ridge)
            for mean, covariance in zip(means, covariances, strict=True)
        ]
        posterior = softmax(np.transpose(densities) + np.log(totals), axis=1)
        votes += 0.5 * np.log(posterior + 0.3)  # Gaussians are overconfident: cap them
    return votes


def _log_density(centered: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    distances = (centered @ np.linalg.inv(covariance) * centered).sum(axis=1)
    return -0.5 * (distances + np.linalg.slogdet(covariance)[1])


def _match(proba: np.ndarray, shares: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Rescale the classes until each gets its share of the rows (Sinkhorn)."""
    for _ in range(10):
        proba = normalize_rows(proba * (shares * weights.sum() / (weights @ proba)))
    return proba


def _log_ratio(proba: np.ndarray, shares: np.ndarray, floor: float) -> np.ndarray:
    """Return a vote's evidence for each class. The floor limits its influence."""
    return np.log(proba / shares + floor)
