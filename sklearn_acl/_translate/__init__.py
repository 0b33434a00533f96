"""Fitted scikit-learn steps, translated into plain numpy layers."""

from . import categorical, jumps, monotone  # noqa: F401  (they register steps)
from .columns import Columns
from .dispatch import (
    agree,
    call_quietly,
    numeric_columns,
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
    naive_bayes_weights,
    probabilities,
    ranks_by_probability,
)
from .layers import MIN_NORM, Network
from .lowering import lower, lower_front
from .maps import PiecewiseLinear
from .markers import missing_markers
from .numeric import SCALERS
from .structure import branches_of
from .text import check_not_raw_text
from .trust import why_untrusted, why_wrappers_untrusted

__all__ = [
    "MIN_NORM",
    "SCALERS",
    "Columns",
    "Link",
    "Network",
    "PiecewiseLinear",
    "agree",
    "branches_of",
    "call_quietly",
    "check_not_raw_text",
    "classifier_logits",
    "decision_scores",
    "link_of",
    "lower",
    "lower_classifier",
    "lower_front",
    "matches",
    "missing_markers",
    "naive_bayes_weights",
    "numeric_columns",
    "probabilities",
    "ranks_by_probability",
    "refuse",
    "steps_of",
    "translate",
    "unwrap",
    "why_untrusted",
    "why_wrappers_untrusted",
]
