"""Missing cells and their markers, through imputers and indicators."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer as branches
from sklearn.impute import MissingIndicator, SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from xgboost import XGBClassifier

from sklearn_acl import ThreatModel, UnsupportedError, adversarial_examples, certify
from sklearn_acl._data.table import Table
from sklearn_acl._translate import missing_markers

from ..helpers import fit_briefly, small_mlp

LOG = FunctionTransformer(np.log)
FILL, BLANK = {"fill": {"b": (2, 7)}}, {"blank": ["b"]}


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


def survivors(model, X, y, marker, fields, epsilon=0.2):
    """Try each corner of the box, with b left as it is, filled or blanked."""
    is_empty, versions = X.b.isna() | (X.b == marker), []
    for a, b, c in product([-epsilon, epsilon], repeat=3):
        options = [X.b.where(is_empty, X.b + b)]
        if "fill" in fields:
            options += [options[0].mask(is_empty, v) for v in np.linspace(2, 7, 6)]
        if "blank" in fields:
            options.append(marker)
        versions += [X.assign(a=X.a + a, b=cells, c=X.c + c) for cells in options]
    return (model.predict(pd.concat(versions)).reshape(-1, len(y)) == y).all(axis=0)


@pytest.mark.parametrize("fields", [{}, FILL, BLANK, FILL | BLANK], ids="+".join)
@pytest.mark.parametrize("marker", [np.nan, -999])
def test_a_linear_model_is_exact_through_imputers_and_indicators(marker, fields):
    X, y = applications(marker)
    steps = (kind(missing_values=marker) for kind in (SimpleImputer, MissingIndicator))
    model = make_pipeline(make_union(*steps), StandardScaler(), LogisticRegression())
    truth = survivors(model.fit(X, y), X, y, marker, fields)
    options = {"epsilon": 0.2, "threat": ThreatModel(**fields)}
    moved = adversarial_examples(model, X, y, **options)
    assert ((model.predict(moved) == y) == truth).all()
    assert (certify(model, X, y, **options).certified == truth).all()


@pytest.mark.parametrize(
    ("steps", "marker", "is_provable"),
    [
        ([LOG, SimpleImputer(add_indicator=True), LogisticRegression()], np.nan, True),
        ([imputer(), LOG, LogisticRegression()], -999, True),
        ([imputer(), StandardScaler(), small_mlp(alpha=3)], -999, True),
        (
            [FunctionTransformer(lambda X: X.fillna(1)), LogisticRegression()],
            np.nan,
            False,
        ),
    ],
)
def test_fills_and_blanks_pass_through_other_steps(steps, marker, is_provable):
    X, y = applications(marker)
    model = fit_briefly(make_pipeline(*steps), X, y)
    truth = survivors(model, X, y, marker, FILL | BLANK)
    options = {"epsilon": 0.2, "threat": ThreatModel(**FILL, **BLANK)}
    assert model.score(adversarial_examples(model, X, y, **options), y) <= truth.mean()
    if is_provable:
        proven = certify(model, X, y, **options).certified
        assert not (proven & ~truth).any()
        assert proven.mean() > truth.mean() - 0.15


def test_a_blank_that_the_model_rejects_is_an_error():
    X, y = applications(4)
    model = make_pipeline(StandardScaler(), LogisticRegression()).fit(X, y)
    with pytest.raises(ValueError, match=r"column 'b' empty.* SimpleImputer"):
        certify(model, X, y, epsilon=0.1, threat=ThreatModel(**BLANK))


def test_a_slide_onto_the_marker_needs_bounds():
    X, y = applications(2)
    model = make_pipeline(SimpleImputer(missing_values=2), LogisticRegression())
    with pytest.raises(UnsupportedError, match=r"'a' slide onto 2.* bounds"):
        adversarial_examples(model.fit(X, y), X, y, epsilon=1.5)
    threat = ThreatModel(bounds=(2.5, None))
    moved = adversarial_examples(model, X, y, epsilon=1.5, threat=threat)
    assert ((moved == 2) == (X == 2)).all(axis=None)
