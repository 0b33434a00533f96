"""How logits become classes, and how exactly the estimator computes them."""

from collections.abc import Iterator
from typing import NamedTuple, NoReturn

import numpy as np
from sklearn.base import BaseEstimator

from ..._exceptions import UnsupportedError
from ..._search import TOLERANCE
from ..._translate import (
    Link,
    Network,
    link_of,
    probabilities,
    ranks_by_probability,
    steps_of,
)
from ..._translate.threshold import Threshold, first_true
from ..task import AttackTask

_MIN_ROUNDING = 1e-9
_SAFETY_FACTOR = 10
_WIDEST_THRESHOLD = 1e15
# The logarithm of a smaller probability has lost too many digits to compare.
_LEAST_PROBABILITY = 0.05
_REMEDY = (
    "Use LogisticRegression or, to set a threshold, "
    'response_method="decision_function".'
)


class Decision(NamedTuple):
    """The largest of logits + `offsets` is predicted, give or take `slack`."""

    offsets: np.ndarray  # (n_classes,)
    slack: np.ndarray  # (n_rows,)
    link: Link | None


def read_decision(task: AttackTask, network: Network) -> Decision:
    """Read the rule from the estimator's type, and check it on every clean row."""
    estimator = task.estimator
    if network.unproven:
        refuse_certificate(
            estimator, network.unproven[0], "Attack it instead, or replace that step."
        )
    logits = np.vstack([network(chunk.coordinates) for chunk in task.chunks()])
    check_finite(logits, "logits")
    threshold, link = Threshold.of(estimator), link_of(estimator)
    on_probability = threshold is not None and threshold.on_probability
    if on_probability and link is None:
        refuse_certificate(
            estimator, "its probabilities have no known formula", _REMEDY
        )
    size = 1 + np.abs(logits).max(axis=1, keepdims=True)
    rounding, dtype = _MIN_ROUNDING, np.dtype(np.float64)
    for error, dtype in _errors(task, logits, link, on_probability):
        rounding = np.max([rounding, (error / size).max(), np.finfo(dtype).eps])
    if not rounding <= TOLERANCE:
        refuse_certificate(estimator, "its scores differ from its weights'", _REMEDY)
    offsets = np.zeros(logits.shape[1])
    if threshold is not None:
        offsets[1] = -threshold_logit(threshold, link, dtype)
    decision = Decision(offsets, _SAFETY_FACTOR * rounding * size.ravel(), link)
    _check_predictions(task, logits, decision)
    return decision


def refuse_certificate(estimator: BaseEstimator, reason: str, remedy: str) -> NoReturn:
    head = type(steps_of(estimator)[-1]).__name__
    raise UnsupportedError(f"Cannot certify {head}: {reason}.", remedy)


def check_finite(values: np.ndarray, name: str) -> None:
    """Comparisons with NaN are false, so such a row would pass for unbroken."""
    if (rows := np.flatnonzero(~np.isfinite(values).all(axis=1))).size:
        raise ValueError(
            f"The model's {name} are NaN or infinite on {len(rows)} rows, such as row "
            f"{rows[0]}. Look for infinities or huge values in those rows of X."
        )


def _errors(
    task: AttackTask, logits: np.ndarray, link: Link | None, on_probability: bool
) -> Iterator[tuple[np.ndarray, np.dtype]]:
    """Yield how far each kind of score that matters is from ours, and its dtype."""
    estimator = task.estimator
    if has_margins := hasattr(estimator, "decision_function"):
        own = task.call_on_clean(estimator.decision_function).reshape(len(logits), -1)
        yield np.abs(own - logits[:, -own.shape[1] :]), own.dtype
    ranks = logits.shape[1] > 2 and ranks_by_probability(estimator)
    if link is not None and (not has_margins or ranks or on_probability):
        own = task.call_on_clean(estimator.predict_proba)
        ours, theirs = (
            np.log(p.clip(min=_LEAST_PROBABILITY))
            for p in (probabilities(logits, link), own)
        )
        yield np.abs(ours - theirs), own.dtype


def threshold_logit(threshold: Threshold, link: Link | None, dtype: np.dtype) -> float:
    """Find where the second class takes over, in a dtype whose sigmoid saturates."""

    def predicts_second(logits: np.ndarray) -> np.ndarray:
        scores = logits.astype(dtype)
        if threshold.on_probability and link is not None:
            scores = probabilities(np.column_stack([0 * scores, scores]), link)[:, 1]
        return threshold.predicts_second(scores)

    return first_true(predicts_second, _WIDEST_THRESHOLD, n_rounds=10)


def _check_predictions(
    task: AttackTask, logits: np.ndarray, decision: Decision
) -> None:
    estimator, scores = task.estimator, logits + decision.offsets
    runner_up, best = np.sort(scores, axis=1)[:, -2:].T
    ours = np.asarray(estimator.classes_)[scores.argmax(axis=1)]
    is_clear = best - runner_up > decision.slack
    if (is_clear & (ours != task.call_on_clean(estimator.predict))).any():
        reason = "it does not predict the class with the highest score"
        refuse_certificate(estimator, reason, _REMEDY)
