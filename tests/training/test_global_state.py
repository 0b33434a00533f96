"""A fit neither reads nor changes global state. Links are to related bugs."""

import os
import pickle
import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest
import torch
from joblib import Parallel, delayed
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from skorch.callbacks import Callback, LRScheduler
from threadpoolctl import threadpool_info

from sklearn_acl import (
    GradientAttack,
    adversarial_examples,
    certify,
    make_adversarial_scorer,
    make_gap_scorer,
)

from ..fake_gpu import FakeGpu
from ..helpers import blobs, encoder, pipeline

X, y = blobs(160)
FEW = np.where(np.arange(160) < 20, y, np.nan)
ATTACKER = {"epsilon": 0.2, "attack": GradientAttack(n_steps=2, n_restarts=1)}
AUC, GAP = make_adversarial_scorer(**ATTACKER), make_gap_scorer(**ATTACKER)


class Watch(Callback):
    """Call a function after each update. A copy of this shares the function."""

    def __init__(self, look):
        self.look = look

    def on_batch_end(self, net, batch, **kwargs):
        self.look(net, batch)


def test_an_encoder_with_a_scheduler_clones_and_leaves_it_untouched():
    """https://github.com/skorch-dev/skorch/issues/271"""
    scheduler = LRScheduler("StepLR", step_size=1, gamma=0.1)
    before = pickle.dumps(scheduler)
    original = encoder(callbacks=[scheduler], schedule="constant")
    expected = original.fit_transform(X, y)
    assert original.callbacks == [scheduler]
    assert pickle.dumps(scheduler) == before
    for again in (clone(original), original, pickle.loads(pickle.dumps(original))):
        np.testing.assert_array_equal(again.fit_transform(X, y), expected)
    assert not np.allclose(encoder(schedule="constant").fit_transform(X, y), expected)


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_a_model_from_a_gpu_works_without_one():
    """https://github.com/skorch-dev/skorch/issues/1096, and 426"""
    rows, labels = blobs(n_classes=4)
    with FakeGpu():
        saved = pickle.dumps(pipeline(device="cuda").fit(rows, labels))
    model, expected = pickle.loads(saved), pipeline(device="auto").fit(rows, labels)
    np.testing.assert_allclose(model.predict_proba(rows), expected.predict_proba(rows))
    assert AUC(model, rows, labels) == pytest.approx(AUC(expected, rows, labels))
    with pytest.raises(ValueError, match="device='cuda' is not available"):
        model.fit(rows, labels)


def global_random_state():
    numpy_state = np.random.get_state()  # noqa: NPY002
    torch_state = torch.get_rng_state().tolist()
    return pickle.dumps((random.getstate(), numpy_state, torch_state))


@pytest.mark.parametrize("labels", [y, None, FEW], ids=["all", "none", "few"])
def test_random_state_alone_decides_in_any_thread_or_process(labels):
    """https://github.com/skorch-dev/skorch/issues/280"""

    def embed(seed):
        return encoder(random_state=seed).fit_transform(X, labels)

    before = global_random_state()
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(embed, [1, 1])
    np.testing.assert_array_equal(first, second)
    assert not np.array_equal(first, embed(None))
    assert global_random_state() == before
    job = delayed(encoder(random_state=1).fit_transform)(X, labels)
    np.testing.assert_allclose(Parallel(n_jobs=2)([job])[0], first, atol=1e-6)


@contextmanager
def float64_by_default():
    torch.set_default_dtype(torch.float64)
    try:
        yield
    finally:
        torch.set_default_dtype(torch.float32)


def torch_modes():
    return (
        torch.is_grad_enabled(),
        torch.is_inference_mode_enabled(),
        torch.is_autocast_enabled("cpu"),
        torch.get_default_dtype(),
    )


def test_the_callers_torch_mode_changes_nothing_and_is_restored():
    """https://github.com/Trusted-AI/adversarial-robustness-toolbox/issues/498"""

    def fit_and_attack():
        model = pipeline().fit(X, y)
        moved = adversarial_examples(model, X, y, **ATTACKER)
        return np.hstack([moved, model.predict_proba(X)])

    expected = fit_and_attack()
    assert (expected[:, :4] != X).any(axis=1).mean() > 0.9
    autocast = torch.autocast("cpu")
    for mode in torch.no_grad(), torch.inference_mode(), autocast, float64_by_default():
        with mode:
            before = torch_modes()
            np.testing.assert_array_equal(fit_and_attack(), expected)
            assert torch_modes() == before


def thread_settings():
    return (
        torch.get_num_threads(),
        torch.get_num_interop_threads(),
        {pool["filepath"]: pool["num_threads"] for pool in threadpool_info()},
        {name: value for name, value in os.environ.items() if "THREADS" in name},
    )


@pytest.mark.parametrize("limit", [1, 2])
def test_the_callers_thread_limits_hold(limit):
    """https://github.com/e-sensing/sits/issues/653"""
    original, during = torch.get_num_threads(), []
    watch = Watch(lambda net, batch: during.append(thread_settings()))
    torch.set_num_threads(limit)
    try:
        before = thread_settings()
        fitted = encoder(callbacks=[watch], max_iter=1).fit(X)
        model = make_pipeline(fitted, LogisticRegression().fit(fitted.transform(X), y))
        AUC(model, X, y)
        certify(model, X, y, epsilon=0.1)
        assert [*during, thread_settings()] == [before] * 3
    finally:
        torch.set_num_threads(original)
