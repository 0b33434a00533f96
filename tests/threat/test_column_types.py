"""How a threat names columns, and what it does with their dtypes."""

from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from sklearn_acl import (
    ThreatModel,
    adversarial_examples,
    generalization_gap,
    make_adversarial_scorer,
)
from sklearn_acl._data.table import Table
from sklearn_acl._threat import Adversary

from ..helpers import blobs

X, y = blobs(240)
FRAME = pd.DataFrame(X, columns=list("abcd"))


def attack(rows, epsilon=1, **fields):
    model = make_pipeline(SimpleImputer(), LogisticRegression()).fit(rows, y)
    threat = ThreatModel(**fields)
    return adversarial_examples(model, rows, y, epsilon=epsilon, threat=threat)


def test_decimals_are_numbers():
    moved = attack(FRAME.map(Decimal))
    np.testing.assert_allclose(moved.astype(float), attack(FRAME))


@pytest.mark.parametrize(
    "spelling",
    ["{}", "{},5", "{}.5%", "1,20{}", "${}", " -{}.5e3", "1.20{},50 €", "(1 20{})"],
)
@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_numbers_typed_as_text_are_refused(spelling, frame):
    texts = [*map(spelling.format, range(10)), "?", "n/a", None]
    table = Table(frame({"x": np.arange(13.0), "paid": texts}))
    with pytest.raises(ValueError, match=r"as text in column 'paid'.*immutable"):
        Adversary(None, table, 1)
    for fields in (
        {"immutable": ["paid"]},
        {"categories": {"paid": texts[:2]}},
        {"others": "immutable", "scale": {"x": 1}},
    ):
        assert Adversary(ThreatModel(**fields), table, 1).budget.tolist() == [1, 0]


@pytest.mark.parametrize(
    "values",
    [
        ["0", "1", "2", "3+"],
        ["36 months", "60 months"],
        ["02134", "90210"],
        ["192.168.100.200", "10.0.0.1"],
        ["2024-01-31", "31.01.2024", "12:30"],
        ["18-25", "26-35"],
        ["A1", "B2"],
        ["?", ""],
        [str(4_000_000 + 7 * i) for i in range(30)],
        pd.Categorical(["1", "2"]),
    ],
    ids=lambda values: values[0],
)
def test_real_categories_are_not_taken_for_numbers(values):
    table = Table(pd.DataFrame({"code": values}))
    assert not Adversary(None, table, 1).moves_anything


@pytest.mark.parametrize(
    "rows",
    [
        np.eye(2, dtype=bool),
        sparse.csr_array(np.eye(2, dtype=bool)),
        pd.DataFrame({"a": [True, None], "b": pd.array([None, False], "boolean")}),
        pl.DataFrame({"a": [True, None], "b": [True, False]}),
    ],
    ids=lambda rows: type(rows).__module__,
)
def test_flags_stay_unless_they_are_listed(rows):
    assert not Adversary(None, Table(rows), 1).moves_anything
    listed = Adversary(ThreatModel(categories={1: [True, False]}), Table(rows), 1)
    assert listed.can_change.tolist() == [False, True]
    assert not listed.budget.any()


def test_an_attack_that_can_move_no_column_says_so():
    with pytest.raises(ValueError, match=r"Nothing moves in X.* columns 'a'"):
        adversarial_examples(
            LogisticRegression().fit(FRAME > 0, y), FRAME > 0, y, epsilon=1
        )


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


@pytest.mark.parametrize("dtype", [bool, float])
@pytest.mark.parametrize("norm", [np.inf, 1])
def test_all_zeros_is_a_level_that_can_be_entered_and_left(dtype, norm):
    level = np.where(y, 0, 1 + np.arange(240) % 4 // 2)
    dummies = pd.get_dummies(level.astype(str), drop_first=True, dtype=dtype)
    model = LogisticRegression().fit(dummies, y)
    for cost, accuracy in ((1, 0), (1.1, 1)):
        threat = ThreatModel(norm=norm, one_hot=[["1", "2"]], category_cost=cost)
        moved = adversarial_examples(model, dummies, y, epsilon=1, threat=threat)
        assert model.score(moved, y) == accuracy
        assert moved.sum(axis=1).max() == 1
        assert moved.dtypes.equals(dummies.dtypes)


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


@pytest.mark.filterwarnings("ignore:.*(no better than chance|mostly noise)")
@pytest.mark.parametrize("side", [0, 1], ids=["train", "test"])
def test_all_zeros_is_a_level_on_both_sides_of_a_gap_if_one_shows_it(side):
    rows = np.array([[1.0, 0], [0, 1], [0, 0]]).repeat(20, axis=0)
    labels = np.repeat([1, 0, 0], 20)
    model = LogisticRegression().fit(rows, labels)
    model.coef_ = np.array([[2.0, 1.0]])  # only all zeros goes below the second level
    sides = [(rows[:40], labels[:40])] * 2
    sides[side] = rows[:41], labels[:41]
    attacker = {"epsilon": 1, "threat": ThreatModel(one_hot=[[0, 1]], classes=[1])}
    found = generalization_gap(model, *sides[0], *sides[1], **attacker)
    assert (found.train_auc, found.test_auc)[1 - side] == 0
    unseen = make_adversarial_scorer(**attacker)(model, *sides[1 - side])
    attacker["threat"] = ThreatModel(one_hot=[[0, 1, None]], classes=[1])
    listed = make_adversarial_scorer(**attacker)(model, *sides[1 - side])
    assert (unseen, listed) == (0.5, 0)
