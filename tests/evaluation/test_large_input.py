"""Large input is scored in batches, which change no result."""

import numpy as np
import pytest
import sklearn
from scipy import sparse
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import get_scorer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from sklearn_acl import (
    LabeledOnly,
    ThreatModel,
    adversarial_examples,
    certify,
    make_adversarial_scorer,
    make_gap_scorer,
    robustness_report,
)

from ..helpers import blobs, shrink_batches, small_encoder

X, y = blobs(600, n_columns=8)
SPARSE = sparse.csr_array(X * (np.abs(X) > 1))


def fit(rows, labels=y, **params):
    head = LabeledOnly(LogisticRegression())
    encoder = small_encoder(unlabeled=-1, **params)
    return make_pipeline(encoder, head).fit(rows, labels)


def test_a_sparse_matrix_is_never_made_dense_whole(monkeypatch):
    shrink_batches(monkeypatch, 1024)
    for module in ("knots", "synthetic"):
        monkeypatch.setattr(f"sklearn_acl._training.{module}._MAX_CELLS", 1024)
    monkeypatch.setattr("sklearn_acl._threat.training._CELLS_PER_LOOK", 1024)
    shapes, toarray = [], sparse.csr_array.toarray
    monkeypatch.setattr(
        sparse.csr_array, "toarray", lambda A: shapes.append(A.shape) or toarray(A)
    )
    model = fit(SPARSE, max_iter=1)
    for scorer in (
        make_adversarial_scorer("f1", epsilon=0.1),
        make_gap_scorer(epsilon=0.1),
    ):
        scorer(model, SPARSE, y)
    certify(model, SPARSE, y, epsilon=0.1)
    assert 100 < max(n_rows for n_rows, width in shapes if width == 8) <= 256


def test_scoring_hands_the_estimator_a_batch_at_a_time(monkeypatch):
    heights = []

    class Watched(LogisticRegression):
        def decision_function(self, X):
            heights.append(X.shape[0])
            return super().decision_function(X)

    model = Watched().fit(X, y)
    shrink_batches(monkeypatch, 1024)
    monkeypatch.setattr("sklearn_acl._search.random_search._ROWS_PER_CALL", 128)
    for scoring in ("accuracy", "roc_auc", "neg_log_loss"):
        make_adversarial_scorer(scoring, epsilon=0.1)(model, X, y)
    robustness_report(model, X, y, epsilons=[0.1])
    assert max(heights) <= 128


@pytest.mark.parametrize("rows", [X.astype(np.float32), SPARSE], ids=["dense", "csr"])
def test_batches_change_no_result(rows, monkeypatch):
    def results():
        model = fit(rows, backbone="linear")
        report = robustness_report(model, rows, y, epsilons=[0.2]).to_frame()
        return model[0].transform(rows), report[["clean", "attacked", "certified"]]

    whole = results()
    shrink_batches(monkeypatch, 512)
    for found, expected in zip(results(), whole, strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-5)


def test_huge_dense_adversarial_rows_are_refused_but_can_be_scored():
    rows = sparse.random_array((300, 600), density=0.05, format="csr", random_state=0)
    model = LogisticRegression().fit(rows, y[:300])
    moved = adversarial_examples(model, rows, y[:300], epsilon=1e-3)
    with sklearn.config_context(working_memory=1):
        with pytest.raises(ValueError, match=r"300 × 600 .* Lower the number of rows"):
            adversarial_examples(model, rows, y[:300], epsilon=1e-3)
        score = make_adversarial_scorer("f1", epsilon=1e-3)(model, rows, y[:300])
        for threat in (ThreatModel(immutable=range(300)), ThreatModel(norm=1)):
            adversarial_examples(model, rows, y[:300], epsilon=1e-3, threat=threat)
    assert score == get_scorer("f1")(model, moved, y[:300])


def test_many_levels_are_tabulated_a_batch_at_a_time(monkeypatch):
    codes = np.arange(600)[:, None] % 100
    model = make_pipeline(OneHotEncoder(), LogisticRegression()).fit(codes, y)
    attacker = {"epsilon": 1, "threat": ThreatModel(categories={0: [0, 1]})}
    shrink_batches(monkeypatch, 2000)
    moved = adversarial_examples(model, codes, y, **attacker)
    np.testing.assert_array_equal(moved.ravel(), 1 - y)
