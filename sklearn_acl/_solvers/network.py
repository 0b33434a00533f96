"""Translated layers as torch modules, whole or around fixed rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import singledispatch

import numpy as np
import torch
from torch import Tensor, nn

from .._devices import CPU
from .._translate import layers as numpy_layers
from .._translate import maps


def _log1p(x: Tensor) -> Tensor:
    if (x <= -1).any():
        raise ValueError(maps.LOG1P_DOMAIN)
    return x.log1p()


_FUNCTIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": torch.relu,
    "tanh": torch.tanh,
    "logistic": torch.sigmoid,
    "log1p": _log1p,
}
_HIDDEN_ACTIVATIONS = ("relu", "tanh", "logistic")


def _constant(array: np.ndarray) -> nn.Parameter:
    tensor = torch.tensor(array, dtype=torch.float64, device=CPU)
    return nn.Parameter(tensor, requires_grad=False)


def _affine(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    if weight.ndim == 1:
        return torch.addcmul(bias, x, weight)
    return torch.addmm(bias, x, weight.T)


class Affine(nn.Module):
    """x Wᵀ + b. A weight of one dimension is the diagonal of W."""

    def __init__(self, weight: np.ndarray, bias: np.ndarray) -> None:
        super().__init__()
        self.weight, self.bias = _constant(weight), _constant(bias)

    def forward(self, x: Tensor) -> Tensor:
        return _affine(x, self.weight.to(x), self.bias.to(x))


class Nonlinearity(nn.Module):
    """Acts on the first `width` columns, and hands the rest on unchanged."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.width = width

    def function(self, x: Tensor) -> Tensor:
        raise NotImplementedError

    def forward(self, x: Tensor) -> Tensor:
        if x.shape[1] == self.width:
            return self.function(x)
        return torch.cat([self.function(x[:, : self.width]), x[:, self.width :]], dim=1)


class Monotone(Nonlinearity):
    """A non-decreasing function of each column."""


class Activation(Monotone):
    def __init__(self, name: str, width: int) -> None:
        super().__init__(width)
        self.name = name

    def function(self, x: Tensor) -> Tensor:
        return _FUNCTIONS[self.name](x)


class PiecewiseLinear(Monotone):
    def __init__(self, function: maps.PiecewiseLinear, width: int) -> None:
        super().__init__(width)
        self.knots = _constant(function.knots)
        self.x, self.y, self.slope = map(_constant, function.segments)

    def function(self, x: Tensor) -> Tensor:
        columns = x.detach().T.contiguous()
        index = torch.searchsorted(self.knots.to(x), columns, right=True)
        x0, y0, slope = (
            a.to(x).gather(1, index).T for a in (self.x, self.y, self.slope)
        )
        return torch.addcmul(y0, slope, x - x0)


class Normalize(Nonlinearity):
    """Scales each row to unit length."""

    norm: float = 2

    def __init__(self, width: int, norm: float = 2) -> None:
        super().__init__(width)
        self.norm = norm

    def function(self, x: Tensor) -> Tensor:
        return nn.functional.normalize(x, self.norm, dim=1, eps=numpy_layers.MIN_NORM)


class Flags(nn.Module):
    """See `numpy_layers.Flags`."""

    columns: Tensor
    values: Tensor
    may_be_missing: Tensor

    def __init__(self, flags: numpy_layers.Flags) -> None:
        super().__init__()
        for name in ("columns", "values", "may_be_missing"):
            self.register_buffer(name, torch.tensor(getattr(flags, name), device=CPU))

    def forward(self, x: Tensor) -> Tensor:
        cells, values = x[:, self.columns], self.values.to(x)
        flags = (cells == values) | (cells.isnan() & values.isnan())
        x = x.masked_fill(x.isnan() & self.may_be_missing, 0)
        return torch.cat([x, flags.to(x)], dim=1)


@singledispatch
def as_module(layer: object) -> nn.Module:
    """Return the torch twin of a numpy layer."""
    raise NotImplementedError(type(layer).__name__)


@as_module.register
def _(layer: numpy_layers.Affine) -> nn.Module:
    return Affine(layer.weight, layer.bias)


@as_module.register
def _(layer: numpy_layers.Normalize) -> nn.Module:
    return Normalize(layer.width, layer.norm)


@as_module.register
def _(layer: numpy_layers.Monotone) -> nn.Module:
    if isinstance(layer.function, maps.PiecewiseLinear):
        return PiecewiseLinear(layer.function, layer.width)
    assert isinstance(layer.function, maps.Activation)
    return Activation(layer.function.name, layer.width)


class Network(nn.Module):
    """A translated network, from rows to its true outputs and gradients."""

    def __init__(self, network: numpy_layers.Network) -> None:
        super().__init__()
        self.flags = None if network.flags is None else Flags(network.flags)
        self.first = as_module(network.first)
        self.rest = nn.Sequential(*map(as_module, network.rest))

    def forward(self, X: Tensor) -> Tensor:
        if not X.is_floating_point():
            raise TypeError(f"X must be a float32 or float64 tensor; got {X.dtype}.")
        return self.rest(self.first(X if self.flags is None else self.flags(X)))


def is_preprocessing(layer: nn.Module) -> bool:
    """Whether a layer is a monotone map of input columns, and not of hidden units."""
    name = getattr(layer, "name", None)
    return isinstance(layer, Monotone) and name not in _HIDDEN_ACTIVATIONS


def _preprocessing_depth(modules: Sequence[nn.Module]) -> int:
    """Count the layers up to the `Affine` that follows the last preprocessing one."""
    return max((i + 2 for i, m in enumerate(modules) if is_preprocessing(m)), default=0)


@dataclass(frozen=True)
class LocalNetwork:
    """A network around fixed rows: a function from perturbations to outputs.

    The rows pass through the first layer once, in float64, so a column near 1e9 keeps
    its precision and each call pays only for the perturbation.
    """

    base: Tensor  # (n_rows, n_units): the first layer's output on the rows
    weight: Tensor  # the first layer's weight, per unit of perturbation
    layers: Sequence[nn.Module]  # the rest: a nonlinearity and an Affine, in turns
    # By position in `layers`: slopes, (n_rows, n_units), that replace the gradient.
    secants: dict[int, Tensor] = field(default_factory=dict)

    @classmethod
    def around(
        cls,
        network: numpy_layers.Network,
        coordinates: np.ndarray,
        unit: np.ndarray,
        dtype: torch.dtype = torch.float64,
        device: torch.device = CPU,
    ) -> "LocalNetwork":
        """Fix rows of shape (n_rows, n_coordinates); δ = 1 then moves by `unit`."""
        weight = network.first.weight
        if weight.ndim == 1 and len(weight) > len(unit):
            weight = np.diag(weight)
        modules = [as_module(layer) for layer in network.rest]
        # Until preprocessing ends, columns may not be centred, and need float64.
        depth = _preprocessing_depth(modules)
        for position, module in enumerate(modules):
            module.to(device, torch.float64 if position < depth else dtype)
        base = torch.tensor(network.first_layer(coordinates), device=CPU)
        slopes = torch.tensor(weight[..., : len(unit)] * unit, device=CPU)
        dtype = torch.float64 if depth else dtype
        return cls(base.to(device, dtype), slopes.to(device, dtype), modules)

    def __call__(self, delta: Tensor) -> Tensor:
        x = _affine(delta.to(self.base), self.weight, self.base)
        for position, layer in enumerate(self.layers):
            if position in self.secants and x.requires_grad:
                x = layer(x.detach()).addcmul(self.secants[position], x - x.detach())
            else:
                x = layer(x.to(layer.bias.dtype) if isinstance(layer, Affine) else x)
        return x

    def take(self, rows: Tensor) -> "LocalNetwork":
        secants = {position: slope[rows] for position, slope in self.secants.items()}
        return replace(self, base=self.base[rows], secants=secants)

    def with_secants(self, low: Tensor, high: Tensor) -> "LocalNetwork":
        """Keep the values, but give each preprocessing map its mean slope over a box.

        A plateau has no gradient, which would hide from PGD what lies beyond it.
        """
        low, high = _interval(
            low.to(self.base), high.to(self.base), self.weight, self.base
        )
        secants = {}
        for position in range(_preprocessing_depth(self.layers) - 1):
            layer = self.layers[position]
            if isinstance(layer, Affine):
                low, high = _interval(low, high, layer.weight, layer.bias)
            elif isinstance(layer, Monotone):
                run, low, high = high - low, layer(low), layer(high)
                if is_preprocessing(layer):
                    secants[position] = torch.where(run > 0, (high - low) / run, 0)
            else:
                break
        return replace(self, secants=secants)


def _interval(
    low: Tensor, high: Tensor, weight: Tensor, bias: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the range of an affine layer over a box."""
    centre = _affine((low + high) / 2, weight, bias)
    radius = _affine((high - low) / 2, weight.abs(), torch.zeros_like(bias))
    return centre - radius, centre + radius
