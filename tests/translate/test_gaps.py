"""Missing cells and their markers, through imputers and indicators."""

import numpy as np
import pandas as pd
import pytest
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer as branches
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from xgboost import XGBClassifier

from sklearn_acl._data.table import Table
from sklearn_acl._translate import missing_markers


def applications(marker, n_rows=80):
    rng = np.random.default_rng(0)
    y = np.arange(n_rows) % 2
    X = pd.DataFrame(rng.uniform(3, 6, (n_rows, 3)) + y[:, None], columns=[*"abc"])
    X.loc[rng.random(n_rows) < 0.1 + 0.3 * y, "b"] = marker
    return X, y


def imputer(**options):
    return SimpleImputer(missing_values=-999, **options)


@pytest.mark.parametrize("is_frame", [False, True])
@pytest.mark.parametrize(
    ("steps", "columns"),
    [
        ([imputer(), LogisticRegression()], [0, 1, 2]),
        ([StandardScaler(), XGBClassifier(n_estimators=1, missing=-999)], []),
        (
            [branches((imputer(), [1]), remainder="passthrough"), LogisticRegression()],
            [1],
        ),
        (
            [
                FunctionTransformer(lambda X: X.copy()),
                branches((StandardScaler(), [0]), ("passthrough", [2, 1])),
                XGBClassifier(n_estimators=1, missing=-999),
            ],
            [1, 2],
        ),
        (
            [CalibratedClassifierCV(make_pipeline(imputer(), LogisticRegression()))],
            [0, 1, 2],
        ),
    ],
)
def test_a_marker_belongs_to_the_columns_that_reach_its_step(steps, columns, is_frame):
    X, y = applications(-999)
    X = X if is_frame else X.to_numpy()
    model = make_pipeline(*steps).fit(X, y)
    for rows in (X, X[:1]):
        assert missing_markers(model, Table(rows)) == dict.fromkeys(columns, -999)
