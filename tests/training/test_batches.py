"""How rows are batched. Links are to such bugs in related projects."""

import sys

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer
from skorch.callbacks import Callback

from sklearn_acl import ThreatModel, make_adversarial_scorer

from ..helpers import blobs, encoder, pipeline

X, y = blobs(160)


class Watch(Callback):
    """Call a function after each update. A copy of this shares the function."""

    def __init__(self, look):
        self.look = look

    def on_batch_end(self, net, batch, **kwargs):
        self.look(net, batch)


def updates(rows, labels, **params):
    """Return the row numbers and the loss of each update."""
    seen = []

    def look(net, batch):
        seen.append((batch.tolist(), net.history[-1]["batches"][-1]["train_loss"]))

    encoder(callbacks=[Watch(look)], l1_lambda=0, **params).fit(rows, labels)
    return seen


@pytest.mark.parametrize("labeled", [True, False])
@pytest.mark.parametrize(("n_rows", "batch_size"), [(5, 2), (33, 16), (129, 128)])
def test_no_batch_is_left_with_one_row(n_rows, batch_size, labeled):
    """https://github.com/skorch-dev/skorch/issues/477"""
    rows, labels = blobs(n_rows)
    seen = updates(rows, labels if labeled else None, batch_size=batch_size, max_iter=1)
    sizes = [len(batch) for batch, _ in seen]
    assert 2 <= min(sizes) >= max(sizes) - 1
    drawn = [row for batch, _ in seen for row in batch]  # synthetic rows come last
    assert len(set(drawn)) == len(drawn) == n_rows
    assert all(loss > 0 for _, loss in seen)


@pytest.mark.parametrize(("n_rows", "labeled"), [(2, True), (9, True), (40, False)])
def test_fewer_rows_than_a_batch_still_train(n_rows, labeled):
    """https://github.com/dreamquark-ai/tabnet/issues/537"""
    rows, labels = blobs(n_rows)
    seen = updates(rows, labels if labeled else None, max_iter=15)
    assert [len(batch) for batch, _ in seen] == [n_rows] * 15
    assert seen[-1][1] < seen[0][1]


def test_tf_idf_features_are_made_dense_a_batch_at_a_time(monkeypatch):
    """https://github.com/skorch-dev/skorch/issues/131"""
    words = np.random.default_rng(0).integers(30, size=(160, 12)) + 20 * y[:, None]
    texts = [" ".join(f"word{word}" for word in row) for row in words]
    rows = TfidfVectorizer().fit_transform(texts)
    monkeypatch.setattr("sklearn_acl._threat.training._CELLS_PER_LOOK", 1000)
    monkeypatch.setattr("sklearn_acl._training.knots._MAX_CELLS", 1000)
    monkeypatch.setattr("sklearn_acl._memory._CELLS_PER_BATCH", 8000)
    heights, toarray = [], type(rows).toarray

    def spy(self, *args, **kwargs):
        heights.append(self.shape[0] if self.shape[1] == rows.shape[1] else 0)
        return toarray(self, *args, **kwargs)

    with monkeypatch.context() as patch:
        patch.setattr(type(rows), "toarray", spy)
        encoder(batch_size=32, positives="neighbors").fit_transform(rows)
    assert 0 < max(heights) <= 32
    model = pipeline(TfidfVectorizer()).fit(texts, y)
    assert model.score(texts, y) > 0.95
    scorer = make_adversarial_scorer(epsilon=0.01, threat=ThreatModel(bounds=(0, 1)))
    assert scorer(model[1:], rows, y) == scorer(model[1:], rows.toarray(), y) > 0.95


@pytest.mark.parametrize(
    ("convert", "labeled"),
    [(np.asarray, True), (pd.DataFrame, False), (sparse.csr_array, True)],
)
def test_an_update_makes_no_more_calls_for_more_rows(convert, labeled):
    """https://github.com/skorch-dev/skorch/issues/1100"""

    def calls_per_epoch(n_rows):
        events, profiler = [], sys.getprofile()

        def look(net, batch):  # each epoch is one update, so this spans the second
            counting = len(net.history) == 1
            sys.setprofile((lambda *_: events.append(1)) if counting else profiler)

        rows, labels = blobs(n_rows)
        fit = encoder(callbacks=[Watch(look)], batch_size=n_rows, max_iter=2).fit
        fit(convert(rows), labels if labeled else None)
        return len(events)

    assert 0 < calls_per_epoch(512) < calls_per_epoch(32) + 100
