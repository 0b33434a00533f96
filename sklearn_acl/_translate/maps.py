"""Non-decreasing functions that act on each column by itself."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, NoReturn, Protocol

import numpy as np
from scipy.special import expit, ndtri

HIDDEN_ACTIVATIONS = ("relu", "tanh", "logistic")
# Where QuantileTransformer cuts off the tails of the normal distribution.
TAIL = 1e-7 - np.spacing(1)


class MonotoneMap(Protocol):
    def __call__(self, x: np.ndarray) -> np.ndarray:
        """Map rows of shape (n_rows, n_columns), never decreasing in any cell."""


class Domain(NamedTuple):
    """The inputs above `edge` and, if `is_closed`, that value too."""

    function: str
    edge: float
    is_closed: bool

    def raise_outside(self) -> NoReturn:
        reached = f"less than {self.edge}" if self.is_closed else f"{self.edge} or less"
        bound = 0 if self.is_closed or self.edge < 0 else 0.001
        raise ValueError(
            f"A column that goes through {self.function} can reach {reached}, where "
            f"it is undefined. Give the threat bounds, such as bounds=({bound}, None)."
        )


_SUBLINEAR_TF = Domain("TfidfTransformer's sublinear_tf", 0, is_closed=True)
DOMAINS = {
    "log1p": Domain("log1p", -1, is_closed=False),
    "log": Domain("a logarithm", 0, is_closed=False),
    "sqrt": Domain("sqrt", 0, is_closed=True),
    "log_count": _SUBLINEAR_TF,
    "log_frequency": _SUBLINEAR_TF,
    "box-cox": Domain("PowerTransformer's Box-Cox method", 0, is_closed=False),
}

_FUNCTIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "relu": lambda x: np.maximum(x, 0),
    "tanh": np.tanh,
    "logistic": expit,
    "expit": expit,  # of an input column, where "logistic" is of a hidden unit
    "log1p": np.log1p,
    "log": np.log,
    "sqrt": np.sqrt,
    "cbrt": np.cbrt,
    "exp": np.exp,
    "expm1": np.expm1,
    "arcsinh": np.arcsinh,
    "arctan": np.arctan,
    "probit": lambda x: ndtri(x.clip(TAIL, 1 - TAIL)),
    # 1 + log(x) for x > 0 dives just above 0. "log_count" agrees with it on whole
    # numbers and joins them monotonically. "log_frequency" is exact, for export only.
    "log_count": lambda x: np.minimum(x, 1) + np.log(np.maximum(x, 1)),
    "log_frequency": lambda x: (x > 0) + np.log(np.where(x == 0, 1, x)),
}


def inside(name: str, x: Any, rounding: Any = 0) -> Any:
    """Check an array or tensor of inputs, forgiving `rounding` past a closed edge."""
    if (domain := DOMAINS.get(name)) is None:
        return x
    if (x < domain.edge - rounding if domain.is_closed else x <= domain.edge).any():
        domain.raise_outside()
    return x.clip(min=domain.edge)


@dataclass(frozen=True, eq=False)
class Activation:
    """The same named function in every column.

    Attributes
    ----------
    name : str
    rounding : float or ndarray of shape (n_columns,)
        How far a move that ends on the edge of the domain may overshoot it.
    """

    name: str
    rounding: np.ndarray | float = 0.0

    def __call__(self, x: np.ndarray) -> np.ndarray:
        return _FUNCTIONS[self.name](inside(self.name, x, self.rounding))


@dataclass(frozen=True, eq=False)
class Clip:
    low: np.ndarray  # (n_columns,)
    high: np.ndarray

    def __call__(self, x: np.ndarray) -> np.ndarray:
        return x.clip(self.low, self.high)


@dataclass(frozen=True, eq=False)
class Power:
    """The "box-cox" or "yeo-johnson" transformation."""

    name: str
    exponents: np.ndarray  # (n_columns,)

    def __call__(self, x: np.ndarray) -> np.ndarray:
        if self.name == "box-cox":
            return _power(np.log(inside(self.name, x)), self.exponents)
        above = _power(np.log1p(np.maximum(x, 0)), self.exponents)
        return above - _power(np.log1p(np.maximum(-x, 0)), 2 - self.exponents)


def _power(logarithm: np.ndarray, exponent: np.ndarray) -> np.ndarray:
    """Return (x^λ - 1) / λ from log x. A tiny λ stands in for the limit at 0."""
    exponent = np.where(exponent == 0, 1e-20, exponent)
    return np.expm1(exponent * logarithm) / exponent


class Segments(NamedTuple):
    """Lines through (`x`, `y`). Each field has shape (n_columns, n_knots + 1)."""

    x: np.ndarray
    y: np.ndarray
    slope: np.ndarray


@dataclass(frozen=True, eq=False)
class PiecewiseLinear:
    """Linear interpolation between knots. A repeated knot is a jump.

    Attributes
    ----------
    knots, values : ndarray of shape (n_columns, n_knots)
        Finite, and non-decreasing along each row. Repeat the last to pad a row.
    outer_slope : float
        The slope before the first knot and after the last.
    blur : float or ndarray of shape (n_columns,)
        How far from its knot rounding may put a jump of the step that this stands for.
    """

    knots: np.ndarray
    values: np.ndarray
    outer_slope: float = 0.0
    blur: np.ndarray | float = 0.0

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


@dataclass(frozen=True, eq=False)
class Composed:
    inner: MonotoneMap
    outer: MonotoneMap

    def __call__(self, x: np.ndarray) -> np.ndarray:
        return self.outer(self.inner(x))


@dataclass(frozen=True, eq=False)
class SideBySide:
    """Several maps, each on its own run of columns."""

    parts: tuple[MonotoneMap, ...]
    widths: tuple[int, ...]

    def __call__(self, x: np.ndarray) -> np.ndarray:
        runs = np.split(x, np.cumsum(self.widths)[:-1], axis=1)
        return np.hstack([f(run) for f, run in zip(self.parts, runs, strict=True)])


def safe_input(function: MonotoneMap) -> float:
    """Return a value in the domain of a map, to stand in for a missing one."""
    return 1.0 if getattr(function, "name", None) in ("log", "box-cox") else 0.0
