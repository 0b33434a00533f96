"""The plateaus of a two-class output: trees gain, and a linear head loses nothing."""

import copy

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import rankdata
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline

from sklearn_acl import ThreatModel, certify, make_adversarial_scorer, to_torch
from sklearn_acl._training.plateaus import output_map

from ..helpers import IS_SKLEARN_1_6, blobs, small_encoder

EPSILON = 0.3
X, y = blobs(600, n_columns=2, spread=1.3)
X_test, y_test = blobs(150, n_columns=2, spread=1.3, seed=1)
STEPS = np.linspace(-EPSILON, EPSILON, 31)
GRID = np.stack(np.meshgrid(STEPS, STEPS), axis=-1).reshape(-1, 2)


@pytest.fixture(scope="module")
def model():
    encoder = small_encoder(epsilon=EPSILON)
    return make_pipeline(encoder, LogisticRegression()).fit(X, y)


def without_plateaus(encoder):
    plain = copy.copy(encoder)
    plain._output_map_ = None
    return plain


def on_grid(method):
    return method((X_test[:, None] + GRID).reshape(-1, 2)).reshape(len(X_test), -1)


def brute_force_accuracy(model):
    return (on_grid(model.predict) == y_test[:, None]).all(axis=1).mean()


def attacked(model, metric="accuracy"):
    return make_adversarial_scorer(metric, epsilon=EPSILON)(model, X_test, y_test)


@pytest.mark.parametrize(
    "head",
    [
        RandomForestClassifier(20, random_state=0),
        HistGradientBoostingClassifier(max_iter=30, learning_rate=0.5),
    ],
    ids=["forest", "boosting"],
)
def test_trees_keep_the_robustness_of_a_linear_head(model, head):
    trees = make_pipeline(small_encoder(epsilon=EPSILON), head).fit(X, y)
    true = brute_force_accuracy(trees)
    assert true >= brute_force_accuracy(model) - 0.03
    proven = certify(trees, X_test, y_test, epsilon=EPSILON).accuracy
    slack = 0.04 if IS_SKLEARN_1_6 else 0.03  # its trees leave one more row unproven
    assert true - slack <= proven <= attacked(trees) <= true


def test_a_forest_gains_behind_a_frozen_encoder_too(model):
    forest = RandomForestClassifier(20, random_state=0)
    ours, plain = (
        brute_force_accuracy(make_pipeline(FrozenEstimator(front), forest).fit(X, y))
        for front in (model[0], without_plateaus(model[0]))
    )
    assert ours > plain + 0.1


def test_a_linear_head_ranks_new_rows_as_without_them(model):
    plain = without_plateaus(model[0]).transform(X_test)[:, 0]
    scores = model.predict_proba(X_test)[:, 1]
    assert len(np.unique(scores.round(7))) < 0.9 * len(np.unique(scores))
    direction = np.sign(model[1].coef_.item())
    np.testing.assert_array_equal(rankdata(scores), rankdata(direction * plain))


def test_fit_transform_ties_rows_that_transform_only_orders(model):
    tied, ordered = (
        small_encoder(epsilon=EPSILON).fit_transform(X, y),
        model[0].transform(X),
    )
    np.testing.assert_allclose(tied, ordered, rtol=0, atol=1e-9)
    assert len(np.unique(tied)) < 0.8 * len(np.unique(ordered))


def test_the_attacked_and_the_proven_auc_enclose_the_true_one(model):
    scores = on_grid(model.decision_function)
    worst = np.where(y_test == 1, scores.min(axis=1), scores.max(axis=1))
    true, found = roc_auc_score(y_test, worst), attacked(model, "roc_auc")
    proven = certify(model, X_test, y_test, epsilon=EPSILON).auc
    assert true - 0.01 <= proven <= found <= true + 1e-3


@pytest.mark.parametrize("norm", [np.inf, 2])
def test_a_threshold_inside_a_plateau_is_attacked_and_proven(model, norm):
    proba = np.sort(model.predict_proba(X_test)[:, 1])
    tie = np.flatnonzero(np.diff(proba) < 1e-9)[3]
    rule = FixedThresholdClassifier(model, threshold=proba[tie : tie + 2].mean())
    is_legal = np.linalg.norm(GRID, norm, axis=1) <= EPSILON
    true = (on_grid(rule.predict) == y_test[:, None])[:, is_legal].all(axis=1).mean()
    attacker = {"epsilon": EPSILON, "threat": ThreatModel(norm=norm)}
    found = make_adversarial_scorer("accuracy", **attacker)(rule, X_test, y_test)
    proven = certify(rule, X_test, y_test, **attacker).accuracy
    assert true - 0.05 <= proven <= found <= true


def test_float32_logits_keep_a_threshold_inside_a_plateau(model):
    rows = X.astype(np.float32)
    proba = np.sort(model.predict_proba(rows)[:, 1])
    for tie in np.flatnonzero(np.diff(proba) < 1e-9)[::20]:
        rule = FixedThresholdClassifier(model, threshold=proba[tie : tie + 2].mean())
        found = to_torch(rule)(torch.tensor(rows)).argmax(dim=1)
        np.testing.assert_array_equal(found, rule.predict(rows))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_network_after_them_is_attacked_and_proven_as_well_as_a_linear_head(model):
    head = MLPClassifier((8,), solver="lbfgs", alpha=1, max_iter=50, random_state=0)
    deep = make_pipeline(model[0], head.fit(model[0].transform(X), y))
    assert attacked(deep, "roc_auc") == pytest.approx(
        attacked(model, "roc_auc"), abs=1e-4
    )
    true = brute_force_accuracy(deep)
    assert (
        true - 0.015 <= certify(deep, X_test, y_test, epsilon=EPSILON).accuracy <= true
    )


def test_another_librarys_attack_has_a_gradient_on_them(model):
    def slopes(encoder):
        rows = torch.tensor(X_test, requires_grad=True)
        to_torch(make_pipeline(encoder, model[1]))(rows)[:, 1].sum().backward()
        return rows.grad.norm(dim=1)

    assert (slopes(model[0]) >= 1e-3 * slopes(without_plateaus(model[0]))).all()


def test_layers_reproduce_them(model):
    (weight, bias), *rest = model[0].layers_
    x = X_test @ weight.T + bias
    for weight, bias in rest:
        x = x.clip(min=0) @ weight.T + bias
    np.testing.assert_allclose(x, model[0].transform(X_test), atol=1e-9)


@given(
    seed=st.integers(0, 999),
    n_rows=st.sampled_from([2, 5, 40, 3000]),
    decimals=st.sampled_from([0, 1, 9]),
    direction=st.sampled_from([-1, 0, 1]),
)
def test_the_map_always_rises(seed, n_rows, decimals, direction):
    rng = np.random.default_rng(seed)
    codes = np.r_[0, 1, rng.random(n_rows - 2) < 0.2].astype(int)
    scores = (2 * direction * codes + rng.normal(size=n_rows)).round(decimals)
    found = output_map(scores, codes, rng.random(n_rows) + 0.1)
    if found is not None:
        knots, values = found
        assert (np.diff(knots) > 0).all()
        assert (np.diff(values) >= 0).all()
        assert np.abs(knots - values).max() <= np.ptp(scores)
