"""`sample_weight` reaches the teacher, the training, the readout and the kept rows."""

import numpy as np
import pytest
import sklearn
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from sklearn_acl import ThreatModel, TrainingRecorder

from ..helpers import blobs, orders, orders_preprocessor, small_encoder

X, y = blobs(200)
WEIGHTS = np.random.default_rng(0).uniform(0.5, 2, 200)


def embed(rows, labels, weights=None, **params):
    return small_encoder(**params).fit(rows, labels, weights).transform(X)


@pytest.mark.parametrize("loss", ["block", "hinge"])
def test_rows_of_no_weight_are_as_if_absent(loss):
    rows, labels = np.vstack([X, 50 * X[:40]]), np.r_[y, 2 - y[:40]]
    weights, params = np.arange(240) < 200, {"loss": loss, "column_maps": True}
    np.testing.assert_array_equal(
        embed(rows, labels, weights, **params), embed(X, y, **params)
    )


def test_the_preprocessor_and_the_threat_still_know_rows_of_no_weight():
    frame, labels = orders()
    labels[frame["country"] == "uk"] = "other"
    threat = ThreatModel(classes=["fraud", "other"])
    encoder = small_encoder(preprocessor=orders_preprocessor(), threat=threat)
    encoder.fit(frame, labels, labels != "other")
    assert encoder.labels_seen_.tolist() == ["fraud", "ok"]
    assert "uk" in encoder.preprocessor_["onehotencoder"].categories_[0]


@pytest.mark.parametrize("params", [{}, {"positives": "neighbors"}], ids=str)
def test_heavy_rows_decide_where_labels_conflict(params):
    rows, labels = np.vstack([X, X]), np.r_[y, 1 - y]
    labels[200:][X[:, 2] < 0] = y[X[:, 2] < 0]  # the copies disagree on half the rows
    for heavy in (slice(200), slice(200, 400)):
        weights = np.full(400, 0.02)
        weights[heavy] = 1
        encoder = small_encoder(max_iter=12, learning_rate=0.01, **params).fit(
            rows, labels, weights
        )
        head = LogisticRegression().fit(encoder.transform(rows), labels, weights)
        predicted = head.predict(encoder.transform(X[X[:, 2] > 0]))
        assert np.mean(predicted == labels[heavy][X[:, 2] > 0]) > 0.6


def test_the_readout_follows_the_scale_of_the_weights():
    """Heavier rows weaken the head's penalty, and the readout must make up for it."""
    rows, labels = blobs(300, n_classes=4)
    probabilities = []
    for weights in (np.ones(300), np.full(300, 64.0)):
        embedded = small_encoder().fit_transform(rows, labels, sample_weight=weights)
        head = LogisticRegression(solver="newton-cg", tol=1e-8).fit(
            embedded, labels, weights
        )
        probabilities.append(head.predict_proba(embedded))
    np.testing.assert_allclose(*probabilities, atol=1e-3)


@pytest.mark.parametrize("step", [small_encoder(), TrainingRecorder()])
def test_routed_weights_reach_a_step_only_if_it_asks(step):
    with sklearn.config_context(enable_metadata_routing=True):
        head = LogisticRegression().set_fit_request(sample_weight=True)
        model = make_pipeline(sklearn.clone(step), head)
        assert (
            model.fit(X, y, sample_weight=WEIGHTS)[0].reference_sample_weight_ is None
        )
        model[0].set_fit_request(sample_weight=True)
        model.fit(X, y, sample_weight=WEIGHTS)
    np.testing.assert_array_equal(model[0].reference_sample_weight_, WEIGHTS)


def test_kept_rows_keep_their_own_weights():
    labels = np.where(np.arange(200) % 3, y, np.nan)
    encoder = small_encoder(max_reference_rows=30, max_iter=1)
    encoder.fit(X, labels, abs(X[:, 0]))
    np.testing.assert_array_equal(
        encoder.reference_sample_weight_, abs(encoder.reference_rows_.X[:, 0])
    )


@pytest.mark.parametrize(
    "weights",
    [WEIGHTS[:5], -WEIGHTS, 0 * WEIGHTS, np.nan * WEIGHTS, np.eye(200)[0], X],
    ids=["short", "negative", "zero", "nan", "one row", "matrix"],
)
def test_bad_weights_are_named(weights):
    with pytest.raises(ValueError, match="sample_weight"):
        small_encoder().fit(X, y, weights)
