"""Adversarial rows."""

from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from .._attacks import Attack, check_attack
from .._threat import ThreatModel
from .._typing import TableLike
from .setup import make_model


def adversarial_examples(
    estimator: BaseEstimator,
    X: TableLike,
    y: ArrayLike,
    *,
    epsilon: float,
    threat: ThreatModel | None = None,
    attack: Attack | None = None,
) -> TableLike:
    """Return the legal edit of each row that most shrinks its true class's lead.

    With three classes or more, the search on a row may stop once it is misclassified.

    Parameters
    ----------
    estimator : fitted classifier, Pipeline or search
    X : array-like, sparse matrix or DataFrame of shape (n_samples, n_features)
    y : array-like of shape (n_samples,)
        The true classes. Rows without a label, or of a class that the estimator lacks,
        come back unchanged.
    epsilon : float
        The attacker's budget, in the units of `X` times the threat's `scale`.
    threat : ThreatModel, default=None
        By default, an unbounded ℓ∞ ball.
    attack : GradientAttack, TreeAttack or QueryAttack, default=None
        By default, ``TreeAttack()`` for trees, and ``GradientAttack()`` where there is
        a gradient. Any other model needs an explicit `QueryAttack`.

    Returns
    -------
    X_adversarial : the container of `X`, with its index and dtypes
        An integer column that moved becomes float, unless the threat declares it
        `integer`.

    Raises
    ------
    ValueError
        If a sparse `X` would fill in beyond scikit-learn's `working_memory`.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.linear_model import LogisticRegression
    >>> X, y = np.array([[0.0], [1.0]]), [0, 1]
    >>> adversarial_examples(LogisticRegression().fit(X, y), X, y, epsilon=0.25)
    array([[0.25],
           [0.75]])
    """
    attack = check_attack(attack)
    return make_model(estimator, X, y, epsilon, threat).adversarial_rows(attack)
