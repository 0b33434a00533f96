"""What every kind of model promises, against a list of every legal edit.

To add a kind of model, add a line to `KINDS`.
"""

import copy
from functools import cache
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pytest
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.naive_bayes import BernoulliNB, GaussianNB, MultinomialNB
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import (
    FunctionTransformer,
    MinMaxScaler,
    OneHotEncoder,
    StandardScaler,
)
from sklearn.svm import SVC
from skorch import NeuralNetClassifier
from torch import manual_seed, nn

from sklearn_acl import (
    GradientAttack,
    QueryAttack,
    ThreatModel,
    UnsupportedError,
    adversarial_examples,
    certify,
    evasion_cost,
    robustness_report,
)
from sklearn_acl._evaluation import make_model

from ..brute_force import is_legal, legal_edits, own_signs, worst_case
from ..helpers import fit_briefly, small_encoder, small_mlp
from ..tree_libraries import LIBRARIES, MORE_LIBRARIES, make_trees

GROUP, COLOURS = ["x", "y", "z"], ["red", "green", "blue"]
N_ROWS = 12


class Kind(NamedTuple):
    """The steps after the columns are numbers, and what the model is owed.

    That is an "exact" attack and certificate, a "bound", or an "attack" alone.
    """

    steps: Any
    owed: str
    n_classes: tuple[int, ...] = (2, 3)
    attack: Any = None


def unit_encoder():
    return small_encoder(loss="nt_xent", n_components=6, hidden_layer_sizes=(12, 8))


def skorch_head():
    manual_seed(0)
    module = nn.Sequential(nn.Linear(9, 8), nn.Tanh(), nn.Linear(8, 2), nn.Softmax(1))
    return NeuralNetClassifier(module.double(), lr=0.5, train_split=None, verbose=0)


KINDS = {
    "logistic": Kind([LogisticRegression()], "exact"),
    "ridge": Kind([RidgeClassifier()], "exact"),
    "naive Bayes": Kind([MinMaxScaler((3, 9)), MultinomialNB()], "exact"),
    "Bernoulli": Kind([BernoulliNB()], "bound"),
    "log1p": Kind([LogisticRegression()], "bound"),
    "relu": Kind([small_mlp()], "bound"),
    "tanh": Kind([small_mlp(activation="tanh")], "bound"),
    "sigmoid": Kind([small_mlp(activation="logistic")], "bound"),
    "encoder": Kind([small_encoder(), LogisticRegression()], "bound"),
    "unit": Kind([unit_encoder(), StandardScaler(), LogisticRegression()], "bound"),
    "unit, ridge": Kind([unit_encoder(), RidgeClassifier()], "bound"),
    "unit, mlp": Kind([unit_encoder(), small_mlp()], "bound"),
    "unit beside inputs": Kind(
        [make_union(unit_encoder(), StandardScaler()), LogisticRegression()], "bound"
    ),
    "calibrated": Kind([CalibratedClassifierCV(RidgeClassifier(), cv=2)], "bound"),
    "calibrated trees": Kind(
        [CalibratedClassifierCV(make_trees("forest"), cv=2)], "bound", (2,)
    ),
    "encoder, trees": Kind([small_encoder(), make_trees("forest")], "bound", (2,)),
    "encoder, kernel": Kind([small_encoder(), SVC()], "attack"),
    "skorch": Kind([skorch_head()], "attack", (2,)),
    "black box": Kind([GaussianNB()], "attack", attack=QueryAttack(n_queries=25)),
    **{name: Kind([make_trees(name)], "exact") for name in LIBRARIES + MORE_LIBRARIES},
    "easy ensemble": Kind([make_trees("easy ensemble")], "bound", (2,)),
}

# The entry points tell apart only closed forms, relaxations and searches that prove.
MODELS = ["logistic", "encoder", "Bernoulli", "encoder, trees", "lightgbm"]
NORMS = [np.inf, 2, 1]
# Searches by queries are slow, and the libraries of trees share one: a norm for each.
ONCE = [
    *LIBRARIES,
    *MORE_LIBRARIES,
    "easy ensemble",
    "calibrated",
    "calibrated trees",
    "encoder, kernel",
    "black box",
]
CASES = [
    (name, norm)
    for (i, name), (j, norm) in product(enumerate(KINDS), enumerate(NORMS))
    if name not in ONCE or i % 3 == j
]


def make_rows(n_rows, n_classes, seed):
    """A number with gaps, a count, a string and a one-hot group."""
    rng = np.random.default_rng(seed)
    y = np.arange(n_rows) % n_classes
    X = pd.DataFrame(np.eye(3)[rng.integers(3, size=n_rows)], columns=GROUP)
    is_gap = rng.random(n_rows) < 0.1 + 0.2 * (y == 1)
    return X.assign(
        number=np.where(is_gap, np.nan, rng.integers(-2, 2, n_rows) + 2 * y),
        count=rng.integers(5, 9, n_rows) + 3.0 * (y == 1),
        colour=np.take(COLOURS, (y + (rng.random(n_rows) < 0.5)) % 3),
    ), y


@cache
def fitted(name, n_classes):
    columns = make_column_transformer(
        (SimpleImputer(add_indicator=True), ["number"]),
        (FunctionTransformer(np.log1p if name == "log1p" else None), ["count"]),
        (OneHotEncoder(), ["colour"]),
        remainder="passthrough",
    )
    model = make_pipeline(columns, StandardScaler(), *copy.deepcopy(KINDS[name].steps))
    return fit_briefly(model, *make_rows(90, n_classes, seed=0))


def random_threat(rng, norm):
    def some(**fields):
        return {name: value for name, value in fields.items() if rng.random() < 0.5}

    levels = COLOURS if rng.random() < 0.5 else ["green"]
    switches = some(
        categories={"colour": levels},
        one_hot=[GROUP],
        fill={"number": (0, 2)},
        blank=["number"],
    )
    columns = {"categories": "colour", "one_hot": "x", "fill": "number"}
    costs = {columns[name]: 0.5 for name in columns if name in switches}
    direction = rng.choice(["increase_only", "decrease_only"]).item()
    return {
        "norm": norm,
        "scale": {"number": rng.choice([1, 0, 2]), "count": 2},
        "immutable": [] if "one_hot" in switches else GROUP,
        **switches,
        **some(
            integer=["number", "count"],
            bounds=({"number": -1, "count": 5}, {"number": 3, "count": 10}),
            category_cost=costs,
            max_category_changes=1,
            classes=[1],
            **{direction: [rng.choice(["number", "count"]).item()]},
        ),
    }


def brute_force(model, X, y, epsilon, fields):
    edits = legal_edits(X, epsilon, fields, n_points=2)
    is_attacked = np.isin(y, fields.get("classes", y))
    return worst_case(model, pd.concat([edits[is_attacked[edits.index]], X]), y)


@pytest.mark.parametrize(("name", "norm"), CASES)
def test_the_worst_case_lies_between_proof_and_attack(name, norm, monkeypatch):
    monkeypatch.setattr("sklearn_acl._models.calibrated.model._N_CROSSOVERS", 4)
    rng = np.random.default_rng([*name.encode(), NORMS.index(norm)])
    kind, fields = KINDS[name], random_threat(rng, norm)
    n_classes = int(rng.choice(kind.n_classes))
    X, y = make_rows(N_ROWS, n_classes, rng)
    model, is_whole = fitted(name, n_classes), "integer" in fields
    if n_classes == 2 and hasattr(model, "predict_proba") and rng.random() < 0.5:
        threshold, label = rng.uniform(0.1, 0.9), int(rng.integers(2))
        model = FixedThresholdClassifier(model, threshold=threshold, pos_label=label)
    epsilon = rng.choice([1, 1.2] if is_whole else [0.6, 0.02, 1.2])
    read = make_model(model, X, y, epsilon, ThreatModel(**fields))
    survives, worst = brute_force(read.estimator, X, y, epsilon, fields)
    signs = own_signs(read.estimator, y)

    # These promises hold at any effort, and a short attack still runs every stage.
    attack = kind.attack or read.default_attack()
    if isinstance(attack, GradientAttack):
        attack = GradientAttack(n_steps=2, n_restarts=1, n_targets=1)
    moved = read.adversarial_rows(attack)
    assert is_legal(X, moved, epsilon, fields).all()
    stays = ~np.isin(y, fields.get("classes", y))
    pd.testing.assert_frame_equal(moved[stays], X[stays])
    found = read.attack(attack)
    np.testing.assert_array_equal(found.correct, read.estimator.predict(moved) == y)
    if is_whole:  # so the list of edits is complete
        assert found.correct[survives].all()
        assert (signs * (found.scores - worst) >= -1e-6).all()
    if kind.owed == "attack":
        with pytest.raises(
            UnsupportedError, match=type(KINDS[name].steps[-1]).__name__
        ):
            read.prove()
        return

    proven = read.prove()
    assert (survives & found.correct)[proven.certified].all()
    for scores in (worst, found.scores):
        assert (signs * (scores - proven.bounds) >= -1e-9).all()
    if kind.owed == "exact" and (fields["norm"] == np.inf or not is_whole):
        np.testing.assert_array_equal(proven.certified, found.correct)


@pytest.mark.filterwarnings("ignore:.*(one class|QueryAttack broke)")
@pytest.mark.parametrize("name", MODELS)
def test_every_entry_point_tells_one_story_as_the_budget_grows(name):
    kind, model, (X, y) = KINDS[name], fitted(name, 2), make_rows(N_ROWS, 2, seed=1)
    fields = {
        "integer": ["number", "count"],
        "immutable": GROUP,
        "categories": {"colour": ["green"]},
        "fill": {"number": (0, 1)},
        "blank": ["number"],
        "category_cost": {"number": 1.5},
    }
    attacker = {"threat": ThreatModel(**fields), "attack": kind.attack}
    unmoved = adversarial_examples(model, X, y, epsilon=0, **attacker)
    pd.testing.assert_frame_equal(unmoved, X)

    budgets = [0, 1, 2]
    survives = np.array([brute_force(model, X, y, e, fields)[0] for e in budgets])
    assert survives[-1].sum() < survives[0].sum()
    frame = robustness_report(model, X, y, epsilons=budgets, **attacker).to_frame()
    for metric in ("roc_auc", "accuracy"):
        table = frame[frame.metric == metric]
        assert table.attacked.is_monotonic_decreasing
        assert table.attacked.iloc[0] == table.clean.iloc[0]
        assert not (table.certified > table.attacked).any()
    np.testing.assert_allclose(table.attacked, survives.mean(axis=1))

    result = evasion_cost(model, X, y, max_epsilon=2, **attacker)
    evades = np.isfinite(result.cost)
    assert is_legal(X, result.examples, 2, fields).all()
    np.testing.assert_array_equal(model.predict(result.examples) != y, evades)
    for epsilon, is_safe in zip(budgets[1:], survives[1:], strict=True):
        assert not (is_safe & (result.cost <= epsilon)).any()
        assert is_safe[result.certified >= epsilon].all()


@pytest.mark.parametrize("name", ["relu", "encoder", "unit"])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_small_budget_leaves_little_between_certificate_and_truth(name, n_classes):
    model, (X, y) = fitted(name, n_classes), make_rows(30, n_classes, seed=1)
    fields = {"immutable": GROUP}
    certificate = certify(model, X, y, epsilon=0.002, threat=ThreatModel(**fields))
    survives, scores = brute_force(model, X, y, 0.002, fields)
    auc = roc_auc_score((own_signs(model, y) > 0).squeeze(), scores.squeeze())
    assert survives.mean() - 0.04 <= certificate.accuracy <= survives.mean()
    assert auc - 0.06 <= certificate.auc <= auc + 1e-12
