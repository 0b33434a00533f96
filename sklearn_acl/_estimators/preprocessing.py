"""Fit the encoder's preprocessor, and check what comes out of it."""

from inspect import signature
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, clone
from sklearn.compose import ColumnTransformer
from sklearn.feature_selection import SelectorMixin, VarianceThreshold
from sklearn.frozen import FrozenEstimator
from sklearn.preprocessing import TargetEncoder
from sklearn.utils import check_array
from sklearn.utils.validation import validate_data

from .._data.containers import as_container, is_frame, take_rows, to_dense
from .._data.table import Table
from .._threat.columns import reject
from .._translate import steps_of
from .._typing import Matrix, TableLike
from .default_preprocessor import DefaultPreprocessor

# Every real dtype, float64 first. float64 alone would copy a large float32 or
# memory-mapped X whole, and "numeric" lets strings and None through in some containers.
_REAL = [np.dtype(order + code) for code in "dfeg?bhiqBHIQ" for order in "=<>"]
NUMERIC_ROWS: dict[str, Any] = {"accept_sparse": "csr", "dtype": _REAL}


def fit_preprocessor(
    preprocessor: BaseEstimator, table: Table, labeled: np.ndarray, y: np.ndarray
) -> tuple[Any, sparse.csr_array | None]:
    """Fit a clone on every row or, if one of its steps needs y, on those with one.

    It gets a copy, since a step with copy=False writes to its input.

    Returns
    -------
    preprocessor : fitted transformer
    shifts : sparse matrix of shape (n_rows, n_features), or None
        What to add to its `transform` of these rows in training. A TargetEncoder has
        averaged each row's own label into that, which a network would learn to read,
        whereas its `fit_transform` leaves the label out.
    """
    if not hasattr(preprocessor, "transform"):
        raise ValueError(f"preprocessor must be a transformer; got {preprocessor!r}.")
    preprocessor = clone(preprocessor)
    parts, rows = _parts(preprocessor), np.flatnonzero(labeled)
    if not (labeled.all() or (labeled.any() and any(map(_reads_labels, parts)))):
        if needy := [type(step).__name__ for step in parts if _requires_y(step)]:
            raise ValueError(
                f"The preprocessor's {needy[0]} needs labels, but no row has one. "
                "Pass y, or take that step out."
            )
        return preprocessor.fit(take_rows(table.X)), None
    X = take_rows(table.X, rows)
    is_resampled = any(hasattr(step, "fit_resample") for step in parts)
    if is_resampled or not any(isinstance(step, TargetEncoder) for step in parts):
        return preprocessor.fit(X, y), None
    held_out = check_features(preprocessor.fit_transform(X, y))
    plain = check_features(preprocessor.transform(take_rows(table.X, rows)))
    to_all_rows = sparse.eye_array(table.n_rows, format="csr")[:, rows]
    return preprocessor, to_all_rows @ sparse.csr_array(held_out - plain)


def check_features(features: Matrix, min_rows: int = 1) -> Matrix:
    return check_array(
        features,
        input_name="(the preprocessor's output)",
        ensure_min_samples=min_rows,
        **NUMERIC_ROWS,
    )


def read_features(encoder: BaseEstimator, X: TableLike) -> Matrix:
    """Check new rows against those of `fit`, and preprocess them."""
    preprocessor = encoder.preprocessor_
    if preprocessor is not None:
        first = next(iter(steps_of(preprocessor)), None)
        by_name = isinstance(first, ColumnTransformer | DefaultPreprocessor)
        if not (by_name and is_frame(X) and hasattr(encoder, "feature_names_in_")):
            validate_data(encoder, X, reset=False, skip_check_array=True)
        return check_features(preprocessor.transform(X))
    rows = validate_data(
        encoder, as_container(X), reset=False, ensure_all_finite=False, **NUMERIC_ROWS
    )
    cells = rows.data if sparse.issparse(rows) else rows
    if not np.isfinite([cells.min(initial=0), cells.max(initial=0)]).all():
        reject(
            Table(X),
            ~np.isfinite(to_dense(abs(rows).max(axis=0))).ravel(),
            "X holds NaN or infinity in {}, but the encoder was fitted on a table of "
            "finite numbers. If gaps can occur, refit with "
            "preprocessor=SimpleImputer().",
        )
    return rows


def _parts(preprocessor: BaseEstimator) -> list[Any]:
    """List a preprocessor and the steps inside it."""
    nested = preprocessor.get_params().values()
    return [step for step in (preprocessor, *nested) if hasattr(step, "fit")]


def _requires_y(step: BaseEstimator) -> bool:
    y = signature(step.fit).parameters.get("y")
    is_fitted_already = isinstance(step, FrozenEstimator)
    return y is not None and y.default is y.empty and not is_fitted_already


def _reads_labels(step: BaseEstimator) -> bool:
    if isinstance(step, SelectorMixin):  # whose y=None is often in name only
        return not isinstance(step, VarianceThreshold)
    return _requires_y(step)
