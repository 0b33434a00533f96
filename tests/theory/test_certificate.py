"""The held-out certificate, against worked values, brute force and a known risk."""

import tracemalloc
from itertools import pairwise, product
from math import inf, log

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from sklearn_acl import AdversarialContrastiveEncoder, ThreatModel
from sklearn_acl._training import Embedding
from sklearn_acl.theory import _tuples, generalization_bound, risk_certificate
from sklearn_acl.theory._attacker import Attacker
from sklearn_acl.theory._confidence import bernstein, hoeffding
from sklearn_acl.theory._losses import tuple_losses
from sklearn_acl.theory._margins import TupleMargins
from sklearn_acl.theory._tuples import tuples_by_class, tuples_by_view

from .test_bound import W, encoder_with

# The first column is flat around 0, and very steep just beside that.
PLATEAUS = np.array([0]), np.array([[-2, -0.3, 0.3, 0.4]]), np.array([[-1.0, 0, 0, 3]])


def blobs(n_rows, seed=0):
    rng = np.random.default_rng(seed)
    y = rng.integers(2, size=n_rows)
    return rng.uniform(-1, 1, size=(n_rows, 2)) + np.outer(2 * y - 1, [2, 0]), y


def jitter(X, rng):
    X = X.toarray() if sparse.issparse(X) else X
    return X + rng.uniform(-0.1, 0.1, X.shape)


def margins_of(layers, ball, temperature, maps=None):
    return TupleMargins(Embedding(layers, False, maps), ball, temperature)


def test_worked_margins_and_losses():
    rows = np.array([[0.6, 0], [0.8, 0], [0, 0.6], [0, -0.6]])
    margins = margins_of([(W, np.zeros(2))], Attacker(np.full(2, 0.1), inf), None)
    lowest = margins.lowest(rows[None])
    assert lowest[0] == pytest.approx([-0.42, 0.54])
    assert tuple_losses("hinge", lowest) == pytest.approx(1.42)
    assert tuple_losses("logistic", lowest) == pytest.approx(1.13292, rel=1e-5)

    corners = rows[0] + np.array(list(product([-0.1, 0.1], repeat=2)))
    attacked = corners @ W.T @ W @ (rows[1] - rows[2:]).T
    assert tuple_losses("logistic", attacked).max() == pytest.approx(0.984934, rel=1e-5)


def test_worked_confidence_bounds():
    values = 0.2 + np.tile([-1, 1], 500) * np.sqrt(0.01 * 999 / 1000)
    assert hoeffding(values, 1, 0.05) == pytest.approx(0.238702, rel=1e-5)
    assert bernstein(values, 1, 0.05) == pytest.approx(0.217205, rel=1e-5)


def brute_force_margins(layers, ball, temperature, tuples, maps=None):
    """Try a fine grid of the two-dimensional ball, out to its rim."""

    def embed(x):
        x = x.copy()
        for column, knots, values in zip(*(maps or ()), strict=True):
            x[..., column] = np.interp(x[..., column], knots, values)
        for depth, (weight, bias) in enumerate(layers):
            x = (x.clip(min=0) if depth else x) @ weight.T + bias
        return x / np.linalg.norm(x, axis=-1, keepdims=True) if temperature else x

    angles = np.linspace(0, 2 * np.pi, 361)
    rim = np.column_stack([np.cos(angles), np.sin(angles)])
    rim /= np.linalg.norm(rim, ball.norm, axis=1, keepdims=True)
    moves = np.vstack([rim, 0.6 * rim, 0.3 * rim]) * ball.budget
    gaps = embed(tuples[:, 1:2]) - embed(tuples[:, 2:])
    margins = embed(tuples[:, :1] + moves) @ gaps.transpose(0, 2, 1)
    return margins.min(axis=1) / (temperature or 1)


@pytest.mark.parametrize("norm", [inf, 2, 1])
@pytest.mark.parametrize("temperature", [None, 0.5])
@pytest.mark.parametrize("widths", [(2, 3), (2, 4, 1), (2, 5, 4, 3)])
@pytest.mark.parametrize("size", [0, 0.02, 0.2, 1])
@pytest.mark.parametrize("maps", [None, PLATEAUS], ids=["plain", "plateaus"])
def test_no_attack_beats_the_margins(norm, temperature, widths, size, maps):
    rng = np.random.default_rng(0)
    layers = [
        (rng.normal(size=(m, n)), rng.normal(size=m)) for n, m in pairwise(widths)
    ]
    ball = Attacker(size * np.array([1, 0.3]), norm)
    tuples = rng.normal(size=(30, 4, 2))
    margins = margins_of(layers, ball, temperature, maps)
    lowest = margins.lowest(tuples)
    truth = brute_force_margins(layers, ball, temperature, tuples, maps)
    assert (lowest <= truth + 1e-9).all()
    assert lowest.min() >= margins.floor(np.linalg.norm(tuples, axis=2).max())
    if size == 0 or (len(layers) == 1 and temperature is None and maps is None):
        np.testing.assert_allclose(lowest, truth, atol=5e-3)


@pytest.mark.parametrize("temperature", [None, 0.5])
@pytest.mark.parametrize("size", [0.02, 1])
def test_the_margins_are_no_looser_than_spectral_norms_make_them(temperature, size):
    rng = np.random.default_rng(0)
    first, last = rng.normal(size=(5, 2)), rng.normal(size=(3, 5))
    tuples = rng.normal(size=(30, 4, 2))
    embedded = (tuples @ first.T + 1).clip(min=0) @ last.T + 1
    drift = np.linalg.norm(first, 2) * np.linalg.norm(last, 2) * size * 2**0.5
    if temperature:
        lengths = np.linalg.norm(embedded, axis=2, keepdims=True)
        embedded, drift = embedded / lengths, (2 * drift / lengths[:, 0]).clip(max=2)
    gaps = embedded[:, 1:2] - embedded[:, 2:]
    plain = (embedded[:, :1] * gaps).sum(axis=2) - drift * np.linalg.norm(gaps, axis=2)
    plain = plain.clip(min=-2) / temperature if temperature else plain
    layers, ball = (
        [(first, np.ones(5)), (last, np.ones(3))],
        Attacker(np.full(2, size), inf),
    )
    assert (margins_of(layers, ball, temperature).lowest(tuples) >= plain - 1e-9).all()


def test_a_network_whose_units_cannot_switch_is_bounded_exactly():
    rng = np.random.default_rng(0)
    hidden = rng.normal(size=(4, 2)), np.array([20.0, 20, -20, 20])
    layers = [hidden, (rng.normal(size=(3, 4)), np.zeros(3))]
    ball = Attacker(np.full(2, 0.5), inf)
    tuples = rng.normal(size=(10, 3, 2))
    truth = brute_force_margins(layers, ball, None, tuples)
    np.testing.assert_allclose(margins_of(layers, ball, None).lowest(tuples), truth)


@pytest.mark.parametrize("inequality", ["bernstein", "hoeffding"])
def test_it_covers_a_known_risk_at_its_stated_rate(inequality):
    """With f(x) = x/2 on three values of x, the risk is a finite sum."""
    values, odds = [-1.0, 0.0, 1.0], np.array([[0.7, 0.2, 0.1], [0.1, 0.2, 0.7]])
    risk = sum(
        odds[c, a] * odds[c, p] * odds[1 - c, n] / 2
        * max(1 - (values[a] + move) * (p - n) / 4 for move in (-0.2, 0.2))
        for c, a, p, n in product(range(2), range(3), range(3), range(3))
    )  # fmt: skip
    encoder, rng = encoder_with([[0.5]], budget=0.2), np.random.default_rng(0)

    def certify():
        y = rng.integers(2, size=1500)
        X = rng.choice(values, size=1500, p=odds[0]) * (1 - 2 * y)
        options = {"inequality": inequality, "max_norm": 1, "random_state": rng}
        return risk_certificate(encoder, X[:, None], y, delta=0.2, **options)

    certificates = [certify() for _ in range(100)]
    bounds = np.array([certificate.upper_bound for certificate in certificates])
    means = [certificate.empirical_risk for certificate in certificates]
    assert (bounds < risk).mean() <= 0.2
    assert bounds.mean() < risk + 0.08
    assert np.mean(means) == pytest.approx(risk, abs=0.005)


def test_tuples_share_no_row_and_keep_the_class_proportions():
    y = np.repeat(["a", "b", "c"], [6000, 3000, 1000])
    rows, rng = np.arange(len(y)), np.random.default_rng(0)
    index = tuples_by_class(y[:, None], rows, y, 2, rng).members
    anchors, positives, negatives = y[index[:, 0]], y[index[:, 1]], y[index[:, 2:]]
    assert len(np.unique(index)) == index.size > 4000
    assert (anchors == positives).all()
    assert (negatives != anchors[:, None]).all()
    assert (anchors == "a").mean() == pytest.approx(0.6, abs=0.04)
    assert (negatives[anchors == "a"] == "b").mean() == pytest.approx(0.75, abs=0.04)


def test_a_negative_is_a_view_of_a_row_that_no_other_tuple_uses():
    X, rng = np.arange(31.0)[:, None], np.random.default_rng(0)
    (rows,) = tuples_by_view(X, lambda batch: batch + 100, 2, None, rng).batches()
    values = rows[..., 0]
    assert (values[:, 1] == values[:, 0] + 100).all()
    assert len(np.unique(values[:, 1:])) == 30


@pytest.mark.parametrize("positives", ["labels", "neighbors", "corruption", jitter])
def test_dense_and_sparse_rows_give_one_certificate(positives):
    X, y = blobs(600)
    y = y if positives == "labels" else None
    encoder = encoder_with(np.eye(2), loss="nt_xent", positives=positives)
    dense, other = (
        risk_certificate(encoder, rows, y) for rows in (X, sparse.csr_array(X))
    )
    assert dense.upper_bound == pytest.approx(other.upper_bound)
    assert dense.constant_risk == pytest.approx(log(2))
    assert dense.empirical_risk < 1.2  # with unrelated positives it is about 2


@pytest.mark.parametrize("dtype", [np.float32, np.uint8, bool])
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array, pd.DataFrame])
def test_neither_dtype_nor_batch_size_changes_a_result(dtype, container, monkeypatch):
    X, y = blobs(90)
    X = (40 * X + 120).astype(dtype) * (X > 0)  # their squares overflow a byte
    encoder = encoder_with(W / 100, [[1.0, -1.0]])

    def results(rows):
        certificate = risk_certificate(encoder, rows, y, max_norm=300)
        return certificate.upper_bound, generalization_bound(encoder, rows).gap

    expected = results(X.astype(np.float64))
    monkeypatch.setattr("sklearn_acl._memory._CELLS_PER_BATCH", 20)
    assert results(container(X)) == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize("positives", ["labels", "neighbors", "corruption", jitter])
@pytest.mark.parametrize("storage", ["sparse", "memmap"])
def test_large_rows_are_read_a_batch_at_a_time(
    positives, storage, tmp_path, monkeypatch
):
    monkeypatch.setattr("sklearn_acl._memory._CELLS_PER_BATCH", 2**14)
    monkeypatch.setattr(_tuples, "_MAX_POOL_SIZE", 50)
    n_rows, n_columns = 3000, 500
    X = (np.random.default_rng(0).random((n_rows, n_columns)) < 0.01).astype(np.float32)
    np.save(path := tmp_path / "rows.npy", X)
    X = sparse.csr_matrix(X) if storage == "sparse" else np.load(path, mmap_mode="r")
    y = np.arange(n_rows) % 2 if positives == "labels" else None
    encoder = encoder_with(np.eye(2, n_columns), positives=positives)
    tracemalloc.start()
    try:
        generalization_bound(encoder, X)
        risk_certificate(encoder, X, y, max_norm=10)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 2 * n_rows * n_columns  # half of one dense float32 copy


@pytest.mark.parametrize("positives", ["corruption", lambda X: np.add(X, 1, out=X)])
def test_a_view_leaves_the_rows_and_its_anchor_alone(positives):
    X = np.arange(60.0).reshape(30, 2) * 10
    tuples = tuples_by_view(X.copy(), positives, 2, None, np.random.default_rng(0))
    (rows,) = tuples.batches()
    np.testing.assert_array_equal(tuples.X, X)
    np.testing.assert_array_equal(rows[:, 0], X[tuples.members[:, 0]])


def test_max_norm_must_bound_the_positives_too():
    encoder = encoder_with(W, positives="corruption")
    with pytest.raises(ValueError, match="every possible view of a row"):
        risk_certificate(encoder, np.tile(np.eye(2), (50, 1)), max_norm=1)


def test_results_are_plain_python_values():
    encoder = encoder_with(np.diag([1.0, 9]), budget=[0.4, 0.01])
    X, y = blobs(60)
    results = (
        risk_certificate(encoder, X, y, max_norm=4),
        generalization_bound(encoder, X),
    )
    kinds = {type(value) for result in results for value in vars(result).values()}
    assert kinds <= {bool, int, float, str, type(None)}


@pytest.mark.parametrize(
    "params",
    [
        {"backbone": "linear", "loss": "nt_xent"},
        {"backbone": "linear", "loss": "hinge"},
        {"hidden_layer_sizes": (16,), "loss": "block"},
        {"hidden_layer_sizes": (16,), "column_maps": True},
    ],
)
def test_a_real_fit_is_certified_to_beat_a_constant_encoder(params):
    X, y = blobs(200)
    columns = ["width", "height"]
    encoder = AdversarialContrastiveEncoder(
        **params, epsilon=0.05, n_components=2, max_iter=15, random_state=0
    ).fit(pd.DataFrame(X, columns=columns), y)
    X_new, y_new = blobs(9000, seed=1)
    certificate = risk_certificate(encoder, pd.DataFrame(X_new, columns=columns), y_new)
    assert certificate.upper_bound < certificate.constant_risk
    assert not certificate.vacuous
    assert certificate.capped == (params.get("loss") == "hinge")
    with pytest.raises(ValueError, match="held out"):
        risk_certificate(encoder, pd.DataFrame(X, columns=columns)[::-1], y[::-1])


@pytest.mark.parametrize("has_labels", [True, False])
@pytest.mark.parametrize("decimals", [1, 9], ids=["repeated rows", "distinct rows"])
def test_training_rows_are_refused_and_rows_that_repeat_by_chance_are_not(
    has_labels, decimals
):
    X, y = blobs(900)
    X = X.round(decimals)
    encoder = AdversarialContrastiveEncoder(
        backbone="linear", loss="nt_xent", epsilon=0.05, max_iter=1, random_state=0
    ).fit(X[:300], y[:300] if has_labels else None)
    assert np.isin(X[300:] @ [1, 1j], X[:300] @ [1, 1j]).any() == (decimals == 1)
    assert risk_certificate(encoder, X[300:], y[300:]).n_tuples > 100
    for rows in [slice(100), slice(None)] + [slice(270, None)] * (decimals > 1):
        with pytest.raises(ValueError, match="held out"):
            risk_certificate(encoder, X[rows], y[rows])


def test_the_limit_of_the_loss_never_comes_from_the_held_out_rows():
    X, y = blobs(300)
    encoder = encoder_with(np.eye(2), budget=[0.3, 0.4])
    with pytest.raises(ValueError, match="Pass max_norm"):
        risk_certificate(encoder, X, y)
    known = risk_certificate(encoder, X, y, max_norm=4)
    assert (known.loss_bound, known.capped) == (1 + 2 * 4 * 4.5, False)
    capped = risk_certificate(encoder, X, y, max_loss=2)
    assert (capped.loss_bound, capped.capped) == (2, True)
    assert "capped at 2" in str(capped)


def test_a_few_rows_give_a_vacuous_certificate():
    certificate = risk_certificate(encoder_with(W), *blobs(20), max_norm=4)
    assert certificate.vacuous
    assert "vacuous" in str(certificate)


def test_unlabelled_rows_are_left_out():
    X, y = blobs(300)
    encoder = encoder_with(W, loss="nt_xent", unlabeled=-1)
    hidden = np.where(np.arange(300) < 100, y, -1)
    expected = risk_certificate(encoder, X[:100], y[:100])
    assert risk_certificate(encoder, X, hidden) == expected


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ({"y": None}, "pass the labels as y"),
        ({"y": np.zeros(30)}, "at least 2 classes"),
        ({"y": [0, 1]}, "inconsistent numbers of samples"),
        ({"n_negatives": 40}, "lower n_negatives"),
        ({"max_norm": 1}, "Raise max_norm"),
        ({"max_loss": 0}, "max_loss"),
        ({"inequality": "markov"}, "inequality"),
        ({"delta": 2}, "delta"),
    ],
)
def test_a_bad_argument_is_explained(option, message):
    X, y = blobs(30)
    with pytest.raises(ValueError, match=message):
        risk_certificate(encoder_with(W, loss="nt_xent"), X, **{"y": y} | option)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"threat": ThreatModel(categories={0: [0, 1]})}, "without categories"),
        ({"threat": ThreatModel(relative={0: 0.1})}, "without relative"),
        ({"threat": ThreatModel(derived={1: "2 * x0"})}, "relative and derived"),
        ({"positives": lambda batch: batch[:1]}, "one view of each row"),
        ({"positives": "neighbors", "n_negatives": 40}, "lower n_negatives"),
    ],
)
def test_an_unsuitable_encoder_is_explained(params, message):
    with pytest.raises(ValueError, match=message):
        risk_certificate(encoder_with(W, loss="nt_xent", **params), blobs(30)[0])
