"""The few kinds of numpy layer that every supported step becomes."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol, TypeAlias

import numpy as np
from scipy import sparse

from .._data.containers import to_dense
from .maps import MonotoneMap

# Keeps the zero vector from being divided by zero when it is normalised.
MIN_NORM = 1e-12
# Ends the reason why an `Opaque` layer, though true, leaves its network unproven.
NO_BOUND = "runs a torch module, which has no bound"
# Stands in for infinity, which a weight of 0 would turn into NaN.
_HUGE = 1e150

# Of shape (n_outputs, n_inputs), or of shape (n_outputs,) for a diagonal matrix.
Weight: TypeAlias = np.ndarray | sparse.csr_array


def without_infinity(x: np.ndarray, nan: float = np.nan) -> np.ndarray:
    return np.nan_to_num(x, nan=nan, posinf=_HUGE, neginf=-_HUGE)


@dataclass(frozen=True, eq=False)
class Affine:
    """x Wᵀ + b. W is diagonal, dense or, if it is wide and nearly empty, sparse."""

    weight: Weight
    bias: np.ndarray  # (n_outputs,)

    def __call__(self, x: np.ndarray) -> np.ndarray:
        product = x * self.weight if self.weight.ndim == 1 else x @ self.weight.T
        return np.add(product, self.bias, order="C")


@dataclass(frozen=True, eq=False)
class Nonlinearity:
    """Acts on the first `width` columns, and hands the rest on unchanged."""

    width: int

    @property
    def n_outputs(self) -> int:
        return self.width

    def apply(self, x: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def __call__(self, x: np.ndarray) -> np.ndarray:
        return np.hstack([self.apply(x[:, : self.width]), x[:, self.width :]])


@dataclass(frozen=True, eq=False)
class Monotone(Nonlinearity):
    """A non-decreasing function of each column."""

    function: MonotoneMap

    def apply(self, x: np.ndarray) -> np.ndarray:
        return self.function(x)


@dataclass(frozen=True, eq=False)
class Normalize(Nonlinearity):
    """Scales each row to unit length in the ℓ1, ℓ2 or ℓ∞ norm."""

    norm: float = 2

    def apply(self, x: np.ndarray) -> np.ndarray:
        return x / np.linalg.norm(x, self.norm, 1, keepdims=True).clip(min=MIN_NORM)


@dataclass(frozen=True, eq=False)
class Opaque(Nonlinearity):
    """A frozen torch module, which has a true gradient and no bound."""

    module: Any

    @cached_property
    def n_outputs(self) -> int:
        return self.apply(np.ones((2, self.width))).shape[1]

    def apply(self, x: np.ndarray) -> np.ndarray:
        import torch

        return self.run(torch.tensor(x, device="cpu")).numpy(force=True)

    def run(self, x: Any) -> Any:
        """Map a tensor, in the module's own dtype and on its device."""
        return self.module(x.to(next(self.module.parameters(), x))).to(x)


class Callee(Protocol):
    """The user's own code, as a function of a row's position and coordinates."""

    name: str
    coordinates: np.ndarray  # (n_inputs,): those that it reads
    n_outputs: int

    def __call__(self, x: np.ndarray) -> np.ndarray:
        """Map (n_rows, 1 + n_inputs) to (n_rows, n_outputs)."""

    def slopes(
        self, x: np.ndarray, weights: np.ndarray, room: np.ndarray | None
    ) -> np.ndarray:
        """Estimate the gradient of `weights` · outputs, in the shape of `x`."""


@dataclass(frozen=True, eq=False)
class Called(Nonlinearity):
    """A step that cannot be read. Its values are true, and its slopes are estimates.

    Attributes
    ----------
    callee : Callee
    kept : ndarray of bool, shape (2 * n_outputs,)
        What to hand on: of the outputs, with NaN as 0, and then of a flag for each NaN.
    may_be_missing : ndarray of bool, shape (n_outputs,)
    """

    callee: Callee
    kept: np.ndarray
    may_be_missing: np.ndarray

    @property
    def n_outputs(self) -> int:
        return int(self.kept.sum())

    def apply(self, x: np.ndarray) -> np.ndarray:
        values = self.callee(x)
        missing = np.isnan(values)
        if (np.isinf(values) | missing)[:, ~self.may_be_missing].any():
            raise ValueError(
                f"{self.callee.name} returns NaN or infinity for rows that the threat "
                "allows. Give the threat bounds that keep its inputs valid, such as a "
                "divisor above 0."
            )
        return np.hstack([without_infinity(values, nan=0), missing])[:, self.kept]

    def slopes(
        self, x: np.ndarray, weights: np.ndarray, room: np.ndarray | None
    ) -> np.ndarray:
        """See `Callee.slopes`; here `weights` has a column for each kept output."""
        spread = np.zeros((len(x), len(self.kept)))
        spread[:, self.kept] = weights
        return self.callee.slopes(x, spread[:, : self.callee.n_outputs], room)


@dataclass(frozen=True, eq=False)
class Flags:
    """Whether given columns hold given values, which no attack changes.

    NaN becomes 0 in the columns of `may_be_missing`. Elsewhere it spreads to the
    output, since the estimator would not accept it either.
    """

    columns: np.ndarray  # (n_flags,)
    values: np.ndarray  # (n_flags,)
    may_be_missing: np.ndarray  # (n_coordinates,)

    def raised(self, x: np.ndarray) -> sparse.csr_array:
        """Return the flags of some rows, (n_rows, n_flags), by binary search."""
        read = np.unique(self.columns)
        keys, cells = _pairs(self.columns, self.values), _pairs(read, x[:, read])
        order = keys.argsort()
        flags = order[keys.searchsorted(cells, sorter=order).clip(max=len(keys) - 1)]
        found = keys[flags] == cells
        at = found.nonzero()[0], flags[found]
        return sparse.csr_array((np.ones(len(at[0])), at), shape=(len(x), len(keys)))


def _pairs(columns: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """Make (column, cell) one sortable number, in which NaN equals NaN."""
    return columns + np.isnan(cells) / 2 + 1j * np.nan_to_num(cells)


@dataclass(frozen=True, eq=False)
class Constants:
    """Values that no attack changes, tabulated for the rows of one table."""

    values: sparse.csr_array  # (n_rows_in_table, n_constants)
    find_rows: Callable[[np.ndarray], np.ndarray]  # from their coordinates


@dataclass(frozen=True, eq=False)
class Network:
    """`Affine` layers, with one nonlinearity between each pair.

    The first reads a row's coordinates, then its flags, then its constants.

    Attributes
    ----------
    unproven : tuple of str
        Why the network may differ from the steps that it came from, such as
        "MyScaler overrides transform". It can then guide an attack, but prove nothing.
    """

    flags: Flags | None
    first: Affine
    rest: tuple[Affine | Nonlinearity, ...]
    unproven: tuple[str, ...] = ()
    constants: Constants | None = None
    has_switches: bool = False

    @property
    def is_linear(self) -> bool:
        """Whether the output is affine in every cell that an attacker can move."""
        return not self.rest

    @cached_property
    def slopes(self) -> Weight:
        """The part of the first weight that reads the coordinates."""
        n_fixed = 0 if self.flags is None else len(self.flags.columns)
        n_fixed += 0 if self.constants is None else self.constants.values.shape[1]
        return self.first.weight[:, :-n_fixed] if n_fixed else self.first.weight

    def first_layer(self, coordinates: np.ndarray) -> np.ndarray:
        """Return the output of `first` on rows of shape (n_rows, n_coordinates)."""
        x, fixed = coordinates, []
        if not np.isfinite(x).all():
            x = without_infinity(x)
            if self.flags is not None:
                x[np.isnan(x) & self.flags.may_be_missing] = 0
        if self.flags is not None:
            fixed.append(self.flags.raised(coordinates))
        if self.constants is not None:
            fixed.append(self.constants.values[self.constants.find_rows(coordinates)])
        output = Affine(self.slopes, self.first.bias)(x)
        if self.slopes is not self.first.weight:
            weight = self.first.weight[:, x.shape[1] :]
            output += to_dense(sparse.hstack(fixed, format="csr") @ weight.T)
        return output

    def __call__(self, coordinates: np.ndarray) -> np.ndarray:
        x = self.first_layer(coordinates)
        for layer in self.rest:
            x = layer(x)
        return x
