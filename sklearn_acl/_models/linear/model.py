"""A classifier whose logits are affine in all that can move."""

import numpy as np
import torch
from torch import Tensor

from ..._attacks import GradientAttack
from ..._search.weights import times
from ..base import Proof
from ..network.margins import MAX_PAIRED_CLASSES, Margins
from ..network.model import NetworkModel
from ..task import Chunk


class LinearModel(NetworkModel):
    """It needs no relaxation: each rival class has one worst case, in closed form."""

    def certify(self) -> Proof:
        correct, bounds = super().certify()
        if bounds is None or bounds.shape[1] > MAX_PAIRED_CLASSES:
            return Proof(correct, bounds)
        found = self.worst_scores(GradientAttack(n_steps=1, n_restarts=0))
        if found.shape[1] == 1 or not self.scores.ranks_by_probability:
            return Proof(correct, found)  # each score is linear, so the attack is exact
        # Where a bound is attained, the estimator's own score keeps a tie a tie.
        attained = np.abs(found - bounds) <= 3 * self.decision.slack[:, None] * found
        return Proof(correct, np.where(attained, found, bounds))

    def _survives(self, chunk: Chunk, margins: Margins) -> Tensor:
        """Have the estimator decide at each worst case that the bound leaves open.

        Thresholds, ties and rounding then fall as they do in production.
        """
        classes, labels = (
            np.asarray(self.estimator.classes_),
            self.task.labels[chunk.rows],
        )
        eye = torch.eye(len(classes), dtype=torch.float64)
        weight, is_open = self.around(chunk).weight, ~margins.holds()
        survives = torch.ones(len(labels), dtype=torch.bool)
        rows, rivals = torch.arange(len(labels)), margins.worst_rivals()
        while len(rows):
            at = rows.numpy()
            towards_rival = times(eye[rivals] - eye[labels[at]], weight)
            delta = chunk.region.take(rows).maximize(towards_rival)
            worst = self.task.adversary.apply(chunk.rows[at], delta.numpy())
            is_right = self.estimator.predict(worst) == classes[labels[at]]
            survives[rows], is_open[rows, rivals] = torch.tensor(is_right), False
            rows = (survives & is_open.any(dim=1)).nonzero().ravel()
            rivals = is_open[rows].int().argmax(dim=1)
        return survives
