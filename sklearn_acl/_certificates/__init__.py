"""Proofs of what a classifier may do anywhere in an attacker's reach."""

from .decision import Decision, read_decision
from .exact import survives_worst_cases
from .logits import check_boundable
from .relaxation import Relaxation
from .relaxed import bound_rows

__all__ = [
    "Decision",
    "Relaxation",
    "bound_rows",
    "check_boundable",
    "read_decision",
    "survives_worst_cases",
]
