"""Large input is trained on in batches, or refused with what to lower."""

import numpy as np
import pytest
import sklearn
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.random_projection import GaussianRandomProjection

from sklearn_acl import LabeledOnly, ThreatModel
from sklearn_acl._data.spread import spread

from ..helpers import blobs, shrink_batches, small_encoder

X, y = blobs(600, n_columns=8)
SPARSE = sparse.csr_array(X * (np.abs(X) > 1))


def fit(rows, labels=y, **params):
    head = LabeledOnly(LogisticRegression())
    encoder = small_encoder(unlabeled=-1, **params)
    return make_pipeline(encoder, head).fit(rows, labels)


@given(seed=st.integers(0, 999), n_cells=st.integers(40, 500))
def test_spread_in_batches_is_numpys(seed, n_cells):
    rng = np.random.default_rng(seed)
    rows = rng.normal(size=(90, 4)) * [1, 1e-3, 1, 0] + [0, 1e6, 0, 0.1]
    rows[: rng.integers(80), 2] = np.nan
    with pytest.MonkeyPatch.context() as monkeypatch:
        shrink_batches(monkeypatch, n_cells)
        mean, deviation = spread(rows)
    np.testing.assert_allclose(mean, np.nanmean(rows, axis=0))
    np.testing.assert_allclose(deviation[:3], np.nanstd(rows, axis=0)[:3], rtol=1e-5)
    assert deviation[3] == 0


@pytest.mark.parametrize("rows", [np.round(X), SPARSE.rint()], ids=["dense", "csr"])
def test_a_fraction_in_the_last_batch_is_found(rows, monkeypatch):
    shrink_batches(monkeypatch, 64)
    rows = rows + sparse.csr_array(([0.5], ([599], [2])), rows.shape)
    with pytest.raises(ValueError, match="integer lists column 2, where X holds"):
        fit(rows, epsilon=1, threat=ThreatModel(integer=[1, 2]))


def test_a_large_table_carries_no_perturbations(monkeypatch):
    random, carried = (
        small_encoder(attack_start=start).fit_transform(X, y)
        for start in ("random", "carried")
    )
    monkeypatch.setattr("sklearn_acl._training.job._MAX_CARRIED_CELLS", X.size - 1)
    too_large = small_encoder(attack_start="carried").fit_transform(X, y)
    np.testing.assert_array_equal(too_large, random)
    assert not np.array_equal(carried, random)


@pytest.mark.parametrize(
    ("params", "n_classes", "advice"),
    [
        ({"hidden_layer_sizes": (512,)}, 2, "first layer.*hidden_layer_sizes"),
        ({"batch_size": 600}, 2, "Lower batch_size"),
        ({}, 250, "Lower the number of classes"),
        ({"preprocessor": GaussianRandomProjection(300)}, 2, "keep fewer columns"),
    ],
)
def test_a_fit_past_the_limit_says_what_to_lower(params, n_classes, advice):
    rows = sparse.random_array((600, 500), density=0.05, format="csr", random_state=0)
    rows = sparse.hstack([sparse.csr_array((600, 1)), rows], format="csr")
    with (
        sklearn.config_context(working_memory=1),
        pytest.raises(ValueError, match=advice),
    ):
        small_encoder(**params).fit(rows, np.arange(600) % n_classes)


def test_a_gap_in_a_sparse_column_does_not_hide_its_spread(monkeypatch):
    shrink_batches(monkeypatch, 512)
    rows = SPARSE.copy()
    rows.data[0] = np.nan
    encoder = small_encoder(preprocessor=SimpleImputer(), max_iter=1).fit(rows, y)
    np.testing.assert_allclose(encoder.epsilon_, np.nanstd(rows.toarray(), axis=0) / 10)


def test_the_default_learns_from_far_more_words_than_rows():
    rng = np.random.default_rng(0)
    labels = np.arange(500) % 2
    rates = np.full((2, 1000), 0.02)
    rates[0, :10] = rates[1, 10:20] = 0.5
    words = sparse.csr_array(rng.poisson(rates[labels]))
    model = fit(words[:200], labels[:200], hidden_layer_sizes=(256, 128), max_iter=40)
    assert model.score(words[200:], labels[200:]) > 0.95
