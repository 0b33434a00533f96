"""Certificates against a list of every edit that a random attacker may make."""

import copy
from functools import cache
from itertools import product
from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

from sklearn_acl import (
    GradientAttack,
    ThreatModel,
    certify,
    make_adversarial_scorer,
)
from sklearn_acl._evaluation import make_model

from ..helpers import fit_briefly, small_encoder, small_mlp

# The columns: a number with gaps, a count, a category's code and a one-hot group.
NUMBER, COUNT, CODE, GROUP = 0, 1, 2, [3, 4, 5]
N_ROWS = 12

LINEAR = {
    "logistic": lambda: [LogisticRegression()],
    "ridge": lambda: [RidgeClassifier()],
}
NETWORKS = {
    "relu": lambda: [small_mlp()],
    "tanh": lambda: [small_mlp(activation="tanh")],
    "sigmoid": lambda: [small_mlp(activation="logistic")],
    "log1p": lambda: [LogisticRegression()],
    "encoder": lambda: [
        small_encoder(hidden_layer_sizes=(12, 8)),
        LogisticRegression(),
    ],
    "unit": lambda: [unit_encoder(), StandardScaler(), LogisticRegression()],
    "unit-ridge": lambda: [unit_encoder(), RidgeClassifier()],
    "unit-mlp": lambda: [unit_encoder(), small_mlp()],
    "unit-beside-inputs": lambda: [
        make_union(unit_encoder(), StandardScaler()),
        LogisticRegression(),
    ],
}


def unit_encoder():
    return small_encoder(loss="nt_xent", n_components=6, hidden_layer_sizes=(12, 8))


def make_rows(n_rows, n_classes, seed):
    rng = np.random.default_rng(seed)
    y = np.arange(n_rows) % n_classes
    number = np.where(rng.random(n_rows) < 0.15, np.nan, y + rng.normal(size=n_rows))
    count = rng.integers(3, 7, n_rows) + 2 * (y == 1)
    code = (y + (rng.random(n_rows) < 0.5)) % 3
    group = np.eye(3)[rng.integers(3, size=n_rows)]
    return np.column_stack([number, count, code, group]), y


@cache
def fitted(kind, n_classes):
    columns = make_column_transformer(
        (SimpleImputer(add_indicator=True), [NUMBER]),
        (FunctionTransformer(np.log1p if kind == "log1p" else None), [COUNT]),
        (OneHotEncoder(), [CODE]),
        remainder="passthrough",
    )
    model = make_pipeline(columns, StandardScaler(), *(LINEAR | NETWORKS)[kind]())
    return fit_briefly(model, *make_rows(90, n_classes, seed=0))


class Case(NamedTuple):
    model: object
    X: np.ndarray
    y: np.ndarray
    epsilon: float
    threat: ThreatModel


@st.composite
def threats(draw):
    def maybe(value):
        return draw(st.sampled_from([None, value]))

    norm = draw(st.sampled_from([np.inf, 2, 1]))
    categories = maybe({CODE: draw(st.sampled_from([[0, 1, 2], [1]]))})
    one_hot = maybe([GROUP])
    direction = draw(st.sampled_from(["increase_only", "decrease_only"]))
    return ThreatModel(
        norm=norm,
        scale=[draw(st.sampled_from([0, 0.5, 1])), 2, 1, 1, 1, 1],
        bounds=maybe(([-0.5, 3, 0, 0, 0, 0], [1.5, 7, 2, 1, 1, 1])),
        immutable=([] if categories else [CODE]) + ([] if one_hot else GROUP),
        integer=maybe([COUNT]) if norm == np.inf else None,
        categories=categories,
        one_hot=one_hot,
        max_category_changes=draw(st.integers(0, 2)),
        classes=maybe([1]),
        **{direction: maybe([draw(st.sampled_from([NUMBER, COUNT]))])},
    )


@st.composite
def cases(draw, kind):
    n_classes, seed = draw(st.integers(2, 3)), draw(st.integers(0, 1000))
    model = copy.deepcopy(fitted(kind, n_classes))
    head, rng = model[-1], np.random.default_rng(seed)
    intercept = (
        head.intercepts_[-1] if hasattr(head, "intercepts_") else head.intercept_
    )
    intercept += draw(st.sampled_from([0, 0.5])) * rng.normal(size=intercept.shape)
    X, y = make_rows(N_ROWS, n_classes, seed)
    if n_classes == 2 and draw(st.booleans()):
        threshold, label = draw(st.floats(0.1, 0.9)), draw(st.integers(0, 1))
        fixed = FixedThresholdClassifier(model, threshold=threshold, pos_label=label)
        fixed.estimator_ = model
        model = fixed
    threat = draw(threats())
    epsilon = draw(st.sampled_from([0.5, 1.2] if threat.integer else [0.02, 0.2, 1.2]))
    return Case(model, X, y, epsilon, threat)


def slides(row, epsilon, threat):
    """List moves of the two numbers: a grid, its points on the sphere, and corners."""
    budget = epsilon * np.array(threat.scale[:2]) * ~np.isnan(row[:2])
    down, up = -budget, budget.copy()
    down[list(threat.increase_only or [])] = 0
    up[list(threat.decrease_only or [])] = 0
    if threat.bounds:
        low, high = np.array(threat.bounds)[:, :2] - np.nan_to_num(row[:2])
        down, up = down.clip(min=low.clip(max=0)), up.clip(max=high.clip(min=0))
    grid = np.array(list(product(np.linspace(-1, 1, 9), repeat=2)))
    grid /= np.linalg.norm(grid, threat.norm, axis=1, keepdims=True).clip(min=1)
    moves = (grid * budget).clip(down, up)
    if threat.integer:
        moves[:, COUNT] = np.trunc(moves[:, COUNT])
    return np.unique(moves, axis=0)


def switches(row, threat):
    codes = {row[CODE], *(threat.categories[CODE] if threat.categories else [])}
    groups = np.eye(3) if threat.one_hot else [row[GROUP]]
    return [
        [code, *group]
        for code, group in product(codes, groups)
        if int(code != row[CODE]) + (group != row[GROUP]).any()
        <= threat.max_category_changes
    ]


def edits(row, label, epsilon, threat):
    if threat.classes and label not in threat.classes:
        return row[None]
    pairs = product(slides(row, epsilon, threat), switches(row, threat))
    return np.array([[*(row[:2] + move), *levels] for move, levels in pairs])


def ranking_scores(model, X):
    if len(model.classes_) == 2 and hasattr(model, "decision_function"):
        return model.decision_function(X)[:, None]
    if hasattr(model, "predict_proba"):
        return model.predict_proba(X)[:, 1 if len(model.classes_) == 2 else 0 :]
    return model.decision_function(X)


def own_columns(y):
    return y[:, None] == ([1] if y.max() == 1 else np.arange(y.max() + 1))


def brute_force(model, X, y, epsilon, threat):
    """Return which rows survive every edit, and their worst scores."""
    lists = [edits(*row, epsilon, threat) for row in zip(X, y, strict=True)]
    starts = np.cumsum([0, *map(len, lists)])[:-1]
    right = model.predict(np.vstack(lists)) == np.repeat(y, list(map(len, lists)))
    scores = ranking_scores(model, np.vstack(lists))
    low, high = np.minimum.reduceat(scores, starts), np.maximum.reduceat(scores, starts)
    return np.minimum.reduceat(right, starts), np.where(own_columns(y), low, high)


@pytest.mark.parametrize("kind", LINEAR | NETWORKS)
@settings(max_examples=5)
@given(data=st.data())
def test_no_edit_beats_the_bound_on_any_row(kind, data):
    case = data.draw(cases(kind))
    proof = make_model(*case).prove()
    certified, bounds = proof.certified, proof.bounds
    survives, scores = brute_force(*case)
    assert not (certified & ~survives).any()
    assert (np.where(own_columns(case.y), 1, -1) * (scores - bounds) >= -1e-12).all()


@pytest.mark.parametrize("kind", [*LINEAR, "relu", "encoder", "unit"])
@settings(max_examples=2)
@given(data=st.data())
def test_certified_is_at_most_attacked(kind, data):
    model, X, y, epsilon, threat = data.draw(cases(kind))
    certificate = certify(model, X, y, epsilon=epsilon, threat=threat)
    attack = GradientAttack(n_steps=5, n_restarts=0)
    for scoring, bound in (
        ("accuracy", certificate.accuracy),
        ("roc_auc", certificate.auc),
    ):
        scorer = make_adversarial_scorer(
            scoring, epsilon=epsilon, threat=threat, attack=attack
        )
        score = scorer(model, X, y)
        assert bound <= score
        if kind in LINEAR and (scoring == "accuracy" or y.max() == 1):
            assert bound == score


@pytest.mark.parametrize("kind", ["relu", "encoder", "unit"])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_small_budget_leaves_little_between_certificate_and_truth(kind, n_classes):
    model, (X, y) = fitted(kind, n_classes), make_rows(30, n_classes, seed=1)
    threat = ThreatModel(scale=[1] * 6, immutable=[CODE, *GROUP])
    certificate = certify(model, X, y, epsilon=0.002, threat=threat)
    survives, scores = brute_force(model, X, y, 0.002, threat)
    pairs = zip(own_columns(y).T, scores.T, strict=True)
    auc = np.mean([roc_auc_score(*pair) for pair in pairs])
    assert survives.mean() - 0.04 <= certificate.accuracy <= survives.mean()
    assert auc - 0.06 <= certificate.auc <= auc
