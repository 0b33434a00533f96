"""Translations against the estimators' own output."""

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.compose import ColumnTransformer, make_column_selector
from sklearn.compose import make_column_transformer as branches
from sklearn.decomposition import PCA, TruncatedSVD
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.exceptions import NotFittedError
from sklearn.feature_selection import (
    RFE,
    SelectFromModel,
    SelectKBest,
    VarianceThreshold,
)
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, RidgeClassifier, SGDClassifier
from sklearn.model_selection import (
    FixedThresholdClassifier,
    GridSearchCV,
    TunedThresholdClassifierCV,
)
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import (
    FunctionTransformer,
    MaxAbsScaler,
    MinMaxScaler,
    OneHotEncoder,
    OrdinalEncoder,
    RobustScaler,
    StandardScaler,
)
from sklearn.svm import SVC, LinearSVC

from sklearn_acl import (
    LabeledOnly,
    ThreatModel,
    TrainingRecorder,
    adversarial_examples,
    to_torch,
)

from ..helpers import blobs, fit_briefly, orders, small_encoder, small_mlp

LOG1P = FunctionTransformer(np.log1p)


def positive_blobs(n_classes=2):
    X, y = blobs(n_classes=n_classes)
    return np.exp(X / 2) * [1, 10, 0.1, 3], y


def assert_same_probabilities(model, X):
    logits = to_torch(model)(torch.tensor(np.asarray(X, dtype=float)))
    np.testing.assert_allclose(logits.softmax(1), model.predict_proba(X), atol=1e-9)


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize(
    "step",
    [
        "passthrough",
        StandardScaler(),
        StandardScaler(with_mean=False),
        StandardScaler(with_std=False),
        MinMaxScaler((-1, 2)),
        MaxAbsScaler(),
        RobustScaler(),
        RobustScaler(with_centering=False, with_scaling=False),
        PCA(2),
        PCA(3, whiten=True),
        TruncatedSVD(2),
        SelectKBest(k=2),
        VarianceThreshold(1.0),
        RFE(LogisticRegression()),
        SelectFromModel(LogisticRegression()),
        LOG1P,
        TrainingRecorder(),
        make_pipeline(LOG1P, make_pipeline(StandardScaler(), PCA(3))),
        make_union(PCA(1), LOG1P, "drop"),
        branches((LOG1P, [0, 2]), (PCA(1), slice(1, 3)), remainder=StandardScaler()),
        branches((small_encoder(), [0, 1]), (LOG1P, [True, False, False, True])),
        ColumnTransformer(
            [("a", "passthrough", [-1]), ("b", PCA(), []), ("c", "drop", [0])],
            transformer_weights={"a": 3},
        ),
        small_encoder(),
        small_encoder(backbone="linear"),
        small_encoder(loss="logistic", preprocessor=LOG1P),
    ],
    ids=lambda step: " ".join(str(step).split())[:50],
)
def test_transformers(step, n_classes):
    X, y = positive_blobs(n_classes)
    assert_same_probabilities(
        fit_briefly(make_pipeline(step, LogisticRegression()), X, y), X
    )


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize(
    "head",
    [
        *(
            small_mlp(activation=name)
            for name in ("relu", "tanh", "logistic", "identity")
        ),
        LinearDiscriminantAnalysis(),
        LabeledOnly(LogisticRegression()),
        GridSearchCV(LogisticRegression(), {"C": [0.1, 1]}, cv=2),
    ],
    ids=lambda head: getattr(head, "activation", type(head).__name__),
)
def test_probabilistic_heads(head, n_classes):
    X, y = blobs(n_classes=n_classes)
    assert_same_probabilities(fit_briefly(head, X, y), X)


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize(
    "head", [LinearSVC(), RidgeClassifier(), SGDClassifier()], ids=str
)
def test_other_linear_heads_give_decision_scores(head, n_classes):
    X, y = blobs(n_classes=n_classes)
    logits = to_torch(fit_briefly(head, X, y))(torch.tensor(X)).numpy()
    assert logits.shape == (len(X), n_classes)
    scores = logits[:, 1] - logits[:, 0] if n_classes == 2 else logits
    np.testing.assert_allclose(scores, head.decision_function(X), atol=1e-9)


def test_frozen_steps_and_threshold_wrappers():
    X, y = blobs()
    scaler = FrozenEstimator(StandardScaler().fit(X))
    model = make_pipeline(scaler, LogisticRegression()).fit(X, y)
    for wrapper in (
        FrozenEstimator(model),
        FixedThresholdClassifier(model, threshold=0.8),
        TunedThresholdClassifierCV(FrozenEstimator(model), cv="prefit", refit=False),
    ):
        logits = to_torch(wrapper.fit(X, y))(torch.tensor(X)).numpy()
        np.testing.assert_array_equal(logits.argmax(axis=1), wrapper.predict(X))
        shift = logits[:, 1] - logits[:, 0] - wrapper.decision_function(X)
        assert np.ptp(shift) < 1e-9


@pytest.mark.parametrize(
    "step",
    [
        SimpleImputer(),
        SimpleImputer(strategy="constant", fill_value=7, add_indicator=True),
        make_pipeline(StandardScaler(), SimpleImputer(strategy="median")),
        make_pipeline(MinMaxScaler((1, 2)), LOG1P, RobustScaler(), SimpleImputer()),
        make_pipeline(
            SimpleImputer(missing_values=2, strategy="constant"), "passthrough"
        ),
        OneHotEncoder(handle_unknown="ignore"),
        OneHotEncoder(drop="first", min_frequency=16),
        OneHotEncoder(handle_unknown="infrequent_if_exist", max_categories=3),
        make_pipeline(
            SimpleImputer(strategy="most_frequent"), OneHotEncoder(drop="first")
        ),
        make_pipeline(OrdinalEncoder(), SimpleImputer(add_indicator=True)),
        OrdinalEncoder(
            handle_unknown="use_encoded_value",
            unknown_value=-1,
            encoded_missing_value=-2,
        ),
    ],
    ids=lambda step: " ".join(str(step).split())[:60],
)
def test_gaps_and_integer_codes(step):
    rng = np.random.default_rng(0)
    X = rng.choice([0, 2, 5, 9, np.nan], size=(80, 2))
    X = np.nan_to_num(X) if "missing_values=2" in str(step) else X
    model = make_pipeline(step, LogisticRegression()).fit(X, rng.integers(2, size=80))
    unseen = [[4, 2]] if "handle_unknown" in str(step) else [[5, 2]]
    assert_same_probabilities(model, np.vstack([X, unseen]))


def test_gaps_are_left_alone_when_their_flags_go_through_log1p():
    X, y = positive_blobs()
    X[np.arange(4), np.arange(4)] = np.nan
    imputer = SimpleImputer(strategy="constant", add_indicator=True)
    model = make_pipeline(imputer, LOG1P, LogisticRegression()).fit(X, y)
    moved = adversarial_examples(model, X, y, epsilon=0.1)
    np.testing.assert_allclose(np.abs(moved - X), np.where(np.isnan(X), np.nan, 0.1))


def test_a_gap_that_the_estimator_rejects_is_not_scored_as_zero():
    X, y = blobs()
    steps = branches((SimpleImputer(), [0]), ("passthrough", [1]))
    module = to_torch(make_pipeline(steps, LogisticRegression()).fit(X, y))
    rows = torch.where(torch.eye(4) > 0, torch.nan, 0.0)
    assert module(rows)[:, 1].isnan().tolist() == [False, True, False, False]


def test_gradient_matches_finite_differences_of_the_pipeline():
    X, y = positive_blobs(3)
    model = make_pipeline(LOG1P, small_encoder(), LogisticRegression()).fit(X, y)
    row = torch.tensor(X[:1], requires_grad=True)
    to_torch(model)(row).softmax(1)[0, 1].backward()
    steps = 1e-6 * np.eye(4)
    rise = model.predict_proba(X[0] + steps) - model.predict_proba(X[0] - steps)
    np.testing.assert_allclose(row.grad[0], rise[:, 1] / 2e-6, atol=1e-6)


def test_huge_cells_are_read_as_they_are_and_unused_infinities_ignored():
    X, y = blobs()
    X[:, 0] *= 1e200
    X[::2, 3] = np.inf
    model = make_pipeline(branches((MaxAbsScaler(), [0, 1])), LogisticRegression())
    assert_same_probabilities(model.fit(X, y), X)
    threat = ThreatModel(immutable=[0, 3])
    moved = adversarial_examples(model, X, y, epsilon=1, threat=threat)
    np.testing.assert_allclose(np.abs(moved[:, 1] - X[:, 1]), 1)


def test_logits_follow_the_dtype_of_the_rows():
    module = to_torch(LogisticRegression().fit(*blobs()))
    for dtype in (torch.float32, torch.float64):
        assert module(torch.zeros(1, 4, dtype=dtype)).dtype == dtype


def test_a_column_transformer_finds_reordered_columns():
    X, y = orders()
    steps = branches(
        (StandardScaler(), slice("amount", "items")),
        (OneHotEncoder(), make_column_selector("country")),
    )
    model = make_pipeline(steps, LogisticRegression()).set_output(transform="default")
    expected = adversarial_examples(model.fit(X, y), X, y, epsilon=1)
    shuffled = X[["country", "items", "amount"]]
    moved = adversarial_examples(model, shuffled, y, epsilon=1)
    pd.testing.assert_frame_equal(moved, expected[shuffled.columns])


class SquashedLogistic(LogisticRegression):
    def decision_function(self, X):
        return np.tanh(super().decision_function(X))


@pytest.mark.parametrize("head", [SquashedLogistic(), SVC()], ids=str)
def test_any_other_head_is_refused_by_name(head):
    X, y = blobs()
    head.fit(X, y)
    message = f"{type(head).__name__}.*QueryAttack"
    with pytest.raises(ValueError, match=message):
        adversarial_examples(head, X, y, epsilon=0.1)
    with pytest.raises(ValueError, match=message):
        to_torch(head)


def test_a_code_that_would_slide_is_refused():
    X, y = np.array([[0], [1], [2], [0]]), [0, 1, 1, 0]
    model = make_pipeline(OneHotEncoder(), LogisticRegression()).fit(X, y)
    with pytest.raises(ValueError, match=r"OneHotEncoder .* column 0.* categories"):
        adversarial_examples(model, X, y, epsilon=0.1)
    with pytest.raises(ValueError, match="OneHotEncoder rejects a value"):
        adversarial_examples(
            model, X, y, epsilon=1, threat=ThreatModel(categories={0: [7]})
        )
    moved = adversarial_examples(
        model, X, y, epsilon=1, threat=ThreatModel(categories={0: [0, 1]})
    )
    assert moved.tolist() == [[1], [0], [0], [1]]


def test_a_listed_level_that_nothing_knows_is_pointed_out():
    X, y = orders()
    front = branches((OneHotEncoder(handle_unknown="ignore"), ["country"]))
    model = make_pipeline(front, LogisticRegression()).fit(X, y)
    rows = (X.country != "uk").to_numpy()
    threat = ThreatModel(categories={"country": ["uk", "spain"]})
    with pytest.warns(UserWarning, match=r"\['spain'\] for column 'country'"):
        adversarial_examples(model, X[rows], y[rows], epsilon=1, threat=threat)
    threat = ThreatModel(categories={"country": ["ku"]})
    with pytest.raises(ValueError, match=r"'ku' for column 'country'.* Spell it 'uk'"):
        adversarial_examples(model, X[rows], y[rows], epsilon=1, threat=threat)


def test_a_column_of_strings_may_be_empty_in_the_scored_rows():
    X, y = orders()
    X["country"] = X.country.astype(object).where(X.is_new, np.nan)
    encoder = OneHotEncoder(), ["country", "channel"]
    front = branches((StandardScaler(), ["amount"]), encoder)
    model = make_pipeline(front, LogisticRegression()).fit(X, y)
    X, y = X[~X.is_new], y[~X.is_new]
    threat = ThreatModel(categories={"channel": ["web"]})
    moved = adversarial_examples(model, X, y, epsilon=1, threat=threat)
    edits = [
        X.assign(amount=X.amount + move, channel=channel)
        for move in (-1, 1)
        for channel in (X.channel, X.channel.where(X.channel.isna(), "web"))
    ]
    expected = np.all([model.predict(rows) == y for rows in edits], axis=0)
    assert ((model.predict(moved) == y) == expected).all()


def test_log1p_out_of_its_domain_asks_for_bounds():
    X, y = positive_blobs()
    model = make_pipeline(LOG1P, LogisticRegression()).fit(X, y)
    with pytest.raises(ValueError, match=r"log1p .* bounds"):
        adversarial_examples(model, X, y, epsilon=2)


def test_to_torch_needs_a_fitted_numeric_model():
    with pytest.raises(NotFittedError):
        to_torch(make_pipeline(StandardScaler(), LogisticRegression()))
    model = make_pipeline(OneHotEncoder(), LogisticRegression()).fit(
        [["a"], ["b"]], [0, 1]
    )
    with pytest.raises(ValueError, match="numeric rows only"):
        to_torch(model)
