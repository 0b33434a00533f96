"""Large input is worked through in batches and pools, which change no result."""

import numpy as np
import pytest
import sklearn
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn.feature_selection import VarianceThreshold
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import get_scorer
from sklearn.neighbors import NearestNeighbors
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from sklearn_acl import (
    LabeledOnly,
    ThreatModel,
    adversarial_examples,
    certify,
    make_adversarial_scorer,
    make_gap_scorer,
    robustness_report,
)
from sklearn_acl._training import spread

from .helpers import blobs, small_encoder

X, y = blobs(600, n_columns=8)
SPARSE = sparse.csr_array(X * (np.abs(X) > 1))


def shrink_batches(monkeypatch, n_cells):
    monkeypatch.setattr("sklearn_acl._memory._CELLS_PER_BATCH", n_cells)
    monkeypatch.setattr("sklearn_acl._models.task._CELLS_PER_CHUNK", n_cells)


def fit(rows, labels=y, **params):
    head = LabeledOnly(LogisticRegression())
    encoder = small_encoder(unlabeled=-1, **params)
    return make_pipeline(encoder, head).fit(rows, labels)


def test_a_sparse_matrix_is_never_made_dense_whole(monkeypatch):
    shrink_batches(monkeypatch, 1024)
    shapes, toarray = [], sparse.csr_array.toarray
    monkeypatch.setattr(
        sparse.csr_array, "toarray", lambda A: shapes.append(A.shape) or toarray(A)
    )
    model = fit(SPARSE, max_iter=1)
    for scorer in (
        make_adversarial_scorer("f1", epsilon=0.1),
        make_gap_scorer(epsilon=0.1),
    ):
        scorer(model, SPARSE, y)
    certify(model, SPARSE, y, epsilon=0.1)
    assert 100 < max(n_rows for n_rows, width in shapes if width == 8) <= 256


def test_scoring_hands_the_estimator_a_batch_at_a_time(monkeypatch):
    heights = []

    class Watched(LogisticRegression):
        def decision_function(self, X):
            heights.append(X.shape[0])
            return super().decision_function(X)

    model = Watched().fit(X, y)
    shrink_batches(monkeypatch, 1024)
    for scoring in ("accuracy", "roc_auc", "neg_log_loss"):
        make_adversarial_scorer(scoring, epsilon=0.1)(model, X, y)
    robustness_report(model, X, y, epsilons=[0.1])
    assert max(heights) <= 128


@pytest.mark.parametrize("rows", [X.astype(np.float32), SPARSE], ids=["dense", "csr"])
def test_batches_change_no_result(rows, monkeypatch):
    def results():
        model = fit(rows, backbone="linear")
        report = robustness_report(model, rows, y, epsilons=[0.2]).to_frame()
        return model[0].transform(rows), report[["clean", "attacked", "certified"]]

    whole = results()
    shrink_batches(monkeypatch, 512)
    for found, expected in zip(results(), whole, strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-5)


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


@pytest.mark.parametrize("n_labels", [0, 12, 300])
def test_neighbours_are_sought_in_pools_and_still_teach(n_labels, monkeypatch):
    monkeypatch.setattr("sklearn_acl._training.pools._POOL_SIZE", 150)
    monkeypatch.setattr("sklearn_acl._training.targets._MAX_EXAMPLES", 50)
    sizes, fit_index = [], NearestNeighbors.fit
    monkeypatch.setattr(
        NearestNeighbors, "fit", lambda s, X: sizes.append(len(X)) or fit_index(s, X)
    )
    rows, labels = blobs(600, spread=0.6)
    known = np.where(np.arange(600) < n_labels, labels, -1)
    embedded = small_encoder(unlabeled=-1).fit_transform(rows, known)
    assert 100 < max(sizes) <= 200
    assert LogisticRegression().fit(embedded, labels).score(embedded, labels) > 0.97


def test_a_large_table_carries_no_perturbations(monkeypatch):
    random, carried = (
        small_encoder(attack_start=start).fit_transform(X, y)
        for start in ("random", "carried")
    )
    monkeypatch.setattr(
        "sklearn_acl._training.objective._MAX_CARRIED_CELLS", X.size - 1
    )
    np.testing.assert_array_equal(small_encoder().fit_transform(X, y), random)
    assert not np.array_equal(carried, random)


def test_huge_dense_adversarial_rows_are_refused_but_can_be_scored():
    rows = sparse.random_array((300, 600), density=0.05, format="csr", random_state=0)
    model = LogisticRegression().fit(rows, y[:300])
    moved = adversarial_examples(model, rows, y[:300], epsilon=1e-3)
    with sklearn.config_context(working_memory=1):
        with pytest.raises(ValueError, match=r"300 × 600 .* Lower the number of rows"):
            adversarial_examples(model, rows, y[:300], epsilon=1e-3)
        score = make_adversarial_scorer("f1", epsilon=1e-3)(model, rows, y[:300])
        for threat in (ThreatModel(immutable=range(300)), ThreatModel(norm=1)):
            adversarial_examples(model, rows, y[:300], epsilon=1e-3, threat=threat)
    assert score == get_scorer("f1")(model, moved, y[:300])


@pytest.mark.parametrize(
    ("params", "n_classes", "advice"),
    [
        ({"hidden_layer_sizes": (512,)}, 2, "first layer.*hidden_layer_sizes"),
        ({"batch_size": 600}, 2, "Lower batch_size"),
        ({}, 250, "Lower the number of classes"),
        ({"preprocessor": VarianceThreshold()}, 2, "keep fewer columns"),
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


def test_a_dense_pool_past_the_limit_is_refused():
    with (
        sklearn.config_context(working_memory=1),
        pytest.raises(ValueError, match=r"neighbours .* pass a sparse X"),
    ):
        small_encoder().fit(blobs(600, n_columns=300)[0])


def test_a_gap_in_a_sparse_column_does_not_hide_its_spread(monkeypatch):
    shrink_batches(monkeypatch, 512)
    rows = SPARSE.copy()
    rows.data[0] = np.nan
    encoder = small_encoder(preprocessor=SimpleImputer(), max_iter=1).fit(rows, y)
    np.testing.assert_allclose(encoder.epsilon_, np.nanstd(rows.toarray(), axis=0) / 10)


def test_many_levels_are_tabulated_a_batch_at_a_time(monkeypatch):
    codes = np.arange(600)[:, None] % 100
    model = make_pipeline(OneHotEncoder(), LogisticRegression()).fit(codes, y)
    attacker = {"epsilon": 1, "threat": ThreatModel(categories={0: [0, 1]})}
    shrink_batches(monkeypatch, 2000)
    moved = adversarial_examples(model, codes, y, **attacker)
    np.testing.assert_array_equal(moved.ravel(), 1 - y)


def test_the_default_learns_from_far_more_words_than_rows():
    rng = np.random.default_rng(0)
    labels = np.arange(500) % 2
    rates = np.full((2, 1000), 0.02)
    rates[0, :10] = rates[1, 10:20] = 0.5
    words = sparse.csr_array(rng.poisson(rates[labels]))
    model = fit(words[:200], labels[:200], hidden_layer_sizes=(256, 128), max_iter=40)
    assert model.score(words[200:], labels[200:]) > 0.95
