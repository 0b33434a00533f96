"""The cost of evasion, against closed forms, linear programs and brute force."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.optimize import brentq, linprog
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier

from sklearn_acl import (
    QueryAttack,
    ThreatModel,
    UnsupportedError,
    adversarial_examples,
    evasion_cost,
)

from ..helpers import (
    blobs,
    fit_briefly,
    orders,
    orders_preprocessor,
    small_encoder,
    small_mlp,
)

X, y = blobs(60)
LINEAR = LogisticRegression().fit(X, y)
SCALE = np.array([1, 2, 0.5, 3])
NORMS = [(np.inf, 1), (2, 2), (1, np.inf)]


def check_edits(result, model, X, y, norm=np.inf, scale=1):
    """Each edit evades, costs what is stated, and needs every one of its moves."""
    found, moves = np.isfinite(result.cost), result.examples - X
    assert (model.predict(result.examples) != y).tolist() == found.tolist()
    sizes = np.linalg.norm(moves / scale, norm, axis=1)
    np.testing.assert_allclose(sizes, np.where(found, result.cost, 0), atol=1e-6)
    assert (result.certified <= result.cost).all()
    for column, moved in enumerate(moves.T != 0):
        undone = result.examples.copy()
        undone[:, column] = X[:, column]
        assert (model.predict(undone) == y)[moved].all()


def check_exact(result, expected):
    expected = np.where(expected <= result.max_epsilon, expected, np.inf)
    np.testing.assert_allclose(result.cost, expected, rtol=1e-6)
    bound = expected.clip(max=result.max_epsilon)
    np.testing.assert_allclose(result.certified, bound, rtol=1e-6)


@pytest.mark.parametrize(("norm", "dual"), NORMS)
@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_linear_model_costs_its_distance_to_the_boundary(n_classes, norm, dual):
    X, y = blobs(60, n_classes=n_classes)
    model = LogisticRegression().fit(X, y)
    threat = ThreatModel(norm=norm, scale=SCALE)
    result = evasion_cost(model, X, y, max_epsilon=1, threat=threat)
    weights, logits = model.coef_, model.decision_function(X).reshape(60, -1)
    if n_classes == 2:
        weights, logits = np.vstack([0 * weights, weights]), np.c_[0 * y, logits]
    slopes = np.linalg.norm((weights[y, None] - weights) * SCALE, dual, axis=2)
    leads = logits[np.arange(60), y][:, None] - logits
    distances = np.nanmin(leads / np.where(slopes > 0, slopes, np.nan), axis=1)
    check_exact(result, distances.clip(min=0))
    check_edits(result, model, X, y, norm, SCALE)


@pytest.mark.parametrize("norm", [np.inf, 2, 1])
def test_bounds_directions_and_a_threshold_bend_the_closed_form(norm):
    X = blobs(60)[0].clip(-0.5, 2.5)
    model = FixedThresholdClassifier(LogisticRegression(), threshold=0.8).fit(X, y)
    threat = ThreatModel(norm=norm, bounds=(-0.5, 2.5), increase_only=[3])
    result = evasion_cost(model, X, y, max_epsilon=9, threat=threat)
    expected = np.zeros(60)
    for row, sign in enumerate(2 * y - 1):
        lead = sign * (model.decision_function(X)[row] - np.log(4))
        gains = -sign * model.estimator_.coef_[0]
        room = np.where(gains > 0, 2.5 - X[row], (X[row] + 0.5) * [1, 1, 1, 0])
        if lead > 0:
            expected[row] = cheapest(lead, np.abs(gains), room, norm)
    check_exact(result, expected)
    check_edits(result, model, X, y, norm)


def cheapest(lead, gains, room, norm):
    """The least norm of 0 <= moves <= room with gains · moves >= lead."""
    if gains @ room < lead:
        return np.inf
    if norm == 1:
        return linprog(
            1 + 0 * gains, [-gains], [-lead], bounds=np.c_[0 * room, room]
        ).fun
    direction = gains if norm == 2 else 1
    length = brentq(lambda t: gains @ np.minimum(t * direction, room) - lead, 0, 1e6)
    return np.linalg.norm(np.minimum(length * direction, room), norm)


def test_importances_are_mean_shares_of_the_scaled_edit():
    for norm, weights in [
        (np.inf, np.ones(4)),
        (2, np.abs(LINEAR.coef_[0]) * SCALE),
        (1, np.eye(4)[np.argmax(np.abs(LINEAR.coef_[0]) * SCALE)]),
    ]:
        threat = ThreatModel(norm=norm, scale=SCALE)
        result = evasion_cost(LINEAR, X, y, max_epsilon=1, threat=threat)
        np.testing.assert_allclose(
            result.importances, weights / weights.sum(), atol=1e-6
        )


MODELS = {
    "encoder": lambda: make_pipeline(small_encoder(), LogisticRegression()),
    "network": lambda: make_pipeline(StandardScaler(), small_mlp()),
    "calibrated": lambda: CalibratedClassifierCV(LogisticRegression(), cv=2),
    "boosted": lambda: HistGradientBoostingClassifier(max_iter=8, min_samples_leaf=5),
    "other head": lambda: make_pipeline(small_encoder(), KNeighborsClassifier()),
}


@pytest.mark.parametrize(
    ("name", "norm"), [*product(MODELS, [np.inf]), ("network", 1), ("boosted", 2)]
)
def test_every_kind_of_model_gets_costs_that_an_attack_confirms(name, norm):
    model, threat = fit_briefly(MODELS[name](), X, y), ThreatModel(norm=norm)
    result = evasion_cost(model, X, y, max_epsilon=2, threat=threat)
    check_edits(result, model, X, y, norm)
    moved = adversarial_examples(model, X, y, epsilon=0.7, threat=threat)
    broken = model.predict(moved) != y
    assert broken.sum() >= 5
    assert (result.cost[broken] <= 0.7 * 1.01).all()
    assert (result.certified[broken] <= 0.7).all()


@pytest.mark.parametrize("attack", [None, QueryAttack(n_queries=40)])
@pytest.mark.parametrize("norm", [np.inf, 1])
def test_a_tree_costs_the_distance_to_its_nearest_wrong_leaf(norm, attack):
    tree = DecisionTreeClassifier(max_depth=3, random_state=0).fit(X, y)
    threat = ThreatModel(norm=norm)
    result = evasion_cost(tree, X, y, max_epsilon=5, threat=threat, attack=attack)
    check_edits(result, tree, X, y, norm)
    nodes, expected = tree.tree_, np.full(60, np.inf)
    for row, cells in enumerate(X):
        sides = [
            [
                cell,
                *(
                    t + side
                    for t in nodes.threshold[nodes.feature == j]
                    for side in (-1e-6, 1e-6)
                ),
            ]
            for j, cell in enumerate(cells)
        ]
        points = np.array(list(product(*sides)))
        wrong = points[tree.predict(points) != y[row]]
        expected[row] = np.linalg.norm(wrong - cells, norm, axis=1).min()
    is_close = np.isclose(result.cost, expected, rtol=2e-3, atol=1e-5)
    assert is_close.mean() >= (1 if attack is None else 0.75)
    assert (result.certified <= expected).all()
    assert (result.certified >= 0.99 * expected)[is_close].all()


def test_a_row_on_a_split_evades_by_the_least_step():
    rows = np.arange(8.0)[:, None]
    model = HistGradientBoostingClassifier(max_iter=1, min_samples_leaf=1)
    model.fit(rows, rows[:, 0] > 3)
    result = evasion_cost(model, [[3.5]], [False], max_epsilon=1)
    assert 0 < result.cost[0] < 1e-12
    assert model.predict(result.examples)


def test_a_model_that_only_answers_needs_queries_and_has_no_proof():
    model = KNeighborsClassifier().fit(X, y)
    with pytest.raises(UnsupportedError, match="QueryAttack"):
        evasion_cost(model, X, y, max_epsilon=2)
    result = evasion_cost(model, X, y, max_epsilon=2, attack=QueryAttack(n_queries=20))
    check_edits(result, model, X, y)
    assert np.isfinite(result.cost).mean() > 0.8
    assert not result.certified.any()


@pytest.mark.parametrize("switch_cost", [0, 1.5])
def test_integers_and_switches_against_brute_force(switch_cost):
    X, y = orders(40)
    model = make_pipeline(orders_preprocessor(), LogisticRegression()).fit(X, y)
    threat = ThreatModel(
        norm=1,
        immutable=["amount", "age", "is_new"],
        integer=["items"],
        categories={"channel": ["app", "web"]},
        category_cost={"channel": switch_cost},
        classes=["fraud"],
    )
    result = evasion_cost(model, X, y, max_epsilon=4, threat=threat)
    expected = np.full(40, np.inf)
    for step, channel in product(range(-4, 5), [None, "app", "web"]):
        switches = X["channel"].notna() & (X["channel"] != channel) & bool(channel)
        moved = X.assign(
            items=X["items"] + step, channel=X["channel"].mask(switches, channel)
        )
        cost = abs(step) + switch_cost * switches.to_numpy()
        evades = (model.predict(moved) != y) & (y == "fraud") & (cost <= 4)
        expected[evades] = np.minimum(expected, cost)[evades]
    np.testing.assert_allclose(result.cost, expected)
    found = np.isfinite(expected)
    np.testing.assert_allclose(result.certified[found], expected[found], rtol=2e-3)
    assert (model.predict(result.examples) != y)[found].all()
    pd.testing.assert_frame_equal(result.examples[~found], X[~found])
    used = dict(zip(result.feature_names, result.importances, strict=True))
    assert used["items"] + used["channel"] == pytest.approx(1)
    assert min(used["items"], used["channel"]) > 0


def test_edits_keep_to_shares_formulas_and_constraints():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.uniform(1, 2, (60, 3)), columns=["amount", "limit", "age"])
    X["limit"] += X["amount"] - 0.9
    X["ratio"] = X["amount"] / X["limit"]
    y = (X["ratio"] - 0.1 * X["age"] > 0.55).to_numpy()
    model = make_pipeline(StandardScaler(), LogisticRegression()).fit(X, y)
    threat = ThreatModel(
        relative={"amount": 0.5, "limit": 0.5},
        scale={"age": 1},
        derived={"ratio": "amount / limit"},
        constraints=["amount + 0.1 <= limit"],
    )
    result = evasion_cost(model, X, y, max_epsilon=1, threat=threat)
    edited, found = result.examples, np.isfinite(result.cost)
    assert found.mean() > 0.9
    assert (model.predict(edited) != y)[found].all()
    np.testing.assert_allclose(edited["ratio"], edited["amount"] / edited["limit"])
    assert (edited["amount"] + 0.1 <= edited["limit"] + 1e-9).all()
    sizes = ((edited - X) / (0.5 * X).assign(age=1, ratio=np.inf)).abs().max(axis=1)
    np.testing.assert_allclose(sizes[found], result.cost[found], atol=1e-9)
    assert (result.certified <= result.cost).all()
    assert result.importances[-1] == 0


def test_float32_edits_evade_one_row_at_a_time():
    rows = X.astype(np.float32)
    model = LogisticRegression().fit(rows, y)
    result = evasion_cost(model, rows, y, max_epsilon=9)
    assert result.examples.dtype == np.float32
    assert all(model.predict(result.examples[[i]]) != y[i] for i in range(60))
    distances = (2 * y - 1) * model.decision_function(rows) / np.abs(model.coef_).sum()
    np.testing.assert_allclose(result.cost, distances.clip(min=0), atol=1e-4)


def test_sparse_rows_stay_sparse():
    threat = ThreatModel(norm=1)
    dense, found = (
        evasion_cost(LINEAR, rows, y, max_epsilon=2, threat=threat)
        for rows in (X, sparse.csr_array(X))
    )
    np.testing.assert_allclose(found.examples.toarray(), dense.examples)


def test_rows_that_are_not_the_attackers_and_a_budget_of_zero():
    labels = np.where(np.arange(60) < 10, np.nan, y)
    threat = ThreatModel(classes=[1])
    result = evasion_cost(LINEAR, X, labels, max_epsilon=9, threat=threat)
    assert np.isfinite(result.cost).tolist() == (labels == 1).tolist()
    assert "25 of 25 rows evade" in repr(result)
    result = evasion_cost(LINEAR, X, 1 - y, max_epsilon=0)
    assert result.cost.tolist() == np.where(LINEAR.predict(X) == y, 0, np.inf).tolist()
    assert not result.importances.any()


def test_one_progress_bar_is_shown_on_request(capfd):
    evasion_cost(LINEAR, X, y, max_epsilon=1)
    assert capfd.readouterr() == ("", "")
    evasion_cost(LINEAR, X, y, max_epsilon=1, verbose=1)
    assert "Evading: 100%" in capfd.readouterr().err.split("\r")[-1]


@pytest.mark.parametrize("max_epsilon", [-1, np.inf, None])
def test_a_bad_budget_is_named(max_epsilon):
    with pytest.raises(ValueError, match="max_epsilon must be"):
        evasion_cost(LINEAR, X, y, max_epsilon=max_epsilon)
