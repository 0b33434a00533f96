"""How an estimator turns logits into classes, and how exactly it computes them."""

import copy
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

import numpy as np
from scipy.special import log_softmax
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.svm import LinearSVC

from .._exceptions import UnsupportedError
from .._solvers import TOLERANCE
from .._translate import has_softmax, steps_of
from .task import AttackTask

if TYPE_CHECKING:
    from .network import NetworkModel

_MIN_ROUNDING = 1e-9
_SAFETY_FACTOR = 10
_WIDEST_THRESHOLD = 1e15


class Decision(NamedTuple):
    """The largest of logits + `offsets` is predicted, give or take `slack`."""

    offsets: np.ndarray  # (n_classes,)
    slack: np.ndarray  # (n_rows,)


def read_decision(model: "NetworkModel") -> Decision:
    """Work out the rule, and check it against the estimator on the clean rows."""
    task, estimator = model.task, model.estimator
    logits = np.vstack([model.network(chunk.coordinates) for chunk in task.chunks()])
    wrapper = _threshold_wrapper(estimator)
    size = 1 + np.abs(logits).max(axis=1, keepdims=True)
    rounding, dtype = _MIN_ROUNDING, np.dtype(np.float64)
    for error, dtype in _errors(task, logits, wrapper):
        rounding = max(rounding, (error / size).max(), np.finfo(dtype).eps)
    if not rounding <= TOLERANCE:
        _refuse(estimator, "its probabilities are not the softmax of its scores")
    offsets = np.zeros(logits.shape[1])
    if wrapper is not None:
        offsets[1] = -_threshold(wrapper, dtype)
    decision = Decision(offsets, _SAFETY_FACTOR * rounding * size.ravel())
    _check_predictions(task, logits, decision)
    return decision


def _threshold_wrapper(estimator: Any) -> Any:
    """Return the outermost wrapper that sets a threshold; it overrules any other."""
    kinds = FixedThresholdClassifier | TunedThresholdClassifierCV
    steps = steps_of(estimator, wrappers=True)
    return next((step for step in steps if isinstance(step, kinds)), None)


def _thresholds_probability(wrapper: Any) -> bool:
    return hasattr(wrapper, "predict_proba") and (
        wrapper.response_method != "decision_function"
    )


def _errors(
    task: AttackTask, logits: np.ndarray, wrapper: Any
) -> list[tuple[np.ndarray, np.dtype]]:
    """Return how far each kind of score that matters is from ours, and its dtype."""
    estimator, errors = task.estimator, []
    if has_margins := hasattr(estimator, "decision_function"):
        own = task.call_on_clean(estimator.decision_function).reshape(len(logits), -1)
        errors.append((np.abs(own - logits[:, -own.shape[1] :]), own.dtype))
    ranks_by_probability = logits.shape[1] > 2 and has_softmax(estimator)
    if not has_margins or ranks_by_probability or _thresholds_probability(wrapper):
        own = task.call_on_clean(estimator.predict_proba)
        # The logarithm of a small probability has lost too many digits to compare.
        floor = np.log(0.05)
        ours = log_softmax(logits, axis=1).clip(min=floor)
        errors.append((np.abs(np.log(own.clip(min=0.05)) - ours), own.dtype))
    return errors


def _threshold(wrapper: Any, dtype: np.dtype) -> float:
    """Find the logit at which a wrapper goes over to the second class.

    The wrapper itself is asked, around a model whose logit is its input. That settles
    `pos_label`, which a tuned wrapper keeps private, and probabilities that saturate.
    """
    identity = LogisticRegression() if _thresholds_probability(wrapper) else LinearSVC()
    identity.coef_, identity.intercept_ = np.ones((1, 1), dtype), np.zeros(1, dtype)
    identity.classes_ = wrapper.classes_
    probe = copy.copy(wrapper)
    probe.estimator_ = identity
    low, high = -_WIDEST_THRESHOLD, _WIDEST_THRESHOLD
    for _ in range(10):
        logits = np.linspace(low, high, 1025)
        second = probe.predict(logits[:, None].astype(dtype)) == wrapper.classes_[1]
        if second.all() or not second.any():
            return -np.inf if second[0] else np.inf
        low, high = logits[second.argmax() - 1], logits[second.argmax()]
    return high


def _check_predictions(
    task: AttackTask, logits: np.ndarray, decision: Decision
) -> None:
    estimator, scores = task.estimator, logits + decision.offsets
    runner_up, best = np.sort(scores, axis=1)[:, -2:].T
    ours = np.asarray(estimator.classes_)[scores.argmax(axis=1)]
    is_clear = best - runner_up > decision.slack
    if (is_clear & (ours != task.call_on_clean(estimator.predict))).any():
        _refuse(estimator, "it does not predict the class with the highest score")


def _refuse(estimator: Any, reason: str) -> NoReturn:
    raise UnsupportedError(
        f"Cannot certify {type(steps_of(estimator)[-1]).__name__}: {reason}.",
        "Use LogisticRegression or, to set a threshold, "
        'response_method="decision_function".',
    )
