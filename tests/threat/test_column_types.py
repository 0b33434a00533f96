"""How a threat names columns, and what it does with their dtypes."""

from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from sklearn_acl import QueryAttack, ThreatModel, adversarial_examples

from ..helpers import blobs

X, y = blobs(240)
FRAME = pd.DataFrame(X, columns=list("abcd"))


def attack(rows, epsilon=1, how=None, **fields):
    model = make_pipeline(SimpleImputer(), LogisticRegression()).fit(rows, y)
    threat = ThreatModel(**fields)
    return adversarial_examples(
        model, rows, y, epsilon=epsilon, threat=threat, attack=how
    )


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
