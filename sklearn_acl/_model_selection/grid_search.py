"""A grid search that trains the candidates of a fold as one batched model."""

import time
import warnings
from numbers import Integral
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.stats import rankdata
from sklearn import get_config
from sklearn.base import BaseEstimator, clone, is_classifier
from sklearn.model_selection import GridSearchCV, ParameterGrid, check_cv
from sklearn.utils import indexable
from sklearn.utils.metadata_routing import process_routing
from sklearn.utils.parallel import Parallel, delayed

from .._estimators import AdversarialContrastiveEncoder
from .._typing import TableLike

_VARIED = ("epsilon", "l1_lambda", "random_state")


class RobustGridSearchCV(GridSearchCV):
    """`GridSearchCV` over an encoder's `l1_lambda`, `epsilon` and `random_state`.

    It has the arguments and the attributes of `GridSearchCV`, and its scores differ
    less than two seeds' do. In each fold the rows are read and preprocessed once, and
    the candidates are trained as one batched model, on the encoder's `device`. A
    candidate that diverges fails alone. Any other grid is an error.

    `n_jobs`, or a joblib backend such as Dask, spreads the folds. A fold's fit time is
    split evenly over its candidates. An encoder that has `callbacks` or a backbone of
    your own is trained one candidate at a time. Other steps of a Pipeline are fitted
    for each candidate, so give a random step before the encoder its `random_state`.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from sklearn.linear_model import LogisticRegression
    >>> from sklearn.pipeline import Pipeline
    >>> encoder = AdversarialContrastiveEncoder(max_iter=20, random_state=0)
    >>> model = Pipeline([("enc", encoder), ("clf", LogisticRegression())])
    >>> search = RobustGridSearchCV(model, {"enc__l1_lambda": [0, 1e-3]}, cv=2)
    >>> bool(search.fit(*load_wine(return_X_y=True)).best_score_ > 0.9)
    True
    """

    def fit(self, X: TableLike, y: ArrayLike | None = None, **params: Any) -> Self:
        """Score every candidate on every fold, and refit the best.

        `params` go to the estimator, the scorers and the splitter, as in
        `GridSearchCV`.
        """
        settings = _encoder_settings(self.estimator, self.param_grid)
        if isinstance(self.scoring, dict | list | tuple | set):
            self._check_refit(list(self.scoring))
        X, y = indexable(X, y)
        search = GridSearchCV(**self.get_params(deep=False))
        search.set_params(n_jobs=None, refit=False, cv=None)
        for_splitter, for_search, for_refit = self._route(search, params)
        cv = check_cv(self.cv, y, classifier=is_classifier(self.estimator))
        folds = Parallel(n_jobs=self.n_jobs, pre_dispatch=self.pre_dispatch)(
            delayed(_search_fold)(search, settings, split, X, y, for_search)
            for split in cv.split(X, y, **for_splitter)
        )
        if not folds:
            raise ValueError("cv gave no split, so nothing was fitted.")
        self.cv_results_ = _merge([fold.cv_results_ for fold in folds])
        self.scorer_, self.multimetric_ = folds[0].scorer_, folds[0].multimetric_
        self.n_splits_ = len(folds)
        if self.refit or not self.multimetric_:
            self._choose()
        if self.refit:
            start, best = time.time(), clone(self.estimator)
            best.set_params(**clone(self.best_params_, safe=False))
            best.fit(X, y, **for_refit)
            self.best_estimator_, self.refit_time_ = best, time.time() - start
            if hasattr(best, "feature_names_in_"):
                self.feature_names_in_ = best.feature_names_in_
        return self

    def _route(self, search: GridSearchCV, params: dict[str, Any]) -> tuple[dict, ...]:
        """Return the metadata of the splitter, a fold's search, and the refit."""
        if not get_config()["enable_metadata_routing"]:
            rest = {name: value for name, value in params.items() if name != "groups"}
            return {"groups": params.get("groups")}, rest, rest
        routed = process_routing(self, "fit", **params)
        names = search.get_metadata_routing().consumes("fit", params)
        rest = {name: params[name] for name in names}
        return routed.splitter.split, rest, routed.estimator.fit

    def _check_refit(self, names: list[str]) -> None:
        if not (self.refit is False or callable(self.refit) or self.refit in names):
            raise ValueError(
                f"With several scorers, refit must be one of {names}, a callable or "
                f"False; got {self.refit!r}."
            )

    def _choose(self) -> None:
        results = self.cv_results_
        if callable(self.refit):
            best = self.refit(results)
            if not isinstance(best, Integral) or best not in range(
                len(results["params"])
            ):
                raise ValueError(
                    f"refit must return a candidate's index; got {best!r}."
                )
        else:
            name = self.refit if self.multimetric_ else "score"
            if self.multimetric_:
                self._check_refit(_scorer_names(results))
            best = results[f"rank_test_{name}"].argmin()
            self.best_score_ = results[f"mean_test_{name}"][best]
        self.best_index_, self.best_params_ = best, results["params"][best]


def _encoder_settings(estimator: BaseEstimator, grid: Any) -> list[dict[str, Any]]:
    """Return each candidate's values of the parameters that may vary."""
    parts = {f"{name}__": part for name, part in estimator.get_params().items()}
    encoders = {
        prefix: part
        for prefix, part in {"": estimator, **parts}.items()
        if isinstance(part, AdversarialContrastiveEncoder)
    }
    if len(encoders) != 1:
        raise ValueError(
            "RobustGridSearchCV needs an estimator with one "
            f"AdversarialContrastiveEncoder; it has {len(encoders)}. Use GridSearchCV."
        )
    ((prefix, encoder),), candidates = encoders.items(), list(ParameterGrid(grid))
    allowed = [prefix + name for name in _VARIED]
    if others := sorted(set().union(*candidates).difference(allowed)):
        raise ValueError(
            f"RobustGridSearchCV can vary only {allowed}, but param_grid has {others}. "
            "Set those on the estimator, or use GridSearchCV."
        )
    return [
        {name: params.get(prefix + name, getattr(encoder, name)) for name in _VARIED}
        for params in candidates
    ]


def _search_fold(
    search: GridSearchCV,
    settings: list[dict[str, Any]],
    split: tuple[np.ndarray, np.ndarray],
    X: TableLike,
    y: ArrayLike | None,
    params: dict[str, Any],
) -> GridSearchCV:
    # This imports torch, which loading a saved search does without.
    from .._estimators.candidates import training_together

    search = GridSearchCV(**search.get_params(deep=False) | {"cv": [split]})
    with training_together(settings):
        return search.fit(X, y, **params)


def _scorer_names(results: dict[str, Any]) -> list[str]:
    return [
        key.removeprefix("rank_test_") for key in results if key.startswith("rank_")
    ]


def _merge(folds: list[dict[str, Any]]) -> dict[str, Any]:
    """Join the `cv_results_` of searches on one split each."""
    merged = {}
    for key, first in folds[0].items():
        if key.startswith("param"):
            merged[key] = first
        elif key.startswith("mean_"):
            name, values = key.removeprefix("mean_"), np.array([f[key] for f in folds])
            if name == "fit_time":  # a batch's first candidate has waited for them all
                values[:] = values.mean(axis=1, keepdims=True)
            elif name != "score_time":
                merged |= {f"split{i}_{name}": row for i, row in enumerate(values)}
            merged[key], merged[f"std_{name}"] = values.mean(axis=0), values.std(axis=0)
            if name.startswith("test_"):
                merged[f"rank_{name}"] = _rank(merged[key])
    return merged


def _rank(means: np.ndarray) -> np.ndarray:
    if not np.isfinite(means).all():  # a worker's own warning stays in its process
        message = f"One or more of the test scores are non-finite: {means}"
        warnings.warn(message, stacklevel=4)
    return rankdata(np.where(np.isnan(means), np.inf, -means), "min").astype(np.int32)
