"""Check a model, its rows and an attacker against each other before any scoring."""

import warnings
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from sklearn.semi_supervised import SelfTrainingClassifier
from sklearn.utils import check_consistent_length
from sklearn.utils.validation import check_is_fitted

from .._devices import CPU, choose_device
from .._estimators import (
    AdversarialContrastiveEncoder,
    LabeledOnly,
    labeled_part,
)
from .._labels import is_marker, is_missing, split_labels
from .._models import AttackTask, Model, read_model
from .._threat import ThreatModel
from .._translate import Columns, lower, steps_of

_MAX_BUDGET_MISMATCH = 10


def make_model(
    estimator: Any, X: Any, y: Any, epsilon: float, threat: ThreatModel | None
) -> Model:
    return read_model(make_task(estimator, X, y, epsilon, threat))


def make_task(
    estimator: Any, X: Any, y: Any, epsilon: float, threat: ThreatModel | None
) -> AttackTask:
    """Bind an attacker to rows. Those without a label are left alone."""
    check_is_fitted(estimator)
    if not hasattr(estimator, "classes_"):
        raise ValueError(
            f"{type(estimator).__name__} has no classes_. Pass a fitted classifier, "
            "or a Pipeline or refitted search that ends in one."
        )
    labeled, known = split_labels(y, unlabeled_marker(estimator))
    check_consistent_length(X, labeled)
    labels = np.full(len(labeled), -1)
    labels[labeled] = _positions(known, np.asarray(estimator.classes_))
    task = AttackTask(estimator, X, labels, epsilon, threat, _device_of(estimator))
    _warn_on_mixed_units(task)
    task.adversary.warn_if_too_coarse()
    return task


def labeled_rows(
    estimator: Any, X: Any, y: Any, sample_weight: Any = None
) -> tuple[Any, np.ndarray, np.ndarray | None]:
    """Drop the rows that have no label, which are never scored."""
    return labeled_part(X, y, sample_weight, unlabeled_marker(estimator))


def unlabeled_marker(estimator: Any) -> Any:
    """Return the value that the estimator's steps agree means "no label"."""
    markers = [
        (type(step).__name__, getattr(step, "unlabeled", -1))
        for step in steps_of(estimator, wrappers=True)
        if isinstance(
            step, AdversarialContrastiveEncoder | LabeledOnly | SelfTrainingClassifier
        )
    ]
    declared = {marker for _, marker in markers if not is_missing(marker)}
    if len(declared) > 1 or (declared and _encoder_disagrees(estimator, *declared)):
        listed = ", ".join(f"{name} has unlabeled={value!r}" for name, value in markers)
        raise ValueError(
            f"The steps disagree on what marks an unlabelled row: {listed}. Give them "
            "one value."
        )
    marker = next(iter(declared), None)
    if any(is_marker(label, marker) for label in getattr(estimator, "classes_", ())):
        raise ValueError(
            f"The classifier has learnt the marker unlabeled={marker!r} as a class. "
            "Wrap it in LabeledOnly, and tune thresholds only around "
            "FrozenEstimator(pipeline)."
        )
    return marker


def _encoder_disagrees(estimator: Any, marker: Any) -> bool:
    """An encoder that declares no marker does harm only if it has met one."""
    return any(
        is_marker(label, marker)
        for step in steps_of(estimator)
        if isinstance(step, AdversarialContrastiveEncoder)
        for label in step.labels_seen_
    )


def _device_of(estimator: Any) -> torch.device:
    """Attack on the encoder's GPU, unless the model has left that machine."""
    for step in steps_of(estimator):
        if isinstance(step, AdversarialContrastiveEncoder):
            with suppress(ValueError):
                if (device := choose_device(step.device)).type == "cuda":
                    return device
    return CPU


def _positions(y: np.ndarray, classes: np.ndarray) -> list[int]:
    position = {label: index for index, label in enumerate(classes.tolist())}
    if unknown := set(y.tolist()) - set(position):
        raise ValueError(
            f"y holds {sorted(unknown, key=str)[:5]}, but the estimator's classes are "
            f"{classes.tolist()}. Every class needs labels in the training rows, and "
            "a marker for no label must be declared as unlabeled."
        )
    return [position[label] for label in y.tolist()]


def _budget_ratios(task: AttackTask) -> np.ndarray:
    """Divide the attacker's budgets by the encoder's, where the two can be compared."""
    steps = steps_of(task.estimator)
    encoder = next(
        (s for s in steps if isinstance(s, AdversarialContrastiveEncoder)), None
    )
    if encoder is None:
        return np.zeros(0)
    columns = Columns.raw(task.adversary)
    try:
        for step in steps[: steps.index(encoder)]:
            columns = lower(step, columns)
    except ValueError:  # such a model is attacked by queries, or refused later
        return np.zeros(0)
    ours, theirs = columns.reach(), encoder.epsilon_
    both = (ours > 0) & (theirs > 0)
    return ours[both] / theirs[both]


def _warn_on_mixed_units(task: AttackTask) -> None:
    ratios = _budget_ratios(task)
    if len(ratios) and ratios.max() > _MAX_BUDGET_MISMATCH * ratios.min():
        warnings.warn(
            f"The attacker's budgets run from {ratios.min():.2g} to "
            f"{ratios.max():.2g} times those that the encoder trained with, which "
            "suggests mixed units. epsilon is in the units of the X given to each "
            "call: pass the threat that the encoder trained with or, if it had none, "
            "threat=ThreatModel(scale=X.std(axis=0)).",
            stacklevel=4,
        )
