"""Two straight lines that enclose a monotone function over an interval."""

from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor

from ...._search.network import Activation, Monotone, PiecewiseLinear

_STAIRS = 64


class Lines(NamedTuple):
    """Per row and unit, a line below the function and a line above it."""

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

    def where(self, mask: Tensor, other: "Lines") -> "Lines":
        """Keep these lines on the units in `mask`, and take `other`'s elsewhere."""
        return Lines(*(a.where(mask, b) for a, b in zip(self, other, strict=True)))

    def padded(self, width: int) -> "Lines":
        """Add the identity for the units that a layer hands on unchanged."""
        padding = 0, width - self.tunable.shape[1]
        return Lines(
            *(
                torch.nn.functional.pad(part, padding, value=value)
                for part, value in zip(self, (1, 0, 1, 0, False), strict=True)
            )
        )


def enclose(layer: Monotone, low: Tensor, high: Tensor) -> Lines:
    """Enclose a function whose inputs lie in a box of shape (n_rows, layer.width)."""
    if is_relu(layer):
        return _relu(low, high)
    # Slide the chord up and down until the curve lies between the two copies.
    slope = chord(layer, low, high).lower_slope
    below, above = torch.full_like(low, torch.inf), torch.full_like(low, -torch.inf)
    left, right = widened(layer, low, high)
    for x, y in _hull_points(layer, left, right, slope):
        shift = torch.addcmul(y, slope, x, value=-1)
        below, above = below.minimum(shift), above.maximum(shift)
    slack = slope * (right - high)
    return _fixed(slope, below - slack, slope, above + slack)


def widened(layer: Monotone, low: Tensor, high: Tensor) -> tuple[Tensor, Tensor]:
    """Widen a box, so that it holds any jump which rounding could put inside it."""
    if not isinstance(layer.blur, Tensor):
        return low, high
    padding = 0, low.shape[1] - layer.width
    blur = torch.nn.functional.pad(layer.blur, padding) * (high > low)
    return low - blur, high + blur


def chord(layer: Monotone, low: Tensor, high: Tensor) -> Lines:
    """Return the line between the function's ends, which has the same range.

    It may stand for the function only where each input has a range of its own, and
    nothing else reads it. The relaxation then loses nothing.
    """
    start, end = map(layer.function, widened(layer, low, high))
    rise = (end - start).abs()
    slope = torch.where(high > low, rise / (high - low), 0)
    return _fixed(slope, start - slope * low, slope, start - slope * low)


def level_lines(layer: Monotone, low: Tensor, high: Tensor) -> Lines:
    """Return horizontal lines at the function's least and greatest value."""
    start, end = map(layer.function, widened(layer, low, high))
    return _fixed(torch.zeros_like(low), start, torch.zeros_like(low), end)


def steepest_secants(
    layer: PiecewiseLinear, low: Tensor, clean: Tensor, high: Tensor
) -> Lines:
    """Return lines through the clean point, each of which holds on one side only.

    The lower holds on its left and the upper on its right. That suffices under a norm
    ball, for an input that nothing else reads: a move to the other side would spend
    budget in the defender's favour. At a jump, a slope is infinite.
    """
    value = layer.function(clean)
    left, right = torch.zeros_like(low), torch.zeros_like(low)
    for x, y in _knots_and_ends(layer, low, high):
        slope = ((y - value) / (x - clean)).abs().nan_to_num(0, torch.inf)
        left = left.maximum(slope.where((x <= clean) & (y < value), 0))
        right = right.maximum(slope.where((x >= clean) & (y > value), 0))
    return _fixed(left, value - left * clean, right, value - right * clean)


def is_relu(layer: Monotone) -> bool:
    return isinstance(layer, Activation) and layer.name == "relu"


def _fixed(*slopes_and_shifts: Tensor) -> Lines:
    a, b, c, d = slopes_and_shifts
    return Lines(a, b, c, d, torch.zeros_like(a, dtype=torch.bool))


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


def _hull_points(
    layer: Monotone, low: Tensor, high: Tensor, slope: Tensor
) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield points (x, y) that reach as far from a line as the curve does."""
    if isinstance(layer, PiecewiseLinear):
        yield from _knots_and_ends(layer, low, high)
    elif isinstance(layer, Activation) and layer.name in _POINTS_OF_SLOPE:
        # A smooth curve is farthest from the line at an end, or where parallel to it.
        inner = (x.clamp(low, high) for x in _POINTS_OF_SLOPE[layer.name](slope))
        yield from ((x, layer.function(x)) for x in (low, high, *inner))
    else:
        # Between two of its points, a monotone curve stays in their rectangle.
        grid = (low.lerp(high, step / _STAIRS) for step in range(_STAIRS + 1))
        for (x0, y0), (x1, y1) in pairwise((x, layer.function(x)) for x in grid):
            yield from ((x0, y1), (x1, y0))


def _knots_and_ends(
    layer: PiecewiseLinear, low: Tensor, high: Tensor
) -> Iterator[tuple[Tensor, Tensor]]:
    start = layer.function(low)
    yield from ((low, start), (high, layer.function(high)))
    for x, y in zip(layer.x.T[1:], layer.y.T[1:], strict=True):
        if (inside := (low <= x) & (x <= high) & (low < high)).any():
            yield x.where(inside, low), y.where(inside, start)
