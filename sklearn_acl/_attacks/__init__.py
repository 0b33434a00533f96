"""Searches for the worst legal perturbation."""

from .ascend import Best, FixedPace, ascend
from .goals import ClassScore, Goal, Misclassify
from .gradient import GradientAttack
from .query import QueryAttack
from .target import Attack, Chunk, Question, Target

__all__ = [
    "Attack",
    "Best",
    "Chunk",
    "ClassScore",
    "FixedPace",
    "Goal",
    "GradientAttack",
    "Misclassify",
    "QueryAttack",
    "Question",
    "Target",
    "ascend",
]
