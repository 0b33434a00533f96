"""The paper's bound, against worked values, Monte Carlo estimates and brute force."""

from math import e, inf, log, sqrt

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sklearn_acl import AdversarialContrastiveEncoder, ThreatModel
from sklearn_acl.theory import generalization_bound
from sklearn_acl.theory._theorems import Theorems, khintchine_factor

W = np.array([[1.0, 2.0], [0.0, -1.0]])
UNIT_ROWS = np.tile(np.eye(2), (200, 1))  # 100 tuples with two negatives


def encoder_with(*weights, budget=0.1, bias=0.0, loss="hinge", **params):
    """Return an encoder whose fitted state is given, so that answers are known."""
    encoder = AdversarialContrastiveEncoder(loss=loss, **{"epsilon": 1} | params)
    encoder.layers_ = [(np.array(w), np.full(len(w), bias)) for w in weights]
    encoder.n_features_in_ = len(weights[0][0])
    encoder.epsilon_ = np.broadcast_to(budget, encoder.n_features_in_)
    encoder.loss_, encoder.loss_curve_ = loss, [0.5]
    encoder.positives_ = params.get("positives", "labels")
    encoder.preprocessor_ = encoder.reference_rows_ = None
    encoder.normalize_ = False
    return encoder


def bound_of(*weights, options=None, **params):
    encoder = encoder_with(*weights, n_negatives=2, **params)
    return generalization_bound(encoder, UNIT_ROWS, **options or {})


def fit(X, y, **params):
    params = {"loss": "logistic", "hidden_layer_sizes": (8,), "max_iter": 1} | params
    return AdversarialContrastiveEncoder(**params, random_state=0).fit(X, y)


@pytest.fixture(scope="module")
def data():
    y = np.arange(60) % 2
    return np.random.default_rng(0).normal(size=(60, 3)) + y[:, None], y


@pytest.mark.parametrize(
    ("weights", "p", "expected"),
    [
        ([W], 2, [2.44949, 2.79590, 13.8517, 114.887, 171452]),
        ([W], 1, [3.23607, 3.69372, 14.9656, 200.518, 424664]),
        ([W / 100], 2, [0.0244949, 0.0279590, 0, 0.0114887, 10.6405]),
        ([W, [[1.0, 1.0]]], 2, [3.46410, 3.95400, 15.2379, 487.423, 1047377]),
    ],
)
def test_worked_values(weights, p, expected):
    bound = bound_of(*weights, options={"p": p})
    parts = bound.weight_norm, bound.feature_bound, bound.log_cover_size
    found = [*parts, bound.rademacher_constant, bound.gap]
    assert found == pytest.approx(expected, rel=1e-5)
    assert (bound.n_tuples, bound.vacuous, bound.plug_in) == (100, True, True)
    assert "(vacuous; plug-in)" in str(bound)


def test_worked_intermediate_values():
    theorems = Theorems(
        loss="hinge",
        n=100,
        k=2,
        d=2,
        widths=(2,),
        p=2,
        R=6**0.5,
        B_x=1,
        B_eps=0.02**0.5,
    )
    found = theorems.margin_shift / 0.1, theorems.loss_bound, theorems.log_factor
    assert found == pytest.approx((16.9706, 16.6341, 25.8952), rel=1e-5)
    assert theorems.n_levels == 3
    assert khintchine_factor(64, p=1) == pytest.approx(4.43660, rel=1e-5)


@pytest.mark.parametrize(
    ("n", "d", "width", "expected"),
    [(178, 13, 8, 7.0e3), (70_000, 784, 64, 1.0e6), (60_000, 3072, 64, 5.2e6)],
)
def test_worked_magnitudes(n, d, width, expected):
    weight = np.eye(width, d) / sqrt(width)
    encoder = encoder_with(weight, budget=0.01, loss="logistic", n_negatives=10)
    bound = generalization_bound(encoder, np.eye(1, d), n_tuples=n)
    assert float(f"{bound.relative_gap:.1e}") == expected


def test_the_worked_size_at_which_it_stops_being_vacuous():
    encoder = encoder_with(
        np.eye(64, 784) / 8, budget=0.01, loss="logistic", n_negatives=10
    )
    fewer, more = (
        generalization_bound(encoder, np.eye(1, 784), n_tuples=n * 10**18)
        for n in (25, 35)
    )
    assert (fewer.vacuous, more.vacuous) == (True, False)
    assert "not vacuous" in str(more)


def test_theorems_1_3_and_4_as_the_paper_writes_them():
    """Here M and the complexity are spelt out, which only a tiny case allows."""
    bound = bound_of(W, loss="logistic", options={"empirical_risk": 0.3})
    n, k, mu, gamma, feature = 100, 2, 1 / 100, 0.3, bound.feature_bound
    eta, B = 2 * sqrt(2) * 6, bound.loss_bound

    def size_and_complexity(radius):
        points = n * k * (3 * 0.1 / radius) ** 2
        return points, bound.rademacher_constant / sqrt(points)

    points, complexity = size_and_complexity(mu / (2 * eta))
    logarithm = log(128 * e * feature**4 * points / mu**2)
    theorem_1 = 1 + 256 * points * logarithm**2 / mu**2 * complexity**2
    assert bound.log_covering_number == pytest.approx(theorem_1)
    assert bound.log_rademacher == pytest.approx(log(complexity))

    points, complexity = size_and_complexity(mu / (2 * sqrt(2 * gamma) * eta))
    logarithm = log(256 * e * feature**4 * gamma * points / mu**2)
    theorem_3 = 1 + 512 * points * gamma * logarithm**2 / mu**2 * complexity**2
    assert bound.local_log_covering_number == pytest.approx(theorem_3)

    fast = (B + feature**4) / n + points / n * complexity**2
    slow = (sqrt(B) + feature**2) / sqrt(n) + sqrt(points / n) * complexity
    assert bound.fast_rate_order == pytest.approx(fast + slow * sqrt(gamma))


def test_the_hinge_loss_has_no_fast_rate():
    bound = bound_of(W)
    assert bound.fast_rate_order is bound.local_log_covering_number is None


def test_the_printed_linear_form_agrees_at_p_2_and_is_infinite_at_p_1():
    bound = bound_of(W)
    assert bound.printed_rademacher_constant == pytest.approx(bound.rademacher_constant)
    assert bound_of(W, options={"p": 1}).printed_rademacher_constant == inf


@pytest.mark.parametrize("width", [1, 7, 8, 64, 5000])
@pytest.mark.parametrize("p", [1.01, 1.3, 2])
def test_khintchine_factor_is_the_minimum_over_a_grid(width, p):
    t = np.linspace(2, p / (p - 1), 20_000)
    best = (width ** (1 / t) * np.sqrt(t - 1)).min()
    assert khintchine_factor(width, p) == pytest.approx(best, rel=1e-5)


def estimate_rademacher_constant(weights, p):
    """Estimate √N times the complexity, on N attacked triples of unit rows.

    Gradient ascent seeks the supremum among weights with the norms of those given.
    """
    generator, n_draws, n_points = torch.Generator().manual_seed(0), 200, 8
    rows = torch.randn(3, n_points, 2, generator=generator)
    rows = rows / rows.norm(dim=2, keepdim=True)
    rows[0] += 0.1 * rows[0].sign()
    signs = torch.randint(2, (n_draws, n_points), generator=generator) * 2 - 1
    free = [torch.randn(n_draws, *w.shape, generator=generator) for w in weights]

    def correlations():
        x = rows[:, None]
        for depth, (weight, direction) in enumerate(zip(weights, free, strict=True)):
            order = 2 if depth else p
            norm = np.linalg.norm(np.linalg.norm(weight, axis=1), order)
            scale = norm / direction.norm(dim=2).norm(order, dim=1)
            x = (x.relu() if depth else x) @ (direction * scale[:, None, None]).mT
        return (signs * (x[0] * (x[1] - x[2])).sum(dim=2)).mean(dim=1)

    optimizer = torch.optim.Adam([w.requires_grad_() for w in free], 0.2, eps=1e-20)
    for _ in range(40):
        optimizer.zero_grad()
        (-correlations().sum()).backward()
        optimizer.step()
    return correlations().mean().item() * sqrt(n_points)


@pytest.mark.parametrize(("weights", "p"), [([W], 2), ([W], 1), ([W, W], 2)])
def test_a_monte_carlo_rademacher_estimate_stays_below_the_bound(weights, p):
    constant = bound_of(*weights, options={"p": p}).rademacher_constant
    assert constant / 300 < estimate_rademacher_constant(weights, p) < constant


def test_the_printed_network_form_fails_for_small_weights():
    weights = [W / 100, W / 100]
    bound, estimate = bound_of(*weights), estimate_rademacher_constant(weights, 2)
    assert bound.printed_rademacher_constant < estimate < bound.rademacher_constant


def test_a_linear_bias_is_the_weight_of_a_constant_input():
    appended = encoder_with(np.c_[W, [3, 3]], budget=[0.1, 0.1, 0], n_negatives=2)
    expected = generalization_bound(appended, np.c_[UNIT_ROWS, np.ones(400)])
    assert bound_of(W, bias=3.0).gap == pytest.approx(expected.gap)


@pytest.mark.parametrize(("norm", "radius"), [(inf, 0.5), (2, 0.4), (1, 0.4)])
def test_uneven_budgets_count_by_their_longest_perturbation(norm, radius):
    bound = bound_of(W, budget=[0.3, 0.4], threat=ThreatModel(norm=norm))
    assert bound.feature_bound == pytest.approx(6**0.5 * (1 + radius))


def test_the_union_bound_rounds_the_norm_up_and_shares_delta():
    strict = bound_of(W, options={"union_bound": True, "max_norm": 1})
    rounded = bound_of(W * 4 / 6**0.5, options={"delta": 0.05 / 12})
    assert (strict.weight_norm, strict.plug_in) == (4, False)
    assert strict.gap == pytest.approx(rounded.gap)


@pytest.mark.parametrize(
    ("epsilon", "scale", "plug_in"),
    [("auto", None, True), (0.1, "std", True), (0.1, 1.0, False)],
)
def test_a_budget_read_from_the_rows_is_plugged_in_too(epsilon, scale, plug_in):
    options, threat = {"union_bound": True, "max_norm": 1}, ThreatModel(scale=scale)
    bound = bound_of(W, options=options, epsilon=epsilon, threat=threat)
    assert bound.plug_in is plug_in


def test_degenerate_cases_stay_finite():
    assert bound_of(W, budget=0.0).log_cover_size == 0
    bound = bound_of(0 * W, loss="logistic", options={"empirical_risk": 0})
    assert np.isfinite([bound.gap, bound.local_log_covering_number]).all()


@pytest.mark.parametrize(
    "params", [{"backbone": "linear"}, {"loss": "hinge", "fit_intercept": False}]
)
@pytest.mark.parametrize("container", [pd.DataFrame, sparse.csr_matrix])
def test_the_feature_bound_holds_for_a_real_fit(data, params, container):
    X, y = data
    encoder = fit(container(X), y, **params)
    bound = generalization_bound(encoder, container(X))
    moved = encoder.transform(container(X + encoder.epsilon_ * np.sign(X)))
    assert np.linalg.norm(moved, axis=1).max() <= bound.feature_bound
    assert (bound.n_tuples, bound.n_negatives) == (20, 1)


@pytest.mark.parametrize(
    ("params", "advice"),
    [
        ({"loss": "nt_xent"}, '(?s)loss="logistic".*fit_intercept=False'),
        ({"loss": "block", "backbone": "linear"}, 'loss="logistic"'),
        ({"backbone": "linear", "preprocessor": StandardScaler()}, "preprocessor=None"),
    ],
)
def test_a_refusal_names_every_setting_to_change(data, params, advice):
    with pytest.raises(ValueError, match=advice):
        generalization_bound(fit(*data, **params), data[0])


def test_category_switches_are_refused():
    with pytest.raises(ValueError, match="without categories and one_hot"):
        bound_of(W, threat=ThreatModel(one_hot=[[0, 1]]))


@pytest.mark.parametrize(
    "option",
    [
        {"delta": 0},
        {"delta": 1},
        {"p": 3},
        {"p": 0.5},
        {"n_tuples": 0},
        {"n_negatives": 0},
        {"n_negatives": 399},
        {"max_norm": 0.5},
        {"union_bound": "yes"},
        {"empirical_risk": -1},
    ],
)
def test_a_bad_option_is_named(option):
    with pytest.raises(ValueError, match=next(iter(option))):
        bound_of(W, options=option)


def test_it_wants_a_fitted_encoder_and_its_rows():
    with pytest.raises(NotFittedError):
        generalization_bound(AdversarialContrastiveEncoder(), UNIT_ROWS)
    with pytest.raises(ValueError, match="From a Pipeline, pass that step"):
        generalization_bound(make_pipeline(encoder_with(W)), UNIT_ROWS)
    with pytest.raises(ValueError, match="expecting 2 features"):
        generalization_bound(encoder_with(W), np.eye(3))
    with pytest.raises(ValueError, match="contains NaN"):
        generalization_bound(encoder_with(W), [[None, 1]] * 3)


def test_column_maps_are_outside_the_theorems(data):
    encoder = fit(*data, loss="block", column_maps=True)
    with pytest.raises(ValueError, match="column_maps=False"):
        generalization_bound(encoder, data[0])
