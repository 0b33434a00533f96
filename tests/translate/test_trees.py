"""The flat arrays give each library's own probabilities."""

import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from scipy import sparse
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from xgboost import XGBRFClassifier

from sklearn_acl._exceptions import UnsupportedError
from sklearn_acl._models.trees.reading import as_classifier, read_ensemble, thresholds
from sklearn_acl._models.trees.reading.libraries import without_own_coding
from tests.tree_libraries import (
    LIBRARIES,
    MORE_LIBRARIES,
    logistic_loss,
    make_trees,
    reloaded_booster,
)


def make_rows(n_classes, missing=True):
    rng = np.random.default_rng(0)
    X = rng.integers(-3, 4, size=(200, 4)) / 10
    y = np.argsort(np.argsort(X[:, 0] - X[:, 2] + rng.normal(0, 0.1, 200)))
    if missing:
        X[rng.random(X.shape) < 0.1] = np.nan
    return X, y * n_classes // 200


def assert_same_probabilities(head, X):
    ensemble = read_ensemble(head, X)
    assert not ensemble.unproven
    ours = ensemble.probabilities(ensemble.sums(ensemble.encode(X)))
    np.testing.assert_allclose(ours, head.predict_proba(X), atol=1e-6)


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("library", LIBRARIES + MORE_LIBRARIES)
def test_rows_on_and_beside_every_threshold(library, n_classes):
    X, y = make_rows(n_classes, library not in ("boosting", "adaboost", "rusboost"))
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
        ("lightgbm", 2, {"use_missing": False}),
        ("catboost", 2, {"nan_mode": "Max", "boost_from_average": True}),
        ("catboost", 3, {"grow_policy": "Depthwise"}),
        ("catboost", 3, {"loss_function": "MultiClassOneVsAll"}),
        ("bagging", 3, {"estimator": RandomForestClassifier(2)}),
        ("balanced bagging", 9, {"max_samples": 12, "sampling_strategy": "majority"}),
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
    X.data[::5] = 0  # XGBoost tells these from absent cells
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


def test_xgboost_skips_an_unused_level_that_it_was_not_fitted_with():
    X = pd.DataFrame({"a": pd.Categorical(list("acd") * 20)})
    head = make_trees("xgboost", enable_categorical=True).fit(X, X.a == "c")
    wider = X.astype(pd.CategoricalDtype(list("abcd")))
    ensemble = read_ensemble(head, wider)
    ours = ensemble.probabilities(ensemble.sums(ensemble.encode(wider)))
    np.testing.assert_allclose(ours, head.predict_proba(X), atol=1e-6)
    with pytest.raises(UnsupportedError, match="not fitted with the level 'b'"):
        ensemble.encode(wider.replace("c", "b"))


def test_scikit_learn_still_keeps_its_coding_of_categories_where_it_is_read():
    """No public attribute has it. If this fails, mend `without_own_coding`."""
    X = pd.DataFrame({"a": np.arange(40.0), "b": pd.Categorical(["y", "x"] * 20)})
    head = make_trees("histogram").fit(X, X.b == "y")
    behind, levels = without_own_coding(head)
    assert levels == [["x", "y"]]
    codes = np.column_stack([X.b.cat.codes, X.a])
    with pytest.warns(UserWarning, match="feature names"):
        np.testing.assert_array_equal(behind.predict(codes), head.predict(X))


def test_catboost_finds_levels_by_their_hashes_and_columns_by_name():
    X, y = make_rows(2)
    X = pd.DataFrame(X, columns=list("abcd"))
    X["c"], X["d"] = X["c"].map("é {}".format), np.where(y, 7, 5) + np.arange(200) % 3
    settings = {"cat_features": ["c", "d"], "one_hot_max_size": 9}
    head = make_trees("catboost", **settings).fit(X, y)
    assert read_ensemble(head).nodes.is_categorical.any()
    assert_same_probabilities(head, X[list("badc")])
    assert_same_probabilities(head, X.assign(c="new", d=5))


@pytest.mark.parametrize("container", [np.asarray, pd.DataFrame, np.float64])
def test_lightgbm_rounds_large_integers_only_in_an_array_of_them(container):
    y = np.arange(40) % 2
    head = make_trees("lightgbm").fit(1_700_000_000 + 1536 * y[:, None], y)
    assert_same_probabilities(head, container(1_700_000_600 + np.arange(400)[:, None]))


@pytest.mark.parametrize(
    ("library", "objective", "n_classes", "to_labels"),
    [
        (xgboost, "binary:logistic", 2, lambda output: output > 0.5),
        (xgboost, "binary:logitraw", 2, lambda output: output > 0),
        (xgboost, "binary:hinge", 2, lambda output: output),
        (xgboost, logistic_loss, 2, lambda output: output > 0),
        (xgboost, "multi:softmax", 3, lambda output: output),
        (xgboost, "multi:softprob", 3, lambda output: output.argmax(axis=1)),
        (lightgbm, "binary", 2, lambda output: output > 0.5),
        (lightgbm, "cross_entropy", 2, lambda output: output > 0.5),
        (lightgbm, logistic_loss, 2, lambda output: output > 0),
        (lightgbm, "multiclass", 3, lambda output: output.argmax(axis=1)),
    ],
)
def test_native_boosters(library, objective, n_classes, to_labels, tmp_path):
    X, y = make_rows(n_classes)
    booster = reloaded_booster(library, objective, X, y, tmp_path)
    output = booster.predict(xgboost.DMatrix(X) if library is xgboost else X)
    np.testing.assert_array_equal(as_classifier(booster).predict(X), to_labels(output))
    assert_same_probabilities(as_classifier(booster), X)


@pytest.mark.parametrize(
    ("library", "objective"), [(xgboost, "reg:squarederror"), (lightgbm, "regression")]
)
def test_a_regressor_is_not_taken_for_a_custom_objective(library, objective, tmp_path):
    booster = reloaded_booster(library, objective, *make_rows(2), tmp_path)
    with pytest.raises(UnsupportedError, match=f"not a classifier.*{objective}"):
        as_classifier(booster)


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
