"""What the parts of the default recipe are there for."""

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_digits
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from sklearn_acl import (
    AdversarialContrastiveEncoder,
    ThreatModel,
    make_adversarial_scorer,
)
from sklearn_acl._training import batches, rows
from sklearn_acl._training.synthetic import count_synthetic

from ..helpers import blobs, encoder

DIGITS, LABELS = load_digits(return_X_y=True)
PIXELS = {"epsilon": 2.4, "threat": ThreatModel(bounds=(0, 16))}


def spy(monkeypatch, owner, name):
    """Record what a function returns."""
    results, function = [], getattr(owner, name)
    monkeypatch.setattr(
        owner, name, lambda *args: results.append(function(*args)) or results[-1]
    )
    return results


def test_synthetic_rows_are_new_and_keep_groups_and_constraints(monkeypatch):
    made = spy(monkeypatch, rows.SyntheticRows, "of")
    X, y = blobs(100)
    X = pd.DataFrame(np.c_[X, X[:, 0] + 0.01], columns=list("abcde"))
    X[["p", "q", "r"]] = np.eye(3)[np.arange(100) // 2 % 3]
    threat = ThreatModel(one_hot=[["p", "q", "r"]], constraints=["a <= e"])
    encoder(threat=threat).fit(X, y)
    new = pd.DataFrame(made[0].coordinates[:, :8], columns=X.columns)
    assert len(new.merge(X)) < len(new) / 2
    assert all(new[column].isin(X[column]).all() for column in X)
    assert (new.p + new.q + new.r == 1).all()
    assert (new.a <= new.e).all()


@pytest.mark.parametrize(
    ("counts", "n_unlabeled", "width", "expected"),
    [
        ((50, 50), 0, 10, 1000),
        ((1000, 1000), 0, 10, 1000),
        ((2000, 2000), 0, 10, 0),
        ((500, 9), 0, 10, 0),
        ((50, 50), 200, 10, 0),
        ((500, 500), 0, 50_000, 0),
    ],
)
def test_only_small_labelled_tables_get_synthetic_rows(
    counts, n_unlabeled, width, expected
):
    codes = np.repeat([0, 1, -1], [*counts, n_unlabeled])
    assert count_synthetic(codes, width) == expected


def test_some_anchors_face_no_attack_and_some_twice_the_budget(monkeypatch):
    made = spy(monkeypatch, batches.Batch, "_make")
    encoder(epsilon=0.1, max_iter=10).fit(*blobs(200))
    reach = np.hstack([batch.region.high[:, 0] for batch in made])
    values, counts = np.unique(reach.round(4), return_counts=True)
    np.testing.assert_allclose(values, [0, 1, 2])
    np.testing.assert_allclose(counts / len(reach), [0.1, 0.8, 0.1], atol=0.03)


def test_twice_the_budget_stays_inside_a_logarithms_bounds():
    X, y = blobs(100)
    X = np.abs(X) + 0.15  # at ε it stays positive, but not at 2ε
    fitted = encoder(epsilon=0.1, preprocessor=FunctionTransformer(np.log)).fit(X, y)
    assert np.isfinite(fitted.loss_curve_).all()


def test_without_labels_column_maps_make_a_plain_head_more_robust():
    def attacked(**params):
        front = AdversarialContrastiveEncoder(max_iter=30, random_state=0, **PIXELS)
        frozen = FrozenEstimator(front.set_params(**params).fit(DIGITS[:700]))
        model = make_pipeline(frozen, LogisticRegression())
        score = make_adversarial_scorer("accuracy", **PIXELS)
        return score(
            model.fit(DIGITS[:700], LABELS[:700]), DIGITS[-300:], LABELS[-300:]
        )

    assert attacked() > attacked(column_maps=False) + 0.03


def test_probabilities_of_ten_classes_are_about_as_confident_as_they_are_right():
    order = np.random.default_rng(0).permutation(len(LABELS))
    train, test = order[:1200], order[1200:]
    front = AdversarialContrastiveEncoder(random_state=0, **PIXELS)
    model = make_pipeline(front, LogisticRegression()).fit(DIGITS[train], LABELS[train])
    confidence = model.predict_proba(DIGITS[test]).max(axis=1).mean()
    assert abs(confidence - model.score(DIGITS[test], LABELS[test])) < 0.05


def test_many_columns_that_switch_at_once_do_not_silence_the_rest():
    X, y = blobs(600)
    levels = np.random.default_rng(0).choice(list("abcdef"), (600, 40))
    X = pd.concat(
        [pd.DataFrame(X).add_prefix("x"), pd.DataFrame(levels).add_prefix("s")], axis=1
    )
    threat = ThreatModel(categories={name: list("abcdef") for name in X.columns[4:]})
    attacker = {"epsilon": 0.1, "threat": threat}
    front = AdversarialContrastiveEncoder(max_iter=40, random_state=0, **attacker)
    model = make_pipeline(front, LogisticRegression()).fit(X, y)
    assert make_adversarial_scorer(**attacker)(model, X[:100], y[:100]) > 0.9
