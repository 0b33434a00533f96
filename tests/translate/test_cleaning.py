"""Steps that only clean strings, against every edit, and steps that only seem to."""

from itertools import product

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.compose import make_column_transformer as branches
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder
from sklearn.tree import DecisionTreeClassifier

from sklearn_acl import ThreatModel, UnsupportedError, adversarial_examples, certify

from ..helpers import skip_in_sklearn_1_6

LEVELS = {"proto": ["TCP", "udp"], "port": ["LOW"]}
STRINGS = list(LEVELS)
THREAT = ThreatModel(categories=LEVELS)


def packets(n_rows=80):
    rng, y = np.random.default_rng(0), np.arange(n_rows) % 2
    X = pd.DataFrame({"size": rng.normal(3 * y)})
    for name, levels in (("proto", ["tcp", "udp"]), ("port", ["high", "low"])):
        found = pd.Series(np.where(rng.random(n_rows) < 0.2 + 0.6 * y, *levels))
        X[name] = found.where(rng.random(n_rows) < 0.5, found.str.upper())
    return X, y


def whole(step, head=None):
    step = FunctionTransformer(step) if callable(step) else step
    encoder = branches((OneHotEncoder(), STRINGS), remainder="passthrough")
    return make_pipeline(step, encoder, head or LogisticRegression())


def in_branch(function):
    steps = make_pipeline(FunctionTransformer(function), OneHotEncoder())
    encoder = branches((steps, STRINGS), remainder="passthrough")
    return make_pipeline(encoder, LogisticRegression())


def lower(X):
    return X.assign(proto=X.proto.str.lower(), port=lambda X: X["port"].map(str.lower))


class Tidy(TransformerMixin, BaseEstimator):
    def fit(self, X, y=None):
        return self

    def transform(self, X):
        X = X.copy() if isinstance(X, pd.DataFrame) else pd.DataFrame(X)
        for name in X.select_dtypes(exclude="number").columns:
            X.loc[:, name] = X[name].fillna("none").str.strip().str.lower()
        return X


def lower_polars(X):
    return X.with_columns(pl.col(name).str.to_lowercase() for name in STRINGS)


@pytest.mark.parametrize(
    ("model", "container"),
    [
        (whole(lower), pd.DataFrame),
        (whole(Tidy(), DecisionTreeClassifier(max_depth=3)), pd.DataFrame),
        pytest.param(
            whole(lower_polars),
            pl.from_pandas,
            marks=skip_in_sklearn_1_6("it cannot stack polars and sparse columns"),
        ),
        (in_branch(lambda X: X.apply(lambda s: s.str.lower())), pd.DataFrame),
        (in_branch(lambda X: np.char.lower(np.asarray(X, dtype=str))), pd.DataFrame),
    ],
)
def test_cleaned_strings_are_attacked_and_certified_exactly(model, container):
    frame, y = packets()
    model.fit(X := container(frame), y)
    edits = product(
        np.linspace(-0.5, 0.5, 5), [frame.proto, "TCP", "udp"], [frame.port, "LOW"]
    )
    versions = [
        frame.assign(size=frame["size"] + d, proto=a, port=b) for d, a, b in edits
    ]
    predicted = model.predict(container(pd.concat(versions, ignore_index=True)))
    truth = (predicted.reshape(-1, len(y)) == y).all(axis=0)
    assert 0 < truth.mean() < model.score(X, y)
    moved = adversarial_examples(model, X, y, epsilon=0.5, threat=THREAT)
    assert ((model.predict(moved) == y) == truth).all()
    assert (certify(model, X, y, epsilon=0.5, threat=THREAT).certified == truth).all()


def with_a_rare_pair(X):
    X = X.copy()
    X.loc[(X.proto == "TCP") & (X.port == "LOW"), "proto"] = "udp"
    return lower(X)


@pytest.mark.parametrize(
    "model",
    [
        whole(lambda X: lower(X).assign(size=X["size"].clip(-1e6, 1e6))),
        whole(lambda X: lower(X).replace(1e6, 0)),
        whole(lambda X: lower(X).assign(port=X.port.str.lower().fillna(X.proto))),
        whole(with_a_rare_pair),
        in_branch(with_a_rare_pair),
    ],
)
def test_a_step_that_may_do_more_is_not_certified(model):
    X, y = packets()
    with pytest.raises(UnsupportedError, match="FunctionTransformer is called"):
        certify(model.fit(X, y), X, y, epsilon=0.5, threat=THREAT)
