"""Read rows a batch at a time, so that a large X is never widened or densified."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

_CELLS_PER_BATCH = 2**22


def batches(n_items: int, cells_per_item: int) -> Iterator[slice]:
    size = max(1, _CELLS_PER_BATCH // cells_per_item)
    return (slice(start, start + size) for start in range(0, n_items, size))


def read(X: Any, rows: np.ndarray | slice) -> Any:
    """Return some rows as float64. Sparse ones stay sparse."""
    return X[rows].astype(np.float64, copy=False)


def map_rows(function: Callable[[Any], np.ndarray], X: Any) -> np.ndarray:
    return np.concatenate([function(read(X, rows)) for rows in batches(*X.shape)])
