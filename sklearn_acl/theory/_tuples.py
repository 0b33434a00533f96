"""Split held-out rows into independent tuples of anchor, positive and k negatives."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import check_array

from .._data.containers import to_dense
from .._data.spread import spread
from .._memory import read_floats, slices
from .._training import (
    checked_view,
    corrupt,
    n_neighbors,
    nearest_neighbors,
    standard_scale,
)
from .._typing import Matrix, TableLike

View = Callable[[Any], Any]  # from rows to a positive for each

# The pool that positives are drawn from stays in memory, and is searched whole.
_MAX_POOL_SIZE = 10_000


@dataclass(frozen=True)
class Tuples:
    """Positions in X, of shape (n, k + 2). No row belongs to two tuples.

    A `view` is applied to every member but the anchor.
    """

    X: TableLike
    members: np.ndarray
    view: View | None = None

    def batches(self) -> Iterator[np.ndarray]:
        """Yield the tuples' rows, dense, in arrays of shape (n, k + 2, n_features)."""
        n_tuples, n_members = self.members.shape
        for batch in slices(n_tuples, n_members * self.X.shape[1]):
            members = self.members[batch].T
            others = read_floats(self.X, members[1:].ravel())
            others = others if self.view is None else self.view(others)
            rows = np.vstack([to_dense(self.X[members[0]]), to_dense(others)])
            yield rows.reshape(*members.shape, -1).swapaxes(0, 1)


def tuples_by_class(
    X: TableLike, rows: np.ndarray, y: np.ndarray, k: int, rng: np.random.Generator
) -> Tuples:
    """Draw each tuple's classes, and fill them from `rows` until a class runs out.

    `y` holds the labels of `rows`. Skipping only the tuples that cannot be filled
    would favour the common classes.
    """
    _, labels, counts = np.unique(y, return_inverse=True, return_counts=True)
    if len(counts) < 2:
        raise ValueError(
            "Negatives come from other classes than the anchor's, so y needs labels of "
            f"at least 2 classes; got {len(counts)}."
        )
    wanted = _draw_classes(counts, len(y) // (k + 2), k, rng)
    members = np.full(wanted.shape, -1)
    for label, count in enumerate(counts):
        slots = np.flatnonzero(wanted == label)[:count]
        members.flat[slots] = rng.permutation(rows[labels == label])[: len(slots)]
    filled = np.logical_and.accumulate((members >= 0).all(axis=1))
    return Tuples(X, members[filled])


def _draw_classes(
    counts: np.ndarray, n: int, k: int, rng: np.random.Generator
) -> np.ndarray:
    """Draw in proportion to `counts`; a negative skips over the anchor's own class."""
    by_class = np.repeat(np.arange(len(counts)), counts)
    own = rng.choice(by_class, size=(n, 1))
    others = rng.integers(len(by_class) - counts[own], size=(n, k))
    others += counts[own] * (by_class[others] >= own)
    return np.hstack([own, own, by_class[others]])


def tuples_by_view(
    X: TableLike,
    positives: Any,
    k: int,
    budget: np.ndarray | None,
    rng: np.random.Generator,
) -> Tuples:
    """As in training, a tuple's negatives are views of other rows than its anchor.

    Neighbours are sought among columns standardised for an attacker with this `budget`,
    of shape (n_features,). None leaves the columns as they are.
    """
    rows = rng.permutation(X.shape[0])
    if callable(positives):
        view = _call(positives, rng)
    else:
        # Positives take values from other rows. If those were anchors too, the tuples
        # would depend on each other, so a third of the rows serve only as that pool.
        cut = min(-(-len(rows) // 3), _MAX_POOL_SIZE)
        pool, rows = read_floats(X, rows[:cut]), rows[cut:]
        is_near = positives == "neighbors"
        view = _neighbor(pool, budget, rng) if is_near else _corrupt(pool, rng)
    n = len(rows) // (k + 1)
    sources = rows[: n * (k + 1)].reshape(k + 1, n).T
    return Tuples(X, np.hstack([sources[:, :1], sources]), view)


def _call(positives: Callable[..., Any], rng: np.random.Generator) -> View:
    view = checked_view(positives, rng)
    return lambda X: check_array(view(X), accept_sparse="csr", input_name="(positives)")


def _neighbor(
    pool: Matrix, budget: np.ndarray | None, rng: np.random.Generator
) -> View:
    scale = np.ones(pool.shape[1])
    if budget is not None:
        scale = standard_scale(spread(pool)[1], budget)
    standardize, count = sparse.diags(1 / scale), n_neighbors(pool.shape[0])

    def view(X: TableLike) -> Any:
        nearest = nearest_neighbors(pool @ standardize, count, X @ standardize)
        return pool[rng.permuted(nearest, axis=1)[:, 0]]

    return view


def _corrupt(pool: Matrix, rng: np.random.Generator) -> View:
    def view(X: TableLike) -> np.ndarray:
        # Each cell has a source of its own, where training shares them across a batch.
        sources = rng.integers(pool.shape[0], size=X.shape).ravel()
        columns = np.tile(np.arange(X.shape[1]), X.shape[0])
        replacements = to_dense(pool[sources, columns]).reshape(X.shape)
        return corrupt(to_dense(X), replacements, rng)

    return view
