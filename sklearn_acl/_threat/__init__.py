"""What the attacker may do: declared, then resolved against a table."""

from .adversary import Adversary
from .model import ThreatModel, check_threat

__all__ = ["Adversary", "ThreatModel", "check_threat"]
