"""A torch module of the user's as the backbone."""

import pickle
from copy import deepcopy
from itertools import product

import numpy as np
import pytest
import torch
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from torch import nn

from sklearn_acl import (
    LabeledOnly,
    RobustGridSearchCV,
    UnsupportedError,
    certify,
    make_adversarial_scorer,
)

from ..fake_gpu import FakeGpu
from ..helpers import blobs, orders, small_encoder

X, y = blobs(n_classes=3)
FEW = np.where(np.arange(120) < 30, y, np.nan)


def build(n_features=4, n_components=8):
    return nn.Sequential(
        nn.Unflatten(1, (1, n_features)),
        nn.Conv1d(1, 6, 2),
        nn.Flatten(),
        nn.BatchNorm1d(6 * (n_features - 1)),
        nn.Tanh(),
        nn.Dropout(0.1),
        nn.Linear(6 * (n_features - 1), n_components),
    )


def model(backbone=build, **params):
    encoder = small_encoder(backbone=backbone, **params)
    return make_pipeline(encoder, LabeledOnly(LogisticRegression()))


@pytest.mark.parametrize(
    ("params", "labels", "width"),
    [
        ({}, y, 2),
        ({"n_components": 5, "solver": "adam"}, FEW, 5),
        ({"loss": "nt_xent", "n_components": 6}, y, 6),
        ({"loss": "hinge", "positives": "corruption"}, y, 32),
        ({"loss": "logistic"}, y, 32),
    ],
    ids=["block", "few labels", "nt_xent", "hinge", "logistic"],
)
def test_every_loss_trains_it(params, labels, width):
    fitted = model(max_iter=20, **params).fit(X, labels)
    assert fitted[0].transform(X).shape == (120, width)
    assert fitted[0].loss_curve_[-1] < fitted[0].loss_curve_[0]
    assert fitted.score(X, y) > 0.85


def test_it_is_copied_and_the_seed_alone_decides():
    module = build()
    weights, state = deepcopy(module.state_dict()), torch.get_rng_state()
    for backbone in module, build:
        encoder = small_encoder(backbone=backbone)
        expected = encoder.fit_transform(X)
        assert torch.equal(torch.get_rng_state(), state)
        with torch.random.fork_rng():
            torch.manual_seed(1)
            np.testing.assert_array_equal(clone(encoder).fit_transform(X), expected)
        reopened = pickle.loads(pickle.dumps(encoder))
        np.testing.assert_allclose(reopened.transform(X[:1]), expected[:1], atol=1e-6)
    torch.testing.assert_close(module.state_dict(), weights, rtol=0, atol=0)
    assert module.training


def test_only_the_update_runs_in_training_mode():
    calls = []

    class Spy(nn.Linear):
        def forward(self, x):
            calls.append((self.training, x.requires_grad))
            return super().forward(x)

    fitted = model(Spy, max_iter=3, attack_steps=2).fit(X, y)
    make_adversarial_scorer("accuracy", epsilon=0.1)(fitted, X, y)
    assert [call for call in calls if call[0]] == [(True, False)] * 3
    assert calls.count((False, True)) > 3 * 2


def test_the_gradient_attack_matches_brute_force_and_nothing_is_certified():
    rows, labels = blobs(n_columns=2)
    fitted = model(epsilon=0.5).fit(3 * rows + 10, labels)
    rows, moves = 3 * rows + 10, product(np.linspace(-1.5, 1.5, 7), repeat=2)
    truth = np.all([fitted.predict(rows + m) == labels for m in moves], axis=0).mean()
    found = make_adversarial_scorer("accuracy", epsilon=1.5)(fitted, rows, labels)
    assert found == pytest.approx(truth)
    assert truth < fitted.score(rows, labels) - 0.05
    with pytest.raises(UnsupportedError, match="backbone runs a torch module"):
        certify(fitted, rows, labels, epsilon=0.1)
    assert not hasattr(fitted[0], "layers_")
    assert not hasattr(fitted[0], "components_")


def test_a_search_on_a_raw_frame_and_a_device():
    grid = {"adversarialcontrastiveencoder__epsilon": [0.1, 0.2]}
    search = RobustGridSearchCV(model(device="cuda", max_iter=2), grid, cv=2)
    with FakeGpu() as gpu, pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.nn.Module, "_apply", _move_in_place)
        search.set_params(error_score="raise").fit(*orders())
    assert gpu.calls["backward", True] == 4 * 2 + 4  # the folds, and the refit
    assert gpu.calls["backward", False] == 0


def _move_in_place(module, move):
    """The stand-in marks a tensor by its class, which `.data = ...` would not carry."""
    for part in module.modules():
        for name, tensor in [
            *part.named_parameters(recurse=False),
            *part.named_buffers(recurse=False),
        ]:
            moved = move(tensor.detach()).requires_grad_(tensor.requires_grad)
            store = part._parameters if name in part._parameters else part._buffers
            store[name] = moved
    return module


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"backbone": nn.Linear(5, 3)}, r"shape \(n_rows, 4\).*failed"),
        ({"backbone": nn.Linear(4, 3), "n_components": 2}, r"gave shape \(2, 3\)"),
        ({"backbone": build()[:2]}, r"gave shape \(2, 6, 3\)"),
        ({"backbone": nn.LSTM(4, 3)}, "returned a tuple"),
        ({"backbone": nn.Tanh()}, "no weight"),
        ({"backbone": lambda *_: None}, "must return a torch.nn.Module"),
        ({"backbone": build, "column_maps": True}, 'needs backbone="mlp"'),
    ],
    ids=["input", "width", "images", "tuple", "no weights", "no module", "maps"],
)
def test_a_wrong_module_is_refused(params, message):
    with pytest.raises(ValueError, match=message):
        small_encoder(**params).fit(X, y)
