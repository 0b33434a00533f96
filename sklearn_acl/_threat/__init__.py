"""What the attacker may do: declared, then resolved against a table."""

from .adversary import Adversary, whole_steps
from .categories import Plan
from .limits import Limits
from .model import ThreatModel, check_threat
from .relations import Relations
from .training import training_adversary

__all__ = [
    "Adversary",
    "Limits",
    "Plan",
    "Relations",
    "ThreatModel",
    "check_threat",
    "training_adversary",
    "whole_steps",
]
