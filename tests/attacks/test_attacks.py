"""Attacks are legal, and as strong as closed forms, brute force and ART."""

from functools import cache
from itertools import product

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from sklearn_acl import (
    GradientAttack,
    QueryAttack,
    ThreatModel,
    adversarial_examples,
    to_torch,
)

from ..helpers import (
    blobs,
    fit_briefly,
    orders,
    orders_preprocessor,
    small_encoder,
    small_mlp,
)

NUMBERS = ["amount", "items", "age"]
LEVELS = {
    "country": ["de", "fr", "uk"],
    "channel": ["app", "web"],
    "is_new": [False, True],
}


@cache
def orders_model(head):
    steps = {
        "linear": [LogisticRegression()],
        "mlp": [small_mlp()],
        "encoder": [small_encoder(max_iter=30), LogisticRegression()],
        "forest": [RandomForestClassifier(5, max_depth=4, random_state=0)],
    }
    return fit_briefly(make_pipeline(orders_preprocessor(), *steps[head]), *orders())


def own_probability(model, X, y):
    return model.predict_proba(X)[np.arange(len(X)), np.searchsorted(model.classes_, y)]


def subsets(items):
    return st.lists(st.sampled_from(items), unique=True)


@st.composite
def threats(draw):
    norm = draw(st.sampled_from([np.inf, 2, 1]))
    rises = draw(subsets(NUMBERS))
    immutable = draw(subsets([*NUMBERS, *LEVELS]))
    categories = {
        name: draw(subsets(levels))
        for name, levels in LEVELS.items()
        if name not in immutable
    }
    return ThreatModel(
        norm=norm,
        scale={name: draw(st.sampled_from([1, 1.7, 4])) for name in NUMBERS},
        bounds=draw(
            st.sampled_from([(None, None), (0, 4.5), ({"items": 1}, {"age": 0})])
        ),
        immutable=immutable,
        integer=["items"] if norm == np.inf and draw(st.booleans()) else None,
        increase_only=rises,
        decrease_only=[name for name in draw(subsets(NUMBERS)) if name not in rises],
        categories=categories,
        max_category_changes=draw(st.integers(0, 3)),
        classes=draw(st.sampled_from([None, ["fraud"]])),
    )


def assert_legal(moved, X, y, epsilon, threat):
    assert moved.index.equals(X.index)
    assert moved.isna().equals(X.isna())
    kept = X.columns if threat.integer else X.columns.drop("items")
    assert moved.dtypes[kept].equals(X.dtypes[kept])
    changed = (moved != X) & X.notna()
    assert not changed[list(threat.immutable)].any(axis=None)
    assert not changed[~np.isin(y, threat.classes or y)].any(axis=None)
    assert changed[list(LEVELS)].sum(axis=1).max() <= threat.max_category_changes
    for name, allowed in (threat.categories or {}).items():
        assert moved[name][changed[name]].isin(allowed).all()
    delta = (moved[NUMBERS] - X[NUMBERS]).fillna(0)
    size = np.linalg.norm(delta / pd.Series(dict(threat.scale)), threat.norm, axis=1)
    assert size.max() <= epsilon * (1 + 1e-9)
    assert (delta[list(threat.increase_only)] >= 0).all(axis=None)
    assert (delta[list(threat.decrease_only)] <= 0).all(axis=None)
    for limits, sign in zip(threat.bounds, (-1, 1), strict=True):
        for name in NUMBERS:
            limit = limits.get(name) if hasattr(limits, "get") else limits
            if limit is not None:
                assert not (
                    sign * moved[name] > np.maximum(sign * limit, sign * X[name])
                ).any()


@pytest.mark.parametrize("head", ["linear", "mlp", "forest"])
@settings(max_examples=25, phases=[Phase.generate])  # shrinking takes minutes
@given(threat=threats(), epsilon=st.sampled_from([1, 2.5]))
def test_every_adversarial_row_is_legal_and_no_easier(head, threat, epsilon):
    X, y = orders(25, seed=1)
    model = orders_model(head)
    attack = QueryAttack(n_queries=5) if head == "forest" else GradientAttack(n_steps=3)
    moved = adversarial_examples(
        model, X, y, epsilon=epsilon, threat=threat, attack=attack
    )
    assert_legal(moved, X, y, epsilon, threat)
    assert (
        own_probability(model, moved, y) <= own_probability(model, X, y) + 1e-5
    ).all()


def brute_force(model, X, y, n_changes):
    """Try every legal row where only `items` (by up to 2) and the categories move."""
    worst = np.ones(len(X))
    for step, *levels in product(range(-2, 3), *LEVELS.values()):
        rows = X.assign(items=(X["items"] + step).clip(lower=0))
        for name, level in zip(LEVELS, levels, strict=True):
            rows[name] = X[name].where(X[name].isna(), level)
        legal = ((rows != X) & X.notna())[list(LEVELS)].sum(axis=1) <= n_changes
        worst = np.where(
            legal, np.minimum(worst, own_probability(model, rows, y)), worst
        )
    return worst


@pytest.mark.parametrize(
    ("head", "n_changes"),
    [*product(["linear", "mlp", "encoder"], [1, 2]), ("forest", 2)],
)
def test_the_attack_finds_the_brute_force_worst_case(head, n_changes):
    X, y = orders(60, seed=2)
    model = orders_model(head)
    threat = ThreatModel(
        immutable=["amount", "age"],
        integer=["items"],
        bounds=({"items": 0}, None),
        categories=LEVELS,
        max_category_changes=n_changes,
    )
    attack = QueryAttack(n_queries=250) if head == "forest" else None
    moved = adversarial_examples(model, X, y, epsilon=2, threat=threat, attack=attack)
    worst = brute_force(model, X, y, n_changes)
    assert worst.mean() < own_probability(model, X, y).mean() - 0.05
    np.testing.assert_allclose(own_probability(model, moved, y), worst, atol=1e-5)


@pytest.mark.parametrize("attack", [None, QueryAttack(n_queries=80)])
def test_a_one_hot_group_switches_as_one_variable(attack):
    rng = np.random.default_rng(0)
    X = np.eye(4)[rng.integers(4, size=60)]
    y = X @ [0, 0, 1, 1]
    model = LogisticRegression().fit(X, y)
    threat = ThreatModel(one_hot=[range(4)], immutable=[3])
    moved = adversarial_examples(model, X, y, epsilon=0.1, threat=threat, attack=attack)
    stuck = X[:, 3] == 1
    np.testing.assert_array_equal(moved[stuck], X[stuck])
    worst = np.where(y == 1, model.coef_[0, :2].argmin(), 2)
    np.testing.assert_array_equal(moved[~stuck], np.eye(4)[worst[~stuck]])


@pytest.mark.parametrize(("norm", "dual"), [(np.inf, 1), (2, 2), (1, np.inf)])
def test_a_multiclass_linear_model_loses_exactly_its_closed_form(norm, dual):
    X, y = blobs(n_columns=6, n_classes=6)
    model = LogisticRegression().fit(X, y)

    def margins(scores):
        return np.where(
            np.eye(6)[y] > 0, np.inf, scores[np.arange(len(y)), y, None] - scores
        )

    reach = np.linalg.norm(model.coef_[y, None] - model.coef_, dual, axis=2)
    expected = (margins(model.decision_function(X)) - 0.4 * reach).min(axis=1)
    weak = GradientAttack(n_steps=1, n_restarts=0, n_targets=0)
    moved = adversarial_examples(
        model, X, y, epsilon=0.4, threat=ThreatModel(norm=norm), attack=weak
    )
    np.testing.assert_allclose(
        margins(model.decision_function(moved)).min(axis=1), expected
    )


@pytest.mark.parametrize("norm", [np.inf, 2, 1])
def test_a_network_loses_what_a_fine_grid_finds(norm):
    X, y = blobs(80, n_columns=2)
    model = fit_briefly(small_mlp(alpha=1), X, y)
    grid = np.array(list(product(np.linspace(-0.4, 0.4, 41), repeat=2)))
    grid = grid[np.linalg.norm(grid, norm, axis=1) <= 0.4 + 1e-12]
    everywhere = own_probability(
        model, (X[:, None] + grid).reshape(-1, 2), y.repeat(len(grid))
    )
    moved = adversarial_examples(
        model, X, y, epsilon=0.4, threat=ThreatModel(norm=norm)
    )
    excess = own_probability(model, moved, y) - everywhere.reshape(len(X), -1).min(
        axis=1
    )
    assert excess.max() < 0.01


@pytest.mark.filterwarnings("ignore:::art")
@pytest.mark.parametrize("n_classes", [2, 4])
def test_art_fools_no_row_that_we_missed(n_classes, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))  # importing ART writes a folder there
    from art.attacks.evasion import ProjectedGradientDescent
    from art.estimators.classification import PyTorchClassifier

    X, y = blobs(200, n_columns=8, n_classes=n_classes)
    model = make_pipeline(small_encoder(max_iter=30), LogisticRegression()).fit(X, y)
    wrapped = PyTorchClassifier(
        to_torch(model), torch.nn.CrossEntropyLoss(), (8,), n_classes
    )
    pgd = ProjectedGradientDescent(
        wrapped, eps=0.4, eps_step=0.05, max_iter=40, batch_size=200, verbose=False
    )
    theirs = model.predict(pgd.generate(X.astype(np.float32), y)) == y
    ours = model.predict(adversarial_examples(model, X, y, epsilon=0.4)) == y
    assert theirs.mean() < model.score(X, y) - 0.05
    assert not (ours & ~theirs).any()


def test_the_query_attack_nears_the_closed_form():
    X, y = blobs(n_columns=12)
    model = LogisticRegression().fit(X, y)
    moved = adversarial_examples(model, X, y, epsilon=0.3, attack=QueryAttack())
    shift = np.abs(model.decision_function(moved) - model.decision_function(X))
    np.testing.assert_allclose(shift, 0.3 * np.abs(model.coef_).sum(), rtol=0.01)


def test_vanishing_gradients_warn():
    X, y = blobs()
    model = fit_briefly(small_mlp(activation="tanh"), X, y)
    model.coefs_[0] *= 1e4
    with pytest.warns(UserWarning, match="gradient vanishes .*QueryAttack"):
        adversarial_examples(model, X, y, epsilon=0.1)


def test_bad_input_gets_a_clear_error():
    X, y = blobs()
    model = LogisticRegression().fit(X, y)
    for rows, labels, options, message in [
        (X[:, :3], y, {}, "3 features"),
        (np.where(X > 2, np.nan, X), y, {}, "NaN"),
        (X, y[:5], {}, "inconsistent numbers"),
        (X, y + 1, {}, r"y holds \[2\]"),
        (X, y, {"attack": "pgd"}, "attack must be"),
        (X, y, {"threat": {"norm": 2}}, "threat must be"),
    ]:
        with pytest.raises(ValueError, match=message):
            adversarial_examples(model, rows, labels, epsilon=0.1, **options)
    with pytest.raises(ValueError, match="n_steps must be"):
        GradientAttack(n_steps=0)
    with pytest.raises(ValueError, match="n_queries must be"):
        QueryAttack(n_queries=0.5)
