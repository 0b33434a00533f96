"""Enclose a formula between two parallel planes over a box (affine arithmetic)."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from .expressions import Expression


class Enclosure(NamedTuple):
    """A value that depends on the moves of some columns, row by row.

    It lies in [`low`, `high`], and exceeds `slope` · moves by [`below`, `above`].
    """

    slope: np.ndarray  # (n_rows, n_columns)
    below: np.ndarray  # (n_rows,), like the rest
    above: np.ndarray
    low: np.ndarray
    high: np.ndarray


def enclose(expression: Expression, columns: Mapping[str, Enclosure]) -> Enclosure:
    """Enclose every finite value of a formula. An end that is unknown is infinite."""
    like = next(iter(columns.values()))

    def constant(number: float) -> Enclosure:
        return Enclosure(
            np.zeros_like(like.slope), *[np.full_like(like.low, number)] * 4
        )

    with np.errstate(all="ignore"):
        return expression.fold(
            columns, constant, lambda name, *parts: _without_nan(_RULES[name](*parts))
        )


def _without_nan(x: Enclosure) -> Enclosure:
    """Fall back on the interval wherever the planes are not finite."""
    low = np.where(x.low < np.inf, x.low, -np.inf)
    high = np.where(x.high > -np.inf, x.high, np.inf)
    holds = np.isfinite(x.slope.sum(axis=1) + x.below + x.above)
    below, above = np.where(holds, x.below, low), np.where(holds, x.above, high)
    return Enclosure(np.where(holds[:, None], x.slope, 0), below, above, low, high)


def _add(x: Enclosure, y: Enclosure) -> Enclosure:
    return Enclosure(*map(np.add, x, y))


def _negative(x: Enclosure) -> Enclosure:
    return Enclosure(-x.slope, -x.above, -x.below, -x.high, -x.low)


def _linear(
    terms: list[tuple[np.ndarray, Enclosure]], rest: np.ndarray, values: np.ndarray
) -> Enclosure:
    """Enclose Σ factor × term + rest, given the extremes of the rest and the whole."""
    slope = np.sum([factor[:, None] * x.slope for factor, x in terms], axis=0)
    ends = [
        np.sort([factor * x.below, factor * x.above], axis=0) for factor, x in terms
    ]
    below, above = np.sum(ends, axis=0) + np.array([rest.min(axis=0), rest.max(axis=0)])
    return Enclosure(slope, below, above, values.min(axis=0), values.max(axis=0))


def _multiply(x: Enclosure, y: Enclosure) -> Enclosure:
    """Take the tangent plane at the centre, from which the corners stray furthest."""
    a, b = (x.low + x.high) / 2, (y.low + y.high) / 2
    error = (x.high - a) * (y.high - b)
    corners = np.array([i * j for i in (x.low, x.high) for j in (y.low, y.high)])
    return _linear([(b, x), (a, y)], np.array([-error, error]) - a * b, corners)


def _curve(
    function: Callable[[np.ndarray], np.ndarray],
    point_of_slope: Callable[[np.ndarray], np.ndarray],
    x: Enclosure,
    least: float = -np.inf,
) -> Enclosure:
    """Enclose a function, defined from `least` up, between two copies of its chord."""
    low, high = np.maximum(x.low, least), np.maximum(x.high, least)
    slope = np.where(high > low, (function(high) - function(low)) / (high - low), 0)
    # It strays furthest at an end, at a kink at 0, or where it runs parallel.
    parallel = np.nan_to_num(point_of_slope(slope))
    inner = np.clip([parallel, -parallel, np.zeros_like(low)], low, high)
    points = np.vstack([low, high, inner])
    values = function(points)
    return _linear([(slope, x)], values - slope * points, values)


def _power(x: Enclosure, exponent: np.ndarray | float) -> Enclosure:
    result = _curve(
        lambda base: np.float_power(base, exponent),
        lambda slope: np.float_power(abs(slope / exponent), np.divide(1, exponent - 1)),
        x,
        least=0 if np.any(exponent % 1) else -np.inf,
    )
    has_pole = (exponent < 0) & (x.low <= 0) & (x.high >= 0)
    ends = (np.where(has_pole, np.nan, end) for end in result[1:])
    return _without_nan(Enclosure(result.slope, *ends))


def _maximum(x: Enclosure, y: Enclosure) -> Enclosure:
    difference = _without_nan(_add(x, _negative(y)))
    excess = _curve(lambda z: np.maximum(z, 0), np.zeros_like, difference)
    low, high = np.maximum(x.low, y.low), np.maximum(x.high, y.high)
    return _add(y, excess)._replace(low=low, high=high)


_RULES: dict[str, Callable[..., Enclosure]] = {
    "add": _add,
    "subtract": lambda x, y: _add(x, _negative(y)),
    "multiply": _multiply,
    "divide": lambda x, y: _multiply(x, _power(y, -1.0)),
    "float_power": lambda x, exponent: _power(x, exponent.low),
    "maximum": _maximum,
    "minimum": lambda x, y: _negative(_maximum(_negative(x), _negative(y))),
    "sqrt": partial(_power, exponent=0.5),
    "abs": partial(_curve, np.abs, np.zeros_like),
    "exp": partial(_curve, np.exp, np.log),
    "log": partial(_curve, np.log, np.reciprocal, least=0),
    "log1p": partial(_curve, np.log1p, lambda slope: 1 / slope - 1, least=-1),
    "log2": partial(_curve, np.log2, lambda slope: 1 / (slope * np.log(2)), least=0),
    "log10": partial(_curve, np.log10, lambda slope: 1 / (slope * np.log(10)), least=0),
}
