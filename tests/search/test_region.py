"""A region's points and bounds, against brute force and general-purpose solvers."""

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from scipy.optimize import linprog

from sklearn_acl import ThreatModel
from sklearn_acl._data.table import Table
from sklearn_acl._search import Region
from sklearn_acl._threat import Adversary

from ..threat.random_threats import is_legal, legal_edits, random_case

seeds = st.integers(0, 10_000)


def bind(X, epsilon=1.0, share=None, **fields):
    adversary = Adversary(ThreatModel(**fields), Table(X), epsilon)
    rows = np.arange(X.shape[0])
    coordinates, attacked = adversary.coordinates(rows), np.ones(len(rows), dtype=bool)
    region = Region.around(adversary, coordinates, attacked, budget_share=share)
    return adversary, region


def perturbations(adversary, edits):
    """Turn edited rows, indexed by their clean ones, into perturbations."""
    cells = [
        adversary.table.encode(j, edits[name].tolist()) for j, name in enumerate(edits)
    ]
    moved = adversary.categories.expand(np.column_stack(cells))
    delta = (moved - adversary.coordinates(edits.index.to_numpy())) / adversary.unit
    delta[:, list(adversary.categories.appended)] = 0
    return delta


@settings(max_examples=8)
@given(seed=seeds, share=st.sampled_from([None, 0.6]))
def test_points_are_legal_and_bounds_hold_for_every_legal_edit(seed, share):
    X, fields = random_case(seed, 4)
    rows, shares = np.arange(4), share and np.full(4, share)
    adversary, region = bind(X, share=shares, **fields)
    generator = torch.Generator().manual_seed(seed)
    weights = torch.randn(region.low.shape, generator=generator, dtype=torch.float64)
    weights[:, list(adversary.categories.appended)] = 0
    start, best = region.sample(generator), region.maximize(weights)
    positions = start, region.project(3 * weights), region.step(start, weights, 1)
    points = [
        best,
        region.holding(start).maximize(weights),
        *map(region.snap, positions),
    ]
    for delta in points:
        moved = adversary.apply(rows, delta.numpy())
        assert is_legal(X, moved, fields, share or 1).all()
        assert adversary.is_legal(rows, delta.numpy(), shares).all()
        np.testing.assert_allclose(delta, perturbations(adversary, moved), 1e-4, 1e-6)

    edits = legal_edits(X, fields, share or 1)
    deltas, owners = perturbations(adversary, edits), edits.index.to_numpy()
    low, high = (end.numpy()[owners] for end in region.hull())
    assert ((low - 1e-9 <= deltas) & (deltas <= high + 1e-9)).all()
    values = pd.Series((deltas * weights.numpy()[owners]).sum(axis=1))
    reached = (weights * best).sum(dim=1).numpy()
    for tight in (True, False):
        bound = region.upper_bound(weights, tight=tight).numpy() + 1e-8
        assert (bound >= np.maximum(values.groupby(owners).max(), reached)).all()
        assert not region.has_closed_form or np.allclose(bound, reached)


@pytest.mark.parametrize("seed", [1, 2, 31, 38])
def test_the_adversary_tells_legal_edits_from_illegal_ones(seed):
    X, fields = random_case(seed, 2)
    adversary, _ = bind(X, **fields)
    relaxed = fields | {"constraints": [], "increase_only": [], "integer": []}
    edits = legal_edits(X, relaxed | {"max_category_changes": 2}, 1.5)
    clean, flat = (f.reset_index(drop=True) for f in (X.loc[edits.index], edits))
    expected = is_legal(clean, flat, fields)
    found = adversary.is_legal(edits.index.to_numpy(), perturbations(adversary, edits))
    assert 0 < expected.mean() < 1
    np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("norm", [np.inf, 1])
def test_linear_constraints_match_a_linear_program(norm):
    rng = np.random.default_rng(0)
    X, matrix = rng.normal(size=(30, 6)), rng.integers(-2, 3, (4, 6))
    texts = [" + ".join(f"{w} * x{j}" for j, w in enumerate(row)) for row in matrix]
    _, region = bind(X, norm=norm, constraints=[f"{text} <= 0" for text in texts])
    weights, best = rng.normal(size=X.shape), []
    # The unknowns are each column's rise and its fall.
    limits = np.vstack([np.hstack([matrix, -matrix]), np.ones(12)])
    for row, w in zip(X, weights, strict=True):
        slack = [*(-matrix @ row).clip(0), 1 if norm == 1 else 12]
        best.append(-linprog(np.r_[-w, w], limits, slack, bounds=(0, 1)).fun)
    weights = torch.tensor(weights)
    reached = (weights * region.maximize(weights)).sum(dim=1).numpy()
    bound = region.upper_bound(weights).numpy()
    assert (reached - 1e-7 <= best).all()
    assert (bound + 1e-7 >= best).all()
    assert reached.sum() > 0.99 * sum(best)
    assert bound.sum() < 1.01 * sum(best)


def test_added_words_go_to_the_best_words_that_have_room():
    rng = np.random.default_rng(0)
    counts = sparse.csr_array(rng.poisson(0.3, (20, 300)).clip(max=2))
    words = {"integer": range(300), "increase_only": range(300), "bounds": (0, 2)}
    adversary, region = bind(counts, 5.5, norm=1, **words)
    weights = torch.tensor(rng.normal(size=counts.shape))
    added = adversary.apply(np.arange(20), region.maximize(weights).numpy()) - counts
    for row, w, have in zip(
        added.toarray(), weights.numpy(), counts.toarray(), strict=True
    ):
        assert row @ w == pytest.approx(np.sort(w.repeat(2 - have))[-5:].sum())
    assert region.has_closed_form
    random = region.snap(region.sample(torch.Generator().manual_seed(0)))
    np.testing.assert_allclose(adversary.cost(np.arange(20), random.numpy()), 5)


def test_rounding_takes_a_step_that_needs_the_whole_budget():
    _, region = bind(np.zeros((2, 3)), norm=2, scale=[1, 50, 1], integer=[0, 1])
    position = torch.tensor([[0.96, 0.28, 0], [0.28, 0, 0.96]], dtype=torch.float64)
    np.testing.assert_allclose(region.snap(position), [[1, 0, 0], [0, 0, 1]], atol=2e-3)


def test_whole_numbers_tighten_the_bound_under_l2():
    _, region = bind(np.zeros((1, 9)), 1.5, norm=2, integer=range(9))
    weights = torch.full((1, 9), 1.5, dtype=torch.float64)
    assert (weights * region.maximize(weights)).sum() == pytest.approx(2)
    assert region.upper_bound(weights) == pytest.approx(2.25, rel=1e-3)
    assert region.upper_bound(weights, tight=False) == pytest.approx(4.5)


@pytest.mark.parametrize("seed", [0, 2, 31])
def test_the_bound_has_the_gradient_of_its_values(seed):
    X, fields = random_case(seed, 2)
    _, region = bind(X, **fields | {"constraints": []})
    weights = torch.tensor(np.random.default_rng(0).normal(size=region.low.shape))
    assert torch.autograd.gradcheck(
        lambda w: region.upper_bound(w, tight=False), weights.requires_grad_()
    )
