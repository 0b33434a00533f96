import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.datasets import make_moons
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.semi_supervised import SelfTrainingClassifier

from sklearn_acl import (
    LabeledKFold,
    LabeledOnly,
    adversarial_examples,
    make_adversarial_scorer,
)

from ..helpers import blobs, small_encoder

X, y = blobs(300)
LABELED = np.arange(300) < 200
MARKED = np.where(LABELED, y, -1)
AUC = make_adversarial_scorer(epsilon=0.2)


def pipeline(**params):
    encoder = small_encoder(**{"unlabeled": -1, **params})
    return Pipeline([("enc", encoder), ("clf", LabeledOnly(LogisticRegression()))])


def test_the_encoder_learns_from_unlabelled_rows():
    rows, labels = make_moons(600, noise=0.06, random_state=0)
    few = np.where(np.arange(600) < 12, labels, -1)
    model = pipeline(hidden_layer_sizes=(64, 64), max_iter=60)
    alone = model.fit(rows[:12], labels[:12]).score(rows, labels)
    assert model.fit(rows, few).score(rows, labels) > alone + 0.02


@pytest.mark.parametrize(
    "labels",
    [
        np.where(LABELED, y, np.nan),
        [
            int(label) if known else None
            for label, known in zip(y, LABELED, strict=True)
        ],
        ["ab"[label] if known else -1 for label, known in zip(y, LABELED, strict=True)],
        np.array(
            [
                "ab"[label] if known else -1
                for label, known in zip(y, LABELED, strict=True)
            ]
        ),
    ],
    ids=["nan", "none", "strings", "stringified"],
)
def test_every_way_to_say_no_label(labels):
    expected = pipeline().fit(X, MARKED)
    model = pipeline().fit(X, labels)
    np.testing.assert_array_equal(model.predict_proba(X), expected.predict_proba(X))
    assert AUC(model, X, labels) == AUC(expected, X[LABELED], y[LABELED])


def test_labeled_only_equals_a_fit_on_the_labelled_rows():
    weights = np.arange(300) % 4 + 1.0
    model = LabeledOnly(LogisticRegression()).fit(X, MARKED, sample_weight=weights)
    expected = LogisticRegression().fit(X[LABELED], y[LABELED], weights[LABELED])
    np.testing.assert_array_equal(model.predict_proba(X), expected.predict_proba(X))
    assert model.score(X, MARKED) == expected.score(X[LABELED], y[LABELED])
    with pytest.raises(ValueError, match="No row has a label"):
        model.fit(X, np.full(300, -1))


@given(st.integers(2, 5), st.integers(1, 3), st.integers(0, 1000))
def test_folds_test_each_label_once_and_train_on_every_other_row(
    n_splits, n_repeats, seed
):
    labels = np.random.default_rng(seed).permutation([0] * 11 + [1] * 5 + [-1] * 20)
    cv = LabeledKFold(n_splits, n_repeats=n_repeats, random_state=seed)
    folds = list(cv.split(labels[:, None], labels))
    assert len(folds) == cv.get_n_splits() == n_splits * n_repeats
    tested = np.bincount(np.concatenate([test for _, test in folds]), minlength=36)
    np.testing.assert_array_equal(tested, n_repeats * (labels >= 0))
    for train, test in folds:
        assert sorted([*train, *test]) == list(range(36))
        assert abs((labels[test] == 1).sum() - 5 / n_splits) < 1


def test_unlabelled_rows_come_back_unchanged():
    model = SelfTrainingClassifier(LogisticRegression(), max_iter=0).fit(X, MARKED)
    moved = adversarial_examples(model, X, MARKED, epsilon=0.2)
    np.testing.assert_array_equal((moved != X).any(axis=1), LABELED)


def test_an_undeclared_marker_warns():
    with pytest.warns(UserWarning, match="pass unlabeled=-1"):
        model = pipeline(unlabeled=None).fit(X, np.where(np.arange(300) < 50, y, -1))
    with pytest.raises(ValueError, match="steps disagree"):
        AUC(model, X, y)


def test_a_head_that_learnt_the_marker_is_refused():
    model = make_pipeline(small_encoder(unlabeled=-1), LogisticRegression()).fit(
        X, MARKED
    )
    with pytest.raises(ValueError, match=r"learnt the marker.*LabeledOnly"):
        AUC(model, X, y)


def test_a_marker_that_wrapped_around_is_refused():
    with pytest.raises(ValueError, match="has become 255"):
        pipeline().fit(X, MARKED.astype(np.uint8))
