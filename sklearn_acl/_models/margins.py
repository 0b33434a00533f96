"""From bounds on logits to proven rows and worst-case scores."""

from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from scipy.special import expit
from torch import Tensor

from .._exceptions import UnsupportedError
from .._solvers.relaxation import LogitBounds
from .._translate import has_softmax, steps_of
from .._translate.layers import Normalize
from .base import Proof
from .decision import Decision
from .task import Chunk

if TYPE_CHECKING:
    from .network import NetworkModel


def check_boundable(model: "NetworkModel") -> None:
    """Refuse a network in which a normalisation is not the last word but one."""
    layers: list[Any] = [model.network.first, *model.network.rest]
    for depth, layer in enumerate(layers):
        if isinstance(layer, Normalize) and (
            depth != len(layers) - 2 or layer.width != len(layers[depth - 1].bias)
        ):
            *steps, head = (type(step).__name__ for step in steps_of(model.estimator))
            raise UnsupportedError(
                f"Cannot certify {head} after {', '.join(steps)}: the encoder's "
                "embedding has unit length, which can be bounded only if affine steps "
                "and a linear classifier read it, and read nothing else.",
                'Use a linear classifier on the embedding alone, or backbone="linear".',
            )


def bound_rows(model: "NetworkModel", decision: Decision) -> Proof:
    """Weaken what holds for the clean rows into what holds under any attack."""
    task = model.task
    proven = task.is_correct(task.call_on_clean(model.estimator.predict))
    scores = task.call_on_clean(model.scores.for_auc)
    for chunk in task.chunks():
        # Rows that cannot move keep the estimator's own answers, ties and all.
        moves = chunk.region.movable().nonzero().ravel()
        if len(moves):
            rows, at = chunk.rows[moves.numpy()], moves.numpy()
            part = Chunk(rows, chunk.coordinates[at], chunk.region.take(moves))
            proof = _Proof(model, part, decision)
            proven[rows] &= proof.holds().all(dim=1).numpy()
            scores[rows] = proof.scores(scores.dtype)
    return Proof(proven, scores)


class _Proof:
    """The bounds of one chunk.

    `leads`, of shape (n_rows, n_classes), holds the least by which each row's own
    logit can exceed each other logit.
    """

    def __init__(self, model: "NetworkModel", chunk: Chunk, decision: Decision) -> None:
        self._bounds = LogitBounds(model.around(chunk), chunk.region)
        self._model, task = model, model.task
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
        estimator = self._model.estimator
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
        if self._model.network.is_linear:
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
