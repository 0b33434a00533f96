"""Fitted trees of any library, translated into flat numpy arrays."""

from .ensemble import Ensemble, Nodes
from .readers import is_tree_model, read_ensemble, thresholds

__all__ = ["Ensemble", "Nodes", "is_tree_model", "read_ensemble", "thresholds"]
