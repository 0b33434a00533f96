"""Check a model, its rows and an attacker against each other before any scoring."""

import warnings
from collections.abc import Hashable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.semi_supervised import SelfTrainingClassifier
from sklearn.utils import check_consistent_length

from .._data.labels import is_marker, is_missing, is_number, split_labels
from .._estimators import (
    AdversarialContrastiveEncoder,
    LabeledOnly,
    labeled_part,
    read_weights,
)
from .._models.base import Model
from .._models.classifier import read_classifier
from .._models.encoders import check_threat_is_given, device_of, warn_on_mixed_units
from .._models.read import read_model
from .._models.task import AttackTask
from .._threat import ThreatModel
from .._translate import steps_of
from .._typing import TableLike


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
    estimator = read_classifier(estimator)
    check_threat_is_given(estimator, threat)
    labeled, known = split_labels(y, unlabeled_marker(estimator))
    check_consistent_length(X, labeled)
    classes = np.asarray(estimator.classes_).tolist()
    unseen = _unseen_classes(known, classes)
    position = {label: index for index, label in enumerate(classes)}
    labels = np.full(len(labeled), -1)
    labels[labeled] = [position.get(label, -1) for label in known.tolist()]
    device = device_of(estimator)
    task = AttackTask(estimator, X, labels, epsilon, threat, device, unseen)
    task.adversary.check_is_stated()
    warn_on_mixed_units(estimator, task.adversary)
    task.adversary.warn_if_too_coarse()
    return task


def scored_rows(
    estimator: BaseEstimator,
    X: TableLike,
    y: Any,
    sample_weight: ArrayLike | None = None,
) -> tuple[TableLike, np.ndarray, np.ndarray | None]:
    """Drop the rows that have no label, which are never scored."""
    estimator = read_classifier(estimator)
    weights = None if sample_weight is None else read_weights(sample_weight, len(y))
    return labeled_part(X, y, weights, unlabeled_marker(estimator))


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
