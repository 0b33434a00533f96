"""How a fitted classifier holds up under attack."""

from .attacked import adversarial_auc, adversarial_examples
from .certificate import certify
from .gap import generalization_gap, measure_gap
from .report import robustness_report
from .setup import labeled_rows, make_model
from .sweep import METRICS, check_epsilons, sweep
from .under_attack import score_attacked

__all__ = [
    "METRICS",
    "adversarial_auc",
    "adversarial_examples",
    "certify",
    "check_epsilons",
    "generalization_gap",
    "labeled_rows",
    "make_model",
    "measure_gap",
    "robustness_report",
    "score_attacked",
    "sweep",
]
