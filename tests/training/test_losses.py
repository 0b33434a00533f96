"""Each loss against a plain loop written from its formula."""

import math
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from sklearn_acl import AdversarialContrastiveEncoder
from sklearn_acl._training import Recipe
from sklearn_acl._training.block_loss import BlockLoss
from sklearn_acl._training.pair_loss import PairLoss

RNG = np.random.default_rng(0)
ANCHORS, POSITIVES = RNG.normal(size=(2, 9, 4)).astype(np.float32)
ROWS, LABELS = np.arange(9), np.array([0, 0, 0, 0, 1, 1, 1, 2, 2])
TEMPERATURE, PRIORS = 0.4, np.array([0.5, 0.3, 0.2])


def pairs(labels, **params):
    encoder = AdversarialContrastiveEncoder(temperature=TEMPERATURE, **params)
    loss = PairLoss(Recipe.from_params(encoder.get_params()), torch.Generator())
    classes = torch.tensor(ROWS if labels is None else labels)
    batch = SimpleNamespace(positives=torch.tensor(POSITIVES), classes=classes)
    return loss.contrast(lambda x: x, batch)


def formula(loss, anchor, positive, negatives):
    margins = [anchor @ (positive - negative) for negative in negatives]
    if loss == "hinge":
        return max(0, 1 - min(margins))
    if loss == "logistic":
        return math.log(1 + sum(math.exp(-margin) for margin in margins))
    weights = [math.exp(anchor @ key / TEMPERATURE) for key in (positive, *negatives)]
    return -math.log(weights[0] / sum(weights))


@pytest.mark.parametrize("labels", [None, LABELS], ids=["no labels", "labels"])
@pytest.mark.parametrize("n_negatives", [None, 1, 3])
@pytest.mark.parametrize("loss", ["hinge", "logistic", "nt_xent"])
def test_pairwise_losses(loss, n_negatives, labels):
    contrast = pairs(labels, loss=loss, n_negatives=n_negatives)
    groups = ROWS if labels is None else labels
    for i, ours in enumerate(contrast.loss(torch.tensor(ANCHORS))):
        candidates = {j for j in ROWS if groups[j] != groups[i]}
        drawn = {j for j in ROWS if j != i and contrast.offsets[i, j] == 0}
        assert drawn <= candidates
        assert len(drawn) == (n_negatives or len(candidates))
        expected = formula(loss, ANCHORS[i], POSITIVES[i], POSITIVES[list(drawn)])
        assert ours.item() == pytest.approx(expected, rel=1e-4, abs=1e-5)


@pytest.mark.parametrize("loss", ["hinge", "logistic"])
def test_the_attacker_raises_something_that_orders_rows_as_the_loss_does(loss):
    contrast, anchors = pairs(None, loss=loss), torch.tensor(ANCHORS)
    order = contrast.violation(anchors).argsort()
    assert (contrast.loss(anchors)[order].diff() >= 0).all()


def block_loss(**params):
    recipe = Recipe.from_params(AdversarialContrastiveEncoder(**params).get_params())
    return BlockLoss(
        recipe, PRIORS[None], torch.tensor(POSITIVES[None, :3]), torch.Generator()
    )


def batch_of(labels):
    return SimpleNamespace(classes=torch.tensor(labels[None]))


@pytest.mark.parametrize("n_negatives", [None, 1])
@pytest.mark.parametrize(("backbone", "power"), [("mlp", 0), ("linear", 0.3)])
def test_block_loss(n_negatives, backbone, power):
    loss = block_loss(n_negatives=n_negatives, backbone=backbone)
    contrast = loss.contrast(None, batch_of(LABELS))
    (ours,) = loss(contrast, torch.tensor(ANCHORS[None]), progress=0.5)
    keys = [mean - POSITIVES[:3].mean(axis=0) for mean in POSITIVES[:3]]
    for i, (anchor, label) in enumerate(zip(ANCHORS, LABELS, strict=True)):
        used = [c for c in range(3) if contrast.offsets[0].expand(9, 3)[i, c] > -100]
        assert len(used) == 1 + (n_negatives or 2)
        odds = {
            c: PRIORS[c] * math.exp(anchor @ keys[c] / np.linalg.norm(keys[c]))
            for c in used
        }
        proba = {c: odds[c] / sum(odds.values()) for c in used}
        entropy = -sum(
            (0.9 * (c == label) + 0.1 / len(used)) * math.log(proba[c]) for c in used
        )
        assert ours[i].item() == pytest.approx(
            proba[label] ** power * entropy, rel=1e-4
        )


def test_class_means_follow_the_anchors_and_outlast_a_batch_that_lacks_them():
    loss = block_loss()
    for _ in range(1000):
        contrast = loss.contrast(None, batch_of(LABELS[:7]))
        loss(contrast, torch.tensor(ANCHORS[None, :7]), progress=0.1)
    expected = [ANCHORS[:4].mean(axis=0), ANCHORS[4:7].mean(axis=0), POSITIVES[2]]
    np.testing.assert_allclose(loss.means[0], expected, atol=1e-3)
