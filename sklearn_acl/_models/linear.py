"""A classifier whose logits are affine in all that can move."""

import numpy as np
import torch

from .._attacks import GradientAttack
from .._devices import plain_autograd
from .._solvers.relaxation.crown import times
from .base import Proof
from .decision import Decision, read_decision
from .margins import bound_rows
from .network import NetworkModel


class LinearModel(NetworkModel):
    """It needs no relaxation: each rival class has one worst case, in closed form."""

    def certify(self) -> Proof:
        with plain_autograd():
            decision = read_decision(self)
            return Proof(self._survives_worst_cases(), self._worst_scores(decision))

    def _survives_worst_cases(self) -> np.ndarray:
        task = self.task
        classes = np.asarray(self.estimator.classes_)
        eye = torch.eye(len(classes), dtype=torch.float64)
        survives = np.ones(task.table.n_rows, dtype=bool)
        for chunk in task.chunks():
            weight, labels = self.around(chunk).weight, task.labels[chunk.rows]
            for shift in range(1, len(classes)):
                towards_rival = eye[(labels + shift) % len(classes)] - eye[labels]
                delta = chunk.region.maximize(times(towards_rival, weight))
                worst = task.adversary.apply(chunk.rows, delta.numpy())
                survives[chunk.rows] &= self.estimator.predict(worst) == classes[labels]
        return survives

    def _worst_scores(self, decision: Decision) -> np.ndarray:
        found = self.worst_scores(GradientAttack(n_steps=1, n_restarts=0))
        if found.shape[1] == 1 or not self.scores.ranks_by_probability:
            return found  # each score is linear, so the attack is a closed form
        # Where a bound is attained, the estimator's own score keeps a tie a tie.
        bounds = bound_rows(self, decision)[1]
        assert bounds is not None
        attained = np.abs(found - bounds) <= 3 * decision.slack[:, None] * found
        return np.where(attained, found, bounds)
