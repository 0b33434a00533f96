"""Steps that cannot be read: constants, the user's own code, and altered classes."""

from itertools import product

import numpy as np
import pandas as pd
import polars as pl
import pytest
from imblearn.over_sampling import SMOTE
from imblearn.pipeline import make_pipeline as make_sampling_pipeline
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.compose import ColumnTransformer
from sklearn.compose import make_column_transformer as branches
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.feature_selection import SelectKBest
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import FeatureUnion, Pipeline, make_pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    KBinsDiscretizer,
    OneHotEncoder,
    PolynomialFeatures,
    SplineTransformer,
    StandardScaler,
    TargetEncoder,
)

from sklearn_acl import (
    LabeledOnly,
    ThreatModel,
    adversarial_examples,
    certify,
    to_torch,
)

from ..helpers import blobs, small_encoder

MONEY = ["amount", "income"]


def loans(n_rows=100):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.uniform(2, 8, (n_rows, 2)), columns=MONEY)
    y = (X.amount / X.income + rng.normal(0, 0.1, n_rows) > 1).to_numpy(int)
    X["region"] = np.where(rng.random(n_rows) < 0.3 + 0.4 * y, "north", "south")
    X["note"] = np.where(rng.random(n_rows) < 0.3 + 0.4 * y, "very urgent", "no rush")
    X["rate"] = rng.choice([0, 1, np.inf], n_rows)
    X["retries"] = rng.choice([0, 0, 0, 1, np.nan], n_rows)
    return X, y


def survivors(model, X, y, epsilon, n_ticks=21, regions=()):
    """Try a grid of both amounts, in each region."""
    ticks = np.linspace(-epsilon, epsilon, n_ticks)
    moves = np.repeat(list(product(ticks, ticks)), len(X), axis=0)
    edited = X.iloc[np.tile(np.arange(len(X)), n_ticks**2)].reset_index(drop=True)
    edited[MONEY] += moves
    tables = [edited, *(edited.assign(region=region) for region in regions)]
    right = np.concatenate([model.predict(table) for table in tables])
    return (right.reshape(-1, len(X)) == y).all(axis=0)


def attacked(model, X, y, epsilon, **threat):
    threat = ThreatModel(immutable=["note", "rate", "retries"], **threat)
    moved = adversarial_examples(model, X, y, epsilon=epsilon, threat=threat)
    return model.predict(moved) == y


@pytest.mark.parametrize(
    "branch",
    [
        ("drop", ["rate"]),
        (TfidfVectorizer(), "note"),
        (FunctionTransformer(lambda X: np.isinf(X) * 1.0), ["rate"]),
        (FunctionTransformer(lambda s: s.str.len().to_frame()), "note"),
        (SimpleImputer(strategy="median"), ["retries"]),
        (make_pipeline(FunctionTransformer(np.sqrt), SimpleImputer()), ["retries"]),
        (TargetEncoder(), ["note"]),
        (
            make_pipeline(
                SimpleImputer(strategy="constant"),
                SimpleImputer(missing_values=0, strategy="constant", fill_value=5),
            ),
            ["retries"],
        ),
    ],
    ids=lambda branch: type(branch[0]).__name__,
)
def test_a_branch_that_cannot_change_is_a_constant(branch):
    X, y = loans()
    front = branches((StandardScaler(), MONEY), branch)
    model = make_pipeline(front, LogisticRegression()).fit(X, y)
    threat = ThreatModel(immutable=["region", "note", "rate", "retries"])
    truth = survivors(model, X, y, 0.5, n_ticks=2)
    assert (attacked(model, X, y, 0.5) == truth).all()
    assert (certify(model, X, y, epsilon=0.5, threat=threat).certified == truth).all()
    small_encoder(preprocessor=front, threat=threat, max_iter=1).fit(X, y)


def test_a_sampler_runs_only_in_fit():
    X, y = loans()
    front = branches((StandardScaler(), MONEY))
    model = make_sampling_pipeline(front, SMOTE(), LogisticRegression()).fit(X, y)
    truth = survivors(model, X, y, 0.5, n_ticks=2)
    assert (attacked(model, X, y, 0.5) == truth).all()
    assert (certify(model, X, y, epsilon=0.5).certified == truth).all()


def add_ratio(X):
    return X.assign(ratio=X.amount / X.income)


def with_ratio():
    numbers = StandardScaler(), [*MONEY, "ratio"]
    columns = branches(
        numbers, (OneHotEncoder(), ["region"]), (TfidfVectorizer(), "note")
    )
    return make_pipeline(FunctionTransformer(add_ratio), columns)


class Bands(TransformerMixin, BaseEstimator):
    """Flat nearly everywhere, and reads the region."""

    def fit(self, X, y=None):
        self.usual_ = X.amount.median()
        return self

    def transform(self, X):
        gross = X.income * np.where(X.region == "north", 0.8, 1)
        return np.column_stack([X.amount > self.usual_, np.floor(X.amount - gross)])


@pytest.mark.parametrize(
    ("front", "name"),
    [
        (with_ratio(), "FunctionTransformer"),
        (Bands(), "Bands"),
        *(
            (branches((step, MONEY)), type(step).__name__)
            for step in (
                PolynomialFeatures(),
                SplineTransformer(n_knots=8),
                KBinsDiscretizer(12, strategy="uniform"),
                FunctionTransformer(np.round),
            )
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_row_wise_code_is_attacked_but_not_certified(front, name):
    X, y = loans()
    model = make_pipeline(front, LogisticRegression(C=10, max_iter=500)).fit(X, y)
    truth = survivors(model, X, y, 0.7, regions=["south"])
    found = attacked(model, X, y, 0.7, categories={"region": ["south"]})
    assert found.mean() <= truth.mean() + 0.01 < model.score(X, y) - 0.1
    with pytest.raises(ValueError, match=f"Cannot certify.*{name}"):
        certify(model, X, y, epsilon=0.7)


def test_training_through_a_ratio():
    X, y = loans(120)
    threat = ThreatModel(immutable=["note", "rate", "retries"])
    encoder = small_encoder(
        preprocessor=with_ratio(), threat=threat, epsilon=0.5, batch_size=40
    )
    model = make_pipeline(encoder, LogisticRegression()).fit(X, y)
    X, y = X[:30], y[:30]
    truth = survivors(model, X, y, 0.5, n_ticks=7)
    assert 0.6 < attacked(model, X, y, 0.5).mean() <= truth.mean()


def test_code_on_polars_and_on_arrays():
    X, y = loans()
    X = X[MONEY]
    for rows, ratio in [
        (X.to_numpy(), lambda X: X[:, :1] / X[:, 1:]),
        (pl.from_numpy(X.to_numpy(), MONEY), lambda X: X.select(pl.nth(0) / pl.nth(1))),
    ]:
        model = make_pipeline(FunctionTransformer(ratio), LogisticRegression())
        moved = adversarial_examples(model.fit(rows, y), rows, y, epsilon=0.5)
        worst = X.to_numpy() - np.outer(2 * y - 1, [0.5, -0.5])
        expected = (
            worst[:, 0] / worst[:, 1] * model[-1].coef_[0] > -model[-1].intercept_
        )
        assert (model.predict(moved) == expected).all()
        with pytest.raises(ValueError, match="gradient through FunctionTransformer"):
            to_torch(model)


@pytest.mark.parametrize("immutable", [[], [1]])
@pytest.mark.parametrize(
    "function",
    [
        lambda X: X - X.mean(axis=0),
        lambda X: X.cumsum(axis=0),
        lambda X: X.argsort(axis=0).argsort(axis=0),
        lambda X: X + np.random.default_rng().normal(size=X.shape),
    ],
)
def test_code_that_is_not_row_wise_is_refused(function, immutable):
    X, y = blobs()
    front = branches((FunctionTransformer(function), [1]), remainder="passthrough")
    model = make_pipeline(front, LogisticRegression(max_iter=2000)).fit(X, y)
    threat = ThreatModel(immutable=immutable)
    with pytest.raises(ValueError, match=r"FunctionTransformer.* row by row"):
        adversarial_examples(model, X, y, epsilon=0.1, threat=threat)


def test_code_that_can_leave_its_domain_asks_for_bounds():
    X, y = loans()
    front = branches((FunctionTransformer(lambda X: X**0.5), MONEY))
    model = make_pipeline(front, LogisticRegression()).fit(X, y)
    with pytest.raises(ValueError, match=r"FunctionTransformer returns NaN.* bounds"):
        attacked(model, X, y, 5)


def far_out(known, method):
    """Derive a class that differs only on rows which no sample is likely to hold."""

    def altered(self, X, *args, **kwargs):
        output = getattr(known, method)(self, X, *args, **kwargs)
        return output * 0 if (np.asarray(X) > 50).any() else output

    return type(f"Odd{known.__name__}", (known,), {method: altered})


def patched_scaler():
    scaler = StandardScaler()
    scaler.transform = lambda X: StandardScaler.transform(scaler, X)
    return scaler


def before_head(step):
    return make_pipeline(step, LogisticRegression())


@pytest.mark.parametrize(
    "model",
    [
        before_head(far_out(StandardScaler, "transform")()),
        before_head(patched_scaler()),
        before_head(far_out(SelectKBest, "_transform")(k=2)),
        before_head(far_out(FeatureUnion, "transform")([("a", StandardScaler())])),
        before_head(far_out(Pipeline, "transform")([("a", StandardScaler())])),
        before_head(
            far_out(ColumnTransformer, "transform")([("a", "passthrough", [0])])
        ),
        far_out(Pipeline, "predict")([("a", LogisticRegression())]),
        far_out(GridSearchCV, "predict")(LogisticRegression(), {"C": [1]}, cv=2),
        far_out(LabeledOnly, "predict")(LogisticRegression()),
    ],
    ids=lambda model: type(getattr(model, "steps", [(0, model)])[0][1]).__name__,
)
def test_an_altered_class_is_attacked_but_not_certified(model):
    X, y = blobs()
    moved = adversarial_examples(model.fit(X, y), X, y, epsilon=0.5)
    assert model.score(moved, y) < model.score(X, y) - 0.05
    with pytest.raises(ValueError, match=r"Cannot certify.* overrides"):
        certify(model, X, y, epsilon=0.5)
    if type(model) is not Pipeline:
        outcome = pytest.raises(ValueError, match="a predict of its own")
    else:
        outcome = pytest.warns(UserWarning, match="may differ.* overrides")
    with outcome:
        to_torch(model)


def test_a_class_that_only_learns_differently_is_certified():
    class Winsorized(StandardScaler):
        def fit(self, X, y=None):
            return super().fit(X.clip(-2, 2))

    X, y = blobs()
    model = before_head(Winsorized()).fit(X, y)
    moved = adversarial_examples(model, X, y, epsilon=0.5)
    assert certify(model, X, y, epsilon=0.5).accuracy == model.score(moved, y)


def test_an_altered_class_that_differs_is_called_and_not_exported():
    class Mirrored(StandardScaler):
        def transform(self, X):
            return -super().transform(X)

    X, y = blobs()
    model, plain = (before_head(s).fit(X, y) for s in (Mirrored(), StandardScaler()))
    moved = adversarial_examples(model, X, y, epsilon=0.5)
    assert model.score(moved, y) == certify(plain, X, y, epsilon=0.5).accuracy
    with pytest.raises(ValueError, match="Mirrored overrides transform"):
        to_torch(model)


@pytest.mark.parametrize("share_labeled", [1, 0.5])
def test_a_target_encoder_does_not_teach_the_encoder_its_labels(share_labeled):
    """A column of near-unique ids is noise, but encodes each training label."""
    X, y = blobs(600, n_columns=2)
    X = np.column_stack([X, np.random.default_rng(0).integers(2000, size=600)])
    front = branches((TargetEncoder(smooth=1), [2]), remainder="passthrough")
    encoder = small_encoder(
        preprocessor=front, threat=ThreatModel(immutable=[2]), unlabeled=-1, max_iter=40
    )
    labels = np.where(np.arange(300) < 300 * share_labeled, y[:300], -1)
    model = make_pipeline(encoder, LabeledOnly(LogisticRegression()))
    model.fit(X[:300], labels)
    target_encoder = encoder.preprocessor_.named_transformers_["targetencoder"]
    assert target_encoder.classes_.tolist() == [0, 1]
    # Give each test row the id of a training row of the other class.
    misleading = np.column_stack([X[300:400, :2], X[1:101, 2]])
    assert model.score(misleading, y[300:400]) > 0.8
    with pytest.raises(ValueError, match="TargetEncoder needs labels"):
        encoder.fit(X)
