"""Weights that are stored sparse, and modules that an earlier release saved."""

import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse
from sklearn.compose import make_column_transformer as branches
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder

from sklearn_acl import ThreatModel, adversarial_examples, certify, to_torch
from sklearn_acl._data.table import Table
from sklearn_acl._search import LocalNetwork, weights
from sklearn_acl._threat import Adversary
from sklearn_acl._translate import Columns, lower

from ..helpers import blobs


@pytest.mark.parametrize("density", [0.03, 0.5])
def test_a_sparse_weight_acts_as_its_dense_twin(density):
    rng = np.random.default_rng(0)
    matrix = rng.normal(size=(20, 30)) * (rng.random((20, 30)) < density)
    stored = weights.as_tensor(sparse.csr_array(matrix))
    x = torch.tensor(rng.normal(size=(5, 30)), requires_grad=True)
    output = weights.affine(x, stored, torch.ones(20))
    output.sum().backward()
    np.testing.assert_allclose(output.detach(), x.detach().numpy() @ matrix.T + 1)
    np.testing.assert_allclose(x.grad[0], matrix.sum(axis=0))
    units = torch.tensor([3, 3, 0])
    np.testing.assert_allclose(weights.weight_rows(stored, units), matrix[units])


@pytest.mark.parametrize("switches", [False, True])
def test_many_levels_take_one_weight_each(switches):
    levels = [f"shop {i}" for i in range(10_000)]
    X = pd.DataFrame({"shop": levels})
    encoder = OneHotEncoder(sparse_output=False).fit(X)
    threat = ThreatModel(categories={"shop": levels}) if switches else None
    adversary = Adversary(threat, Table(X), epsilon=float(switches))
    network = lower(encoder, Columns.raw(adversary)).compile()
    assert network.first.weight.nnz < 2 * len(levels)
    rows = np.array([0, 17, 9_999])
    local = LocalNetwork.around(network, adversary.coordinates(rows), adversary.unit)
    features = local(torch.zeros(3, len(adversary.unit)))
    np.testing.assert_array_equal(features, encoder.transform(X.iloc[rows]))


def test_a_wide_selection_is_attacked_certified_and_exported():
    X, y = blobs(40, 400)
    front = branches(
        (FunctionTransformer(np.arcsinh), slice(399, 100, -1)),
        (FunctionTransformer(np.arctan), slice(0, 100)),
    )
    model = make_pipeline(front, LogisticRegression()).fit(X, y)
    module, rows = to_torch(model), torch.tensor(X)
    assert module.first.weight.is_sparse
    logits = pickle.loads(pickle.dumps(module))(rows)
    np.testing.assert_allclose(logits[:, 1], model.decision_function(X))
    slopes = torch.autograd.grad(module(rows.requires_grad_())[:, 1].sum(), rows)[0]
    worst = X - 0.26 * slopes.sign().numpy() * (2 * y - 1)[:, None]
    moved = adversarial_examples(model, X, y, epsilon=0.26)
    proven = certify(model, X, y, epsilon=0.26).accuracy
    assert 0 < proven == model.score(moved, y) == model.score(worst, y) < 1
