"""One fit, from start to end."""

import warnings

import numpy as np
import torch

from .._devices import plain_autograd
from .backbone import Backbone
from .block_loss import BlockLoss
from .embedding import Embedding
from .inputs import Inputs
from .net import optimize
from .objective import Objective
from .pair_loss import PairLoss
from .positives import make_positives
from .readout import class_readout
from .recipe import Recipe
from .targets import class_targets

_ROWS_PER_MEAN = 256


def train(
    recipe: Recipe,
    inputs: Inputs,
    labels: np.ndarray,
    class_weights: np.ndarray,
    attacked: np.ndarray,
    seed: int,
) -> tuple[Embedding, list[float]]:
    """Return the trained encoder, in the features' own units, and its loss curve.

    `labels` are positions in `class_weights`, or -1 for an unlabelled row.
    """
    generator = torch.Generator().manual_seed(seed)
    targets, weights = None, np.ones(inputs.n_rows)
    if recipe.positives == "labels":
        targets = class_targets(inputs, labels, seed, recipe.verbose)
        weights = targets @ class_weights
    with plain_autograd(recipe.device):
        backbone = Backbone(recipe, inputs.n_features, len(class_weights), generator)
        loss: BlockLoss | PairLoss
        if recipe.contrasts_classes and targets is not None:
            loss = _block_loss(
                recipe, inputs, targets, class_weights, backbone, generator
            )
        else:
            loss = _pair_loss(recipe, inputs, targets, seed, generator)
        objective = Objective(
            recipe, inputs, loss, attacked, weights / weights.mean(), generator
        )
        loss_curve = optimize(backbone, objective, recipe, generator)
    first, *rest = backbone.to_numpy()
    normalize = recipe.is_cosine and recipe.backbone == "mlp"
    embedding = Embedding([inputs.fold_into(first), *rest], normalize)
    embedded = embedding(inputs.features)
    _check_result(embedded)
    if isinstance(loss, BlockLoss):
        width = None if recipe.n_components == "auto" else recipe.n_components
        known = labels >= 0 if labels.min() < 0 else slice(None)  # a view, if it can be
        weight, bias = class_readout(
            embedded[known], labels[known], class_weights, loss.class_rule(), width
        )
        embedding = embedding.with_readout((weight, bias * recipe.fit_intercept))
    return embedding, loss_curve


def _block_loss(
    recipe: Recipe,
    inputs: Inputs,
    targets: np.ndarray,
    class_weights: np.ndarray,
    backbone: Backbone,
    generator: torch.Generator,
) -> BlockLoss:
    mass = (targets.sum(axis=0) * class_weights).clip(min=1e-6)
    means = []
    with torch.no_grad():
        for column in targets.T:
            rows = np.argsort(-column, kind="stable")[:_ROWS_PER_MEAN]
            embedded = backbone(
                torch.as_tensor(inputs.clean(rows), device=recipe.device)
            )
            shares = torch.as_tensor(column[rows]).to(embedded)
            means.append(shares @ embedded / shares.sum())
    return BlockLoss(recipe, targets, mass / mass.sum(), torch.stack(means), generator)


def _pair_loss(
    recipe: Recipe,
    inputs: Inputs,
    targets: np.ndarray | None,
    seed: int,
    generator: torch.Generator,
) -> PairLoss:
    labels = None if targets is None else targets.argmax(axis=1)
    positives = make_positives(recipe, inputs, labels, seed)
    return PairLoss(recipe, positives, labels, generator)


def _check_result(embedded: np.ndarray) -> None:
    size = max(embedded.max(), -embedded.min())
    if not np.isfinite(size):
        raise ValueError("Training diverged in its last update. Lower learning_rate.")
    if max(column.std() for column in embedded.T) < 1e-2 * max(size, 0.1):
        warnings.warn(
            "The embedding has collapsed: every row maps to almost the same point. "
            "Lower l1_lambda, epsilon or learning_rate, or raise n_components.",
            stacklevel=4,
        )
