"""Scales that are measured on the rows, and the budget that training resolves."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse

from sklearn_acl import ThreatModel
from sklearn_acl._data.table import Table
from sklearn_acl._threat import Adversary, training_adversary

from ..helpers import orders, shrink_batches

X = orders()[0]
STD = ThreatModel(scale="std")
DEVIATIONS = [*X[["amount", "items", "age"]].std(ddof=0), 0, 0, 0]


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas])
def test_std_is_that_of_the_numeric_columns(convert):
    budget = Adversary(STD, Table(convert(X)), 2).budget
    np.testing.assert_allclose(budget / 2, DEVIATIONS)


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array, pd.DataFrame])
def test_std_needs_three_values_that_are_there(convert, monkeypatch):
    shrink_batches(monkeypatch, 16)
    columns = [[0, 1, 1], [-1, 0, 1], [-1, 1, np.nan], [1, 2, 4], [1, 2, np.inf]]
    columns += [[np.nan] * 3, [1, 2, -999]]
    table = Table(convert(np.array(columns).T.repeat(4, axis=0)))
    table.mark_missing({6: -999})
    expected = [0, np.std([-1, 0, 1]), 0, np.std([1, 2, 4]), 0, 0, 0]
    np.testing.assert_allclose(Adversary(STD, table, 1).budget, expected)


def test_std_refuses_too_few_rows():
    with pytest.raises(ValueError, match="needs 10 rows or more, and X has 9"):
        Adversary(STD, Table(X[:9]), 1)


@pytest.mark.parametrize("fields", [{}, {"others": "immutable", "integer": [1]}])
@pytest.mark.parametrize("convert", [pd.DataFrame, pd.DataFrame.to_numpy])
def test_a_pinned_scale_holds_on_other_rows(fields, convert):
    adversary = Adversary(ThreatModel(scale="std", **fields), Table(convert(X)), 1)
    other = Adversary(adversary.pinned, Table(convert(X[:2])), 1)
    assert adversary.budget.any()
    np.testing.assert_array_equal(other.budget, adversary.budget)


def test_an_empty_column_needs_no_scale_but_a_single_row_does():
    rows = X[["amount"]].assign(**{"Unnamed: 1": np.nan})
    budget = Adversary(ThreatModel(scale=rows.std()), Table(rows), 1).budget
    assert budget.tolist() == [rows["amount"].std(), 0]
    with pytest.raises(ValueError, match="no amount for column 'amount'"):
        Adversary(ThreatModel(scale=rows[:1].std()), Table(rows[:1]), 1)


@pytest.mark.parametrize("threat", [None, STD])
def test_auto_is_a_tenth_of_std(threat):
    table = Table(X.astype({"is_new": float}))
    budget = training_adversary(threat, table, "auto").budget
    np.testing.assert_allclose(10 * budget, DEVIATIONS)


def test_auto_moves_numbers_of_two_values_if_there_is_nothing_else():
    budget = training_adversary(None, Table(np.eye(2)), "auto").budget
    np.testing.assert_allclose(budget, 0.05)


@pytest.mark.parametrize("fields", [{"scale": 2}, {"relative": 0.1}])
def test_auto_does_not_take_a_tenth_of_stated_amounts(fields):
    with pytest.raises(ValueError, match="pass epsilon=1 if those are the budgets"):
        training_adversary(ThreatModel(**fields), Table(X), "auto")


@pytest.mark.parametrize(
    "fields",
    [
        {},
        {"integer": ["items"]},
        {"categories": {"country": ["de"]}, "category_cost": 1},
        {"fill": {"amount": (0, 1)}},
    ],
    ids=str,
)
def test_training_needs_a_cell_that_can_move(fields):
    threat = ThreatModel(others="immutable", **fields)
    with pytest.raises(ValueError, match=r"No cell of X can move.*epsilon=0\."):
        training_adversary(threat, Table(X), 0.5)
    assert not training_adversary(threat, Table(X), 0).moves_anything


def test_a_marker_breaks_no_bound_and_binds_no_constraint():
    table = Table(np.array([[1.0, -999], [1, 2]]))
    table.mark_missing({1: -999})
    threat = ThreatModel(bounds=(0, 9), constraints=["x0 <= x1"], relative=0.5)
    adversary = training_adversary(threat, table, 1)
    assert adversary.relations.slack(table.rows()).tolist() == [[np.inf], [1]]
    assert adversary.box(table.rows(), np.ones(2, bool))[1][:, 1].tolist() == [0, 1]
