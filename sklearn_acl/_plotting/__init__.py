"""Plots in scikit-learn's Display style. matplotlib is imported only to draw."""

from .curve import RobustnessCurveDisplay
from .evasion import EvasionDisplay
from .gap import GapDisplay

__all__ = ["EvasionDisplay", "GapDisplay", "RobustnessCurveDisplay"]
