"""Apply any scorer to adversarial rows."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.metrics import get_scorer
from sklearn.utils.metaestimators import available_if

from .._attacks import Attack, Target
from .attacked import ask_attacked, attacked_rows


def score_attacked(
    scorer: Callable[..., float], target: Target, attack: Attack, y: Any, **options: Any
) -> float:
    """scikit-learn's scorers need only predictions, but others may read the rows."""
    if isinstance(scorer, type(get_scorer("accuracy"))):
        return scorer(_UnderAttack(target, attack), target.table.X, y, **options)
    return scorer(target.estimator, attacked_rows(target, attack), y, **options)


def _estimator_has(method: str) -> Callable[["_UnderAttack"], bool]:
    return lambda self: hasattr(self.target.estimator, method)


class _UnderAttack(ClassifierMixin, BaseEstimator):
    """Answers for the target's rows as the estimator would once they are attacked."""

    def __init__(self, target: Target, attack: Attack) -> None:
        self.target, self.attack = target, attack
        self.classes_ = target.estimator.classes_

    def predict(self, X: Any) -> np.ndarray:
        return self._ask("predict")

    @available_if(_estimator_has("predict_proba"))
    def predict_proba(self, X: Any) -> np.ndarray:
        return self._ask("predict_proba")

    @available_if(_estimator_has("predict_log_proba"))
    def predict_log_proba(self, X: Any) -> np.ndarray:
        return self._ask("predict_log_proba")

    @available_if(_estimator_has("decision_function"))
    def decision_function(self, X: Any) -> np.ndarray:
        return self._ask("decision_function")

    def _ask(self, method: str) -> np.ndarray:
        question = getattr(self.target.estimator, method)
        return ask_attacked(self.target, self.attack, question)[0]
