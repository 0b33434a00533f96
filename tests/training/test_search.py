"""RobustGridSearchCV, against GridSearchCV's separate fits."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
import sklearn
import torch
from joblib import parallel_config
from sklearn.base import clone
from sklearn.exceptions import FitFailedWarning
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from sklearn_acl import (
    GradientAttack,
    LabeledKFold,
    LabeledOnly,
    RobustGridSearchCV,
    ThreatModel,
    make_adversarial_scorer,
    make_gap_scorer,
    robust_refit,
)
from sklearn_acl._training import net, stages

from ..fake_gpu import FakeGpu
from ..helpers import blobs, orders, small_encoder
from .test_step import TO_OR_FROM_HOST

X, y = blobs(n_classes=3)
GRID = {"enc__l1_lambda": [0, 0.02], "enc__epsilon": [0.3, 0.6]}
ONE_SPLIT = [(np.arange(90), np.arange(90, 120))]
FEW = np.where(np.arange(120) < 30, y, np.nan)
COSTLY = ThreatModel(
    norm=2, categories={"country": ["de", "fr"]}, category_cost=0.5, classes=["fraud"]
)
WHOLE = ThreatModel(integer=["items"], bounds=({"items": 0}, None), blank=["amount"])


def model(*first, **params):
    steps = [("enc", small_encoder(**{"max_iter": 4, **params}))]
    return Pipeline([*first, *steps, ("clf", LabeledOnly(LogisticRegression()))])


def fingerprint(estimator, X, y=None):
    """A score that follows every weight of the encoder."""
    return np.abs(estimator[:-1].transform(X)).mean()


@pytest.fixture
def batch_sizes(monkeypatch):
    sizes, run = [], stages.Stages.run
    monkeypatch.setattr(
        stages.Stages, "run", lambda self: sizes.append(len(self.jobs)) or run(self)
    )
    return sizes


@pytest.mark.parametrize(
    ("data", "params", "grid", "sizes"),
    [
        ((X, y), {}, {"enc__epsilon": [0, "auto", 0.3, 0.6]}, [2, 2, 4]),
        ((X, y), {"noise": 0.5}, {"enc__random_state": [0, 1]}, [8]),
        ((X, FEW), {"backbone": "linear"}, {}, [4]),
        ((X, y), {"loss": "nt_xent", "positives": "neighbors"}, {}, [4]),
        ((X, y), {"loss": "hinge", "threat": ThreatModel(norm=1)}, {}, [4]),
        (orders(120), {"threat": COSTLY}, {"enc__epsilon": [0.6, 1.5]}, [4]),
        (orders(120), {"threat": WHOLE}, {"enc__epsilon": [1, 2.5]}, [4]),
    ],
    ids=["budgets", "seeds", "few labels", "probe", "l1", "raw frame", "integers"],
)
def test_each_model_of_a_batch_is_the_one_trained_alone(
    data, params, grid, sizes, batch_sizes, monkeypatch
):
    probe = stages.Recipe.for_probe
    monkeypatch.setattr(
        stages.Recipe, "for_probe", lambda *args: replace(probe(*args), max_iter=3)
    )
    options = {"scoring": fingerprint, "cv": ONE_SPLIT, "refit": False}
    ours, theirs = (
        search(model(**params), GRID | grid, error_score="raise", **options)
        .fit(*data)
        .cv_results_["mean_test_score"]
        for search in (RobustGridSearchCV, GridSearchCV)
    )
    assert batch_sizes == sizes + [1] * sum(sizes)
    np.testing.assert_allclose(ours, theirs, rtol=1e-3)
    assert np.ptp(theirs) > 0.01 * theirs.mean()


@pytest.mark.filterwarnings("ignore:With so few labelled rows")
def test_the_results_are_those_of_grid_search_cv():
    rows, labels = orders()
    labels = np.where(np.arange(150) < 90, labels, None)
    attacker = {"epsilon": 0.3, "attack": GradientAttack(n_steps=2, n_restarts=1)}
    scoring = {
        "adv_auc": make_adversarial_scorer(**attacker),
        "neg_gap": make_gap_scorer(**attacker),
    }
    options = {"scoring": scoring, "refit": robust_refit(1), "cv": LabeledKFold(2)}
    ours, theirs = (
        search(model(), GRID, error_score="raise", **options).fit(rows, labels)
        for search in (RobustGridSearchCV, GridSearchCV)
    )
    assert list(ours.cv_results_) == list(theirs.cv_results_)
    for key, expected in theirs.cv_results_.items():
        if key == "params":
            assert ours.cv_results_[key] == expected
        elif not key.endswith("_time"):
            assert list(ours.cv_results_[key]) == pytest.approx(
                list(expected), abs=1e-9
            )
    public = [{n for n in vars(search) if n[0] != "_"} for search in (ours, theirs)]
    assert public[0] == public[1]
    reopened = pickle.loads(pickle.dumps(ours))
    np.testing.assert_array_equal(
        reopened.predict_proba(rows), theirs.predict_proba(rows)
    )
    assert scoring["adv_auc"](ours, rows, labels) == scoring["adv_auc"](
        theirs, rows, labels
    )


@pytest.mark.parametrize("routing", [False, True])
def test_groups_and_weights_reach_each_folds_worker(routing):
    weights, groups = np.arange(120) % 5, np.arange(120) // 30
    with (
        sklearn.config_context(enable_metadata_routing=routing),
        parallel_config("threading"),
    ):
        pipeline, params = model(), {"enc__sample_weight": weights}
        if routing:
            pipeline.steps[-1] = (
                "clf",
                LogisticRegression().set_fit_request(sample_weight=False),
            )
            pipeline["enc"].set_fit_request(sample_weight=True)
            params = {"sample_weight": weights}
        options = {"cv": GroupKFold(2), "return_train_score": True}
        ours, theirs = (
            search(
                pipeline,
                {"enc__l1_lambda": [0, 0.02]},
                scoring=fingerprint,
                n_jobs=n_jobs,
                **options,
            ).fit(X, y, groups=groups, **params)
            for search, n_jobs in ((RobustGridSearchCV, 2), (GridSearchCV, None))
        )
    for key in "split1_test_score", "mean_train_score":
        np.testing.assert_allclose(ours.cv_results_[key], theirs.cv_results_[key], 1e-3)
    assert ours.best_score_ == pytest.approx(theirs.best_score_, rel=1e-3)
    assert fingerprint(ours.best_estimator_, X) == fingerprint(
        theirs.best_estimator_, X
    )


@pytest.mark.parametrize("loss", ["block", "nt_xent"])
@pytest.mark.filterwarnings("ignore:One or more of the test scores")
def test_a_candidate_that_diverges_or_is_invalid_fails_alone(loss, batch_sizes):
    def scores(lambdas):
        grid, options = {"enc__l1_lambda": lambdas}, {"cv": ONE_SPLIT, "refit": False}
        search = RobustGridSearchCV(
            model(loss=loss), grid, scoring=fingerprint, **options
        )
        return search.fit(X, y).cv_results_

    with pytest.warns(FitFailedWarning, match="Training diverged"):
        results = scores([1e39, 0, -1])
    assert batch_sizes == [2]
    assert results["rank_test_score"].tolist() == [2, 1, 2]
    alone = scores([0])["mean_test_score"][0]
    assert results["mean_test_score"][1] == pytest.approx(alone, rel=0.02)


def test_shared_work_is_done_once_though_a_large_grid_is_split(
    batch_sizes, monkeypatch
):
    calls = []
    for name in "class_targets", "place_knots":
        monkeypatch.setattr(stages, name, counted(getattr(stages, name), calls))
    monkeypatch.setattr(
        FunctionTransformer, "fit", counted(FunctionTransformer.fit, calls)
    )
    monkeypatch.setattr("sklearn_acl._training.job._CELLS_PER_BATCH", 200_000)
    pipeline = model(preprocessor=FunctionTransformer(), random_state=None)
    grid = {"enc__l1_lambda": [0, 1e-3, 1e-2], "enc__epsilon": [0.1, 0.2]}
    RobustGridSearchCV(pipeline, grid, cv=ONE_SPLIT, refit=False).fit(X, y)
    assert sorted(calls) == ["class_targets", "fit", "place_knots", "place_knots"]
    assert sum(batch_sizes) == 6 > max(batch_sizes) > 1


def counted(function, calls):
    return lambda *args, **kwargs: (
        calls.append(function.__name__) or function(*args, **kwargs)
    )


def test_candidates_that_are_handed_other_rows_are_trained_on_those(batch_sizes):
    class RandomShift(FunctionTransformer):
        def fit(self, X, y=None):
            self.shift_ = next(shifts)
            return self

        def transform(self, X):
            return X + self.shift_

    shifts = iter(range(0, 1000, 100))
    pipeline = model(("shift", RandomShift()), max_iter=20)
    search = RobustGridSearchCV(pipeline, GRID, cv=ONE_SPLIT, refit=False).fit(X, y)
    assert batch_sizes == [4, 1, 1, 1]
    assert search.cv_results_["mean_test_score"].min() > 0.75


class Trace(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_function__(self, func, types, args=(), kwargs=None):
        shapes = [leaf.shape for leaf in tree_leaves(args) if torch.is_tensor(leaf)]
        self.calls.append((func.__name__, shapes))
        return func(*args, **(kwargs or {}))


@pytest.mark.parametrize(
    ("data", "params"),
    [((X, y), {}), (orders(120), {"threat": COSTLY})],
    ids=["maps", "switches"],
)
def test_a_batched_update_stays_on_the_device_and_keeps_its_shapes(
    data, params, monkeypatch
):
    traces, step = [], net.ContrastiveNet.train_step

    def traced(*args):
        with Trace() as trace:
            result = step(*args)
        traces.append(trace.calls)
        return result

    monkeypatch.setattr(net.ContrastiveNet, "train_step", traced)
    pipeline = model(batch_size=30, max_iter=2, device="cuda", **params)
    grid = GRID | {"enc__epsilon": [0.6, 0.9]}
    with FakeGpu() as gpu:
        RobustGridSearchCV(pipeline, grid, cv=ONE_SPLIT, refit=False).fit(*data)
    assert gpu.calls["backward", True] == len(traces) == 6
    assert all(trace == traces[1] for trace in traces[2:])  # the first makes the state
    assert not {name for name, _ in traces[1]} & {*TO_OR_FROM_HOST, "cpu"}


@pytest.mark.parametrize(
    ("estimator", "grid"),
    [(model(), {"enc__max_iter": [1, 2]}), (LogisticRegression(), {"C": [1, 2]})],
)
def test_any_other_grid_is_sent_to_grid_search_cv(estimator, grid):
    with pytest.raises(ValueError, match=r"[Uu]se GridSearchCV"):
        clone(RobustGridSearchCV(estimator, grid)).fit(X, y)


def test_refit_must_name_a_scorer_before_anything_is_trained(batch_sizes):
    with pytest.raises(ValueError, match=r"refit must be one of \['accuracy'"):
        RobustGridSearchCV(model(), GRID, scoring=["accuracy", "f1_macro"]).fit(X, y)
    assert not batch_sizes
