"""The affine map that makes an ordinary LogisticRegression keep the trained rule.

Fitted on clean rows, a head moves the boundaries towards fragile directions. But its
ℓ2 penalty can be made to hold it in place. Let z be the trained logits and the head's
input be A z. With C = 1, its weights satisfy W = Σ (y - p)(A z)ᵀ, so its logits are
G Aᵀ A z, where G = Σ (y - p) zᵀ. Choosing Aᵀ A = G⁻¹ makes that z itself.

That needs G to be symmetric, which it nearly is, and positive definite, which holds
when the logits are a little timid on clean rows.
"""

import numpy as np
from scipy.linalg import helmert
from scipy.special import softmax

from .embedding import Layer

_SHRINKAGES = (1.0, 0.8, 0.65)
_MIN_EIGENVALUE = 0.2  # as a share of the mean
_SPARE_SCALE = 0.05


def class_readout(
    embedded: np.ndarray,
    labels: np.ndarray,
    class_weights: np.ndarray,
    rule: Layer,
    n_components: int | None,
) -> Layer:
    """Return the readout for a head that will be fitted on these rows.

    It has one output fewer than there are classes, unless `n_components` is given.
    """
    keys, offsets = rule
    centre = embedded.mean(axis=0)
    centred = embedded - centre
    contrasts = helmert(len(keys))  # adding a constant to every logit changes nothing
    rank = min(len(contrasts), embedded.shape[1])
    for shrinkage in _SHRINKAGES:
        errors = np.eye(len(keys))[labels] - softmax(
            shrinkage * (embedded @ keys.T + offsets), axis=1
        )
        errors *= class_weights[labels, None]
        to_logits = shrinkage * contrasts @ keys
        pull = contrasts @ errors.T @ centred @ to_logits.T
        strengths, directions = _leading(pull, rank)
        floor = _MIN_EIGENVALUE * np.abs(strengths).mean() + 1e-12
        if strengths.min() >= floor:
            break
    weight = (directions / np.sqrt(strengths.clip(min=floor))).T @ to_logits
    if len(keys) == 2:  # one weight vector serves both classes, at twice the penalty
        weight *= np.sqrt(2)
    if n_components is not None and n_components > rank:
        weight = np.vstack([weight, _spare(centred, weight, n_components - rank)])
    return weight, -weight @ centre


def _leading(matrix: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the largest eigenpairs of a matrix's symmetric part."""
    values, vectors = np.linalg.eigh((matrix + matrix.T) / 2)
    order = np.argsort(-np.abs(values))[:count]
    return values[order], vectors[:, order]


def _spare(centred: np.ndarray, weight: np.ndarray, count: int) -> np.ndarray:
    """Return the main directions that the rule ignores, too faint to sway a head."""
    ignored = np.eye(centred.shape[1]) - np.linalg.pinv(weight) @ weight
    covariance = centred.T @ centred / (len(centred) - 1)
    variances, directions = _leading(ignored @ covariance @ ignored, count)
    faintest = (centred @ weight.T).std(axis=0).min()
    return (
        directions.T @ ignored * _SPARE_SCALE * faintest / np.sqrt(variances[0] + 1e-12)
    )
