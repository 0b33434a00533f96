"""Turn each way of storing a tree into `Nodes`, whose features are input columns."""

from collections.abc import Callable, Sequence
from dataclasses import fields, replace
from typing import Any, NamedTuple

import numpy as np

from .ensemble import CATEGORY_BITS, Nodes

# The codes that treelite's format uses.
_CATEGORICAL_NODE, _LESS_THAN = 2, 2
_ROOT = np.zeros(1, dtype=np.int64)


class Split(NamedTuple):
    """A test in a tree of nested items."""

    children: Sequence[Any]
    column: int
    missing_goes_left: bool
    threshold: float = 0.0
    left_categories: Sequence[int] = ()


def join(parts: Sequence[Nodes]) -> tuple[Nodes, np.ndarray]:
    """Put trees side by side. Return them, and the column that each feature now is."""
    starts = np.cumsum([0, *(len(part.feature) for part in parts)])
    shifted = [
        replace(
            part,
            roots=part.roots + start,
            children=np.where(part.children < 0, -1, part.children + start),
            left_categories=part.left_categories + (start << CATEGORY_BITS),
        )
        for part, start in zip(parts, starts, strict=False)
    ]
    nodes = Nodes(
        *(np.concatenate([vars(p)[f.name] for p in shifted]) for f in fields(Nodes))
    )
    columns, features = np.unique(np.append(-1, nodes.feature), return_inverse=True)
    return replace(nodes, feature=features[1:] - 1), columns[1:]


def from_scikit_learn(tree: Any, values: np.ndarray) -> Nodes:
    """Read a `tree_`, given what each node adds as a leaf, (n_nodes, n_classes)."""
    is_leaf = tree.children_left < 0
    return Nodes(
        _ROOT,
        np.column_stack([tree.children_left, tree.children_right]),
        np.where(is_leaf, -1, tree.feature),
        tree.threshold,
        tree.missing_go_to_left > 0,
        np.zeros_like(is_leaf),
        _ROOT[:0],
        values * is_leaf[:, None],
    )


def from_nested(root: Any, read: Callable[[Any], Split | np.ndarray]) -> Nodes:
    """Walk down items, each of which `read` turns into a split or a leaf's values."""
    items, rows, listed, leaves = [root], [], [], {}
    for node, item in enumerate(items):
        if isinstance(found := read(item), Split):
            children, codes = (len(items), len(items) + 1), found.left_categories
            test = found.column, found.threshold, found.missing_goes_left, bool(codes)
            rows.append((children, *test))
            listed += [(node << CATEGORY_BITS) + code for code in sorted(codes)]
            items += found.children
        else:
            rows.append(((-1, -1), -1, 0.0, False, False))
            leaves[node] = found
    values = np.zeros((len(items), len(leaves[node])))
    values[list(leaves)] = list(leaves.values())
    tests: Any = map(np.array, zip(*rows, strict=True))
    return Nodes(_ROOT, *(*tests, np.array(listed, dtype=np.int64), values))


def from_treelite(model: Any) -> tuple[list[Nodes], np.ndarray]:
    """Return the trees of a treelite model, and where each class's sum starts."""
    header = model.get_header_accessor().get_field
    base = by_class(header("base_scores")[: header("num_class")[0]])
    classes = header("class_id") + (header("num_class")[0] == 1)
    return [
        _treelite_tree(model.get_tree_accessor(tree).get_field, index, len(base))
        for tree, index in enumerate(classes)
    ], base


def by_class(scores: Any) -> np.ndarray:
    """A lone margin is the second of two sums."""
    return np.append(0.0, scores) if np.size(scores) == 1 else np.array(scores, float)


def _treelite_tree(
    field: Callable[[str], np.ndarray], index: int, n_classes: int
) -> Nodes:
    """Read one tree, which serves the class `index` unless its leaves are vectors."""
    is_leaf = field("cleft") < 0
    children = np.column_stack([field("cleft"), field("cright")]).astype(np.int64)
    threshold = field("threshold").astype(np.float64)
    is_strict = field("cmp") == _LESS_THAN
    threshold[is_strict] = np.nextafter(threshold[is_strict], -np.inf)

    is_categorical = field("node_type") == _CATEGORICAL_NODE
    lists_right = is_categorical & (field("category_list_right_child") > 0)
    children[lists_right] = children[lists_right, ::-1]
    listed = [_ROOT[:0]]
    for node in np.flatnonzero(is_categorical):
        span = slice(*(field(f"category_list_{end}")[node] for end in ("begin", "end")))
        listed.append((node << CATEGORY_BITS) + field("category_list")[span])

    values = np.zeros((len(is_leaf), n_classes))
    if len(field("leaf_vector")):
        starts = field("leaf_vector_begin")[is_leaf].astype(np.int64)
        values[is_leaf] = field("leaf_vector")[starts[:, None] + np.arange(n_classes)]
    else:
        values[is_leaf, index] = field("leaf_value")[is_leaf]
    return Nodes(
        _ROOT,
        children,
        np.where(is_leaf, -1, field("split_index")),
        threshold,
        (field("default_left") > 0) ^ lists_right,
        is_categorical,
        np.sort(np.concatenate(listed)),
        values,
    )
