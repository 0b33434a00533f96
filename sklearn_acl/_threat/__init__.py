"""What the attacker may do: declared, then resolved against a table."""

from .adversary import Adversary, whole_steps
from .categories import Plan
from .model import ThreatModel, check_threat
from .relations import Relations

__all__ = [
    "Adversary",
    "Plan",
    "Relations",
    "ThreatModel",
    "check_threat",
    "whole_steps",
]
