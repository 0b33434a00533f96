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
from .heads import (
    Link,
    classifier_logits,
    decision_scores,
    link_of,
    lower_classifier,
    matches,
    probabilities,
    ranks_by_probability,
)
from .layers import MIN_NORM, Network
from .maps import PiecewiseLinear
from .numeric import SCALERS

__all__ = [
    "MIN_NORM",
    "SCALERS",
    "Columns",
    "Link",
    "Network",
    "PiecewiseLinear",
    "agree",
    "call_quietly",
    "classifier_logits",
    "decision_scores",
    "link_of",
    "lower",
    "lower_classifier",
    "matches",
    "numeric_columns",
    "overridden",
    "probabilities",
    "ranks_by_probability",
    "refuse",
    "steps_of",
    "translate",
    "unwrap",
]
