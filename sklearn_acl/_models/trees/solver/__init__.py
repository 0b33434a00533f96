"""Maximise a sum of trees over the legal edits of many rows at once."""

from .listing import list_all
from .program import Choices, Partition, Program, Slides
from .stages import TOLERANCE, Cutoffs, solve

__all__ = [
    "TOLERANCE",
    "Choices",
    "Cutoffs",
    "Partition",
    "Program",
    "Slides",
    "list_all",
    "solve",
]
