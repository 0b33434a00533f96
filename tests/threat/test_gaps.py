"""Filling and blanking, against every edit of a small table."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from scipy import sparse

from sklearn_acl import ThreatModel
from sklearn_acl._data.table import Table
from sklearn_acl._search import Region
from sklearn_acl._threat import Adversary

from ..brute_force import legal_edits

FILLS = {0: (-2, 3), 1: (1, 2)}
_PER_COLUMN = "scale", "category_cost"


def gapped(n_rows, seed, marker=np.nan):
    rng = np.random.default_rng(seed)
    X = rng.integers(-3, 4, (n_rows, 3)).astype(float)
    return np.where(rng.random(X.shape) < 0.35, marker, X)


def edits_by_row(X, fields, marker):
    """List each row's legal edits at ε = 1, with the marker in every gap."""
    by_column = {name: dict.fromkeys(range(3), fields[name]) for name in _PER_COLUMN}
    edits = legal_edits(np.where(marker == X, np.nan, X), 1, fields | by_column)
    return [own.to_numpy() for _, own in edits.fillna(marker).groupby(level=0)]


def random_fields(seed):
    rng = np.random.default_rng(seed)
    return {
        "norm": [np.inf, 1, 2][seed % 3],
        "scale": 2,
        "integer": [0, 1, 2],
        "fill": FILLS,
        "blank": [[0, 2], [2], []][rng.integers(3)],
        "category_cost": rng.choice([0, 0.5]),
        "max_category_changes": int(rng.integers(1, 4)),
    }


def bind(X, marker=np.nan, **fields):
    table = Table(X)
    table.mark_missing(dict.fromkeys(range(table.n_columns), marker))
    adversary, rows = Adversary(ThreatModel(**fields), table, 1), np.arange(X.shape[0])
    attacked = np.ones(len(rows), dtype=bool)
    return adversary, Region.around(adversary, adversary.coordinates(rows), attacked)


@pytest.mark.parametrize("seed", range(24))
def test_points_are_legal_and_bounds_hold_for_every_edit(seed, monkeypatch):
    if seed >= 18:  # as if there were too many sets of switches to list
        monkeypatch.setattr("sklearn_acl._threat.categories._MAX_PLANS", 1)
    marker, fields = [np.nan, -99][seed % 2], random_fields(seed)
    X, rows = gapped(12, seed, marker), np.arange(12)
    adversary, region = bind(X, marker, **fields)
    generator = torch.Generator().manual_seed(seed)
    weights = torch.randn(region.low.shape, generator=generator, dtype=torch.float64)
    edits = edits_by_row(X, fields, marker)
    start, best = region.sample(generator), region.maximize(weights)
    held = region.holding(start)
    for delta in (
        best,
        held.maximize(weights),
        held.snap(held.step(held.project(start), weights, 0.5)),
        *map(region.snap, (start, region.step(start, weights, 1), best)),
    ):
        assert adversary.is_legal(rows, delta.numpy()).all()
        moved = adversary.apply(rows, delta.numpy())
        for row, own in zip(moved, edits, strict=True):
            assert np.isclose(own, row, equal_nan=True).all(axis=1).any()

    owners = rows.repeat([len(own) for own in edits])
    deltas = np.zeros((len(owners), len(adversary.unit)))
    deltas[:, :3] = np.nan_to_num(np.vstack(edits) - X[owners]) / 2
    adversary.categories.encode_gaps(deltas, X[owners], np.vstack(edits))
    assert adversary.is_legal(owners, deltas).all()
    low, high = (end.numpy()[owners] for end in region.hull())
    assert ((low <= deltas) & (deltas <= high)).all()
    values = pd.Series((deltas * weights.numpy()[owners]).sum(axis=1))
    most, bound = values.groupby(owners).max(), region.upper_bound(weights).numpy()
    assert (bound + 1e-9 >= most).all()
    if fields["norm"] == np.inf:
        np.testing.assert_allclose(bound, most)
        np.testing.assert_allclose((weights * best).sum(dim=1), most)


@pytest.mark.parametrize("norm", [np.inf, 1, 2])
@pytest.mark.parametrize("cost", [0, 0.6])
def test_the_closed_form_attains_its_bound(norm, cost):
    fields = {"norm": norm, "fill": FILLS, "blank": [0, 2], "category_cost": cost}
    _, region = bind(gapped(50, 0), **fields)
    weights = torch.tensor(np.random.default_rng(0).normal(size=region.low.shape))
    reached = (weights * region.maximize(weights)).sum(dim=1)
    assert region.has_closed_form
    np.testing.assert_allclose(reached, region.upper_bound(weights), atol=1e-7)


def switched(X, **fields):
    """Make every switch that the threat allows, with the highest fill."""
    adversary, region = bind(X, others="immutable", **fields)
    weights = torch.tensor(1.0 - adversary.coordinates(np.arange(X.shape[0])))
    weights[:, : X.shape[1]] = 0
    weights[:, [gap.jump for gap in adversary.categories.gaps.values()]] = 1e-6
    return adversary.apply(np.arange(X.shape[0]), region.maximize(weights).numpy())


@pytest.mark.parametrize(
    ("convert", "dtypes"),
    [
        (pd.DataFrame, ["float64", "float64", "float64"]),
        (lambda X: pd.DataFrame(X).convert_dtypes(), ["Int64", "Int64", "boolean"]),
        (lambda X: pd.DataFrame(X, dtype=object), ["object"] * 3),
        (pl.DataFrame, ["Int64", "Int64", "Boolean"]),
    ],
    ids=["pandas", "nullable", "object", "polars"],
)
def test_a_frame_gets_its_own_kind_of_gap(convert, dtypes):
    X = convert(
        {"a": [1, None], "b": [1, 2], "flag": [True, False], "kind": ["x", None]}
    )
    moved = switched(X, fill={"a": (0, 7), "kind": ["z"]}, blank=["a", "b", "flag"])
    assert list(map(str, moved.dtypes))[:3] == dtypes
    moved = moved.to_pandas() if isinstance(moved, pl.DataFrame) else moved
    assert moved.isna().to_numpy().tolist() == [[1, 1, 1, 0], [0, 1, 1, 0]]
    assert [moved["a"][1], *moved["kind"]] == [7, "x", "z"]


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array, np.float32])
def test_a_matrix_is_filled_within_the_range(convert):
    X = convert(np.array([[np.nan, 0], [1, 2]]))
    moved = switched(X, fill={0: (0, 0.1)}, blank=[1])
    assert (type(moved), moved.dtype) == (type(X), X.dtype)
    cells = Table(moved).rows()
    np.testing.assert_allclose(cells, [[0.1, np.nan], [1, np.nan]], 1e-6)
    assert cells[0, 0] <= 0.1


def test_flags_and_text_are_filled_from_a_list():
    X = pd.DataFrame({"a": [True, None], "b": [True, None], "kind": [None, None]})
    moved = switched(X, fill={"a": [False], "b": (0.5, 1), "kind": ["x"]})
    assert moved.to_numpy().tolist() == [[True, True, "x"], [False, True, "x"]]


@pytest.mark.parametrize("integer", [None, [0]])
def test_a_fill_never_ends_on_the_marker(integer):
    moved = switched(
        np.array([[0.0]]), marker=0, fill={0: (-3, 0)}, integer=integer, scale=0
    )
    assert -1 <= np.float32(moved) < 0


@pytest.mark.parametrize(
    "values",
    [
        ["x", "y"],
        pd.Categorical(["x", "y"]),
        pd.array(["x", "y"], "string"),
        [1, 2],
        pd.to_datetime(["2024-01-01", "2024-01-02"]),
        pd.to_datetime(["2024-01-01", "2024-01-02"], utc=True),
        pd.to_timedelta([1, 2], "h"),
    ],
    ids=["text", "category", "string", "numbers", "dates", "zoned", "durations"],
)
@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas])
@pytest.mark.parametrize("fields", [{"blank": "a"}, {"categories": {"a": [np.nan]}}])
def test_a_listed_nan_is_a_blank(values, convert, fields):
    moved = switched(convert(pd.DataFrame({"a": values})), **fields)
    assert pd.isna(moved["a"].to_list()).all()


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"fill": ["a"]}, "fill must be a dict"),
        ({"fill": {"a": (2, 1)}}, "two finite numbers"),
        ({"fill": {"a": (0, np.inf)}}, "two finite numbers"),
        ({"fill": {"a": (0.2, 0.8)}, "integer": "a"}, "in integer, whole"),
        ({"fill": {"a": (0, 9)}, "bounds": (0, 5)}, "keep to its bounds"),
        ({"fill": {"a": ["x"]}}, "which holds numbers"),
        ({"fill": {"kind": (0, 9)}}, "gives a range for column 'kind'"),
        ({"fill": {"kind": ["x"]}, "blank": "kind"}, "same values in fill and"),
        ({"blank": "a", "immutable": "a"}, "a scale of 0 stops sliding"),
        ({"blank": "b", "one_hot": [["b"]]}, "one variable"),
        ({"blank": "a", "constraints": "a <= b"}, "fills or blanks column 'a'"),
    ],
    ids=str,
)
def test_a_bad_fill_or_blank_is_named(fields, message):
    X = pd.DataFrame({"a": [1, np.nan], "b": [0, 1], "kind": ["x", None]})
    with pytest.raises(ValueError, match=message):
        bind(X, **fields)
