"""The few kinds of torch layer that every supported step becomes."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

# Keeps the zero vector from being divided by zero when it is normalised.
MIN_NORM = 1e-12


def _log1p(x: Tensor) -> Tensor:
    if (x <= -1).any():
        raise ValueError(
            "A column that goes through log1p can reach -1 or less, where it is "
            "undefined. Give the threat bounds, such as bounds=(0, None)."
        )
    return x.log1p()


_FUNCTIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": torch.relu,
    "tanh": torch.tanh,
    "logistic": torch.sigmoid,
    "log1p": _log1p,
}


def _constant(array: np.ndarray) -> nn.Parameter:
    return nn.Parameter(torch.tensor(array, dtype=torch.float64), requires_grad=False)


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


class Activation(Nonlinearity):
    """An increasing function of each column: relu, tanh, logistic or log1p."""

    def __init__(self, name: str, width: int) -> None:
        super().__init__(width)
        self.name = name

    def function(self, x: Tensor) -> Tensor:
        return _FUNCTIONS[self.name](x)


class Normalize(Nonlinearity):
    """Scales each row to unit length."""

    def function(self, x: Tensor) -> Tensor:
        return nn.functional.normalize(x, dim=1, eps=MIN_NORM)


class Flags(nn.Module):
    """Appends whether given columns hold given values, which no attack changes.

    Gaps become 0 in the columns of `may_be_missing`; elsewhere they stay NaN and
    spread to the output, since the estimator would not accept them either.
    """

    columns: Tensor
    values: Tensor
    may_be_missing: Tensor

    def __init__(
        self, columns: np.ndarray, values: np.ndarray, may_be_missing: np.ndarray
    ) -> None:
        super().__init__()
        self.register_buffer("columns", torch.tensor(columns, dtype=torch.int64))
        self.register_buffer("values", torch.tensor(values, dtype=torch.float64))
        self.register_buffer("may_be_missing", torch.tensor(may_be_missing))

    def forward(self, x: Tensor) -> Tensor:
        cells, values = x[:, self.columns], self.values.to(x)
        flags = (cells == values) | (cells.isnan() & values.isnan())
        x = x.masked_fill(x.isnan() & self.may_be_missing, 0)
        return torch.cat([x, flags.to(x)], dim=1)


@dataclass(frozen=True)
class LocalNetwork:
    """A network around fixed rows: a function from perturbations to outputs.

    The rows pass through the first layer once, in float64, so a column near 1e9 keeps
    its precision and each call pays only for the perturbation.
    """

    base: Tensor  # the first layer's output on the rows
    weight: Tensor  # the first layer's weight, per unit of perturbation
    layers: Sequence[nn.Module]  # the rest: a nonlinearity and an Affine, in turns

    def __call__(self, delta: Tensor) -> Tensor:
        x = _affine(delta.to(self.base), self.weight, self.base)
        for layer in self.layers:
            x = layer(x)
        return x

    def take(self, rows: Tensor) -> "LocalNetwork":
        return replace(self, base=self.base[rows])


class Network(nn.Module):
    """`Flags`, then `Affine` layers with one nonlinearity between each pair."""

    def __init__(
        self, flags: Flags | None, first: Affine, rest: list[nn.Module]
    ) -> None:
        super().__init__()
        self.flags = flags
        self.first = first
        self.rest = nn.Sequential(*rest)

    @property
    def is_linear(self) -> bool:
        """Whether the output is affine in every cell that an attacker can move."""
        return len(self.rest) == 0

    def forward(self, X: Tensor) -> Tensor:
        if not X.is_floating_point():
            raise TypeError(f"X must be a float32 or float64 tensor; got {X.dtype}.")
        return self.rest(self._read(X))

    def around(
        self,
        coordinates: np.ndarray,
        unit: np.ndarray,
        dtype: torch.dtype = torch.float64,
        device: Any = "cpu",
    ) -> LocalNetwork:
        """Fix the rows, leaving a function of perturbations counted in `unit`."""
        if any(getattr(layer, "name", None) == "log1p" for layer in self.rest):
            dtype = torch.float64  # raw columns travel beside it, not yet centred
        base = self._read(torch.tensor(coordinates))
        weight: Tensor = self.first.weight
        has_flags = weight.shape[-1] > len(unit)
        if weight.ndim == 1 and has_flags:
            weight = weight.diag()
        weight = weight[..., : len(unit)] * torch.as_tensor(unit)
        layers = [deepcopy(layer).to(device, dtype) for layer in self.rest]
        return LocalNetwork(base.to(device, dtype), weight.to(device, dtype), layers)

    def _read(self, X: Tensor) -> Tensor:
        return self.first(X if self.flags is None else self.flags(X))
