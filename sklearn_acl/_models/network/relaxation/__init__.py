"""Proven bounds on a network's outputs, by linear relaxation."""

from .crown import Relaxation

__all__ = ["Relaxation"]
