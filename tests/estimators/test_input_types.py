"""The encoder's input types. Links are to such bugs in related projects."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.preprocessing import FunctionTransformer

from sklearn_acl import (
    GradientAttack,
    ThreatModel,
    adversarial_examples,
    certify,
    make_adversarial_scorer,
    make_gap_scorer,
)

from ..helpers import blobs, encoder, pipeline

X, y = blobs(160)
ATTACKER = {"epsilon": 0.2, "attack": GradientAttack(n_steps=2, n_restarts=1)}
AUC, GAP = make_adversarial_scorer(**ATTACKER), make_gap_scorer(**ATTACKER)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64, np.int64])
def test_any_dtype_from_an_earlier_step_is_converted(dtype):
    """https://github.com/skorch-dev/skorch/issues/414"""
    rows, cast = (8 * X).round(), FunctionTransformer(lambda rows: rows.astype(dtype))
    np.testing.assert_allclose(
        pipeline(cast).fit(rows, y).predict_proba(rows),
        pipeline().fit(rows, y).predict_proba(rows),
    )


def test_a_frame_is_a_matrix_whose_names_are_checked():
    """https://github.com/skorch-dev/skorch/issues/494, and 1043"""
    frame = pd.DataFrame(X, columns=["X", "y", "self", "sample weight"])
    model, expected = pipeline().fit(frame, y), pipeline().fit(X, y)
    np.testing.assert_allclose(model.predict_proba(frame), expected.predict_proba(X))
    assert AUC(model, frame, y) == AUC(expected, X, y)
    assert model.feature_names_in_.tolist() == list(frame)
    with pytest.raises(ValueError, match="same order"):
        model.predict(frame.iloc[:, ::-1])
    with pytest.raises(ValueError, match=r"unseen at fit time:\s+- z"):
        AUC(model, frame.rename(columns={"y": "z"}), y)


@pytest.mark.parametrize(
    ("dtype", "wrap"),
    [("f4", np.asarray), ("f8", partial(pd.DataFrame, copy=False))],
    ids=["array", "frame"],
)
def test_read_only_arrays_are_neither_written_nor_warned_about(dtype, wrap, request):
    """https://github.com/AdaptiveMotorControlLab/CEBRA/pull/289"""
    torch.set_warn_always(True)  # or else it warns only once in a process
    request.addfinalizer(partial(torch.set_warn_always, False))
    rows, labels = X.astype(dtype), y.copy()
    rows.flags.writeable = labels.flags.writeable = False
    with pytest.warns(UserWarning, match="not writable"):
        torch.as_tensor(rows)
    table = wrap(rows)
    encoder(standardize=False).fit_transform(table)
    model = pipeline().fit(table, labels)
    assert AUC(model, table, labels) > 0.9
    assert GAP(model, table, labels) == 0
    assert certify(model, table, labels, epsilon=0.1).accuracy > 0.7
    assert (rows == X.astype(dtype)).all()


@pytest.mark.parametrize(
    "names", [["ant", "bee", "cat"], [-7, 3, 10**9], ["a", "b c", "é"]]
)
def test_labels_need_not_count_from_zero(names):
    """https://github.com/OpenTabular/DeepTab/issues/409"""
    rows, codes = blobs(n_classes=3)
    labels, weights = np.array(names)[codes], [1, 2, 3]
    expected = pipeline(class_weight=dict(enumerate(weights))).fit(rows, codes)
    model = pipeline(class_weight=dict(zip(names, weights, strict=True)))
    predicted = model.fit(rows, labels).predict(rows)
    np.testing.assert_array_equal(predicted, np.array(names)[expected.predict(rows)])
    moved = adversarial_examples(
        model, rows, labels, threat=ThreatModel(classes=names[2:]), **ATTACKER
    )
    assert set(codes[(moved != rows).any(axis=1)]) == {2}


def test_every_integer_dtype_means_classes():
    """https://github.com/AdaptiveMotorControlLab/CEBRA/issues/39"""
    model = pipeline(backbone="linear", max_iter=1)
    expected = model.fit(X, y).predict_proba(X), AUC(model, X, y)
    for dtype in ["i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8"]:
        labels = y.astype(dtype) * np.iinfo(dtype).max
        assert model.fit(X, labels)[0].positives_ == "labels"
        np.testing.assert_equal(
            (model.predict_proba(X), AUC(model, X, labels)), expected
        )
