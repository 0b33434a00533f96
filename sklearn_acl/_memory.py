"""Keep memory bounded: work in batches, and refuse what cannot be split."""

from typing import Any

from sklearn import get_config

_CELLS_PER_BATCH = 2**23
_CELLS_PER_MIB = 2**17  # of float64


def batches(X: Any, min_width: int = 1) -> list[slice]:
    """Split the rows of a dense or sparse matrix into runs of bounded size.

    `min_width` is the most columns that a row will come to have on its way.
    """
    n_rows = X.shape[0]
    width = max(X.size // n_rows, min_width)  # a sparse size counts stored cells
    size = max(_CELLS_PER_BATCH // width, 1)
    return [slice(start, start + size) for start in range(0, n_rows, size)]


def check_fits(shape: tuple[int, int], what: str, advice: str) -> None:
    """Refuse a dense matrix that is larger than scikit-learn's `working_memory`."""
    needed, limit = shape[0] * shape[1] / _CELLS_PER_MIB, get_config()["working_memory"]
    if needed > limit:
        raise ValueError(
            f"{what} would be a dense {shape[0]:,} × {shape[1]:,} matrix of "
            f"{needed:,.0f} MiB, over the limit of {limit:,} MiB. {advice} With memory "
            "to spare, raise the limit with sklearn.set_config(working_memory=...)."
        )
