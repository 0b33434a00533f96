"""A whole fitted classifier as one torch module."""

import warnings
from typing import NoReturn

import numpy as np
import torch
from sklearn.base import BaseEstimator
from torch import Tensor, nn

from .._exceptions import UnsupportedError
from .._models.classifier import read_classifier
from .._models.rule import DecisionRule
from .._search.local_network import is_preprocessing
from .._search.network import Monotone, Network, PiecewiseLinear
from .._translate import (
    classifier_logits,
    link_of,
    numeric_columns,
    probabilities,
    refuse,
    steps_of,
)
from .._translate.embedding import PLATEAU_SLOPE
from .._translate.layers import NO_BOUND

_KNOWN_PACKAGES = ("sklearn", "sklearn_acl", "imblearn", "skorch")


def to_torch(estimator: BaseEstimator) -> nn.Module:
    """Translate a fitted classifier, Pipeline or search into a torch module.

    Its values are exact, and so is its gradient, except where a step is flat in a
    column: on a plateau of the encoder's maps, a bin or a clipped range. There the
    gradient is a slope to what lies beyond, so that an attack does not stall.

    Parameters
    ----------
    estimator : fitted classifier
        It may hold the encoder or not. A step that can only be called, such as a
        function of your own, has no true gradient and raises a ValueError. So does a
        `predict` of your own.

    Returns
    -------
    module : torch.nn.Module
        Maps float32 or float64 rows of shape (n, n_features) to logits of shape
        (n, n_classes), whose argmax is `predict`. Their softmax is `predict_proba` for
        logistic and MLP heads; for other linear heads they are the `decision_function`
        scores. With two classes the first logit is 0 or, under a decision threshold,
        the second logit at which the prediction changes. The softmax then differs from
        `predict_proba`, which is the sigmoid of the second logit.

    Examples
    --------
    >>> from sklearn.linear_model import LogisticRegression
    >>> model = LogisticRegression().fit([[0.0], [1.0]], [0, 1])
    >>> to_torch(model)(torch.zeros(5, 1)).shape
    torch.Size([5, 2])
    """
    estimator = read_classifier(estimator)
    steps = steps_of(estimator)
    widths = [step.n_features_in_ for step in steps if hasattr(step, "n_features_in_")]
    if not widths:
        refuse(steps[0], "it does not say how many columns it takes")
    logits = classifier_logits(estimator, numeric_columns(widths[0]))
    network = logits.rescale(
        1, _first_logit(estimator) * np.eye(len(logits))[0]
    ).compile()
    if doubts := [why for why in network.unproven if not why.endswith(NO_BOUND)]:
        warnings.warn(
            f"The module may differ from the estimator: {'; '.join(doubts)}. "
            "Compare the two on your own rows.",
            stacklevel=2,
        )
    module = Network(network)
    for layer in module.modules():
        if is_preprocessing(layer) and not any(True for _ in layer.children()):
            layer.register_forward_hook(_cross_plateaus)
    return module.eval()


def _first_logit(estimator: BaseEstimator) -> float:
    """Return the logit of the first class under which the argmax is `predict`."""
    for step in steps_of(estimator, wrappers=True):
        origin = getattr(getattr(step, "predict", None), "__module__", "sklearn")
        if origin.partition(".")[0] not in _KNOWN_PACKAGES:
            _refuse_rule(step, "it has a predict of its own")
    rule, link = DecisionRule(estimator), link_of(estimator)
    if not rule.has_threshold:
        return 0.0
    if rule.on_probability and link is None:
        _refuse_rule(estimator, "its threshold is on a probability of no known formula")
    cutoff = rule.cutoff(
        link and (lambda z: probabilities(np.c_[0 * z, z], link)[:, 1])
    )
    if np.isinf(cutoff):
        _refuse_rule(estimator, "its threshold gives every row the same class")
    return np.nextafter(cutoff, -np.inf)  # a tie goes to the first class


def _refuse_rule(step: BaseEstimator, reason: str) -> NoReturn:
    raise UnsupportedError(
        f"The argmax of logits cannot stand for {type(step).__name__}: {reason}.",
        "Export the classifier without that rule, and apply the rule to its logits.",
    )


def _cross_plateaus(layer: Monotone, inputs: tuple[Tensor], output: Tensor) -> Tensor:
    """Keep a map's output, and give it a gradient in the cells that have none."""
    (x,) = inputs
    if not output.requires_grad:
        return output
    (true,) = torch.autograd.grad(output.sum(), x, retain_graph=True)
    slope, is_flat = torch.ones_like(x), true == 0
    if isinstance(layer, PiecewiseLinear) and layer.slope[0, 0] == 1:  # the output's
        is_flat = true < 1e3 * PLATEAU_SLOPE
    elif isinstance(layer, PiecewiseLinear):
        slope[:, : layer.width] = _secants(layer, x.detach()[:, : layer.width])
    return output + is_flat * slope * (x - x.detach()).nan_to_num()


def _secants(layer: PiecewiseLinear, x: Tensor) -> Tensor:
    """Return the slope between the nearest knots of a lower and of a higher value."""
    knots, values = layer.x[:, 1:].to(x), layer.y[:, 1:].to(x).contiguous()
    level = layer.function(x).T.contiguous()
    below = (torch.searchsorted(values, level) - 1).clamp_min(0)
    above = torch.searchsorted(values, level, right=True).clamp_max(knots.shape[1] - 1)
    rise = values.gather(1, above) - values.gather(1, below)
    run = knots.gather(1, above).maximum(x.T) - knots.gather(1, below).minimum(x.T)
    return (rise / run.where(run > 0, 1)).T
