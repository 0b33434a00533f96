"""What `y` and `sample_weight` tell the encoder."""

import warnings
from collections.abc import Hashable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_array
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets

from .._data.labels import is_marker, split_labels


def read_labels(
    y: ArrayLike | None, n_rows: int, unlabeled: Hashable
) -> tuple[np.ndarray, np.ndarray]:
    """Return the mask of the labelled rows, and their checked labels."""
    labeled, y = split_labels([None] * n_rows if y is None else y, unlabeled)
    if len(labeled) != n_rows:
        raise ValueError(f"X has {n_rows} rows, but y has {len(labeled)} labels.")
    if len(y):
        _check_unmixed(y)
        check_classification_targets(y)
    if unlabeled is None:
        _warn_if_marked(y)
    return labeled, y


def read_class_weights(
    class_weight: Any, y: np.ndarray, sample_weight: np.ndarray
) -> np.ndarray:
    """Return a weight for each class in `y`, given the weights of those same rows."""
    if not len(y):
        return np.ones(0)
    classes, codes = np.unique(y, return_inverse=True)
    weights = compute_class_weight(class_weight, classes=classes, y=y)
    if isinstance(class_weight, str):
        # "balanced" evens out the weighted classes, as in LogisticRegression.
        totals = np.bincount(codes, sample_weight)
        weights = totals.mean() / totals
    if not (np.isfinite(weights).all() and weights.min() >= 0 and weights.any()):
        raise ValueError(
            f"class_weight must be finite, >= 0 and not all 0; got {class_weight!r}."
        )
    return weights


def read_weights(sample_weight: ArrayLike | None, n_rows: int) -> np.ndarray | None:
    """Return a checked copy, of shape (n_rows,). One number serves every row."""
    if sample_weight is None:
        return None
    if np.isscalar(sample_weight):
        sample_weight = np.full(n_rows, sample_weight)
    weights = check_array(
        sample_weight,
        ensure_2d=False,
        dtype=np.float64,
        copy=True,
        input_name="sample_weight",
    )
    if weights.shape != (n_rows,):
        raise ValueError(
            f"X has {n_rows} rows, but sample_weight has shape {weights.shape}. Pass "
            "one weight for each row."
        )
    if weights.min() < 0 or not weights.any():
        raise ValueError(
            "Each sample_weight must be >= 0, and they cannot all be zero."
        )
    return weights


def is_continuous(y: ArrayLike | None) -> bool:
    values = np.asarray(y)
    return values.dtype.kind == "f" and bool((np.nan_to_num(values) % 1).any())


def _check_unmixed(y: np.ndarray) -> None:
    examples = {isinstance(label, str): label for label in y.tolist()}
    if len(examples) > 1:
        raise ValueError(
            f"y mixes strings with other labels, such as {examples[True]!r} and "
            f"{examples[False]!r}. Give them one type or, if a value marks unlabelled "
            "rows, pass it as unlabeled."
        )


def _warn_if_marked(y: np.ndarray) -> None:
    """Labels of ±1, or of -1, 0 and 1 in like amounts, are ordinary classes."""
    labels = y.tolist()
    classes = set(labels)
    if not any(is_marker(label, -1) for label in classes) or len(classes) < 3:
        return
    share = np.mean([is_marker(label, -1) for label in labels])
    is_signed_scale = {-1, 0, 1} == classes or -2 in classes
    if share >= 0.4 or not is_signed_scale:
        warnings.warn(
            "y holds -1 beside other classes, and it is being learnt as a class. If it "
            "marks unlabelled rows, pass unlabeled=-1 and wrap the classifier in "
            "LabeledOnly; if not, rename that class.",
            stacklevel=4,
        )
