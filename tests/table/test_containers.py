"""Every container and dtype gives the result of a plain float64 array."""

from functools import cache
from itertools import product

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

from sklearn_acl import ThreatModel, robustness_report
from sklearn_acl._estimators.training_set import read_table

from ..helpers import small_encoder
from ..outcomes import (
    ATTACK,
    CONTAINERS,
    LAYOUTS,
    X,
    assert_same,
    dense,
    frame,
    network,
    on_route,
    outcome,
    pipeline,
    plain,
    polars_frame,
    y,
)

FLAGS = (X > 1).astype(float)


@pytest.mark.parametrize("make", [pipeline, network])
def test_the_plain_result_is_worth_matching(make):
    found = plain(make)
    assert 0.7 < found["certified"] < 1
    assert found["auc"] > 0.9
    assert found["gap"] < 0
    assert np.abs(found["moved"] - X).max() == 0.25


@pytest.mark.filterwarnings("ignore:Constructing a DIA matrix")
@pytest.mark.parametrize("name", CONTAINERS)
def test_every_container_gives_the_plain_result(name):
    rows = CONTAINERS[name](X)
    assert_same(outcome(rows, y), plain(), atol=1e-5)
    np.testing.assert_array_equal(dense(rows), X)


@pytest.mark.parametrize(("dtype", "order"), [("f8", "C"), (">f4", "F")])
def test_a_memory_map_gives_the_plain_result(dtype, order, tmp_path):
    np.save(tmp_path / "rows.npy", X.astype(dtype, order))
    rows, model = np.load(tmp_path / "rows.npy", mmap_mode="r"), network()
    assert_same(outcome(rows, y, model), plain(network), atol=1e-5)
    assert not np.shares_memory(model[0].reference_rows_.X, rows)


@pytest.mark.parametrize("name", ["float16", ">f4", "int8", "sparse unsorted"])
def test_numeric_rows_are_read_in_place(name):
    rows = CONTAINERS[name](X)
    cells = read_table(small_encoder(), rows).cells
    assert cells is rows


@pytest.mark.parametrize(
    "convert",
    [
        np.asarray,
        sparse.csr_array,
        lambda rows: frame(rows).astype("boolean"),
        polars_frame,
    ],
    ids=["array", "sparse", "nullable", "polars"],
)
def test_listed_flags_switch_as_zeros_and_ones_do(convert):
    assert_same(on_flags(convert(FLAGS.astype(bool))), plain_flags(), atol=1e-5)


def on_flags(rows):
    threat = ThreatModel(categories={-1: [0, 1]}, others="immutable")
    return outcome(rows, y, pipeline(threat=threat), threat=threat)


@cache
def plain_flags():
    return on_flags(FLAGS)


@settings(max_examples=6)
@given(
    dtype=st.sampled_from(["f2", "f4", "f8", np.longdouble, "i2", "u1"]),
    layouts=st.lists(st.sampled_from(list(LAYOUTS.values())), min_size=1, max_size=3),
    wrap=st.sampled_from([np.asarray, np.ndarray.tolist, pd.DataFrame]),
    as_labels=st.sampled_from([list, tuple, pd.Series, pl.Series, pd.Categorical]),
)
def test_dtypes_layouts_and_containers_combine(dtype, layouts, wrap, as_labels):
    rows = X.astype(dtype)
    for layout in layouts:
        rows = layout(rows)
    assert_same(outcome(wrap(rows), as_labels(y)), plain(), atol=1e-5)


@pytest.mark.parametrize(
    ("route", "name"),
    [
        *product(["preprocessor"], ["lists", "sparse duplicates", "pandas nullable"]),
        *product(["scaler"], ["float32", "dok_array", "pandas sparse", "polars"]),
        *product(["recorder"], ["tuples", "coo_matrix", "polars"]),
        *product(["few labels"], ["lists", "lil_array", "pandas duplicated", "polars"]),
    ],
)
def test_containers_work_on_every_route(route, name):
    assert_same(on_route(route, name), on_route(route, "c"), atol=1e-5)


@pytest.mark.parametrize("name", ["coo_array", "pandas duplicated", "polars"])
def test_a_report_is_the_same_for_any_container(name):
    def report(rows, labels):
        model = pipeline().fit(rows, labels)
        found = robustness_report(model, rows, labels, epsilons=[0.25], attack=ATTACK)
        return found.to_frame()

    found = report(CONTAINERS[name](X), pl.Series(["ham", "spam"]).gather(y))
    pd.testing.assert_frame_equal(found, report(X, y))
