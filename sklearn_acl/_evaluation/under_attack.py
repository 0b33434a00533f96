"""Apply any scorer to adversarial rows."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.metrics import get_scorer
from sklearn.utils.metaestimators import available_if

from .._attacks import Attack
from .._models import Model


def score_attacked(
    scorer: Callable[..., float],
    model: Model,
    attack: Attack | None,
    y: Any,
    **options: Any,
) -> float:
    """scikit-learn's scorers need only predictions, but others may read the rows."""
    if isinstance(scorer, type(get_scorer("accuracy"))):
        return scorer(_UnderAttack(model, attack), model.task.table.X, y, **options)
    return scorer(model.estimator, model.adversarial_rows(attack), y, **options)


def _estimator_has(method: str) -> Callable[["_UnderAttack"], bool]:
    return lambda self: hasattr(self.model.estimator, method)


class _UnderAttack(ClassifierMixin, BaseEstimator):
    """Answers for the model's rows as the estimator would once they are attacked."""

    def __init__(self, model: Model, attack: Attack | None) -> None:
        self.model, self.attack = model, attack
        self.classes_ = model.estimator.classes_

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
        method = getattr(self.model.estimator, method)
        return self.model.call_on_attacked(self.attack, method)[0]
