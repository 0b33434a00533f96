"""The draws of (row, class) pairs, against the distribution that they stand for."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from sklearn_acl._training.sampling import ClassSampler, Labels


def sampler(targets, sample_weight, class_weight, attacked=(True, True)):
    codes = targets.argmax(axis=1)
    labels = Labels(codes, sample_weight, np.array(class_weight), np.array(attacked))
    return ClassSampler(labels, targets, balance=1, seed=0)


@settings(max_examples=10, deadline=None)
@given(seed=st.integers(0, 999))
def test_two_classes_share_the_loss_equally_and_rows_share_it_by_weight(seed):
    rng = np.random.default_rng(seed)
    targets, weights = rng.dirichlet([3, 0.5], 12), rng.lognormal(size=12)
    draw, n_epochs = sampler(targets, weights, [1, 3]), 1000
    found = np.zeros_like(targets)
    for draws in (draw() for _ in range(n_epochs)):
        np.add.at(found, (draws.rows, draws.classes), draws.weights / (12 * n_epochs))
        carried = draws.rows[draws.carries]
        assert len(set(carried)) == len(carried)
    masses = weights[:, None] * targets
    np.testing.assert_allclose(found, masses / masses.sum(axis=0) / 2, atol=0.008)
    totals = masses.sum(axis=0) * [1, 3]
    np.testing.assert_allclose(draw.priors, totals / totals.sum())


def test_a_row_is_attacked_when_it_is_drawn_as_the_attackers_class():
    draws = sampler(np.full((50, 2), 0.5), np.ones(50), [1, 1], (False, True))()
    assert 10 < draws.classes.sum() < 40
    np.testing.assert_array_equal(draws.attacked, draws.classes == 1)
