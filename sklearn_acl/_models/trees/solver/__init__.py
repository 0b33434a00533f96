"""Maximise a sum of trees over the legal edits of many rows at once."""

from .listing import list_all
from .program import Choices, Partition, Program, TiedMoves
from .stages import TOLERANCE, Cutoffs, solve

__all__ = [
    "TOLERANCE",
    "Choices",
    "Cutoffs",
    "Partition",
    "Program",
    "TiedMoves",
    "list_all",
    "solve",
]
