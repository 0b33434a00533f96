"""Searches for the worst legal perturbation."""

from .ascend import Best, FixedStepSize, ascend
from .goals import ClassScore, Goal, Misclassify
from .gradient import GradientAttack
from .query import QueryAttack
from .task import Attack, AttackTask, Chunk, Method

__all__ = [
    "Attack",
    "AttackTask",
    "Best",
    "Chunk",
    "ClassScore",
    "FixedStepSize",
    "Goal",
    "GradientAttack",
    "Method",
    "Misclassify",
    "QueryAttack",
    "ascend",
]
