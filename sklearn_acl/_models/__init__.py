"""A fitted classifier as a front (raw columns to features) and a head.

Each kind of head is a `Model`, which owns its scores, decision rule, attack and bound.
"""

from .base import Model, Proof
from .read import read_model
from .task import AttackTask, Chunk, Method

__all__ = ["AttackTask", "Chunk", "Method", "Model", "Proof", "read_model"]
