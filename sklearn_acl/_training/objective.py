"""The paper's objective on one batch: attack the anchors, then score them."""

from collections.abc import Callable
from itertools import count

import numpy as np
import torch
from torch import Tensor, nn

from .._solvers import Best, FixedStepSize, LocalNetwork, Region, ascend
from .backbone import Backbone
from .block_loss import BlockLoss
from .contrast import Contrast
from .inputs import Inputs
from .pair_loss import PairLoss
from .recipe import Recipe
from .schedule import progress_at

_MAX_CARRIED_CELLS = 2**26  # a quarter of a gigabyte; larger tables start at random


class Objective(nn.Module):
    """mean of max over δ of loss(f(x + δ)), plus λ‖W₁‖₁.

    Parameters
    ----------
    attacked : ndarray of bool, shape (n_rows,)
        The rows that the attacker controls.
    weights : ndarray of shape (n_rows,)
        Each row's share of the loss, with a mean of 1.
    """

    def __init__(
        self,
        recipe: Recipe,
        inputs: Inputs,
        loss: BlockLoss | PairLoss,
        attacked: np.ndarray,
        weights: np.ndarray,
        generator: torch.Generator,
    ) -> None:
        super().__init__()
        self.recipe, self.inputs, self.loss = recipe, inputs, loss
        self.attacked, self.generator = attacked, generator
        self.weights = torch.tensor(weights, dtype=torch.float32, device=recipe.device)
        self.n_updates = recipe.max_iter * recipe.n_batches(inputs.n_rows)
        self._updates = count()
        # A switch, or any move where only some classes move, can give the label away.
        # The network then learns to spot the attack, and fails on clean rows, unless
        # it is shown the hardest point met, which may be the clean row itself.
        self._may_leak = not attacked.all() or bool(
            len(inputs.adversary.categories.switchable())
        )
        shape = inputs.n_rows, len(inputs.adversary.unit)
        carries = (
            recipe.attack_start == "carried" and np.prod(shape) <= _MAX_CARRIED_CELLS
        )
        self.carried = self.weights.new_zeros(shape) if carries else None

    def forward(self, backbone: Backbone, batch: Tensor) -> Tensor:
        recipe, rows = self.recipe, batch.numpy()
        contrast = self.loss.contrast(backbone, rows)
        features, region = self.inputs.attackable(
            rows, self.attacked[rows], recipe.noise, self.generator, recipe.device
        )
        delta = self._attack(backbone, contrast.detach(), features, region, batch)
        progress = progress_at(next(self._updates), self.n_updates)
        losses = self.loss(contrast, backbone(features(delta)), progress)
        penalty = recipe.l1_lambda * backbone.weights[0].abs().sum()
        return (losses * self.weights[batch]).mean() + penalty

    def _attack(
        self,
        backbone: Backbone,
        contrast: Contrast,
        features: LocalNetwork,
        region: Region,
        batch: Tensor,
    ) -> Tensor:
        if not self.inputs.adversary.moves_anything:
            return region.zeros()
        if self.carried is None:
            start = region.sample(self.generator)
        else:  # fresh noise may have brought the row nearer to a bound
            start = region.project(self.carried[batch])
        delta = self._ascend(
            lambda delta: contrast.violation(backbone(features(delta))), region, start
        )
        if self.carried is not None:
            self.carried[batch] = delta
        return delta

    def _ascend(
        self, loss: Callable[[Tensor], Tensor], region: Region, start: Tensor
    ) -> Tensor:
        n_steps, size = self.recipe.attack_steps, self.recipe.attack_step_size
        if not self._may_leak:
            return ascend(loss, region, start, n_steps, FixedStepSize(size))
        with torch.no_grad():
            best = Best(region.zeros(), loss(region.zeros()))
        last = ascend(loss, region, start, n_steps, FixedStepSize(size, best))
        with torch.no_grad():
            best.offer(last, loss(last))
        return best.delta
