"""Heads without a gradient after the encoder, against brute force."""

from functools import cache
from itertools import product

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

from sklearn_acl import (
    GradientAttack,
    ThreatModel,
    adversarial_examples,
    certify,
    robustness_report,
)

from ..helpers import blobs, orders, orders_preprocessor, small_encoder

EPSILON = 0.3
HEADS = {
    "svc": lambda: [SVC()],
    "neighbors": lambda: [KNeighborsClassifier(3)],
    "forest": lambda: [RandomForestClassifier(3, random_state=0)],
    "boosted": lambda: [HistGradientBoostingClassifier(max_iter=4, min_samples_leaf=3)],
    "scaled tree": lambda: [StandardScaler(), DecisionTreeClassifier(random_state=0)],
    "kernel": lambda: [Nystroem(n_components=8, random_state=0), LogisticRegression()],
}


@cache
def fitted_encoder(n_classes=2, backbone="mlp"):
    X, y = blobs(150, n_columns=2, n_classes=n_classes)
    return small_encoder(backbone=backbone, max_iter=20).fit(X, y), X, y


def with_head(head, n_classes=2, backbone="mlp"):
    """Return a Pipeline, and other rows than those that it was fitted on."""
    encoder, X, y = fitted_encoder(n_classes, backbone)
    steps = HEADS[head]() if isinstance(head, str) else [head]
    make_pipeline(*steps).fit(encoder.transform(X), y)
    return make_pipeline(encoder, *steps), *blobs(30, 2, n_classes, seed=1)


def on_grid(method, X, norm=np.inf):
    """Call a method all over each row's ball: (n_rows, n_points)."""
    grid = np.array(list(product(np.linspace(-EPSILON, EPSILON, 21), repeat=2)))
    grid = grid[np.linalg.norm(grid, norm, axis=1) <= EPSILON + 1e-12]
    return method((X[:, None] + grid).reshape(-1, 2)).reshape(len(X), -1)


def score_of(model):
    if hasattr(model, "decision_function"):
        return model.decision_function
    return lambda X: model.predict_proba(X)[:, 1]


@pytest.mark.parametrize(
    ("head", "norm"),
    [("svc", 2), ("neighbors", 1), ("forest", np.inf), ("kernel", np.inf)],
)
def test_each_row_gets_a_score_as_bad_as_any_on_a_grid(head, norm):
    model, X, y = with_head(head)
    threat, score, sign = ThreatModel(norm=norm), score_of(model), 2 * y - 1
    moved = adversarial_examples(model, X, y, epsilon=EPSILON, threat=threat)
    assert np.linalg.norm(moved - X, norm, axis=1).max() <= EPSILON + 1e-9
    worst = (sign[:, None] * on_grid(score, X, norm)).min(axis=1)
    assert (worst < sign * score(X)).any()
    assert (sign * score(moved) <= worst + 1e-3).all()


@pytest.mark.parametrize("head", ["svc", "neighbors"])
def test_with_three_classes_no_point_of_a_grid_fools_another_row(head):
    model, X, y = with_head(head, n_classes=3)
    moved = adversarial_examples(model, X, y, epsilon=EPSILON, attack=GradientAttack())
    survives = (on_grid(model.predict, X) == y[:, None]).all(axis=1)
    assert survives.mean() < model.score(X, y)
    assert not ((model.predict(moved) == y) & ~survives).any()


@pytest.mark.parametrize("head", ["forest", "boosted", "scaled tree"])
@pytest.mark.parametrize("backbone", ["linear", "mlp"])
def test_trees_on_one_number_are_certified(head, backbone):
    model, X, y = with_head(head, backbone=backbone)
    proof = certify(model, X, y, epsilon=EPSILON)
    moved = adversarial_examples(model, X, y, epsilon=EPSILON)
    survives, auc = model.predict(moved) == y, roc_auc_score(y, score_of(model)(moved))
    assert (on_grid(model.predict, X) == y[:, None])[proof.certified].all()
    assert survives[proof.certified].all()
    assert proof.auc <= auc + 1e-12
    assert proof.accuracy >= survives.mean() - 0.1
    if backbone == "linear":  # whose interval is exact
        assert (proof.accuracy, proof.auc) == pytest.approx((survives.mean(), auc))


def test_a_certificate_follows_a_decision_threshold():
    model, X, y = with_head("boosted", backbone="linear")
    plain = certify(model, X, y, epsilon=EPSILON).certified
    model = FixedThresholdClassifier(model, threshold=0.68).fit(*fitted_encoder()[1:])
    certified = certify(model, X, y, epsilon=EPSILON).certified
    moved = adversarial_examples(model, X, y, epsilon=EPSILON)
    np.testing.assert_array_equal(certified, model.predict(moved) == y)
    assert (certified != plain).any()


def test_other_certificates_are_refused_by_name():
    class Shy(DecisionTreeClassifier):
        def predict(self, X):
            return (self.predict_proba(X)[:, 1] > 0.9).astype(int)

    for head, n_classes, message in [
        ("svc", 2, "Cannot certify SVC: its decision on an interval"),
        ("forest", 3, "Cannot certify RandomForestClassifier: it reads 2 numbers"),
        (Shy(), 2, "Shy overrides predict"),
    ]:
        with pytest.raises(ValueError, match=message):
            certify(*with_head(head, n_classes), epsilon=EPSILON)


def test_a_front_that_is_not_known_proves_nothing():
    class Shifted(StandardScaler):
        def transform(self, X):
            return super().transform(X) + 100 * (np.abs(X) > 50)

    model, X, y = with_head("forest")
    model = make_pipeline(Shifted().fit(X), model)
    with pytest.raises(ValueError, match=r"Cannot certify.*Shifted"):
        certify(model, X, y, epsilon=EPSILON)


def test_a_blind_model_without_the_encoder_still_needs_queries():
    X, y = blobs()
    with pytest.raises(ValueError, match=r"SVC.*QueryAttack"):
        adversarial_examples(SVC().fit(X, y), X, y, epsilon=EPSILON)


def test_switches_and_integers_reach_what_brute_force_does_through_frames():
    X, y = orders()
    encoder = small_encoder(preprocessor=orders_preprocessor()).set_output(
        transform="pandas"
    )
    model = make_pipeline(encoder, DecisionTreeClassifier(random_state=0)).fit(X, y)
    X, y = orders(25, seed=1)
    countries = ["de", "fr", "uk"]
    threat = ThreatModel(
        immutable=["amount", "age", "is_new"],
        integer=["items"],
        categories={"country": countries},
    )
    edits = pd.concat(
        X.assign(items=X["items"] + step, country=country)
        for step, country in product((-1, 0, 1), countries)
    )
    survives = (model.predict(edits).reshape(9, -1) == y).all(axis=0)
    report = robustness_report(model, X, y, epsilons=[1], threat=threat).to_frame()
    accuracy = report.set_index("metric").loc["accuracy"]
    assert accuracy.certified <= accuracy.attacked == survives.mean() < accuracy.clean
