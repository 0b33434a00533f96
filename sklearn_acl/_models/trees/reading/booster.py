"""Boosted trees that do not predict as a scikit-learn classifier does."""

import copy
import json
from typing import Any, NoReturn, Self

import numpy as np
from scipy.special import expit, softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.pipeline import Pipeline

from ...._exceptions import UnsupportedError
from ...._typing import TableLike

_PROBABILITIES = ("binary:logistic", "reg:logistic", "multi:softprob")
_PROBABILITIES_OF_LIGHTGBM = ("binary", "cross_entropy", "multiclass", "multiclassova")
_MARGINS = ("binary:logitraw", "binary:hinge", "multi:softmax", "custom")


def as_classifier(model: Any) -> Any:
    """Wrap a model, or a Pipeline's last step, if it needs a `BoosterClassifier`."""
    if isinstance(model, Pipeline):
        name, head = model.steps[-1]
        if (wrapped := as_classifier(head)) is not head:
            model = copy.copy(model)
            model.steps = [*model.steps[:-1], (name, wrapped)]
        return model
    kinds = classes_by_name(model)
    if "catboost.CatBoostClassifier" in kinds and model.is_fitted():
        if (threshold := model.get_probability_threshold()) == 0.5:
            return BoosterClassifier(model)
        above = np.nextafter(threshold, 1)
        return FixedThresholdClassifier(BoosterClassifier(model), threshold=above)
    is_custom = "lightgbm.LGBMClassifier" in kinds and callable(
        getattr(model, "objective_", None)
    )
    is_native = kinds.keys() & {"xgboost.Booster", "lightgbm.Booster"}
    return BoosterClassifier(model) if is_custom or is_native else model


def classes_by_name(model: object) -> dict[str, type]:
    """Name a model's class and its ancestors, whose libraries need not be installed."""
    return {
        f"{kind.__module__.partition('.')[0]}.{kind.__name__}": kind
        for kind in type(model).__mro__
    }


class BoosterClassifier(ClassifierMixin, BaseEstimator):
    """A native booster, a CatBoost model or LightGBM with a custom objective, fitted.

    A native booster's classes are 0, 1 and so on. The raw scores of a custom objective
    are read as log odds, so the second of two classes is predicted above 0.
    """

    def __init__(self, model: Any) -> None:
        self.model = model
        kinds, objective, n_classes = classes_by_name(model), _PROBABILITIES[0], 2
        if "xgboost.Booster" in kinds:
            objective, n_classes = _xgboost_objective(model)
        elif "catboost.CatBoostClassifier" not in kinds:
            saved = getattr(model, "booster_", model).dump_model(num_iteration=1)
            objective = saved.get("objective", "custom").split()[0]
            n_classes = saved["num_class"]
        if objective not in (*_PROBABILITIES, *_PROBABILITIES_OF_LIGHTGBM, *_MARGINS):
            _refuse(f"its objective is {objective}")
        self._gives_margins = objective in _MARGINS
        own = getattr(model, "classes_", [])
        self.classes_ = np.asarray(own) if len(own) else np.arange(max(n_classes, 2))

    def fit(self, X: TableLike, y: Any) -> Self:
        """Do nothing, since the model comes fitted."""
        return self

    def predict_proba(self, X: TableLike) -> np.ndarray:
        model, kinds = self.model, classes_by_name(self.model)
        if "catboost.CatBoostClassifier" in kinds:
            return model.predict_proba(X)
        if "xgboost.Booster" in kinds:
            from xgboost import DMatrix

            rows = DMatrix(X, enable_categorical=True)
            scores = model.predict(rows, output_margin=self._gives_margins)
        else:
            scores = model.predict(X, raw_score=self._gives_margins)
        if scores.ndim == 2:
            return softmax(scores, axis=1) if self._gives_margins else scores
        second = expit(scores) if self._gives_margins else scores
        return np.column_stack([1 - second, second])

    def predict(self, X: TableLike) -> np.ndarray:
        return self.classes_[self.predict_proba(X).argmax(axis=1)]


def _xgboost_objective(booster: Any) -> tuple[str, int]:
    saved = json.loads(booster.save_raw("json"))["learner"]
    objective, shape = saved["objective"]["name"], saved["learner_model_param"]
    if int(shape["num_target"]) > 1:
        _refuse("it has several targets")
    # A custom objective leaves the default's name, but not its Hessian of 1 a row.
    if objective == "reg:squarederror":
        trees = saved["gradient_booster"]
        trees = trees.get("gbtree", trees)["model"].get("trees", [])
        if any(total % 1 for tree in trees for total in tree["sum_hessian"]):
            objective = "custom"
    return objective, int(shape["num_class"])


def _refuse(reason: str) -> NoReturn:
    raise UnsupportedError(
        f"This Booster is not a classifier: {reason}.",
        "Train it with a binary, a multiclass or a custom objective.",
    )
