"""What the attacker may do: declared, resolved against a table, bound to rows."""

from .adversary import Adversary
from .model import ThreatModel, check_threat
from .norms import NORMS
from .region import Region, Switches

__all__ = ["NORMS", "Adversary", "Region", "Switches", "ThreatModel", "check_threat"]
