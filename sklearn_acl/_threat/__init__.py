"""What the attacker may do: declared, resolved against a table, bound to rows."""

from .model import ThreatModel, check_threat
from .norms import NORMS
from .region import Region, Switches
from .rules import Rules

__all__ = ["NORMS", "Region", "Rules", "Switches", "ThreatModel", "check_threat"]
