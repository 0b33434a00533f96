"""Ordinary input gives the result of a plain float64 array. The rest is refused."""

import pickle
from decimal import Decimal
from functools import cache
from itertools import product

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.exceptions import DataConversionWarning
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import recall_score, roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler, OneHotEncoder, StandardScaler

from sklearn_acl import (
    GradientAttack,
    LabeledKFold,
    LabeledOnly,
    ThreatModel,
    TrainingRecorder,
    adversarial_examples,
    certify,
    make_adversarial_scorer,
    make_gap_scorer,
    robustness_report,
)

from .helpers import blobs, orders, small_encoder

# Small whole numbers, which every dtype holds exactly. About a third of them are 0.
X, y = blobs(160)
X = (2 * X).round().clip(min=0)
FLAGS = (X > 1).astype(float)
NAMES = list("abcd")
ATTACK = GradientAttack(n_steps=2, n_restarts=0)


def pipeline(*first, head=None, **params):
    """Linear unless told otherwise: its attack is a closed form, and so is quick."""
    params = {"backbone": "linear", "max_iter": 1, "learning_rate": 0.02, **params}
    return make_pipeline(*first, small_encoder(**params), head or LogisticRegression())


def network(*first, **params):
    return pipeline(*first, **{"backbone": "mlp", "max_iter": 3, **params})


def few_labels(**params):
    """Its positives need no teacher, which would take most of the time."""
    head = LabeledOnly(LogisticRegression())
    return pipeline(head=head, positives="corruption", **params)


def dense(rows):
    return np.asarray(rows.toarray() if sparse.issparse(rows) else rows, dtype=float)


def outcome(rows, labels, model=None, epsilon=0.25, threat=None, cells=dense):
    """Fit, then score in every way. The gap is that to the attacked rows."""
    model = (model or pipeline()).fit(rows, labels)
    attacker = {"epsilon": epsilon, "threat": threat}
    attacked = {**attacker, "attack": ATTACK}
    moved = adversarial_examples(model, rows, labels, **attacked)
    return {
        "probabilities": model.predict_proba(rows),
        "moved": cells(moved),
        "auc": make_adversarial_scorer(**attacked)(model, rows, labels),
        "gap": make_gap_scorer(**attacked)(model, moved, labels),
        "certified": certify(model, rows, labels, **attacker).accuracy,
    }


def assert_same(found, expected, atol=1e-9):
    for name, value in expected.items():
        np.testing.assert_allclose(found[name], value, 0, atol, err_msg=name)


@cache
def plain(make=pipeline):
    return outcome(X, y, make())


@pytest.mark.parametrize("make", [pipeline, network])
def test_the_plain_result_is_worth_matching(make):
    found = plain(make)
    assert 0.7 < found["certified"] < 1
    assert found["auc"] > 0.9
    assert found["gap"] < 0
    assert np.abs(found["moved"] - X).max() == 0.25


# Containers


def read_only(rows):
    parts = [rows.data, rows.indices, rows.indptr] if sparse.issparse(rows) else [rows]
    for part in parts:
        part.flags.writeable = False
    return rows


def unsorted(rows):
    backwards = sparse.csr_array(rows[:, ::-1])
    parts = backwards.data, rows.shape[1] - 1 - backwards.indices, backwards.indptr
    return sparse.csr_array(parts, rows.shape)


def in_halves(rows):
    """Store each cell as two entries, which add up."""
    whole = sparse.csr_array(rows)
    parts = whole.data.repeat(2) / 2, whole.indices.repeat(2), 2 * whole.indptr
    return sparse.csr_array(parts, rows.shape)


def with_wide_indices(rows):
    rows = sparse.csr_array(rows)
    rows.indices, rows.indptr = rows.indices.astype("i8"), rows.indptr.astype("i8")
    return rows


def frame(rows, index=None):
    return pd.DataFrame(rows, index, NAMES)


def polars_frame(rows):
    return pl.DataFrame(rows, NAMES, orient="row")


SHUFFLED = np.random.default_rng(0).permutation(len(X))
DTYPES = ["f2", "f4", np.longdouble, ">f8", ">f4", "i1", ">i4", "u8", object]
LAYOUTS = {
    "c": np.ascontiguousarray,
    "fortran": np.asfortranarray,
    "strided": lambda rows: rows.repeat(2, axis=0).repeat(3, axis=1)[::2, ::3],
    "backwards": lambda rows: rows[::-1, ::-1].copy()[::-1, ::-1],
    "read-only": lambda rows: read_only(rows.copy()),
}
CONTAINERS = {
    **{str(np.dtype(t)): lambda rows, t=t: rows.astype(t) for t in DTYPES},
    **LAYOUTS,
    "lists": np.ndarray.tolist,
    "tuples": lambda rows: tuple(map(tuple, rows.astype(int).tolist())),
    "list of arrays": list,
    **{
        name: getattr(sparse, name)
        for form in ("csr", "csc", "coo", "bsr", "lil", "dok", "dia")
        for name in (f"{form}_matrix", f"{form}_array")
    },
    "sparse unsorted": lambda rows: read_only(unsorted(rows)),
    "sparse duplicates": lambda rows: read_only(in_halves(rows)),
    "coo duplicates": lambda rows: in_halves(rows).tocoo(),
    "csc duplicates": lambda rows: in_halves(rows).tocsc(),
    "sparse int64 indices": with_wide_indices,
    "sparse uint8": lambda rows: sparse.csr_matrix(rows.astype("u1")),
    "sparse float32": lambda rows: sparse.csc_array(rows.astype("f4")),
    "sparse longdouble": lambda rows: sparse.csr_array(rows.astype(np.longdouble)),
    "pandas shuffled": lambda rows: frame(rows, SHUFFLED),
    "pandas duplicated": lambda rows: frame(rows, SHUFFLED % 3),
    "pandas string index": lambda rows: frame(rows, SHUFFLED.astype(str)),
    "pandas MultiIndex": lambda rows: frame(rows, [SHUFFLED % 2, SHUFFLED % 7]),
    "pandas integer names": lambda rows: pd.DataFrame(rows, columns=[3, 1, 0, 70]),
    "pandas tuple names": lambda rows: pd.DataFrame(
        rows, columns=[list("aabb"), list("cdcd")]
    ),
    "pandas mixed dtypes": lambda rows: frame(rows).astype(
        {"a": "f2", "b": "u1", "c": object}
    ),
    "pandas nullable": lambda rows: frame(rows, SHUFFLED % 3).astype(
        {"a": "Int64", "b": "Float32", "c": "UInt8", "d": "Float64"}
    ),
    "pandas decimals": lambda rows: frame(rows).map(Decimal),
    "pandas sparse": lambda rows: frame(rows).astype(pd.SparseDtype(float, 0)),
    "pandas sparse integers": lambda rows: frame(rows).astype(pd.SparseDtype("u1", 0)),
    "polars": polars_frame,
    "polars mixed dtypes": lambda rows: polars_frame(rows).cast(
        {"a": pl.Float32, "b": pl.UInt8, "c": pl.Int64}
    ),
    "polars decimals": lambda rows: polars_frame(rows).cast({"a": pl.Decimal(9, 2)}),
}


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
    cells = small_encoder()._read(rows).cells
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
def test_flags_are_zeros_and_ones(convert):
    found = outcome(convert(FLAGS.astype(bool)), y, epsilon=0.125)
    assert_same(found, plain_flags(), atol=1e-5)


@cache
def plain_flags():
    return outcome(FLAGS, y, epsilon=0.125)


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


@cache
def on_route(route, name):
    model = {
        "preprocessor": network(preprocessor=MaxAbsScaler()),
        "scaler": pipeline(MaxAbsScaler()),
        "recorder": make_pipeline(TrainingRecorder(), LogisticRegression()),
        "few labels": few_labels(unlabeled=-1),
    }[route]
    labels = np.where(SHUFFLED < 20, -1, y) if route == "few labels" else y
    return outcome(CONTAINERS[name](X), labels, model)


@pytest.mark.parametrize("name", ["coo_array", "pandas duplicated", "polars"])
def test_a_report_is_the_same_for_any_container(name):
    def report(rows, labels):
        model = pipeline().fit(rows, labels)
        found = robustness_report(model, rows, labels, epsilons=[0.25], attack=ATTACK)
        return found.to_frame()

    found = report(CONTAINERS[name](X), pl.Series(["ham", "spam"]).gather(y))
    pd.testing.assert_frame_equal(found, report(X, y))


# Frames with categories and gaps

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
def test_a_gap_among_categories_stays_and_a_new_level_may_come(rows):
    steps = make_column_transformer(
        (StandardScaler(), [0]), (OneHotEncoder(handle_unknown="ignore"), [1])
    )
    model = pipeline(preprocessor=steps, max_iter=4).fit(rows, y)
    threat = ThreatModel(categories={"kind": ["new"]})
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


# Labels

WORDS = np.array(["ham", "spam"])[y]
DAYS = np.array(["2020-01-01", "2021-06-30"], dtype="M8[D]")[y]
LABELS = {
    **{dtype: (100 * y + 7).astype(dtype) for dtype in ("u1", ">i4")},
    "huge integers": y.astype("u8") + 2**63,
    "signs": 2 * y - 1,
    "bools": y == 1,
    "whole floats": (3.0 * y).astype("f4"),
    "strings": WORDS,
    "list of bools": (y == 1).tolist(),
    "tuple of strings": tuple(WORDS.tolist()),
    "list of days": list(DAYS),
    "timestamps": pd.Series(DAYS.astype("M8[ns]")),
    "durations": y.astype("m8[s]"),
    "read-only, backwards": read_only(y[::-1].copy()[::-1]),
    "series": pd.Series(WORDS, SHUFFLED),
    "category": pd.Series(pd.Categorical(WORDS, ["spam", "eggs", "ham"])),
    "category of numbers": pd.Categorical(5 * y),
    **{t: pd.Series(y).astype(t) for t in ("Int8", "Float64", "boolean", "string")},
    "polars": pl.Series(y),
    "polars Categorical": pl.Series(WORDS).cast(pl.Categorical),
    "polars Enum": pl.Series(WORDS).cast(pl.Enum(["spam", "ham"])),
}


@pytest.mark.parametrize("name", LABELS)
def test_every_type_of_label_gives_the_plain_result(name):
    labels, model = LABELS[name], pipeline()
    assert_same(outcome(X, labels, model), plain())
    accuracy = make_adversarial_scorer("accuracy", epsilon=0.25)
    assert accuracy(model, X, labels) == plain()["certified"]


@pytest.mark.parametrize(
    "labels",
    [y[:, None], WORDS[:, None].tolist(), pl.DataFrame(y)],
    ids=["array", "lists", "frame"],
)
def test_a_column_of_labels_works_with_scikit_learns_warning(labels):
    with pytest.warns(DataConversionWarning, match="column-vector"):
        assert_same(outcome(X, labels), plain())


GAPS = SHUFFLED < 20


def with_gaps(labels, gap=None):
    return [gap if hide else label for label, hide in zip(labels, GAPS, strict=True)]


LABELS_WITH_GAPS = {
    "floats": np.where(GAPS, np.nan, y).astype("f4"),
    "strings and NaN": with_gaps(WORDS.tolist(), np.nan),
    "bools and None": with_gaps((y == 1).tolist()),
    "NaT": np.where(GAPS, np.datetime64("NaT", "D"), DAYS),
    "timestamps": pd.Series(DAYS.astype("M8[ns]")).mask(GAPS),
    "category": pd.Categorical(with_gaps(WORDS)),
    **{t: pd.Series(y).astype(t).mask(GAPS) for t in ("UInt8", "boolean", "string")},
    "huge Int64": pd.Series(y + 2**60, dtype="Int64").mask(GAPS),
    "polars huge": pl.Series(with_gaps((y + 2**60).tolist())),
    "polars bools": pl.Series(with_gaps((y == 1).tolist())),
    "polars Enum": pl.Series(with_gaps(WORDS.tolist())).cast(pl.Enum(["spam", "ham"])),
}


@pytest.mark.parametrize("name", LABELS_WITH_GAPS)
def test_every_type_of_label_may_have_gaps(name):
    labels = LABELS_WITH_GAPS[name]
    model = few_labels()
    assert_same(outcome(X, labels, model), on_route("few labels", "c"))
    np.testing.assert_array_equal(model[0].labels_seen_, model.classes_)
    tested = np.concatenate([test for _, test in LabeledKFold(2).split(X, labels)])
    np.testing.assert_array_equal(np.sort(tested), np.flatnonzero(~GAPS))


# Awkward numbers

REAL, _ = blobs(160)
AWKWARD = {
    "constant columns": np.hstack([REAL, np.full((160, 3), [0, 0.1, -1e12])]),
    "repeated columns": REAL[:, [0, 1, 2, 3, 0, 0, 1]],
    "repeated rows": REAL[np.arange(160) % 6],
    "one row a class": REAL[y],
    "one column": REAL[:, :1] - REAL[:, 1:2],
    "wider than long": np.tile(REAL, 50),
}
SUPERVISION = {
    "few labels": np.where(np.arange(160) < 20, y, -1),
    "no labels": None,
}


@pytest.mark.parametrize(
    ("name", "supervision"),
    [
        *product(AWKWARD, ["no labels"]),
        *product(["constant columns", "one row a class"], ["few labels"]),
    ],
)
def test_redundant_tables_are_learnt_without_labels(name, supervision):
    rows = AWKWARD[name]
    threat = ThreatModel(scale=rows.std(axis=0).round(9))
    encoder = small_encoder(unlabeled=-1, max_iter=4).fit(
        rows, SUPERVISION[supervision]
    )
    head = LogisticRegression().fit(encoder.transform(rows), y)
    scorer = make_adversarial_scorer(epsilon=0.1, threat=threat, attack=ATTACK)
    assert scorer(make_pipeline(encoder, head), rows, y) > 0.9


@pytest.mark.parametrize("name", AWKWARD)
def test_redundant_tables_are_learnt_and_scored(name):
    found = outcome(AWKWARD[name], y, network(), epsilon=0.1)
    assert found["certified"] > 0.8


@pytest.mark.parametrize(
    ("scale", "offset"),
    [
        (1, [1e9, -1e9, 1e11, 0]),
        ([1e100, 1e-100, 1e8, 1], [0, 0, 1.7e18, 0]),
        ([1e150, 1e-150, 1e39, 1e-46], 0),
    ],
    ids=str,
)
@pytest.mark.parametrize("first", [[], [StandardScaler()]], ids=["bare", "scaler"])
def test_offsets_and_scales_change_nothing(first, scale, offset):
    threat = ThreatModel(scale=np.ones(4) * scale)
    found = outcome(
        X * scale + offset,
        y,
        (pipeline if first else network)(*first),
        threat=threat,
        cells=lambda moved: (moved - offset) / scale,
    )
    assert_same(found, plain(pipeline if first else network), atol=0.01)


@pytest.mark.parametrize(("dtype", "offset"), [("f2", 100), ("f4", 1e6)])
def test_narrow_floats_with_an_offset_are_attacked_or_warn(dtype, offset):
    rows, model = (X + offset).astype(dtype), pipeline()
    found = outcome(rows, y, model, cells=lambda moved: dense(moved) - offset)
    assert_same(found, plain(), atol=1e-5)
    with pytest.warns(UserWarning, match="columns 0, 1, 2, 3 is below the precision"):
        adversarial_examples(model, rows, y, epsilon=0.05)


def test_a_table_of_constants_warns():
    with pytest.warns(UserWarning, match="collapsed"):
        small_encoder(max_iter=1).fit(np.ones((20, 3)), y[:20])


@pytest.mark.filterwarnings("ignore:With so few labelled rows")
@pytest.mark.parametrize(
    ("loss", "n_rare", "n_unlabeled"),
    [("block", 1, 0), ("block", 1, 130), ("nt_xent", 2, 0)],
)
def test_a_class_of_one_or_two_rows_is_learnt(loss, n_rare, n_unlabeled):
    rows, labels = REAL.copy(), np.where(np.arange(160) < 160 - n_unlabeled, y, -1)
    rows[:n_rare, 2] += 10
    labels[:n_rare] = 2
    head = LabeledOnly(LogisticRegression(class_weight="balanced"))
    model = network(
        head=head, loss=loss, unlabeled=-1, class_weight="balanced", max_iter=10
    )
    found = outcome(rows, labels, model, epsilon=0.1)
    assert model.predict(rows[:n_rare]).tolist() == [2] * n_rare
    assert model.score(rows[n_rare:], y[n_rare:]) > 0.85
    assert found["auc"] > 0.9


def test_an_imbalance_of_100_to_1_is_ranked_and_found():
    def sample(seed):
        labels = (np.arange(3030) < 30).astype(int)
        rows = np.random.default_rng(seed).normal(size=(3030, 6))
        return rows + 2.5 * np.outer(labels, np.arange(6) < 2), labels

    rows, labels = sample(1)
    for weight in (None, "balanced"):
        head = LogisticRegression(class_weight=weight)
        model = network(
            head=head, class_weight=weight, learning_rate=5e-3, hidden_layer_sizes=(64,)
        ).fit(*sample(0))
        assert roc_auc_score(labels, model.decision_function(rows)) > 0.97
        attacker = {"epsilon": 0.1, "attack": ATTACK}
        assert make_adversarial_scorer(**attacker)(model, rows, labels) > 0.95
        assert make_gap_scorer(**attacker)(model, rows, labels) > -0.03
    assert recall_score(labels, model.predict(rows), average=None).min() > 0.85


# Anything else


def with_cell(value, dtype=float):
    rows = X.astype(dtype)
    rows[5, 1] = value
    return rows


BAD_ROWS = {
    "NaN": (with_cell(np.nan), "NaN"),
    "None": (with_cell(None, object).tolist(), "NaN"),
    "NA": (frame(with_cell(np.nan)).convert_dtypes(), "NaN"),
    "null": (polars_frame(with_cell(np.nan)).fill_nan(None), "NaN"),
    "sparse NaN": (sparse.lil_array(with_cell(np.nan)), "NaN"),
    "infinity": (with_cell(np.inf), "infinity"),
    "complex": (X + 1j, "Complex data"),
    "complex frame": (frame(X + 1j), "Complex data"),
    "strings": (with_cell("many", str), "strings|string to float"),
    "strings in a list": (
        with_cell("many", object).tolist(),
        "strings|string to float",
    ),
    "strings in a frame": (frame(with_cell("many", object)), "string to float: 'many'"),
    "categories": (frame(X).assign(b=pd.Categorical(WORDS)), "string to float: 'ham'"),
    "polars strings": (polars_frame(X).with_columns(b=WORDS), "string to float: 'ham'"),
    "dates": (frame(X).assign(b=DAYS), "DateTime64|Timestamp"),
    "1D": (X[:, 0], "2D"),
    "series": (pd.Series(X[:, 0]), "2D|2-dimensional"),
    "sparse 1D": (sparse.coo_array(X[:, 0]), "2D|1 sample"),
    "3D": (X.reshape(160, 2, 2), "dim 3|2D"),
    "no columns": (X[:, :0], "0 feature|non-empty"),
    "ragged": ([*X[1:].tolist(), [1.0]], "inhomogeneous"),
    "mixed names": (pd.DataFrame(X, columns=["a", 1, 2, 3]), "string names"),
    "lazy": (polars_frame(X).lazy(), "LazyFrame"),
    "generator": (iter(X), "iterator"),
    "none": (None, "None"),
}


def scorings(model):
    attacker = {"epsilon": 0.25}
    return [
        lambda *data: make_adversarial_scorer(**attacker)(model, *data),
        lambda *data: make_gap_scorer(**attacker)(model, *data),
        lambda *data: adversarial_examples(model, *data, **attacker),
        lambda *data: certify(model, *data, **attacker),
        lambda *data: robustness_report(model, *data, epsilons=[0.25]),
    ]


@cache
def fitted():
    return pipeline().fit(X, y)


@pytest.mark.filterwarnings("ignore:X has feature names")
@pytest.mark.parametrize("name", BAD_ROWS)
def test_bad_rows_get_a_message_that_names_the_cause(name):
    rows, message = BAD_ROWS[name]
    if name == "sparse 1D" and rows.ndim == 2:
        pytest.skip("scipy has 1D sparse arrays from 1.13")
    fits = [small_encoder().fit, small_encoder(preprocessor=MaxAbsScaler()).fit]
    for call in [*fits, lambda r, _: fitted()[0].transform(r), *scorings(fitted())]:
        with pytest.raises((ValueError, TypeError), match=message):
            call(rows, y)


def test_numbers_held_as_strings_are_not_scored_as_if_they_were_safe():
    rows = frame(X).astype({"a": str})
    with pytest.raises(ValueError, match="numbers as strings"):
        certify(pipeline().fit(rows, y), rows, y, epsilon=0.25)


def test_the_recorder_needs_a_label_for_each_row():
    with pytest.raises(ValueError, match="inconsistent numbers"):
        TrainingRecorder().fit(X[:5], y)


def test_no_rows_are_refused():
    for call in [small_encoder().fit, *scorings(fitted())]:
        with pytest.raises(ValueError, match=r"0 sample|non-empty"):
            call(X[:0], y[:0])
    with pytest.raises(ValueError, match="1 sample"):
        small_encoder().fit(X[:1], y[:1])


@pytest.mark.parametrize("preprocessor", [None, MaxAbsScaler()])
def test_other_columns_than_in_fit_are_named(preprocessor):
    rows = frame(X)
    model = pipeline(preprocessor=preprocessor).fit(rows, y)
    for call in scorings(model):
        with pytest.raises(ValueError, match=r"now missing:\s+- d"):
            call(rows[NAMES[:3]], y)
        with pytest.raises(ValueError, match="same order"):
            call(rows[NAMES[::-1]], y)
    for call in scorings(fitted()):
        with pytest.raises(ValueError, match=r"3 features, but .* expecting 4"):
            call(X[:, :3], y)


def test_mixed_names_are_refused_before_training_and_the_model_stays():
    def no_training(batch):
        raise AssertionError

    encoder = small_encoder().fit(frame(X), y).set_params(positives=no_training)
    before = pickle.dumps(encoder.layers_), encoder.feature_names_in_.tolist()
    with pytest.raises(TypeError, match="string names"):
        encoder.fit(pd.DataFrame(X[:, :2], columns=["a", 1]), y)
    assert (pickle.dumps(encoder.layers_), encoder.feature_names_in_.tolist()) == before
    assert encoder.n_features_in_ == 4


BAD_LABELS = {
    "continuous": (y + 0.5, r"continuous|y holds \[0.5"),
    "infinite": (np.where(y, np.inf, 0), r"infinity|y holds \[inf"),
    "complex": (y + 1j, "Complex data"),
    "multilabel": (np.eye(2)[y], "1d array"),
    "sparse": (sparse.csr_array(np.eye(2)[y]), "[Ss]parse"),
    "sets": ([{0}, {0, 1}] * 80, "Unknown label type|'set'"),
    "ragged": ([[0], [0, 1]] * 80, "inhomogeneous"),
    "strings and numbers": (["ham", 1] * 80, "mixes strings|y holds .'ham"),
    "numbers and strings": (pd.Series([1, "ham"] * 80), "mixes strings|y holds .'ham"),
    "bytes": (WORDS.astype("S"), "bytes|b'ham'"),
    "list of bytes": (WORDS.astype("S").tolist(), "bytes|b'ham'"),
    "too few": (y[:-1], "159"),
    "one value": (1, "1d array"),
}


@pytest.mark.parametrize("name", BAD_LABELS)
@pytest.mark.filterwarnings("ignore:invalid value encountered in cast")
def test_bad_labels_get_a_message_that_names_the_cause(name):
    labels, message = BAD_LABELS[name]
    for call in [small_encoder().fit, *scorings(fitted())]:
        # scikit-learn 1.6 only deprecates labels that are bytes.
        with pytest.raises((ValueError, TypeError, FutureWarning), match=message):
            call(X, labels)
