"""Spread class probabilities over a graph of nearest neighbours."""

import numpy as np
from scipy import sparse
from sklearn.neighbors import NearestNeighbors

_N_NEIGHBORS = 20


def neighbor_graph(X: np.ndarray, seed: int) -> sparse.csr_array:
    """Link each row to its neighbours, in a symmetrically normalised matrix."""
    n_rows = len(X)
    # Shuffled, so that ties between equal rows do not follow the table's order.
    candidates = np.random.default_rng(seed).permutation(n_rows)
    # Twenty links would tie a tiny table into one clump.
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
    return sparse.csr_array(links * scale * scale[:, None])


def diffuse(
    graph: sparse.csr_array, sources: np.ndarray, *, reach: float, steps: int
) -> np.ndarray:
    """Spread class mass along the links (Zhou et al. 2004)."""
    mass = sources
    for _ in range(steps):
        mass = (1 - reach) * sources + reach * (graph @ mass)
    return to_shares(mass)


def to_shares(mass: np.ndarray) -> np.ndarray:
    """Make each row sum to one; a row without mass becomes uniform."""
    mass = mass + 1e-12
    return mass / mass.sum(axis=1, keepdims=True)
