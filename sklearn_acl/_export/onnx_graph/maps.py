"""The monotone maps of `_translate`, as ONNX operators.

Each function takes and returns a float64 tensor of shape (n_rows, n_columns).
onnxruntime lacks many functions in that precision, so they are built from others.
"""

from collections.abc import Callable
from functools import singledispatch

import numpy as np
from numpy.polynomial import Chebyshev, chebyshev
from numpy.typing import ArrayLike
from scipy.special import ndtri

from ..._translate import maps
from .graph import Graph, Tensor

_SERIES_BELOW = 1e-5  # where two terms of a series beat the subtraction of 1
_PROBIT_DEGREE = 32


def scale_and_shift(
    graph: Graph, x: Tensor, factor: ArrayLike, shift: ArrayLike
) -> Tensor:
    return graph.add("Add", graph.add("Mul", x, factor), shift)


def logistic(graph: Graph, x: Tensor) -> Tensor:
    # onnxruntime's Sigmoid loses the digits of a small probability.
    odds_against = graph.add("Exp", graph.add("Neg", x))
    return graph.add("Div", 1.0, graph.add("Add", odds_against, 1.0))


def clip(graph: Graph, x: Tensor, low: ArrayLike, high: ArrayLike) -> Tensor:
    x = graph.add("Where", graph.add("Less", x, low), low, x)
    return graph.add("Where", graph.add("Greater", x, high), high, x)


def _near_zero(graph: Graph, x: Tensor, curvature: float, elsewhere: Tensor) -> Tensor:
    """Return x + `curvature` x² where x is tiny."""
    series = graph.add("Mul", x, scale_and_shift(graph, x, curvature, 1.0))
    is_tiny = graph.add("Less", graph.add("Abs", x), _SERIES_BELOW)
    return graph.add("Where", is_tiny, series, elsewhere)


def _log1p(graph: Graph, x: Tensor) -> Tensor:
    return _near_zero(graph, x, -0.5, graph.add("Log", graph.add("Add", x, 1.0)))


def _expm1(graph: Graph, x: Tensor) -> Tensor:
    return _near_zero(graph, x, 0.5, graph.add("Sub", graph.add("Exp", x), 1.0))


def _cbrt(graph: Graph, x: Tensor) -> Tensor:
    root = graph.add("Pow", graph.add("Abs", x), 1 / 3)
    return graph.add("Mul", graph.add("Sign", x), root)


def _arcsinh(graph: Graph, x: Tensor) -> Tensor:
    # x² can overflow, so the larger of 1 and |x| is factored out.
    unit = graph.add("Max", graph.add("Abs", x), 1.0)
    run, rise = graph.add("Min", graph.add("Abs", x), 1.0), graph.add("Div", 1.0, unit)
    squares = scale_and_shift(graph, run, run, graph.add("Mul", rise, rise))
    rest = graph.add("Add", run, graph.add("Sqrt", squares))
    size = graph.add("Add", graph.add("Log", unit), graph.add("Log", rest))
    return _near_zero(graph, x, 0.0, graph.add("Mul", graph.add("Sign", x), size))


def _log_frequency(graph: Graph, x: Tensor) -> Tensor:
    sublinear = graph.add("Add", graph.add("Log", x), 1.0)
    return graph.add("Where", graph.add("Equal", x, 0.0), 0.0, sublinear)


def _probit(graph: Graph, x: Tensor) -> Tensor:
    """Interpolate by a polynomial in √(-ln tail), in which the quantile is smooth."""
    domain = np.sqrt(-np.log([0.5, maps.TAIL]))
    fit = Chebyshev.interpolate(
        lambda t: -ndtri(np.exp(-(t**2))), _PROBIT_DEGREE, domain
    )
    x = clip(graph, x, maps.TAIL, 1 - maps.TAIL)
    tail = graph.add("Min", x, graph.add("Sub", 1.0, x))
    t = graph.add("Sqrt", graph.add("Neg", graph.add("Log", tail)))
    shift, factor = fit.mapparms()
    t = scale_and_shift(graph, t, factor, shift)
    size, *coefficients = chebyshev.cheb2poly(fit.coef)[::-1]
    for coefficient in coefficients:  # Horner's rule
        size = scale_and_shift(graph, t, size, coefficient)
    return graph.add("Mul", graph.add("Sign", graph.add("Sub", x, 0.5)), size)


def _operator(name: str) -> Callable[[Graph, Tensor], Tensor]:
    return lambda graph, x: graph.add(name, x)


_ACTIVATIONS: dict[str, Callable[[Graph, Tensor], Tensor]] = {
    **{name: _operator(name.title()) for name in ("relu", "log", "sqrt", "exp")},
    "logistic": logistic,
    "expit": logistic,
    "log1p": _log1p,
    "expm1": _expm1,
    "cbrt": _cbrt,
    "arcsinh": _arcsinh,
    "probit": _probit,
    "log_frequency": _log_frequency,
}


@singledispatch
def apply_map(function: maps.MonotoneMap, graph: Graph, x: Tensor) -> Tensor:
    raise NotImplementedError(type(function).__name__)


@apply_map.register
def _activation(function: maps.Activation, graph: Graph, x: Tensor) -> Tensor:
    if function.name not in _ACTIVATIONS:
        raise NotImplementedError(function.name)
    return _ACTIVATIONS[function.name](graph, x)


@apply_map.register
def _clip_columns(function: maps.Clip, graph: Graph, x: Tensor) -> Tensor:
    return clip(graph, x, function.low, function.high)


@apply_map.register
def _power(function: maps.Power, graph: Graph, x: Tensor) -> Tensor:
    def power(logarithm: Tensor, exponents: np.ndarray) -> Tensor:
        exponents = np.where(exponents == 0, 1e-20, exponents)  # the limit at 0
        raised = _expm1(graph, graph.add("Mul", logarithm, exponents))
        return graph.add("Div", raised, exponents)

    if function.name == "box-cox":
        return power(graph.add("Log", x), function.exponents)
    logarithm = _log1p(graph, graph.add("Abs", x))
    below = graph.add("Neg", power(logarithm, 2 - function.exponents))
    above = power(logarithm, function.exponents)
    return graph.add("Where", graph.add("Less", x, 0.0), below, above)


@apply_map.register
def _piecewise(function: maps.PiecewiseLinear, graph: Graph, x: Tensor) -> Tensor:
    """Find each cell's segment by a binary search, whose steps are written out."""
    n_columns, n_knots = function.knots.shape
    n_steps = n_knots.bit_length()
    # Entry i of a column's row is where its segment i starts. No cell reaches NaN.
    starts = np.full((n_columns, 2**n_steps), np.nan)
    starts[:, 1 : n_knots + 1] = function.knots
    table, first = graph.constant(starts.ravel()), np.arange(n_columns) * 2**n_steps
    index = graph.constant(first)
    for step in reversed(range(n_steps)):
        further = graph.add("Add", index, 2**step)
        is_reached = graph.add("GreaterOrEqual", x, graph.add("Gather", table, further))
        index = graph.add("Where", is_reached, further, index)
    index = graph.add("Add", index, np.arange(n_columns) * (n_knots + 1) - first)
    x0, y0, slope = (graph.add("Gather", a.ravel(), index) for a in function.segments)
    return scale_and_shift(graph, graph.add("Sub", x, x0), slope, y0)


@apply_map.register
def _composed(function: maps.Composed, graph: Graph, x: Tensor) -> Tensor:
    return apply_map(function.outer, graph, apply_map(function.inner, graph, x))


@apply_map.register
def _side_by_side(function: maps.SideBySide, graph: Graph, x: Tensor) -> Tensor:
    ends = np.cumsum(function.widths)
    return graph.concatenate(
        [
            apply_map(part, graph, graph.take_columns(x, range(end - width, end)))
            for part, width, end in zip(
                function.parts, function.widths, ends, strict=True
            )
        ]
    )
