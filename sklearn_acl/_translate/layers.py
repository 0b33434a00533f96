"""The few kinds of numpy layer that every supported step becomes."""

from dataclasses import dataclass

import numpy as np

from .maps import MonotoneMap

# Keeps the zero vector from being divided by zero when it is normalised.
MIN_NORM = 1e-12


@dataclass(frozen=True, eq=False)
class Affine:
    """x Wᵀ + b. A weight of one dimension is the diagonal of W."""

    weight: np.ndarray  # (n_outputs, n_inputs) or (n_outputs,)
    bias: np.ndarray  # (n_outputs,)

    def __call__(self, x: np.ndarray) -> np.ndarray:
        product = x * self.weight if self.weight.ndim == 1 else x @ self.weight.T
        return product + self.bias


@dataclass(frozen=True, eq=False)
class Nonlinearity:
    """Acts on the first `width` columns, and hands the rest on unchanged."""

    width: int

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
class Flags:
    """Appends whether given columns hold given values, which no attack changes.

    NaN becomes 0 in the columns of `may_be_missing`. Elsewhere it spreads to the
    output, since the estimator would not accept it either.
    """

    columns: np.ndarray  # (n_flags,)
    values: np.ndarray  # (n_flags,)
    may_be_missing: np.ndarray  # (n_coordinates,)

    def __call__(self, x: np.ndarray) -> np.ndarray:
        cells = x[:, self.columns]
        flags = (cells == self.values) | (np.isnan(cells) & np.isnan(self.values))
        return np.hstack([np.where(np.isnan(x) & self.may_be_missing, 0, x), flags])


@dataclass(frozen=True, eq=False)
class Network:
    """`Flags`, then `Affine` layers with one nonlinearity between each pair.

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

    @property
    def is_linear(self) -> bool:
        """Whether the output is affine in every cell that an attacker can move."""
        return not self.rest

    def first_layer(self, coordinates: np.ndarray) -> np.ndarray:
        """Return the output of `first` on rows of shape (n_rows, n_coordinates)."""
        return self.first(self.flags(coordinates) if self.flags else coordinates)

    def __call__(self, coordinates: np.ndarray) -> np.ndarray:
        x = self.first_layer(coordinates)
        for layer in self.rest:
            x = layer(x)
        return x
