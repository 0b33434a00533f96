"""The flat arrays give each library's own probabilities."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from xgboost import XGBRFClassifier

from sklearn_acl._exceptions import UnsupportedError
from sklearn_acl._models.trees.reading import read_ensemble, thresholds
from tests.tree_libraries import LIBRARIES, make_trees


def make_rows(n_classes, missing=True):
    rng = np.random.default_rng(0)
    X = rng.integers(-3, 4, size=(200, 4)) / 10
    y = np.argsort(np.argsort(X[:, 0] - X[:, 2] + rng.normal(0, 0.1, 200)))
    if missing:
        X[rng.random(X.shape) < 0.1] = np.nan
    return X, y * n_classes // 200


def assert_same_probabilities(head, X):
    ensemble = read_ensemble(head, sparse.issparse(X))
    assert not ensemble.unproven
    ours = ensemble.probabilities(ensemble.sums(ensemble.encode(X)))
    np.testing.assert_allclose(ours, head.predict_proba(X), atol=1e-6)


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("library", LIBRARIES)
def test_rows_on_and_beside_every_threshold(library, n_classes):
    X, y = make_rows(n_classes, missing=library != "boosting")
    head = make_trees(library).fit(X, y)
    exact = thresholds(head)
    exact = exact[np.abs(exact) < 1]
    narrow = exact.astype(np.float32)
    beside = [np.nextafter(t, t + side) for t in (exact, narrow) for side in (-1, 1)]
    values = np.concatenate([exact, narrow, *beside])
    probes = np.random.default_rng(0).choice(values, size=(500, 4))
    assert_same_probabilities(head, np.vstack([X, probes]))


@pytest.mark.parametrize(
    ("library", "n_classes", "settings"),
    [
        ("boosting", 2, {"loss": "exponential"}),
        ("boosting", 3, {"init": "zero"}),
        ("boosting", 2, {"init": DummyClassifier(strategy="most_frequent")}),
        ("boosting", 2, {"n_estimators": 50, "n_iter_no_change": 1}),
        ("histogram", 2, {"max_iter": 50, "early_stopping": True}),
        ("xgboost", 2, {"missing": 0.1}),
        ("xgboost", 2, {"booster": "dart", "rate_drop": 0.5}),
        ("xgboost", 3, {"objective": "multi:softmax", "num_parallel_tree": 2}),
        ("xgboost", 3, {"multi_strategy": "multi_output_tree"}),
        ("lightgbm", 2, {"zero_as_missing": True, "sigmoid": 0.5}),
        ("lightgbm", 3, {"objective": "multiclassova"}),
        ("lightgbm", 3, {"boosting_type": "rf", "colsample_bytree": 0.5}),
    ],
)
def test_settings_that_change_a_prediction(library, n_classes, settings):
    X, y = make_rows(n_classes, missing=library != "boosting")
    assert_same_probabilities(make_trees(library, **settings).fit(X, y), X)


@pytest.mark.filterwarnings("ignore:.*eval_set")
@pytest.mark.parametrize("library", ["xgboost", "lightgbm"])
def test_trees_after_the_best_iteration_are_left_out(library):
    X, y = make_rows(2)
    head = make_trees(library, n_estimators=60, early_stopping_rounds=5)
    head.fit(X[:100], y[:100], eval_set=[(X[100:], y[100:])])
    assert len(read_ensemble(head).nodes.roots) < 55
    assert_same_probabilities(head, X)


@pytest.mark.parametrize("library", ["forest", "xgboost", "lightgbm"])
def test_sparse_input(library):
    X, y = make_rows(2, missing=False)
    X = sparse.csr_matrix(X)
    assert_same_probabilities(make_trees(library).fit(X, y), X)


@pytest.mark.parametrize("library", ["histogram", "xgboost", "lightgbm"])
def test_categories_are_matched_by_name(library):
    X, y = make_rows(2)
    X = pd.DataFrame(X, columns=list("abcd"))
    X["c"] = X["c"].map("level {}".format, na_action="ignore").astype("category")
    X["d"] = pd.Categorical(np.where(y, 7, 5) + np.arange(200) % 3)
    settings = {"enable_categorical": True} if library == "xgboost" else {}
    head = make_trees(library, **settings).fit(X, y)
    assert read_ensemble(head).nodes.is_categorical.any()
    for name in "cd":
        X[name] = X[name].cat.reorder_categories(X[name].cat.categories.tolist()[::-1])
    assert_same_probabilities(head, X)


def test_a_subclass_that_predicts_as_its_parent_does():
    X, y = make_rows(2)
    assert_same_probabilities(XGBRFClassifier(n_estimators=4, n_jobs=1).fit(X, y), X)


class Contrary(RandomForestClassifier):
    def predict(self, X):
        return 1 - super().predict(X)


@pytest.mark.parametrize(
    ("head", "reason"),
    [
        (Contrary(2), "Contrary overrides predict"),
        (LogisticRegression(), "not a known kind"),
        (make_trees("boosting", init=LogisticRegression()), "init, LogisticRegression"),
        (make_trees("lightgbm", linear_tree=True), "leaves are linear"),
        (make_trees("lightgbm", zero_as_missing=True), "as missing"),
        (make_trees("xgboost", objective="binary:logitraw"), "objective"),
    ],
)
def test_thresholds_refuses_what_may_change_between_them(head, reason):
    with pytest.raises(UnsupportedError, match=reason):
        thresholds(head.fit(*make_rows(2, missing=False)))
