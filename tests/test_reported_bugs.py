"""Bugs that users reported in related projects, each as a test of its whole kind."""

import os
import pickle
import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from joblib import Parallel, delayed
from scipy import sparse
from sklearn.base import clone
from sklearn.decomposition import PCA
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    QuantileTransformer,
    StandardScaler,
)
from skorch.callbacks import Callback, LRScheduler
from threadpoolctl import threadpool_info

from sklearn_acl import (
    GradientAttack,
    LabeledKFold,
    LabeledOnly,
    QueryAttack,
    ThreatModel,
    adversarial_examples,
    certify,
    make_adversarial_scorer,
    make_gap_scorer,
)

from .fake_gpu import FakeGpu
from .helpers import blobs, small_encoder

X, y = blobs(160)
FEW = np.where(np.arange(160) < 20, y, np.nan)
ATTACKER = {"epsilon": 0.2, "attack": GradientAttack(n_steps=2, n_restarts=1)}
AUC, GAP = make_adversarial_scorer(**ATTACKER), make_gap_scorer(**ATTACKER)


def encoder(**params):
    return small_encoder(**{"max_iter": 3, "learning_rate": 0.02, **params})


def pipeline(*first, **params):
    return make_pipeline(*first, encoder(**params), LogisticRegression())


class Watch(Callback):
    """Call a function after each update. A copy of this shares the function."""

    def __init__(self, look):
        self.look = look

    def on_batch_end(self, net, batch, **kwargs):
        self.look(net, batch)


def updates(rows, labels, **params):
    """Return the row numbers and the loss of each update."""
    seen = []

    def look(net, batch):
        seen.append((batch.tolist(), net.history[-1]["batches"][-1]["train_loss"]))

    encoder(callbacks=[Watch(look)], l1_lambda=0, **params).fit(rows, labels)
    return seen


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64, np.int64])
def test_any_dtype_from_an_earlier_step_is_converted(dtype):
    """https://github.com/skorch-dev/skorch/issues/414"""
    rows, cast = (8 * X).round(), FunctionTransformer(lambda rows: rows.astype(dtype))
    np.testing.assert_allclose(
        pipeline(cast).fit(rows, y).predict_proba(rows),
        pipeline().fit(rows, y).predict_proba(rows),
    )


def test_a_frame_is_a_matrix_whose_names_are_checked():
    """https://github.com/skorch-dev/skorch/issues/494, and 1043"""
    frame = pd.DataFrame(X, columns=["X", "y", "self", "sample weight"])
    model, expected = pipeline().fit(frame, y), pipeline().fit(X, y)
    np.testing.assert_allclose(model.predict_proba(frame), expected.predict_proba(X))
    assert AUC(model, frame, y) == AUC(expected, X, y)
    assert model.feature_names_in_.tolist() == list(frame)
    with pytest.raises(ValueError, match="same order"):
        model.predict(frame.iloc[:, ::-1])
    with pytest.raises(ValueError, match=r"unseen at fit time:\s+- z"):
        AUC(model, frame.rename(columns={"y": "z"}), y)


READ_ONLY = """
from functools import partial
from tests.test_reported_bugs import *

for dtype, wrap in (("f4", np.asarray), ("f8", partial(pd.DataFrame, copy=False))):
    rows = X.astype(dtype)
    rows.flags.writeable = y.flags.writeable = False
    table = wrap(rows)
    encoder(standardize=False).fit_transform(table)
    model = pipeline().fit(table, y)
    assert AUC(model, table, y) > 0.9
    assert GAP(model, table, y) == 0
    assert certify(model, table, y, epsilon=0.1).accuracy > 0.7
    assert (rows == X.astype(dtype)).all()
"""


def test_read_only_arrays_are_neither_written_nor_warned_about():
    """https://github.com/AdaptiveMotorControlLab/CEBRA/pull/289"""
    # torch warns only once in a process.
    command = [sys.executable, "-W", "error::UserWarning", "-c", READ_ONLY]
    run = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True)
    assert run.returncode == 0, run.stderr.decode()


def test_a_parallel_search_on_a_memory_map_equals_one_in_memory(tmp_path):
    """https://github.com/aigamedev/scikit-neuralnetwork/issues/181"""

    def scores(rows, labels, n_jobs):
        search = GridSearchCV(
            pipeline(),
            {"adversarialcontrastiveencoder__epsilon": [0.1]},
            scoring={"auc": AUC, "gap": make_gap_scorer(epsilon=0)},
            refit="auc",
            cv=2,
            n_jobs=n_jobs,
            error_score="raise",
        ).fit(rows, labels)
        return [search.cv_results_[f"mean_test_{name}"] for name in ("auc", "gap")]

    data = blobs(240)
    for name, values in zip("Xy", data, strict=True):
        np.save(tmp_path / name, values)
    mapped = [np.load(tmp_path / f"{name}.npy", mmap_mode="r") for name in "Xy"]
    np.testing.assert_array_equal(scores(*mapped, n_jobs=2), scores(*data, n_jobs=1))


@pytest.mark.parametrize("labeled", [True, False])
@pytest.mark.parametrize(("n_rows", "batch_size"), [(5, 2), (33, 16), (129, 128)])
def test_no_batch_is_left_with_one_row(n_rows, batch_size, labeled):
    """https://github.com/skorch-dev/skorch/issues/477"""
    rows, labels = blobs(n_rows)
    seen = updates(rows, labels if labeled else None, batch_size=batch_size, max_iter=1)
    sizes = [len(batch) for batch, _ in seen]
    assert 2 <= min(sizes) >= max(sizes) - 1
    assert sorted(row for batch, _ in seen for row in batch) == list(range(n_rows))
    assert all(loss > 0 for _, loss in seen)


@pytest.mark.parametrize(("n_rows", "labeled"), [(2, True), (9, True), (40, False)])
def test_fewer_rows_than_a_batch_still_train(n_rows, labeled):
    """https://github.com/dreamquark-ai/tabnet/issues/537"""
    rows, labels = blobs(n_rows)
    seen = updates(rows, labels if labeled else None, max_iter=15)
    assert [len(batch) for batch, _ in seen] == [n_rows] * 15
    assert seen[-1][1] < seen[0][1]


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


def test_tf_idf_features_are_made_dense_a_batch_at_a_time(monkeypatch):
    """https://github.com/skorch-dev/skorch/issues/131"""
    words = np.random.default_rng(0).integers(30, size=(160, 12)) + 20 * y[:, None]
    texts = [" ".join(f"word{word}" for word in row) for row in words]
    rows = TfidfVectorizer().fit_transform(texts)
    heights, toarray = [], type(rows).toarray

    def spy(self, *args, **kwargs):
        heights.append(self.shape[0] if self.shape[1] == rows.shape[1] else 0)
        return toarray(self, *args, **kwargs)

    with monkeypatch.context() as patch:
        patch.setattr(type(rows), "toarray", spy)
        encoder(batch_size=32, positives="neighbors").fit_transform(rows)
    assert 0 < max(heights) <= 32
    model = pipeline(TfidfVectorizer()).fit(texts, y)
    assert model.score(texts, y) > 0.95
    scorer = make_adversarial_scorer(epsilon=0.01, threat=ThreatModel(bounds=(0, 1)))
    assert scorer(model[1:], rows, y) == scorer(model[1:], rows.toarray(), y) > 0.95


@pytest.mark.parametrize(
    "names", [["ant", "bee", "cat"], [-7, 3, 10**9], ["a", "b c", "é"]]
)
def test_labels_need_not_count_from_zero(names):
    """https://github.com/OpenTabular/DeepTab/issues/409"""
    rows, codes = blobs(n_classes=3)
    labels, weights = np.array(names)[codes], [1, 2, 3]
    expected = pipeline(class_weight=dict(enumerate(weights))).fit(rows, codes)
    model = pipeline(class_weight=dict(zip(names, weights, strict=True)))
    predicted = model.fit(rows, labels).predict(rows)
    np.testing.assert_array_equal(predicted, np.array(names)[expected.predict(rows)])
    moved = adversarial_examples(
        model, rows, labels, threat=ThreatModel(classes=names[2:]), **ATTACKER
    )
    assert set(codes[(moved != rows).any(axis=1)]) == {2}


def test_every_integer_dtype_means_classes():
    """https://github.com/AdaptiveMotorControlLab/CEBRA/issues/39"""
    model = pipeline(backbone="linear", max_iter=1)
    expected = model.fit(X, y).predict_proba(X), AUC(model, X, y)
    for dtype in ["i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8"]:
        labels = y.astype(dtype) * np.iinfo(dtype).max
        assert model.fit(X, labels)[0].positives_ == "labels"
        np.testing.assert_equal(
            (model.predict_proba(X), AUC(model, X, labels)), expected
        )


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


def test_a_pipeline_or_search_is_attacked_or_its_step_is_named():
    """https://github.com/Trusted-AI/adversarial-robustness-toolbox/issues/1634"""
    model = pipeline(make_pipeline(StandardScaler(), "passthrough", PCA(3)))
    search = GridSearchCV(model, {}, cv=2).fit(X, y)
    moved = adversarial_examples(search, X, y, **ATTACKER)
    np.testing.assert_array_equal(
        moved, adversarial_examples(model.fit(X, y), X, y, **ATTACKER)
    )
    assert search.score(moved, y) < search.score(X, y)
    model = pipeline(QuantileTransformer(n_quantiles=10)).fit(X, y)
    with pytest.raises(ValueError, match=r"QuantileTransformer.*QueryAttack"):
        AUC(model, X, y)
    moved = adversarial_examples(
        model, X, y, epsilon=0.3, attack=QueryAttack(n_queries=10)
    )
    assert model.score(moved, y) < model.score(X, y)


@pytest.mark.parametrize("attack", [ATTACKER["attack"], QueryAttack(n_queries=10)])
@pytest.mark.parametrize("norm", [np.inf, 2, 1])
def test_attacked_rows_are_within_both_the_ball_and_the_bounds(norm, attack):
    """https://github.com/Trusted-AI/adversarial-robustness-toolbox/issues/148"""
    rows = X.clip(-0.25, 1.5).astype(np.float32)
    threat = ThreatModel(norm=norm, bounds=(-0.25, 1.5))
    model = pipeline(threat=threat).fit(rows, y)
    moved = adversarial_examples(
        model, rows, y, epsilon=0.7, threat=threat, attack=attack
    )
    assert (moved.min(), moved.max()) == (-0.25, 1.5)
    distances = np.linalg.norm(moved.astype(float) - rows, norm, axis=1)
    assert 0.69 < distances.max() <= 0.7 + 1e-12


def test_unlabelled_rows_always_train_and_are_never_scored():
    """https://github.com/scikit-learn/scikit-learn/issues/2593"""
    rows, labels = blobs(300)
    labels[200:] = -1
    model = make_pipeline(
        encoder(unlabeled=-1, backbone="linear"), LabeledOnly(LogisticRegression())
    )
    result = cross_validate(
        model,
        rows,
        labels,
        scoring={"auc": AUC, "gap": GAP, "accuracy": "accuracy"},
        cv=LabeledKFold(2),
        error_score="raise",
        return_indices=True,
    )
    for train in result["indices"]["train"]:
        assert set(train) > set(range(200, 300))
    assert min(*result["test_auc"], *result["test_accuracy"]) > 0.88
    assert (result["test_gap"] > -0.1).all()
    model.fit(rows, labels)
    assert model.classes_.tolist() == [0, 1]
    assert AUC(model, rows, labels) == AUC(model, rows[:200], labels[:200])


@pytest.mark.parametrize(
    ("convert", "labeled"),
    [(np.asarray, True), (pd.DataFrame, False), (sparse.csr_array, True)],
)
def test_an_update_makes_no_more_calls_for_more_rows(convert, labeled):
    """https://github.com/skorch-dev/skorch/issues/1100"""

    def calls_per_epoch(n_rows):
        events, profiler = [], sys.getprofile()

        def look(net, batch):  # each epoch is one update, so this spans the second
            counting = len(net.history) == 1
            sys.setprofile((lambda *_: events.append(1)) if counting else profiler)

        rows, labels = blobs(n_rows)
        fit = encoder(callbacks=[Watch(look)], batch_size=n_rows, max_iter=2).fit
        fit(convert(rows), labels if labeled else None)
        return len(events)

    assert 0 < calls_per_epoch(512) < calls_per_epoch(32) + 100
