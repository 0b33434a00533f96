"""What `certify` promises, on cases that can be worked out by hand."""

import pickle

import numpy as np
import pytest
import torch
from scipy import sparse
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score, make_scorer, roc_auc_score
from sklearn.model_selection import (
    FixedThresholdClassifier,
    GridSearchCV,
    TunedThresholdClassifierCV,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, MinMaxScaler, StandardScaler
from sklearn.svm import SVC

from sklearn_acl import (
    LabeledOnly,
    ThreatModel,
    UnsupportedError,
    adversarial_examples,
    certify,
)

from ..helpers import (
    blobs,
    fit_briefly,
    orders,
    orders_preprocessor,
    small_encoder,
    small_mlp,
)


def linear(slopes):
    model = LogisticRegression()
    model.coef_ = np.array(slopes, dtype=float)[:, None]
    model.intercept_ = np.zeros(len(slopes))
    model.classes_ = np.arange(max(len(slopes), 2))
    return model


def identity_network(dtype=np.float64):
    """An MLP whose logit is its input: relu(x) - relu(-x)."""
    model = fit_briefly(small_mlp(hidden_layer_sizes=(2,)), [[0.0], [1.0]], [0, 1])
    model.coefs_ = [np.array([[1, -1]], dtype), np.array([[1], [-1]], dtype)]
    model.intercepts_ = [np.zeros(2, dtype), np.zeros(1, dtype)]
    return model


def column(values):
    return np.array(values, dtype=float)[:, None]


@pytest.mark.parametrize(("norm", "dual"), [(np.inf, 1), (2, 2), (1, np.inf)])
def test_a_linear_model_loses_the_dual_norm_of_its_weights(norm, dual):
    X, y = blobs()
    model = LogisticRegression().fit(X, y)
    certificate = certify(model, X, y, epsilon=0.7, threat=ThreatModel(norm=norm))
    loss, sign = 0.7 * np.linalg.norm(model.coef_[0], dual), 2 * y - 1
    worst = model.decision_function(X) - sign * loss
    np.testing.assert_array_equal(certificate.certified, sign * worst > 0)
    assert certificate.accuracy == certificate.certified.mean()
    assert certificate.auc == pytest.approx(roc_auc_score(y, worst))


@pytest.mark.parametrize(
    ("slopes", "x", "epsilon", "auc"),
    [
        ([-1, 0, 1], [-2, 0.5, -1], 1.3, 0),
        ([-1, 0, 2], [0.75, -2.5, 3], 1.1, 2 / 3),
        ([-1, 0, 1], [-1, 0, 1], 0.5, 1 / 2),
    ],
)
def test_softmax_auc_of_three_rows(slopes, x, epsilon, auc):
    certificate = certify(linear(slopes), column(x), [0, 1, 2], epsilon=epsilon)
    assert certificate.auc == pytest.approx(auc)


def test_a_tie_falls_as_a_linear_model_predicts():
    X, y = column([-1, 1]), [0, 1]
    plain = certify(linear([1]), X, y, epsilon=1)
    assert (plain.certified.tolist(), plain.auc) == ([True, False], 0.5)
    fixed = FixedThresholdClassifier(FrozenEstimator(linear([1]))).fit(X, y)
    assert certify(fixed, X, y, epsilon=1).certified.tolist() == [False, True]


def test_a_tie_with_either_rival_counts():
    # At x = 1 class 1 ties with class 2 and wins; at x = -1 with class 0, and loses.
    model = linear([-1, 0, 1])
    model.intercept_ = np.array([-1.0, 0, -1])
    assert certify(model, [[0.0]], [1], epsilon=0.99).accuracy == 1
    assert certify(model, [[0.0]], [1], epsilon=1).accuracy == 0


def test_a_network_is_not_certified_up_to_a_tie():
    X, y = column([-1, 1]), [0, 1]
    assert certify(identity_network(), X, y, epsilon=0.999999).accuracy == 1
    assert certify(identity_network(), X, y, epsilon=1).accuracy == 0


@pytest.mark.parametrize("pos_label", [0, 1])
@pytest.mark.parametrize("threshold", [0, 0.2, 1, 2, "tuned"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_deployed_threshold_decides(threshold, pos_label, dtype):
    X = column([*np.linspace(-4, 4, 60), -25, 25]).astype(dtype)
    y = (X[:, 0] > 1.5).astype(int)
    network = FrozenEstimator(identity_network(dtype))
    model = FixedThresholdClassifier(network, threshold=0.5, pos_label=pos_label)
    if threshold == "tuned":
        scoring = make_scorer(f1_score, pos_label=pos_label)
        model = TunedThresholdClassifierCV(network, scoring=scoring, cv="prefit")
        model.set_params(refit=False).fit(X, y)
    else:
        model.set_params(threshold=threshold).fit(X, y)
    for label in 0, 1:
        expected = (model.predict(X - 0.3) == label) & (model.predict(X + 0.3) == label)
        certificate = certify(model, X, np.full(len(X), label), epsilon=0.3)
        np.testing.assert_array_equal(certificate.certified, expected)


def test_probabilities_that_round_to_one_are_ties():
    X, y = column([50, 60]), [0, 1]
    tied = roc_auc_score(y, identity_network().predict_proba(X)[:, 1])
    assert certify(identity_network(), X, y, epsilon=0.1).auc == tied == 0.5


@pytest.fixture(scope="module")
def network():
    return make_pipeline(small_encoder(), LogisticRegression()).fit(*blobs(n_classes=3))


def test_no_budget_gives_the_clean_figures(network):
    X, y = blobs(n_classes=3, seed=1)
    X[1] = X[0]  # a tie between two classes
    certificate = certify(network, X, y, epsilon=0)
    np.testing.assert_array_equal(certificate.certified, network.predict(X) == y)
    auc = roc_auc_score(y, network.predict_proba(X), multi_class="ovr")
    assert certificate.auc == pytest.approx(auc)


def test_a_row_is_certified_whatever_surrounds_it(network):
    X, y = blobs(n_rows=2100, n_classes=3, seed=1)  # more than one chunk
    whole = certify(network, X, y, epsilon=0.4).certified
    assert 0.3 < whole.mean() < 0.95
    part = certify(network, sparse.csr_array(X[::50]), y[::50], epsilon=0.4).certified
    np.testing.assert_array_equal(part, whole[::50])


def test_one_row_has_no_auc(network):
    X, y = blobs(n_classes=3)
    assert np.isnan(certify(network, X[:1], y[:1], epsilon=0.1).auc)


def test_a_callers_torch_mode_changes_nothing(network):
    X, y = blobs(n_classes=3, seed=1)
    expected = pickle.loads(pickle.dumps(certify(network, X, y, epsilon=0.8)))
    with torch.inference_mode(), torch.autocast("cpu"):
        assert certify(network, X, y, epsilon=0.8).auc == expected.auc


def test_unlabelled_rows_are_neither_certified_nor_scored():
    X, y = blobs()
    y[:40] = -1
    model = LabeledOnly(LogisticRegression()).fit(X, y)
    whole, known = (certify(model, X[i:], y[i:], epsilon=0.5) for i in (0, 40))
    assert whole.certified.tolist() == [False] * 40 + known.certified.tolist()
    assert (whole.accuracy, whole.auc) == (known.accuracy, known.auc)
    with pytest.raises(ValueError, match="No row to certify has a label"):
        certify(model, X[:40], y[:40], epsilon=0.5)


def test_a_search_over_a_table_with_strings_and_gaps():
    X, y = orders()
    pipe = make_pipeline(orders_preprocessor(), small_encoder(), LogisticRegression())
    search = GridSearchCV(pipe, {}, cv=2).fit(X, y)
    threat = ThreatModel(
        immutable=["items", "is_new"],
        categories={"country": ["de", "fr", "uk"]},
        classes=["fraud"],
    )
    attacker = {"epsilon": 0.3, "threat": threat}
    certified = certify(search, X, y, **attacker).certified
    survives = search.predict(adversarial_examples(search, X, y, **attacker)) == y
    assert not (certified & ~survives).any()
    assert certified[y == "fraud"].sum() >= 0.8 * survives[y == "fraud"].sum() > 0


def test_a_column_near_a_billion_keeps_its_precision():
    X, y = blobs()
    plain, far = (
        make_pipeline(StandardScaler(), small_mlp(activation="tanh")) for _ in range(2)
    )
    fit_briefly(plain, X, y)
    far.steps = [("scale", StandardScaler().fit(X + 1e9)), plain.steps[1]]
    expected = certify(plain, X, y, epsilon=0.2).certified
    assert expected.any()
    certified = certify(far, X + 1e9, y, epsilon=0.2).certified
    np.testing.assert_array_equal(certified, expected)


def test_columns_that_go_straight_into_log1p():
    X, y = blobs()
    X = np.abs(X)
    model = make_pipeline(FunctionTransformer(np.log1p), LogisticRegression()).fit(X, y)
    corners = X - 0.5 * np.sign(model[-1].coef_) * (2 * y[:, None] - 1)
    survives = model.predict(corners.clip(min=0)) == y
    threat = ThreatModel(bounds=(0, None))
    certified = certify(model, X, y, epsilon=0.5, threat=threat).certified
    assert not (certified & ~survives).any()
    assert certified.sum() > 0.9 * survives.sum()
    with pytest.raises(ValueError, match="log1p can reach -1"):
        certify(model, X, y, epsilon=2)


def test_what_cannot_be_bounded_is_refused_by_name():
    X, y = blobs()
    with pytest.raises(UnsupportedError, match="SVC"):
        certify(SVC().fit(X, y), X, y, epsilon=0.1)


def test_rows_that_stay_on_a_plateau_keep_their_ties():
    X, y = np.array([[-3.0], [-2.0], [0.9], [3.0], [2.0], [-4.0]]), np.arange(6) // 3
    clipped = MinMaxScaler(clip=True).fit([[0.0], [1.0]])
    model = make_pipeline(clipped, linear([1]))
    # Of the nine pairs, four are in order and four tie: 0.9 can reach the plateau at 1.
    # That row has a range, so its bound gives up its two ties.
    assert certify(model, X, y, epsilon=0.5).auc == pytest.approx(5 / 9)
