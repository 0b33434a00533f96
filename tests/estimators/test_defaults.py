"""What the default Pipeline owes to small, noisy and lopsided tables."""

import numpy as np
import pytest
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score, roc_auc_score
from sklearn.pipeline import make_pipeline

from sklearn_acl import (
    AdversarialContrastiveEncoder,
    LabeledOnly,
    ThreatModel,
    certify,
    make_adversarial_scorer,
)

from ..helpers import blobs, small_encoder


def gaussian_rows(n_rows, share, shift, seed):
    """Four columns of twenty tell the class, and their sum is the best score."""
    rng = np.random.default_rng(seed)
    y = (np.arange(n_rows) < share * n_rows).astype(int)
    return rng.normal(size=(n_rows, 20)) + shift * np.outer(y, np.arange(20) < 4), y


def default_pipeline(**params):
    encoder = AdversarialContrastiveEncoder(random_state=0, **params)
    return make_pipeline(encoder, LogisticRegression())


def test_noisy_labels_are_not_memorised():
    model = default_pipeline().fit(*gaussian_rows(500, 0.3, 0.5, seed=0))
    X, y = gaussian_rows(5000, 0.3, 0.5, seed=1)
    best = roc_auc_score(y, X[:, :4].sum(axis=1))
    assert roc_auc_score(y, model.decision_function(X)) > best - 0.04


def test_one_row_in_a_hundred_needs_no_setting():
    rows, (X, y) = gaussian_rows(3000, 0.01, 1.3, 0), gaussian_rows(30000, 0.01, 1.3, 1)
    ours, linear = (
        average_precision_score(y, model.fit(*rows).decision_function(X))
        for model in (default_pipeline(epsilon=0.02), LogisticRegression())
    )
    assert ours > linear - 0.01


@pytest.mark.parametrize("params", [{"loss": "nt_xent"}, {"positives": "neighbors"}])
def test_the_head_does_not_undo_a_pairwise_loss(params):
    def rows(seed):  # one column that is noisy but far apart, and one exact but close
        y, noise = np.arange(400) % 2, np.random.default_rng(seed).normal(size=(400, 2))
        return np.outer(2 * y - 1, [1.5, 0.1]) + noise * [1, 0.02], y

    encoder = small_encoder(epsilon=0.25, max_iter=3, **params)
    model = make_pipeline(encoder, LogisticRegression()).fit(*rows(0))
    assert make_adversarial_scorer("accuracy", epsilon=0.25)(model, *rows(1)) > 0.82
    assert encoder.n_components_ == 32


@pytest.mark.parametrize(("share", "n_steps"), [(0.2, 1), (0.4, 2)])
def test_a_large_budget_takes_a_second_attack_step(share, n_steps):
    X, y = blobs()
    attacker = {"epsilon": share, "threat": ThreatModel(scale=X.std(axis=0))}
    np.testing.assert_array_equal(
        small_encoder(**attacker).fit_transform(X, y),
        small_encoder(attack_steps=n_steps, **attacker).fit_transform(X, y),
    )


def test_one_parameter_changes_one_thing():
    def embed(**params):
        encoder = AdversarialContrastiveEncoder(max_iter=2, random_state=0, **params)
        return encoder.fit_transform(*blobs(300))

    spelt = embed(hidden_layer_sizes=(64, 32), batch_size=256, learning_rate=2.5e-3)
    np.testing.assert_array_equal(spelt, embed())


def test_a_head_on_a_few_labels_keeps_the_linear_rule(monkeypatch):
    X, y = load_digits(return_X_y=True)
    X, y, few = X[:500], y[:500], np.where(np.arange(500) < 50, y[:500], -1)
    attacker = {"epsilon": 2.4, "threat": ThreatModel(bounds=(0, 16))}
    encoder = small_encoder(backbone="linear", unlabeled=-1, max_iter=60, **attacker)
    model = make_pipeline(encoder, LabeledOnly(LogisticRegression()))
    ours = certify(model.fit(X, few), X, y, **attacker).accuracy
    monkeypatch.setattr("sklearn_acl._training.readout_penalty._MAX_LABELS", 0)
    assert ours > certify(model.fit(X, few), X, y, **attacker).accuracy + 0.04


@pytest.mark.parametrize(
    "params", [{"loss": "hinge"}, {"loss": "logistic"}, {"fit_intercept": False}]
)
def test_the_papers_recipe_leaves_the_output_as_trained(params):
    X, y = blobs()
    params = {"loss": "nt_xent", "positives": "neighbors", "max_iter": 2, **params}
    np.testing.assert_array_equal(
        small_encoder(**params).fit_transform(X, y),
        small_encoder(**params).fit_transform(X),
    )


@pytest.mark.parametrize(
    "params",
    [
        {"hidden_layer_sizes": (100_000, 100_000)},
        {"n_components": 10**5},
        {"n_components": 10**5, "loss": "hinge", "backbone": "linear"},
    ],
    ids=str,
)
def test_huge_layers_are_refused(params):
    with pytest.raises(ValueError, match=f"Lower .*{next(iter(params))}"):
        small_encoder(**params).fit(*blobs())


def test_a_subclass_that_overrides_transform_is_not_certified():
    class Patched(AdversarialContrastiveEncoder):
        def transform(self, X):  # differs only beyond the clean rows
            return super().transform(X) * np.where(X[:, :1] > 5, -1, 1)

    X, y = blobs()
    X = X.clip(max=4.9)
    model = make_pipeline(Patched(max_iter=2), LogisticRegression()).fit(X, y)
    with pytest.raises(ValueError, match=r"Patched.*transform"):
        certify(model, X, y, epsilon=0.3)
