"""From bounds on logits to proven rows and worst-case scores."""

import numpy as np
import torch
from scipy.special import expit
from torch import Tensor

from .._attacks import AttackTask, Chunk
from .._translate import has_softmax
from .decision import Decision
from .logits import LogitBounds


def bound_rows(
    task: AttackTask, decision: Decision, proven: np.ndarray, scores: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Weaken what holds for the clean rows into what holds under any attack.

    Parameters
    ----------
    task : AttackTask
    decision : Decision
    proven : ndarray of bool, shape (n_rows,)
        The rows that the estimator gets right.
    scores : ndarray of shape (n_rows, n_classes), or (n_rows, 1) for two classes
        The estimator's scores, as the AUC reads them.

    Returns
    -------
    proven, scores
        Scores are bounded from below on the rows of their class, else from above.
    """
    proven, scores = proven.copy(), scores.copy()
    for chunk in task.chunks():
        # Rows that cannot move keep the estimator's own answers, ties and all.
        moves = chunk.region.movable().nonzero().ravel()
        if len(moves):
            rows, at = chunk.rows[moves.numpy()], moves.numpy()
            part = Chunk(rows, chunk.coordinates[at], chunk.region.take(moves))
            proof = _Proof(task, part, decision)
            proven[rows] &= proof.holds().all(dim=1).numpy()
            scores[rows] = proof.scores(scores.dtype)
    return proven, scores


class _Proof:
    """The bounds of one chunk.

    `leads`, of shape (n_rows, n_classes), holds the least by which each row's own
    logit can exceed each other logit.
    """

    def __init__(self, task: AttackTask, chunk: Chunk, decision: Decision) -> None:
        response = task.network.around(chunk.coordinates, task.adversary.unit)
        self._bounds = LogitBounds(response, chunk.region)
        self._task = task
        self._labels = torch.tensor(task.labels[chunk.rows])
        self._slack = torch.tensor(decision.slack[chunk.rows])
        offsets = torch.tensor(decision.offsets)
        self._eye = torch.eye(len(offsets), dtype=torch.float64)
        self._is_own = self._eye[self._labels].bool()
        self._needed = offsets - offsets[self._labels, None]
        self.leads = self._gaps(self._eye[self._labels], -self._eye, self._needed)
        self._tune()

    def holds(self) -> Tensor:
        """Return, per row and class, whether that class is proven not to take over."""
        return (self.leads > self._needed) | self._is_own

    def scores(self, dtype: np.dtype) -> np.ndarray:
        estimator = self._task.estimator
        if len(self._eye) > 2 and not has_softmax(estimator):
            return self._logits().numpy()
        if len(self._eye) > 2:
            return _outwards(self._probabilities(), self._is_own, dtype)
        logit = self.leads[:, :1] - self.leads[:, 1:]  # the own class's lead is 0
        if hasattr(estimator, "decision_function"):
            return logit.numpy()
        return expit(logit.numpy().astype(dtype))  # saturates where the estimator does

    def _tune(self) -> None:
        """Try each open row's worst rival, and the rest only if that one gives way."""
        shortfall = (self._needed - self.leads).masked_fill(self._is_own, -torch.inf)
        is_worst = self._eye[shortfall.argmax(dim=1)].bool()
        self._tune_leads(is_worst & ~self.holds())
        hopeful = self.holds()[is_worst][:, None]
        self._tune_leads(hopeful & ~self.holds())

    def _tune_leads(self, wanted: Tensor) -> None:
        rows, rivals = wanted.nonzero().T
        weights = self._eye[self._labels[rows]] - self._eye[rivals]
        tuned = self._lowest(rows, weights, self._needed[wanted], tune=True)
        self.leads[wanted] = self.leads[wanted].maximum(tuned)

    def _logits(self) -> Tensor:
        rows, signs = torch.arange(len(self._labels)), 2.0 * self._is_own - 1
        columns = [
            sign * self._lowest(rows, sign[:, None] * axis, torch.zeros_like(sign))
            for sign, axis in zip(signs.double().T, self._eye, strict=True)
        ]
        return torch.stack(columns, dim=1)

    def _probabilities(self) -> Tensor:
        """A class's probability is 1 / Σ exp(another logit - its own)."""
        zeros = torch.zeros_like(self.leads)
        if self._task.network.is_linear:
            rises = (
                self._gaps(-axis.expand_as(zeros), self._eye, zeros)
                for axis in self._eye
            )
        else:
            # Going by way of the row's own class takes 2K bounds in place of K².
            trails = self._gaps(-self._eye[self._labels], self._eye, zeros)
            rises = (
                (trails + lead[:, None]) * (1 - axis)
                for lead, axis in zip(self.leads.T, self._eye, strict=True)
            )
        highest = -torch.stack([rise.logsumexp(dim=1) for rise in rises], dim=1)
        lowest = -(-self.leads).logsumexp(dim=1, keepdim=True)
        return torch.where(self._is_own, lowest, highest).exp()

    def _gaps(self, by_row: Tensor, by_class: Tensor, needed: Tensor) -> Tensor:
        """Bound (`by_row`[i] + `by_class`[j]) · logits for each row i and class j."""
        gaps = torch.zeros_like(needed)
        for column, axis in enumerate(by_class):
            weights = by_row + axis
            rows = weights.any(dim=1).nonzero().ravel()
            gaps[rows, column] = self._lowest(rows, weights[rows], needed[rows, column])
        return gaps

    def _lowest(
        self, rows: Tensor, weights: Tensor, needed: Tensor, tune: bool = False
    ) -> Tensor:
        slack = self._slack[rows]
        return self._bounds.lowest(rows, weights, needed + slack, tune=tune) - slack


def _outwards(probabilities: Tensor, is_own: Tensor, dtype: np.dtype) -> np.ndarray:
    """Allow for the estimator's probabilities rounding into ties near 0 and 1."""
    info, values = np.finfo(dtype), probabilities.numpy()
    error = 8 * info.eps * values + info.tiny
    return np.where(is_own.numpy(), values - error, values + error).clip(0, 1)
