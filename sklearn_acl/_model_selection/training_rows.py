"""Find, or erase, the training rows that a fitted model holds."""

import warnings
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.frozen import FrozenEstimator
from sklearn.semi_supervised import SelfTrainingClassifier

from .._data.containers import to_dense
from .._data.table import Table
from .._estimators import AdversarialContrastiveEncoder, ReferenceRows, TrainingRecorder
from .._estimators.saved import ROW_ATTRIBUTES
from .._translate import SCALERS, call_quietly, steps_of
from .._typing import TableLike

_USE_RECORDER = (
    "Put TrainingRecorder() first in the Pipeline, or call generalization_gap."
)


def find_training_rows(
    estimator: BaseEstimator, like: TableLike, weighted: bool
) -> ReferenceRows:
    """Return the rows that an estimator was fitted on, raw, as `like` holds its own.

    Their weights undo any sampling and, if `weighted`, include those given to `fit`.
    """
    first = steps_of(estimator)[0]
    scalers, encoder = _leading_encoder(estimator)
    holder = first if isinstance(first, TrainingRecorder) else encoder
    if holder is None:
        blocker = next(step for step in steps_of(estimator) if step not in scalers)
        raise ValueError(
            "The gap scorer cannot recover the raw training rows behind "
            f"{type(blocker).__name__}. {_USE_RECORDER}"
        )
    _check_wrappers(holder, estimator)
    rows = holder.reference_rows_
    if rows is None:
        raise ValueError(
            f"The {type(holder).__name__} holds no training rows. None are kept "
            "once a model is saved, copied or sent to another process, nor without "
            "labels, with max_reference_rows=0 or after forget_training_rows. Call "
            "generalization_gap, which takes the training rows."
        )
    if weighted:
        rows = rows._replace(weights=_with_sample_weight(holder, rows.weights))
    if holder is encoder and scalers:
        rows = rows._replace(X=_unscale(rows.X, scalers, like))
    return rows


def _with_sample_weight(
    holder: AdversarialContrastiveEncoder | TrainingRecorder,
    sampling: np.ndarray | None,
) -> np.ndarray | None:
    weights = holder.reference_sample_weight_
    if weights is None:
        warnings.warn(
            f"The test rows are weighted, but the {type(holder).__name__} was fitted "
            "without sample_weight, so the two AUCs of the gap may not be comparable. "
            "Pass the weights to that step too.",
            stacklevel=4,
        )
        return sampling
    return weights if sampling is None else weights * sampling


def forget_training_rows(estimator: BaseEstimator) -> BaseEstimator:
    """Erase the training rows that encoders and recorders keep for the gap scorer.

    This frees their memory; saving a model leaves them out in any case. Predictions
    do not change. Rows that other estimators keep, such as an SVC's support vectors,
    are not touched.

    Parameters
    ----------
    estimator : fitted estimator, Pipeline, ensemble or search
        It is changed in place.

    Returns
    -------
    estimator
    """
    pending, seen = [estimator], set()
    while pending:
        item = pending.pop()
        if id(item) in seen:
            continue
        seen.add(id(item))
        if isinstance(item, AdversarialContrastiveEncoder | TrainingRecorder):
            for name in vars(item).keys() & ROW_ATTRIBUTES:
                setattr(item, name, None)
        pending += _parts(item)
    return estimator


def _parts(item: object) -> list[Any]:
    """Return whatever may hold an estimator, such as a calibrator's private pairs."""
    if isinstance(item, dict):
        return list(item.values())
    if isinstance(item, list | tuple) or (
        isinstance(item, np.ndarray) and item.dtype == object
    ):
        return list(np.ravel(item) if isinstance(item, np.ndarray) else item)
    is_model = any(hasattr(item, method) for method in ("fit", "predict_proba"))
    return list(getattr(item, "__dict__", {}).values()) if is_model else []


def _leading_encoder(
    estimator: BaseEstimator,
) -> tuple[list[Any], AdversarialContrastiveEncoder | None]:
    """Return the scalers that come first, and the encoder if it is next."""
    scalers = []
    for step in steps_of(estimator):
        if type(step) in SCALERS and not getattr(step, "clip", False):
            scalers.append(step)
        elif not isinstance(step, TrainingRecorder):
            is_encoder = isinstance(step, AdversarialContrastiveEncoder)
            return scalers, step if is_encoder else None
    return scalers, None


def _check_wrappers(holder: BaseEstimator, estimator: BaseEstimator) -> None:
    """Some wrappers fit their estimator on other rows, or on labels that they guess."""
    for wrapper in steps_of(estimator, wrappers=True):
        if isinstance(
            wrapper, FrozenEstimator | SelfTrainingClassifier
        ) and holder in steps_of(wrapper):
            raise ValueError(
                f"The {type(holder).__name__} is inside a {type(wrapper).__name__}, "
                f"so it does not hold this fold's rows and labels. {_USE_RECORDER}"
            )


def _unscale(X: TableLike, scalers: list[Any], like: TableLike) -> TableLike:
    """Undo the scalers, and the rounding that turns whole numbers into fractions."""
    X = X if sparse.issparse(X) else np.asarray(X)
    precision = np.finfo(X.dtype).eps
    X = X.astype(np.float64)
    for scaler in reversed(scalers):
        X = call_quietly(scaler.inverse_transform, X)
    cells = X.data if sparse.issparse(X) else X
    size = (
        np.abs(cells) if sparse.issparse(X) else np.fmax.reduce(np.abs(cells), axis=0)
    )
    whole = np.abs(cells - cells.round()) <= 4 * precision * size
    cells[whole] = cells[whole].round()
    if not hasattr(like, "columns"):
        return X
    # The threat must find the same names, and the same fixed columns, in both frames.
    frame = type(like)(dict(zip(like.columns, to_dense(X).T, strict=True)))
    fixed = [like.columns[column] for column in Table(like).levels]
    return frame.astype(dict.fromkeys(fixed, "category")) if fixed else frame
