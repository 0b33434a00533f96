from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from scipy.special import expit
from sklearn.datasets import load_digits, make_blobs, make_moons
from sklearn.linear_model import Ridge
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import LeaveOneOut, cross_val_predict

from sklearn_acl._training import pools, targets, voters
from sklearn_acl._training.targets import class_targets
from sklearn_acl._training.teacher import class_probabilities, one_hot


def targets_of(X, labels, sample_weight=None, teacher_share=0.75, seed=0):
    inputs = SimpleNamespace(geometry=lambda rows: X[rows])
    return class_targets(
        inputs, labels, seed, 0, sample_weight, teacher_share=teacher_share
    )


def noisy_table(n_rows, intercept=0.0):
    """Return rows, labels, and the probabilities that the labels were drawn with."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, 6))
    X[:, 5] = X[:, 5] > 0
    truth = expit(intercept + 1.2 * X[:, 0] + X[:, 1] * X[:, 2] + X[:, 5] - 0.5)
    return X, (rng.random(n_rows) < truth).astype(int), truth


def keep_labels(y, per_class):
    hidden = np.full_like(y, -1)
    for label in np.unique(y):
        hidden[np.flatnonzero(y == label)[:per_class]] = label
    return hidden


def test_ridge_votes_equal_refitting_without_each_row(monkeypatch):
    monkeypatch.setattr(voters, "_PENALTIES", np.array([[1.0]]))
    X, y, _ = noisy_table(30)
    weights = np.arange(30) % 3 + 0.5
    centered = X - np.average(X, axis=0, weights=weights)
    model = Ridge(alpha=np.average((centered**2).sum(axis=1), weights=weights))
    expected = cross_val_predict(
        model, X, y, cv=LeaveOneOut(), params={"sample_weight": weights}
    )
    votes = voters.linear_ridge(X, one_hot(y) * weights[:, None], np.arange(30))
    np.testing.assert_allclose(votes[:, 1], expected.clip(0, 1), atol=1e-9)


def test_soft_targets_are_nearer_the_truth_than_the_labels():
    X, y, truth = noisy_table(1_500)
    assert np.abs(class_probabilities(X, y, 0)[:, 1] - truth).mean() < 0.07
    soft = targets_of(X, y)[:, 1]
    assert ((soft - truth) ** 2).mean() < 0.4 * ((y - truth) ** 2).mean()


@pytest.mark.parametrize("shape", [(60, 5), (400, 30), (400, 300)])
def test_random_labels_are_not_memorised(shape):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=shape), np.arange(shape[0]) % 2
    proba = class_probabilities(X, y, 0)[:, 1]
    assert proba[y == 1].mean() - proba[y == 0].mean() < 0.1


def test_noise_free_labels_stay_as_they_are():
    X, y = load_digits(return_X_y=True)
    assert targets_of(X[:800], y[:800])[np.arange(800), y[:800]].mean() > 0.99


def test_a_hidden_interaction_is_not_taken_for_noise():
    X = np.random.default_rng(0).normal(size=(600, 30))
    y = (X[:, 0] * X[:, 1] > 0).astype(int)
    assert targets_of(X, y)[np.arange(600), y].mean() > 0.9


def test_no_share_means_the_labels_themselves():
    X, y, _ = noisy_table(100)
    np.testing.assert_array_equal(targets_of(X, y, teacher_share=0), np.eye(2)[y])


def test_one_percent_of_positives_keep_their_mass_and_their_order():
    X, y, truth = noisy_table(3_000, intercept=-5.8)
    assert 0.005 < y.mean() < 0.015
    soft = targets_of(X, y)[:, 1]
    assert soft.sum() == pytest.approx(y.sum(), rel=0.1)
    assert roc_auc_score(truth[y == 0] > 0.02, soft[y == 0]) > 0.9


def test_a_class_of_one_row_is_kept():
    X, y, _ = noisy_table(200)
    y[7] = 2
    assert targets_of(X, y)[7].tolist() == [0, 0, 1]


def test_a_few_labels_spread_along_clusters():
    X, y = make_moons(600, noise=0.06, random_state=0)
    assert (targets_of(X, keep_labels(y, 15)).argmax(axis=1) == y).mean() > 0.97


def test_guesses_on_noisy_rows_are_not_overconfident():
    X, y, _ = noisy_table(1_500)
    guesses = targets_of(X, np.where(np.arange(1_500) < 100, y, -1))[100:]
    accuracy = (guesses.argmax(axis=1) == y[100:]).mean()
    assert accuracy > 0.65
    assert guesses.max(axis=1).mean() == pytest.approx(accuracy, abs=0.08)


def test_balanced_labels_do_not_make_a_rare_class_common():
    X, y = make_blobs([950, 50], 5, centers=[[0] * 5, [2] * 5], random_state=0)
    assert targets_of(X, keep_labels(y, 20)).argmax(axis=1).mean() < 0.1


def test_many_classes_from_two_labels_each():
    X, y = make_blobs(600, 10, centers=60, random_state=0)
    assert (targets_of(X, keep_labels(y, 2)).argmax(axis=1) == y).mean() > 0.95


def test_a_few_rare_words_among_many_are_found():
    X = sparse.random(600, 5_000, density=0.004, format="lil", random_state=0)
    y = (np.arange(600) % 3 == 0).astype(int)
    X[np.flatnonzero(y), np.arange(200) % 10] = 1
    assert targets_of(X.tocsr(), y)[np.arange(600), y].mean() > 0.97


def test_sparse_rows_give_the_targets_of_dense_ones():
    X, y, _ = noisy_table(200)
    X[X < 0] = 0
    np.testing.assert_allclose(
        targets_of(sparse.csr_matrix(X), y), targets_of(X, y), atol=1e-6
    )


@pytest.mark.parametrize("n_labels", [40, 200])
def test_rows_of_weight_zero_might_as_well_be_absent(n_labels):
    X, y, _ = noisy_table(200)
    y[n_labels:] = -1
    y[:8:4] = 2  # a class that has no weight at all
    kept = np.arange(200) % 4 > 0
    weighted = targets_of(X, y, 3.0 * kept)
    np.testing.assert_allclose(
        weighted[kept, :2], targets_of(X[kept], y[kept]), atol=1e-4
    )
    assert not weighted[kept, 2].any()


def test_heavy_rows_outvote_light_ones():
    X, y = make_blobs(400, 3, centers=[[-2] * 3, [2] * 3], random_state=0)
    trusted = np.arange(400) % 2 == 0
    labels = np.where(trusted, y, 1 - y)
    proba = class_probabilities(X, labels, 0, np.where(trusted, 9.0, 1.0))
    assert proba[np.arange(400), y].mean() == pytest.approx(0.9, abs=0.04)


@pytest.mark.parametrize("n_labels", [300, 900])
def test_pools_are_small_and_keep_the_classes_shares(monkeypatch, n_labels):
    monkeypatch.setattr(pools, "_POOL_SIZE", 300)
    monkeypatch.setattr(targets, "_MAX_EXAMPLES", 200)
    X, y, truth = noisy_table(900, intercept=-2.5)
    labels, sizes = np.where(np.arange(900) < n_labels, y, -1), []
    inputs = SimpleNamespace(geometry=lambda rows: sizes.append(len(rows)) or X[rows])
    soft = class_targets(inputs, labels, 0, 0, teacher_share=0.75)[:, 1]
    assert len(sizes) == 3
    assert max(sizes) <= 500
    assert soft.mean() == pytest.approx(y[:n_labels].mean(), abs=0.03)
    assert roc_auc_score(truth > 0.2, soft) > 0.8


@settings(max_examples=15, deadline=None, derandomize=True)
@given(
    n_classes=st.integers(2, 4),
    n_more=st.integers(0, 20),
    n_columns=st.integers(1, 4),
    n_values=st.integers(1, 4),
    hidden_share=st.sampled_from([0, 0.3, 1]),
    weight_range=st.sampled_from([0, 12]),
    seed=st.integers(0, 100),
)
def test_any_tiny_table_gets_repeatable_probabilities(
    n_classes, n_more, n_columns, n_values, hidden_share, weight_range, seed
):
    rng = np.random.default_rng(seed)
    more = rng.integers(n_classes, size=n_more)
    labels = np.r_[:n_classes, np.where(rng.random(n_more) < hidden_share, -1, more)]
    X = rng.integers(n_values, size=(len(labels), n_columns)).astype(float)
    weights = 10 ** (weight_range * (rng.random(len(labels)) - 0.5))
    soft = targets_of(X, labels, weights, seed=seed)
    assert soft.min() >= 0
    np.testing.assert_allclose(soft.sum(axis=1), 1)
    np.testing.assert_array_equal(soft, targets_of(X, labels, weights, seed=seed))
