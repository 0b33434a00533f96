"""Fitted scikit-learn steps, translated into a differentiable network."""

from . import categorical, heads, numeric, structure  # noqa: F401  (they register steps)
from .columns import Columns
from .dispatch import (
    NoGradientError,
    agree,
    call_quietly,
    lower,
    steps_of,
    translate,
    unwrap,
)
from .heads import class_scores, has_softmax
from .network import MIN_NORM, Activation, Affine, LocalNetwork, Network, Normalize
from .numeric import SCALERS
from .whole import TOLERANCE, check_network, lower_classifier, to_torch

__all__ = [
    "MIN_NORM",
    "SCALERS",
    "TOLERANCE",
    "Activation",
    "Affine",
    "Columns",
    "LocalNetwork",
    "Network",
    "NoGradientError",
    "Normalize",
    "agree",
    "call_quietly",
    "check_network",
    "class_scores",
    "has_softmax",
    "lower",
    "lower_classifier",
    "steps_of",
    "to_torch",
    "translate",
    "unwrap",
]
