"""Bounds on a vector x after it is divided by its length.

w · x / ‖x‖ ≥ γ holds wherever w · x - γ‖x‖ ≥ 0. With a plane in place of ‖x‖, below it
for γ < 0 and above it otherwise, that is a linear function of x, which the layers
before can bound. Every γ and plane give a valid bound, and Dinkelbach's method for
fractional programs improves them.
"""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.linalg import vector_norm
from torch.nn.functional import pad

from ...._search.local_network import LocalNetwork, is_preprocessing
from ...._search.network import Affine, Normalize
from ...._search.weights import dense
from ...._translate import MIN_NORM
from .whole_steps import WholeSteps, can_list_steps

if TYPE_CHECKING:
    from .crown import Relaxation

_ROUGH_ITERATIONS, _ITERATIONS = 2, 6
_STEP_SIZES = (1.0, 0.5, 0.25, 0.1, 0.03)
_DUAL_NORMS = {1: torch.inf, 2: 2, torch.inf: 1}


def _dot(a: Tensor, b: Tensor) -> Tensor:
    return (a * b).sum(dim=-1)


def on_principal_axes(network: LocalNetwork) -> LocalNetwork:
    """Rotate an embedding of unit length, and turn it back in the head that reads it.

    Hidden units move together, so a box around the embedding is far smaller along the
    axis that the head reads most, and then the principal axes of the layer before.
    """
    layers: list[Any] = list(network.layers)
    if len(layers) < 4 or is_preprocessing(layers[-4]):
        return network
    *body, last, scaling, head = layers
    is_euclidean = isinstance(scaling, Normalize) and scaling.norm == 2
    if not (is_euclidean and scaling.width == len(last.bias)):
        return network
    weight, readout = dense(last.weight), dense(head.weight)
    main = torch.linalg.svd(readout.T @ readout @ weight).U[:, :1]
    axes = torch.linalg.qr(torch.cat([main, torch.linalg.svd(weight).U], dim=1)).Q
    last = Affine((axes.T @ weight).numpy(), (last.bias @ axes).numpy())
    head = Affine((readout @ axes).numpy(), head.bias.numpy())
    return replace(network, layers=[*body, last, scaling, head])


class Normalized:
    """The outputs of a `Normalize` layer, as the `InputSet` of the layers after it.

    Parameters
    ----------
    inputs : Relaxation
        Of the layers before it.
    layer : Normalize
    """

    def __init__(self, inputs: "Relaxation", layer: Normalize) -> None:
        self.inputs, self.width, self.norm = inputs, layer.width, layer.norm
        self._input_range = inputs.output_range(self.width)
        low, high = (end[:, : self.width] for end in self._input_range)
        self._low, self._high = low, high
        nearest = low.clamp_min(0) + high.clamp_max(0)
        self._shortest = vector_norm(nearest, self.norm, dim=1)
        self._longest = vector_norm(high.maximum(-low), self.norm, dim=1)
        # Over an interval, |x| ** p lies below its chord.
        power = 1 if self.norm == 1 else 2
        rise = high.abs() ** power - low.abs() ** power
        self._chord_slope = torch.where(high > low, rise / (high - low), 0)
        self._chord_shift = (low.abs() ** power - self._chord_slope * low).sum(dim=1)
        self._tighten_length(power)
        self._steps, network, region = None, inputs.network, inputs.region
        if (
            self.norm != torch.inf
            and can_list_steps(network, region)
            and inputs.separate_outputs()[: self.width].all()
        ):
            self._steps = WholeSteps(network, region, self.width, power)
            self._shortest = self._shortest.maximum(self._steps.shortest)
            self._longest = self._longest.minimum(self._steps.longest)

    def hull(self) -> tuple[Tensor, Tensor]:
        low, high = (end.clone() for end in self._input_range)
        low[:, : self.width] = self._over_length(self._low.T).T.clamp_min(-1)
        high[:, : self.width] = -self._over_length(-self._high.T).T.clamp_min(-1)
        return low, high

    def lowest(
        self, rows: Tensor, weights: Tensor, *, rough: bool = False, tune: bool = False
    ) -> Tensor:
        n_iterations = _ROUGH_ITERATIONS if rough else _ITERATIONS
        bound = self._lowest_ratio(rows, weights[:, : self.width], n_iterations, tune)
        if (carried := weights[:, self.width :]).numel():
            padded = pad(carried, (self.width, 0))
            bound = bound + self.inputs.lowest(rows, padded, rough=rough)
        return bound

    def minimizer(self, rows: Tensor, weights: Tensor) -> Tensor:
        return self.inputs.minimizer(rows, weights)

    def _tighten_length(self, power: int) -> None:
        rows = torch.arange(len(self._low), device=self._low.device)
        tangent = self._plane_below(self.inputs.clean_outputs[:, : self.width])
        self._shortest = self._shortest.maximum(self._lowest_input(rows, tangent))
        if self.norm != torch.inf:
            most = self._chord_shift - self._lowest_input(rows, -self._chord_slope)
            self._longest = self._longest.minimum(most.clamp_min(0) ** (1 / power))

    def _over_length(self, value: Tensor, rows: Tensor | slice = slice(None)) -> Tensor:
        """Bound v / ‖x‖ from below, for any v ≥ `value`, of shape (..., n_queries)."""
        length = torch.where(value > 0, self._longest[rows], self._shortest[rows])
        return value / length.clamp_min(MIN_NORM)

    def _lowest_ratio(
        self, rows: Tensor, weights: Tensor, n_iterations: int, tune: bool
    ) -> Tensor:
        """Bound `weights` · x / ‖x‖ from below, (n_queries,)."""
        bound = -vector_norm(weights, _DUAL_NORMS[self.norm], dim=1)
        least = self._lowest_input(rows, weights, tune)
        bound = bound.maximum(self._over_length(least, rows))
        if self.norm == 2:
            bound = bound.maximum(self._within_cone(rows, weights, least))
        if self._steps is not None:
            listed = self._steps.lowest_ratio(rows, weights, n_iterations + 1)
            is_valid = self._steps.shortest[rows] > MIN_NORM
            return bound.maximum(listed.where(is_valid, bound))
        # The zero vector is not scaled, so planes say nothing of a set that nears it.
        avoids_zero = self._shortest[rows] > MIN_NORM
        fixed = query = weights.detach()
        point = self.inputs.clean_outputs[rows, : self.width]
        for turn in range(n_iterations - 1):
            vertex = self.inputs.outputs_at_minimizer(rows, self._padded(query))
            vertex = vertex[:, : self.width]
            level, point = self._line_search(rows, fixed, point, vertex)
            slope, shift = self._plane_above(rows, point)
            slope = torch.where(level[:, None] < 0, self._plane_below(point), slope)
            tilt = level[:, None] * slope
            excess = (
                self._lowest_input(
                    rows, weights - tilt, tune and turn == n_iterations - 2
                )
                - level.clamp_min(0) * shift
            )
            improved = bound.maximum(level + self._over_length(excess, rows))
            bound, query = torch.where(avoids_zero, improved, bound), fixed - tilt
        return bound

    def _within_cone(self, rows: Tensor, weights: Tensor, least: Tensor) -> Tensor:
        """Set `least`, of `weights` · x, against how far x strays from that direction.

        It is tight where the weights lie along the first axis.
        """
        size, reach = weights.norm(dim=1), self._high.maximum(-self._low)[rows]
        leak = weights[:, 1:].norm(dim=1) * reach[:, 0]
        is_ahead = least > MIN_NORM * size
        length = least.where(is_ahead, 1).hypot(size * reach[:, 1:].norm(dim=1) + leak)
        return (size * least / length).where(is_ahead, -torch.inf)

    def _line_search(
        self, rows: Tensor, weights: Tensor, start: Tensor, end: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the least relaxed ratio between `start` and `end`, and where."""
        points = torch.stack([start.lerp(end, size) for size in _STEP_SIZES])
        products = _dot(points, weights)
        lengths = torch.where(
            products < 0,
            vector_norm(points, self.norm, dim=2),
            self._length_above(rows, points),
        )
        ratio, best = (products / lengths.clamp_min(MIN_NORM)).min(dim=0)
        return ratio, points[best, torch.arange(len(rows), device=rows.device)]

    def _length_above(self, rows: Tensor, points: Tensor) -> Tensor:
        """Evaluate a concave function that is nowhere below ‖x‖."""
        if self.norm == torch.inf:
            return self._longest[rows].expand(points.shape[:-1])
        chord = _dot(points, self._chord_slope[rows]) + self._chord_shift[rows]
        return chord.clamp_min(MIN_NORM**2) ** (1 / self.norm)

    def _plane_above(self, rows: Tensor, point: Tensor) -> tuple[Tensor, Tensor]:
        """Return the slope and shift of `_length_above`'s tangent at a point."""
        if self.norm == torch.inf:
            return torch.zeros_like(point), self._longest[rows]
        slope, shift = self._chord_slope[rows], self._chord_shift[rows]
        if self.norm == 1:
            return slope, shift
        length = self._length_above(rows, point)
        return slope / (2 * length[:, None]), (shift / length + length) / 2

    def _plane_below(self, point: Tensor) -> Tensor:
        """Return the u for which u · x ≤ ‖x‖ everywhere, with equality at a point."""
        if self.norm == 1:
            return point.sign()
        if self.norm == 2:
            return torch.nn.functional.normalize(point, dim=1, eps=MIN_NORM)
        largest = point.abs().argmax(dim=1, keepdim=True)
        return torch.zeros_like(point).scatter(1, largest, 1.0) * point.sign()

    def _lowest_input(
        self, rows: Tensor, weights: Tensor, tune: bool = False
    ) -> Tensor:
        return self.inputs.lowest(rows, self._padded(weights), tune=tune)

    def _padded(self, weights: Tensor) -> Tensor:
        return pad(weights, (0, self._input_range[0].shape[1] - self.width))
