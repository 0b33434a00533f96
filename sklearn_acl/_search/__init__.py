"""Searches and bounds over a region of legal perturbations."""

from .goals import ClassScore, Goal, Misclassify
from .local_network import LocalNetwork
from .norms import NORMS
from .pgd import Best, FixedStepSize, ascend
from .region import Region, Switches
from .verify import TOLERANCE, check_network

__all__ = [
    "NORMS",
    "TOLERANCE",
    "Best",
    "ClassScore",
    "FixedStepSize",
    "Goal",
    "LocalNetwork",
    "Misclassify",
    "Region",
    "Switches",
    "ascend",
    "check_network",
]
