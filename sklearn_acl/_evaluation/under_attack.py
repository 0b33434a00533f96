"""Apply any scorer to adversarial rows."""

from collections.abc import Callable, Container, Hashable

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.metrics import get_scorer
from sklearn.utils.metaestimators import available_if

from .._exceptions import UnsupportedError
from .._models.result import is_own_class
from .._models.scores import Scores
from .._typing import TableLike
from .._warnings import caught_warnings
from .metrics import check_every_class, classwise_auc
from .outcomes import GroundTruth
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
        return scorer(estimator, task.assemble(responses.edits()), y, **options)
    if average := _auc_average(scoring, estimator):
        return classwise_auc(task.labels, responses.worst_scores(), weights, average)
    classes = np.asarray(estimator.classes_)
    if len(classes) > 2 and _reads_ranks_in_a_row(scorer, classes):
        raise UnsupportedError(
            f"Cannot attack {scoring!r}: it reads where the true class ranks below the "
            "first place, as top-k accuracy does, and no attack here aims at that.",
            'Use "accuracy", which is a lower bound on top-k accuracy, or '
            '"neg_log_loss".',
        )

    def score(output: Callable[[str], np.ndarray]) -> float:
        methods = [name for name in _METHODS if hasattr(estimator, name)]
        given = _GivenOutputs(classes, methods, output)
        return scorer(given, task.table.X, y, **options)

    read: dict[str, np.ndarray] = {}
    value = score(lambda name: read.setdefault(name, responses.output(name)))
    if len(classes) == 2 or set(read) <= {"predict"}:
        return value
    # A search to change the label stops at the boundary, and a score falls beyond it.
    (name,) = read
    return min(value, *(score({name: o}.__getitem__) for o in _worst(responses, name)))


def recall_at_fpr(
    responses: Responses,
    weights: np.ndarray | None,
    pos_label: Hashable,
    max_fpr: float,
) -> float:
    task = responses.task
    clean = task.call_on_clean(Scores(task.estimator).for_auc)
    truth = GroundTruth.of(task, weights, pos_label, max_fpr, clean)
    check_every_class(task.labels, clean, weights)
    return truth.estimate("recall_at_fpr", None, responses.worst_scores()).value


def _worst(responses: Responses, method: str) -> list[np.ndarray]:
    """Attack each class's score, and keep each row's worst output by two measures.

    They are the true class's own score, and the squared error over all classes.
    """
    tables = [responses.output(method) for _ in range(2)]
    is_own = is_own_class(responses.task.labels, tables[0])
    losses = (
        lambda scores: -scores.sum(axis=1, where=is_own),
        lambda scores: np.square(scores - is_own).sum(axis=1),
    )
    for index in range(len(responses.task.estimator.classes_)):
        (found,) = responses.outputs([method], index)
        for table, loss in zip(tables, losses, strict=True):
            np.copyto(table, found, where=(loss(found) > loss(table))[:, None])
    return tables


def _reads_ranks_in_a_row(scorer: Scorer, classes: np.ndarray) -> bool:
    """Whether a scorer tells second place from last, but ignores the scores' sizes."""
    labels, positions = np.tile(np.arange(len(classes)), 3), np.arange(len(classes))
    second = (positions - labels[:, None] + 1) % len(classes)
    last = np.where(second == 1, len(classes), second)
    steepness = np.random.default_rng(0).uniform(0.1, 1, (len(labels), 1))
    try:
        one, same, lower = (
            _score_logits(scorer, classes, labels, -places / len(classes), True)
            for places in (second, 5 * steepness * second, last)
        )
    except Exception:  # the user's metric may fail in any way on made-up rows
        return False
    return one == same and abs(one - lower) > 0


def _auc_average(scoring: str | Scorer, estimator: BaseEstimator) -> str | None:
    """Recognise a one-vs-rest AUC by its name, or by what it computes."""
    if isinstance(scoring, str):
        return _AUC_AVERAGES.get(scoring)
    classes = np.asarray(estimator.classes_)
    margins_differ = len(classes) > 2 and Scores(estimator).auc_reads_probability
    # A two-class AUC that refuses more classes is extended, as "roc_auc" is.
    for tried in (classes, classes[:2]):
        try:
            return _probe_average(scoring, tried, margins_differ)
        except Exception:  # the user's metric may fail in any way on made-up rows
            continue
    return None


def _probe_average(
    scorer: Scorer, classes: np.ndarray, margins_differ: bool
) -> str | None:
    """Find the average under which a scorer equals the AUC on made-up predictions."""
    positions, rng = np.arange(len(classes)), np.random.default_rng(0)
    labels = np.repeat(positions, 3 + positions % 3 + 30 // len(classes))
    averages = ["macro", "weighted"]
    for shift in _PROBE_SHIFTS:
        is_own = labels[:, None] == positions
        logits = rng.normal(size=is_own.shape) + shift * is_own
        proba = softmax(logits, axis=1)
        value = _score_logits(scorer, classes, labels, logits, margins_differ)
        averages = [
            average
            for average in averages
            if abs(value - classwise_auc(labels, proba, average=average)) < 1e-9
        ]
        if not averages:
            return None
    return averages[0]


def _score_logits(
    scorer: Scorer,
    classes: np.ndarray,
    labels: np.ndarray,
    logits: np.ndarray,
    margins_differ: bool,
) -> float:
    """Score a made-up classifier.

    With `margins_differ`, `decision_function` ranks rows otherwise than the
    probabilities that the AUC reads, as it does in the estimator.
    """
    proba = softmax(logits, axis=1)
    margins = logits if margins_differ else proba
    if len(classes) == 2:
        margins = logits[:, 1] - logits[:, 0]
    outputs = classes[proba.argmax(axis=1)], proba, np.log(proba), margins
    by_method = dict(zip(_METHODS, outputs, strict=True))
    with caught_warnings():
        model = _GivenOutputs(classes, _METHODS, by_method.__getitem__)
        return scorer(model, logits, classes[labels])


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
