"""Apply any scorer to adversarial rows."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.metrics import get_scorer
from sklearn.utils.metaestimators import available_if

from .._attacks import Attack, AttackTask
from .attacked import attacked_rows, call_on_attacked


def score_attacked(
    scorer: Callable[..., float],
    task: AttackTask,
    attack: Attack,
    y: Any,
    **options: Any,
) -> float:
    """scikit-learn's scorers need only predictions, but others may read the rows."""
    if isinstance(scorer, type(get_scorer("accuracy"))):
        return scorer(_UnderAttack(task, attack), task.table.X, y, **options)
    return scorer(task.estimator, attacked_rows(task, attack), y, **options)


def _estimator_has(method: str) -> Callable[["_UnderAttack"], bool]:
    return lambda self: hasattr(self.task.estimator, method)


class _UnderAttack(ClassifierMixin, BaseEstimator):
    """Answers for the task's rows as the estimator would once they are attacked."""

    def __init__(self, task: AttackTask, attack: Attack) -> None:
        self.task, self.attack = task, attack
        self.classes_ = task.estimator.classes_

    def predict(self, X: Any) -> np.ndarray:
        return self._call("predict")

    @available_if(_estimator_has("predict_proba"))
    def predict_proba(self, X: Any) -> np.ndarray:
        return self._call("predict_proba")

    @available_if(_estimator_has("predict_log_proba"))
    def predict_log_proba(self, X: Any) -> np.ndarray:
        return self._call("predict_log_proba")

    @available_if(_estimator_has("decision_function"))
    def decision_function(self, X: Any) -> np.ndarray:
        return self._call("decision_function")

    def _call(self, method: str) -> np.ndarray:
        method = getattr(self.task.estimator, method)
        return call_on_attacked(self.task, self.attack, method)[0]
