"""A skorch classifier as the head, against a grid over the whole ball."""

from itertools import product

import numpy as np
import pytest
import torch
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from skorch import NeuralNetBinaryClassifier, NeuralNetClassifier
from torch import nn

from sklearn_acl import UnsupportedError, adversarial_examples, certify, to_torch

from ..helpers import blobs


def fitted(n_outputs, last, kind=NeuralNetClassifier, first=None, **options):
    torch.manual_seed(0)
    X, y = blobs(60, 2, max(n_outputs, 2))
    X = X if first else X.astype(np.float32)
    hidden = nn.Linear(2, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Dropout(0.3)
    module = nn.Sequential(*hidden, nn.Linear(8, n_outputs), last)
    net = kind(module, max_epochs=15, lr=0.3, train_split=None, verbose=0, **options)
    model = make_pipeline(StandardScaler(), first, net)
    return model.fit(X, y.astype(np.float32) if n_outputs == 1 else y), X, y


def survivors(model, X, y, epsilon):
    grid = np.array(list(product(np.linspace(-epsilon, epsilon, 7), repeat=2)), X.dtype)
    predicted = model.predict((X + grid[:, None]).reshape(-1, 2))
    return (predicted.reshape(len(grid), -1) == y).all(axis=0)


@pytest.mark.parametrize(
    ("n_outputs", "last", "options"),
    [
        (2, nn.Softmax(1), {}),
        (3, nn.Identity(), {"criterion": nn.CrossEntropyLoss}),
        (1, nn.Flatten(0), {"kind": NeuralNetBinaryClassifier}),
        (1, nn.Sigmoid(), {"kind": NeuralNetBinaryClassifier, "criterion": nn.BCELoss}),
        (3, nn.Softmax(1), {"first": FunctionTransformer(lambda X: np.float32(X))}),
    ],
)
def test_it_is_attacked_in_eval_mode_and_not_certified(n_outputs, last, options):
    model, X, y = fitted(n_outputs, last, **options)
    model[-1].module_.train()
    moved = adversarial_examples(model, X, y, epsilon=0.6)
    assert np.abs(moved - X).max() <= 0.6 + 1e-6
    survives = survivors(model, X, y, 0.6)
    assert (model.predict(moved) == y).mean() <= survives.mean() < model.score(X, y)
    assert all(p.requires_grad for p in model[-1].module_.parameters())
    with pytest.raises(UnsupportedError, match=r"NeuralNet.*(module|is called)"):
        certify(model, X, y, epsilon=0.6)


def test_a_saturated_softmax_does_not_hide_the_gradient():
    model, X, y = fitted(2, nn.Softmax(1))
    for parameter in model[-1].module_[-2].parameters():
        parameter.data *= 1e4
    assert np.isin(model.predict_proba(X), (0, 1)).mean() > 0.9
    moved = adversarial_examples(model, X, y, epsilon=0.6)
    assert model.score(moved, y) <= survivors(model, X, y, 0.6).mean()


@pytest.mark.filterwarnings("ignore:The module may differ")
def test_to_torch_gives_its_probabilities():
    model, X, _ = fitted(3, nn.Softmax(1))
    proba = to_torch(model)(torch.tensor(X)).softmax(1)
    np.testing.assert_allclose(proba, model.predict_proba(X), atol=1e-5)
