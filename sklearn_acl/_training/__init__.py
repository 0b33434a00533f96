"""From rows, labels and a threat to the weights of an encoder."""

from .._translate.embedding import Embedding, Layer
from .fit import Trainer
from .job import Job
from .positives import checked_view, corrupt, n_neighbors, nearest_neighbors
from .recipe import Recipe
from .rows import TrainingRows, standard_scale
from .sampling import Labels
from .synthetic import count_synthetic

__all__ = [
    "Embedding",
    "Job",
    "Labels",
    "Layer",
    "Recipe",
    "Trainer",
    "TrainingRows",
    "checked_view",
    "corrupt",
    "count_synthetic",
    "n_neighbors",
    "nearest_neighbors",
    "standard_scale",
]
