"""A trained encoder as plain numpy. Only a user's own backbone needs torch."""

from typing import Any, NamedTuple

import numpy as np

from .._data.containers import to_dense
from .._memory import batches, read_floats
from .._typing import Matrix
from .columns import Columns
from .layers import Affine, Monotone, Nonlinearity, Normalize, Opaque
from .maps import Activation, PiecewiseLinear

Layer = tuple[np.ndarray, np.ndarray]  # a weight of shape (outputs, inputs), and a bias
# The positions of the mapped columns, and the knots and values of `PiecewiseLinear`.
# A plain tuple, so that a saved model names no further class.
ColumnMaps = tuple[np.ndarray, np.ndarray, np.ndarray]
# A torch module, and the mean and scale that standardise its input.
Module = tuple[Any, np.ndarray, np.ndarray]


class Embedding(NamedTuple):
    """Affine layers with ReLU between them.

    Monotone maps of single columns or a torch module may come first, and scaling to
    unit length last.
    """

    layers: list[Layer]
    normalize: bool
    maps: ColumnMaps | None = None
    module: Module | None = None

    def __call__(self, X: Matrix) -> np.ndarray:
        widths = [len(bias) for _, bias in self.layers]
        # Maps and modules hold several arrays of the rows' size at once.
        widest = max(*widths, 8 * X.shape[1] if self.maps or self.module else 0)
        embedded = np.empty((X.shape[0], widths[-1]))
        for rows in batches(X, widest):
            x = self._map(read_floats(X, rows))
            for layer in self.network():
                x = layer(x) if isinstance(layer, Affine) else layer.apply(x)
            embedded[rows] = x
        return embedded

    def network(self) -> list[Affine | Nonlinearity]:
        """List every operation after the column maps or the module."""
        network: list[Affine | Nonlinearity] = []
        for weight, bias in self.layers:
            if network:
                network.append(Monotone(weight.shape[1], Activation("relu")))
            network.append(Affine(weight, bias))
        return [*network, Normalize(len(bias))] if self.normalize else network

    def translate(self, columns: Columns) -> Columns:
        if self.maps is not None:
            positions, knots, values = self.maps
            columns = columns.monotone(PiecewiseLinear(knots, values), positions)
        if self.module is not None:
            module, mean, scale = self.module
            columns = columns.rescale(1 / scale, -mean / scale)
            columns = columns.through_module(module, "backbone")
        for layer in self.network():
            if isinstance(layer, Affine):
                columns = columns.affine(layer.weight, layer.bias)
            else:
                columns = columns.then(layer)
        return columns

    def plain_layers(self) -> list[Layer]:
        """Return the same function with the column maps written as a ReLU layer.

        A map takes one unit for each knot at which its slope changes. Any other
        column takes two, since x = relu(x) - relu(-x).
        """
        if self.module is not None:
            raise AttributeError("A backbone that is a torch module has no layers_.")
        if self.maps is None:
            return self.layers
        (positions, knots, values), ((weight, bias), *rest) = self.maps, self.layers
        bends = np.diff(PiecewiseLinear(knots, values).segments.slope)
        mapped, knot = np.nonzero(bends)
        others = np.setdiff1d(np.arange(weight.shape[1]), positions)
        ones = np.ones(len(others))
        sources = np.concatenate([positions[mapped], others, others])
        units = np.zeros((len(sources), weight.shape[1]))
        units[np.arange(len(sources)), sources] = np.r_[np.ones(len(knot)), ones, -ones]
        thresholds = np.pad(knots[mapped, knot], (0, 2 * len(others)))
        mixed = weight[:, sources] * np.r_[bends[mapped, knot], ones, -ones]
        offset = bias + weight[:, positions] @ values[:, 0]
        return [(units, -thresholds), (mixed, offset), *rest]

    def with_readout(self, readout: Layer) -> "Embedding":
        """Fold an affine map into the last layer, in place of any normalisation."""
        *first, (weight, bias) = self.layers
        last = readout[0] @ weight, readout[0] @ bias + readout[1]
        return self._replace(layers=[*first, last], normalize=False)

    def _map(self, X: Matrix) -> Matrix:
        if self.module is not None:
            from .._devices import plain_autograd

            module, mean, scale = self.module
            with plain_autograd():
                return Opaque(len(mean), module).apply((to_dense(X) - mean) / scale)
        if self.maps is None:
            return X
        positions, knots, values = self.maps
        X = to_dense(X).copy()
        X[:, positions] = PiecewiseLinear(knots, values)(X[:, positions])
        return X
