"""Whether rows evade an estimator, and by what margin."""

import numpy as np
from scipy.special import expit, logit

from .._data.containers import take_rows
from .._models.base import Model
from .._models.scores import Answers, Scores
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
        rule, self._n_classes = model.rule, len(model.estimator.classes_)
        self._scores = Scores(model.estimator, prefer_margins=True)
        self._bounds_are_probabilities = model.scores.auc_reads_probability
        self._thresholds_probability = rule.has_threshold and rule.on_probability
        offset = rule.cutoff(expit) if rule.has_threshold else 0.0
        self._offset = offset if np.isfinite(offset) else 0.0
        self.precision = self._precision(take_rows(model.task.table.X, slice(1)))

    def judge(self, answers: Answers, only_if_wrong: bool = False) -> Predictions:
        """With `only_if_wrong`, save the call for the other rows' margins."""
        is_wrong, margin = ~answers.correct, np.full(len(answers.labels), np.nan)
        if not only_if_wrong:
            return is_wrong, self._margins(answers.call(self._logits), answers.labels)
        if len(rows := np.flatnonzero(is_wrong)):
            logits = answers.call(lambda X: self._logits(take_rows(X, rows)))
            margin[rows] = self._margins(logits, answers.labels[rows])
        return is_wrong, margin

    def margins_of(self, scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Return roughly the margins that proven `bounds` allow, (n_rows,)."""
        logits = _log_odds(scores) if self._bounds_are_probabilities else scores
        return self._margins(logits, labels)

    def _logits(self, X: TableLike) -> np.ndarray:
        if self._thresholds_probability:
            return _log_odds(self._scores.estimator.predict_proba(X)[:, 1:])
        return self._scores.as_logits(X)

    def _margins(self, logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
        if logits.shape[1] == 1:
            logits = np.hstack([np.zeros_like(logits), logits])
        positions = np.arange(self._n_classes)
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
