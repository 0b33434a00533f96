"""Shares, switch costs, formulas, constraints and integers, through the public API."""

import pickle
import re

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from sklearn_acl import (
    GradientAttack,
    QueryAttack,
    ThreatModel,
    adversarial_examples,
    certify,
)

from ..helpers import fit_briefly, small_encoder, small_mlp
from .random_threats import NUMBERS, is_legal, legal_edits, random_case

RATIO = {"ratio": "amount / income"}


def loans(n_rows=60):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.uniform(10, 50, (n_rows, 2)), columns=["amount", "income"])
    X["ratio"] = X.amount / X.income
    return X, (X.ratio > 1).to_numpy(int)


X, y = loans()


def scoring(weights):
    """A classifier with the given weights, whose positive class is under attack."""
    model = LogisticRegression()
    model.coef_, model.intercept_ = np.array([weights], float), np.zeros(1)
    model.classes_ = np.arange(2)
    return model


def attack(rows, weights, epsilon=1, **fields):
    model, labels = scoring(weights), np.ones(len(rows), dtype=int)
    if hasattr(rows, "columns"):
        model.feature_names_in_ = rows.columns.to_numpy(object)
    threat = ThreatModel(**fields)
    return adversarial_examples(model, rows, labels, epsilon=epsilon, threat=threat)


@pytest.mark.parametrize(
    ("kind", "seed"),
    [
        *(("linear", seed) for seed in (1, 2, 13, 31)),
        *(("network", seed) for seed in (0, 2, 10)),
        ("encoder", 2),
        ("queries", 12),
    ],
)
def test_attack_and_certificate_bracket_brute_force(kind, seed):
    rows, fields = random_case(seed, 60)
    options = {"epsilon": 1, "threat": ThreatModel(**fields)}
    risk = rows[[*NUMBERS, "d"]].rank() @ [1, -1, 0.5, 1] + 20 * (rows.kind == "x")
    labels = (risk > risk.median()).to_numpy(int)
    first = make_column_transformer(
        (OneHotEncoder(), ["kind"]), remainder=StandardScaler()
    )
    if kind == "encoder":
        first = small_encoder(preprocessor=first, max_iter=3, **options)
    head = small_mlp(alpha=1) if kind == "network" else LogisticRegression()
    model = fit_briefly(make_pipeline(first, head), rows, labels)
    rows, labels = rows[:8], labels[:8]

    how = GradientAttack(n_steps=5, n_restarts=int(seed == 1))
    if kind == "queries":
        how = QueryAttack(n_queries=60)
    moved = adversarial_examples(model, rows, labels, attack=how, **options)
    assert is_legal(rows, moved, fields).all()
    edits = legal_edits(rows, fields)
    holds = pd.Series(model.predict(edits) == labels[edits.index])
    survives = holds.groupby(edits.index).all().to_numpy()
    withstood = model.predict(moved) == labels
    certified = certify(model, rows, labels, **options).certified
    assert (certified <= (survives & withstood)).all()
    assert withstood.sum() <= survives.sum() + 1
    assert certified.sum() >= withstood.sum() - 3


def test_a_relative_scale_is_a_share_of_each_cell_plus_its_scale():
    rows = pd.DataFrame({"a": [100.0, -10, 0], "b": [100.0, -10, 0]})
    moved = attack(rows, [-1, -1], 0.5, relative={"a": 0.2, "b": 0.2}, scale={"b": 4})
    np.testing.assert_allclose(moved - rows, [[10, 12], [1, 3], [0, 2]])


@pytest.mark.parametrize(
    ("norm", "cost", "expected"),
    [
        (np.inf, 1, [1, 1]),
        (np.inf, 1.01, [1, 0]),
        (1, 0.3, [0.7, 1]),
        (1, 0.6, [1, 0]),
        (2, 0.6, [0.8, 1]),
        (2, 0.9, [1, 0]),
    ],
)
def test_a_switch_is_made_where_it_is_worth_its_cost(norm, cost, expected):
    fields = {"categories": {1: [0, 1]}, "category_cost": {1: cost}}
    moved = attack(np.zeros((1, 2)), [-1, -0.5], norm=norm, **fields)
    np.testing.assert_allclose(moved, [expected])


def test_any_column_of_a_one_hot_group_names_its_cost():
    rows, fields = np.array([[0.0, 1, 0]]), {"norm": 1, "one_hot": [[1, 2]]}
    moved = attack(rows, [-1, 0, -1], category_cost={1: 0.25}, **fields)
    np.testing.assert_allclose(moved, [[0.75, 0, 1]])
    with pytest.raises(ValueError, match="differs within the one_hot group"):
        attack(rows, [-1, 0, -1], category_cost={1: 0.25, 2: 1}, **fields)


def test_a_ratio_follows_its_inputs_and_is_certified_exactly():
    model = scoring([0, 0, 1])
    model.intercept_ -= 1
    threat = ThreatModel(
        relative={0: 0.2, 1: 0.1}, derived={"x2": "x0 / x1"}, classes=[1]
    )
    options = {"X": X.to_numpy(), "y": y, "epsilon": 1, "threat": threat}
    lowest = np.where(y, X.ratio * 0.8 / 1.1, X.ratio)
    np.testing.assert_allclose(adversarial_examples(model, **options)[:, 2], lowest)
    np.testing.assert_array_equal(
        certify(model, **options).certified, (lowest > 1) == y
    )


def test_a_rounded_column_is_accepted_and_kept_until_an_input_moves():
    rows = X.round(2)
    pd.testing.assert_frame_equal(attack(rows, [0, 0, 1], 0, derived=RATIO), rows)
    moved = attack(rows, [0, 0, 1], derived=RATIO)
    pd.testing.assert_series_equal(
        moved.ratio, moved.amount / moved.income, check_names=False
    )


def test_formulas_may_read_one_another_and_odd_names():
    rows = pd.DataFrame({"µ": [2, 3], "a-b": [1, 5], "twice": [6, 16], "class": [3, 8]})
    derived = {"twice": "2 * class", "class": "µ + `a-b`"}
    moved = attack(rows, [0, 0, -1, 0], integer=list(rows), derived=derived)
    pd.testing.assert_frame_equal(moved, rows + np.array([1, 1, 4, 2]))


def test_a_move_that_would_divide_by_zero_is_not_made():
    fields = {"scale": 60, "bounds": (0, None), "derived": RATIO}
    moved = attack(X, [0, 0, -1], **fields)
    assert np.isfinite(moved.ratio).all()
    assert (moved.ratio > 100 * X.ratio).all()
    model = LogisticRegression().fit(X, y)
    assert not certify(model, X, y, epsilon=1, threat=ThreatModel(**fields)).accuracy


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("norm", [np.inf, 2, 1])
def test_constraints_hold_to_the_last_digit_and_are_not_broken_further(norm, dtype):
    rows = X.astype(dtype)
    fields = {"norm": norm, "constraints": ["amount <= income"], "derived": RATIO}
    moved = attack(rows, [-1, 0.1, 0], 30, **fields)
    assert (moved.amount <= moved.income)[y == 0].all()
    before, after = (f.amount.astype(float) - f.income for f in (rows, moved))
    assert (after <= before)[y == 1].all()
    assert (moved.amount > rows.amount + 14).all()  # the income rises to make room
    np.testing.assert_allclose(moved.ratio, moved.amount / moved.income, rtol=1e-6)


def test_bounds_and_directions_apply_to_a_derived_column():
    moved = attack(X, [0, 0, -1], 9, derived=RATIO, bounds=(None, {"ratio": 5}))
    highest = ((X.amount + 9) / (X.income - 9)).clip(upper=5)
    np.testing.assert_allclose(moved.ratio, highest, rtol=0.02)
    assert (moved.ratio <= 5).all()
    moved = attack(X, [-1, 0.1, 0], derived=RATIO, decrease_only=["ratio"])
    assert (moved.ratio <= X.ratio).all()
    assert (moved.amount > X.amount).all()


def test_a_missing_cell_stays_missing_and_lifts_its_constraint():
    rows = X.copy()
    rows.loc[:9, ["income", "ratio"]] = np.nan
    model = make_pipeline(SimpleImputer(), LogisticRegression()).fit(rows, y)
    threat = ThreatModel(derived=RATIO, constraints=["amount <= income"])
    moved = adversarial_examples(model, rows, y, epsilon=2, threat=threat)
    pd.testing.assert_frame_equal(moved.isna(), rows.isna())
    np.testing.assert_allclose((moved.amount - rows.amount)[:10].abs(), 2)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("amount <", "cannot be parsed"),
        ("amount <= income # or not", "cannot be parsed"),
        ("amount + income", "not an inequality"),
        ("amount == income", "not an inequality"),
        ("amount < income", "not an inequality"),
        ("amount * income <= 1", "not linear"),
        ("amount / income <= 1", "not linear"),
        ("abs(amount) <= 1", "not linear"),
        ("amount - amount <= 1", "limits no column"),
        ("amount <= 9 ** 9 ** 9", "not finite"),
        ("amount <= price", "'price', which is not in X"),
        ("amount.real <= 1", "not plain arithmetic"),
        ("-" * 5000 + "amount <= 1", "too deeply nested|cannot be parsed"),
    ],
    ids=lambda value: value[:24],
)
def test_a_bad_constraint_is_quoted(text, message):
    with pytest.raises(ValueError, match=message) as caught:
        attack(X, [1, 1, 1], constraints=[text])
    assert text in str(caught.value)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"derived": {"ratio": "income / amount"}}, "'income / amount' .* disagrees"),
        ({"derived": {"ratio": "amount / income + 0.001"}}, "disagrees"),
        ({"derived": {"ratio": "amount / wage"}}, "'amount / wage' .* 'wage'"),
        ({"derived": {"rate": "amount / income"}}, "'amount / income' .* 'rate'"),
        ({"derived": {"ratio": "ratio"}}, "circular, through 'ratio'"),
        (
            {"derived": {**RATIO, "amount": "ratio * income"}},
            "circular.*ratio . income",
        ),
        ({"derived": {"ratio": "2 ** amount"}}, "in an exponent"),
        ({"derived": {"ratio": "sin(amount)"}}, r"'sin\(amount\)' .* not plain"),
        ({"derived": {"ratio": len}}, "not a string"),
        ({"derived": ["ratio"]}, "derived must be a dict"),
        ({"derived": RATIO, "integer": ["ratio"]}, "can give fractions"),
        ({"derived": RATIO, "relative": {"ratio": 0.1}}, "relative names column"),
        ({"derived": RATIO, "immutable": ["ratio"]}, "'ratio' follows its formula"),
        ({"relative": -0.1}, "relative needs a finite number >= 0"),
        ({"category_cost": {"amount": 1}}, "cannot switch"),
        ({"categories": {"amount": [1]}, "category_cost": -1}, "finite number >= 0"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_field_is_named(fields, message):
    with pytest.raises(ValueError, match=message):
        attack(X, [1, 1, 1], **fields)


@pytest.mark.parametrize(
    "code", ["open({!r}, 'w')", "__import__('pathlib').Path({!r}).touch()"]
)
def test_code_in_an_expression_is_refused_and_never_run(code, tmp_path):
    text = code.format(str(tmp_path / "made"))
    for fields in ({"derived": {"ratio": text}}, {"constraints": [f"{text} <= 1"]}):
        with pytest.raises(ValueError, match=re.escape(text)):
            ThreatModel(**fields)
    assert not list(tmp_path.iterdir())


def test_a_threat_that_was_pickled_without_the_new_fields_has_their_defaults():
    threat = ThreatModel(norm=2, scale=3)
    for name in ("relative", "category_cost", "derived", "constraints"):
        del vars(threat)[name]
    loaded = pickle.loads(pickle.dumps(threat))
    assert {loaded} == {ThreatModel(norm=2, scale=3)}
    assert repr(loaded) == "ThreatModel(norm=2, scale=3)"
