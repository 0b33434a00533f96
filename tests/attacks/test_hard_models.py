"""Models whose gradient misleads: flat stretches, dead units, words and many levels."""

from itertools import combinations, product

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, MinMaxScaler, OneHotEncoder

from sklearn_acl import GradientAttack, QueryAttack, ThreatModel, adversarial_examples
from sklearn_acl._models.read import read_model
from sklearn_acl._models.task import AttackTask
from sklearn_acl._progress import Progress
from sklearn_acl._search import NORMS, Misclassify, Region
from sklearn_acl._search.random_search import random_search

from ..helpers import blobs, fit_briefly, small_encoder, small_mlp


def lead(model, X, y):
    """The log odds of each row's true class, of two."""
    if hasattr(model, "decision_function"):
        return (2 * y - 1) * model.decision_function(X)
    return (2 * y - 1) * np.diff(np.log(model.predict_proba(X).clip(1e-300)))[:, 0]


def least_lead(model, X, y, moves):
    rows = (X[:, None] + moves).reshape(-1, X.shape[1])
    return lead(model, rows, y.repeat(len(moves))).reshape(len(X), -1).min(axis=1)


def network(hidden, bias, output, output_bias):
    """An MLPClassifier with one hidden layer of the given weights."""
    X, y = blobs(8, n_columns=hidden.shape[1])
    model = fit_briefly(small_mlp(hidden_layer_sizes=(len(bias),), max_iter=1), X, y)
    model.coefs_ = [hidden.T, np.array(output, dtype=float)[:, None]]
    model.intercepts_ = [np.array(bias, dtype=float), np.array([output_bias])]
    return model


@pytest.mark.parametrize(("norm", "epsilon"), [(1, 2), (2, 1)])
def test_no_edit_of_one_or_two_columns_beats_the_attack_on_an_encoder(norm, epsilon):
    X, y = blobs(300, n_columns=8)
    X = np.where(np.abs(X) < 0.7, 0, X)  # common values, which the encoder flattens
    encoder = small_encoder(epsilon=0.2, column_maps=True, max_iter=20)
    model = make_pipeline(encoder, LogisticRegression()).fit(X, y)
    X, y, axes = X[:40], y[:40], np.vstack([np.eye(8), -np.eye(8)])
    moves = np.array(
        [
            share ** (1 / norm) * a + (1 - share) ** (1 / norm) * b
            for (a, b), share in product(combinations(axes, 2), (0, 0.3, 0.5, 0.7, 1))
        ]
    )
    moved = adversarial_examples(
        model, X, y, epsilon=epsilon, threat=ThreatModel(norm=norm)
    )
    assert np.linalg.norm(moved - X, norm, axis=1).max() <= epsilon + 1e-9
    assert (
        lead(model, moved, y) <= least_lead(model, X, y, epsilon * moves) + 0.02
    ).all()


@pytest.mark.parametrize("labels_only", [False, True])
def test_many_rows_are_attacked_as_hard_as_few(labels_only):
    """Few rows get every stage, where many leave the choice to a pilot sample."""
    X, y = blobs(240, n_columns=8)
    X = np.where(np.abs(X) < 0.7, 0, X)
    model = make_pipeline(small_encoder(epsilon=0.2, max_iter=20), LogisticRegression())
    task = AttackTask(model.fit(X, y), X, y, 2, ThreatModel(norm=1))
    chunk, network = next(task.chunks()), read_model(task)

    def search(rows, labels_only):
        goal = Misclassify(torch.tensor(y[rows]), labels_only=labels_only)
        found = network.search(GradientAttack(), chunk.take(rows), goal, Progress())
        return lead(model, task.adversary.apply(rows, found.edit), y[rows])

    together = search(np.arange(240), labels_only)
    apart = np.hstack([search(rows, False) for rows in np.arange(240).reshape(4, -1)])
    assert 0.1 < (apart > 0).mean() < 0.9
    assert not ((together > 0) & (apart < 0)).any()
    assert labels_only or (together - apart).mean() < 0.01


def test_a_weakness_of_one_row_in_one_column_is_found_among_many_rows():
    """No gradient leads to it, and no other row shares it."""
    hidden = np.array([[1.0, 1, 0], [0, 0, 1], [0, -1, 0]])
    model = network(hidden, [-50.9, 100, 100], [100, 1, 0.5], -155.0)
    X, y = np.zeros((200, 3)), np.zeros(200, dtype=int)
    X[101] = 50, 0, -3
    moved = adversarial_examples(model, X, y, epsilon=1, threat=ThreatModel(norm=1))
    assert np.flatnonzero(model.predict(moved)).tolist() == [101]


@pytest.mark.parametrize(("norm", "reach"), [(np.inf, 30), (2, np.sqrt(30)), (1, 1)])
def test_a_unit_that_wakes_only_at_the_edge_is_found(norm, reach):
    """The gradient at the clean row leads away from it."""
    signs = np.resize([1.0, -1.0], 30)
    model = network(np.array([signs, -signs]), [-0.9 * reach, 100], [100, 0.001], -1.0)
    X, y = np.zeros((2, 30)), np.array([0, 0])
    moved = adversarial_examples(model, X, y, epsilon=1, threat=ThreatModel(norm=norm))
    np.testing.assert_allclose(moved @ signs, reach, rtol=1e-6)


@pytest.mark.parametrize("norm", [np.inf, 2, 1])
def test_a_budget_is_shared_between_columns_that_start_out_clipped(norm):
    """A column pays only beyond its own distance, so the best ones are a subset."""
    rng = np.random.default_rng(0)
    scaler = MinMaxScaler(clip=True).fit([[0] * 10, [1] * 10])
    head = LogisticRegression().fit(*blobs(n_columns=10))
    head.coef_ = weight = rng.uniform(1, 2, (1, 10))
    X, y = -rng.uniform(0.05, 0.3, (20, 10)), np.zeros(20, dtype=int)
    model = make_pipeline(scaler, head)
    moved = adversarial_examples(model, X, y, epsilon=1, threat=ThreatModel(norm=norm))
    subsets = np.array(list(product((0, 1), repeat=10)))[1:] * weight
    dual = {np.inf: 1, 2: 2, 1: np.inf}[norm]
    best = (np.linalg.norm(subsets, dual, axis=1) + X @ subsets.T).max(axis=1)
    np.testing.assert_allclose(scaler.transform(moved) @ weight[0], best, rtol=0.01)


def test_the_users_own_staircase_is_climbed():
    X, y = blobs(40, n_columns=5)
    model = make_pipeline(FunctionTransformer(np.floor), LogisticRegression()).fit(X, y)
    moved = adversarial_examples(model, X, y, epsilon=0.4)
    corners = np.array(list(product((-0.4, 0.4), repeat=5)))
    np.testing.assert_allclose(lead(model, moved, y), least_lead(model, X, y, corners))


@pytest.mark.parametrize("head", ["linear", "no negative weights", "mlp"])
def test_words_are_added_as_well_as_by_an_exact_greedy_search(head):
    rng, n_words = np.random.default_rng(0), 400
    y = np.arange(600) % 2
    counts = rng.poisson(rng.gamma(0.3, 0.15, (2, n_words))[y] + 0.002)
    last = (
        small_mlp(hidden_layer_sizes=(8,), alpha=1)
        if head == "mlp"
        else LogisticRegression(C=10)
    )
    model = fit_briefly(make_pipeline(TfidfTransformer(), last), counts, y)
    if head == "no negative weights":  # an added word then only dilutes the others
        last.coef_ = last.coef_.clip(min=0)
    X, y, words = counts[y == 1][:8], np.ones(8, dtype=int), np.eye(n_words, dtype=int)
    greedy = X
    for _ in range(4):
        greedy = np.array(
            [x + words[lead(model, x + words, 1).argmin()] for x in greedy]
        )
    everything = range(n_words)
    threat = ThreatModel(norm=1, integer=everything, increase_only=everything)
    moved = adversarial_examples(
        model, sparse.csr_array(X), y, epsilon=4, threat=threat
    )
    added = moved.toarray() - X
    assert added.dtype.kind == "i"
    assert added.min() == 0
    assert added.sum(axis=1).max() <= 4
    assert (lead(model, moved, y) <= lead(model, greedy, y) + 1e-5).all()


def test_the_worst_of_many_levels_is_found():
    rng, levels = np.random.default_rng(0), [f"shop{i}" for i in range(300)]
    X = pd.DataFrame({"shop": 2 * levels, "amount": rng.normal(size=600)})
    y = rng.integers(2, size=600)
    front = make_column_transformer(
        (OneHotEncoder(), ["shop"]), remainder="passthrough"
    )
    model = fit_briefly(make_pipeline(front, small_mlp()), X, y)
    model[-1].coefs_[-1] /= 100  # so that no probability rounds to 1
    X, y = X[:20], y[:20]
    threat = ThreatModel(categories={"shop": levels}, immutable=["amount"])
    moved = adversarial_examples(model, X, y, epsilon=1, threat=threat)
    everywhere = X.merge(pd.Series(levels, name="shop"), "cross", suffixes=("_", ""))
    worst = (
        lead(model, everywhere[X.columns], y.repeat(300)).reshape(20, -1).min(axis=1)
    )
    np.testing.assert_allclose(lead(model, moved, y), worst, atol=1e-4)


@pytest.mark.parametrize(("norm", "dual"), [(1, np.inf), (2, 2)])
def test_queries_find_the_closed_form_of_a_shared_budget(norm, dual):
    X, y = blobs(30, n_columns=40)
    model, threat = LogisticRegression().fit(X, y), ThreatModel(norm=norm)
    moved = adversarial_examples(
        model, X, y, epsilon=1, threat=threat, attack=QueryAttack()
    )
    shift = lead(model, X, y) - lead(model, moved, y)
    np.testing.assert_allclose(shift, np.linalg.norm(model.coef_[0], dual))


def test_queries_combine_the_best_parts_of_several_starts():
    """Each start has the worst value, far inside the box, in half of the columns."""
    ones = torch.ones(5, 4, dtype=torch.float64)
    worst, half = 0.37 * ones, torch.tensor([1, 1, 0, 0])

    def logits(rows, delta):
        return torch.stack([0 * rows, (delta == 0.37).sum(dim=1)], dim=1).double()

    region, goal = (
        Region(NORMS[np.inf], -ones, ones),
        Misclassify(torch.zeros(5).long()),
    )
    starts = worst * half, worst * (1 - half)
    found = random_search(
        logits, region, goal, QueryAttack(n_queries=60), Progress(), *starts
    )
    assert ((found == worst).sum(dim=1) > 2).all()


@pytest.mark.parametrize("norm", [np.inf, 1])
def test_queries_are_counted_per_row_and_share_calls(norm):
    sizes = []

    class Counting(KNeighborsClassifier):
        def predict_proba(self, X):
            sizes.append(len(X))
            return super().predict_proba(X)

    X, y = blobs(10)
    model, threat = Counting().fit(X, y), ThreatModel(norm=norm)
    adversarial_examples(model, X, y, epsilon=1, threat=threat, attack=QueryAttack())
    assert 500 <= sum(sizes) / 10 <= 503  # the clean rows are scored too
    assert len(sizes) < 70


def test_a_score_that_turns_nan_under_attack_is_an_error():
    """Its units overflow in one corner of the box, far from any sampled point."""
    model = network(np.full((2, 30), 2e37), [0, 0], [2e-37, -1e-37], 0.0)
    model.intercepts_[0] += 1e30
    with pytest.raises(ValueError, match="score is NaN"):
        adversarial_examples(model, np.zeros((2, 30)), [0, 0], epsilon=1)
