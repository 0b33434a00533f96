"""A whole fitted classifier as one torch module."""

import warnings

import torch
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from .._search.network import Network
from .._translate import lower_classifier, numeric_columns, refuse, steps_of


def to_torch(estimator: BaseEstimator) -> torch.nn.Module:
    """Translate a fitted classifier, Pipeline or search into a torch module.

    Parameters
    ----------
    estimator : fitted classifier
        It may hold the encoder or not. A step that can only be called, such as a
        function of your own, has no true gradient and raises a ValueError.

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
    network = lower_classifier(estimator, numeric_columns(widths[0]))
    if network.unproven:
        warnings.warn(
            f"The module may differ from the estimator: {'; '.join(network.unproven)}. "
            "Compare the two on your own rows.",
            stacklevel=2,
        )
    return Network(network).eval()
