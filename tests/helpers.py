"""Small made-up data and models that several test modules share."""

import warnings

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.compose import make_column_transformer
from sklearn.exceptions import ConvergenceWarning
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from sklearn_acl import AdversarialContrastiveEncoder

IS_SKLEARN_1_6 = sklearn.__version__.startswith("1.6.")


def blobs(n_rows=120, n_columns=4, n_classes=2, seed=0, spread=1.0):
    rng = np.random.default_rng(seed)
    y = np.arange(n_rows) % n_classes
    centres = np.eye(n_classes, n_columns) * 2.5
    return centres[y] + spread * rng.normal(size=(n_rows, n_columns)), y


def small_encoder(**params):
    """The default recipe, column maps included, but narrow and in a few long steps."""
    size = {"hidden_layer_sizes": (16,), "max_iter": 10, "batch_size": 128}
    rate = 8e-3 if params.get("backbone") == "linear" else 5e-3
    defaults = {**size, "learning_rate": rate, "random_state": 0}
    return AdversarialContrastiveEncoder(**{**defaults, **params})


def encoder(**params):
    """A small encoder that learns in three epochs."""
    return small_encoder(**{"max_iter": 3, "learning_rate": 0.02, **params})


def pipeline(*first, **params):
    return make_pipeline(*first, encoder(**params), LogisticRegression())


def shrink_batches(monkeypatch, n_cells):
    monkeypatch.setattr("sklearn_acl._memory._CELLS_PER_BATCH", n_cells)
    monkeypatch.setattr("sklearn_acl._models.task._CELLS_PER_CHUNK", n_cells)


def small_mlp(**params):
    defaults = {"hidden_layer_sizes": (12, 8), "solver": "lbfgs", "max_iter": 40}
    return MLPClassifier(**{**defaults, **params}, random_state=0)


def fit_briefly(model, X, y):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        return model.fit(X, y)


def orders(n_rows=150, seed=0):
    """A table with floats, counts, gaps, strings and a flag, and an odd index."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "amount": rng.gamma(2, 2, n_rows),
            "items": rng.integers(0, 6, n_rows),
            "age": np.where(rng.random(n_rows) < 0.15, np.nan, rng.normal(size=n_rows)),
            "country": rng.choice(["de", "fr", "uk"], n_rows),
            "channel": pd.Categorical(rng.choice(["app", "web", None], n_rows)),
            "is_new": rng.random(n_rows) < 0.5,
        }
    )
    risk = X["amount"] / 3 - X["items"] * (X["country"] != "fr") / 2 + X["is_new"]
    risk += (X["channel"] == "web") + rng.normal(size=n_rows) / 2
    X.index = rng.permutation(n_rows) + 1000
    return X, np.where(risk > risk.median(), "fraud", "ok")


def orders_preprocessor():
    numbers = make_pipeline(SimpleImputer(add_indicator=True), StandardScaler())
    return make_column_transformer(
        (numbers, ["amount", "items", "age"]),
        (OneHotEncoder(handle_unknown="ignore"), ["country", "channel"]),
        remainder="passthrough",
    )


def skip_in_sklearn_1_6(reason):
    return pytest.mark.skipif(IS_SKLEARN_1_6, reason=reason)
