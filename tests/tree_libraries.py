"""Small tree models of every library."""

import lightgbm
import xgboost
from catboost import CatBoostClassifier
from imblearn import ensemble as imbalanced
from lightgbm import LGBMClassifier
from scipy.special import expit
from sklearn.ensemble import (
    AdaBoostClassifier,
    BaggingClassifier,
    ExtraTreesClassifier,
    GradientBoostingClassifier,
    HistGradientBoostingClassifier,
    RandomForestClassifier,
)
from sklearn.tree import DecisionTreeClassifier
from xgboost import XGBClassifier

_SETTINGS = {
    "tree": (DecisionTreeClassifier, {"max_depth": 5}),
    "forest": (RandomForestClassifier, {"n_estimators": 6, "max_depth": 5}),
    "extra trees": (ExtraTreesClassifier, {"n_estimators": 6, "max_depth": 4}),
    "boosting": (GradientBoostingClassifier, {"n_estimators": 8, "learning_rate": 0.4}),
    "histogram": (
        HistGradientBoostingClassifier,
        {"max_iter": 8, "max_depth": 3, "learning_rate": 0.4, "min_samples_leaf": 5},
    ),
    "xgboost": (XGBClassifier, {"n_estimators": 8, "max_depth": 3, "n_jobs": 1}),
    "lightgbm": (
        LGBMClassifier,
        {
            "n_estimators": 8,
            "num_leaves": 8,
            "learning_rate": 0.4,
            "min_child_samples": 5,
            "min_data_per_group": 5,
            "n_jobs": 1,
            "verbose": -1,
        },
    ),
}
LIBRARIES = list(_SETTINGS)

_SMALL = {"estimator": DecisionTreeClassifier(max_depth=3), "n_estimators": 5}
_SETTINGS |= {
    "catboost": (
        CatBoostClassifier,
        {
            "n_estimators": 8,
            "max_depth": 3,
            "learning_rate": 0.4,
            "thread_count": 1,
            "silent": True,
            "allow_writing_files": False,
        },
    ),
    "adaboost": (AdaBoostClassifier, _SMALL),
    "bagging": (BaggingClassifier, _SMALL | {"max_features": 0.7}),
    "balanced bagging": (imbalanced.BalancedBaggingClassifier, _SMALL),
    "rusboost": (imbalanced.RUSBoostClassifier, _SMALL),
    "balanced forest": (
        imbalanced.BalancedRandomForestClassifier,
        _SETTINGS["forest"][1],
    ),
    "easy ensemble": (
        imbalanced.EasyEnsembleClassifier,
        {"estimator": AdaBoostClassifier(n_estimators=6), "n_estimators": 3},
    ),
}
# Those that are one sum of trees.
MORE_LIBRARIES = list(_SETTINGS)[len(LIBRARIES) : -1]


def make_trees(library, **settings):
    kind, defaults = _SETTINGS[library]
    return kind(random_state=0, **defaults | settings)


def logistic_loss(margins, rows):
    """The gradient and the Hessian, as a custom objective gives them."""
    second = expit(margins)
    return second - rows.get_label(), second * (1 - second)


def reloaded_booster(library, objective, X, y, folder):
    """Train a native booster, and load it from its file."""
    path, n_classes = folder / "model.json", len(set(y))
    settings = {"objective": objective, "nthread": 1, "learning_rate": 0.4}
    settings |= {"num_class": n_classes} if n_classes > 2 else {}
    if library is lightgbm:
        settings |= {"verbose": -1, "num_leaves": 6, "min_data": 5}
        lightgbm.train(settings, lightgbm.Dataset(X, y), 6).save_model(path)
    else:
        custom = settings.pop("objective") if callable(objective) else None
        rows = xgboost.DMatrix(X, y, enable_categorical=True)
        xgboost.train(settings | {"max_depth": 3}, rows, 6, obj=custom).save_model(path)
    return library.Booster(model_file=path)
