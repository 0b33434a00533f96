"""The learned monotone maps: what they gain, and that every view of them agrees."""

from itertools import product

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from sklearn_acl import (
    AdversarialContrastiveEncoder,
    ThreatModel,
    certify,
    make_adversarial_scorer,
)
from sklearn_acl._training.column_maps import LearnedMaps
from sklearn_acl._translate import PiecewiseLinear

from ..helpers import blobs, small_encoder


def counts(seed, n_rows=300):
    """Two weakly telling counts that are mostly zero."""
    rng = np.random.default_rng(seed)
    y = (rng.random(n_rows) < 0.2).astype(int)
    return rng.poisson(0.2 + 0.5 * y[:, None], (n_rows, 2)).astype(float), y


def test_plateaus_save_ties_and_the_reported_figures_are_true():
    X, y = counts(1)
    moves = np.array(list(product(np.linspace(-0.3, 0.3, 7), repeat=2)))

    def brute_force(model):
        scores = np.array([model.decision_function(X + move) for move in moves])
        return roc_auc_score(y, np.where(y, scores.min(axis=0), scores.max(axis=0)))

    plain, mapped = (
        make_pipeline(
            AdversarialContrastiveEncoder(
                epsilon=0.3, column_maps=maps, max_iter=25, random_state=0
            ),
            LogisticRegression(),
        ).fit(*counts(0))
        for maps in (False, "auto")
    )
    truth = brute_force(mapped)
    assert truth > brute_force(plain) + 0.05
    assert truth > roc_auc_score(y, mapped.decision_function(X)) - 0.01
    assert make_adversarial_scorer(epsilon=0.3)(mapped, X, y) <= truth + 1e-3
    certificate = certify(mapped, X, y, epsilon=0.3)
    assert certificate.auc <= truth + 1e-9
    robust = np.all([mapped.predict(X + move) == y for move in moves], axis=0)
    assert 0.98 * robust.mean() < certificate.accuracy <= robust.mean()


@settings(max_examples=8, deadline=None)
@given(seed=st.integers(0, 999), offset=st.sampled_from([0, -50, 1e6]))
def test_layers_reproduce_transform_far_beyond_the_training_rows(seed, offset):
    rng = np.random.default_rng(seed)
    X, y = blobs(80, n_columns=5, n_classes=3, seed=seed)
    X[:, 1], X[:, 2], X[:, 3] = X[:, 1].round(), X[:, 2] > 0, 7
    threat = ThreatModel(immutable=[int(rng.integers(5))])
    encoder = small_encoder(column_maps=True, threat=threat, epsilon=0.2, max_iter=4)
    encoder.fit(X + offset, y)
    rows = hidden = offset + rng.normal(size=(50, 5)) * rng.choice([1, 100], (50, 1))
    assert len(encoder.layers_) == 3
    for depth, (weight, bias) in enumerate(encoder.layers_):
        hidden = (hidden.clip(min=0) if depth else hidden) @ weight.T + bias
    np.testing.assert_allclose(hidden, encoder.transform(rows), atol=1e-6)


def test_each_models_exported_maps_are_the_trained_ones():
    rng = np.random.default_rng(0)
    rows = 2 * rng.normal(size=(2, 200, 3))
    initial = []
    for positions, sample in zip(([0, 2], [1, 2]), rows, strict=True):
        knots, values = np.sort(rng.normal(size=(2, 2, 5)))
        knots[1, 3:], values[1, 3:] = knots[1, 2], values[1, 2]  # a shorter map
        centres = sample[:, positions, None].clip(knots[:, :-1], knots[:, 1:]).mean(0)
        initial.append(((np.array(positions), knots, values), centres))
    maps = LearnedMaps(initial, 3, torch.device("cpu"))
    for model, trained in enumerate(maps(torch.tensor(rows).float()).detach().numpy()):
        (positions, knots, values), exported = maps.to_numpy(model), rows[model].copy()
        exported[:, positions] = PiecewiseLinear(knots, values)(exported[:, positions])
        np.testing.assert_allclose(exported, trained, atol=1e-5)
        np.testing.assert_allclose(exported[:, positions].mean(axis=0), 0, atol=1e-5)
        np.testing.assert_allclose(np.diff(values), np.diff(initial[model][0][2]), 1e-5)


def test_only_features_that_follow_one_movable_column_are_mapped():
    X, y = blobs(n_columns=5)
    preprocessor = make_column_transformer(
        (FunctionTransformer(np.log1p), [0]), (PCA(), [1, 2]), remainder="passthrough"
    )
    threat = ThreatModel(immutable=[3], bounds=(0, None))
    encoder = small_encoder(
        column_maps=True, preprocessor=preprocessor, threat=threat, max_iter=1
    )
    assert encoder.fit(abs(X), y)._maps_[0].tolist() == [0, 4]


def test_sparse_rows_are_mapped_as_dense_ones_are():
    X, y = counts(0, 150)
    dense, stored = (
        small_encoder(column_maps=True, max_iter=3).fit_transform(rows, y)
        for rows in (X, sparse.csr_array(X))
    )
    np.testing.assert_allclose(stored, dense, atol=1e-4)


@pytest.mark.parametrize(
    ("params", "n_layers"),
    [
        ({}, 4),
        ({"loss": "nt_xent"}, 4),
        ({"hidden_layer_sizes": (8, 8)}, 4),
        ({"loss": "hinge"}, 3),
        ({"fit_intercept": False}, 3),
        ({"threat": ThreatModel(norm=2)}, 3),
        ({"epsilon": 0}, 3),
    ],
    ids=str,
)
def test_auto_maps_only_where_they_cost_nothing(params, n_layers):
    encoder = AdversarialContrastiveEncoder(max_iter=1, random_state=0, **params)
    assert len(encoder.fit(*blobs(n_classes=3)).layers_) == n_layers


@pytest.mark.parametrize(
    "params", [{"backbone": "linear"}, {"threat": ThreatModel(norm=1)}], ids=str
)
def test_maps_that_cannot_be_had_are_refused(params):
    with pytest.raises(ValueError, match="column_maps=True needs"):
        small_encoder(column_maps=True, **params).fit(*blobs())
