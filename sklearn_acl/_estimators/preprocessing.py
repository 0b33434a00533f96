"""Fit the encoder's preprocessor, and check what comes out of it."""

from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.feature_selection import SelectorMixin, VarianceThreshold
from sklearn.utils import check_array

from .._table import Table, take_rows
from .supervision import Supervision

# Every real dtype, float64 first. float64 alone would copy a large float32 or
# memory-mapped X whole, and "numeric" lets strings and None through in some containers.
_REAL = [np.dtype(order + code) for code in "dfeg?bhiqBHIQ" for order in "=<>"]
NUMERIC_ROWS: dict[str, Any] = {"accept_sparse": "csr", "dtype": _REAL}


def fit_preprocessor(preprocessor: Any, table: Table, supervision: Supervision) -> Any:
    """Fit a clone on every row or, if one of its steps needs y, on those with one.

    It gets a copy, since a step with copy=False writes to its input.
    """
    if not hasattr(preprocessor, "transform"):
        raise ValueError(f"preprocessor must be a transformer; got {preprocessor!r}.")
    preprocessor = clone(preprocessor)
    if supervision.labeled.all():
        return preprocessor.fit(take_rows(table.X), supervision.y)
    if supervision.labeled.any() and _needs_labels(preprocessor):
        rows = np.flatnonzero(supervision.labeled)
        return preprocessor.fit(take_rows(table.X, rows), supervision.y)
    return preprocessor.fit(take_rows(table.X))


def check_features(features: Any, min_rows: int = 1) -> Any:
    return check_array(
        features,
        input_name="(the preprocessor's output)",
        ensure_min_samples=min_rows,
        **NUMERIC_ROWS,
    )


def _needs_labels(preprocessor: Any) -> bool:
    """Of the steps that have a gradient, only feature selectors do."""
    return any(
        isinstance(step, SelectorMixin) and not isinstance(step, VarianceThreshold)
        for step in (preprocessor, *preprocessor.get_params().values())
    )
