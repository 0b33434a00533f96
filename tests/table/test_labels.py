"""Every type of label gives the result of plain integers. The rest is refused."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn.dummy import DummyClassifier
from sklearn.exceptions import DataConversionWarning

from sklearn_acl import LabeledKFold, LabeledOnly, make_adversarial_scorer

from ..helpers import small_encoder
from ..outcomes import (
    DAYS,
    SHUFFLED,
    WORDS,
    X,
    assert_same,
    few_labels,
    fitted,
    on_route,
    outcome,
    pipeline,
    plain,
    read_only,
    scorings,
    y,
)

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


SIGNS = np.where(GAPS, np.nan, np.arange(len(y)) % 3 - 1)


@pytest.mark.parametrize("labels", [SIGNS, 2 * y - 1], ids=["beside gaps", "beside 1"])
def test_a_class_named_minus_one_is_never_dropped_in_silence(labels):
    classes = np.unique(labels[~np.isnan(labels)]).tolist()
    with pytest.raises(ValueError, match=r"-1 may be a class.*unlabeled=None"):
        LabeledOnly(DummyClassifier()).fit(X, labels)
    head = LabeledOnly(DummyClassifier(), unlabeled=None).fit(X, labels)
    encoder = small_encoder(max_iter=1).fit(X, labels)
    assert head.classes_.tolist() == encoder.labels_seen_.tolist() == classes
