"""The trees of any library, as flat arrays."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
from scipy import sparse
from scipy.special import expit, softmax

from ...._data.containers import to_dense
from ...._data.table import Table
from ...._memory import slices
from ...._typing import TableLike

CATEGORY_BITS = 32
# Stands for a level that the trees test, but whose name neither they nor the rows give.
UNKNOWN_LEVEL = object()
# Every float32 threshold has this number on the side of 0, but it is no marker.
STORED_ZERO = float(np.finfo(np.float64).tiny)
_CELLS_PER_PART = 2**18


@dataclass(frozen=True, eq=False)
class Nodes:
    """The nodes of all the trees. Each field has one entry per node, unless it says."""

    roots: np.ndarray  # (n_trees,)
    children: np.ndarray  # (n_nodes, 2): left, then right; -1 at a leaf
    feature: np.ndarray  # -1 at a leaf
    threshold: np.ndarray  # a number goes left if it is at most this
    missing_goes_left: np.ndarray
    is_categorical: np.ndarray
    # (n_listed,), sorted: (node << CATEGORY_BITS) + each category that goes left
    left_categories: np.ndarray
    values: np.ndarray  # (n_nodes, n_classes): what a leaf adds to each class's sum

    @cached_property
    def parent(self) -> np.ndarray:
        """Each node's parent; -1 for a root."""
        parent = np.full(len(self.feature), -1)
        splits = np.flatnonzero(self.feature >= 0)
        parent[self.children[splits]] = splits[:, None]
        return parent

    @cached_property
    def serves(self) -> np.ndarray:
        """Whether each tree adds to each class's sum, (n_trees, n_classes)."""
        return np.logical_or.reduceat(self.values != 0, self.roots)

    def splits_on(self, feature: int) -> np.ndarray:
        """List the nodes that test a feature."""
        return np.flatnonzero(self.feature == feature)


@dataclass(frozen=True, eq=False)
class Ensemble:
    """A classifier that adds up leaves, and predicts the class with the largest sum.

    Attributes
    ----------
    nodes : Nodes
    columns : ndarray of shape (n_features,)
        The column of the classifier's input that each feature is. Columns that no tree
        reads are left out.
    input_dtype : dtype
        What the library casts its input to.
    base : ndarray of shape (n_classes,)
        Where the sums start.
    link, scale : str, float
        The probabilities are that function of `scale` times the sums.
    dtype : dtype
        The precision in which the library adds.
    categories : callable
        From the classifier's input to ``{column: levels}``, for the columns that it
        codes itself. A level's code is its position, and any other value is missing.
    zero : float
        Numbers no larger than this count as 0.
    markers : tuple of float
        Numbers that count as missing, as NaN does.
    markers_in_categories : bool
        Whether they do so in a categorical feature too.
    keeps_stored_zeros : bool
        Whether the marker 0 means a sparse matrix's absent cells alone.
    needs_integers : bool
        Whether `input_dtype` holds only for as long as the input is an integer array.
    members : Ensemble or None
        If the probability of the second of two classes is the mean of several models',
        the same trees with a sum for each model. The sums here are then their mean.
    unproven : tuple of str
        Why the classifier may differ from these trees.
    """

    nodes: Nodes
    columns: np.ndarray
    input_dtype: type[np.floating]
    base: np.ndarray
    link: Literal["identity", "sigmoid", "softmax"]
    scale: float = 1.0
    dtype: type[np.floating] = np.float64
    categories: Callable[[Any], dict[int, list[Any]]] = lambda X: {}
    zero: float = 0.0
    markers: tuple[float, ...] = ()
    markers_in_categories: bool = True
    keeps_stored_zeros: bool = False
    needs_integers: bool = False
    members: "Ensemble | None" = None
    unproven: tuple[str, ...] = ()

    def doubted(self, *reasons: str) -> "Ensemble":
        """Add reasons to `unproven`."""
        return replace(self, unproven=tuple(dict.fromkeys(self.unproven + reasons)))

    def encode(self, X: TableLike) -> np.ndarray:
        """Return the features of the classifier's input, (n_rows, n_features)."""
        table = Table(X)
        cells = to_dense(table.cells[:, self.columns])
        for column, known in self.categories(X).items():
            code = {level: position for position, level in enumerate(known)}
            for feature in np.flatnonzero(self.columns == column):
                found, where = np.unique(cells[:, feature], return_inverse=True)
                codes = [code.get(table.level(column, cell), np.nan) for cell in found]
                cells[:, feature] = np.array(codes)[where]
        cells = cells.astype(self.input_dtype).astype(np.float64)
        cells = np.where(np.abs(cells) <= self.zero, 0, cells)
        if self.keeps_stored_zeros:
            stored = sparse.coo_array(table.cells[:, self.columns])
            is_zero = stored.data == 0
            cells[stored.row[is_zero], stored.col[is_zero]] = STORED_ZERO
        return cells

    def goes_left(self, splits: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Test each node of `splits` on the matching value of its feature."""
        nodes = self.nodes
        left, is_missing = values <= nodes.threshold[splits], np.isnan(values)
        is_categorical = nodes.is_categorical[splits]
        if is_categorical.any():
            codes = np.nan_to_num(values[is_categorical]).clip(-1, 2**31)
            keys = (splits[is_categorical] << CATEGORY_BITS) + codes.astype(np.int64)
            left[is_categorical] = np.isin(keys, nodes.left_categories)
        for marker in self.markers:
            is_missing |= (values == marker) & (
                self.markers_in_categories | ~is_categorical
            )
        return np.where(is_missing, nodes.missing_goes_left[splits], left)

    def leaves(
        self, features: np.ndarray, rows: np.ndarray, starts: np.ndarray
    ) -> np.ndarray:
        """Follow each of `rows` of the features down from a node, to a leaf."""
        nodes, ends, left = self.nodes, starts.copy(), np.arange(len(starts))
        while len(left := left[nodes.feature[ends[left]] >= 0]):
            at = ends[left]
            goes_left = self.goes_left(at, features[rows[left], nodes.feature[at]])
            ends[left] = nodes.children[at, 1 - goes_left]
        return ends

    def sums(self, features: np.ndarray) -> np.ndarray:
        """Return each class's sum, of shape (n_rows, n_classes)."""
        roots, parts = self.nodes.roots, []
        for part in slices(len(features), len(roots) * len(self.base), _CELLS_PER_PART):
            rows, trees = np.indices((len(features[part]), len(roots))).reshape(2, -1)
            values = self.nodes.values[self.leaves(features[part], rows, roots[trees])]
            parts.append(values.reshape(-1, len(roots), len(self.base)).sum(axis=1))
        return self.base + np.vstack(parts)

    def probabilities(self, sums: np.ndarray) -> np.ndarray:
        scaled = self.scale * sums
        if self.link == "softmax":
            return softmax(scaled, axis=1)
        return expit(scaled) if self.link == "sigmoid" else scaled

    @cached_property
    def is_rounded(self) -> np.ndarray:
        """The leaves whose values may round when added, unlike a forest's votes."""
        is_fraction = (self.nodes.values * 1024 % 1).any(axis=1)
        return (is_fraction & (len(self.nodes.roots) > 1)) | (self.link != "identity")

    @cached_property
    def rounding(self) -> float:
        """A bound on the error of a difference of two sums, in the library or here."""
        nodes = self.nodes
        largest = np.maximum.reduceat(np.abs(nodes.values), nodes.roots)
        # Each addition errs by at most half a unit in the last place of its result.
        partial_sums = (np.abs(self.base) + largest.cumsum(axis=0)) * (largest > 0)
        size = 4 + partial_sums.sum(axis=0).max()
        return float(np.finfo(self.dtype).eps * size + 1e-9)
