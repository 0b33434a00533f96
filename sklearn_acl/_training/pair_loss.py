"""The paper's losses, which compare an anchor with one positive and k negatives."""

import torch
from torch import Tensor

from .backbone import Backbone
from .batches import Batch
from .contrast import UNUSED, Contrast, choose_negatives
from .recipe import Recipe


class PairLoss:
    """An anchor's negatives are the other anchors' positives.

    With labels, rows of its own class are not among them: the hinge loss could then
    only be lowered by collapsing.
    """

    def __init__(self, recipe: Recipe, generator: torch.Generator) -> None:
        self.recipe, self.generator = recipe, generator

    def contrast(self, backbone: Backbone, batch: Batch) -> Contrast:
        keys = backbone(batch.positives)
        if self.recipe.is_cosine:
            keys = keys / self.recipe.temperature
        others = batch.classes[..., None] != batch.classes[..., None, :]
        negatives = choose_negatives(others, self.recipe.n_negatives, self.generator)
        targets = torch.eye(keys.shape[-2], dtype=keys.dtype, device=keys.device)
        offsets = UNUSED * (1 - targets - negatives.to(keys))
        # Laid out as the scores are, with the anchors last.
        offsets, targets = offsets.mT.contiguous().mT, targets.mT
        return Contrast(keys, offsets, targets, hinge=self.recipe.loss == "hinge")

    def __call__(self, contrast: Contrast, anchors: Tensor, progress: float) -> Tensor:
        return contrast.loss(anchors)
