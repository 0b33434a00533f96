"""Two straight lines that enclose an activation over an interval."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from ..network import Activation


class Lines(NamedTuple):
    """Per row and unit, a line below the activation and a line above it."""

    lower_slope: Tensor
    lower_shift: Tensor
    upper_slope: Tensor
    upper_shift: Tensor
    tunable: Tensor  # where every lower slope from 0 to 1 would be valid as well

    def take(self, rows: Tensor) -> "Lines":
        return Lines(*(part.index_select(0, rows) for part in self))

    def tilted(self, slope: Tensor) -> "Lines":
        return self._replace(lower_slope=slope.where(self.tunable, self.lower_slope))

    def pull_back(self, weights: Tensor) -> tuple[Tensor, Tensor]:
        """Return a linear function of the inputs below `weights` · outputs."""
        up = weights.clamp_min(0)
        down = weights - up
        shift = torch.addcmul(up * self.lower_shift, down, self.upper_shift).sum(dim=1)
        return torch.addcmul(up * self.lower_slope, down, self.upper_slope), shift


def enclose(layer: Activation, low: Tensor, high: Tensor) -> Lines:
    """Enclose a layer whose inputs lie between `low` and `high`."""
    n_carried = low.shape[1] - layer.width
    low, high = low[:, : layer.width], high[:, : layer.width]
    lines = _relu(low, high) if layer.name == "relu" else _smooth(layer, low, high)
    identity = (1, 0, 1, 0, False)
    return Lines(
        *(
            torch.nn.functional.pad(part, (0, n_carried), value=value)
            for part, value in zip(lines, identity, strict=True)
        )
    )


def _relu(low: Tensor, high: Tensor) -> Lines:
    """The chord above; below, whichever of the two pieces leaves the smaller area."""
    bent = (low < 0) & (high > 0)
    piece = (high > -low).to(low)
    chord = torch.where(bent, high / (high - low), piece)
    return Lines(piece, torch.zeros_like(low), chord, -chord * low * bent, bent)


def _tanh_points(slope: Tensor) -> list[Tensor]:
    point = slope.rsqrt().clamp_min(1).acosh()
    return [-point, point]


# For each smooth activation, the points at which it has a given slope.
_POINTS_OF_SLOPE: dict[str, Callable[[Tensor], list[Tensor]]] = {
    "tanh": _tanh_points,
    "logistic": lambda slope: [2 * point for point in _tanh_points(4 * slope)],
    "log1p": lambda slope: [1 / slope - 1],
}


def _smooth(layer: Activation, low: Tensor, high: Tensor) -> Lines:
    """Slide the chord up and down until the curve lies between the two copies."""
    rise = (layer.function(high) - layer.function(low)).abs()
    slope = torch.where(high > low, rise / (high - low), 0)
    # The curve is farthest from the chord at an end, or where the two are parallel.
    inner = [point.clamp(low, high) for point in _POINTS_OF_SLOPE[layer.name](slope)]
    points = torch.stack([low, high, *inner])
    below, above = (layer.function(points) - slope * points).aminmax(dim=0)
    return Lines(slope, below, slope, above, torch.zeros_like(low, dtype=torch.bool))
