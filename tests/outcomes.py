"""Fit and score one small table in every way, to compare its representations."""

from decimal import Decimal
from functools import cache

import numpy as np
import pandas as pd
import polars as pl
from scipy import sparse
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler

from sklearn_acl import (
    GradientAttack,
    LabeledOnly,
    TrainingRecorder,
    adversarial_examples,
    certify,
    make_adversarial_scorer,
    make_gap_scorer,
    robustness_report,
)

from .helpers import blobs, small_encoder

# Small whole numbers, which every dtype holds exactly. About a third of them are 0.
X, y = blobs(160)
X = (2 * X).round().clip(min=0)
NAMES = list("abcd")
ATTACK = GradientAttack(n_steps=2, n_restarts=0)


def pipeline(*first, head=None, **params):
    """Linear unless told otherwise: its attack is a closed form, and so is quick."""
    params = {"backbone": "linear", "max_iter": 1, "learning_rate": 0.02, **params}
    return make_pipeline(*first, small_encoder(**params), head or LogisticRegression())


def network(*first, **params):
    return pipeline(*first, **{"backbone": "mlp", "max_iter": 3, **params})


def few_labels(**params):
    return pipeline(head=LabeledOnly(LogisticRegression()), **params)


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


WORDS = np.array(["ham", "spam"])[y]
DAYS = np.array(["2020-01-01", "2021-06-30"], dtype="M8[D]")[y]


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
