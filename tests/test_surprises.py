"""Inputs that could give a wrong figure without anyone noticing."""

from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import get_scorer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.semi_supervised import SelfTrainingClassifier

from sklearn_acl import (
    QueryAttack,
    ThreatModel,
    TrainingRecorder,
    adversarial_examples,
    generalization_gap,
    make_adversarial_scorer,
    make_gap_scorer,
    robustness_report,
)

from .helpers import blobs, small_encoder

X, y = blobs(240)
FRAME = pd.DataFrame(X, columns=list("abcd"))


def attack(rows, epsilon=1, how=None, **fields):
    model = make_pipeline(SimpleImputer(), LogisticRegression()).fit(rows, y)
    threat = ThreatModel(**fields)
    return adversarial_examples(
        model, rows, y, epsilon=epsilon, threat=threat, attack=how
    )


def test_a_step_that_works_in_place_corrupts_nothing():
    rows = X * 5 + 20
    model = make_pipeline(StandardScaler(copy=False), LogisticRegression()).fit(
        rows.copy(), y
    )
    moved = adversarial_examples(model, rows, y, epsilon=0.5)
    frame = robustness_report(model, rows, y, epsilons=[0.5]).to_frame()
    np.testing.assert_allclose(frame["certified"], frame["attacked"])
    assert frame["attacked"][0] == model.score(moved.copy(), y)
    np.testing.assert_array_equal(rows, X * 5 + 20)
    np.testing.assert_allclose(np.abs(moved - rows), 0.5)


def test_decimals_are_numbers():
    moved = attack(FRAME.map(Decimal))
    np.testing.assert_allclose(moved.astype(float), attack(FRAME))


@pytest.mark.parametrize("scale", [None, FRAME.std()])
def test_numbers_held_as_strings_warn(scale):
    rows = FRAME.astype(str) if scale is None else FRAME.astype({"a": str})
    with pytest.warns(UserWarning, match="Nothing moves in columns? 'a'"):
        attack(rows, how=QueryAttack(n_queries=1), scale=scale)


def test_a_mask_by_name_follows_the_names():
    mask = pd.Series({"d": True, "a": False, "b": False, "c": False})
    assert (attack(FRAME, immutable=mask) == FRAME).all().tolist() == [
        False,
        False,
        False,
        True,
    ]


def test_integer_names_are_never_positions():
    with pytest.raises(ValueError, match="names column 0"):
        attack(pd.DataFrame(X, columns=[1, 2, 3, 4]), immutable=[0, 1])


def test_strings_without_a_preprocessor_point_to_it():
    with pytest.raises(ValueError, match=r"(?s)convert string.*preprocessor="):
        small_encoder().fit(FRAME.assign(a="text"), y)


def test_a_dropped_level_warns():
    dummies = pd.get_dummies(pd.Series(np.arange(240) % 3).astype(str), drop_first=True)
    with pytest.warns(UserWarning, match="drop_first"):
        attack(dummies.astype(float), one_hot=[["1", "2"]])


def test_nullable_dtypes_are_kept_or_widened():
    rows = pd.DataFrame(
        {
            "flag": pd.array([None, *(y[1:] > 0)], "boolean"),
            "count": pd.array(y, "UInt8"),
            "x": X[:, 0],
        }
    )
    moved = attack(rows, 2, categories={"flag": [True, False]}, integer=["count"])
    assert moved.dtypes.astype(str).tolist() == ["boolean", "Int64", "float64"]
    assert moved["flag"].equals(~rows["flag"])
    assert moved["count"].min() == -1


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


def test_mixed_units_warn_behind_an_imputer():
    rows = X * [1, 1000, 1, 1]
    steps = SimpleImputer(), StandardScaler(), small_encoder(), LogisticRegression()
    with pytest.warns(UserWarning, match="mixed units"):
        adversarial_examples(make_pipeline(*steps).fit(rows, y), rows, y, epsilon=0.1)


def test_the_teacher_ignores_a_global_output_setting():
    rows, labels = blobs(60, n_columns=45)
    labels = np.where(np.arange(60) < 10, labels, np.nan)
    expected = small_encoder().fit_transform(rows, labels)
    with sklearn.config_context(transform_output="pandas"):
        np.testing.assert_array_equal(
            small_encoder().fit_transform(rows, labels), expected
        )


def test_no_intercept_means_none():
    encoder = small_encoder(fit_intercept=False).fit(X + 3, y)
    assert not encoder.transform(np.zeros((1, 4))).any()


def test_a_regressors_target_is_ignored_where_labels_are_not_needed():
    model = make_pipeline(small_encoder(positives="neighbors"), Ridge())
    assert model.fit(X, X[:, 0]).score(X, X[:, 0]) > 0.5
