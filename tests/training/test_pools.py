"""Neighbours of a large table are sought in pools."""

import numpy as np
import pytest
import sklearn
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import NearestNeighbors

from ..helpers import blobs, small_encoder


@pytest.mark.parametrize("n_labels", [0, 12, 100])
def test_neighbours_are_sought_in_pools_and_still_teach(n_labels, monkeypatch):
    monkeypatch.setattr("sklearn_acl._training.pools._POOL_SIZE", 150)
    monkeypatch.setattr("sklearn_acl._training.targets._MAX_EXAMPLES", 50)
    sizes, fit_index = [], NearestNeighbors.fit
    monkeypatch.setattr(
        NearestNeighbors, "fit", lambda s, X: sizes.append(len(X)) or fit_index(s, X)
    )
    rows, labels = blobs(600, spread=0.6)
    known = np.where(np.arange(600) < n_labels, labels, -1)
    embedded = small_encoder(unlabeled=-1).fit_transform(rows, known)
    assert 100 < max(sizes) <= 200
    assert LogisticRegression().fit(embedded, labels).score(embedded, labels) > 0.97


def test_a_dense_pool_past_the_limit_is_refused():
    with (
        sklearn.config_context(working_memory=1),
        pytest.raises(ValueError, match=r"neighbours .* pass a sparse X"),
    ):
        small_encoder().fit(blobs(600, n_columns=300)[0])
