"""Deal held-out rows into independent tuples: an anchor, a positive and k negatives."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import StandardScaler
from sklearn.utils import check_array

from .._memory import read_floats, slices, small_chunks
from .._table import to_dense
from .._training import CORRUPTED_SHARE, checked_view, n_neighbors

View = Callable[[Any], Any]  # from rows to a positive for each

# Lenders stay in memory, and each view may search them all.
_MAX_LENDERS = 10_000


@dataclass(frozen=True)
class Tuples:
    """Positions in X, of shape (n, k + 2). No row belongs to two tuples.

    With a `view`, it stands in for every member but the anchor.
    """

    X: Any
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
    X: Any, rows: np.ndarray, y: np.ndarray, k: int, rng: np.random.Generator
) -> Tuples:
    """Draw each tuple's classes, and deal `rows`, labelled `y`, until a class runs out.

    Skipping only the tuples that cannot be filled would favour the common classes.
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
    X: Any, positives: Any, k: int, standardize: bool, rng: np.random.Generator
) -> Tuples:
    """As in training, a tuple's negatives are views of other rows than its anchor."""
    rows = rng.permutation(X.shape[0])
    if callable(positives):
        view = _call(positives, rng)
    else:
        # Positives borrow from other rows. If those were anchors too, the tuples
        # would depend on each other, so a third of the rows serve as lenders alone.
        cut = min(-(-len(rows) // 3), _MAX_LENDERS)
        pool, rows = read_floats(X, rows[:cut]), rows[cut:]
        is_near = positives == "neighbors"
        view = _neighbor(pool, standardize, rng) if is_near else _corrupt(pool, rng)
    n = len(rows) // (k + 1)
    sources = rows[: n * (k + 1)].reshape(k + 1, n).T
    return Tuples(X, np.hstack([sources[:, :1], sources]), view)


def _call(positives: Callable[..., Any], rng: np.random.Generator) -> View:
    view = checked_view(positives, rng)
    return lambda X: check_array(view(X), accept_sparse="csr", input_name="(positives)")


def _neighbor(pool: Any, standardize: bool, rng: np.random.Generator) -> View:
    scaler = StandardScaler(with_mean=False, with_std=standardize).fit(pool)
    count = n_neighbors(pool.shape[0])
    search = NearestNeighbors(n_neighbors=count).fit(scaler.transform(pool))

    def view(X: Any) -> Any:
        with small_chunks():
            nearest = search.kneighbors(scaler.transform(X), return_distance=False)
        return pool[rng.permuted(nearest, axis=1)[:, 0]]

    return view


def _corrupt(pool: Any, rng: np.random.Generator) -> View:
    def view(X: Any) -> np.ndarray:
        lenders = rng.integers(pool.shape[0], size=X.shape)
        rows, columns = np.nonzero(rng.random(X.shape) < CORRUPTED_SHARE)
        X = to_dense(X)
        X[rows, columns] = to_dense(pool[lenders[rows, columns], columns]).ravel()
        return X

    return view
