import numpy as np
import pytest
from scipy import sparse
from sklearn.datasets import load_breast_cancer, load_wine
from sklearn.feature_selection import SelectKBest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import recall_score
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from skorch.callbacks import Callback, EarlyStopping

from sklearn_acl import (
    AdversarialContrastiveEncoder,
    ThreatModel,
    make_adversarial_scorer,
)

from ..helpers import blobs, orders, orders_preprocessor, small_encoder

X, y = blobs()
BACKBONES = ["mlp", "linear"]


def pipeline(**params):
    return make_pipeline(small_encoder(**params), LogisticRegression(max_iter=1000))


def fragile_rows(seed, n_rows=400):
    """One column that is noisy but far apart, and five that are exact but close."""
    rng = np.random.default_rng(seed)
    labels = np.arange(n_rows) % 2
    signs = 2 * labels[:, None] - 1
    sturdy = 1.5 * signs + rng.normal(size=(n_rows, 1))
    return np.hstack(
        [sturdy, 0.1 * signs + 0.05 * rng.normal(size=(n_rows, 5))]
    ), labels


@pytest.mark.parametrize("load", [load_wine, load_breast_cancer])
def test_the_default_pipeline_is_accurate_on_unscaled_tables(load):
    model = make_pipeline(
        AdversarialContrastiveEncoder(random_state=0), LogisticRegression()
    )
    assert cross_val_score(model, *load(return_X_y=True), cv=2).mean() >= 0.95


@pytest.mark.parametrize("backbone", BACKBONES)
@pytest.mark.parametrize(("norm", "epsilon"), [(np.inf, 0.25), (2, 0.5), (1, 1.0)])
def test_training_against_an_attacker_ignores_fragile_columns(backbone, norm, epsilon):
    threat = ThreatModel(norm=norm)
    scorer = make_adversarial_scorer("accuracy", epsilon=epsilon, threat=threat)
    plain, robust = (
        scorer(
            pipeline(backbone=backbone, epsilon=e, threat=threat, max_iter=40).fit(
                *fragile_rows(0)
            ),
            *fragile_rows(1),
        )
        for e in (0, epsilon)
    )
    assert robust > 0.62
    assert plain < 0.2


def test_immutable_columns_may_be_trusted():
    threat = ThreatModel(immutable=range(1, 6))
    model = pipeline(epsilon=1, threat=threat, max_iter=30).fit(*fragile_rows(0))
    scorer = make_adversarial_scorer("accuracy", epsilon=1, threat=threat)
    assert scorer(model, *fragile_rows(1)) > 0.98


def test_training_through_a_preprocessor_resists_category_switches():
    def rows(seed):
        cells, labels = fragile_rows(seed)
        frame = orders(len(labels), seed)[0].assign(amount=cells[:, 0])
        return frame.assign(country=np.where(labels, "de", "fr")), labels

    threat = ThreatModel(
        immutable=range(3), categories={"country": ["de", "fr"], "is_new": []}
    )
    scorer = make_adversarial_scorer("accuracy", epsilon=1, threat=threat)
    preprocessor = orders_preprocessor()
    plain, robust = (
        scorer(
            pipeline(
                preprocessor=preprocessor, threat=threat, epsilon=e, max_iter=30
            ).fit(*rows(0)),
            *rows(1),
        )
        for e in (0, 1)
    )
    assert plain < 0.3
    assert robust > 0.8
    assert not hasattr(preprocessor, "transformers_")


def test_noise_and_carried_perturbations_stay_where_log1p_is_defined():
    log1p, threat = FunctionTransformer(np.log1p), ThreatModel(bounds=(0, None))
    counts = np.exp(2 * X)
    model = pipeline(preprocessor=log1p, threat=threat, epsilon=5).fit(counts, y)
    assert model.score(counts, y) > 0.8


def test_a_switch_to_a_rare_level_is_no_way_in():
    cells, labels = fragile_rows(0, 1000)
    levels = np.where(np.arange(1000) < 8, 1 + np.arange(1000), 0)
    rows = np.hstack([cells[:, :1], np.eye(9)[levels]])
    threat = ThreatModel(immutable=[0], one_hot=[range(1, 10)])
    model = pipeline(threat=threat, epsilon=1, max_iter=3).fit(rows, labels)
    scorer = make_adversarial_scorer("accuracy", epsilon=1, threat=threat)
    assert scorer(model, rows, labels) > 0.87


def test_the_trace_of_an_attack_does_not_give_the_label_away():
    rows, labels = blobs(600, n_columns=2, spread=1.5)
    rows = np.hstack([rows, np.eye(30)[np.zeros(600, dtype=int)]])  # one level in use
    threat = ThreatModel(classes=[1], immutable=[0, 1], one_hot=[range(2, 32)])
    model = pipeline(threat=threat, epsilon=1, max_iter=40).fit(rows, labels)
    scorer = make_adversarial_scorer("accuracy", epsilon=1, threat=threat)
    assert scorer(model, rows, labels) > 0.85


def jitter(batch, rng):
    return batch + 0.1 * rng.normal(size=batch.shape)


@pytest.mark.parametrize("positives", ["labels", "neighbors", "corruption", jitter])
@pytest.mark.parametrize("loss", ["block", "nt_xent", "logistic", "hinge"])
def test_every_loss_learns_from_every_kind_of_positive(loss, positives):
    encoder = small_encoder(loss=loss, positives=positives, n_negatives=4, max_iter=25)
    embedded = encoder.fit_transform(X, y if positives == "labels" else None)
    assert np.mean(encoder.loss_curve_[-5:]) < np.mean(encoder.loss_curve_[:2])
    assert LogisticRegression().fit(embedded, y).score(embedded, y) > 0.85


@pytest.mark.parametrize("backbone", BACKBONES)
def test_a_larger_lambda_gives_a_sparser_first_layer(backbone):
    rows, labels = blobs(400, n_columns=20)
    shares = []
    for l1_lambda in (0, 3e-3, 1e-1):
        encoder = small_encoder(backbone=backbone, column_maps=False, max_iter=40)
        encoder.set_params(l1_lambda=l1_lambda)
        weights = np.abs(encoder.fit(rows, labels).layers_[0][0])
        shares.append((weights < 0.01 * weights.max()).mean())
    assert shares[0] < shares[1] < shares[2]


@pytest.mark.parametrize("labels", [y, None], ids=["labels", "no labels"])
def test_the_linear_backbone_is_affine_in_input_units(labels):
    rows = X * [1, 100, 0.01, 1] + 7
    encoder = small_encoder(backbone="linear").fit(rows, labels)
    expected = rows @ encoder.components_.T + encoder.intercept_
    np.testing.assert_allclose(encoder.transform(rows), expected, atol=1e-12)
    assert not hasattr(small_encoder().fit(rows, labels), "components_")


@pytest.mark.parametrize("n_components", [1, 2, 7, 100])
@pytest.mark.parametrize("labels", [y, None], ids=["labels", "no labels"])
def test_n_components_is_the_width(n_components, labels):
    embedded = small_encoder(n_components=n_components, max_iter=2).fit_transform(
        X, labels
    )
    assert embedded.shape == (len(X), n_components)


def test_epsilon_is_in_the_units_of_the_input():
    def budget(**params):
        return small_encoder(max_iter=1, **params).fit(X, y).epsilon_

    np.testing.assert_allclose(budget(), 0.1 * X.std(axis=0))
    np.testing.assert_allclose(budget(epsilon=0.3), 0.3)
    threat = ThreatModel(scale=[1, 2, 3, 4], immutable=[2])
    np.testing.assert_allclose(budget(threat=threat, epsilon=1), [1, 2, 0, 4])
    with pytest.raises(ValueError, match="epsilon=1"):
        budget(threat=threat)


def test_units_do_not_change_the_model():
    expected = small_encoder().fit_transform(X, y)
    rows = X * [1e39, 1e-30, 1, 1] + [0, 0, 1e9, 0]
    np.testing.assert_allclose(
        small_encoder().fit_transform(rows, y), expected, atol=1e-3
    )


def test_class_weight_moves_the_boundary():
    rows, labels = blobs(600, spread=2.5)
    keep = (labels == 0) | (np.arange(600) < 80)
    recalls = [
        recall_score(
            labels,
            make_pipeline(
                small_encoder(class_weight=weight),
                LogisticRegression(class_weight=weight),
            )
            .fit(rows[keep], labels[keep])
            .predict(rows),
        )
        for weight in (None, "balanced")
    ]
    assert recalls[1] > recalls[0] + 0.15
    weighted = small_encoder(class_weight={0: 1, 1: 9}).fit_transform(X, y)
    assert not np.allclose(weighted, small_encoder().fit_transform(X, y), atol=1e-3)


def test_only_the_attackers_classes_are_attacked_in_training():
    def curve(**params):
        return small_encoder(max_iter=1, **params).fit(X, y).loss_curve_[0]

    one_class = curve(epsilon=1, threat=ThreatModel(classes=[1]), standardize=False)
    assert (
        curve(epsilon=0, standardize=False)
        < one_class
        < curve(epsilon=1, standardize=False)
    )


def test_a_supervised_preprocessor_sees_the_labels():
    encoder = small_encoder(preprocessor=SelectKBest(k=2)).fit(X, y)
    assert encoder.preprocessor_.get_support().tolist() == [True, True, False, False]


@pytest.mark.parametrize(
    "params",
    [
        {"backbone": "cnn"},
        {"hidden_layer_sizes": (8, 0)},
        {"hidden_layer_sizes": ()},
        {"n_components": 2.5},
        {"epsilon": -1},
        {"epsilon": "big"},
        {"threat": "linf"},
        {"l1_lambda": np.nan},
        {"preprocessor": "scale"},
        {"loss": "mse"},
        {"n_negatives": 0},
        {"positives": "views"},
        {"positives": lambda batch: batch[:1]},
        {"positives": lambda batch: batch * np.nan},
        {"temperature": 0},
        {"attack_steps": 0},
        {"attack_step_size": -1},
        {"attack_start": "zero"},
        {"noise": -1},
        {"solver": "sgd"},
        {"standardize": "yes"},
        {"class_weight": "even"},
        {"class_weight": {0: -1}},
        {"max_reference_rows": -1},
        {"max_iter": 0},
        {"batch_size": 1},
        {"learning_rate": 0},
        {"schedule": "cosine"},
        {"callbacks": EarlyStopping()},
        {"device": "gpu"},
        {"random_state": "seed"},
        {"verbose": -1},
    ],
    ids=lambda params: next(iter(params)),
)
def test_a_bad_parameter_is_named(params):
    with pytest.raises(ValueError, match=next(iter(params))):
        small_encoder(**params).fit(X, y)


@pytest.mark.parametrize(
    ("params", "rows", "labels", "message"),
    [
        ({}, np.where(X > 3, np.inf, X), y, "infinity"),
        ({}, X, y[:-1], "120 rows, but y has 119"),
        ({}, X, X[:, 0], "continuous"),
        ({"positives": "labels"}, X, None, "needs labels"),
        ({"threat": ThreatModel(bounds=(0, 1))}, X, y, "breaks the threat's bounds"),
        ({"threat": ThreatModel(bounds=(0, 1))}, sparse.csr_array(X), y, "bounds"),
        ({"preprocessor": FunctionTransformer(np.flip)}, X, y, "row by row"),
        ({"learning_rate": 1e30, "loss": "logistic"}, X, y, "diverged.*learning_rate"),
    ],
)
def test_a_fit_that_cannot_work_says_why(params, rows, labels, message):
    with pytest.raises(ValueError, match=message):
        small_encoder(**params).fit(rows, labels)


@pytest.mark.parametrize("backbone", BACKBONES)
def test_a_collapsed_embedding_warns(backbone):
    with pytest.warns(UserWarning, match="collapsed.*l1_lambda"):
        small_encoder(backbone=backbone, l1_lambda=100, max_iter=150).fit(X, y)


class CtrlC(Callback):
    def __init__(self, when):
        self.when = when

    def on_batch_end(self, net, **kwargs):
        if self.when == "in a batch":
            raise KeyboardInterrupt

    def on_epoch_end(self, net, **kwargs):
        raise KeyboardInterrupt


@pytest.mark.parametrize("when", ["in a batch", "between epochs"])
def test_ctrl_c_stops_a_search(when):
    search = GridSearchCV(pipeline(callbacks=[CtrlC(when)]), {}, cv=2)
    with pytest.raises(KeyboardInterrupt):
        search.fit(X, y)


def test_early_stopping_ends_the_fit_and_the_callback_is_untouched():
    stopper = EarlyStopping("train_loss", patience=2, threshold=0.9)
    encoder = small_encoder(callbacks=[stopper], max_iter=50).fit(X, y)
    assert encoder.n_iter_ < 10
    assert stopper.misses_ == 0
