"""Rows that cannot be read are refused with a message that names the cause."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.preprocessing import MaxAbsScaler

from sklearn_acl import TrainingRecorder

from ..helpers import small_encoder
from ..outcomes import (
    DAYS,
    NAMES,
    WORDS,
    X,
    fitted,
    frame,
    pipeline,
    polars_frame,
    scorings,
    y,
)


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
    "strings": (with_cell("many", str), "as text|strings|string to float"),
    "strings in a list": (
        with_cell("many", object).tolist(),
        "as text|strings|string to float",
    ),
    "strings in a frame": (frame(with_cell("many", object)), "'many'"),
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


# The default preprocessor reads these, if it meets them in `fit`.
RAW = "NaN", "None", "NA", "null", "sparse NaN", "categories", "polars strings", "dates"


@pytest.mark.filterwarnings("ignore:X has feature names")
@pytest.mark.parametrize("name", BAD_ROWS)
def test_bad_rows_get_a_message_that_names_the_cause(name):
    rows, message = BAD_ROWS[name]
    if name == "sparse 1D" and rows.ndim == 2:
        pytest.skip("scipy has 1D sparse arrays from 1.13")
    fits = [small_encoder().fit, small_encoder(preprocessor=MaxAbsScaler()).fit]
    fits = fits[1:] if name in RAW else fits
    for call in [*fits, lambda r, _: fitted()[0].transform(r), *scorings(fitted())]:
        with pytest.raises((ValueError, TypeError), match=message):
            call(rows, y)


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
