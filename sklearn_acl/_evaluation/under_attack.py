"""Apply any scorer to adversarial rows."""

from collections.abc import Callable, Container

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.metrics import get_scorer
from sklearn.utils.metaestimators import available_if

from .._models.scores import Scores
from .._typing import TableLike
from .._warnings import caught_warnings
from .metrics import classwise_auc
from .responses import Responses

Scorer = Callable[..., float]

_METHODS = ("predict", "predict_proba", "predict_log_proba", "decision_function")
_AUC_AVERAGES = {
    "roc_auc": "macro",
    "roc_auc_ovr": "macro",
    "roc_auc_ovr_weighted": "weighted",
}
# How far the true class's logit is shifted in each probe: a bad, a fair, a good model.
_PROBE_SHIFTS = (-1, 1, 3)


def score_attacked(
    scoring: str | Scorer,
    responses: Responses,
    y: ArrayLike,
    weights: np.ndarray | None,
) -> float:
    """Apply a scorer to the attacked rows. `y` and `weights` have shape (n_rows,)."""
    task, scorer = responses.task, get_scorer(scoring)
    estimator = task.estimator
    options = {} if weights is None else {"sample_weight": weights}
    # scikit-learn's scorers need only the estimator's outputs; others may read X.
    if not isinstance(scorer, type(get_scorer("accuracy"))):
        rows = responses.model.adversarial_rows(responses.attack)
        return scorer(estimator, rows, y, **options)
    if average := _auc_average(scoring, estimator):
        return classwise_auc(task.labels, responses.worst_scores(), weights, average)
    methods = [name for name in _METHODS if hasattr(estimator, name)]
    attacked = _GivenOutputs(estimator.classes_, methods, responses.output)
    return scorer(attacked, task.table.X, y, **options)


def _auc_average(scoring: str | Scorer, estimator: BaseEstimator) -> str | None:
    """Recognise a one-vs-rest AUC by its name, or by what it computes."""
    if isinstance(scoring, str):
        return _AUC_AVERAGES.get(scoring)
    classes = np.asarray(estimator.classes_)
    margins_differ = len(classes) > 2 and Scores(estimator).auc_reads_probability
    # A two-class AUC that refuses more classes is extended, as "roc_auc" is.
    for tried in (classes, classes[:2]):
        try:
            with caught_warnings():
                return _probe_average(scoring, tried, margins_differ)
        except Exception:  # the user's metric may fail in any way on made-up rows
            continue
    return None


def _probe_average(
    scorer: Scorer, classes: np.ndarray, margins_differ: bool
) -> str | None:
    """Find the average under which a scorer equals the AUC on made-up predictions.

    With `margins_differ`, `decision_function` ranks rows otherwise than the
    probabilities that the AUC reads, as it does in the estimator.
    """
    positions, rng = np.arange(len(classes)), np.random.default_rng(0)
    labels = np.repeat(positions, 3 + positions % 3 + 30 // len(classes))
    averages = ["macro", "weighted"]
    for shift in _PROBE_SHIFTS:
        is_own = labels[:, None] == positions
        logits = rng.normal(size=is_own.shape) + shift * is_own
        proba = softmax(logits, axis=1)
        margins = logits if margins_differ else proba
        if len(classes) == 2:
            margins = logits[:, 1] - logits[:, 0]
        outputs = classes[proba.argmax(axis=1)], proba, np.log(proba), margins
        by_method = dict(zip(_METHODS, outputs, strict=True))
        model = _GivenOutputs(classes, _METHODS, by_method.__getitem__)
        value = scorer(model, logits, classes[labels])
        averages = [
            average
            for average in averages
            if abs(value - classwise_auc(labels, proba, average=average)) < 1e-9
        ]
        if not averages:
            return None
    return averages[0]


def _offers(method: str) -> Callable[["_GivenOutputs"], bool]:
    return lambda self: method in self.methods


class _GivenOutputs(ClassifierMixin, BaseEstimator):
    """A classifier that ignores X, and looks each method's output up by its name."""

    def __init__(
        self,
        classes: np.ndarray,
        methods: Container[str],
        output: Callable[[str], np.ndarray],
    ) -> None:
        self.classes = self.classes_ = classes
        self.methods, self.output = methods, output

    def predict(self, X: TableLike) -> np.ndarray:
        return self.output("predict")

    @available_if(_offers("predict_proba"))
    def predict_proba(self, X: TableLike) -> np.ndarray:
        return self.output("predict_proba")

    @available_if(_offers("predict_log_proba"))
    def predict_log_proba(self, X: TableLike) -> np.ndarray:
        return self.output("predict_log_proba")

    @available_if(_offers("decision_function"))
    def decision_function(self, X: TableLike) -> np.ndarray:
        return self.output("decision_function")
