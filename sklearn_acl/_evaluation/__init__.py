"""How a fitted classifier holds up under attack."""

from .attacked import adversarial_examples
from .certificate import certify
from .evasion import evasion_cost
from .gap import generalization_gap, measure_gap
from .report import robustness_report
from .responses import Responses
from .setup import make_model, make_task, scored_rows
from .under_attack import recall_at_fpr, score_attacked

__all__ = [
    "Responses",
    "adversarial_examples",
    "certify",
    "evasion_cost",
    "generalization_gap",
    "make_model",
    "make_task",
    "measure_gap",
    "recall_at_fpr",
    "robustness_report",
    "score_attacked",
    "scored_rows",
]
