"""The two measures of the paper's experiments, against brute force and closed forms."""

from itertools import combinations, pairwise, product

import numpy as np
import pytest
import torch
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import NearestCentroid

from benchmarks.paper import measures
from benchmarks.paper.design import ATTACK_STEPS
from benchmarks.paper.measures import Attacker, draw_tuples

EPSILON, TEMPERATURE = 0.2, 0.5


@pytest.fixture(autouse=True)
def several_parts(monkeypatch):
    monkeypatch.setattr(measures, "_ROWS_PER_ATTACK", 25)


def make_rows(n_classes, n_features):
    rng = np.random.default_rng(0)
    y = rng.permutation(60) % n_classes
    X = rng.normal(size=(n_classes, n_features))[y] + rng.normal(size=(60, n_features))
    return X.astype(np.float32), y


def make_embedding(*widths):
    """It takes arrays as well as tensors."""
    rng = np.random.default_rng(1)
    shapes = pairwise(widths)
    weights = [rng.normal(size=shape).astype(np.float32) for shape in shapes]

    def embed(x):
        for depth, weight in enumerate(weights):
            x = x * (x > 0) if depth else x
            x = x @ (torch.tensor(weight) if torch.is_tensor(x) else weight)
        return x

    return embed


def nt_xent(embed, points, positive, negatives):
    """SimCLR's loss as it is usually written, for each of an anchor's points."""
    anchors, keys = embed(points), embed(np.vstack([positive, negatives]))
    lengths = np.outer(np.linalg.norm(anchors, axis=1), np.linalg.norm(keys, axis=1))
    odds = np.exp(anchors @ keys.T / lengths / TEMPERATURE)
    return -np.log(odds[:, 0] / odds.sum(axis=1))


@pytest.mark.parametrize("widths", [(2, 5), (2, 16, 5)], ids=["linear", "network"])
@pytest.mark.parametrize("is_bounded", [False, True])
def test_the_risk_is_the_worst_on_a_fine_grid(widths, is_bounded):
    (X, y), embed = make_rows(3, 2), make_embedding(*widths)
    X, limit = (X.clip(-1, 1), 1) if is_bounded else (X, np.inf)
    # The cosine turns fastest near the origin, where any local search can miss.
    X = np.where(abs(X).max(axis=1, keepdims=True) < 2 * EPSILON, X + 0.6, X)
    tuples = draw_tuples(y, 60, 4, seed=0)
    grid = np.array(list(product(np.linspace(-EPSILON, EPSILON, 41), repeat=2)))
    losses = np.array(
        [
            nt_xent(embed, (X[a] + grid).clip(-limit, limit), X[p], X[n])
            for a, p, n, _ in zip(*tuples, strict=True)
        ]
    )
    clean, worst = losses[:, len(grid) // 2].mean(), losses.max(axis=1).mean()
    bounds = tuple(np.float32([[-1, -1], [1, 1]])) if is_bounded else None

    def risk(epsilon):
        attacker = Attacker(epsilon, bounds, ATTACK_STEPS)
        return measures.adversarial_risk(embed, X, tuples, attacker, TEMPERATURE)

    assert risk(0) == pytest.approx(clean, rel=1e-5)
    assert risk(EPSILON) - clean == pytest.approx(worst - clean, rel=0.02)


@pytest.mark.parametrize("n_classes", [2, 4])
def test_the_heads_auc_is_the_closed_form_of_a_linear_encoder(n_classes):
    (X, y), embed = make_rows(n_classes, 6), make_embedding(6, 3)
    tuples, weight = draw_tuples(y, 60, 1, seed=0), embed(np.eye(6))
    centroids = NearestCentroid().fit(embed(X), y).centroids_
    rows, own, aucs = X[tuples.anchors], y[tuples.anchors], []
    for a, b in combinations(range(n_classes), 2):
        slope = weight @ (centroids[b] - centroids[a])
        scores = rows @ slope + EPSILON * abs(slope).sum() * np.where(own == a, 1, -1)
        counts = np.isin(own, [a, b]) & np.isin(tuples.rivals, [a, b])
        aucs.append(roc_auc_score(own[counts] == b, scores[counts]))
    means, attacker = measures.class_means(embed, X, y), Attacker(EPSILON, None, 1)
    found = measures.adversarial_auc(embed, means, X, y, tuples, attacker)
    assert found == pytest.approx(np.mean(aucs))
    assert 0.5 < found < 0.99


@pytest.mark.parametrize(("n", "copies"), [(20, {0, 1}), (100, {1}), (6000, {100})])
def test_tuples_follow_the_classes(n, copies):
    y = np.random.default_rng(0).permutation(np.repeat([0, 1, 2], [5, 15, 40]))
    anchors, positives, negatives, rivals = draw_tuples(y, n, 7, seed=0)
    assert set(np.bincount(anchors, minlength=60)) == copies
    assert (y[positives] == y[anchors]).all()
    assert (positives != anchors).all()
    assert (y[negatives] != y[anchors, None]).all()
    assert (rivals != y[anchors]).all()
    if n == 6000:
        assert set(positives) == set(range(60))
        assert set(negatives[y[anchors] == 1].ravel()) == set(np.flatnonzero(y != 1))
