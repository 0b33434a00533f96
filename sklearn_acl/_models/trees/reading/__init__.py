"""Fitted trees of any library, translated into flat numpy arrays."""

from .booster import as_classifier
from .ensemble import Ensemble, Nodes
from .readers import is_tree_model, read_ensemble, thresholds

__all__ = [
    "Ensemble",
    "Nodes",
    "as_classifier",
    "is_tree_model",
    "read_ensemble",
    "thresholds",
]
