"""Linear bounds through a network, after CROWN.

To bound a linear function of some layer, walk back to the input and replace each
activation by the line that errs on the safe side. What is left is linear in the
perturbation, and `Region.maximize` finds its exact worst case.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..._memory import slices
from ..network import Activation, Affine, LocalNetwork
from ..region import Region
from .lines import Lines, enclose

_CACHED_CELLS = 2**16  # few enough to stay in the processor's cache
_MIN_QUERIES = 32
_TUNING_STEPS = 8
_FIRST_TUNING_STEP = 0.5
_TUNING_DECAY = 0.7


class _Stage(NamedTuple):
    """An affine layer, and the lines around the activation that follows it."""

    weight: Tensor
    bias: Tensor  # the first layer's has a row for each row of data
    lines: Lines


class Relaxation:
    """Everything that a network of activations may output, row by row.

    A *query* is a row's position and a vector of weights on the outputs. Queries come
    in flat lists, so effort goes to exactly the rows and units that need it.

    Attributes
    ----------
    last_weight, last_bias : Tensor
        The last affine layer.
    last_low, last_high : Tensor of shape (n_rows, n_inputs)
        The range of that layer's inputs.
    """

    def __init__(self, network: LocalNetwork, region: Region) -> None:
        self.network, self.region = network, region
        self._stages: list[_Stage] = []
        self.last_weight, self.last_bias = network.weight, network.base
        self.last_low, self.last_high = region.hull()
        layers: Sequence[Any] = network.layers
        for activation, affine in zip(layers[::2], layers[1::2], strict=True):
            self._append(activation, affine)

    def lowest(self, rows: Tensor, weights: Tensor, *, tune: bool = False) -> Tensor:
        """Bound `weights` · outputs from below. Tuning is tighter and costs more."""
        bounds = weights.new_empty(len(rows))
        for batch in self._batches(len(rows)):
            query = rows[batch], *self._through_last_layer(rows[batch], weights[batch])
            bounds[batch] = self._tuned(*query) if tune else self._untuned(*query)[0]
        return bounds

    def suspect(self, rows: Tensor, weights: Tensor) -> Tensor:
        """Return the true outputs at the perturbation that the bound fears most."""
        delta = self._untuned(rows, *self._through_last_layer(rows, weights))[1]
        return self.network.take(rows)(delta)

    def _append(self, activation: Activation, affine: Affine) -> None:
        low, high = self._input_range(activation)
        stage = _Stage(self.last_weight, self.last_bias, enclose(activation, low, high))
        low, high = activation(low), activation(high)
        weight: Tensor = affine.weight
        # The ℓ1 penalty leaves most units at 0 on every row: drop them for good.
        live = ((low != 0) | (high != 0)).any(dim=0)
        if live.any() and not live.all() and stage.weight.ndim == 2:
            lines = Lines(*(part[:, live] for part in stage.lines))
            stage = _Stage(stage.weight[live], stage.bias[..., live], lines)
            low, high, weight = low[:, live], high[:, live], dense(weight)[:, live]
        self._stages.append(stage)
        self.last_weight, self.last_bias = weight, affine.bias
        self.last_low, self.last_high = low, high

    def _input_range(self, activation: Activation) -> tuple[Tensor, Tensor]:
        """Start from interval arithmetic, then tighten every unit that is not dead."""
        centre = times((self.last_high + self.last_low) / 2, self.last_weight.t())
        radius = times((self.last_high - self.last_low) / 2, self.last_weight.abs().t())
        low, high = self.last_bias + centre - radius, self.last_bias + centre + radius
        if not self._intervals_are_exact():
            floor = 0 if activation.name == "relu" else -torch.inf
            width = activation.width
            high = -self._raised(-high, -1, high[:, :width] > floor)
            low = self._raised(low, 1, high[:, :width] > floor).minimum(high)
        return low, high

    def _intervals_are_exact(self) -> bool:
        is_box = self.region.is_box and self.region.switches is None
        return not self._stages and (is_box or self.last_weight.ndim == 1)

    def _raised(self, bounds: Tensor, sign: int, wanted: Tensor) -> Tensor:
        """Improve the lower bounds on `sign` times the wanted outputs."""
        weight = sign * dense(self.last_weight)
        bias = sign * self.last_bias.expand_as(bounds)
        pairs, bounds = wanted.nonzero(), bounds.clone()
        for batch in self._batches(len(pairs)):
            rows, units = pairs[batch].T
            found = self._untuned(rows, weight[units], bias[rows, units])[0]
            bounds[rows, units] = bounds[rows, units].maximum(found)
        return bounds

    def _through_last_layer(
        self, rows: Tensor, weights: Tensor
    ) -> tuple[Tensor, Tensor]:
        shift = _dot_bias(rows, weights, self.last_bias)
        return times(weights, self.last_weight), shift

    def _untuned(
        self, rows: Tensor, weights: Tensor, shift: Tensor
    ) -> tuple[Tensor, Tensor]:
        lines = [stage.lines.take(rows) for stage in self._stages]
        return self._walk_back(rows, weights, shift, lines)

    def _tuned(self, rows: Tensor, weights: Tensor, shift: Tensor) -> Tensor:
        """Ascend the bound in the ReLUs' lower slopes, as α-CROWN does.

        Every iterate is a valid bound, so the best one counts.
        """
        lines = [stage.lines.take(rows) for stage in self._stages]
        slopes = [part.lower_slope for part in lines]
        best = self._walk_back(rows, weights, shift, lines)[0]
        if not any(part.tunable.any() for part in lines):
            return best
        for step in range(_TUNING_STEPS):
            slopes = [slope.detach().requires_grad_() for slope in slopes]
            tilted = list(map(Lines.tilted, lines, slopes))
            bound = self._walk_back(rows, weights, shift, tilted)[0]
            best = best.maximum(bound.detach())
            size = _FIRST_TUNING_STEP * _TUNING_DECAY**step
            slopes = [
                (slope + size * gradient.sign()).clamp(0, 1)
                for slope, gradient in zip(
                    slopes, torch.autograd.grad(bound.sum(), slopes), strict=True
                )
            ]
        return best

    def _walk_back(
        self, rows: Tensor, weights: Tensor, shift: Tensor, lines: list[Lines]
    ) -> tuple[Tensor, Tensor]:
        """Bound a function of the last layer's inputs; also return the worst δ."""
        for stage, enclosure in zip(self._stages[::-1], lines[::-1], strict=True):
            weights, slack = enclosure.pull_back(weights)
            shift = shift + slack + _dot_bias(rows, weights, stage.bias)
            weights = times(weights, stage.weight)
        delta = self.region.take(rows).maximize(-weights.detach())
        return shift + (weights * delta).sum(dim=1), delta

    def _batches(self, n_queries: int) -> list[slice]:
        weights = [self.last_weight, *(stage.weight for stage in self._stages)]
        width = max(weight.shape[-1] for weight in weights)
        return slices(n_queries, width, max(_CACHED_CELLS, _MIN_QUERIES * width))


def times(vectors: Tensor, weight: Tensor) -> Tensor:
    """Multiply row vectors by a matrix, which may be stored as its diagonal."""
    return vectors * weight if weight.ndim == 1 else vectors @ weight


def dense(weight: Tensor) -> Tensor:
    return weight.diag() if weight.ndim == 1 else weight


def _dot_bias(rows: Tensor, weights: Tensor, bias: Tensor) -> Tensor:
    return weights @ bias if bias.ndim == 1 else (weights * bias[rows]).sum(dim=1)
