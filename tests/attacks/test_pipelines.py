"""Attacks on whole Pipelines. Links are to such bugs in related projects."""

import numpy as np
import pytest
from sklearn.decomposition import PCA
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

from sklearn_acl import (
    GradientAttack,
    QueryAttack,
    ThreatModel,
    adversarial_examples,
    make_adversarial_scorer,
    make_gap_scorer,
)

from ..helpers import blobs, pipeline

X, y = blobs(160)
ATTACKER = {"epsilon": 0.2, "attack": GradientAttack(n_steps=2, n_restarts=1)}
AUC, GAP = make_adversarial_scorer(**ATTACKER), make_gap_scorer(**ATTACKER)


def test_a_pipeline_or_search_is_attacked_or_its_step_is_named():
    """https://github.com/Trusted-AI/adversarial-robustness-toolbox/issues/1634"""
    model = pipeline(make_pipeline(StandardScaler(), "passthrough", PCA(3)))
    search = GridSearchCV(model, {}, cv=2).fit(X, y)
    moved = adversarial_examples(search, X, y, **ATTACKER)
    np.testing.assert_array_equal(
        moved, adversarial_examples(model.fit(X, y), X, y, **ATTACKER)
    )
    assert search.score(moved, y) < search.score(X, y)
    model = pipeline(FunctionTransformer(lambda X: X - X.mean(axis=0))).fit(X, y)
    with pytest.raises(ValueError, match=r"FunctionTransformer.*QueryAttack"):
        AUC(model, X, y)
    moved = adversarial_examples(
        model, X, y, epsilon=0.3, attack=QueryAttack(n_queries=10)
    )
    assert model.score(moved, y) < model.score(X, y)


@pytest.mark.parametrize("attack", [ATTACKER["attack"], QueryAttack(n_queries=10)])
@pytest.mark.parametrize("norm", [np.inf, 2, 1])
def test_attacked_rows_are_within_both_the_ball_and_the_bounds(norm, attack):
    """https://github.com/Trusted-AI/adversarial-robustness-toolbox/issues/148"""
    rows = X.clip(-0.25, 1.5).astype(np.float32)
    threat = ThreatModel(norm=norm, bounds=(-0.25, 1.5))
    model = pipeline(threat=threat).fit(rows, y)
    moved = adversarial_examples(
        model, rows, y, epsilon=0.7, threat=threat, attack=attack
    )
    assert (moved.min(), moved.max()) == (-0.25, 1.5)
    distances = np.linalg.norm(moved.astype(float) - rows, norm, axis=1)
    assert 0.69 < distances.max() <= 0.7 + 1e-12
