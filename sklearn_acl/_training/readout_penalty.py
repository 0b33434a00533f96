"""Keep a linear rule among those that a head can learn from a few labelled rows.

A head reproduces the trained rule only if G, of `readout.py`, is symmetric on the rows
that the head sees, and the errors there sum to zero. Many rows bring that about by
themselves, and a deep network fits a few rows closely enough. A linear map does not.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from .backbone import Backbone
from .block_loss import BlockLoss
from .job import Job
from .recipe import Recipe
from .sampling import Labels

# The head is given logits this much smaller, which makes G positive definite.
SHRINKAGE = 0.4
_ASYMMETRY_WEIGHT, _INTERCEPT_WEIGHT = 50.0, 15.0
_MAX_LABELS = 500


def needs_penalty(recipe: Recipe, labels: Labels) -> bool:
    n_labels = int(np.count_nonzero(labels.codes >= 0))
    return (
        recipe.backbone == "linear"
        and recipe.contrasts_classes
        and recipe.fit_intercept
        and recipe.n_classes > 2  # else G is one number
        and n_labels <= min(_MAX_LABELS, len(labels.codes) // 2)
    )


class ReadoutPenalty:
    """How far the clean labelled rows are from those two conditions."""

    def __init__(
        self, jobs: Sequence[Job], loss: BlockLoss, priors: np.ndarray
    ) -> None:
        labels = jobs[0].labels
        rows = np.flatnonzero(labels.codes >= 0)
        codes = labels.codes[rows]
        weights = labels.sample_weight[rows] * labels.class_weight[codes]
        self.loss = loss
        self.features, self.targets, self.shares, self.log_priors = (
            torch.tensor(array, dtype=torch.float32, device=loss.means.device)
            for array in (
                np.stack([job.rows.clean(rows) for job in jobs]),
                codes[:, None] == np.arange(priors.shape[1]),
                weights[:, None] / weights.sum(),
                np.log(priors[:, None]),
            )
        )

    def __call__(self, backbone: Backbone) -> Tensor:
        """Return one penalty for each model."""
        scores = backbone(self.features) @ self.loss.keys().mT
        logits = SHRINKAGE * (scores + self.log_priors)
        errors = self.shares * (self.targets - logits.softmax(dim=2))
        # A constant added to a row's logits changes nothing, and so must not count.
        logits = logits - logits.mean(dim=2, keepdim=True)
        pull = errors.mT @ (logits - logits.mean(dim=1, keepdim=True))
        asymmetry = (pull - pull.mT).square().sum(dim=(1, 2))
        imbalance = errors.sum(dim=1).square().sum(dim=1)
        return _ASYMMETRY_WEIGHT * asymmetry + _INTERCEPT_WEIGHT * imbalance
