"""Searches and cross-validation. Links are to such bugs in related projects."""

from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_validate
from sklearn.pipeline import make_pipeline

from sklearn_acl import (
    GradientAttack,
    LabeledKFold,
    LabeledOnly,
    make_adversarial_scorer,
    make_gap_scorer,
)

from ..helpers import blobs, encoder

ATTACKER = {"epsilon": 0.2, "attack": GradientAttack(n_steps=2, n_restarts=1)}
AUC, GAP = make_adversarial_scorer(**ATTACKER), make_gap_scorer(**ATTACKER)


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
