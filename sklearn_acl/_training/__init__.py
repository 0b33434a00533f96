"""From rows, labels and a threat to the weights of an encoder."""

from .embedding import Embedding, Layer
from .fit import train
from .inputs import Inputs
from .recipe import Recipe
from .spread import spread

__all__ = ["Embedding", "Inputs", "Layer", "Recipe", "spread", "train"]
