"""Steps that put each column through a function that never decreases."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse, special
from sklearn.preprocessing import (
    Binarizer,
    FunctionTransformer,
    KBinsDiscretizer,
    PowerTransformer,
    QuantileTransformer,
)

from .._table import take_rows, to_dense
from .columns import Columns
from .dispatch import call_quietly, refuse, translate
from .edits import Output
from .maps import Activation, Clip, Composed, PiecewiseLinear, Power, safe_input

# With normal output, QuantileTransformer sends all that is this near an end to it.
_NEAR_AN_END = 1e-7
_MAX_ROWS_SEEN = 10_000
_EPS = np.finfo(np.float64).eps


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


class _Curve(NamedTuple):
    """One column's knots, and its values just below, at and just above each."""

    knots: np.ndarray
    below: np.ndarray
    at: np.ndarray
    above: np.ndarray


class _Inputs(NamedTuple):
    """What a step receives, on a sample of the table's rows."""

    cells: np.ndarray  # (width, n_rows), each column's sorted
    dtype: type[np.floating]
    is_sparse: bool

    @classmethod
    def of(cls, columns: Columns) -> "_Inputs":
        if columns.path is None:
            return cls(np.zeros((len(columns), 0)), np.float64, is_sparse=False)
        table = columns.circuit.adversary.table
        X = columns.path(take_rows(table.X, table.sample(_MAX_ROWS_SEEN)))
        is_narrow = (X if sparse.issparse(X) else np.asarray(X)).dtype == np.float32
        cells = np.sort(to_dense(Output.read(X).cells).T)
        return cls(cells, np.float32 if is_narrow else np.float64, sparse.issparse(X))


@translate.register(Binarizer)
def _binarizer(step: Binarizer, columns: Columns) -> Columns:
    inputs = _Inputs.of(columns)
    curve = _Curve(*np.array([[inputs.dtype(step.threshold), 0, 0, 1]], float).T)
    return columns.monotone(_with_jumps([curve] * len(columns), columns, inputs))


@translate.register(KBinsDiscretizer)
def _bins(step: KBinsDiscretizer, columns: Columns) -> Columns:
    if step.encode != "ordinal":
        refuse(step, "its one-hot bins rise and then fall")
    curves = []
    for edges in step.bin_edges_:
        inner = np.asarray(edges[1:-1], dtype=np.float64)
        knots = np.unique(inner) if len(inner) else np.zeros(1)
        below, at = (
            inner.searchsorted(knots, side) * 1.0 for side in ("left", "right")
        )
        curves.append(_Curve(knots, below, at, at))
    inputs = _Inputs.of(columns)
    if step.dtype == np.float32:
        inputs = _Inputs(inputs.cells.astype(np.float32), np.float32, is_sparse=False)
    return columns.monotone(_with_jumps(curves, columns, inputs))


@translate.register(QuantileTransformer)
def _quantiles(step: QuantileTransformer, columns: Columns) -> Columns:
    cells, dtype, is_sparse = _Inputs.of(columns)
    is_normal = step.output_distribution == "normal"
    quantiles = np.maximum.accumulate(np.nan_to_num(step.quantiles_)).astype(np.float64)
    if is_sparse and (is_normal or (quantiles[0] < 0).any()):
        refuse(step, "it leaves the zeros of a sparse matrix at 0, out of their order")
    is_narrow = (quantiles.astype(np.float32) == quantiles).mean() > 0.5
    if columns.path is None and is_narrow and not all(columns.origins):
        dtype = np.float32  # earlier steps computed them so, when it was fitted
    curves = [_ranks(column, step.references_) for column in quantiles.T]
    curves = [_cut_ends(c, dtype) if is_normal else _pin_ends(c) for c in curves]
    ranks = _with_jumps(curves, columns, _Inputs(cells, dtype, is_sparse))
    return columns.monotone(
        Composed(ranks, Activation("probit")) if is_normal else ranks
    )


def _ranks(quantiles: np.ndarray, references: np.ndarray) -> _Curve:
    """A value that several quantiles share gets the middle of their ranks."""
    knots, first, count = np.unique(quantiles, return_index=True, return_counts=True)
    below, above = references[first], references[first + count - 1]
    return _Curve(knots, below, (below + above) / 2, above)


def _pin_ends(curve: _Curve) -> _Curve:
    at = curve.at.copy()
    at[-1] = curve.above[-1]
    at[0] = 0
    return curve._replace(at=at)


def _cut_ends(curve: _Curve, dtype: type[np.floating]) -> _Curve:
    """Flatten the curve near each end, where the dtype can tell so small a distance."""
    first, last = curve.knots[[0, -1]]
    line = (
        np.repeat(curve.knots, 2),
        np.column_stack([curve.below, curve.above]).ravel(),
    )
    points = np.array(curve)
    if dtype(last) + dtype(_NEAR_AN_END) > last:
        cut = last - _NEAR_AN_END
        end = [cut, np.interp(cut, *line), 1, 1]
        points = np.column_stack([points[:, points[0] < cut], end])
    if dtype(first) - dtype(_NEAR_AN_END) < first:
        cut = first + _NEAR_AN_END
        rest = points[:, points[0] > cut]
        start = [cut, 0, 0, np.interp(cut, *line) if rest.size else 1]
        points = np.column_stack([start, rest])
    return _Curve(*points)


def _with_jumps(
    curves: list[_Curve], columns: Columns, inputs: _Inputs
) -> PiecewiseLinear:
    """Join the knots of each column by lines.

    Tied cells sit exactly on a jump, and a network reaches them by other arithmetic
    than the steps do. So the value at a jump holds within a rounding error of it.
    If the cells there are all just to one side, as 0.3 is of 3 * 0.1, it is theirs.
    """
    eps, reach = float(np.finfo(inputs.dtype).eps), columns.reach()
    offsets = np.abs(columns.values[:, [0]].toarray().ravel())
    lines, blur = [], np.zeros(len(curves))
    for j, (knots, below, at, above) in enumerate(curves):
        is_jump, size = above > below, np.abs(knots) + offsets[j]
        error = 8 * ((_EPS if columns.origins[j] else eps) * size + _EPS * reach[j])
        room = np.diff(knots, prepend=-np.inf, append=np.inf) / 4
        start = knots - np.minimum(error, room[:-1]) * is_jump
        end = np.nextafter(knots + np.minimum(error, room[1:]) + 1e-300, np.inf)
        first, last = inputs.cells[j].searchsorted([start, end])
        left, right = (
            inputs.cells[j].searchsorted(knots, s) for s in ("left", "right")
        )
        at = np.where((first < left) & (left == last), below, at)
        at = np.where((first == right) & (right < last), above, at)
        x = np.column_stack([start, start, end, end])
        y = np.column_stack([below, at, at, above])
        kept = is_jump[:, None] | (np.arange(4) == 0)
        lines.append((np.maximum.accumulate(x[kept]), y[kept]))
        blur[j] = 32 * eps * (size + reach[j])[is_jump].max(initial=0)
    length = max(len(x) for x, _ in lines)
    padded = np.empty((2, len(lines), length))
    for j, (x, y) in enumerate(lines):
        padded[:, j] = [[x[-1]], [y[-1]]]
        padded[:, j, : len(x)] = x, y
    return PiecewiseLinear(padded[0], padded[1], blur=blur)
