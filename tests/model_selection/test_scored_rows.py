"""A scorer reads the right rows, and picks the attack that suits its metric."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import get_scorer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.semi_supervised import SelfTrainingClassifier

from sklearn_acl import (
    ThreatModel,
    TrainingRecorder,
    generalization_gap,
    make_adversarial_scorer,
    make_gap_scorer,
)

from ..helpers import blobs, small_encoder

X, y = blobs(240)


def test_the_gap_behind_a_scaler_keeps_integer_names_and_categories():
    rows = pd.DataFrame((2 * X).round(), columns=[1, 2, 3, 4]).astype({2: "category"})
    model = make_pipeline(StandardScaler(), small_encoder(), LogisticRegression())
    train, test = (rows[:120], y[:120]), (rows[120:], y[120:])
    attacker = {"epsilon": 2, "threat": ThreatModel(immutable=[1])}
    expected = generalization_gap(model.fit(*train), *train, *test, **attacker).gap
    assert make_gap_scorer(**attacker)(model, *test) == pytest.approx(-expected)


def test_guessed_labels_are_not_training_rows():
    inner = make_pipeline(TrainingRecorder(), LogisticRegression())
    model = SelfTrainingClassifier(inner).fit(X, np.where(np.arange(240) < 40, y, -1))
    with pytest.raises(ValueError, match="inside a SelfTrainingClassifier"):
        make_gap_scorer(epsilon=0.1)(model, X, y)


def test_every_name_for_a_one_vs_rest_auc_gets_the_classwise_attack():
    rows, labels = blobs(n_classes=3)  # balanced, so that weighting changes nothing
    model = LogisticRegression().fit(rows, labels)
    first, *others = (
        make_adversarial_scorer(scoring, epsilon=0.5)(model, rows, labels)
        for scoring in ("roc_auc", get_scorer("roc_auc_ovr"), "roc_auc_ovr_weighted")
    )
    assert others == pytest.approx([first, first])
