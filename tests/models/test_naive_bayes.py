"""Naive Bayes, against every legal edit of a few columns."""

from itertools import product
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.optimize import milp
from sklearn.compose import make_column_transformer as branches
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.impute import SimpleImputer
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.naive_bayes import BernoulliNB, ComplementNB, MultinomialNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from sklearn_acl import ThreatModel, UnsupportedError, adversarial_examples, certify
from sklearn_acl._evaluation import make_model

WORDS = range(5)


def counts(n_classes=2, n_rows=60):
    rng, y = np.random.default_rng(0), np.arange(n_rows) % n_classes
    return rng.poisson(np.where(np.arange(5) % n_classes == y[:, None], 3.5, 0.4)), y


def check(model, X, y, epsilon, threat, edited):
    """`edited` holds one legal version of all the rows after another."""
    truth = (model.predict(edited).reshape(-1, len(y)) == y).all(axis=0)
    assert 0 < truth.mean() < model.score(X, y)
    moved = adversarial_examples(model, X, y, epsilon=epsilon, threat=threat)
    assert ((model.predict(moved) == y) == truth).all()
    proven = make_model(model, X, y, epsilon, threat).prove()
    assert (proven.certified == truth).all()
    n_scores = proven.bounds.shape[1]
    proba = model.predict_proba(edited)[:, -n_scores:].reshape(-1, len(y), n_scores)
    is_own = y[:, None] == model.classes_[-n_scores:]
    room = np.where(is_own, proba.min(0) - proven.bounds, proven.bounds - proba.max(0))
    assert room.min() > -1e-9
    assert n_scores > 1 or room.max() < 1e-9


@pytest.mark.parametrize(
    ("model", "n_classes", "norm", "epsilon", "only_adds"),
    [
        (MultinomialNB(), 2, 1, 3, True),
        (MultinomialNB(), 3, np.inf, 1, False),
        (ComplementNB(), 2, 1, 3, False),
        (ComplementNB(norm=True), 3, 1, 3, True),
        (BernoulliNB(binarize=None), 2, 1, 2, True),
        (BernoulliNB(), 2, 1, 2, True),
        (BernoulliNB(), 2, 1, 3, False),
        (BernoulliNB(binarize=1), 3, 1, 2, False),
        (BernoulliNB(binarize=1), 2, 2, 2.3, False),
        (BernoulliNB(binarize=1.5), 3, np.inf, 1, False),
        (make_pipeline(TfidfTransformer(), BernoulliNB()), 2, 1, 1, True),
        (FixedThresholdClassifier(BernoulliNB(), threshold=0.9), 2, 1, 1, True),
    ],
    ids=str,
)
def test_word_counts(model, n_classes, norm, epsilon, only_adds):
    X, y = counts(n_classes)
    X = X.clip(max=1) if getattr(model, "binarize", 0) is None else X
    rises = WORDS if only_adds else ()
    threat = ThreatModel(
        norm=norm, integer=WORDS, increase_only=rises, bounds=(0, None)
    )
    moves = np.array(list(product(range(0 if only_adds else -3, 4), repeat=5)))
    moves = moves[np.linalg.norm(moves, norm, axis=1) <= epsilon]
    edited = (X + moves[:, None]).clip(min=0).reshape(-1, 5)
    X = sparse.csr_matrix(X) if only_adds else X
    check(model.fit(X, y), X, y, epsilon, threat, edited)


@pytest.mark.parametrize("norm", [1, 2])
def test_real_values_cross_their_thresholds_as_the_budget_allows(norm):
    X, y = counts()
    X = X + np.random.default_rng(1).random(X.shape)
    model = make_pipeline(StandardScaler(), BernoulliNB()).fit(X, y)
    across = (model[0].mean_ - X) * (1 + 1e-9)
    moves = np.array(list(product([0, 1], repeat=5)))[:, None] * across
    moves *= np.linalg.norm(moves, norm, axis=2, keepdims=True) <= 2.5
    check(model, X, y, 2.5, ThreatModel(norm=norm), (X + moves).reshape(-1, 5))


def test_switches_and_blanks_share_the_budget_with_words():
    cells, y = counts()
    X = pd.DataFrame(cells[:, :3] * 1.0, columns=[*"abc"])
    X["sender"] = np.where(cells[:, 3] > 2, "new", np.where(cells[:, 4], "old", "x"))
    imputer = SimpleImputer(strategy="constant", fill_value=0)
    front = branches((OneHotEncoder(), ["sender"]), remainder=imputer)
    model = make_pipeline(front, BernoulliNB()).fit(X, y)
    threat = ThreatModel(
        norm=1,
        integer=[*"abc"],
        increase_only=[*"abc"],
        categories={"sender": ["new", "x"]},
        blank=["b"],
        category_cost={"sender": 1, "b": 0.5},
    )
    versions = [
        X.assign(a=X.a + a, b=X.b + b, c=X.c + c, sender=sender or X.sender)
        for a, b, c, sender in product([0, 1], [0, 1, np.nan], [0, 1], ["", "new", "x"])
        if a + np.nan_to_num(b, nan=0.5) + c + bool(sender) <= 1.5
    ]
    check(model, X, y, 1.5, threat, pd.concat(versions))


@pytest.mark.filterwarnings("ignore:divide by zero")
def test_a_probability_of_zero_is_refused_by_name():
    X, y = np.array([[1, 0], [1, 1]]), [0, 1]
    with pytest.raises(UnsupportedError, match=r"MultinomialNB.* alpha"):
        certify(MultinomialNB(alpha=0).fit(X, y), X[1:], y[1:], epsilon=0.1)


def test_the_solver_is_not_called_once_time_has_run_out(monkeypatch):
    X, y = counts()
    X = X + np.random.default_rng(1).random(X.shape)
    model = make_pipeline(StandardScaler(), BernoulliNB()).fit(X, y)
    attacker = {"epsilon": 2.5, "threat": ThreatModel(norm=1)}
    whole, limits = certify(model, X, y, **attacker), []

    def take_a_second(*problem, options, **more):
        limits.append(options["time_limit"])
        return milp(*problem, options=options, **more)

    clock = SimpleNamespace(monotonic=lambda: len(limits))
    monkeypatch.setattr("sklearn_acl._progress.time", clock)
    monkeypatch.setattr("sklearn_acl._models.bernoulli.knapsack.milp", take_a_second)
    with pytest.warns(UserWarning, match="time ran out"):
        part = certify(model, X, y, time_limit=3, **attacker)
    assert limits == [3, 2, 1]
    assert whole.certified[part.certified].all()
    assert part.auc <= whole.auc
