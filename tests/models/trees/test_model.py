"""Effort, refusals, and trees in the rest of the package."""

import sys
from itertools import count
from unittest.mock import Mock

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.datasets import make_classification
from sklearn.decomposition import PCA
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

from sklearn_acl import (
    GradientAttack,
    QueryAttack,
    RobustnessCurveDisplay,
    ThreatModel,
    TreeAttack,
    UnsupportedError,
    _progress,
    adversarial_examples,
    certify,
    evasion_cost,
    make_adversarial_scorer,
    robustness_report,
)
from sklearn_acl._evaluation.setup import make_model
from sklearn_acl._models.trees import search
from tests.tree_libraries import make_trees

from .brute_force import COLOURS, NUMBERS, list_edits, make_table

X, y = make_classification(120, 6, n_informative=4, random_state=0)
NO_EFFORT = TreeAttack(n_steps=0, max_nodes=0)


@pytest.fixture(scope="module")
def boosted():
    return make_trees("histogram").fit(X, y)


def test_open_rows_are_neither_broken_nor_certified(boosted, monkeypatch):
    monkeypatch.setattr(search, "_MAX_LISTED", 1)
    threat = ThreatModel(norm=2)
    exact = make_model(boosted, X, y, 0.6, threat).prove()
    model = make_model(boosted, X, y, 0.6, threat)
    with pytest.warns(UserWarning, match="rows open") as caught:
        found = model.attack(NO_EFFORT)
    is_unbroken, proof = found.correct, model.prove(found)
    n_open = (is_unbroken & ~proof.certified).sum()
    assert f"left {n_open} of 120 rows" in str(caught[0].message)
    assert (proof.certified <= exact.certified).all()
    assert (exact.certified <= is_unbroken).all()
    signs = 2 * y[:, None] - 1
    assert (signs * proof.bounds <= signs * exact.bounds + 1e-9).all()


@pytest.mark.filterwarnings("ignore:TreeAttack left")
@pytest.mark.parametrize("library", ["forest", "xgboost"])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_bounds_on_scores_hold_at_little_effort(library, n_classes, monkeypatch):
    monkeypatch.setattr(search, "_MAX_LISTED", 1)
    table, labels = make_table(n_classes)
    table = table[NUMBERS]
    trees = make_trees(library).fit(table, labels)
    model = make_model(trees, table, labels, 2, ThreatModel(norm=1, integer=NUMBERS))
    attack = TreeAttack(n_steps=5, max_nodes=0)
    result = model.attack(attack)
    found, bounds = result.scores, model.prove(result).bounds
    edits = list_edits(table, 2, 1)
    signs = np.where(labels[:, None] == np.arange(n_classes)[-found.shape[1] :], 1, -1)
    scores = pd.DataFrame(signs[edits.index] * model.scores.for_auc(edits))
    worst = scores.groupby(edits.index).min().to_numpy()
    assert (signs * bounds <= worst + 1e-12).all()
    assert (signs * bounds < worst - 1e-3).any()
    assert (signs * bounds > worst - 0.1).mean() > 0.5
    assert np.isclose(signs * found, worst).mean() > 0.9


def test_the_certificate_repeats_none_of_the_attack(boosted, monkeypatch):
    model = make_model(boosted, X, y, 0.2, None)
    found = model.attack(None)
    monkeypatch.delattr(search.Search, "run")
    np.testing.assert_array_equal(model.prove(found).certified, found.correct)


def test_nothing_moves_at_a_budget_of_zero(boosted):
    np.testing.assert_array_equal(adversarial_examples(boosted, X, y, epsilon=0), X)
    assert certify(boosted, X, y, epsilon=0).accuracy == boosted.score(X, y)


def test_trees_without_a_split():
    stump = make_trees("histogram").fit(np.zeros_like(X), y)
    assert certify(stump, X, y, epsilon=5).accuracy == stump.score(X, y)


class Contrary(RandomForestClassifier):
    def predict_proba(self, X):
        return super().predict_proba(X[:, ::-1])


@pytest.mark.parametrize(
    ("steps", "reason"),
    [
        ([PCA(3), make_trees("histogram")], r"\(PCA\) mix columns 0, 1"),
        ([FunctionTransformer(np.sin), make_trees("tree")], "FunctionTransformer"),
        ([Contrary(3, random_state=0)], "Contrary overrides predict_proba"),
        ([make_trees("boosting", init=LogisticRegression())], "init"),
    ],
)
def test_what_cannot_be_proven_is_still_attacked(steps, reason):
    model = make_pipeline(*steps).fit(X, y)
    with pytest.raises(UnsupportedError, match=f"Cannot certify.*{reason}"):
        certify(model, X, y, epsilon=0.3)
    with pytest.warns(UserWarning, match=f"rows open.*{reason}"):
        moved = adversarial_examples(
            model, X, y, epsilon=0.3, attack=TreeAttack(n_queries=100)
        )
    assert np.abs(moved - X).max() <= 0.3 + 1e-12
    assert model.score(moved, y) < model.score(X, y) - 0.1


@pytest.mark.filterwarnings("ignore:TreeAttack left")
def test_a_stump_after_pca_is_attacked_as_the_linear_rule_that_it_is():
    model = make_pipeline(PCA(3), make_trees("tree", max_depth=1)).fit(X, y)
    feature, threshold = model[1].tree_.feature[0], model[1].tree_.threshold[0]
    distance = np.abs(model[0].transform(X)[:, feature] - threshold)
    moved = adversarial_examples(
        model,
        X,
        y,
        epsilon=0.5,
        threat=ThreatModel(norm=2),
        attack=TreeAttack(n_queries=1),
    )
    expected = (model.predict(X) == y) & (distance > 0.5)
    assert ((model.predict(moved) == y) != expected).sum() <= 1


def test_a_derived_column():
    table, labels = make_table(missing=False)
    table = table[NUMBERS].assign(lead=table.a - table.b)
    threat = ThreatModel(integer=NUMBERS, derived={"lead": "a - b"})
    attacker = {"epsilon": 1, "threat": threat}
    edits = list_edits(table, 1, np.inf).assign(lead=lambda rows: rows.a - rows.b)

    def safe_rows(model):
        is_right = pd.Series(model.predict(edits) == labels[edits.index])
        return is_right.groupby(edits.index).all()

    reads_it = make_trees("lightgbm").fit(table, labels)
    with pytest.raises(UnsupportedError, match="derived column 'lead'"):
        certify(reads_it, table, labels, **attacker)
    with pytest.warns(UserWarning, match="rows open"):
        moved = adversarial_examples(
            reads_it, table, labels, attack=TreeAttack(n_queries=150), **attacker
        )
    np.testing.assert_array_equal(
        reads_it.predict(moved) == labels, safe_rows(reads_it)
    )

    front = make_column_transformer(("passthrough", NUMBERS))
    ignores_it = make_pipeline(front, make_trees("lightgbm")).fit(table, labels)
    certified = certify(ignores_it, table, labels, **attacker).certified
    np.testing.assert_array_equal(certified, safe_rows(ignores_it))


def test_any_step_may_read_columns_that_cannot_change():
    front = make_column_transformer(
        (FunctionTransformer(np.sin), [0, 1]), (PCA(1), [2, 3]), remainder="passthrough"
    )
    model = make_pipeline(front, make_trees("tree")).fit(X, y)
    attacker = {"epsilon": 0.5, "threat": ThreatModel(immutable=[0, 1, 2, 3])}
    attacked = model.score(adversarial_examples(model, X, y, **attacker), y)
    assert certify(model, X, y, **attacker).accuracy == attacked < model.score(X, y)


def test_codes_that_slide_are_not_certified():
    table, labels = make_table(missing=False)
    table = table[NUMBERS] + 4
    model = make_trees("histogram", categorical_features=["a"]).fit(table, labels)
    with pytest.raises(UnsupportedError, match="column 'a' as categories"):
        certify(model, table, labels, epsilon=1)


def test_flags_do_not_cross_lightgbms_split_at_zero():
    flags = pd.DataFrame({"flag": y == 1, "number": X[:, 0]})
    trees = make_trees("lightgbm").fit(flags, y)
    assert certify(trees, flags, y, epsilon=0.5).accuracy == 1


def test_catboost_with_statistics_of_categories_is_queried():
    table, labels = make_table(missing=False)
    trees = make_trees("catboost", cat_features=["colour"]).fit(table, labels)
    threat = ThreatModel(categories={"colour": COLOURS}, immutable=NUMBERS)
    with pytest.raises(UnsupportedError, match="statistics of categories"):
        certify(trees, table, labels, epsilon=1, threat=threat)
    with pytest.warns(UserWarning, match="rows open"):
        moved = adversarial_examples(trees, table, labels, epsilon=1, threat=threat)
    each = [trees.predict(table.assign(colour=c)) == labels for c in COLOURS]
    np.testing.assert_array_equal(trees.predict(moved) == labels, np.all(each, axis=0))


def test_catboost_keeps_its_own_threshold():
    trees = make_trees("catboost").fit(X, y)
    trees.set_probability_threshold(0.7)
    moved = adversarial_examples(trees, X, y, epsilon=0.2)
    certified = certify(trees, X, y, epsilon=0.2).certified
    np.testing.assert_array_equal(certified, trees.predict(moved) == y)


def test_lightgbm_with_a_custom_objective_predicts_margins():
    def loss(labels, margins):
        return expit(margins) - labels, expit(margins) * expit(-margins)

    model = make_pipeline(StandardScaler(), make_trees("lightgbm", objective=loss)).fit(
        X, y
    )
    margins = model.predict(
        adversarial_examples(model, X, y, epsilon=0.2), raw_score=True
    )
    certified = certify(model, X, y, epsilon=0.2).certified
    np.testing.assert_array_equal(certified, (margins > 0) == y)


@pytest.mark.parametrize("share", [0.05, 0.15, 0.5])
def test_bounds_hold_whenever_time_runs_out(boosted, share, monkeypatch):
    model = make_model(boosted, X, y, 0.6, ThreatModel(norm=2))
    clock = count()
    monkeypatch.setattr(_progress, "time", Mock(monotonic=lambda: next(clock)))
    exact = model.attack(None)
    with _progress.deadline(share * next(clock)):
        found = model.attack(None)
    signs = 2 * y[:, None] - 1
    assert (signs * found.bounds <= signs * exact.scores).all()
    assert (signs * found.bounds < signs * exact.bounds).any()
    assert (found.certified <= exact.certified).all()
    assert found.timed_out.all()


def test_without_the_extra(boosted, monkeypatch):
    monkeypatch.setitem(sys.modules, "treelite", None)
    for call in (adversarial_examples, certify):
        with pytest.raises(UnsupportedError, match=r"install \"sklearn-acl\[trees\]"):
            call(boosted, X, y, epsilon=0.3)
    attack = QueryAttack(n_queries=20)
    moved = adversarial_examples(boosted, X, y, epsilon=0.3, attack=attack)
    assert boosted.score(moved, y) < boosted.score(X, y)


def test_each_attack_refuses_the_other_kind_of_model(boosted):
    linear = LogisticRegression().fit(X, y)
    for model, attack in ((boosted, GradientAttack()), (linear, TreeAttack())):
        with pytest.raises(UnsupportedError, match="attack=None"):
            adversarial_examples(model, X, y, epsilon=0.3, attack=attack)


@pytest.mark.parametrize("settings", [{"n_steps": -1}, {"max_nodes": 0.5}])
def test_bad_settings(settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        TreeAttack(**settings)


def test_calibrated_trees(boosted):
    model = CalibratedClassifierCV(boosted, ensemble=False, cv=2).fit(X, y)
    attacked = model.score(adversarial_examples(model, X, y, epsilon=0.2), y)
    assert certify(model, X, y, epsilon=0.2).accuracy == attacked < model.score(X, y)


def test_the_cost_of_evading_a_stump_is_the_distance_to_its_threshold():
    stump = make_trees("tree", max_depth=1).fit(X, y)
    distance = np.abs(X[:, stump.tree_.feature[0]] - stump.tree_.threshold[0])
    distance *= stump.predict(X) == y
    result = evasion_cost(stump, X, y, max_epsilon=1, threat=ThreatModel(norm=1))
    expected = np.where(distance > 1, np.inf, distance)
    np.testing.assert_allclose(result.cost, expected, rtol=0.01)
    assert (result.certified <= distance + 1e-6).all()
    assert (result.certified >= 0.9 * distance.clip(max=1)).all()


def test_trees_beside_a_linear_model(boosted):
    heads = {"trees": boosted, "linear": LogisticRegression().fit(X, y)}
    scorer = make_adversarial_scorer("roc_auc", epsilon=0.2)
    pipeline, grid = Pipeline([("head", boosted)]), {"head": list(heads.values())}
    results = GridSearchCV(pipeline, grid, scoring=scorer, cv=2).fit(X, y).cv_results_
    assert (results["mean_test_score"] > 0.5).all()

    report = robustness_report(heads, X, y, epsilons=[0.1, 0.2])
    figures = report.to_frame().query("model == 'trees'")
    np.testing.assert_allclose(figures["attacked"], figures["certified"])
    exact = certify(boosted, X, y, epsilon=0.1)
    assert figures["attacked"].iloc[0] == exact.accuracy
    display = RobustnessCurveDisplay.from_estimator(boosted, X, y, epsilons=[0.1, 0.2])
    plt.close(display.figure_)
