"""The scorers of one fold share an attack, and never a stale one."""

import gc
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from sklearn_acl import (
    QueryAttack,
    ThreatModel,
    TrainingRecorder,
    adversarial_examples,
    make_adversarial_scorer,
    make_gap_scorer,
    robustness_report,
)
from sklearn_acl._models.base import Model

from ..helpers import blobs, fit_briefly, small_mlp

AUC = make_adversarial_scorer(epsilon=0.3)
ACCURACY = make_adversarial_scorer("accuracy", epsilon=0.3)


@pytest.fixture
def calls(monkeypatch):
    """The number of rows of each translation, and of each attack."""
    calls = {"translated": [], "attacked": []}
    start, attack = Model.__init__, Model.perturbations

    def translated(model, task):
        calls["translated"].append(task.table.n_rows)
        start(model, task)

    def attacked(model, *args):
        calls["attacked"].append(model.task.table.n_rows)
        return attack(model, *args)

    monkeypatch.setattr(Model, "__init__", translated)
    monkeypatch.setattr(Model, "perturbations", attacked)
    return calls


@pytest.mark.parametrize(("n_classes", "n_attacks"), [(2, 1), (3, 3)])
def test_a_fold_attacks_its_test_rows_once(calls, n_classes, n_attacks):
    X, y = blobs(300, n_classes=n_classes)
    scoring = {"auc": AUC, "gap": make_gap_scorer(epsilon=0.3)}
    if n_classes == 2:
        scoring["accuracy"] = ACCURACY
    result = cross_validate(
        make_pipeline(TrainingRecorder(), LogisticRegression()),
        X,
        y,
        cv=[(np.arange(180), np.arange(180, 300))],
        scoring=scoring,
        return_estimator=True,
    )
    assert calls["translated"] == [120, 180]
    assert calls["attacked"] == [120] * n_attacks + [180] * n_attacks
    for name, scorer in scoring.items():
        model = clone(result["estimator"][0]).fit(X[:180], y[:180])
        alone = scorer(model, X[180:], y[180:])
        assert result[f"test_{name}"][0] == alone


def test_a_search_for_labels_alone_lends_no_scores():
    X, y = blobs(140)  # fewer would share one search
    model, attacker = (
        fit_briefly(small_mlp(), X, y),
        {"epsilon": 1, "threat": ThreatModel(norm=2)},
    )
    names = "accuracy", "neg_log_loss", "roc_auc"
    scorers = [make_adversarial_scorer(name, **attacker) for name in names]
    alone = [scorer(deepcopy(model), X, y) for scorer in scorers]
    assert [scorer(model, X, y) for scorer in scorers] == alone
    assert [scorer(model, X, y) for scorer in scorers[::-1]] == alone[::-1]
    assert alone[0] == model.score(adversarial_examples(model, X, y, **attacker), y)


def test_a_report_translates_once(calls):
    X, y = blobs()
    robustness_report(LogisticRegression().fit(X, y), X, y, epsilons=[0, 0.1, 0.2])
    assert calls["translated"] == [120]


@pytest.mark.parametrize("change", ["refit", "weights", "X", "y", "epsilon", "threat"])
def test_any_change_is_attacked_afresh(change):
    (X, y), attacker = blobs(), {"epsilon": 0.3}
    model = LogisticRegression().fit(X, y)
    before = ACCURACY(deepcopy(model), X, y)
    AUC(model, X, y)
    if change == "refit":
        model.fit(X[::-1], y)
    elif change == "weights":
        model.coef_[0, 0] = 0
    elif change == "X":
        X[:, 0] = 0
    elif change == "y":
        y[:30] = 0
    else:
        attacker[change] = {"epsilon": 1, "threat": ThreatModel(norm=1)}[change]
    scorer = make_adversarial_scorer("accuracy", **attacker)
    assert scorer(model, X, y) == scorer(deepcopy(model), X, y) != before


def test_state_outside_the_estimator_is_noticed():
    (X, y), signs, attack = blobs(), [1], QueryAttack(n_queries=5)
    flip = FunctionTransformer(lambda X: signs[0] * X)
    model = make_pipeline(flip, LogisticRegression()).fit(X, y)
    assert make_adversarial_scorer(epsilon=0.1, attack=attack)(model, X, y) > 0.8
    signs[0] = -1
    accuracy = make_adversarial_scorer("accuracy", epsilon=0.1, attack=attack)
    assert accuracy(model, X, y) < 0.2


def test_a_model_that_cannot_be_pickled_is_scored_all_the_same():
    X, y = blobs()
    model = LogisticRegression().fit(X, y)
    expected, model.lock = AUC(model, X, y), threading.Lock()
    assert AUC(model, X, y) == expected


def test_threads_may_score_one_model_on_different_rows():
    model = LogisticRegression().fit(*blobs())
    jobs = [(s, blobs(seed=seed)) for seed in range(6) for s in (AUC, ACCURACY)]
    expected = [scorer(deepcopy(model), *rows) for scorer, rows in jobs]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda job: job[0](model, *job[1]), jobs)) == expected


def test_neither_the_rows_nor_the_model_are_kept_alive():
    X, y = blobs()
    model = LogisticRegression().fit(X, y)
    AUC(model, X, y)
    rows, estimator = weakref.ref(X), weakref.ref(model)
    del X
    gc.collect()
    assert rows() is None
    del model
    assert estimator() is None
