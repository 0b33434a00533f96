"""The torch module predicts as the estimator does, and lets other attacks through."""

import pickle

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression, SGDClassifier
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    Binarizer,
    FunctionTransformer,
    KBinsDiscretizer,
    MinMaxScaler,
    QuantileTransformer,
)
from sklearn.svm import LinearSVC

from sklearn_acl import (
    ThreatModel,
    UnsupportedError,
    adversarial_examples,
    to_onnx,
    to_torch,
)
from sklearn_acl.theory import risk_certificate

from ..helpers import blobs, small_encoder

X, y = blobs(200)


@pytest.mark.parametrize(
    "model",
    [
        FixedThresholdClassifier(LogisticRegression(), threshold=0.9),
        FixedThresholdClassifier(LogisticRegression(), threshold=0.9, pos_label=0),
        FixedThresholdClassifier(LinearSVC(), threshold=-0.7),
        FixedThresholdClassifier(
            SGDClassifier("modified_huber", alpha=1), threshold=0.8
        ),
        TunedThresholdClassifierCV(LogisticRegression(), scoring="precision", cv=2),
    ],
    ids=str,
)
def test_the_argmax_follows_a_threshold(model):
    predicted = model.fit(X, y).predict(X)
    assert (predicted != model.estimator_.predict(X)).any()
    logits = to_torch(model)(torch.tensor(X))
    np.testing.assert_array_equal(logits.argmax(dim=1), predicted)
    np.testing.assert_allclose(logits[:, 1], model.decision_function(X))


def test_a_torch_backbone_goes_to_torch_but_not_to_onnx_or_the_theory():
    encoder = small_encoder(backbone=torch.nn.Linear, max_iter=1)
    model = make_pipeline(encoder, LogisticRegression()).fit(X, y)
    logits = to_torch(model)(torch.tensor(X))
    np.testing.assert_allclose(logits.softmax(dim=1), model.predict_proba(X), atol=1e-5)
    with pytest.raises(UnsupportedError, match="torch module"):
        to_onnx(model, X)
    with pytest.raises(UnsupportedError, match="torch module"):
        risk_certificate(encoder, *blobs(seed=1))


class Wary(LogisticRegression):
    def predict(self, X):
        return (self.decision_function(X) > 2).astype(int)


@pytest.mark.parametrize(
    "model", [Wary(), FixedThresholdClassifier(LogisticRegression(), threshold=0)]
)
def test_a_rule_that_logits_cannot_carry_is_refused(model):
    with pytest.raises(UnsupportedError, match=f"argmax .* {type(model).__name__}"):
        to_torch(model.fit(X, y))


@pytest.mark.filterwarnings("ignore:::art")
@pytest.mark.parametrize(
    "step",
    [
        small_encoder(epsilon=0.1, max_iter=20),
        Binarizer(threshold=0.3),
        KBinsDiscretizer(12, encode="ordinal", strategy="uniform"),
        QuantileTransformer(n_quantiles=20, output_distribution="normal"),
        make_pipeline(FunctionTransformer(np.sqrt), MinMaxScaler(clip=True)),
        FunctionTransformer(np.clip, kw_args={"a_min": 0.3, "a_max": 2}),
    ],
    ids=lambda step: type(step).__name__,
)
def test_arts_pgd_crosses_flat_stretches(step, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))  # importing ART writes a folder there
    from art.attacks.evasion import ProjectedGradientDescent
    from art.estimators.classification import PyTorchClassifier

    rows = np.where(X < 0.5, 0, X)
    model = make_pipeline(step, LogisticRegression()).fit(rows, y)
    module = pickle.loads(pickle.dumps(to_torch(model)))
    logits = module(torch.tensor(rows, requires_grad=True)).detach()
    np.testing.assert_allclose(logits[:, 1], model.decision_function(rows), atol=1e-7)
    loss = torch.nn.CrossEntropyLoss()
    wrapped = PyTorchClassifier(module, loss, (4,), 2, clip_values=(0, 99))
    pgd = ProjectedGradientDescent(
        wrapped, eps=0.8, eps_step=0.1, max_iter=12, batch_size=200, verbose=False
    )
    theirs = model.score(pgd.generate(rows.astype(np.float32), y), y)
    threat = ThreatModel(bounds=(0, 99))
    ours = model.score(
        adversarial_examples(model, rows, y, epsilon=0.8, threat=threat), y
    )
    assert theirs <= ours + 0.02 < model.score(rows, y) - 0.1
