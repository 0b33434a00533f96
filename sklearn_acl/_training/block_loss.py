"""The default loss, which compares an anchor with the mean of each class.

It is the block form of Arora et al. (2019), and needs K scores per anchor, not one
per row of the batch.
"""

import numpy as np
import torch
from torch import Tensor

from .backbone import Backbone
from .contrast import UNUSED, Contrast, choose_negatives
from .embedding import Layer
from .recipe import Recipe
from .schedule import one_cycle

# Smoothed targets keep every row's error from vanishing, which the readout relies on.
_SMOOTHING = 0.1
# By the end, a row counts as its probability to this power. Rows that the attacker
# always wins then stop pulling the boundary away from those that can be saved.
_GIVE_UP = 0.6
# How many batches the running class means remember.
_MEMORY = 100


class BlockLoss:
    """The keys are unit vectors towards the class means, offset by log priors.

    Parameters
    ----------
    targets : ndarray of shape (n_rows, n_classes)
        Each row's class probabilities.
    priors : ndarray of shape (n_classes,)
    means : Tensor of shape (n_classes, width)
        The class means of the untrained embedding.
    """

    def __init__(
        self,
        recipe: Recipe,
        targets: np.ndarray,
        priors: np.ndarray,
        means: Tensor,
        generator: torch.Generator,
    ) -> None:
        self.n_negatives, self.generator = recipe.n_negatives, generator
        self.targets = torch.as_tensor(targets).to(means)
        self.log_priors = torch.tensor(np.log(priors)).to(means)
        self.means = means

    def contrast(self, backbone: Backbone, rows: np.ndarray) -> Contrast:
        offsets, targets = self.log_priors, self.targets[torch.as_tensor(rows)]
        if self.n_negatives is not None:
            own = targets == targets.amax(dim=1, keepdim=True)
            used = own | choose_negatives(~own, self.n_negatives, self.generator)
            offsets, targets = offsets + UNUSED * (~used).to(offsets), targets * used
        return Contrast(self._keys(), offsets, targets)

    def __call__(self, contrast: Contrast, anchors: Tensor, progress: float) -> Tensor:
        log_proba = contrast.scores(anchors).log_softmax(dim=1)
        with torch.no_grad():
            used = (contrast.offsets > UNUSED / 2).to(anchors)
            uniform = used / used.sum(dim=-1, keepdim=True)
            smoothed = contrast.targets.lerp(uniform, _SMOOTHING)
            hit = (log_proba.exp() * contrast.targets).sum(dim=1, keepdim=True)
            weighted = smoothed * hit ** (_GIVE_UP * progress)
            self._update_means(contrast.targets, anchors, one_cycle(progress))
        return -(log_proba * weighted).sum(dim=1)

    def class_rule(self) -> Layer:
        """Return the map from an embedding to the logits that it was trained for."""
        return (
            self._keys().cpu().double().numpy(),
            self.log_priors.cpu().double().numpy(),
        )

    def _keys(self) -> Tensor:
        return torch.nn.functional.normalize(self.means - self.means.mean(dim=0))

    def _update_means(self, targets: Tensor, anchors: Tensor, pace: float) -> None:
        """The means settle as the learning rate falls, so the network can keep up."""
        inertia = _MEMORY * len(targets) / (targets.shape[1] * pace)
        total = torch.addmm(self.means, targets.T, anchors, beta=inertia)
        self.means = total / (targets.sum(dim=0)[:, None] + inertia)
