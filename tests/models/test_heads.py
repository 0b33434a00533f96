"""Each kind of head's scores and decision rule, against a grid over the whole ball."""

from itertools import product

import numpy as np
import pytest
import sklearn
from packaging.version import Version
from sklearn.calibration import CalibratedClassifierCV
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, Perceptron, SGDClassifier
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.svm import SVC, LinearSVC

from sklearn_acl import (
    QueryAttack,
    ThreatModel,
    UnsupportedError,
    certify,
    make_adversarial_scorer,
)
from sklearn_acl._evaluation import make_model

from ..helpers import blobs, fit_briefly, small_mlp

EPSILON = 0.4
GRID = EPSILON * np.array(list(product(np.linspace(-1, 1, 9), repeat=2)))
METHODS = ["sigmoid", "isotonic"]
if Version(sklearn.__version__) >= Version("1.8"):
    METHODS.append("temperature")


def on_grid(method, X, norm=np.inf):
    grid = GRID / (np.linalg.norm(GRID, norm, axis=1) / EPSILON).clip(min=1)[:, None]
    output = method((X + grid[:, None]).reshape(-1, 2))
    return output.reshape(len(grid), len(X), *output.shape[1:])


def attacked(scoring, model, X, y, **options):
    return make_adversarial_scorer(scoring, epsilon=EPSILON, **options)(model, X, y)


def check_against_grid(model, X, y, norm=np.inf, looseness=0.0):
    threat = ThreatModel(norm=norm)
    survives = (on_grid(model.predict, X, norm) == y).all(axis=0)
    read = make_model(model, X, y, EPSILON, threat)
    proven = read.prove()
    certified, bounds = proven.certified, proven.bounds
    assert not (certified & ~survives).any()
    assert certified.mean() >= survives.mean() - looseness
    accuracy = attacked("accuracy", model, X, y, threat=threat)
    assert certified.mean() <= accuracy <= survives.mean()
    scores = on_grid(read.scores.for_auc, X, norm)
    is_own = y[:, None] == np.arange(y.max() + 1)[-scores.shape[2] :]
    room = np.where(is_own, scores.min(axis=0) - bounds, bounds - scores.max(axis=0))
    assert room.min() > -1e-12


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize(
    "head",
    [
        OneVsRestClassifier(LogisticRegression()),
        OneVsRestClassifier(make_pipeline(StandardScaler(), LinearSVC())),
        LinearDiscriminantAnalysis(),
        Perceptron(),
    ],
    ids=repr,
)
def test_linear_heads_are_certified_exactly(head, n_classes):
    X, y = blobs(90, 2, n_classes)
    check_against_grid(head.fit(X, y), X, y)


def test_one_vs_rest_ranks_by_its_probabilities():
    X, y = blobs(90, 2, 3)
    model = OneVsRestClassifier(LogisticRegression()).fit(X, y)
    clean = roc_auc_score(y, model.predict_proba(X), multi_class="ovr")
    assert make_adversarial_scorer(epsilon=0)(model, X, y) == pytest.approx(clean)
    proba, is_own = on_grid(model.predict_proba, X), np.eye(3, dtype=bool)[y]
    worst = roc_auc_score(is_own, np.where(is_own, proba.min(0), proba.max(0)))
    assert attacked("roc_auc", model, X, y) == pytest.approx(worst, abs=1e-3)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    ("inner", "n_classes", "ensemble", "norm", "looseness"),
    [
        (LinearSVC(), 2, False, np.inf, 0),
        (LinearSVC(), 2, True, 1, 0.03),
        (small_mlp(hidden_layer_sizes=(4,), alpha=1), 2, True, np.inf, 0.1),
        (LogisticRegression(), 3, True, np.inf, 0.15),
        (small_mlp(hidden_layer_sizes=(4,), alpha=1), 3, False, 2, 0.25),
    ],
)
def test_calibration(method, inner, n_classes, ensemble, norm, looseness):
    X, y = blobs(90, 2, n_classes)
    head = CalibratedClassifierCV(inner, method=method, ensemble=ensemble, cv=2)
    model = fit_briefly(make_pipeline(StandardScaler(), head), X, y)
    check_against_grid(model, X, y, norm, looseness)


@pytest.mark.parametrize("pos_label", [0, 1])
def test_a_calibrator_may_reverse_the_ranking(pos_label):
    X, y = blobs(90, 2)
    backwards = FrozenEstimator(LogisticRegression().fit(X, 1 - y))
    model = FixedThresholdClassifier(
        CalibratedClassifierCV(backwards), threshold=0.3, pos_label=pos_label
    )
    check_against_grid(model.fit(X, y), X, y)


@pytest.mark.parametrize("threshold", [0.1, 0.9, 1.0])
def test_a_threshold_on_modified_huber_probabilities(threshold):
    X, y = blobs(90, 2)
    head = SGDClassifier(loss="modified_huber", alpha=0.1, random_state=0)
    logged = make_pipeline(FunctionTransformer(np.log1p), head)
    model = FixedThresholdClassifier(logged, threshold=threshold).fit(X + 4, y)
    check_against_grid(model, X + 4, y, looseness=0.03)


class OwnPrediction(LogisticRegression):
    def predict(self, X):
        return (self.decision_function(X) > -1e-3).astype(int)


class OwnForwardPass(type(small_mlp())):
    def _forward_pass_fast(self, X, **options):
        return super()._forward_pass_fast(np.minimum(X, 50), **options)


def with_patched_predict():
    model = LogisticRegression()
    model.predict = lambda X: LogisticRegression.predict(model, X)
    return model


@pytest.mark.parametrize("make", [OwnPrediction, OwnForwardPass, with_patched_predict])
def test_an_unknown_rule_is_attacked_but_not_certified(make):
    X, y = blobs(60, 2)
    model = fit_briefly(make(), X, y)
    survives = (on_grid(model.predict, X) == y).all(axis=0)
    assert attacked("accuracy", model, X, y) <= survives.mean()
    with pytest.raises(UnsupportedError, match=type(model).__name__):
        certify(model, X, y, epsilon=EPSILON)


def test_a_subclass_that_only_fits_differently_is_certified():
    class Balanced(LogisticRegression):
        def fit(self, X, y):
            return super().fit(X, y, sample_weight=1 + y)

    X, y = blobs(60, 2)
    check_against_grid(Balanced().fit(X, y), X, y)


def test_a_threshold_on_unknown_probabilities_is_refused():
    class Platt(LinearSVC):
        def predict_proba(self, X):
            return np.eye(2)[self.predict(X)]

    X, y = blobs(60, 2)
    model = FixedThresholdClassifier(Platt(), threshold=0.7).fit(X, y)
    with pytest.raises(UnsupportedError, match="Platt: its probabilities"):
        certify(model, X, y, epsilon=EPSILON)


@pytest.mark.parametrize("n_classes", [3, 4])
def test_one_vs_one_margins_are_counted_as_votes(n_classes):
    X, y = blobs(80, 2, n_classes)
    pairs, classes = (
        SVC(kernel="linear", decision_function_shape=shape).fit(X, y)
        for shape in ("ovo", "ovr")
    )
    scores = make_model(pairs, X, y, 0, None).scores.by_class(X)
    np.testing.assert_allclose(scores, classes.decision_function(X))
    with pytest.raises(UnsupportedError, match=r"SVC.*one-vs-one"):
        attacked("accuracy", pairs, X, y)
    survives = (on_grid(pairs.predict, X) == y).all(axis=0)
    found = attacked("accuracy", pairs, X, y, attack=QueryAttack(n_queries=60))
    assert found <= survives.mean() + 0.02


@pytest.mark.parametrize("score", ["accuracy", "roc_auc"])
def test_a_nan_score_is_an_error(score):
    class Undefined(SVC):
        def decision_function(self, X):
            return np.where(X[:, 0] > 3, np.nan, super().decision_function(X))

    X, y = blobs(60, 2)
    with pytest.raises(ValueError, match="Undefined scores some rows as NaN"):
        attacked(score, Undefined().fit(X, y), X, y, attack=QueryAttack(n_queries=5))
