"""A classifier whose logits are affine in all that can move."""

import numpy as np
import torch
from torch import Tensor

from ..._attacks import GradientAttack
from ..._progress import Progress, no_deadline
from ..._search.weights import times
from ..network.margins import MAX_PAIRED_CLASSES, Margins
from ..network.model import NetworkModel
from ..result import Result
from ..task import Chunk


class LinearModel(NetworkModel):
    """It needs no relaxation: each rival class has one worst case, in closed form."""

    has_closed_form = True

    def bound(self, chunk: Chunk) -> Result:
        proven = super().bound(chunk)
        bounds = proven.bounds
        if bounds is None or bounds.shape[1] > MAX_PAIRED_CLASSES:
            return proven
        if bounds.shape[1] == 1:  # the score is linear, so the attack is exact
            return proven._replace(bounds=self._worst_scores(chunk, None))
        indices = range(bounds.shape[1])
        found = np.column_stack([self._worst_scores(chunk, k)[:, k] for k in indices])
        if self.scores.ranks_by_probability:
            # Where a bound is attained, the estimator's own score keeps a tie a tie.
            slack = 3 * self.decision.slack[chunk.rows, None] * found
            found = np.where(np.abs(found - bounds) <= slack, found, bounds)
        return proven._replace(bounds=found)

    def _worst_scores(self, chunk: Chunk, index: int | None) -> np.ndarray:
        attack, goal = GradientAttack(n_steps=1, n_restarts=0), self.goal(chunk, index)
        with no_deadline():  # a search cut short would be no bound
            found = self.search(attack, chunk, goal, Progress())
        return self.query(chunk.rows, found.edit).scores

    def _survives(self, chunk: Chunk, margins: Margins) -> Tensor:
        """Have the estimator decide at each worst case that the bound leaves open.

        Thresholds, ties and rounding then fall as they do in production.
        """
        labels = self.task.labels[chunk.rows]
        eye = torch.eye(len(self.estimator.classes_), dtype=torch.float64)
        weight, is_open = self.around(chunk).weight, ~margins.holds()
        survives = torch.ones(len(labels), dtype=torch.bool)
        rows, rivals = torch.arange(len(labels)), margins.worst_rivals()
        while len(rows):
            at = rows.numpy()
            towards_rival = times(eye[rivals] - eye[labels[at]], weight)
            delta = chunk.region.take(rows).maximize(towards_rival)
            is_right = self.query(chunk.rows[at], delta).correct
            survives[rows], is_open[rows, rivals] = torch.tensor(is_right), False
            rows = (survives & is_open.any(dim=1)).nonzero().ravel()
            rivals = is_open[rows].int().argmax(dim=1)
        return survives
