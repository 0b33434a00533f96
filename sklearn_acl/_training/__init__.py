"""From rows, labels and a threat to the weights of an encoder."""

from .._translate.embedding import Embedding, Layer
from .fit import train
from .positives import checked_view, corrupt, n_neighbors, nearest_neighbors
from .recipe import Recipe
from .rows import TrainingRows
from .sampling import Labels
from .spread import spread, standard_scale

Inputs = TrainingRows

__all__ = [
    "Embedding",
    "Inputs",
    "Labels",
    "Layer",
    "Recipe",
    "TrainingRows",
    "checked_view",
    "corrupt",
    "n_neighbors",
    "nearest_neighbors",
    "spread",
    "standard_scale",
    "train",
]
