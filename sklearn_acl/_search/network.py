"""Translated layers as torch modules."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from .._devices import CPU
from .._translate import layers as numpy_layers
from .._translate import maps
from .weights import affine, as_tensor, interval


def _away_from_zero(function: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    """Make a function 0 at 0, with a slope of 0 in place of its infinite one."""
    return lambda x: function(x.masked_fill(x == 0, 1)) * (x != 0)


_FUNCTIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": torch.relu,
    "tanh": torch.tanh,
    "logistic": torch.sigmoid,
    "expit": torch.sigmoid,
    "log1p": torch.log1p,
    "log": torch.log,
    "sqrt": _away_from_zero(torch.sqrt),
    "cbrt": _away_from_zero(lambda x: x.sign() * x.abs().pow(1 / 3)),
    "exp": torch.exp,
    "expm1": torch.expm1,
    "arcsinh": torch.asinh,
    "arctan": torch.atan,
    "probit": lambda x: torch.special.ndtri(x.clamp(maps.TAIL, 1 - maps.TAIL)),
    "log_count": lambda x: torch.where(x > 1, 1 + x.clamp_min(1).log(), x),
    "log_frequency": _away_from_zero(lambda x: 1 + x.log()),
}


def _constant(array: numpy_layers.Weight | float) -> nn.Parameter:
    return nn.Parameter(as_tensor(array), requires_grad=False)


class Affine(nn.Module):
    """x Wᵀ + b, for a weight in any of the forms that `weights` describes."""

    def __init__(self, weight: numpy_layers.Weight, bias: np.ndarray) -> None:
        super().__init__()
        self.weight, self.bias = _constant(weight), _constant(bias)

    def forward(self, x: Tensor) -> Tensor:
        return affine(x, self.weight.to(x), self.bias.to(x))

    def interval(self, low: Tensor, high: Tensor) -> tuple[Tensor, Tensor]:
        """Return the range of each output over a box of inputs."""
        return interval(low, high, self.weight.to(low), self.bias.to(low))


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

    @property
    def blur(self) -> Tensor | float:
        """The step that this stands for lies between f(x - blur) and f(x + blur)."""
        return 0.0

    def edges(self) -> list[float]:
        """Return where each column's domain starts."""
        domain = maps.DOMAINS.get(getattr(self, "name", ""))
        return [-np.inf if domain is None else domain.edge] * self.width


class Activation(Monotone):
    def __init__(
        self, name: str, width: int, rounding: np.ndarray | float = 0.0
    ) -> None:
        super().__init__(width)
        self.name, self.rounding = name, _constant(rounding)

    def function(self, x: Tensor) -> Tensor:
        return _FUNCTIONS[self.name](maps.inside(self.name, x, self.rounding))


class Clip(Monotone):
    def __init__(self, function: maps.Clip, width: int) -> None:
        super().__init__(width)
        self.low, self.high = _constant(function.low), _constant(function.high)

    def function(self, x: Tensor) -> Tensor:
        return x.clamp(self.low.to(x), self.high.to(x))


class Power(Monotone):
    def __init__(self, function: maps.Power, width: int) -> None:
        super().__init__(width)
        self.name, self.exponents = function.name, _constant(function.exponents)

    def function(self, x: Tensor) -> Tensor:
        exponent = self.exponents.to(x)
        if self.name == "box-cox":
            sign, logarithm = torch.ones_like(x), maps.inside(self.name, x).log()
        else:
            sign = 1 - 2 * (x < 0).to(x)
            exponent = torch.where(x < 0, 2 - exponent, exponent)
            logarithm = (sign * x).log1p()
        exponent = exponent.masked_fill(exponent == 0, 1e-20)
        return sign * (exponent * logarithm).expm1() / exponent


class PiecewiseLinear(Monotone):
    def __init__(self, function: maps.PiecewiseLinear, width: int) -> None:
        super().__init__(width)
        self.knots = _constant(function.knots)
        self.x, self.y, self.slope = map(_constant, function.segments)
        self._blur = _constant(function.blur) if np.any(function.blur) else 0.0

    @property
    def blur(self) -> Tensor | float:
        return self._blur

    def function(self, x: Tensor) -> Tensor:
        columns = x.T.contiguous()
        index = torch.searchsorted(self.knots.to(x), columns.detach(), right=True)
        x0, y0, slope = (a.to(x).gather(1, index) for a in (self.x, self.y, self.slope))
        return torch.addcmul(y0, slope, columns - x0).T


class Composed(Monotone):
    def __init__(self, function: maps.Composed, width: int) -> None:
        super().__init__(width)
        self.inner = _as_monotone(function.inner, width)
        self.outer = _as_monotone(function.outer, width)

    @property
    def blur(self) -> Tensor | float:
        return self.inner.blur

    def function(self, x: Tensor) -> Tensor:
        return self.outer(self.inner(x))


class SideBySide(Monotone):
    """Several maps, `parts`, each on its own run of columns."""

    def __init__(self, function: maps.SideBySide, width: int) -> None:
        super().__init__(width)
        self.widths = list(function.widths)
        self.parts: Any = nn.ModuleList(map(_as_monotone, function.parts, self.widths))

    @property
    def blur(self) -> Tensor | float:
        like = next(self.parameters())
        return torch.cat([like.new_zeros(p.width) + p.blur for p in self.parts])

    def edges(self) -> list[float]:
        return [edge for part in self.parts for edge in part.edges()]

    def function(self, x: Tensor) -> Tensor:
        runs = zip(self.parts, x.split(self.widths, dim=1), strict=True)
        return torch.cat([part(run) for part, run in runs], dim=1)


_MODULE_OF_MAP: dict[type, Callable[[Any, int], Monotone]] = {
    maps.Activation: lambda f, width: Activation(f.name, width, f.rounding),
    maps.Clip: Clip,
    maps.Power: Power,
    maps.PiecewiseLinear: PiecewiseLinear,
    maps.Composed: Composed,
    maps.SideBySide: SideBySide,
}


def _as_monotone(function: maps.MonotoneMap, width: int) -> Monotone:
    return _MODULE_OF_MAP[type(function)](function, width)


class Normalize(Nonlinearity):
    """Scales each row to unit length."""

    def __init__(self, width: int, norm: float = 2) -> None:
        super().__init__(width)
        self.norm = norm

    def function(self, x: Tensor) -> Tensor:
        return nn.functional.normalize(x, self.norm, dim=1, eps=numpy_layers.MIN_NORM)


class Opaque(Nonlinearity):
    """The user's own torch module."""

    def __init__(self, layer: numpy_layers.Opaque) -> None:
        super().__init__(layer.width)
        self.layer, self.module = layer, layer.module

    def function(self, x: Tensor) -> Tensor:
        return self.layer.run(x)


class Called(Nonlinearity):
    """The user's own code. Its values are true, and its gradient is only a guide."""

    def __init__(self, layer: numpy_layers.Called) -> None:
        super().__init__(layer.width)
        self.layer = layer

    def forward(self, x: Tensor, room: Tensor | None = None) -> Tensor:
        """`room`, (2, n_rows, n_coordinates), is how far δ may still fall and rise."""
        if room is not None:
            room = room[..., self.layer.callee.coordinates]
        outputs = _Call.apply(x[:, : self.width], self.layer, room)
        return torch.cat([outputs, x[:, self.width :]], dim=1)


class _Call(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, layer: numpy_layers.Called, room: Tensor | None
    ) -> Tensor:
        ctx.inputs, ctx.layer, ctx.room = x.numpy(force=True), layer, room
        return x.new_tensor(layer.apply(ctx.inputs))

    @staticmethod
    def backward(ctx: Any, weights: Tensor) -> tuple[Tensor, None, None]:  # type: ignore[override]
        room = None if ctx.room is None else ctx.room.numpy(force=True)
        slopes = ctx.layer.slopes(ctx.inputs, weights.numpy(force=True), room)
        return weights.new_tensor(slopes), None, None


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


_MODULE_OF_LAYER: dict[type, Callable[[Any], nn.Module]] = {
    numpy_layers.Affine: lambda layer: Affine(layer.weight, layer.bias),
    numpy_layers.Normalize: lambda layer: Normalize(layer.width, layer.norm),
    numpy_layers.Monotone: lambda layer: _as_monotone(layer.function, layer.width),
    numpy_layers.Opaque: Opaque,
    numpy_layers.Called: Called,
}


def as_module(layer: numpy_layers.Affine | numpy_layers.Nonlinearity) -> nn.Module:
    """Return the torch equivalent of a numpy layer."""
    return _MODULE_OF_LAYER[type(layer)](layer)


class Network(nn.Module):
    """A network that was translated for any rows, with true outputs and gradients."""

    def __init__(self, network: numpy_layers.Network) -> None:
        super().__init__()
        self.flags = None if network.flags is None else Flags(network.flags)
        self.first = as_module(network.first)
        self.rest = nn.Sequential(*map(as_module, network.rest))

    def forward(self, X: Tensor) -> Tensor:
        if not X.is_floating_point():
            raise TypeError(f"X must be a float32 or float64 tensor; got {X.dtype}.")
        # In float32, a tied cell would round to either side of its jump.
        has_jumps = any(isinstance(m, PiecewiseLinear) for m in self.rest.modules())
        x = X if self.flags is None else self.flags(X)
        x = x.double() if has_jumps and x.device.type != "mps" else x
        huge = torch.finfo(x.dtype).max ** 0.5  # 0 times infinity would be NaN
        x = x.nan_to_num(torch.nan, huge, -huge)
        return _cast_keeping_argmax(self.rest(self.first(x)), X.dtype)


def _cast_keeping_argmax(logits: Tensor, dtype: torch.dtype) -> Tensor:
    """Where rounding ties the greatest logit with an earlier one, raise it a step."""
    cast, best = logits.to(dtype), logits.argmax(dim=1, keepdim=True)
    if dtype == logits.dtype:
        return cast
    top = cast.detach().gather(1, best)
    step = top.nextafter(top.new_tensor(torch.inf)) - top
    is_lost = cast.argmax(dim=1, keepdim=True) != best
    return cast.scatter_add(1, best, step.where(is_lost, 0))
