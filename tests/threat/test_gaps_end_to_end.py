"""Attacks, certificates, training and reports under a threat that fills and blanks."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from xgboost import XGBClassifier

from sklearn_acl import (
    QueryAttack,
    ThreatModel,
    adversarial_examples,
    certify,
    evasion_cost,
    robustness_report,
)

from ..helpers import fit_briefly, small_encoder, small_mlp
from .test_gaps import edits_by_row, gapped, random_fields


def imputed(head, marker):
    imputer = SimpleImputer(missing_values=marker, add_indicator=True)
    return make_pipeline(imputer, StandardScaler(), head)


MODELS = {
    "linear": lambda marker: imputed(LogisticRegression(), marker),
    "network": lambda marker: imputed(small_mlp(), marker),
    "forest": lambda marker: imputed(
        RandomForestClassifier(5, max_depth=4, random_state=0), marker
    ),
    "boosted": lambda marker: (
        HistGradientBoostingClassifier(max_iter=10)
        if np.isnan(marker)
        else XGBClassifier(n_estimators=10, max_depth=3, missing=marker)
    ),
}


@pytest.mark.parametrize(
    ("attack", "name", "seed"),
    [
        *product([None], ["linear", "boosted"], range(6)),
        *product([None], ["network", "forest"], range(3)),
        *product([QueryAttack(n_queries=300)], ["linear"], range(3)),
    ],
    ids=str,
)
def test_attacks_and_certificates_enclose_the_truth(attack, name, seed):
    marker, fields = [np.nan, -99][seed % 2], random_fields(seed)
    X = gapped(300, seed, marker)
    is_empty = np.isnan(X) | (marker == X)
    signal = np.where(is_empty, [1, -1, 3], X) * [1, 1, 2]
    y = (signal.sum(axis=1) - 3 * (abs(signal[:, 0]) < 1) > 1).astype(int)
    model = fit_briefly(MODELS[name](marker), X, y)
    X, y, threat = X[:40], y[:40], ThreatModel(**fields)
    edits = edits_by_row(X, fields, marker)
    sizes = [len(own) for own in edits]
    is_right = model.predict(np.vstack(edits)) == y.repeat(sizes)
    truth = np.minimum.reduceat(is_right, np.cumsum([0, *sizes[:-1]]))
    assert truth.mean() < model.score(X, y)
    moved = adversarial_examples(model, X, y, epsilon=1, threat=threat, attack=attack)
    for row, own in zip(moved, edits, strict=True):
        assert np.isclose(own, row, equal_nan=True).all(axis=1).any()
    np.testing.assert_array_equal(model.predict(moved) == y, truth)
    certified = certify(model, X, y, epsilon=1, threat=threat).accuracy
    assert certified <= truth.mean()
    assert certified == truth.mean() or name == "network" or fields["norm"] < np.inf


@pytest.mark.parametrize("attack", [None, QueryAttack(n_queries=200)], ids=str)
@pytest.mark.parametrize("name", ["network", "boosted"])
def test_a_fill_finds_a_value_inside_its_range(name, attack):
    X = np.append(np.linspace(0, 10, 200), [np.nan] * 40)[:, None]
    y = (abs(X[:, 0] - 6.5) < 1).astype(int)
    model = fit_briefly(MODELS[name](np.nan), X, y)
    assert model.predict([[np.nan], [0], [6.5], [10]]).tolist() == [0, 0, 1, 0]
    X, y = X[-3:], y[-3:]
    threat = {"epsilon": 1, "threat": ThreatModel(fill={0: (0, 10)})}
    assert model.predict(
        adversarial_examples(model, X, y, attack=attack, **threat)
    ).all()
    assert certify(model, X, y, **threat).accuracy == 0


def claims(n_rows, seed, shift=5):
    """Fraud shows plainly in a score and in a missing phone, and faintly in age."""
    rng = np.random.default_rng(seed)
    y = rng.integers(0, 2, n_rows)
    X = pd.DataFrame(
        rng.normal(np.c_[shift * y, y, shift * y / 2]),
        columns=["score", "phone", "age"],
    )
    X.loc[rng.random(n_rows) < 0.3 * (1 - y), "score"] = np.nan
    X.loc[rng.random(n_rows) < 0.8 * y, "phone"] = np.nan
    return X, y


FRAUD = {
    "blank": ["score"],
    "fill": {"phone": (-1, 1)},
    "others": "immutable",
    "classes": [1],
}


@pytest.mark.parametrize("marker", [np.nan, -999])
def test_an_encoder_trained_against_it_holds_up(marker):
    (X, y), (X_test, y_test) = (
        (X.fillna(marker), y) for X, y in (claims(600, 0), claims(300, 1))
    )
    imputer = SimpleImputer(missing_values=marker, add_indicator=True)
    found = {}
    for epsilon in (0, 1):
        encoder = small_encoder(
            epsilon=epsilon,
            threat=ThreatModel(**FRAUD),
            preprocessor=None if np.isnan(marker) else imputer,
        )
        model = make_pipeline(encoder, LogisticRegression()).fit(X, y)
        attacker = {"epsilon": 1, "threat": ThreatModel(**FRAUD)}
        moved = adversarial_examples(model, X_test, y_test, **attacker)
        found[epsilon] = model.score(moved, y_test)
        assert certify(model, X_test, y_test, **attacker).accuracy <= found[epsilon]
    assert found[0] < 0.65
    assert found[1] > 0.8


@pytest.mark.filterwarnings("ignore:.*predicting one class")
@pytest.mark.parametrize("name", ["linear", "boosted"])
def test_reports_and_costs_count_fills_and_blanks(name):
    X, y = claims(300, 0, shift=1.5)
    model = MODELS[name](np.nan).fit(X, y)
    costs = {"score": 1, "phone": 2}
    threat = ThreatModel(category_cost=costs, **FRAUD)
    X, y = X[:60], y[:60]
    blanked = X.assign(score=np.nan)
    fills = np.linspace(-1, 1, 41)
    versions = {
        0: [X],
        1: [X, blanked],
        2: [X, blanked, *(Z.fillna({"phone": v}) for Z in (X, blanked) for v in fills)],
    }
    evades = {
        cost: np.any([model.predict(Z) == 0 for Z in rows], axis=0) & (y == 1)
        for cost, rows in versions.items()
    }
    result = evasion_cost(model, X, y, max_epsilon=3, threat=threat)
    least = np.select(list(evades.values()), list(evades), np.inf)
    assert {1, 2} <= set(least)
    np.testing.assert_allclose(result.cost[y == 1], least[y == 1], atol=0.01)
    np.testing.assert_allclose(result.certified[least < 3], least[least < 3], atol=0.01)
    assert not model.predict(result.examples)[least < 3].any()
    assert (result.importances[:2] > 0).all()
    assert result.importances[2] == 0

    report = robustness_report(model, X, y, epsilons=[0.5, 1, 2], threat=threat)
    found = report.to_frame().query("metric == 'accuracy'")
    truth = [((model.predict(X) == y) & ~rows).mean() for rows in evades.values()]
    np.testing.assert_allclose(found["attacked"], truth)
    np.testing.assert_allclose(found["certified"], truth)
