"""A whole fitted classifier as one network."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from sklearn.utils.validation import check_is_fitted

from .._table import Table
from .._threat import Adversary
from .columns import Columns
from .dispatch import numeric_columns, refuse, steps_of, translate
from .heads import lower_head, matches
from .network import Network

# Loose enough for an estimator that computes in float32.
TOLERANCE = 5e-3


def to_torch(estimator: Any) -> torch.nn.Module:
    """Translate a fitted classifier, Pipeline or search into a torch module.

    Parameters
    ----------
    estimator : fitted classifier
        It may hold the encoder or not. A step that has no translation raises a
        ValueError that names it.

    Returns
    -------
    module : torch.nn.Module
        Maps float32 or float64 rows of shape (n, n_features) to logits of shape
        (n, n_classes). Their softmax is `predict_proba` for logistic and MLP heads;
        for other linear heads they are the `decision_function` scores. With two
        classes the first logit is 0. A decision threshold is not part of it.

    Examples
    --------
    >>> from sklearn.linear_model import LogisticRegression
    >>> model = LogisticRegression().fit([[0.0], [1.0]], [0, 1])
    >>> to_torch(model)(torch.zeros(5, 1)).shape
    torch.Size([5, 2])
    """
    check_is_fitted(estimator)
    steps = steps_of(estimator)
    widths = [step.n_features_in_ for step in steps if hasattr(step, "n_features_in_")]
    if not widths:
        refuse(steps[0], "it does not say how many columns it takes")
    return _lower(estimator, numeric_columns(widths[0])).eval()


def lower_classifier(estimator: Any, adversary: Adversary) -> Network:
    """Translate a classifier for one table and attacker, and check the result."""
    network = _lower(estimator, Columns.raw(adversary))
    check_network(
        network,
        adversary,
        estimator,
        lambda X, ours: matches(estimator, X, ours, TOLERANCE),
    )
    return network


def check_network(
    network: Network,
    adversary: Adversary,
    estimator: Any,
    is_right: Callable[[Any, np.ndarray], bool],
) -> None:
    """Compare a network with its estimator on real rows, perturbed at random."""
    rows = adversary.table.sample(128)
    coordinates = adversary.coordinates(rows)
    region = adversary.region(coordinates, np.ones(len(rows), dtype=bool))
    delta = region.snap(region.sample(torch.Generator().manual_seed(0)))
    moved = adversary.apply(rows, delta.numpy())
    # A narrow float rounds a move off, so read back what the estimator will see.
    slides = np.flatnonzero(adversary.budget)
    moves = Table(moved).rows()[:, slides] - coordinates[:, slides]
    delta.numpy()[:, slides] = np.nan_to_num(moves) / adversary.budget[slides]
    if not is_right(moved, network.around(coordinates, adversary.unit)(delta).numpy()):
        names = ", ".join(type(step).__name__ for step in steps_of(estimator))
        refuse(
            estimator,
            f"the translation of its steps ({names}) gives other output. If X holds "
            "numbers as strings, dates or narrow floats, first convert them to float64",
        )


def _lower(estimator: Any, columns: Columns) -> Network:
    *transformers, head = steps_of(estimator)
    for step in transformers:
        columns = translate(step, columns)
    return lower_head(head, columns).compile()
