"""The readout and the optimiser, against what they are meant to achieve."""

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression

from sklearn_acl._training.muon import orthogonalize
from sklearn_acl._training.readout import class_readout


@pytest.mark.parametrize("n_components", [0, 9])
@pytest.mark.parametrize("n_classes", [2, 6])
def test_a_default_head_keeps_an_under_confident_rule_that_it_would_otherwise_redraw(
    n_classes, n_components
):
    rng = np.random.default_rng(0)
    labels = np.arange(3000) % n_classes
    centres = 1.5 * np.eye(n_classes, 12)
    noise = rng.normal(size=(3000, 12))
    noise[:, -1] = noise[:, 0] + 0.1 * noise[:, -1]  # tempting: it cancels the noise
    embedded = centres[labels] + noise
    rule = 0.6 * centres, np.zeros(n_classes)

    def agreement(features):
        head = LogisticRegression(max_iter=1000).fit(features, labels)
        return np.mean(head.predict(features) == (embedded @ rule[0].T).argmax(axis=1))

    width = n_components or n_classes - 1
    weight, bias = class_readout(embedded, labels, np.ones(3000), rule, width)
    assert len(weight) == width
    assert agreement(embedded @ weight.T + bias) > 0.95
    assert agreement(embedded) < 0.9


@pytest.mark.parametrize("shape", [(8, 30), (30, 8)])
def test_orthogonalize_keeps_the_singular_vectors_and_levels_the_values(shape):
    matrix = torch.randn(shape, generator=torch.Generator().manual_seed(0)) * 100
    left, _, right = torch.linalg.svd(matrix, full_matrices=False)
    core = left.T @ orthogonalize(torch.stack([matrix, 50 - matrix]))[0] @ right.T
    torch.testing.assert_close(core, core.diag().diag(), atol=1e-4, rtol=0)
    assert 0.6 < core.diag().min() <= core.diag().max() < 1.25
