"""The paper's objective on one batch: attack the anchors, then score them."""

from collections.abc import Callable, Sequence
from itertools import count

import torch
from torch import Tensor

from .._search import Best, FixedStepSize, Region, ascend
from .backbone import Backbone
from .batches import Batch, Batches
from .block_loss import BlockLoss
from .contrast import Contrast
from .job import n_carried_cells
from .pair_loss import PairLoss
from .schedule import progress_at

_MAX_MASKED_WIDTH = 500


class Objective:
    """For each model, the mean of max over δ of loss(f(x + δ)), plus λ‖W₁‖₁."""

    def __init__(
        self,
        batches: Batches,
        loss: BlockLoss | PairLoss,
        l1_lambdas: Sequence[float],
        generator: torch.Generator,
        extra_penalty: Callable[[Backbone], Tensor] | None = None,
    ) -> None:
        self.batches, self.recipe = batches, batches.recipe
        self.loss, self.generator, self.extra_penalty = loss, generator, extra_penalty
        self.n_updates, self._updates = self.recipe.max_iter * len(batches), count()
        adversary, n_rows = batches.rows.adversary, batches.rows.n_anchors
        n_models, device = len(l1_lambdas), self.recipe.device
        self.l1_lambdas = torch.tensor(l1_lambdas, dtype=torch.float32, device=device)
        self._moves = adversary.moves_anything
        self._attacks_all = batches.samplers[0].attacks_all
        # If categories switch, or only some classes move, the network can learn to
        # detect the perturbation (label leaking), and then fails on clean rows. So it
        # is shown the hardest point met, which may be the clean row itself.
        self._may_leak = not self._attacks_all or bool(
            len(adversary.categories.switchable())
        )
        self.carried, width = None, len(adversary.unit)
        # Picking out the attacked rows changes shapes, which would stall a GPU. It
        # pays only on a wide table.
        may_skip = n_models == 1 and device.type == "cpu" and width > _MAX_MASKED_WIDTH
        self._skips_unattacked = may_skip and not self._attacks_all
        if n_carried_cells(self.recipe, batches.rows):
            # Row 0 stays zero, for the draws that carry nothing.
            shape = 1 + n_models * n_rows, width
            self.carried = torch.zeros(shape, dtype=torch.float32, device=device)
            self._first_slots = 1 + n_rows * torch.arange(n_models, device=device)

    def __call__(self, backbone: Backbone, batch: Batch) -> Tensor:
        """Return the objectives, of shape (n_models,)."""
        contrast = self.loss.contrast(backbone, batch)
        with backbone.evaluating():
            delta = self._attack(backbone, contrast.detach(), batch)
        progress = progress_at(next(self._updates), self.n_updates)
        losses = self.loss(contrast, backbone(batch.anchors(delta)), progress)
        penalty = self.l1_lambdas * backbone.first_layer_norms()
        if self.extra_penalty is not None:
            penalty = penalty + self.extra_penalty(backbone)
        return (losses * batch.weights).mean(dim=1) + penalty

    def _attack(self, backbone: Backbone, contrast: Contrast, batch: Batch) -> Tensor:
        if not self._moves:
            return batch.region.zeros()
        if not self._skips_unattacked:
            return self._attack_rows(backbone, contrast, batch)
        delta, rows = batch.region.zeros(), batch.attacked[0].nonzero().ravel()
        if len(rows):
            delta[rows] = self._attack_rows(
                backbone, contrast.take(rows), batch.take(rows)
            )
        return delta

    def _attack_rows(
        self, backbone: Backbone, contrast: Contrast, batch: Batch
    ) -> Tensor:
        region, is_all = batch.region, self._attacks_all or self._skips_unattacked

        def allowed(delta: Tensor) -> Tensor:
            return delta if is_all else delta * batch.attacked.reshape(-1, 1)

        def loss(delta: Tensor) -> Tensor:
            return contrast.violation(backbone(batch.anchors(allowed(delta)))).ravel()

        if self.carried is None:
            is_clean = self.recipe.attack_start == "clean"
            start = region.zeros() if is_clean else region.sample(self.generator)
            return allowed(self._ascend(loss, region, start))
        slots = ((batch.rows + self._first_slots[:, None]) * batch.carries).ravel()
        # Fresh noise may have brought the row nearer to a bound.
        start = region.project(self.carried.index_select(0, slots))
        delta = allowed(self._ascend(loss, region, start))
        self.carried.index_copy_(0, slots, delta)[0].zero_()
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
