"""The paper's measure of generalization."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._attacks import check_attack
from .._estimators import ReferenceRows
from .._threat import ThreatModel
from .attacked import adversarial_auc
from .setup import labeled_rows, make_model

# The standard error of the gap, at an AUC of 0.8, above which it is mostly noise.
_MAX_NOISE = 0.065


@dataclass(frozen=True)
class GeneralizationGap:
    """Adversarial AUC on the training and test rows, and their absolute difference."""

    train_auc: float
    test_auc: float
    gap: float


def generalization_gap(
    estimator: Any,
    X_train: Any,
    y_train: Any,
    X_test: Any,
    y_test: Any,
    *,
    epsilon: float,
    threat: ThreatModel | None = None,
    attack: Any = None,
) -> GeneralizationGap:
    """Measure |adversarial training AUC - adversarial test AUC|.

    A model that has learnt nothing has no gap, so read it beside `test_auc`.

    Parameters
    ----------
    estimator : fitted classifier, Pipeline or search
    X_train, y_train, X_test, y_test : array-like
        Rows without a label are not scored.
    epsilon, threat, attack
        The attacker, as in `adversarial_examples`.

    Returns
    -------
    result : object with `train_auc`, `test_auc` and `gap`
    """
    train, test = ReferenceRows(X_train, y_train), ReferenceRows(X_test, y_test)
    return measure_gap(estimator, train, test, epsilon, threat, attack)


def measure_gap(
    estimator: Any,
    train: ReferenceRows,
    test: ReferenceRows,
    epsilon: float,
    threat: ThreatModel | None,
    attack: Any,
) -> GeneralizationGap:
    attack = check_attack(attack)
    aucs, variance = [], 0.0
    for rows in (train, test):
        X, y, weights = labeled_rows(estimator, *rows)
        model = make_model(estimator, X, y, epsilon, threat)
        aucs.append(adversarial_auc(model, attack, weights))
        variance += _auc_variance(np.bincount(model.task.labels))
    _warn_if_meaningless(aucs[0], np.sqrt(variance))
    return GeneralizationGap(aucs[0], aucs[1], abs(aucs[0] - aucs[1]))


def _auc_variance(counts: np.ndarray) -> float:
    """Roughly, for a middling model; the classes' AUCs count as independent."""
    per_class = 0.05 * (1 / counts + 1 / (counts.sum() - counts))
    return float(per_class.mean() / (len(counts) - 1))


def _warn_if_meaningless(train_auc: float, noise: float) -> None:
    if train_auc <= 0.5:
        warnings.warn(
            f"The adversarial training AUC is {train_auc:.2f}, no better than chance, "
            "so a small gap means nothing. Select on adversarial AUC, or lower "
            "epsilon.",
            stacklevel=4,
        )
    if noise > _MAX_NOISE:
        warnings.warn(
            f"With so few labelled rows the gap is mostly noise (about ±{noise:.2f}). "
            "Use fewer folds, or select on adversarial AUC.",
            stacklevel=4,
        )
