"""Fitted models survive being saved.

The files in saved/ are never rewritten. Save a new one with pickle's protocol 4:
numpy 1 cannot read what numpy 2 writes with protocol 5.
"""

import copy
import io
import pickle
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
import skops.io
import torch
from packaging.version import Version
from scipy import sparse
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, cross_validate
from sklearn.pipeline import make_pipeline

from sklearn_acl import (
    GradientAttack,
    LabeledKFold,
    LabeledOnly,
    ThreatModel,
    TrainingRecorder,
    make_adversarial_scorer,
    make_gap_scorer,
    robust_refit,
)

from ..helpers import blobs, orders, orders_preprocessor, small_encoder

SAVED = Path(__file__).parents[1] / "saved"
X, y = blobs(400)


def via_pickle(model):
    return pickle.loads(pickle.dumps(model))


def via_joblib(model):
    file = io.BytesIO()
    joblib.dump(model, file)
    return joblib.load(io.BytesIO(file.getvalue()))


def via_skops(model):
    data = skops.io.dumps(model)
    return skops.io.loads(data, trusted=skops.io.get_untrusted_types(data=data))


def every_dtype():
    return pd.DataFrame(
        {
            "float32": np.float32([0.1, np.nan, 2]),
            "int": [1, 2, 2**62 + 1],
            "bool": [True, False, True],
            "object": pd.Series(["a", None, 3], dtype=object),
            "string": pd.array(["a", None, "c"], "string"),
            "Int64": pd.array([1, None, 2**62 + 1], "Int64"),
            "Float32": pd.array([0.5, None, 1], "Float32"),
            "boolean": pd.array([True, None, False], "boolean"),
            "ordered": pd.Categorical([2, None, 1], [3, 2, 1], ordered=True),
            "day": np.array(["2026-01-01", "NaT", "2026-01-03"], "datetime64[ns]"),
        }
    )


def few_labels():
    labels = np.where(np.arange(len(y)) < 200, y, -1)
    steps = small_encoder(unlabeled=-1), LabeledOnly(LogisticRegression())
    return make_pipeline(*steps), X, labels, None


def mixed_frame():
    threat = ThreatModel(
        scale={"amount": 1, "items": 10, "age": 1, "is_new": 0},
        categories={"country": ["de"]},
    )
    encoder = small_encoder(
        preprocessor=orders_preprocessor(), threat=threat, epsilon=0.1
    )
    return make_pipeline(encoder, LogisticRegression()), *orders(400), threat


def raw_frame():
    rows, labels = orders(400)
    rows["size"] = pd.cut(rows["amount"], 3)
    rows["day"] = pd.date_range("2026-01-01", periods=400, tz="UTC")
    model = make_pipeline(small_encoder(max_iter=3), LogisticRegression())
    return model, rows, labels, ThreatModel(immutable=["is_new"])


def recorded_polars():
    steps = TrainingRecorder(), small_encoder(backbone="linear"), LogisticRegression()
    return make_pipeline(*steps), pl.DataFrame(X), y, None


def sparse_rows():
    steps = (
        small_encoder(loss="nt_xent", device=torch.device("cpu")),
        LogisticRegression(),
    )
    return make_pipeline(*steps), sparse.csr_array(X), y, None


def search():
    scoring = {
        "adv_auc": make_adversarial_scorer(epsilon=0.1, attack=GradientAttack()),
        "neg_gap": make_gap_scorer(epsilon=0.1),
    }
    model, *rest = few_labels()
    grid = {"labeledonly__estimator__C": [1, 2]}
    options = {"scoring": scoring, "refit": robust_refit(1), "cv": LabeledKFold(2)}
    return GridSearchCV(model, grid, **options), *rest


@pytest.fixture(
    scope="module",
    params=[few_labels, mixed_frame, raw_frame, recorded_polars, sparse_rows, search],
)
def fitted(request):
    model, rows, labels, threat = request.param()
    return model.fit(rows, labels), rows, labels, threat


@pytest.mark.parametrize("reopen", [via_pickle, via_joblib, via_skops])
def test_a_model_survives_whole(fitted, reopen):
    model, rows, labels, threat = fitted
    reopened = reopen(model)
    np.testing.assert_array_equal(
        reopened.predict_proba(rows), model.predict_proba(rows)
    )
    scorer = make_gap_scorer(epsilon=0.1, threat=threat)
    assert scorer(model, rows, labels) == 0  # saving has left the original alone
    with pytest.raises(ValueError, match=r"saved.*generalization_gap"):
        scorer(reopened, rows, labels)


def cells_in(model, cells):
    saved = pickle.dumps(model)
    return sum(cell.tobytes() in saved for cell in np.ravel(cells))


@pytest.mark.parametrize("labels", [y, None], ids=["labels", "none"])
def test_no_training_row_is_saved_or_copied(labels):
    weights = np.random.default_rng(0).random(len(y))
    for step in TrainingRecorder(), small_encoder(max_iter=1, column_maps="auto"):
        step.fit(X, labels, sample_weight=weights)
        assert cells_in(step, X) == cells_in(step, weights) == 0
        assert copy.deepcopy(step).reference_rows_ is None


@pytest.mark.parametrize("first", [[], [TrainingRecorder()]], ids=["alone", "recorder"])
def test_a_pipelines_cache_keeps_the_gap_and_no_other_cache_keeps_rows(first, tmp_path):
    steps = *first, small_encoder(max_iter=1), LogisticRegression()
    model = make_pipeline(*steps, memory=str(tmp_path))
    cold, warm = (
        cross_validate(
            model, X, y, cv=2, scoring=make_gap_scorer(epsilon=0.1), error_score="raise"
        )["test_score"]
        for _ in range(2)
    )
    np.testing.assert_array_equal(cold, warm)
    assert cells_in(model.fit(X, y), X) == 0
    cached = joblib.Memory(tmp_path, verbose=0).cache(lambda: model)
    assert [cached()[0].reference_rows_ is None for _ in range(2)] == [False, True]


def test_saved_rows_of_a_frame_open_whole():
    recorder = pickle.loads((SAVED / "format_1_frame.pickle").read_bytes())
    pd.testing.assert_frame_equal(recorder.reference_rows_.X, every_dtype())
    assert recorder.reference_sample_weight_ is None
    assert via_pickle(recorder).reference_rows_ is None


def test_a_model_holds_no_torch_object(fitted):
    modules = set()

    class Watcher(pickle.Unpickler):
        def find_class(self, module, name):
            modules.add(module.split(".")[0])
            return super().find_class(module, name)

    Watcher(io.BytesIO(pickle.dumps(fitted[0]))).load()
    assert "sklearn_acl" in modules
    assert not modules & {"torch", "skorch"}


@pytest.mark.parametrize("version", [1, 2, 3])
def test_a_saved_model_opens_whole(version):
    saved = pickle.loads((SAVED / f"format_{version}.pickle").read_bytes())
    X = saved["X"]
    for encoder, expected in saved["encoders"]:
        np.testing.assert_allclose(encoder.transform(X), expected, atol=1e-12)
        hidden = X
        for depth, (weight, bias) in enumerate(encoder.layers_):
            hidden = (hidden.clip(min=0) if depth else hidden) @ weight.T + bias
        if encoder.normalize_:
            hidden /= np.linalg.norm(hidden, axis=1, keepdims=True).clip(min=1e-12)
        np.testing.assert_allclose(hidden, expected, atol=1e-9)
        assert encoder.threat.immutable == (3,)
        if version < 3:  # which had the rows, until they are saved again
            np.testing.assert_array_equal(encoder.reference_rows_.X, X)
        assert cells_in(encoder, X) == 0
        assert encoder._longest_row_ == pytest.approx(np.linalg.norm(X, axis=1).max())
        assert encoder.get_params().keys() == small_encoder().get_params().keys()


@pytest.mark.skipif(
    Version(sklearn.__version__) < Version("1.9"), reason="it holds steps of 1.9"
)
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_a_saved_model_of_a_raw_frame_predicts_as_before():
    data = (SAVED / "format_3_frame.pickle").read_bytes()
    model, columns, expected = pickle.loads(data)
    found = model.predict_proba(pd.DataFrame(columns))
    np.testing.assert_allclose(found, expected, atol=1e-9)


def test_a_model_of_format_1_refits_with_its_own_layers_and_saves_again():
    saved = pickle.loads((SAVED / "format_1.pickle").read_bytes())
    for encoder, expected in saved["encoders"]:
        reopened = via_skops(encoder)
        np.testing.assert_allclose(reopened.transform(saved["X"]), expected, atol=1e-12)
        reopened.set_params(epsilon=0.1).fit(*encoder.reference_rows_[:2])
        assert len(reopened.layers_) == len(encoder.layers_)


@pytest.mark.parametrize(
    "estimator",
    [small_encoder(max_iter=1), TrainingRecorder(), LabeledOnly(LogisticRegression())],
)
@pytest.mark.parametrize("module", [pickle, skops.io])
def test_a_model_from_a_later_release_is_refused(estimator, module, monkeypatch):
    with monkeypatch.context() as later:
        later.setattr("sklearn_acl._estimators.saved.FORMAT_VERSION", 99)
        data = module.dumps(estimator.fit(X, y))
    options = {}
    if module is skops.io:
        options["trusted"] = module.get_untrusted_types(data=data)
    with pytest.raises(ValueError, match=r"newer sklearn-acl .* format 99"):
        module.loads(data, **options)
