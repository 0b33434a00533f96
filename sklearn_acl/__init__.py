"""Adversarial contrastive learning for scikit-learn."""

from . import theory
from ._attacks import GradientAttack, QueryAttack
from ._estimators import AdversarialContrastiveEncoder, LabeledOnly, TrainingRecorder
from ._evaluation import (
    adversarial_examples,
    certify,
    generalization_gap,
    robustness_report,
)
from ._exceptions import UnsupportedError
from ._export.torch_module import to_torch
from ._model_selection import (
    LabeledKFold,
    forget_training_rows,
    make_adversarial_scorer,
    make_gap_scorer,
    robust_refit,
)
from ._plotting import GapDisplay, RobustnessCurveDisplay
from ._threat import ThreatModel

__version__ = "0.1.0"

__all__ = [
    "AdversarialContrastiveEncoder",
    "GapDisplay",
    "GradientAttack",
    "LabeledKFold",
    "LabeledOnly",
    "QueryAttack",
    "RobustnessCurveDisplay",
    "ThreatModel",
    "TrainingRecorder",
    "UnsupportedError",
    "adversarial_examples",
    "certify",
    "forget_training_rows",
    "generalization_gap",
    "make_adversarial_scorer",
    "make_gap_scorer",
    "robust_refit",
    "robustness_report",
    "theory",
    "to_torch",
]
