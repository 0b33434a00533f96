"""Searches and cross-validation. Links are to such bugs in related projects."""

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, cross_validate
from sklearn.pipeline import make_pipeline

from sklearn_acl import (
    GradientAttack,
    LabeledKFold,
    LabeledOnly,
    make_adversarial_scorer,
    make_gap_scorer,
)

from ..helpers import blobs, encoder, pipeline

ATTACKER = {"epsilon": 0.2, "attack": GradientAttack(n_steps=2, n_restarts=1)}
AUC, GAP = make_adversarial_scorer(**ATTACKER), make_gap_scorer(**ATTACKER)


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
