"""Training and attacks stay on the device."""

from contextlib import nullcontext

import pytest
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from sklearn_acl import (
    QueryAttack,
    ThreatModel,
    certify,
    make_adversarial_scorer,
)

from ..fake_gpu import FakeGpu
from ..helpers import blobs, orders, orders_preprocessor, small_encoder

HAS_GPU = torch.cuda.is_available()
SWITCHES = ThreatModel(categories={"country": ["de", "fr"]}, integer=["items"])
CASES = {
    "block": (blobs(n_classes=4), {"n_negatives": 1}),
    "l2": (blobs(), {"threat": ThreatModel(norm=2), "attack_start": "random"}),
    "l1": (blobs(), {"threat": ThreatModel(norm=1, classes=[1])}),
    "linear": (blobs(n_classes=3), {"backbone": "linear"}),
    "pairs": (blobs(), {"loss": "nt_xent", "n_negatives": 3}),
    "switches": (
        orders(),
        {"preprocessor": orders_preprocessor(), "threat": SWITCHES, "epsilon": 1},
    ),
}


def fit(case, device):
    data, params = CASES[case]
    encoder = small_encoder(device=device, **params)
    return make_pipeline(encoder, LogisticRegression()).fit(*data)


def scores(model, case):
    data, params = CASES[case]
    attacker = {"epsilon": params.get("epsilon", 0.3), "threat": params.get("threat")}
    return [
        make_adversarial_scorer(scoring, **attacker)(model, *data)
        for scoring in ("accuracy", "roc_auc")
    ]


@pytest.mark.parametrize("case", CASES)
def test_the_gpu_gives_the_cpus_result(case):
    with nullcontext() if HAS_GPU else FakeGpu():
        found = scores(fit(case, "cuda"), case)
    expected = scores(fit(case, "cpu"), case)
    assert found == pytest.approx(expected, abs=0.03 if HAS_GPU else 1e-9)


@pytest.mark.parametrize("device", ["cuda", "auto"])
def test_every_gradient_is_taken_on_the_gpu(device, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: False)
    with FakeGpu() as training:
        model = fit("switches", device)
    with FakeGpu() as attacking:
        scores(model, "switches")
    assert training.calls["backward", True] > training.calls["backward", False] == 0
    for gpu in (training, attacking):
        assert gpu.calls["grad", True] > gpu.calls["grad", False] == 0


def test_queries_and_certificates_work_beside_a_gpu():
    X, y = blobs()
    attack = QueryAttack(n_queries=20)
    attacker = {"epsilon": 0.3, "threat": ThreatModel()}
    queried = make_adversarial_scorer("accuracy", attack=attack, **attacker)
    with FakeGpu():
        model = fit("l2", "cuda")
        assert 0.5 < certify(model, X, y, **attacker).accuracy <= queried(model, X, y)


def test_the_stand_in_refuses_what_cuda_refuses():
    with FakeGpu():
        on_gpu = torch.ones(2, device="cuda")
        with pytest.raises(RuntimeError, match="mixes"):
            on_gpu + torch.ones(2)
        with pytest.raises(TypeError, match="numpy"):
            (2 * on_gpu).numpy()
        assert (on_gpu.cpu() + torch.ones(2)).numpy().tolist() == [2, 2]
