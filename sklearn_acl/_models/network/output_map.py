"""The rising map that ends a two-class encoder, split off from the network.

It keeps the order of the scores, so searches and bounds lose nothing by working on the
number before it, where there are no plateaus to cross or relax.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..._translate import Network
from ..._translate.layers import Affine, Monotone
from ..._translate.maps import PiecewiseLinear


class OutputMap(NamedTuple):
    """Takes the shortened network's last output to the whole one's, and 0 to 0."""

    function: PiecewiseLinear
    origin: float
    weight: float
    bias: float

    def __call__(self, x: np.ndarray) -> np.ndarray:
        inputs = self.origin + np.sign(self.weight) * x[:, None]
        return self.weight * self.function(inputs)[:, 0] + self.bias


def has_output_map(network: Network) -> bool:
    """Whether some layer holds such a map, whose plateaus are flat in float32."""
    maps = (layer.function for layer in network.rest if isinstance(layer, Monotone))
    parts = (part for each in maps for part in getattr(each, "parts", [each]))
    return any(getattr(part, "outer_slope", 0) for part in parts)


def split_output_map(network: Network) -> tuple[Network, OutputMap | None]:
    """Shorten a network whose last output is such a map, and whose others are 0."""
    match network.rest:
        case (
            *front,
            Affine(weight=inner, bias=shift),
            Monotone(function=PiecewiseLinear(outer_slope=1.0) as function),
            Affine(weight=np.ndarray() as outer, bias=bias),
        ) if isinstance(inner, np.ndarray) and len(shift) == 1:
            weight = float(outer[-1, 0])
            if weight and not (outer[:-1].any() or bias[:-1].any()):
                inverse = PiecewiseLinear(function.values, function.knots, 1.0)
                origin = inverse(-bias[-1:, None] / weight).item()
                signs = np.sign(outer)
                last = Affine(signs @ inner, signs @ (shift - origin))
                output_map = OutputMap(function, origin, weight, float(bias[-1]))
                return replace(network, rest=(*front, last)), output_map
    return network, None
