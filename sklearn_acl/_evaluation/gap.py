"""The paper's measure of generalization."""

import math
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from .._attacks import Attack, check_attack
from .._data.containers import column_names
from .._estimators import ReferenceRows
from .._models.task import AttackTask
from .._progress import deadline
from .._threat import ThreatModel
from .._typing import TableLike
from .._validation import check_effort
from .intervals import estimate_auc
from .metrics import check_every_class
from .responses import Responses
from .setup import make_task, scored_rows

# The gap is mostly noise above this standard error, or with fewer rows than this in a
# class of two. So few rows can rank perfectly by luck, and then show no spread.
_MAX_NOISE, _MIN_ROWS = 0.085, 12


@dataclass(frozen=True)
class GeneralizationGap:
    """Adversarial AUC on the training and test rows, and their absolute difference."""

    train_auc: float
    test_auc: float
    gap: float


def generalization_gap(
    estimator: BaseEstimator,
    X_train: TableLike,
    y_train: Any,
    X_test: TableLike,
    y_test: Any,
    *,
    epsilon: float,
    threat: ThreatModel | None = None,
    attack: Attack | None = None,
    sample_weight_train: Any = None,
    sample_weight_test: Any = None,
    time_limit: float | None = None,
    verbose: int = 0,
) -> GeneralizationGap:
    """Measure |adversarial training AUC - adversarial test AUC|.

    A model that has learnt nothing has no gap, so read it beside `test_auc`.

    Parameters
    ----------
    estimator : fitted classifier, Pipeline or search
    X_train, y_train, X_test, y_test : array-like
        Rows without a label are not scored.
    epsilon, threat, attack
        The attacker, as in `adversarial_examples`. ``scale="std"`` is measured on the
        test rows, and holds for both sides.
    sample_weight_train, sample_weight_test : array-like, default=None
        The weights of the rows in each AUC.
    time_limit, verbose
        As in `make_adversarial_scorer`.

    Returns
    -------
    result : object with `train_auc`, `test_auc` and `gap`
    """
    train = ReferenceRows(X_train, y_train, sample_weight_train)
    test = ReferenceRows(X_test, y_test, sample_weight_test)
    check_effort(time_limit, verbose)
    with deadline(time_limit):
        return measure_gap(
            estimator, train, test, epsilon, threat, attack, None, verbose
        )


def measure_gap(
    estimator: BaseEstimator,
    train: ReferenceRows,
    test: ReferenceRows,
    epsilon: float,
    threat: ThreatModel | None,
    attack: Attack | None,
    reader: str | None,
    verbose: int,
) -> GeneralizationGap:
    """Under the name `reader`, share the attack on the test rows with other scorers."""
    attack = check_attack(attack)
    sides = [ReferenceRows(*scored_rows(estimator, *rows)) for rows in (test, train)]
    tasks = _face_one_attacker(estimator, sides, epsilon, threat)
    aucs, is_small = [], False
    for task, (_, _, weights), name in zip(tasks, sides, (reader, None), strict=True):
        scores = Responses(task, attack, name, verbose=verbose).worst_scores()
        check_every_class(task.labels, scores, weights)
        aucs.append(estimate_auc(task.labels, scores, weights))
        counts = np.bincount(task.labels[task.labels >= 0])
        is_small |= counts.min() * (len(counts) - 1) < _MIN_ROWS
    on_test, on_train = (auc.value for auc in aucs)
    noise = math.hypot(*(auc.standard_error for auc in aucs))
    _warn_if_meaningless(on_train, noise, is_small)
    return GeneralizationGap(on_train, on_test, abs(on_train - on_test))


def _face_one_attacker(
    estimator: BaseEstimator,
    sides: list[ReferenceRows],
    epsilon: float,
    threat: ThreatModel | None,
) -> tuple[AttackTask, AttackTask]:
    """Give both sides the test rows' "std", and each level of all zeros of either."""
    (X, y, _), (X_train, y_train, _) = sides
    test = make_task(estimator, X, y, epsilon, threat)
    if threat is None:
        return test, make_task(estimator, X_train, y_train, epsilon, None)
    pinned, names = test.adversary.pinned, column_names(X_train)
    if threat.scale == "std" and names and isinstance(pinned.scale, Mapping):
        # A column that only one side has is not read.
        pinned = replace(pinned, scale={n: pinned.scale.get(n, 0) for n in names})
    train = make_task(estimator, X_train, y_train, epsilon, pinned)
    if (groups := train.adversary.pinned.one_hot) != pinned.one_hot:
        test = make_task(estimator, X, y, epsilon, replace(threat, one_hot=groups))
    return test, train


def _warn_if_meaningless(train_auc: float, noise: float, is_small: bool) -> None:
    if train_auc <= 0.5:
        warnings.warn(
            f"The adversarial training AUC is {train_auc:.2f}, no better than chance, "
            "so a small gap means nothing. Select on adversarial AUC, or lower "
            "epsilon.",
            stacklevel=4,
        )
    if is_small or noise > _MAX_NOISE:
        warnings.warn(
            f"With so few labelled rows the gap is mostly noise (about ±{noise:.2f}). "
            "Use fewer folds, or select on adversarial AUC.",
            stacklevel=4,
        )
