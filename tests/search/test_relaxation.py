"""The parts of a certificate, against dense sampling and worked values."""

from itertools import pairwise, product

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import softmax
from sklearn.metrics import roc_auc_score

from sklearn_acl._evaluation import intervals
from sklearn_acl._models.network.relaxation import Relaxation
from sklearn_acl._models.network.relaxation.lines import enclose
from sklearn_acl._search import Region
from sklearn_acl._search.local_network import LocalNetwork
from sklearn_acl._search.network import Activation, Affine, Normalize, PiecewiseLinear
from sklearn_acl._search.norms import NORMS, LInf
from sklearn_acl._translate import maps

N_ROWS = 6
SQUARE = torch.cartesian_prod(*[torch.linspace(-1, 1, 21, dtype=torch.float64)] * 2)


@pytest.mark.parametrize("name", ["relu", "tanh", "logistic", "log1p"])
def test_lines_enclose_an_activation_and_touch_it(name):
    ends = [-800, -40, -3, -0.999, -0.5, -1e-9, 0, 1e-14, 0.3, 0.3 + 1e-13, 2, 40, 800]
    ends = [end for end in ends if end > -1 or name != "log1p"]
    pairs = torch.combinations(torch.tensor(ends, dtype=torch.float64), 2, True)
    low, high = pairs.T[:, None]
    layer = Activation(name, low.shape[1])
    lines = enclose(layer, low, high)
    x = low + (high - low) * torch.linspace(0, 1, 4001, dtype=torch.float64)[:, None]
    room_below = layer(x) - lines.lower_slope * x - lines.lower_shift
    room_above = lines.upper_slope * x + lines.upper_shift - layer(x)
    for room in room_below, room_above:
        assert room.min() > -1e-10
        assert room.amin(dim=0).max() < 0.03


def random_network(rng, reach, n_hidden, n_components, normalize):
    def affine(n_outputs, n_inputs):
        weight = rng.normal(size=(n_outputs, n_inputs))
        return Affine(weight, rng.normal(size=n_outputs) / 2)

    widths = [8] * n_hidden + [n_components]
    layers = []
    for before, after in pairwise(widths):
        layers += [Activation("relu", before - 1), affine(after, before)]
    if normalize:
        layers += [Normalize(n_components), affine(3, n_components)]
    base, weight = (rng.normal(size=s) for s in [(N_ROWS, widths[0]), (widths[0], 2)])
    return LocalNetwork(torch.tensor(base), torch.tensor(reach * weight), layers)


def box():
    ones = torch.ones(N_ROWS, 2, dtype=torch.float64)
    return Region(LInf(), -ones, ones)


def sampled_minimum(network, weights, ball=SQUARE):
    rows = torch.arange(N_ROWS).repeat_interleave(len(ball))
    outputs = network.take(rows)(ball.repeat(N_ROWS, 1))
    return (outputs * weights[rows]).sum(dim=1).view(N_ROWS, -1).amin(dim=1)


@pytest.mark.parametrize("normalize", [False, True])
@settings(max_examples=20)
@given(
    seed=st.integers(0, 10_000),
    reach=st.sampled_from([1e-3, 0.03, 0.2, 1]),
    n_hidden=st.integers(0, 3),
    n_components=st.sampled_from([1, 2, 3, 7]),
)
def test_bounds_lie_below_the_truth(normalize, seed, reach, n_hidden, n_components):
    rng = np.random.default_rng(seed)
    network = random_network(rng, reach, n_hidden, n_components, normalize)
    weights = torch.tensor(rng.normal(size=(N_ROWS, 3 if normalize else n_components)))
    truth = sampled_minimum(network, weights)
    bounds, rows = Relaxation(network, box()), torch.arange(N_ROWS)
    for tune in False, True:
        assert (bounds.lowest(rows, weights, tune=tune) <= truth + 1e-9).all()


def staircase(rng, width):
    """A map with flat pieces, steep ones and jumps."""
    knots, values = (
        (rng.random((width, 6)) * (rng.random((width, 6)) < 0.7)).cumsum(axis=1) - 1
        for _ in range(2)
    )
    return PiecewiseLinear(maps.PiecewiseLinear(knots, values, rng.integers(2)), width)


@settings(max_examples=150)
@given(
    seed=st.integers(0, 10_000),
    norm=st.sampled_from([1, 2, np.inf]),
    kinds=st.lists(st.sampled_from(["map", "relu", 1, 2, np.inf]), max_size=3),
    first=st.sampled_from(
        [[[1, 0], [0, 1]], [[1, 0], [0, 2], [-1, 0]], [[1, 1], [0, 1]]]
    ),
    reach=st.sampled_from([0.05, 0.5, 2]),
    carried=st.integers(0, 1),
)
def test_any_order_of_maps_and_normalisations(seed, norm, kinds, first, reach, carried):
    rng, width, layers = np.random.default_rng(seed), len(first), []
    for kind in kinds:
        if kind == "map":
            layers.append(staircase(rng, width - carried))
        elif kind == "relu":
            layers.append(Activation("relu", width - carried))
        else:
            layers.append(Normalize(width - carried, kind))
        shape = (width,) * rng.integers(1, 3)
        layers.append(Affine(rng.normal(size=shape), rng.normal(size=width)))
    base = torch.tensor(rng.normal(size=(N_ROWS, width)).round(rng.integers(2)))
    network = LocalNetwork(base, reach * torch.tensor(first).double(), layers)
    weights = torch.tensor(rng.normal(size=(N_ROWS, width)))
    ball = SQUARE / SQUARE.norm(norm, dim=1, keepdim=True).clamp_min(1)
    region = Region(NORMS[norm], box().low, box().high)
    bounds = Relaxation(network, region).lowest(
        torch.arange(N_ROWS), weights, tune=True
    )
    assert (bounds <= sampled_minimum(network, weights, ball) + 1e-9).all()


def test_a_box_passes_through_maps_of_single_columns_without_loss():
    rng = np.random.default_rng(0)
    identity = Affine(np.ones(2), np.zeros(2))
    layers = [staircase(rng, 2), identity, staircase(rng, 2), identity]
    base, weights = torch.tensor(rng.normal(size=(2, N_ROWS, 2)))
    network = LocalNetwork(base, torch.ones(2).double(), layers)
    bounds = Relaxation(network, box()).lowest(torch.arange(N_ROWS), weights)
    torch.testing.assert_close(bounds, sampled_minimum(network, weights))


@pytest.mark.parametrize("normalize", [False, True])
def test_tuning_tightens(normalize):
    rng = np.random.default_rng(0)
    network = random_network(rng, 0.2 if normalize else 1, 2, 3, normalize)
    query = torch.arange(N_ROWS), torch.tensor(rng.normal(size=(N_ROWS, 3)))
    bounds = Relaxation(network, box())
    gain = bounds.lowest(*query, tune=True) - bounds.lowest(*query)
    assert gain.min() >= 0
    assert gain.max() > (1e-3 if normalize else 0.1)


@pytest.mark.parametrize("centre", [(3.0, 4.0), (-1.0, 4.0)])
def test_the_cosine_of_a_square_is_decided_at_its_corner(centre):
    eye = torch.eye(2, dtype=torch.float64)
    layers = [Normalize(2), Affine(np.array([[0.0, 0], [1, 0]]), np.zeros(2))]
    network = LocalNetwork(torch.tensor([centre] * N_ROWS).double(), eye, layers)
    weights = eye[[1] * N_ROWS]
    needed = sampled_minimum(network, weights) - 1e-6
    bounds = Relaxation(network, box())
    assert (bounds.lowest(torch.arange(N_ROWS), weights) > needed).all()


def test_the_worked_lower_limit_of_certified_accuracy(monkeypatch):
    # Reports leave 2.5% in each tail; the worked limit is one-sided, at 5%.
    monkeypatch.setattr(intervals, "_TAIL", 0.05)
    estimate = intervals.estimate_rate(np.arange(100) < 90)
    assert estimate.low == pytest.approx(0.836282, rel=1e-5)
    assert intervals.estimate_rate(np.zeros(100, dtype=bool)).low == 0


@pytest.mark.parametrize(
    ("slopes", "x", "epsilon", "by_cross_entropy", "joint"),
    [
        ([-1, 0, 1], [-2, 0.5, -1], 1.3, 1 / 3, 1 / 6),
        ([-1, 0, 2], [0.75, -2.5, 3], 1.1, 5 / 6, 2 / 3),  # above the clean 2/3
    ],
)
def test_the_worked_aucs_of_one_perturbation_per_row(
    slopes, x, epsilon, by_cross_entropy, joint
):
    """Why the AUC is classwise: raising each row's loss is not the worst case."""
    labels = np.arange(3)
    moved = np.add.outer(x, np.linspace(-epsilon, epsilon, 5))
    chances = softmax(moved[..., None] * slopes, axis=2)

    def auc(moves):
        return roc_auc_score(labels, chances[labels, moves], multi_class="ovr")

    hardest = chances[labels, :, labels].argmin(axis=1)
    assert auc(hardest) == pytest.approx(by_cross_entropy)
    assert min(map(auc, product(range(5), repeat=3))) == pytest.approx(joint)
