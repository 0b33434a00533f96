"""Steps before the classifier neither corrupt the rows nor hide their units."""

import numpy as np
import pytest
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PowerTransformer, QuantileTransformer, StandardScaler

from sklearn_acl import ThreatModel, adversarial_examples, certify, robustness_report

from ..helpers import blobs, orders, pipeline, small_encoder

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


@pytest.mark.parametrize(
    "step", [QuantileTransformer(n_quantiles=50), PowerTransformer()], ids=type
)
def test_mixed_units_warn_behind_a_curve(step):
    rows, labels = blobs()
    rows = 100 * np.exp(rows / 2)
    model = pipeline(step, epsilon=0.1, backbone="linear").fit(rows, labels)
    with pytest.warns(UserWarning, match=f"mixed units.* {type(step).__name__}"):
        certify(model, rows, labels, epsilon=0.1)
    certify(model, rows, labels, epsilon=0.1, threat=ThreatModel(scale="std"))


def test_the_spread_of_an_unused_identifier_suggests_no_mixed_units():
    rows, labels = orders(400)
    rows["id"], threat = np.arange(400), ThreatModel(scale="std")
    model = pipeline(threat=threat, backbone="linear").fit(rows, labels)
    amounts = ThreatModel(scale=rows[:20].select_dtypes("number").std())
    for each in (threat, amounts):
        certify(model, rows[:20], labels[:20], epsilon=0.1, threat=each)
