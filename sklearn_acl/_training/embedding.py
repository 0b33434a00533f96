"""A trained encoder as plain numpy, which needs neither torch nor its device."""

from typing import Any, NamedTuple

import numpy as np

from .._memory import batches, read_floats
from .._translate import MIN_NORM

Layer = tuple[np.ndarray, np.ndarray]  # a weight of shape (outputs, inputs), and a bias


class Embedding(NamedTuple):
    """Affine layers with ReLU between them, and perhaps unit length at the end."""

    layers: list[Layer]
    normalize: bool

    def __call__(self, X: Any) -> np.ndarray:
        widths = [len(bias) for _, bias in self.layers]
        embedded = np.empty((X.shape[0], widths[-1]))
        for rows in batches(X, max(widths)):
            embedded[rows] = self._forward(read_floats(X, rows))
        return embedded

    def with_readout(self, readout: Layer) -> "Embedding":
        """Fold an affine map into the last layer of an unnormalised embedding."""
        *first, (weight, bias) = self.layers
        last = readout[0] @ weight, readout[0] @ bias + readout[1]
        return Embedding([*first, last], normalize=False)

    def _forward(self, X: Any) -> np.ndarray:
        for depth, (weight, bias) in enumerate(self.layers):
            X = (np.maximum(X, 0) if depth else X) @ weight.T + bias
        if self.normalize:
            return X / np.linalg.norm(X, axis=1, keepdims=True).clip(min=MIN_NORM)
        return X
