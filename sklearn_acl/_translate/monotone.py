"""Steps that put each column through a function that never falls or jumps."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike
from scipy import special
from sklearn.preprocessing import (
    FunctionTransformer,
    PowerTransformer,
)

from .._data.containers import to_dense
from .columns import Columns
from .dispatch import call_quietly, refuse, translate
from .maps import Activation, Clip, Power, safe_input


def elementwise(columns: Columns, name: str) -> Columns:
    """Apply a named function to every column."""
    # Training holds moves in float32, so one that ends on a bound can overshoot it.
    return columns.monotone(Activation(name, 1e-5 * columns.reach() + 1e-12))


def clip(columns: Columns, low: ArrayLike | None, high: ArrayLike | None) -> Columns:
    ends = -np.inf if low is None else low, np.inf if high is None else high
    return columns.monotone(Clip(*(np.full(len(columns), e, float) for e in ends)))


def _named(name: str, factor: float = 1) -> Callable[[Columns], Columns]:
    return lambda columns: elementwise(columns, name).rescale(factor)


_FUNCTIONS: list[tuple[object, Callable[[Columns], Columns]]] = [
    *(
        (function, _named(function.__name__))
        for function in (np.log1p, np.log, np.sqrt, np.cbrt, np.exp, np.expm1)
    ),
    (np.arcsinh, _named("arcsinh")),
    (np.arctan, _named("arctan")),
    (np.log2, _named("log", 1 / np.log(2))),
    (np.log10, _named("log", 1 / np.log(10))),
    (special.expit, _named("expit")),
    (np.tanh, lambda columns: elementwise(columns.rescale(2), "expit").rescale(2, -1)),
]


@translate.register(FunctionTransformer)
def _function(step: FunctionTransformer, columns: Columns) -> Columns:
    options = step.kw_args or {}
    if step.func is None:
        return columns
    if step.func is np.clip and set(options) <= {"a_min", "a_max", "min", "max"}:
        ends = [options.get(f"a_{end}", options.get(end)) for end in ("min", "max")]
        if all(end is None or np.isscalar(end) for end in ends):
            return clip(columns, *ends)
    for function, translation in _FUNCTIONS:
        if step.func is function and not options:
            return translation(columns)
    refuse(step, f"its func is {getattr(step.func, '__name__', repr(step.func))}")


@translate.register(PowerTransformer)
def _power(step: PowerTransformer, columns: Columns) -> Columns:
    power = Power(step.method, step.lambdas_.astype(np.float64))
    columns = columns.monotone(power)
    if not step.standardize:
        return columns
    # Its scaler is private, so read it off where the power is 0 and far from 0.
    zero = np.full((1, len(columns)), safe_input(power))
    with np.errstate(all="ignore"):
        centre = to_dense(call_quietly(step.inverse_transform, 0 * zero))
    centre = np.where(
        np.isfinite(centre) & (np.abs(centre - zero) > 1), centre, zero + 1
    )
    shift, there = to_dense(call_quietly(step.transform, np.vstack([zero, centre])))
    return columns.rescale((there - shift) / power(centre)[0], shift)
