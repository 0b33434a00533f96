"""Adversarial rows come back in the container that they went in."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from sklearn_acl import ThreatModel, adversarial_examples

from ..helpers import blobs, orders, orders_preprocessor

X, y = blobs()
MODEL = LogisticRegression().fit(X, y)


def attack(X, epsilon=0.3, **fields):
    threat = ThreatModel(**fields)
    return adversarial_examples(MODEL, X, y, epsilon=epsilon, threat=threat)


@pytest.mark.parametrize(
    "kind", [sparse.csr_matrix, sparse.csc_array, sparse.coo_array]
)
def test_sparse_rows_stay_sparse(kind):
    moved = attack(kind(X))
    assert type(moved) is kind
    np.testing.assert_array_equal(moved.toarray(), attack(X))


def test_float32_stays_float32_and_within_budget():
    rows = (X + 1000).astype(np.float32)
    moved = attack(rows)
    assert moved.dtype == np.float32
    assert 0.299 < np.abs(moved.astype(float) - rows).max() <= 0.3


def test_only_declared_integers_keep_their_dtype():
    counts = (X * 3).astype(np.int16)
    assert attack(counts, 1.5).dtype == np.float64
    assert attack(counts, 1.5, integer=range(4)).dtype == np.int16
    assert attack(counts, 0).dtype == np.int16


def test_an_integer_dtype_widens_and_never_wraps():
    moved = attack(np.zeros_like(X, dtype=np.uint8), 1, integer=range(4))
    assert set(moved.ravel()) == {-1, 1}


def test_the_input_is_never_written_to():
    rows = X.copy()[::-1]
    rows.flags.writeable = False
    np.testing.assert_allclose(np.abs(attack(rows) - X[::-1]), 0.3)


def test_a_column_near_a_billion_keeps_its_precision():
    shift = np.array([1e9, 0, 0, 0])
    model = make_pipeline(StandardScaler(), LogisticRegression()).fit(X + shift, y)
    moved = adversarial_examples(model, X + shift, y, epsilon=0.1)
    np.testing.assert_allclose(np.abs(moved - X - shift), 0.1, atol=1e-6)


def test_chunks_change_nothing(monkeypatch):
    rows, labels = orders()
    model = make_pipeline(orders_preprocessor(), LogisticRegression()).fit(rows, labels)
    threat = ThreatModel(categories={"channel": ["app", "web"]})
    whole = adversarial_examples(model, rows, labels, epsilon=1, threat=threat)
    monkeypatch.setattr("sklearn_acl._models.task._MAX_CHUNK_ROWS", 7)
    chunked = adversarial_examples(model, rows, labels, epsilon=1, threat=threat)
    pd.testing.assert_frame_equal(chunked, whole)


@pytest.mark.parametrize(
    "convert",
    [
        pd.DataFrame.convert_dtypes,
        lambda frame: pl.DataFrame(frame.to_dict("list")),
        lambda frame: frame.to_numpy(),
        lambda frame: frame.to_numpy().tolist(),
    ],
    ids=["nullable", "polars", "object array", "list"],
)
def test_mixed_containers_agree(convert):
    frame, labels = orders()
    frame = frame[["amount", "items", "country"]]
    threat = ThreatModel(integer=[1], categories={2: ["de", "fr"]})

    def attacked(rows):
        steps = make_column_transformer(
            (StandardScaler(), [0, 1]), (OneHotEncoder(), [2])
        )
        model = make_pipeline(steps, LogisticRegression()).fit(rows, labels)
        return adversarial_examples(model, rows, labels, epsilon=1, threat=threat)

    rows = convert(frame)
    moved, expected = attacked(rows), attacked(frame)
    assert (expected["country"] != frame["country"]).any()
    assert np.asarray(moved).tolist() == expected.to_numpy().tolist()
    assert list(getattr(moved, "dtypes", ())) == list(getattr(rows, "dtypes", ()))
