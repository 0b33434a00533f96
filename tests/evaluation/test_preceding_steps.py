"""Steps before the classifier neither corrupt the rows nor hide their units."""

import numpy as np
import pytest
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sklearn_acl import adversarial_examples, robustness_report

from ..helpers import blobs, small_encoder

X, y = blobs(240)


def test_a_step_that_works_in_place_corrupts_nothing():
    rows = X * 5 + 20
    model = make_pipeline(StandardScaler(copy=False), LogisticRegression()).fit(
        rows.copy(), y
    )
    moved = adversarial_examples(model, rows, y, epsilon=0.5)
    frame = robustness_report(model, rows, y, epsilons=[0.5]).to_frame()
    np.testing.assert_allclose(frame["certified"], frame["attacked"])
    assert frame["attacked"][0] == model.score(moved.copy(), y)
    np.testing.assert_array_equal(rows, X * 5 + 20)
    np.testing.assert_allclose(np.abs(moved - rows), 0.5)


def test_mixed_units_warn_behind_an_imputer():
    rows = X * [1, 1000, 1, 1]
    steps = SimpleImputer(), StandardScaler(), small_encoder(), LogisticRegression()
    with pytest.warns(UserWarning, match="mixed units"):
        adversarial_examples(make_pipeline(*steps).fit(rows, y), rows, y, epsilon=0.1)
