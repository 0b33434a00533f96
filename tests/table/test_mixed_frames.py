"""Every dtype that holds categories or missing values gives the same result."""

from functools import cache

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from sklearn_acl import ThreatModel, adversarial_examples

from ..helpers import orders
from ..outcomes import SHUFFLED, X, assert_same, frame, outcome, pipeline, y

ORDERS, FRAUD = orders(160)
ORDERS["channel"] = ORDERS["channel"].astype(object).fillna("none").astype(str)
POLARS_ORDERS = pl.DataFrame(ORDERS.to_dict("list")).fill_nan(None)
COUNTRIES = ["de", "fr", "uk"]
SWITCHES = ThreatModel(
    scale={"amount": 0.25, "items": 1, "age": 0.25},
    integer=["items"],
    categories={"country": COUNTRIES, "is_new": []},
)


def order_cells(moved):
    numbers = [pd.to_numeric(list(moved[name])) for name in ("amount", "items", "age")]
    countries = [COUNTRIES.index(name) for name in moved["country"]]
    return pd.DataFrame([*numbers, countries]).to_numpy(float, na_value=np.nan)


def orders_outcome(rows):
    steps = make_column_transformer(
        (make_pipeline(SimpleImputer(), StandardScaler()), [0, 1, 2]),
        (OneHotEncoder(), [3, 4, 5]),
    )
    model = pipeline(preprocessor=steps, threat=SWITCHES, epsilon=1, max_iter=2)
    return outcome(rows, FRAUD, model, 1, SWITCHES, order_cells)


@cache
def plain_orders():
    return orders_outcome(ORDERS)


@pytest.mark.filterwarnings("ignore:The adversarial training AUC")
@pytest.mark.parametrize(
    "rows",
    [
        ORDERS.convert_dtypes().set_axis(SHUFFLED % 3),
        ORDERS.astype(object).set_axis([SHUFFLED % 2, SHUFFLED % 7]),
        ORDERS.astype(
            {
                "country": pd.CategoricalDtype(["uk", "us", "fr", "de"], ordered=True),
                "channel": "category",
                "is_new": "category",
            }
        ).set_axis(SHUFFLED % 3),
        POLARS_ORDERS.cast(
            {"country": pl.Enum(["uk", "us", "fr", "de"]), "channel": pl.Categorical}
        ),
        POLARS_ORDERS.cast({"country": pl.Categorical, "items": pl.UInt8}),
    ],
    ids=["nullable", "object", "category", "Enum", "Categorical"],
)
def test_every_dtype_of_a_mixed_frame_gives_one_result(rows):
    expected = plain_orders()
    assert (expected["moved"] != order_cells(ORDERS))[[0, 1, 3]].any(axis=1).all()
    assert_same(orders_outcome(rows), expected, atol=1e-5)


@pytest.mark.parametrize(
    "rows",
    [
        pd.DataFrame(
            {"size": X[:, 0], "kind": pd.Categorical(["a", "b", None, "b"] * 40)}
        ),
        pd.DataFrame({"size": X[:, 0], "kind": ["a", "b", None, "b"] * 40}),
        pl.DataFrame({"size": X[:, 0], "kind": ["a", "b", None, "b"] * 40}),
        pl.DataFrame(
            {"size": X[:, 0], "kind": ["a", "b", None, "b"] * 40},
            schema_overrides={"kind": pl.Enum(["a", "b"])},
        ),
    ],
    ids=["category", "strings", "polars strings", "polars Enum"],
)
def test_a_missing_value_among_categories_stays_and_a_new_level_may_come(rows):
    steps = make_column_transformer(
        (StandardScaler(), [0]), (OneHotEncoder(handle_unknown="ignore"), [1])
    )
    model = pipeline(preprocessor=steps, max_iter=4).fit(rows, y)
    threat = ThreatModel(categories={"kind": ["new"]})
    with pytest.warns(UserWarning, match="neither X nor OneHotEncoder has such"):
        moved = adversarial_examples(model, rows, y, epsilon=0.25, threat=threat)
    kinds = pd.Series(list(moved["kind"]))
    np.testing.assert_array_equal(kinds.isna(), np.arange(160) % 4 == 2)
    assert (kinds == "new").any()
    assert model.score(moved, y) < model.score(rows, y) == 1


def test_categories_that_are_numbers_need_no_preprocessor():
    rows = frame(X).astype({"c": "category"})
    fixed = ThreatModel(immutable=[2])
    expected = outcome(X, y, pipeline(threat=fixed), threat=fixed)
    assert_same(outcome(rows, y), expected)
