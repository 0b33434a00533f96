"""How logits become classes, and how exactly the estimator computes them."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..._search import TOLERANCE
from ..._translate import (
    Link,
    Network,
    link_of,
    probabilities,
    ranks_by_probability,
)
from ..base import Model
from ..task import AttackTask

_MIN_ROUNDING = 1e-9  # of a whole network
_MIN_ERROR = 1e-15  # of its last operations
_SAFETY_FACTOR = 10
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
    error: float  # the part of `slack` that was measured, over 1 + a logit's size


def read_decision(model: Model, network: Network) -> Decision:
    """Express the model's rule in logits, and check it on every clean row."""
    task, rule, link = model.task, model.rule, link_of(model.estimator)
    if network.unproven:
        remedy = "Attack it instead, or replace that step."
        model.refuse_certificate(network.unproven[0], remedy)
    logits = network_outputs(task, network, "logits")
    on_probability = rule.has_threshold and rule.on_probability
    if on_probability and link is None:
        model.refuse_certificate("its probabilities have no known formula", _REMEDY)
    size = 1 + np.abs(logits).max(axis=1, keepdims=True)
    rounding, dtype = _MIN_ERROR, np.dtype(np.float64)
    for error, dtype in _errors(task, logits, link, on_probability):
        rounding = np.max([rounding, (error / size).max(), np.finfo(dtype).eps])
    if not rounding <= TOLERANCE:
        model.refuse_certificate("its scores differ from its weights'", _REMEDY)

    def to_probability(margins: np.ndarray) -> np.ndarray:
        """In the estimator's dtype, it saturates where the estimator's own does."""
        assert link is not None
        return probabilities(np.c_[0 * margins, margins].astype(dtype), link)[:, 1]

    offsets = np.zeros(logits.shape[1])
    offsets[1] = -rule.cutoff(to_probability) if rule.has_threshold else 0
    slack = _SAFETY_FACTOR * max(rounding, _MIN_ROUNDING) * size.ravel()
    runner_up, best = np.sort(logits + offsets, axis=1)[:, -2:].T
    ours = np.asarray(model.estimator.classes_)[(logits + offsets).argmax(axis=1)]
    differs = ours != task.call_on_clean(model.estimator.predict)
    if (differs & (best - runner_up > slack)).any():
        reason = "it does not predict the class with the highest score"
        model.refuse_certificate(reason, _REMEDY)
    return Decision(offsets, slack, link, _SAFETY_FACTOR * rounding)


def network_outputs(task: AttackTask, network: Network, name: str) -> np.ndarray:
    """Run a network on the clean rows. A row of NaN would pass for unbroken."""
    parts = map(task.adversary.coordinates, task.chunk_rows())
    values = np.vstack([network(coordinates) for coordinates in parts])
    if (rows := np.flatnonzero(~np.isfinite(values).all(axis=1))).size:
        raise ValueError(
            f"The model's {name} are NaN or infinite on {len(rows)} rows, such as row "
            f"{rows[0]}. Look for infinities or huge values in those rows of X."
        )
    return values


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
