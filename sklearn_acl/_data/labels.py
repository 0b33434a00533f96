"""Tell values from missing ones, and labelled rows from unlabelled ones."""

from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import column_or_1d

# Built once, since the checks below run on every cell of a column of objects.
_NEVER_MISSING = str, int, np.ndarray
_BOOLS = bool, np.bool_
_NUMBERS = float, int, Real, Decimal, np.bool_
_NO_NUMBERS = str, np.timedelta64  # which numpy derives from its integers


def is_missing(value: Any) -> bool:
    """Whether a value is None, NaN, NaT or pandas' NA."""
    if isinstance(value, _NEVER_MISSING):
        return False
    # NA answers a comparison with NA, which is neither true nor false.
    same = value == value
    return value is None or not (isinstance(same, _BOOLS) and same)


def is_number(value: object) -> bool:
    if isinstance(value, _NO_NUMBERS):
        return False
    return isinstance(value, _NUMBERS) and not is_missing(value)


def is_marker(label: object, unlabeled: Any) -> bool:
    """Whether a label is the marker, which a list of strings turns into "-1"."""
    if unlabeled is None:
        return False
    return bool(label == (str(unlabeled) if isinstance(label, str) else unlabeled))


def split_labels(y: Any, unlabeled: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return the mask of labelled rows, and their labels in a dtype that fits them."""
    if hasattr(y, "to_list") and np.asarray(y).dtype.kind == "f":
        y = y.to_list()  # numpy would round the integers of a Series with nulls
    if isinstance(y, list | tuple):  # numpy would turn NaN among strings into "nan"
        y = np.array(y, dtype=object)
    y = column_or_1d(y if sparse.issparse(y) else np.asarray(y), warn=True)
    _check_marker_fits(y, unlabeled)
    labeled = np.array(
        [
            not (is_missing(label) or is_marker(label, unlabeled))
            for label in y.tolist()
        ],
        dtype=bool,
    )
    labels = y[labeled]
    if labels.dtype == object and not any(isinstance(label, str) for label in labels):
        labels = column_or_1d(np.array(labels.tolist()))
    return labeled, labels


def check_one_marker(y: Any, unlabeled: Any) -> None:
    """Refuse labels in which -1, which is a marker by default, may well be a class."""
    if not is_marker(unlabeled, -1):
        return
    is_present, labels = split_labels(y, unlabeled=None)
    classes = set(labels.tolist())
    others = {label for label in classes if not is_marker(label, -1)}
    if others != classes and (others == {1} or not is_present.all()):
        raise ValueError(
            f"y holds -1 beside {'only 1' if is_present.all() else 'missing values'}, "
            "so -1 may be a class. If it is, pass unlabeled=None. If it marks "
            "unlabelled rows, write NaN in its place."
        )


def _check_marker_fits(y: np.ndarray, unlabeled: Any) -> None:
    if y.dtype.kind == "u" and isinstance(unlabeled, int) and unlabeled < 0:
        wrapped = np.iinfo(y.dtype).max + 1 + unlabeled
        if (y == wrapped).any():
            raise ValueError(
                f"y has dtype {y.dtype}, in which unlabeled={unlabeled} has become "
                f"{wrapped}. Use a signed dtype, or pass unlabeled={wrapped}."
            )
