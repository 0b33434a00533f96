"""Maximise a sum of trees over the legal edits of many rows at once."""

from .listing import list_all
from .program import Choices, Program, Segments, Slides
from .stages import TOLERANCE, Cutoffs, solve

__all__ = [
    "TOLERANCE",
    "Choices",
    "Cutoffs",
    "Program",
    "Segments",
    "Slides",
    "list_all",
    "solve",
]
