"""Non-decreasing functions that act on each column by itself."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np
from scipy.special import expit

LOG1P_DOMAIN = (
    "A column that goes through log1p can reach -1 or less, where it is undefined. "
    "Give the threat bounds, such as bounds=(0, None)."
)


class MonotoneMap(Protocol):
    def __call__(self, x: np.ndarray) -> np.ndarray:
        """Map rows of shape (n_rows, n_columns), never decreasing in any cell."""


def _log1p(x: np.ndarray) -> np.ndarray:
    if (x <= -1).any():
        raise ValueError(LOG1P_DOMAIN)
    return np.log1p(x)


_FUNCTIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "relu": lambda x: np.maximum(x, 0),
    "tanh": np.tanh,
    "logistic": expit,
    "log1p": _log1p,
}


@dataclass(frozen=True)
class Activation:
    """The same function in every column: "relu", "tanh", "logistic" or "log1p"."""

    name: str

    def __call__(self, x: np.ndarray) -> np.ndarray:
        return _FUNCTIONS[self.name](x)


class Segments(NamedTuple):
    """Lines through (`x`, `y`). Each field has shape (n_columns, n_knots + 1)."""

    x: np.ndarray
    y: np.ndarray
    slope: np.ndarray


@dataclass(frozen=True, eq=False)
class PiecewiseLinear:
    """Linear interpolation between knots.

    Attributes
    ----------
    knots, values : ndarray of shape (n_columns, n_knots)
        Finite, and non-decreasing along each row. Repeat the last to pad a row.
    outer_slope : float
        The slope before the first knot and after the last.
    """

    knots: np.ndarray
    values: np.ndarray
    outer_slope: float = 0.0

    @cached_property
    def segments(self) -> Segments:
        """Segment i serves the inputs that have i knots at or below them."""
        run, rise = np.diff(self.knots), np.diff(self.values)
        inner = np.divide(rise, run, out=np.zeros_like(rise), where=run > 0)
        x, y = (np.pad(a, ((0, 0), (1, 0)), "edge") for a in (self.knots, self.values))
        slope = np.pad(inner, ((0, 0), (1, 1)), constant_values=self.outer_slope)
        return Segments(x, y, slope)

    def __call__(self, x: np.ndarray) -> np.ndarray:
        index = np.array(
            [
                knots.searchsorted(column, side="right")
                for knots, column in zip(self.knots, x.T, strict=True)
            ]
        )
        x0, y0, slope = (np.take_along_axis(a, index, 1).T for a in self.segments)
        return y0 + slope * (x - x0)
