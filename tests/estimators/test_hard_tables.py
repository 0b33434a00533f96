"""Redundant columns, extreme scales and rare classes are still learnt."""

from itertools import product

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import recall_score, roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sklearn_acl import (
    LabeledOnly,
    ThreatModel,
    adversarial_examples,
    make_adversarial_scorer,
    make_gap_scorer,
)

from ..helpers import blobs, small_encoder
from ..outcomes import (
    ATTACK,
    X,
    assert_same,
    dense,
    network,
    outcome,
    pipeline,
    plain,
    y,
)

REAL, _ = blobs(160)
AWKWARD = {
    "constant columns": np.hstack([REAL, np.full((160, 3), [0, 0.1, -1e12])]),
    "repeated columns": REAL[:, [0, 1, 2, 3, 0, 0, 1]],
    "repeated rows": REAL[np.arange(160) % 6],
    "one row a class": REAL[y],
    "one column": REAL[:, :1] - REAL[:, 1:2],
    "wider than long": np.tile(REAL, 50),
}
SUPERVISION = {
    "few labels": np.where(np.arange(160) < 20, y, -1),
    "no labels": None,
}


@pytest.mark.parametrize(
    ("name", "supervision"),
    [
        *product(AWKWARD, ["no labels"]),
        *product(["constant columns", "one row a class"], ["few labels"]),
    ],
)
def test_redundant_tables_are_learnt_without_labels(name, supervision):
    rows = AWKWARD[name]
    threat = ThreatModel(scale=rows.std(axis=0).round(9))
    encoder = small_encoder(unlabeled=-1, max_iter=4).fit(
        rows, SUPERVISION[supervision]
    )
    head = LogisticRegression().fit(encoder.transform(rows), y)
    scorer = make_adversarial_scorer(epsilon=0.1, threat=threat, attack=ATTACK)
    assert scorer(make_pipeline(encoder, head), rows, y) > 0.9


@pytest.mark.parametrize("name", AWKWARD)
def test_redundant_tables_are_learnt_and_scored(name):
    found = outcome(AWKWARD[name], y, network(), epsilon=0.1)
    assert found["certified"] > 0.8


@pytest.mark.parametrize(
    ("scale", "offset"),
    [
        (1, [1e9, -1e9, 1e11, 0]),
        ([1e100, 1e-100, 1e8, 1], [0, 0, 1.7e18, 0]),
        ([1e150, 1e-150, 1e39, 1e-46], 0),
    ],
    ids=str,
)
@pytest.mark.parametrize("first", [[], [StandardScaler()]], ids=["bare", "scaler"])
def test_offsets_and_scales_change_nothing(first, scale, offset):
    threat = ThreatModel(scale=np.ones(4) * scale)
    found = outcome(
        X * scale + offset,
        y,
        (pipeline if first else network)(*first),
        threat=threat,
        cells=lambda moved: (moved - offset) / scale,
    )
    assert_same(found, plain(pipeline if first else network), atol=0.01)


@pytest.mark.parametrize(("dtype", "offset"), [("f2", 100), ("f4", 1e6)])
def test_narrow_floats_with_an_offset_are_attacked_or_warn(dtype, offset):
    rows, model = (X + offset).astype(dtype), pipeline()
    found = outcome(rows, y, model, cells=lambda moved: dense(moved) - offset)
    assert_same(found, plain(), atol=1e-5)
    with pytest.warns(UserWarning, match="columns 0, 1, 2, 3 is below the precision"):
        adversarial_examples(model, rows, y, epsilon=0.05)


def test_a_table_of_constants_warns():
    with pytest.warns(UserWarning, match="collapsed"):
        small_encoder(max_iter=1, epsilon=0.1).fit(np.ones((20, 3)), y[:20])
    with pytest.raises(ValueError, match="No cell of X can move"):
        small_encoder().fit(np.ones((20, 3)), y[:20])


@pytest.mark.filterwarnings("ignore:With so few labelled rows")
@pytest.mark.parametrize(
    ("loss", "n_rare", "n_unlabeled"),
    [("block", 1, 0), ("block", 1, 130), ("nt_xent", 2, 0)],
)
def test_a_class_of_one_or_two_rows_is_learnt(loss, n_rare, n_unlabeled):
    rows, labels = REAL.copy(), np.where(np.arange(160) < 160 - n_unlabeled, y, -1)
    rows[:n_rare, 2] += 10
    labels[:n_rare] = 2
    head = LabeledOnly(LogisticRegression(class_weight="balanced"))
    model = network(
        head=head, loss=loss, unlabeled=-1, class_weight="balanced", max_iter=10
    )
    found = outcome(rows, labels, model, epsilon=0.1)
    assert model.predict(rows[:n_rare]).tolist() == [2] * n_rare
    assert model.score(rows[n_rare:], y[n_rare:]) > 0.85
    assert found["auc"] > 0.9


def test_an_imbalance_of_100_to_1_is_ranked_and_found():
    def sample(seed):
        labels = (np.arange(3030) < 30).astype(int)
        rows = np.random.default_rng(seed).normal(size=(3030, 6))
        return rows + 2.5 * np.outer(labels, np.arange(6) < 2), labels

    rows, labels = sample(1)
    for weight in (None, "balanced"):
        head = LogisticRegression(class_weight=weight)
        model = network(
            head=head, class_weight=weight, learning_rate=5e-3, hidden_layer_sizes=(64,)
        ).fit(*sample(0))
        assert roc_auc_score(labels, model.decision_function(rows)) > 0.97
        attacker = {"epsilon": 0.1, "attack": ATTACK}
        assert make_adversarial_scorer(**attacker)(model, rows, labels) > 0.95
        assert make_gap_scorer(**attacker)(model, rows, labels) > -0.05
    assert recall_score(labels, model.predict(rows), average=None).min() > 0.85
