"""Columns and containers that a matrix of floats does not describe well."""

from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from sklearn_acl import (
    QueryAttack,
    ThreatModel,
    adversarial_examples,
    certify,
)
from sklearn_acl._data.table import Table

from ..helpers import blobs

X, y = blobs(60, n_columns=2)
FRAME = pd.DataFrame(X, columns=["a", "b"])
ATTACKS = pytest.mark.parametrize("how", [None, QueryAttack(n_queries=20)], ids=str)


def fit(rows, encoded=()):
    steps = make_column_transformer(
        (StandardScaler(), ["a", "b"]),
        (OneHotEncoder(handle_unknown="ignore"), list(encoded)),
    )
    return make_pipeline(steps, LogisticRegression()).fit(rows, y)


def attack(model, rows, labels=y, how=None, epsilon=0.3, **fields):
    threat = ThreatModel(**fields)
    return adversarial_examples(
        model, rows, labels, epsilon=epsilon, threat=threat, attack=how
    )


@pytest.fixture(scope="module")
def expected():
    return attack(fit(FRAME), FRAME)


@pytest.mark.parametrize(
    "values",
    [[[1], [], [2, 3]], [{"k": 1}, {}, None], [np.ones(2)] * 3, [np.inf, -np.inf, 1]],
    ids=["lists", "dicts", "arrays", "infinities"],
)
@pytest.mark.parametrize("fields", [{}, {"immutable": ["odd"]}, {"bounds": (-9, 9)}])
def test_a_column_that_no_step_reads_changes_nothing(expected, values, fields):
    rows = FRAME.assign(odd=values * 20)
    moved = attack(fit(rows), rows, **fields)
    pd.testing.assert_frame_equal(moved[["a", "b"]], expected)
    assert list(map(str, moved["odd"][:2])) == list(map(str, values[:2]))


def test_a_polars_frame_may_hold_lists_and_structs(expected):
    rows = pl.DataFrame({**FRAME, "tags": [[1], []] * 30, "more": [{"k": 1}] * 60})
    moved = attack(fit(rows), rows)
    np.testing.assert_allclose(moved["a", "b"], expected)
    assert moved["tags", "more"].equals(rows["tags", "more"])


@ATTACKS
@pytest.mark.parametrize(
    "dtype", ["string", object, pd.ArrowDtype(pa.string())], ids=str
)
def test_a_string_column_may_be_empty_in_the_scored_rows(dtype, how):
    codes = pd.Series(["sale"] * 20 + [np.nan] * 40, dtype=object).astype(dtype)
    rows = FRAME.assign(code=codes)
    if dtype is not object:  # scikit-learn cannot sort strings among pandas' NA
        steps = make_pipeline(
            SimpleImputer(missing_values=pd.NA, strategy="constant"), OneHotEncoder()
        )
    else:
        steps = OneHotEncoder()
    columns = make_column_transformer((steps, ["code"]), remainder="passthrough")
    model = make_pipeline(columns, LogisticRegression()).fit(rows, y)
    moved = attack(model, rows[20:], y[20:], how, categories={"code": ["sale"]})
    assert moved["code"].isna().all()
    assert (moved["a"] - rows["a"][20:]).abs().median() == pytest.approx(0.3)


@ATTACKS
@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize(
    ("levels", "listed"),
    [
        (np.float32([0.3, 0.1]), [0.3, 0.1]),
        (2**61 + np.array([5, 6]), [2**61 + 5, 2**61 + 6]),
        (np.array(["2024-01-01", "2024-06-01"], "datetime64[ns]"), None),
        (np.array(["2024-01-01", "2024-06-01"], "datetime64[us]"), None),
    ],
    ids=["float32", "huge", "nanoseconds", "microseconds"],
)
def test_a_switch_writes_exactly_the_other_level(levels, listed, frame, how):
    rows = frame({"code": levels[y]})
    model = make_pipeline(OneHotEncoder(), LogisticRegression()).fit(rows, y)
    moved = attack(model, rows, how=how, categories={"code": listed or levels})
    assert moved["code"].dtype == rows["code"].dtype
    np.testing.assert_array_equal(moved["code"].to_numpy(), levels[1 - y])


def test_a_switch_to_a_fraction_widens_an_integer_column():
    rows = pd.DataFrame({"rate": y})
    model = LogisticRegression().fit(rows, y)
    assert set(attack(model, rows, categories={"rate": [0.5]})["rate"]) == {0.5}


def test_a_one_hot_group_with_a_missing_cell_stays_as_it_is():
    rows = np.eye(3)[y]
    rows[0] = [1, np.nan, 0]
    model = make_pipeline(SimpleImputer(), LogisticRegression()).fit(rows, y)
    moved = attack(model, rows, how=QueryAttack(n_queries=20), one_hot=[[0, 1, 2]])
    np.testing.assert_array_equal(moved[0], rows[0])
    assert (moved[1:] != rows[1:]).any()


@pytest.mark.parametrize("integer", [[0], None])
@pytest.mark.parametrize("dtype", ["int64", "Int64", "uint64", "float64"])
def test_huge_integers_stay_within_their_budget(dtype, integer):
    rows = pd.DataFrame(
        {"t": 1_700_000_000_000_000_000 + y * 10**6 + np.arange(60) * 37}
    )
    rows = rows.astype(dtype)
    model = make_pipeline(StandardScaler(), LogisticRegression()).fit(rows, y)
    moved = attack(
        model, rows, how=QueryAttack(n_queries=10), epsilon=1000, integer=integer
    )
    moves = [abs(int(new) - int(old)) for new, old in zip(moved.t, rows.t, strict=True)]
    assert 700 < max(moves) <= 1000
    assert max(moves) == 1000 or not integer or dtype == "float64"


def test_a_pyarrow_table_comes_back_as_one():
    frame = FRAME.assign(kind=np.where(y, "x", "z"), n=np.int8(y))
    rows = pa.Table.from_pandas(frame)
    fields = {"categories": {"kind": ["x", "z"]}, "immutable": ["n"]}
    table = Table(rows)
    assert table.names == list(frame)
    cells = table.rows()[[3, 0]] * [1, 1, -1, 1] + [0.5, 0, 1, 200]
    moved = table.rebuild(np.array([3, 0]), cells, np.ones(4, dtype=bool))
    assert moved["a"].to_pylist() == list(X[[3, 0], 0] + 0.5)
    assert moved["kind"].to_pylist() == ["z", "x"]
    assert moved["n"].to_pylist() == [201, 200]
    pytest.importorskip("sklearn", minversion="1.8")
    moved = attack(fit(rows, ["kind"]), rows, **fields)
    wanted = attack(fit(frame, ["kind"]), frame, **fields)
    pd.testing.assert_frame_equal(moved.to_pandas(), wanted)


def test_arrow_decimals_move_on_some_rows_alone():
    cents = FRAME["a"].map(lambda value: Decimal(f"{value:.2f}"))
    rows = FRAME.assign(a=cents.astype(pd.ArrowDtype(pa.decimal128(8, 2))))
    moves = attack(fit(rows), rows, classes=[1])["a"] - cents.astype(float)
    np.testing.assert_allclose(moves.abs().astype(float), 0.3 * y)


def test_a_scale_may_be_a_frame_of_one_row():
    rows = pl.DataFrame({**FRAME, "kind": ["x"] * 60})
    threat = ThreatModel(scale=rows.std())
    assert dict(threat.scale) == pytest.approx({**FRAME.std(), "kind": None})
    assert certify(fit(rows), rows, y, epsilon=0.1, threat=threat).accuracy > 0.5


def test_a_wide_frame_keeps_its_index_its_order_and_the_dtypes_that_fit():
    dtypes = ["float32", "int8", "float64", "int8", "Int16", "int64"]
    rows = pd.DataFrame(np.ones((3, 6)), index=[7, 7, 2], columns=list("abcdea"))
    for position, dtype in enumerate(dtypes):
        rows.isetitem(position, rows.iloc[:, position].astype(dtype))
    cells = 1 + np.tile([0.5, 1, 0, 300, 2, 0.25], (3, 1))
    moved = Table(rows).rebuild(np.arange(3), cells, np.arange(6) < 5)
    assert moved.index.equals(rows.index)
    assert moved.columns.equals(rows.columns)
    assert list(map(str, moved.dtypes)) == [*dtypes[:3], "int64", "Int16", "float64"]
    np.testing.assert_array_equal(moved.to_numpy(float), cells)


@pytest.mark.parametrize("held", [" tcp", "TCP", "'tcp'"])
def test_a_level_in_another_spelling_is_refused(held):
    rows = FRAME.assign(proto=np.where(y, held, "udp"))
    with pytest.raises(ValueError, match="'tcp' for column 'proto'"):
        attack(fit(rows, ["proto"]), rows, categories={"proto": ["tcp", "udp"]})


def test_bounds_that_may_be_one_range_for_each_column_are_refused():
    rows = FRAME.rank(pct=True) * [1, 10]
    model = fit(rows)
    with pytest.raises(ValueError, match="one range for each column"):
        attack(model, rows, bounds=[(0, 1), (0, 10)])
    moved = attack(model, rows, bounds=(rows.min().to_numpy(), rows.max().to_numpy()))
    assert (moved <= rows.max()).all(axis=None)
    assert (moved > rows).any().all()


def test_the_stored_zeros_of_a_sparse_matrix_stay_stored():
    rows = sparse.csr_array(([0.0, 1, 0, 2], [0, 1, 0, 2], [0, 2, 4]))
    cells = np.array([[0, 0, 3], [0, 0, 2.0]])
    moved = Table(rows).rebuild(np.arange(2), cells, np.zeros(3, dtype=bool))
    assert moved.data.tolist() == [0, 3, 0, 2]
    np.testing.assert_array_equal(moved.toarray(), cells)


@pytest.mark.parametrize(
    "convert",
    [pd.DataFrame, pd.DataFrame.convert_dtypes, pl.from_pandas],
    ids=["pandas", "nullable", "polars"],
)
def test_only_the_numbers_of_a_raw_frame_move(expected, convert):
    days = pd.Series(pd.date_range("2024-01-01", periods=60)).where(y > 0)
    rows = convert(
        FRAME.assign(
            opened=days,
            zoned=days.dt.tz_localize("Europe/Paris"),
            day=days.dt.date.where(y > 0, None),
            hour=days.dt.time.where(y > 0, None),
            waited=days - days.min(),
            id=[f"row-{i}" for i in range(60)],
            empty=np.nan,
            nothing=None,
            flag=y > 0,
        )
    )
    scale = {"a": 1, "b": 1}
    moved, rest = attack(fit(rows), rows, scale=scale), list(rows.columns[2:])
    np.testing.assert_allclose(moved[["a", "b"]].to_numpy().astype(float), expected)
    assert moved[rest].equals(rows[rest])
