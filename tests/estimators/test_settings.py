"""The encoder follows its own settings, and ignores scikit-learn's global ones."""

import numpy as np
import sklearn
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline

from ..helpers import blobs, small_encoder

X, y = blobs(240)


def test_the_teacher_ignores_a_global_output_setting():
    rows, labels = blobs(60, n_columns=45)
    labels = np.where(np.arange(60) < 10, labels, np.nan)
    expected = small_encoder().fit_transform(rows, labels)
    with sklearn.config_context(transform_output="pandas"):
        np.testing.assert_array_equal(
            small_encoder().fit_transform(rows, labels), expected
        )


def test_no_intercept_means_none():
    encoder = small_encoder(fit_intercept=False).fit(X + 3, y)
    assert not encoder.transform(np.zeros((1, 4))).any()


def test_a_regressors_target_is_ignored_where_labels_are_not_needed():
    model = make_pipeline(small_encoder(positives="neighbors"), Ridge())
    assert model.fit(X, X[:, 0]).score(X, X[:, 0]) > 0.5
