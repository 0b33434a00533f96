"""Check a model, its rows and an attacker against each other before any scoring."""

import warnings
from collections.abc import Hashable
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.semi_supervised import SelfTrainingClassifier
from sklearn.utils import check_consistent_length
from sklearn.utils.validation import check_is_fitted

from .._data.labels import is_marker, is_missing, is_number, split_labels
from .._devices import CPU, choose_device
from .._estimators import (
    AdversarialContrastiveEncoder,
    LabeledOnly,
    labeled_part,
    read_weights,
)
from .._models.base import Model
from .._models.read import read_model
from .._models.task import AttackTask
from .._threat import ThreatModel
from .._translate import Columns, lower, steps_of
from .._typing import TableLike

_MAX_BUDGET_MISMATCH = 10


def make_model(
    estimator: BaseEstimator,
    X: TableLike,
    y: ArrayLike,
    epsilon: float,
    threat: ThreatModel | None,
) -> Model:
    return read_model(make_task(estimator, X, y, epsilon, threat))


def make_task(
    estimator: BaseEstimator,
    X: TableLike,
    y: ArrayLike,
    epsilon: float,
    threat: ThreatModel | None,
) -> AttackTask:
    """Bind an attacker to rows. Those without a known class are left alone."""
    _check_classifier(estimator)
    labeled, known = split_labels(y, unlabeled_marker(estimator))
    check_consistent_length(X, labeled)
    classes = np.asarray(estimator.classes_).tolist()
    unseen = _unseen_classes(known, classes)
    position = {label: index for index, label in enumerate(classes)}
    labels = np.full(len(labeled), -1)
    labels[labeled] = [position.get(label, -1) for label in known.tolist()]
    device = _device_of(estimator)
    task = AttackTask(estimator, X, labels, epsilon, threat, device, unseen)
    _warn_on_mixed_units(task)
    task.adversary.warn_if_too_coarse()
    return task


def scored_rows(
    estimator: BaseEstimator,
    X: TableLike,
    y: Any,
    sample_weight: ArrayLike | None = None,
) -> tuple[TableLike, np.ndarray, np.ndarray | None]:
    """Drop the rows that have no label, which are never scored."""
    _check_classifier(estimator)
    weights = None if sample_weight is None else read_weights(sample_weight, len(y))
    return labeled_part(X, y, weights, unlabeled_marker(estimator))


def _check_classifier(estimator: BaseEstimator) -> None:
    if isinstance(estimator, BaseEstimator) and not hasattr(estimator, "fit"):
        raise ValueError(
            f"The scorer was handed {type(estimator).__name__}, which is no model and "
            "cannot be attacked. RidgeClassifierCV does that when it scores "
            "leave-one-out predictions: give it cv=5."
        )
    check_is_fitted(estimator)
    if not hasattr(estimator, "classes_"):
        raise ValueError(
            f"{type(estimator).__name__} has no classes_. Pass a fitted classifier, "
            "or a Pipeline or refitted search that ends in one."
        )


def unlabeled_marker(estimator: BaseEstimator) -> Any:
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


def _encoder_disagrees(estimator: BaseEstimator, marker: Hashable) -> bool:
    """An encoder that declares no marker does harm only if it has met one."""
    return any(
        is_marker(label, marker)
        for step in steps_of(estimator)
        if isinstance(step, AdversarialContrastiveEncoder)
        for label in step.labels_seen_
    )


def _device_of(estimator: BaseEstimator) -> torch.device:
    """Attack on the encoder's GPU, unless the model has left that machine."""
    for step in steps_of(estimator):
        if isinstance(step, AdversarialContrastiveEncoder):
            with suppress(ValueError):
                if (device := choose_device(step.device)).type == "cuda":
                    return device
    return CPU


def _unseen_classes(y: np.ndarray, classes: list[Any]) -> list[Any]:
    """Warn of labels that the estimator never met, and refuse what is no class."""
    present = set(y.tolist())
    unseen = sorted(present - set(classes), key=str)
    if not unseen:
        return []
    mismatch = f"y holds {unseen[:5]}, but the estimator's classes are {classes}."
    if any(is_marker(label, -1) for label in unseen):
        raise ValueError(
            f"{mismatch} If -1 marks a row without a label, declare it as unlabeled, "
            "or use NaN."
        )
    are_classes = all(_could_be_class(label, like=classes[0]) for label in unseen)
    if not are_classes or len(unseen) == len(present) or _is_shifted(present, classes):
        raise ValueError(f"{mismatch} Pass class labels, coded as they were for fit.")
    warnings.warn(
        f"{mismatch} The {sum(label not in classes for label in y.tolist())} rows of "
        "classes that it was not fitted on count as errors.",
        stacklevel=5,
    )
    return unseen


def _is_shifted(labels: set[Any], classes: list[Any]) -> bool:
    """Whether labels are the classes counted from elsewhere, as 1, 2 are for 0, 1."""
    if len(labels) != len(classes) or not is_number(classes[0]):
        return False
    return np.ptp(np.array(sorted(labels), float) - sorted(classes)) == 0


def _could_be_class(label: Any, like: object) -> bool:
    if is_number(like):
        return is_number(label) and float(label).is_integer()
    return type(label) is type(like)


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
