"""A scorer reads the right rows, and picks the attack that suits its metric."""

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression, RidgeClassifierCV
from sklearn.metrics import get_scorer, make_scorer, roc_auc_score
from sklearn.model_selection import (
    TunedThresholdClassifierCV,
    cross_validate,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.semi_supervised import SelfTrainingClassifier

from sklearn_acl import (
    ThreatModel,
    TrainingRecorder,
    adversarial_examples,
    certify,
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


def mean_auc(y, scores):
    return np.mean([roc_auc_score(y == k, scores[:, k]) for k in range(3)])


def spelled(metric=roc_auc_score, response_method="predict_proba", **options):
    return make_scorer(metric, response_method=response_method, **options)


@pytest.fixture(scope="module")
def uneven():
    rows, labels = blobs(n_classes=4, spread=1.5)
    labels = labels.clip(max=2)
    return LogisticRegression().fit(rows, labels), rows, labels


@pytest.mark.parametrize(
    ("name", "scorer"),
    [
        ("roc_auc", get_scorer("roc_auc")),
        ("roc_auc_ovr", spelled(average="macro", multi_class="ovr", labels=[0, 1, 2])),
        ("roc_auc_ovr", spelled(mean_auc)),
        ("roc_auc_ovr_weighted", spelled(average="weighted", multi_class="ovr")),
    ],
)
def test_an_auc_is_known_by_what_it_computes(uneven, name, scorer):
    by_name, by_scorer = (
        make_adversarial_scorer(s, epsilon=0.5) for s in (name, scorer)
    )
    assert by_scorer(*uneven) == by_name(*uneven)


@pytest.mark.parametrize(
    "scorer",
    [
        spelled(multi_class="ovo"),
        spelled(multi_class="ovr", average="micro"),
        spelled(multi_class="ovr", greater_is_better=False),
        spelled(mean_auc, "decision_function"),
        spelled(lambda y, scores: min(mean_auc(y, scores), 0.95)),
    ],
)
def test_what_only_resembles_that_auc_keeps_its_own_meaning(uneven, scorer):
    model, _, labels = uneven
    moved = adversarial_examples(*uneven, epsilon=0.5)
    score = make_adversarial_scorer(scorer, epsilon=0.5)(*uneven)
    # The scorer's attack goes on past the boundary, where that for labels stops.
    assert -0.01 < score - scorer(model, moved, labels) <= 0
    assert abs(score - make_adversarial_scorer(epsilon=0.5)(*uneven)) > 0.01


@pytest.mark.parametrize("names", [np.arange(3), np.array(["a", "b", "new"])])
def test_a_class_met_only_in_the_test_rows_counts_as_an_error(names):
    rows, codes = blobs(n_classes=3)
    labels, known = names[codes], codes < 2
    model = LogisticRegression().fit(rows[known], labels[known])
    attacker = {"epsilon": 0.3, "threat": ThreatModel(classes=names)}
    without = certify(model, rows[known], labels[known], epsilon=0.3)
    with pytest.warns(UserWarning, match=rf"y holds ..?{names[2]}.* 40 rows"):
        proven, accuracy, auc = (
            certify(model, rows, labels, **attacker),
            make_adversarial_scorer("accuracy", **attacker)(model, rows, labels),
            make_adversarial_scorer(**attacker)(model, rows, labels),
        )
    assert accuracy == proven.accuracy == pytest.approx(without.accuracy * 2 / 3)
    # Half of the negatives are now of the new class, and outrank every positive.
    assert auc == proven.auc == pytest.approx(without.auc / 2)


@pytest.mark.parametrize(
    ("label", "message"),
    [(-1, "declare it as unlabeled"), (0.5, "class labels"), ("two", "class labels")],
)
def test_what_is_no_class_is_still_refused(label, message):
    labels = np.array([*y[1:].tolist(), label], dtype=object)
    with pytest.raises(ValueError, match=message):
        make_adversarial_scorer(epsilon=0.1)(LogisticRegression().fit(X, y), X, labels)


def test_estimators_that_hide_the_rows_from_a_scorer_are_told_what_to_do():
    scorer = make_adversarial_scorer("accuracy", epsilon=0.3)
    with pytest.raises(ValueError, match=r"GridSearchCV\(FixedThresholdClassifier"):
        TunedThresholdClassifierCV(LogisticRegression(), scoring=scorer).fit(X, y)
    with pytest.raises(ValueError, match=r"RidgeClassifierCV .* cv=5"):
        RidgeClassifierCV(scoring=scorer).fit(X, y)
    attacked, clean = (
        RidgeClassifierCV(scoring=scoring, cv=2).fit(X, y).best_score_
        for scoring in (scorer, "accuracy")
    )
    assert 0.5 < attacked < clean


WEIGHTS = np.random.default_rng(0).gamma(2, size=240)


def gap_at_zero(model, train, test, weights):
    first, second = (
        roc_auc_score(y[p], model.decision_function(X[p]), sample_weight=weights[p])
        for p in (train, test)
    )
    return abs(first - second)


@pytest.mark.parametrize("weighted", [True, False])
def test_the_gap_weights_both_sides_or_neither(weighted):
    train, test = np.arange(120), np.arange(120, 240)
    with sklearn.config_context(enable_metadata_routing=True):
        model = make_pipeline(
            TrainingRecorder().set_fit_request(sample_weight=True),
            LogisticRegression().set_fit_request(sample_weight=True),
        )
        result = cross_validate(
            model,
            X,
            y,
            cv=[(train, test)],
            scoring=make_gap_scorer(epsilon=0).set_score_request(
                sample_weight=weighted
            ),
            params={"sample_weight": WEIGHTS},
            return_estimator=True,
            error_score="raise",
        )
    (model,), (score,) = result["estimator"], result["test_score"]
    weights = WEIGHTS if weighted else np.ones(240)
    assert -score == pytest.approx(gap_at_zero(model, train, test, weights))
    direct = generalization_gap(
        *(model, X[train], y[train], X[test], y[test]),
        epsilon=0,
        sample_weight_train=weights[train],
        sample_weight_test=weights[test],
    )
    assert direct.gap == pytest.approx(-score)


def test_weights_for_the_test_rows_alone_are_pointed_out():
    model = make_pipeline(TrainingRecorder(), LogisticRegression()).fit(X, y)
    with pytest.warns(UserWarning, match="fitted without sample_weight"):
        make_gap_scorer(epsilon=0)(model, X, y, sample_weight=WEIGHTS)


@pytest.mark.parametrize("container", [list, pd.Series])
def test_raw_text_is_explained(container):
    texts, labels = container(["claim your prize", "see the invoice"] * 4), [1, 0] * 4
    model = make_pipeline(TfidfVectorizer(), LogisticRegression()).fit(texts, labels)
    with pytest.raises(ValueError, match="TfidfVectorizer"):
        make_adversarial_scorer(epsilon=0.1)(model, texts, labels)
