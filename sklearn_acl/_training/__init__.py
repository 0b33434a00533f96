"""From rows, labels and a threat to the weights of an encoder."""

from .._translate.embedding import Embedding, Layer
from .fit import train
from .inputs import Inputs
from .positives import CORRUPTED_SHARE, checked_view, n_neighbors
from .recipe import Recipe
from .sampling import Labels
from .spread import spread

__all__ = [
    "CORRUPTED_SHARE",
    "Embedding",
    "Inputs",
    "Labels",
    "Layer",
    "Recipe",
    "checked_view",
    "n_neighbors",
    "spread",
    "train",
]
