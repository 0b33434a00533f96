"""Spread class probabilities over a graph of nearest neighbours."""

import numpy as np
from scipy import sparse
from sklearn.neighbors import NearestNeighbors

_N_NEIGHBORS = 20
_N_FOLDS = 5


def neighbor_graph(X: np.ndarray, rng: np.random.Generator) -> sparse.csr_array:
    """Link each row to its neighbours, in a symmetrically normalised matrix."""
    n_rows = len(X)
    # Shuffled, so that ties between equal rows do not follow the table's order.
    candidates = rng.permutation(n_rows)
    # Twenty links would tie a tiny table into one cluster.
    k = min(_N_NEIGHBORS, int(np.sqrt(n_rows)))
    search = NearestNeighbors(n_neighbors=k + 1, algorithm="brute").fit(X[candidates])
    distances, nearest = search.kneighbors(X)
    # Each row has its own length scale, so dense and sparse regions link alike.
    weights = np.exp(-5 * (distances / (distances[:, -1:] + 1e-9)) ** 2)
    rows, columns = np.arange(n_rows)[:, None], candidates[nearest]
    weights[rows == columns] = 0
    links = sparse.csr_array(
        (weights.ravel(), (rows.repeat(k + 1), columns.ravel())), (n_rows, n_rows)
    )
    links = links + links.T
    scale = links.sum(axis=1) ** -0.5
    return sparse.csr_array(links * scale * scale[:, None], dtype=np.float32)


def spread_labels(graph: sparse.csr_array, known: np.ndarray) -> np.ndarray:
    """Return the classes' shares of the labels that reach each row.

    `known` and the result have shape (n_rows, n_classes). The labels travel in separate
    folds, and a labelled row receives only the folds other than its own.
    """
    labeled = np.flatnonzero(known.any(axis=1))
    by_class = labeled[np.argsort(known[labeled].argmax(axis=1), kind="stable")]
    mass = np.zeros_like(known)
    for fold in range(_N_FOLDS):
        rows, sources = by_class[fold::_N_FOLDS], np.zeros_like(known)
        sources[rows] = known[rows]
        received = diffuse(graph, sources, reach=0.97, steps=30)
        received[rows] = 0
        mass += received
    return normalize_rows(mass)


def diffuse(
    graph: sparse.csr_array, sources: np.ndarray, *, reach: float, steps: int
) -> np.ndarray:
    """Spread mass of shape (n_rows, n_classes) along the links (Zhou et al. 2004)."""
    mass = sources.astype(np.float32)
    kept = (1 - reach) * mass
    for _ in range(steps):
        mass = kept + reach * (graph @ mass)
    return mass


def normalize_rows(mass: np.ndarray) -> np.ndarray:
    """Make each row sum to one; a row without mass becomes uniform."""
    mass = mass.astype(np.float64) + 1e-12
    return mass / mass.sum(axis=1, keepdims=True)
