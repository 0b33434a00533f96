"""Proven bounds on a network's outputs, by linear relaxation."""

from .crown import Relaxation
from .logits import LogitBounds

__all__ = ["LogitBounds", "Relaxation"]
