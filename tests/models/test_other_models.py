"""Models that scikit-learn did not fit, and the rule that turns scores into labels."""

import lightgbm
import numpy as np
import pandas as pd
import pytest
import torch
from onnxruntime import InferenceSession
from scipy.special import expit, logit
from sklearn.cluster import KMeans
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sklearn_acl import (
    QueryAttack,
    UnsupportedError,
    certify,
    evasion_cost,
    make_adversarial_scorer,
    robustness_report,
    to_onnx,
    to_torch,
)
from sklearn_acl._models.rule import DecisionRule

from ..helpers import blobs

X, y = blobs(40, 2)
QUERIES = QueryAttack(n_queries=20)


class ByHand:
    classes_ = (0, 1)

    def __init__(self, container):
        self.container = container

    def predict(self, X):
        return self.container((X[:, 1] > X[:, 0]).astype(int))


def accuracies(model, attack=None):
    """Measure the attacked accuracy through each entry point."""
    report = robustness_report(model, X, y, epsilons=[0.5], attack=attack)
    return [
        make_adversarial_scorer("accuracy", epsilon=0.5, attack=attack)(model, X, y),
        report.to_frame().attacked[0],
        np.isinf(evasion_cost(model, X, y, max_epsilon=0.5, attack=attack).cost).mean(),
    ]


@pytest.mark.parametrize("container", [np.asarray, list, pd.Series])
def test_anything_with_classes_and_predict_takes_queries(container):
    survives = (2 * y - 1) * (X[:, 1] - X[:, 0]) > 1
    assert accuracies(ByHand(container), QUERIES) == [survives.mean()] * 3
    with pytest.raises(UnsupportedError, match=r"ByHand.*QueryAttack"):
        accuracies(ByHand(container))


@pytest.mark.parametrize(
    "model",
    [
        ByHand(lambda labels: labels[:, None]),
        ByHand(lambda labels: labels / 2),
        LinearRegression().fit(X, y),
        KMeans(2, random_state=0).fit(X),
        KNeighborsClassifier().fit(X, np.c_[y, y]),
        KNeighborsClassifier().fit(X, 0 * y),
        lambda X: y,
    ],
    ids=[
        "column",
        "scores",
        "regressor",
        "clusters",
        "two outputs",
        "one class",
        "def",
    ],
)
def test_what_predicts_no_class_is_refused_by_name(model):
    with pytest.raises(UnsupportedError, match=type(model).__name__):
        accuracies(model, QUERIES)


def test_a_native_booster_enters_everywhere():
    settings = {"objective": "binary", "verbose": -1, "min_data": 3, "n_jobs": 1}
    booster = lightgbm.train(settings, lightgbm.Dataset(X, y), num_boost_round=3)
    wrapped = lightgbm.LGBMClassifier(n_estimators=3, **settings).fit(X, y)
    expected = certify(wrapped, X, y, epsilon=0.5).accuracy
    assert accuracies(booster) == [certify(booster, X, y, epsilon=0.5).accuracy] * 3
    assert accuracies(booster)[0] == expected < wrapped.score(X, y)


@pytest.mark.parametrize("is_last_step", [False, True])
def test_an_unfitted_threshold_around_a_fitted_model(is_last_step):
    linear = LogisticRegression().fit(X, y)
    model = fixed = FixedThresholdClassifier(linear, threshold=0.8)
    if is_last_step:
        model = make_pipeline(
            StandardScaler(with_mean=False, with_std=False).fit(X), fixed
        )
    lead = (2 * y - 1) * (linear.decision_function(X) - logit(0.8))
    expected = (lead > 0.5 * np.abs(linear.coef_).sum()).mean()
    assert accuracies(model) == [expected] * 3
    assert certify(model, X, y, epsilon=0.5).accuracy == expected
    logits = to_torch(model)(torch.tensor(X))
    np.testing.assert_array_equal(logits.argmax(1), linear.predict_proba(X)[:, 1] > 0.8)
    assert not hasattr(fixed, "estimator_")
    with pytest.raises(NotFittedError):
        accuracies(FixedThresholdClassifier(LogisticRegression()))


@pytest.mark.parametrize("threshold", [0.3, 1e-200, 0.5])
def test_the_cutoff_is_the_very_float_at_which_the_label_turns(threshold):
    model = FixedThresholdClassifier(LogisticRegression(), threshold=threshold)
    rule = DecisionRule(model.fit(X, y))
    assert rule.cutoff() == threshold
    margin = rule.cutoff(expit)
    assert expit(np.nextafter(margin, -np.inf)) < threshold <= expit(margin)
    assert DecisionRule(model.set_params(threshold=2)).cutoff(expit) == np.inf


@pytest.mark.filterwarnings("ignore:.*one class")
def test_a_native_booster_takes_a_threshold_and_is_exported():
    settings = {"objective": "binary", "verbose": -1, "min_data": 3, "n_jobs": 1}
    booster = lightgbm.train(settings, lightgbm.Dataset(X, y), num_boost_round=3)
    wrapped = lightgbm.LGBMClassifier(n_estimators=3, **settings).fit(X, y)
    model, expected = (
        FixedThresholdClassifier(inner, threshold=0.6) for inner in (booster, wrapped)
    )
    assert accuracies(model) == accuracies(expected) != accuracies(booster)
    session = InferenceSession(to_onnx(model, X).SerializeToString())
    labels = session.run(None, {"X": X})[0]
    np.testing.assert_array_equal(labels, booster.predict(X) >= 0.6)
    with pytest.raises(UnsupportedError, match="Booster"):
        to_torch(booster)


@pytest.mark.parametrize("options", [{}, {"scoring": "recall_at_fpr", "max_fpr": 0.1}])
def test_a_model_without_scores_is_not_ranked(options):
    scorer = make_adversarial_scorer(epsilon=0.5, attack=QUERIES, **options)
    with pytest.raises(UnsupportedError, match="ByHand has neither predict_proba"):
        scorer(ByHand(np.asarray), X, y)
