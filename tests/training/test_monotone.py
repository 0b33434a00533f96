"""`monotonic_cst` holds for every input, whatever the data say."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sklearn_acl import AdversarialContrastiveEncoder, ThreatModel

from ..helpers import blobs, orders, small_encoder

rng = np.random.default_rng(0)
X = rng.normal(size=(400, 3))
# The first column's effect rises and falls; the last one's is U-shaped.
y = (np.sin(2.5 * X[:, 0]) - 2 * X[:, 1] + X[:, 2] ** 2 > 1).astype(int)


def fitted(rows=X, labels=y, **params):
    return make_pipeline(small_encoder(**params), LogisticRegression()).fit(
        rows, labels
    )


def steps_along(model, column):
    """Return how the score changes as one column rises, near the data and far away."""
    starts = (
        np.random.default_rng(1).normal(size=(60, 3)) * np.logspace(-1, 2, 60)[:, None]
    )
    rows = np.repeat(starts[:, None], 81, axis=1)
    rows[..., column] = np.sinh(np.linspace(-5, 5, 81))
    return np.diff(model.decision_function(rows.reshape(-1, 3)).reshape(60, -1))


@settings(max_examples=8)
@given(
    seed=st.integers(0, 99),
    first=st.sampled_from([-1, 1]),
    params=st.sampled_from(
        [
            {},
            {"backbone": "linear"},
            {"threat": ThreatModel(norm=2)},
            {"solver": "adam"},
        ]
    ),
)
def test_the_score_keeps_each_sign(seed, first, params):
    model = fitted(monotonic_cst=[first, -1, 0], random_state=seed, **params)
    assert (first * steps_along(model, 0) >= -1e-12).all()
    assert (steps_along(model, 1) <= 1e-12).all()


def test_free_columns_stay_free_and_the_model_stays_useful():
    wide = {"hidden_layer_sizes": (32, 16), "max_iter": 40}
    model = fitted(monotonic_cst=[0, -1, 0], **wide)
    assert steps_along(model, 2).min() < -0.1 < 0.1 < steps_along(model, 2).max()
    assert roc_auc_score(y, model.decision_function(X)) > 0.95


@pytest.mark.parametrize("container", [dict, pd.Series])
def test_names_find_their_columns_among_strings_and_gaps(container):
    rows, labels = orders(300)
    rows = rows[["country", "age", "items", "amount"]]
    signs = {"items": 1, "amount": -1, "age": 1}
    model = fitted(rows, labels, monotonic_cst=container(signs))
    before = model.predict_proba(rows)[:, 1]
    for column, sign in signs.items():
        after = model.predict_proba(rows.assign(**{column: rows[column] + 2}))[:, 1]
        assert (sign * (after - before) >= -1e-12).all()


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"monotonic_cst": [1, 0]}, "each of the 3 columns"),
        ({"monotonic_cst": [2, 0, 0]}, "-1, 0 or 1"),
        ({"monotonic_cst": {"a": 1}}, "not among the columns"),
        ({"monotonic_cst": [1, 0, 0], "loss": "hinge"}, "the block loss"),
        ({"monotonic_cst": [1, 0, 0], "preprocessor": StandardScaler()}, "Leave prep"),
    ],
)
def test_what_cannot_be_guaranteed_is_refused(params, message):
    with pytest.raises(ValueError, match=message):
        fitted(**params)


@pytest.mark.filterwarnings("ignore:The embedding has collapsed")
def test_many_classes_strings_and_reversed_signs_are_refused():
    with pytest.raises(ValueError, match="two classes"):
        fitted(*blobs(n_classes=3), monotonic_cst=[1, 0, 0, 0])
    frame = pd.DataFrame({"a": X[:, 1], "b": np.where(X[:, 0] > 0, "x", "y")})
    with pytest.raises(ValueError, match="only numbers have an order"):
        fitted(frame, monotonic_cst={"b": 1})
    with pytest.raises(ValueError, match="Check the signs"):
        fitted(X[:, [1]], monotonic_cst=[1])


def test_many_columns_that_agree_do_not_silence_the_network():
    rng = np.random.default_rng(0)
    size = rng.normal(size=1000)
    rows = np.exp(size[:, None] + 0.3 * rng.normal(size=(1000, 20)))
    labels = (size + 1.5 * rng.normal(size=1000) > 1.5).astype(int)
    encoder = AdversarialContrastiveEncoder(
        epsilon=0.2, monotonic_cst=[1] * 20, max_iter=15, random_state=0
    )
    model = make_pipeline(encoder, LogisticRegression()).fit(rows, labels)
    assert encoder.loss_curve_[0] < 2
    found = roc_auc_score(labels, model.decision_function(rows))
    assert found > roc_auc_score(labels, size) - 0.02


@pytest.mark.parametrize("seed", [206, 209])
def test_plateaus_do_not_reverse_a_model_of_pure_noise(seed):
    rng = np.random.default_rng(seed)
    rows, labels = rng.normal(size=(200, 1)), rng.integers(2, size=200)
    weights = rng.lognormal(0, 2, 200) if seed % 2 else None
    encoder = AdversarialContrastiveEncoder(
        monotonic_cst=[1], max_iter=10, random_state=0
    )
    embedded = encoder.fit_transform(rows, labels, sample_weight=weights)
    head = LogisticRegression().fit(embedded, labels, weights)
    low, high = head.decision_function(encoder.transform([[-3], [3]]))
    assert low <= high
