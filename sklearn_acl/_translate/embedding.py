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
# The knots and values of a rising map of one output: each plateau's two ends in turn.
OutputMap = tuple[np.ndarray, np.ndarray]

# It keeps the rows of a plateau in order for a linear head, which computes in float64.
# Trees that read float32 see a tie.
PLATEAU_SLOPE = 1e-9


class Embedding(NamedTuple):
    """Affine layers with ReLU between them.

    Monotone maps of single columns or a torch module may come first. Scaling to unit
    length, or a rising map of a single output, may come last.
    """

    layers: list[Layer]
    normalize: bool
    maps: ColumnMaps | None = None
    module: Module | None = None
    output_map: OutputMap | None = None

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
        if self.output_map is not None:
            network.append(Monotone(1, output_function(self.output_map)))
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
        """Return the same function with each map written as a ReLU layer."""
        if self.module is not None:
            raise AttributeError("A backbone that is a torch module has no layers_.")
        layers = self.layers
        if self.maps is not None:
            positions, knots, values = self.maps
            first = _as_layers(PiecewiseLinear(knots, values), positions, layers[0])
            layers = [*first, *layers[1:]]
        if self.output_map is not None:
            function = output_function(self.output_map)
            units, last = _as_layers(function, np.arange(1), (np.eye(1), np.zeros(1)))
            layers = [*layers[:-1], _compose(units, layers[-1]), last]
        return layers

    def with_readout(self, readout: Layer) -> "Embedding":
        """Fold an affine map into the last layer, in place of any normalisation."""
        *first, last = self.layers
        return self._replace(layers=[*first, _compose(readout, last)], normalize=False)

    def level(self, embedded: np.ndarray) -> np.ndarray:
        """Take the slope off the plateaus, which moves an output by about 1e-9."""
        if self.output_map is None:
            return embedded
        low, high = self.output_map[1].reshape(-1, 2).T
        plateau = high.searchsorted(embedded).clip(max=len(high) - 1)
        is_on = (low[plateau] <= embedded) & (embedded <= high[plateau])
        return np.where(is_on, high[plateau], embedded)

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


def output_function(output_map: OutputMap) -> PiecewiseLinear:
    knots, values = output_map
    return PiecewiseLinear(knots[None], values[None], outer_slope=1.0)


def _compose(outer: Layer, inner: Layer) -> Layer:
    return outer[0] @ inner[0], outer[0] @ inner[1] + outer[1]


def _as_layers(
    function: PiecewiseLinear, positions: np.ndarray, reader: Layer
) -> tuple[Layer, Layer]:
    """Write maps of some columns, and the layer that reads them, as two layers.

    A map takes one ReLU for each knot at which its slope changes. A column that passes
    unchanged takes two, since x = relu(x) - relu(-x).
    """
    weight, bias = reader
    slopes = np.ones(weight.shape[1])
    slopes[positions] = function.outer_slope
    bends = np.diff(function.segments.slope)
    (mapped, knot), passed = np.nonzero(bends), np.flatnonzero(slopes)
    ones, sources = np.ones(len(passed)), np.r_[positions[mapped], passed, passed]
    units = np.zeros((len(sources), weight.shape[1]))
    units[np.arange(len(sources)), sources] = np.r_[np.ones(len(knot)), ones, -ones]
    thresholds = np.pad(function.knots[mapped, knot], (0, 2 * len(passed)))
    gains = np.r_[bends[mapped, knot], slopes[passed], -slopes[passed]]
    starts = function.values[:, 0] - function.outer_slope * function.knots[:, 0]
    offset = bias + weight[:, positions] @ starts
    return (units, -thresholds), (weight[:, sources] * gains, offset)
