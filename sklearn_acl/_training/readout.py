"""The affine map that makes an ordinary LogisticRegression keep the trained rule.

Fitted on clean rows, a head moves the boundaries towards fragile directions. But its
ℓ2 penalty can be made to hold it in place. Let z be the trained logits and the head's
input be A z. With C = 1, its weights satisfy W = Σ (y - p)(A z)ᵀ, so its logits are
G Aᵀ A z, where G = Σ (y - p) zᵀ. Choosing Aᵀ A = G⁻¹ makes that z itself.

That needs G to be symmetric, which it nearly is, and positive definite, which holds
when the logits are a little under-confident on clean rows.
"""

from collections.abc import Sequence

import numpy as np
from scipy.linalg import helmert
from scipy.special import softmax

from .._memory import batches
from .._translate.embedding import Layer

SHRINKAGES = (1.0, 0.8, 0.65)
_SPARE_SCALE = 0.05


def class_readout(
    embedded: np.ndarray,
    labels: np.ndarray,
    weights: np.ndarray,
    rule: Layer,
    n_components: int,
    *,
    shrinkages: Sequence[float] = SHRINKAGES,
    min_eigenvalue: float = 0.2,
) -> Layer:
    """Return the readout for a head that will be fitted on these rows.

    `embedded` has shape (n_rows, width), and `weights` are the head's for each row.
    The rule takes one output fewer than there are classes; any more are scaled down.
    The logits are scaled by each of `shrinkages` in turn, until G's least eigenvalue
    is `min_eigenvalue` times the mean.
    """
    keys, offsets = rule
    centre = embedded.mean(axis=0)
    contrasts = helmert(len(keys))  # adding a constant to every logit changes nothing
    rank = min(len(contrasts), embedded.shape[1])
    for shrinkage in shrinkages:
        shrunk_rule = shrinkage * keys, shrinkage * offsets
        gradient = _head_gradient(embedded, centre, labels, weights, shrunk_rule)
        to_logits = shrinkage * contrasts @ keys
        eigenvalues, directions = _leading(contrasts @ gradient @ to_logits.T, rank)
        floor = min_eigenvalue * np.abs(eigenvalues).mean() + 1e-12
        if eigenvalues.min() >= floor:
            break
    weight = (directions / np.sqrt(eigenvalues.clip(min=floor))).T @ to_logits
    if len(keys) == 2:  # one weight vector serves both classes, at twice the penalty
        weight *= np.sqrt(2)
    if n_components > rank:
        weight = np.vstack(
            [weight, _unused_directions(embedded, weight, n_components - rank)]
        )
    return weight, -weight @ centre


def _head_gradient(
    embedded: np.ndarray,
    centre: np.ndarray,
    labels: np.ndarray,
    weights: np.ndarray,
    rule: Layer,
) -> np.ndarray:
    """Sum (y - p) times the centred embedding over the rows."""
    keys, offsets = rule
    gradient = np.zeros_like(keys)
    for rows in batches(embedded, len(keys)):
        proba = softmax(embedded[rows] @ keys.T + offsets, axis=1)
        errors = np.eye(len(keys))[labels[rows]] - proba
        gradient += (errors * weights[rows, None]).T @ (embedded[rows] - centre)
    return gradient


def _leading(matrix: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the largest eigenpairs of a matrix's symmetric part."""
    values, vectors = np.linalg.eigh((matrix + matrix.T) / 2)
    order = np.argsort(-np.abs(values))[:count]
    return values[order], vectors[:, order]


def _unused_directions(
    embedded: np.ndarray, weight: np.ndarray, count: int
) -> np.ndarray:
    """Return the main directions that the rule ignores, too small to affect a head."""
    covariance = np.cov(embedded, rowvar=False)
    ignored = np.eye(len(covariance)) - np.linalg.pinv(weight) @ weight
    variances, directions = _leading(ignored @ covariance @ ignored, count)
    least_variance = np.diag(weight @ covariance @ weight.T).clip(min=0).min()
    scale = _SPARE_SCALE * np.sqrt(least_variance / (variances[0] + 1e-12))
    return scale * directions.T @ ignored
