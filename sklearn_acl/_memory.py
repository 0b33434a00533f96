"""Keep memory bounded: work in batches, and refuse what cannot be split."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
from sklearn import config_context, get_config

from ._typing import Matrix

ASSUMED_WIDTH = 256  # of a row inside the user's estimator
_CELLS_PER_BATCH = 2**23
_CELLS_PER_MIB = 2**17  # of float64


def slices(
    n_items: int, cells_per_item: int, n_cells: int | None = None
) -> list[slice]:
    """Split items into runs that hold `n_cells` cells, by default a batch of them."""
    size = max((n_cells or _CELLS_PER_BATCH) // cells_per_item, 1)
    return [slice(start, start + size) for start in range(0, n_items, size)]


def batches(X: Matrix, min_width: int = 1) -> list[slice]:
    """Split the rows of a matrix, which may grow to `min_width` columns on the way."""
    n_rows = X.shape[0]
    return slices(n_rows, max(X.size // n_rows, min_width))  # sparse: the stored cells


def read_floats(X: Matrix, rows: np.ndarray | slice) -> Matrix:
    """Return some rows of a matrix as float64. Sparse ones stay sparse."""
    return X[rows].astype(np.float64, copy=False)


def map_batches(function: Callable[[Any], Any], X: Matrix) -> list[Any]:
    return [function(read_floats(X, rows)) for rows in batches(X)]


def small_chunks() -> AbstractContextManager[None]:
    """Hold scikit-learn's distance matrices, by default of 1 GiB, to one batch."""
    return config_context(working_memory=_CELLS_PER_BATCH / _CELLS_PER_MIB)


def check_fits(shape: tuple[int, int], what: str, advice: str) -> None:
    """Refuse a dense matrix that is larger than scikit-learn's `working_memory`."""
    needed, limit = shape[0] * shape[1] / _CELLS_PER_MIB, get_config()["working_memory"]
    if needed > limit:
        raise ValueError(
            f"{what} would be a dense {shape[0]:,} × {shape[1]:,} matrix of "
            f"{needed:,.0f} MiB, over the limit of {limit:,} MiB. {advice} With memory "
            "to spare, raise the limit with sklearn.set_config(working_memory=...)."
        )
