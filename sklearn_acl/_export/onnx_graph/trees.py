"""Trees of any library, in the precision in which that library compares."""

from typing import Any

import numpy as np
from onnx import numpy_helper
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.ensemble import HistGradientBoostingClassifier

from ..._data.containers import to_dense
from ..._data.table import Table
from ..._exceptions import UnsupportedError
from ..._models.trees.reading import read_ensemble
from ..._models.trees.reading.ensemble import CATEGORY_BITS, Ensemble
from ..._typing import TableLike
from .categorical import level_codes
from .columns import GraphColumns, refuse
from .graph import Graph, Tensor
from .maps import clip, logistic

# Relative differences between this model's arithmetic and that of the steps.
_FLOAT32_ERROR, _FLOAT64_ERROR = 3e-7, 1e-13


def tree_scores(
    head: BaseEstimator, columns: GraphColumns, X: TableLike, method: str
) -> GraphColumns:
    """Export "predict_proba" or "decision_function" of a tree model that is given X."""
    graph, n_classes = columns.graph, len(head.classes_)
    try:
        ensemble = read_ensemble(head, X)
    except UnsupportedError as error:
        refuse(head, error.reason)
    if ensemble.unproven:
        refuse(head, "; ".join(ensemble.unproven))
    nodes, thresholds = ensemble.nodes, ensemble.nodes.threshold
    x = _features(head, ensemble, columns, X)
    if side := _side_of_ties(head):
        thresholds = thresholds + side * _rounding(ensemble, columns, x, X)
    leaves = _leaves(graph, x, ensemble, thresholds)
    # Of shape (n_rows, n_trees, n_classes). The operator's own leaves hold one number.
    values = graph.add("Gather", nodes.values[nodes.feature < 0], leaves)
    sums = graph.add("ReduceSum", values, [1], keepdims=0)
    sums = graph.add("Add", sums, ensemble.base)
    if method == "decision_function":
        margins = GraphColumns.of(graph, sums, n_classes)
        return margins.select([1]) if n_classes == 2 else margins
    scores = graph.add("Div", sums, 1 / ensemble.scale)  # 35 trees of 100 give 0.35
    if ensemble.link == "softmax":
        scores = graph.add("Softmax", scores)
    elif ensemble.link == "sigmoid":
        scores = logistic(graph, scores)
    return GraphColumns.of(graph, scores, n_classes)


def _side_of_ties(head: BaseEstimator) -> int:
    """Return 1 if training rows lie on thresholds and go left, -1 if right, else 0.

    Those rows, and all that share their values, must keep to that side when an earlier
    step's last digit comes out differently. Other models split halfway between values.
    """
    if isinstance(head, HistGradientBoostingClassifier):
        return 1
    return -1 if hasattr(head, "get_booster") else 0


def _rounding(
    ensemble: Ensemble, columns: GraphColumns, x: Tensor, X: TableLike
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
        if splits.any() and columns.items[position].input is None:
            size = np.abs(nodes.threshold[splits])
            share = _FLOAT32_ERROR if is_narrow[feature] else _FLOAT64_ERROR
            measured = 2 * np.quantile(errors[:, feature], 0.9)
            rounding[splits] = share * (size + np.median(size)) + measured
    return rounding


def _features(
    head: BaseEstimator, ensemble: Ensemble, columns: GraphColumns, X: TableLike
) -> Tensor:
    """Return what the trees read, of shape (n_rows, n_features + 1); NaN if missing."""
    graph, categories = columns.graph, ensemble.categories(X)
    if categories and type(head).__module__.startswith("catboost"):
        refuse(head, "it knows its categories only by their hashes")
    if not categories:  # the libraries that read categories take any number too
        container = type(X) if sparse.issparse(X) else np.asarray
        columns.reject_like(lambda rows: head.predict(container(rows)))
    coded = {
        j: _codes(head, columns.select([j]), each) for j, each in categories.items()
    }
    parts = [coded.get(j) or columns.select([j]) for j in ensemble.columns]
    # A tree without a split reads this last column.
    zeros = graph.add("Expand", 0.0, graph.add("Shape", columns.select([0]).tensor()))
    x = GraphColumns.side_by_side([*parts, GraphColumns.of(graph, zeros, 1)]).numbers(
        head
    )
    x = graph.cast(graph.cast(x, ensemble.input_dtype), np.float64)
    if ensemble.zero:
        is_zero = graph.add("LessOrEqual", graph.add("Abs", x), ensemble.zero)
        x = graph.add("Where", is_zero, 0.0, x)
    return x


def _codes(
    head: BaseEstimator, column: GraphColumns, levels: list[Any]
) -> GraphColumns:
    """Return each cell's position among the levels; NaN if it is not there."""
    graph = column.graph
    column.reject(np.inf)
    found = level_codes(head, column, [*levels, np.nan, None])
    if hasattr(head, "get_booster"):  # XGBoost raises on an unknown level
        graph.rejected.append(graph.add("Greater", found, len(levels) + 1))
    codes = np.append(np.arange(len(levels)), [np.nan] * 3)
    return GraphColumns.of(graph, graph.add("Gather", codes, found), 1)


def _leaves(
    graph: Graph, x: Tensor, ensemble: Ensemble, thresholds: np.ndarray
) -> Tensor:
    """Return the number of the leaf that each row reaches, (n_rows, n_trees)."""
    nodes, width = ensemble.nodes, len(ensemble.columns) + 1
    is_leaf, listing = nodes.feature < 0, np.flatnonzero(nodes.is_categorical)
    features, thresholds = nodes.feature % width, thresholds.copy()
    parts = [x]
    for marker in ensemble.markers:
        parts[0] = graph.add("Where", graph.add("Equal", x, marker), np.nan, parts[0])
    if len(listing):
        parts.append(_goes_right(graph, x, ensemble, listing))
        features[listing], thresholds[listing] = width + np.arange(len(listing)), 0.5
    # The operator lists splits and leaves apart, and a root must be a split.
    is_split = ~is_leaf
    is_split[nodes.roots] = True
    own = np.arange(len(is_leaf))
    left, right = np.where(is_leaf, own, nodes.children.T)[:, is_split]
    # Before 1.24, onnxruntime takes a root for a leaf if its children, a split and a
    # leaf, have the same number. Unused leaves keep the two kinds of number apart.
    unused = (np.diff(nodes.roots, append=len(own)).max(), 0)
    numbers = np.where(is_leaf, is_leaf.cumsum() + unused[0], is_split.cumsum()) - 1
    trees = nodes.roots.searchsorted(own[is_leaf], side="right") - 1
    found = graph.add(
        "TreeEnsemble",
        graph.concatenate(parts),
        domain="ai.onnx.ml",
        n_targets=len(nodes.roots),
        tree_roots=is_split.cumsum()[nodes.roots] - 1,
        nodes_featureids=features[is_split],
        nodes_modes=numpy_helper.from_array(
            np.zeros(len(left), np.uint8)
        ),  # x <= split
        nodes_splits=numpy_helper.from_array(thresholds[is_split]),
        nodes_missing_value_tracks_true=nodes.missing_goes_left[is_split].astype(int),
        nodes_truenodeids=numbers[left],
        nodes_trueleafs=is_leaf[left].astype(int),
        nodes_falsenodeids=numbers[right],
        nodes_falseleafs=is_leaf[right].astype(int),
        leaf_targetids=np.pad(trees, unused),
        leaf_weights=numpy_helper.from_array(
            np.pad(np.arange(len(trees), dtype=np.float64), unused)
        ),
    )
    return graph.cast(found, np.int64)


def _goes_right(
    graph: Graph, x: Tensor, ensemble: Ensemble, splits: np.ndarray
) -> Tensor:
    """Look up categorical splits in a table, for 0 or 1 of shape (n_rows, n_splits).

    onnxruntime would copy a subtree for each category of the operator's own lists.
    """
    unlisted = float(
        (ensemble.nodes.left_categories % 2**CATEGORY_BITS).max(initial=0) + 1
    )
    codes = np.append(np.arange(-1, unlisted + 1), np.nan)
    table = ~ensemble.goes_left(splits.repeat(len(codes)), np.tile(codes, len(splits)))
    x = graph.add(
        "Where", graph.add("IsNaN", x), unlisted + 1, clip(graph, x, -1.0, unlisted)
    )
    x = graph.take_columns(graph.cast(x, np.int64), ensemble.nodes.feature[splits])
    cells = graph.add("Add", x, np.arange(len(splits)) * len(codes) + 1)
    return graph.cast(graph.add("Gather", table, cells), np.float64)
