"""Projections and linear maximisers against general-purpose solvers."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize

from sklearn_acl._search.norms import NORMS

seeds = st.integers(0, 10_000)


def random_case(seed):
    rng = np.random.default_rng(seed)
    width = rng.integers(1, 7)
    low, high = rng.choice([0, 0.2, 0.55, 1], size=(2, width))
    vector = (
        rng.normal(size=width) * rng.choice([0.1, 1, 5]) * (rng.random(width) > 0.2)
    )
    return vector, -low, high


def ours(method, *arrays):
    return method(*(torch.tensor(array)[None] for array in arrays))[0].numpy()


def solve(cost, norm, low, high):
    """Minimise over the ball and the box, with x = plus - minus to keep it smooth."""
    width = len(low)
    constraints = {
        np.inf: [],
        2: [{"type": "ineq", "fun": lambda z: 1 - z @ z}],
        1: [{"type": "ineq", "fun": lambda z: 1 - z.sum()}],
    }
    result = minimize(
        lambda z: cost(z[:width] - z[width:]),
        np.zeros(2 * width),
        bounds=[(0, limit + 1e-12) for limit in (*high, *-low)],
        constraints=constraints[norm],
        method="SLSQP",
        options={"ftol": 1e-13, "maxiter": 500},
    )
    return result.x[:width] - result.x[width:]


@pytest.mark.parametrize("norm", NORMS)
@given(seed=seeds)
def test_projection_matches_a_solver(norm, seed):
    point, low, high = random_case(seed)
    expected = solve(lambda x: ((x - point) ** 2).sum(), norm, low, high)
    projected = ours(NORMS[norm].project, point, low, high)
    np.testing.assert_allclose(projected, expected, atol=1e-4)


@pytest.mark.parametrize("norm", NORMS)
@given(seed=seeds)
def test_maximiser_is_legal_and_matches_a_solver(norm, seed):
    weights, low, high = random_case(seed)
    best = ours(NORMS[norm].maximize, weights, low, high)
    assert np.linalg.norm(best, norm) <= 1 + 1e-12
    assert ((low <= best) & (best <= high)).all()
    expected = solve(lambda x: -weights @ x, norm, low, high)
    assert weights @ best == pytest.approx(weights @ expected, abs=1e-5)
