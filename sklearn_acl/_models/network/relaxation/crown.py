"""Linear bounds through a network, after CROWN.

To bound a linear function of some layer, walk back to the input and replace each
activation by the line that errs on the safe side. What is left is linear in the
perturbation, and `Region.upper_bound` bounds that.
"""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ...._exceptions import UnsupportedError
from ...._memory import slices
from ...._progress import out_of_time
from ...._search.local_network import LocalNetwork, is_preprocessing
from ...._search.network import Affine, Monotone, Normalize, PiecewiseLinear, SideBySide
from ...._search.norms import LInf
from ...._search.region import Region
from ...._search.weights import times, weight_rows
from .domain import InputSet, Perturbations
from .lines import (
    Lines,
    chord,
    enclose,
    is_relu,
    level_lines,
    steepest_secants,
    widened,
)
from .normalized import Normalized, on_principal_axes

_CACHED_CELLS = 2**16  # few enough to stay in the processor's cache
_MIN_QUERIES = 32
_TUNING_STEPS = 8
_FIRST_TUNING_STEP = 0.5
_TUNING_DECAY = 0.7
_STEEPEST_SECANT = 4  # times the chord's slope; beyond it, parallel lines are tighter


class _RelaxedLayer(NamedTuple):
    """An affine layer, and the lines around the activation that follows it."""

    weight: Tensor
    bias: Tensor  # the first layer's has a row for each row of data
    lines: Lines


class Relaxation:
    """Everything that a network may output, row by row.

    A *query* is a row's position and a vector of weights on the outputs. Queries come
    in flat lists, so effort goes to exactly the rows and units that need it.

    Attributes
    ----------
    last_weight, last_bias : Tensor
        The last affine layer.
    last_low, last_high : Tensor of shape (n_rows, n_inputs)
        The range of that layer's inputs.
    clean_outputs : Tensor of shape (n_rows, n_outputs)
    is_constant : Tensor of shape (n_rows,)
        The rows whose outputs no perturbation changes.
    """

    def __init__(self, network: LocalNetwork, region: Region) -> None:
        network = on_principal_axes(network)
        self.network, self.region = replace(network, layers=()), region
        self.clean_outputs, self._is_box = network.base, isinstance(region.norm, LInf)
        self.is_constant = torch.zeros_like(network.base[:, 0], dtype=torch.bool)
        self._start(Perturbations(region), network.weight, network.base)
        # The inputs of the last layer that each depend on a coordinate of their own.
        self._separate = region.separate()
        layers: Sequence[Any] = network.layers
        for layer, affine in zip(layers[::2], layers[1::2], strict=True):
            if isinstance(layer, Monotone):
                self._append_monotone(layer, affine)
            elif isinstance(layer, Normalize):
                self._start(Normalized(copy(self), layer), affine.weight, affine.bias)
            else:
                raise UnsupportedError(
                    f"A {type(layer).__name__} layer has no bound.", "Replace its step."
                )
            self.clean_outputs = affine(layer(self.clean_outputs))
            done = *self.network.layers, layer, affine
            self.network = replace(network, layers=done)

    def lowest(
        self, rows: Tensor, weights: Tensor, *, tune: bool = False, rough: bool = False
    ) -> Tensor:
        """Bound `weights` · outputs from below. Tuning is tighter and costs more."""
        bounds = weights.new_empty(len(rows))
        for batch in self._batches(len(rows)):
            query = rows[batch], *self._through_last_layer(rows[batch], weights[batch])
            bounds[batch] = self._tuned(*query) if tune else self._bound(*query, rough)
        return bounds

    def minimizer(self, rows: Tensor, weights: Tensor) -> Tensor:
        """Return the perturbation at which the bound on `weights` · outputs is met."""
        query = rows, *self._through_last_layer(rows, weights)
        return self._domain.minimizer(
            rows, self._walk_back(*query, self._lines(rows))[0]
        )

    def outputs_at_minimizer(self, rows: Tensor, weights: Tensor) -> Tensor:
        """Return the true outputs at the `minimizer`."""
        return self.network.take(rows)(self.minimizer(rows, weights))

    def output_range(
        self, n_tight: int, floor: float = -torch.inf
    ) -> tuple[Tensor, Tensor]:
        """Bound each output by interval arithmetic, then tighten the first `n_tight`.

        An output that stays at or below `floor` is not worth tightening.
        """
        # Not from a centre and a radius: one huge end would swallow the other.
        weight = self.last_weight.t()
        up, down = weight.relu(), -(-weight).relu()
        low = self.last_bias + times(self.last_low, up) + times(self.last_high, down)
        high = self.last_bias + times(self.last_high, up) + times(self.last_low, down)
        loose = ~self._interval_is_exact() & (high > low)
        loose[:, n_tight:] = False
        high = -self._raised(-high, -1, loose & (high > floor))
        low = self._raised(low, 1, loose & (high > floor)).minimum(high)
        return low, high

    def _start(self, domain: InputSet, weight: Tensor, bias: Tensor) -> None:
        """Make an affine layer the first, which reads `domain`."""
        self._domain, self._stages = domain, list[_RelaxedLayer]()
        self.last_weight, self.last_bias = weight, bias
        self._set_range(*domain.hull())
        self._separate = torch.zeros_like(self.last_low[0], dtype=torch.bool)

    def _append_monotone(self, layer: Monotone, affine: Affine) -> None:
        low, high = self.output_range(layer.width, 0 if is_relu(layer) else -torch.inf)
        self._separate = self.separate_outputs()
        if not is_preprocessing(layer):
            self._separate[: layer.width] = False
        if self._stages and low.shape[1] == 1 and isinstance(layer, PiecewiseLinear):
            # All that follows reads one number, so its range is all that matters.
            low, high = self._tuned_range(low, high)
            lines = level_lines(layer, low, high)
        else:
            lines = self._enclose(layer, low, high)
        stage = _RelaxedLayer(self.last_weight, self.last_bias, lines)
        low, high = map(layer, widened(layer, low, high))
        weight: Tensor = affine.weight
        # The ℓ1 penalty leaves most units at 0 on every row: drop them for good.
        live = ((low != 0) | (high != 0)).any(dim=0)
        is_dense = all(w.ndim == 2 and not w.is_sparse for w in (stage.weight, weight))
        if live.any() and not live.all() and is_dense:
            lines = Lines(*(part[:, live] for part in stage.lines))
            stage = _RelaxedLayer(stage.weight[live], stage.bias[..., live], lines)
            low, high, weight = low[:, live], high[:, live], weight[:, live]
            self._separate = self._separate[live]
        self._stages.append(stage)
        self.last_weight, self.last_bias = weight, affine.bias
        self._set_range(low, high)

    @torch.enable_grad()
    def _tuned_range(self, low: Tensor, high: Tensor) -> tuple[Tensor, Tensor]:
        """Tighten the range of a single output."""
        rows, ones = torch.arange(len(low)), torch.ones_like(low)
        high = high.fmin(-self.lowest(rows, -ones, tune=True)[:, None])
        return low.fmax(self.lowest(rows, ones, tune=True)[:, None]).fmin(high), high

    def _set_range(self, low: Tensor, high: Tensor) -> None:
        self.last_low, self.last_high = low, high
        self.is_constant = self.is_constant | (low == high).all(dim=1)

    def _enclose(self, layer: Monotone, low: Tensor, high: Tensor) -> Lines:
        parts = layer.parts if isinstance(layer, SideBySide) else [layer]
        inputs = (
            x[..., : layer.width].split([part.width for part in parts], dim=-1)
            for x in (low, self.clean_outputs, high, self._separate)
        )
        lines = zip(*map(self._enclose_map, parts, *inputs), strict=True)
        return Lines(*(torch.cat(runs, dim=1) for runs in lines)).padded(low.shape[1])

    def _enclose_map(
        self,
        layer: Monotone,
        low: Tensor,
        clean: Tensor,
        high: Tensor,
        separate: Tensor,
    ) -> Lines:
        """Choose the tightest valid lines around a map, for each of its inputs.

        `low`, `clean` and `high` have shape (n_rows, width). `separate` marks the
        inputs that each depend on a coordinate of their own.
        """
        if self._is_box and separate.all():
            return chord(layer, low, high)
        lines, has_jumps = enclose(layer, low, high), isinstance(layer.blur, Tensor)
        if self._is_box and separate.any():
            lines = chord(layer, low, high).where(separate, lines)
        elif separate.any() and isinstance(layer, PiecewiseLinear) and not has_jumps:
            secants = steepest_secants(layer, low, clean.clamp(low, high), high)
            steepest = secants.lower_slope.maximum(secants.upper_slope)
            is_gentle = steepest <= (_STEEPEST_SECANT * lines.lower_slope).clamp_min(
                layer.slope[:, 0]
            )
            lines = secants.where(separate & is_gentle, lines)
        return lines

    def _count_inputs(self, among: Tensor | bool = True) -> Tensor:
        """Count, for each output, the varying inputs in a mask that it reads."""
        varies = (self.last_high > self.last_low).any(dim=0) & among
        pattern = self.last_weight.abs().sign()
        return times(varies[None].to(pattern.dtype), pattern.t())[0]

    def separate_outputs(self) -> Tensor:
        """Find the outputs that read one separate input, which no other one reads."""
        outputs = torch.ones_like(self.clean_outputs[:1])
        n_readers = times(outputs, self.last_weight.abs().sign())[0]
        shared = ~self._separate | (n_readers > 1)
        return (self._count_inputs() <= 1) & (self._count_inputs(shared) == 0)

    def _interval_is_exact(self) -> Tensor:
        """Find the outputs that read one input of the domain, or separate ones only."""
        reads_one = self._count_inputs() <= 1
        all_separate = self._count_inputs(~self._separate) == 0
        return torch.where(
            all_separate, reads_one | self._is_box, reads_one & (not self._stages)
        )

    def _raised(self, bounds: Tensor, sign: int, wanted: Tensor) -> Tensor:
        """Improve the lower bounds on `sign` times the wanted outputs."""
        bias = self.last_bias.expand_as(bounds)
        pairs, bounds = wanted.nonzero(), bounds.clone()
        for batch in self._batches(len(pairs)):
            rows, units = pairs[batch].T
            weights = sign * weight_rows(self.last_weight, units)
            found = self._bound(rows, weights, sign * bias[rows, units], rough=True)
            bounds[rows, units] = bounds[rows, units].maximum(found)
        return bounds

    def _through_last_layer(
        self, rows: Tensor, weights: Tensor
    ) -> tuple[Tensor, Tensor]:
        shift = _dot_bias(rows, weights, self.last_bias)
        return times(weights, self.last_weight), shift

    def _lines(self, rows: Tensor) -> list[Lines]:
        return [stage.lines.take(rows) for stage in self._stages]

    def _bound(
        self,
        rows: Tensor,
        weights: Tensor,
        shift: Tensor,
        rough: bool = False,
        lines: list[Lines] | None = None,
    ) -> Tensor:
        """Bound a linear function of the last layer's inputs."""
        weights, shift = self._walk_back(
            rows, weights, shift, lines or self._lines(rows)
        )
        return shift + self._domain.lowest(rows, weights, rough=rough)

    def _tuned(self, rows: Tensor, weights: Tensor, shift: Tensor) -> Tensor:
        """Ascend the bound in the ReLUs' lower slopes, as α-CROWN does.

        Every iterate is a valid bound, so the best one counts.
        """
        lines = self._lines(rows)
        slopes = [part.lower_slope for part in lines]
        if not lines:  # any ReLUs lie before a normalisation
            return shift + self._domain.lowest(rows, weights, tune=True)
        best = self._bound(rows, weights, shift, lines=lines)
        if not any(part.tunable.any() for part in lines):
            return best
        for step in range(_TUNING_STEPS):
            if out_of_time():
                break
            slopes = [slope.detach().requires_grad_() for slope in slopes]
            tilted = list(map(Lines.tilted, lines, slopes))
            bound = self._bound(rows, weights, shift, lines=tilted)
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
        """Return a linear function of the domain that is below the given one."""
        for stage, enclosure in zip(self._stages[::-1], lines[::-1], strict=True):
            weights, slack = enclosure.pull_back(weights)
            shift = shift + slack + _dot_bias(rows, weights, stage.bias)
            weights = times(weights, stage.weight)
        return weights, shift

    def _batches(self, n_queries: int) -> list[slice]:
        weights = [self.last_weight, *(stage.weight for stage in self._stages)]
        width = max(weight.shape[-1] for weight in weights)
        return slices(n_queries, width, max(_CACHED_CELLS, _MIN_QUERIES * width))


def _dot_bias(rows: Tensor, weights: Tensor, bias: Tensor) -> Tensor:
    return weights @ bias if bias.ndim == 1 else (weights * bias[rows]).sum(dim=1)
