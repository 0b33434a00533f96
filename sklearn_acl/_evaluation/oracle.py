"""Whether rows evade an estimator, and by what margin."""

import numpy as np
from scipy.special import logit

from .._data.containers import take_rows
from .._models.base import Model
from .._models.network.decision import threshold_logit
from .._models.scores import Scores
from .._translate.threshold import Threshold
from .._typing import TableLike

# Where `predict` errs, and the best rival class's lead; each of shape (n_rows,).
Predictions = tuple[np.ndarray, np.ndarray]

_ROUNDING_ULPS = 64


class Oracle:
    """`predict` alone decides what evades. Margins, which are 0 there, guide a search.

    Attributes
    ----------
    precision : float
        The margin within which another batch of rows may round to the other side.
    """

    def __init__(self, model: Model) -> None:
        self._estimator = estimator = model.estimator
        self._classes = np.asarray(estimator.classes_)
        self._scores = Scores(estimator, prefer_margins=True)
        self._bounds_are_probabilities = model.scores.auc_reads_probability
        self._offset, self._thresholds_probability = 0.0, False
        if (threshold := Threshold.of(estimator)) is not None:
            offset = threshold_logit(threshold, "softmax", np.dtype(np.float64))
            self._offset = offset if np.isfinite(offset) else 0.0
            self._thresholds_probability = threshold.on_probability
        self.precision = self._precision(take_rows(model.task.table.X, slice(1)))

    def query(
        self, X: TableLike, labels: np.ndarray, only_if_wrong: bool = False
    ) -> Predictions:
        """With `only_if_wrong`, save the call for the other rows' margins."""
        is_wrong = self._estimator.predict(take_rows(X)) != self._classes[labels]
        margin = np.full(len(labels), np.nan)
        if len(rows := np.flatnonzero(is_wrong | (not only_if_wrong))):
            X = take_rows(X, rows)
            if self._thresholds_probability:
                logits = _log_odds(self._estimator.predict_proba(X)[:, 1:])
            else:
                logits = self._scores.as_logits(X)
            margin[rows] = self._margins(logits, labels[rows])
        return is_wrong, margin

    def margins_of(self, scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Return roughly the margins that a `Proof`'s scores allow, (n_rows,)."""
        logits = _log_odds(scores) if self._bounds_are_probabilities else scores
        return self._margins(logits, labels)

    def _margins(self, logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
        if logits.shape[1] == 1:
            logits = np.hstack([np.zeros_like(logits), logits])
        positions = np.arange(len(self._classes))
        logits = logits - self._offset * (positions == 1)
        is_own = labels[:, None] == positions
        return np.where(is_own, -np.inf, logits).max(axis=1) - logits[is_own]

    def _precision(self, row: TableLike) -> float:
        if not self._scores.exist:
            return 0.0
        dtypes = list(row.dtypes) if hasattr(row, "dtypes") else [row.dtype]
        dtypes.append(self._scores.by_class(row).dtype)
        is_narrow = any("float32" in str(dtype).lower() for dtype in dtypes)
        return _ROUNDING_ULPS * float(np.finfo("f4" if is_narrow else "f8").eps)


def _log_odds(probabilities: np.ndarray) -> np.ndarray:
    return logit(probabilities.astype(np.float64).clip(1e-300, 1 - 1e-16))
