"""Trees of any library, in the precision in which that library compares.

ONNX's tree operators give float32 sums, and skl2onnx rounds thresholds to float32,
which misroutes a column of timestamps. So all trees descend a level at a time instead.
"""

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.ensemble import HistGradientBoostingClassifier

from ..._data.containers import to_dense
from ..._data.table import Table
from ..._exceptions import UnsupportedError
from ..._models.trees.reading import read_ensemble
from ..._models.trees.reading.ensemble import CATEGORY_BITS, Ensemble, Nodes
from ..._typing import TableLike
from .categorical import level_codes
from .columns import Columns, refuse
from .graph import Graph, Tensor
from .maps import logistic

# Relative differences between this model's arithmetic and that of the steps.
_FLOAT32_ERROR, _FLOAT64_ERROR = 3e-7, 1e-13


def tree_scores(
    head: BaseEstimator, columns: Columns, X: TableLike, method: str
) -> Columns:
    """Export "predict_proba" or "decision_function" of a tree model that is given X."""
    graph, n_classes = columns.graph, len(head.classes_)
    try:
        ensemble = read_ensemble(head, sparse.issparse(X))
    except UnsupportedError as error:
        refuse(head, error.problem.split(": ", 1)[-1].rstrip("."))
    if ensemble.unproven:
        refuse(head, "; ".join(ensemble.unproven))
    nodes, thresholds = ensemble.nodes, ensemble.nodes.threshold
    x = _features(head, ensemble, columns, X)
    if side := _side_of_ties(head):
        thresholds = thresholds + side * _rounding(ensemble, columns, x, X)
    leaves = _descend(graph, x, nodes, thresholds)
    values = graph.add("Gather", nodes.values, leaves)  # (n_rows, n_trees, n_classes)
    sums = graph.add("ReduceSum", values, [1], keepdims=0)
    sums = graph.add("Add", sums, ensemble.base)
    if method == "decision_function":
        margins = Columns.of(graph, sums, n_classes)
        return margins.select([1]) if n_classes == 2 else margins
    scores = graph.add("Div", sums, 1 / ensemble.scale)  # 35 trees of 100 give 0.35
    if ensemble.link == "softmax":
        scores = graph.add("Softmax", scores)
    elif ensemble.link == "sigmoid":
        scores = logistic(graph, scores)
    return Columns.of(graph, scores, n_classes)


def _side_of_ties(head: BaseEstimator) -> int:
    """Return 1 if training rows lie on thresholds and go left, -1 if right, else 0.

    Those rows, and all that share their values, must keep to that side when an earlier
    step's last digit comes out differently. Other models split halfway between values.
    """
    if isinstance(head, HistGradientBoostingClassifier):
        return 1
    return -1 if hasattr(head, "get_booster") else 0


def _rounding(
    ensemble: Ensemble, columns: Columns, x: Tensor, X: TableLike
) -> np.ndarray:
    """Estimate how far rounding can move a value on each node's threshold.

    `x` holds the exported features, and `X` what the real steps made of the sample.
    """
    graph, nodes = columns.graph, ensemble.nodes
    ours, theirs = map(np.nan_to_num, (graph.evaluate(x)[:, :-1], ensemble.encode(X)))
    errors = np.abs(ours - theirs)
    # scikit-learn's steps keep a float32 input in float32, which shows in their output.
    cells = np.nan_to_num(
        to_dense(Table(X).cells[:, ensemble.columns]), posinf=0, neginf=0
    )
    is_narrow = (cells == cells.astype(np.float32)).all(axis=0)
    is_narrow &= any(rows.dtype == np.float32 for rows in graph.sample.values())
    rounding = np.zeros(len(nodes.threshold))
    for feature, position in enumerate(ensemble.columns):
        splits = (nodes.feature == feature) & np.isfinite(nodes.threshold)
        if splits.any() and not columns.items[position].is_input:
            size = np.abs(nodes.threshold[splits])
            share = _FLOAT32_ERROR if is_narrow[feature] else _FLOAT64_ERROR
            measured = 2 * np.quantile(errors[:, feature], 0.9)
            rounding[splits] = share * (size + np.median(size)) + measured
    return rounding


def _features(
    head: BaseEstimator, ensemble: Ensemble, columns: Columns, X: TableLike
) -> Tensor:
    """Return what the trees read, of shape (n_rows, n_features + 1); NaN if missing."""
    graph, categories, parts = columns.graph, ensemble.categories(X), []
    for position in ensemble.columns:
        column = columns.select([position])
        if position in categories:
            levels = categories[position]
            codes = np.append(np.arange(len(levels)), np.nan)
            found = graph.add("Gather", codes, level_codes(head, column, levels))
            column = Columns.of(graph, found, 1)
        parts.append(column)
    # A leaf reads this last column, so that trees without a split have one too.
    zeros = graph.add("Expand", 0.0, graph.add("Shape", columns.select([0]).tensor()))
    x = Columns.side_by_side([*parts, Columns.of(graph, zeros, 1)]).numbers(head)
    x = graph.cast(graph.cast(x, ensemble.input_dtype), np.float64)
    if ensemble.zero:
        is_zero = graph.add("LessOrEqual", graph.add("Abs", x), ensemble.zero)
        x = graph.add("Where", is_zero, 0.0, x)
    can_hold_marker = np.ones(len(parts) + 1, dtype=bool)
    if not ensemble.markers_in_categories:
        can_hold_marker[ensemble.nodes.feature[ensemble.nodes.is_categorical]] = False
    for marker in ensemble.markers:
        is_marker = graph.add("And", graph.add("Equal", x, marker), can_hold_marker)
        x = graph.add("Where", is_marker, np.nan, x)
    return x


def _descend(graph: Graph, x: Tensor, nodes: Nodes, thresholds: np.ndarray) -> Tensor:
    """Return the leaf that each row reaches, of shape (n_rows, n_trees)."""
    is_leaf = nodes.feature < 0
    # A row that has reached a leaf stays there, while deeper trees go on.
    children = np.where(
        is_leaf[:, None], np.arange(len(is_leaf))[:, None], nodes.children
    )
    if_missing = np.where(nodes.missing_goes_left, *children.T)
    tables = [
        graph.constant(table)
        for table in (
            nodes.feature.astype(np.int64),
            thresholds,
            *children.T,
            if_missing,
        )
    ]
    listed = _ListedCategories(graph, nodes) if nodes.is_categorical.any() else None
    n_rows_by_1 = graph.add("Shape", graph.take_columns(x, [0]))
    at = graph.add("Expand", nodes.roots[None], n_rows_by_1)
    level = nodes.roots
    while len(level := nodes.children[level[~is_leaf[level]]].ravel()):
        feature, threshold, left, right, missing = (
            graph.add("Gather", table, at) for table in tables
        )
        values = graph.add("GatherElements", x, feature, axis=1)
        goes_left = graph.add("LessOrEqual", values, threshold)
        if listed:
            goes_left = listed.decide(at, values, goes_left)
        at = graph.add("Where", goes_left, left, right)
        at = graph.add("Where", graph.add("IsNaN", values), missing, at)
    return at


class _ListedCategories:
    """A table of whether each code goes left, with a row for each categorical split."""

    def __init__(self, graph: Graph, nodes: Nodes) -> None:
        splits, codes = np.divmod(
            nodes.left_categories.astype(np.int64), 2**CATEGORY_BITS
        )
        # The first and the last column, and row 0 for the other nodes, list nothing.
        self._last_code = float(codes.max(initial=0) + 1)
        rows = nodes.is_categorical.cumsum() * nodes.is_categorical
        table = np.zeros((rows.max() + 1, int(self._last_code) + 2), dtype=bool)
        table[rows[splits], codes + 1] = True
        self._graph = graph
        self._table = graph.constant(table.ravel())
        self._code_zero = graph.constant(rows * table.shape[1] + 1)
        self._is_numeric = graph.constant(~nodes.is_categorical)

    def decide(self, at: Tensor, values: Tensor, is_below: Tensor) -> Tensor:
        """Return who goes left. All three have the shape (n_rows, n_trees)."""
        add = self._graph.add
        codes = add("Where", add("IsNaN", values), -1.0, values)
        codes = self._graph.cast(add("Clip", codes, -1.0, self._last_code), np.int64)
        cells = add("Add", add("Gather", self._code_zero, at), codes)
        is_below = add("And", is_below, add("Gather", self._is_numeric, at))
        return add("Or", is_below, add("Gather", self._table, cells))
