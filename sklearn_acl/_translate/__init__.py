"""Fitted scikit-learn steps, translated into plain numpy layers."""

from . import categorical, numeric, structure  # noqa: F401  (they register steps)
from .columns import Columns
from .dispatch import (
    agree,
    call_quietly,
    lower,
    numeric_columns,
    overridden,
    refuse,
    steps_of,
    translate,
    unwrap,
)
from .heads import decision_scores, has_softmax, lower_classifier, matches
from .layers import MIN_NORM, Network
from .maps import PiecewiseLinear
from .numeric import SCALERS

__all__ = [
    "MIN_NORM",
    "SCALERS",
    "Columns",
    "Network",
    "PiecewiseLinear",
    "agree",
    "call_quietly",
    "decision_scores",
    "has_softmax",
    "lower",
    "lower_classifier",
    "matches",
    "numeric_columns",
    "overridden",
    "refuse",
    "steps_of",
    "translate",
    "unwrap",
]
