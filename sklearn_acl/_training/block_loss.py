"""The default loss, which compares an anchor with the mean of each class.

It is the block form of Arora et al. (2019), and needs K scores per anchor, not one
per row of the batch.
"""

import numpy as np
import torch
from torch import Tensor

from .backbone import Backbone
from .batches import Batch
from .contrast import UNUSED, Contrast, choose_negatives
from .recipe import Recipe
from .schedule import one_cycle

# Label smoothing keeps every row's error from vanishing, which the readout relies on.
# The readout of two classes is only a scale, and needs little of it.
_SMOOTHING_OF_TWO, _SMOOTHING_OF_MANY = 0.02, 0.1
# A linear map cannot save every row, so by the end a row counts as its probability to
# this power. Rows that the attacker always wins then stop pulling the boundary.
_LINEAR_GIVE_UP = 0.6
# How many batches the running class means remember.
_MEMORY = 100


class BlockLoss:
    """The keys are unit vectors towards the class means, offset by log priors.

    Parameters
    ----------
    priors : ndarray of shape (n_models, n_classes)
        The classes' shares of the anchors.
    means : Tensor of shape (n_models, n_classes, width)
        The class means of the untrained embedding, which are updated in place.
    """

    def __init__(
        self,
        recipe: Recipe,
        priors: np.ndarray,
        means: Tensor,
        generator: torch.Generator,
    ) -> None:
        self.n_negatives, self.generator = recipe.n_negatives, generator
        self.is_monotone = bool(recipe.feature_signs)
        self.give_up = _LINEAR_GIVE_UP if recipe.backbone == "linear" else 0
        self.log_priors = torch.tensor(np.log(priors[:, None])).to(means)
        self.means, n_classes = means, means.shape[1]
        self.smoothing = _SMOOTHING_OF_TWO if n_classes == 2 else _SMOOTHING_OF_MANY
        self._classes = torch.arange(n_classes, device=means.device)[:, None]
        self._uniform = means.new_full((), 1 / n_classes)

    def contrast(self, backbone: Backbone, batch: Batch) -> Contrast:
        offsets, own = self.log_priors, (batch.classes[:, None] == self._classes).mT
        if self.n_negatives is not None:
            used = own | choose_negatives(~own, self.n_negatives, self.generator)
            offsets = offsets + UNUSED * (~used).to(offsets)
        return Contrast(self.keys(), offsets, own.to(offsets))

    def __call__(self, contrast: Contrast, anchors: Tensor, progress: float) -> Tensor:
        targets, uniform = contrast.targets.mT, self._uniform
        if self.n_negatives is not None:
            used = (contrast.offsets.mT > UNUSED / 2).to(anchors)
            uniform = used / used.sum(dim=1, keepdim=True)
        smoothed = targets.lerp(uniform, self.smoothing)
        self._update_means(targets, anchors.detach(), one_cycle(progress))
        log_proba = contrast.scores(anchors).log_softmax(dim=1)
        if self.give_up:
            own = (log_proba.detach() * targets).sum(dim=1, keepdim=True)
            smoothed = smoothed * (self.give_up * progress * own).exp()
        return (log_proba * -smoothed).sum(dim=1)

    def keys(self) -> Tensor:
        """Return the weights, (n_models, n_classes, width), that give the logits."""
        centred = self.means - self.means.mean(dim=1, keepdim=True)
        if self.is_monotone:  # every output must count towards the second class
            centred = centred.abs() * (2 * self._classes - 1)
        lengths = torch.linalg.vector_norm(centred, dim=2, keepdim=True)
        return centred.div_(lengths.clamp_min_(1e-12))

    def _update_means(self, targets: Tensor, anchors: Tensor, rate: float) -> None:
        """The means settle as the learning rate falls, so the network can keep up."""
        inertia = _MEMORY * targets.shape[2] / (targets.shape[1] * rate)
        self.means.baddbmm_(targets, anchors, beta=inertia)
        self.means.div_(targets.sum(dim=2, keepdim=True) + inertia)
