"""Monotone steps against scikit-learn's own output, ties and jumps included."""

import numpy as np
import pytest
import torch
from scipy.special import expit
from sklearn.compose import make_column_transformer as branches
from sklearn.datasets import load_iris
from sklearn.decomposition import PCA
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    Binarizer,
    FunctionTransformer,
    KBinsDiscretizer,
    MinMaxScaler,
    Normalizer,
    PowerTransformer,
    QuantileTransformer,
    StandardScaler,
)

from sklearn_acl import ThreatModel, adversarial_examples, certify, to_torch
from sklearn_acl._translate import lower, numeric_columns

UNIFORM = QuantileTransformer(n_quantiles=40)
NORMAL = QuantileTransformer(n_quantiles=40, output_distribution="normal")
FUNCTIONS = np.log, np.log2, np.sqrt, np.cbrt, np.expm1, np.arcsinh, np.tanh, expit
SMOOTH = [
    *map(FunctionTransformer, FUNCTIONS),
    PowerTransformer("box-cox"),
    make_pipeline(StandardScaler(), PowerTransformer()),
    make_pipeline(StandardScaler(), PowerTransformer(standardize=False)),
    *map(Normalizer, ("l1", "l2", "max")),
]
WITH_CORNERS = [
    UNIFORM,
    NORMAL,
    make_pipeline(StandardScaler(), NORMAL),
    MinMaxScaler((-1, 2), clip=True),
    FunctionTransformer(np.clip, kw_args={"a_min": None, "a_max": 2}),
    Binarizer(threshold=1),
    KBinsDiscretizer(3, encode="ordinal", strategy="uniform"),
]


def name(step):
    return type(step).__name__


def ties(n_rows=80):
    rng = np.random.default_rng(0)
    y = np.arange(n_rows) % 2
    counts = 1 + rng.poisson(0.5 + 2 * y)
    amounts = np.where(rng.random(n_rows) < 0.4, 0.7, rng.gamma(2 + y, 0.6))
    return np.column_stack([counts, amounts, counts.clip(max=3)]), y


@pytest.mark.parametrize("step", SMOOTH + WITH_CORNERS, ids=name)
def test_values_and_gradients_are_the_steps_own(step):
    X, y = ties()
    model = make_pipeline(step, LogisticRegression()).fit(X, y)
    rows = np.vstack([X, X + 5e-8, X - 2e-7, X * 3, X / 3])
    module, network = to_torch(model), lower(model[0], numeric_columns(3)).compile()
    np.testing.assert_allclose(network(rows), model[0].transform(rows), atol=1e-7)
    logits = module(torch.tensor(rows))[:, 1]
    np.testing.assert_allclose(logits, model.decision_function(rows), atol=1e-7)
    row = torch.tensor([[2.31, 1.13, 1.57]], dtype=torch.float64, requires_grad=True)
    module(row)[0, 1].backward()
    up, down = (row.detach().numpy() + s * np.eye(3) for s in (1e-6, -1e-6))
    rise = model.decision_function(up) - model.decision_function(down)
    is_flat = rise == 0  # where the module leads another library's PGD on
    np.testing.assert_allclose(row.grad[0][~is_flat], rise[~is_flat] / 2e-6, atol=1e-6)
    assert (row.grad[0].numpy() * model[-1].coef_[0] > 0)[is_flat].all()


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize(
    "step",
    [
        UNIFORM,
        NORMAL,
        make_pipeline(StandardScaler(), UNIFORM),
        KBinsDiscretizer(6, encode="ordinal", strategy="uniform"),
        make_pipeline(MinMaxScaler(), Binarizer(threshold=0.5)),
    ],
    ids=name,
)
@pytest.mark.filterwarnings("ignore:The gradient vanishes")
def test_a_box_that_ends_on_jumps(step, dtype):
    """Iris has one decimal, so a move of 0.2 lands within rounding of other ties."""
    X, y = load_iris(return_X_y=True)
    X, y = X[50:].astype(dtype), y[50:] - 1
    model = make_pipeline(step, LogisticRegression()).fit(X, y)
    direction = -np.sign(model[-1].coef_) * (2 * y - 1)[:, None]
    inside, beyond = (
        model.predict((X + size * direction).astype(dtype)) == y
        for size in (0.199, 0.201)
    )
    survives = model.predict(adversarial_examples(model, X, y, epsilon=0.2)) == y
    certified = certify(model, X, y, epsilon=0.2).certified
    assert (beyond <= certified).all()
    assert (certified <= survives).all()
    assert (survives <= inside).all()
    assert 0.2 < certified.mean() < 0.9


@pytest.mark.parametrize("step", [UNIFORM, Binarizer(threshold=0.3)], ids=name)
def test_ties_that_differ_by_rounding_are_told_apart(step):
    X, y = ties()
    X[:, 1] = np.where(X[:, 0] > 2, 0.1 + 0.2, np.where(X[:, 0] > 1, 0.3, 0.1))
    model = make_pipeline(step, LogisticRegression()).fit(X, y)
    options = {"epsilon": 0.5, "threat": ThreatModel(immutable=[1])}
    direction = -np.sign(model[-1].coef_) * (2 * y - 1)[:, None] * [1, 0, 1]
    worst = model.predict(X + 0.5 * direction) == y
    assert (certify(model, X, y, **options).certified == worst).all()


@pytest.mark.parametrize(
    ("step", "word"),
    [
        (FunctionTransformer(np.sqrt), "sqrt"),
        (FunctionTransformer(np.log), "logarithm"),
        (PowerTransformer("box-cox"), "Box-Cox"),
    ],
)
def test_leaving_a_domain_asks_for_bounds(step, word):
    X, y = ties()
    X[::9, 1] = np.nan
    model = make_pipeline(step, SimpleImputer(), LogisticRegression()).fit(X, y)
    for call in (adversarial_examples, certify):
        with pytest.raises(ValueError, match=f"{word}.* bounds"):
            call(model, X, y, epsilon=1.1)
    options = {
        "epsilon": 1.1,
        "threat": ThreatModel(bounds=(0.01 * (word != "sqrt"), 99)),
    }
    moved = adversarial_examples(model, X, y, **options)
    assert certify(model, X, y, **options).accuracy == model.score(moved, y)


def test_parallel_maps_share_one_layer():
    X, _ = ties()
    steps = NORMAL, PowerTransformer(), FunctionTransformer(np.sqrt)
    front = branches(*((step, [j]) for j, step in enumerate(steps))).fit(X)
    network = lower(front, numeric_columns(3)).compile()
    assert len(network.rest) == 2
    np.testing.assert_allclose(network(X), front.transform(X), atol=1e-9)


def test_whitening_an_empty_component_is_blamed_on_pca():
    X, y = ties()
    X[:, 2] = X[:, 0] + X[:, 1]
    model = make_pipeline(
        PCA(whiten=True, svd_solver="full"), LogisticRegression()
    ).fit(X, y)
    with pytest.raises(ValueError, match=r"PCA\(whiten=True\).*n_components=2"):
        certify(model, X, y, epsilon=0.1)
