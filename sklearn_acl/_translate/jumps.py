"""Monotone steps that jump: thresholds, bins and quantiles."""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from sklearn.preprocessing import Binarizer, KBinsDiscretizer, QuantileTransformer

from .._data.containers import take_rows, to_dense
from .columns import Columns
from .dispatch import refuse, translate
from .edits import Output
from .maps import Activation, Composed, PiecewiseLinear

# With normal output, QuantileTransformer sends all that is this near an end to it.
_NEAR_AN_END = 1e-7
_MAX_ROWS_SEEN = 10_000
_EPS = np.finfo(np.float64).eps


class _Knots(NamedTuple):
    """One column's knots, and its values just below, at and just above each."""

    knots: np.ndarray
    below: np.ndarray
    at: np.ndarray
    above: np.ndarray


class _Sample(NamedTuple):
    """What a step receives, on a sample of the table's rows."""

    cells: np.ndarray  # (width, n_rows), each column's sorted
    dtype: type[np.floating]
    is_sparse: bool

    @classmethod
    def of(cls, columns: Columns) -> "_Sample":
        if columns.path is None:
            return cls(np.zeros((len(columns), 0)), np.float64, is_sparse=False)
        table = columns.circuit.adversary.table
        X = columns.path(take_rows(table.X, table.sample(_MAX_ROWS_SEEN)))
        is_narrow = (X if sparse.issparse(X) else np.asarray(X)).dtype == np.float32
        cells = np.sort(to_dense(Output.read(X).cells).T)
        return cls(cells, np.float32 if is_narrow else np.float64, sparse.issparse(X))


@translate.register(Binarizer)
def _binarizer(step: Binarizer, columns: Columns) -> Columns:
    return binarize(columns, step.threshold)


def binarize(columns: Columns, threshold: float) -> Columns:
    """Return 1 for each value above a threshold, else 0."""
    inputs = _Sample.of(columns)
    curve = _Knots(*np.array([[inputs.dtype(threshold), 0, 0, 1]], float).T)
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
        curves.append(_Knots(knots, below, at, at))
    inputs = _Sample.of(columns)
    if step.dtype == np.float32:
        inputs = _Sample(inputs.cells.astype(np.float32), np.float32, is_sparse=False)
    return columns.monotone(_with_jumps(curves, columns, inputs))


@translate.register(QuantileTransformer)
def _quantiles(step: QuantileTransformer, columns: Columns) -> Columns:
    cells, dtype, is_sparse = _Sample.of(columns)
    is_normal = step.output_distribution == "normal"
    quantiles = np.maximum.accumulate(np.nan_to_num(step.quantiles_)).astype(np.float64)
    if is_sparse and (is_normal or (quantiles[0] < 0).any()):
        refuse(step, "it leaves the zeros of a sparse matrix at 0, out of their order")
    is_narrow = (quantiles.astype(np.float32) == quantiles).mean() > 0.5
    if columns.path is None and is_narrow and not all(columns.origins):
        dtype = np.float32  # earlier steps computed them so, when it was fitted
    curves = [_ranks(column, step.references_) for column in quantiles.T]
    curves = [_cut_ends(c, dtype) if is_normal else _pin_ends(c) for c in curves]
    ranks = _with_jumps(curves, columns, _Sample(cells, dtype, is_sparse))
    return columns.monotone(
        Composed(ranks, Activation("probit")) if is_normal else ranks
    )


def _ranks(quantiles: np.ndarray, references: np.ndarray) -> _Knots:
    """A value that several quantiles share gets the middle of their ranks."""
    knots, first, count = np.unique(quantiles, return_index=True, return_counts=True)
    below, above = references[first], references[first + count - 1]
    return _Knots(knots, below, (below + above) / 2, above)


def _pin_ends(curve: _Knots) -> _Knots:
    at = curve.at.copy()
    at[-1] = curve.above[-1]
    at[0] = 0
    return curve._replace(at=at)


def _cut_ends(curve: _Knots, dtype: type[np.floating]) -> _Knots:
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
    return _Knots(*points)


def _with_jumps(
    curves: list[_Knots], columns: Columns, inputs: _Sample
) -> PiecewiseLinear:
    """Join the knots of each column by lines.

    Tied cells sit exactly on a jump, and a network reaches them by other arithmetic
    than the steps do. So the value at a jump holds within a rounding error of it.
    """
    eps, reach = float(np.finfo(inputs.dtype).eps), columns.reach()
    offsets = np.abs(columns.values[:, [0]].toarray().ravel())
    lines, blur = [], np.zeros(len(curves))
    for j, (curve, cells) in enumerate(zip(curves, inputs.cells, strict=True)):
        size, is_raw = np.abs(curve.knots) + offsets[j], bool(columns.origins[j])
        error = 8 * ((_EPS if is_raw else eps) * size + _EPS * reach[j])
        is_near = np.diff(curve.knots, prepend=-np.inf) <= error
        is_sheer = is_near | (curve.above > curve.below)
        blur[j] = 32 * eps * (size + reach[j])[is_sheer].max(initial=0)
        if is_near.any() and not is_raw:  # raw cells are read exactly
            curve, error = _merged(curve, is_near, cells), error[~is_near]
        lines.append(_line(curve, error, cells, is_raw))
    length = max(len(x) for x, _ in lines)
    padded = np.empty((2, len(lines), length))
    for j, (x, y) in enumerate(lines):
        padded[:, j] = [[x[-1]], [y[-1]]]
        padded[:, j, : len(x)] = x, y
    return PiecewiseLinear(padded[0], padded[1], blur=blur)


def _merged(curve: _Knots, is_near: np.ndarray, cells: np.ndarray) -> _Knots:
    """Make one jump of knots that only rounding tells apart, at the commonest."""
    knots, below, at, above = curve
    first = np.flatnonzero(~is_near)
    last = np.append(first[1:], len(knots)) - 1
    counts = cells.searchsorted(knots, "right") - cells.searchsorted(knots)
    main = np.lexsort((above - below, counts, np.cumsum(~is_near)))[last]
    return _Knots(knots[main], below[first], at[main], above[last])


def _line(
    curve: _Knots, error: np.ndarray, cells: np.ndarray, is_raw: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return the corners (x, y) of a curve; each jump has a plateau, `error` wide."""
    knots, below, at, above = curve
    is_jump, room = above > below, np.diff(knots, prepend=-np.inf, append=np.inf) / 4
    start = knots - np.minimum(error, room[:-1]) * is_jump
    end = np.nextafter(knots + np.minimum(error, room[1:]) + 1e-300, np.inf)
    first, left, last = cells.searchsorted([start, knots, end])
    right = cells.searchsorted(knots, "right")
    # The cells on a plateau may all be just to one side, as 0.3 is of 3 * 0.1.
    at = np.where((first < left) & (left == last), below, at)
    at = np.where((first == right) & (right < last), above, at)
    if is_raw:  # if some are on the knot itself, the others stay off the plateau
        start = np.where((first < left) & (left < last), knots, start)
        beyond = np.nextafter(knots + 1e-300, np.inf)
        end = np.where((first < right) & (right < last), beyond, end)
    x = np.column_stack([start, start, end, end])
    y = np.column_stack([below, at, at, above])
    kept = is_jump[:, None] | (np.arange(4) == 0)
    return np.maximum.accumulate(x[kept]), y[kept]
