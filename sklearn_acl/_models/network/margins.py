"""From bounds on a network's logits to proven rows and worst-case scores."""

import numpy as np
import torch
from torch import Tensor

from ..._search import LocalNetwork, Region
from ..._translate import probabilities
from .decision import Decision
from .output_map import OutputMap
from .relaxation import Relaxation

# Up to here, a linear model can afford a bound for each pair of classes.
MAX_PAIRED_CLASSES = 64
_UNBOUNDED = 1e30


class Margins:
    """The bounds on some rows.

    Parameters
    ----------
    network, region
        Around those rows.
    labels : ndarray of shape (n_rows,)
    decision : Decision
        With the `slack` of those rows.
    output_map : OutputMap or None
        From the network's second logit to the estimator's.

    Attributes
    ----------
    lowest : Tensor of shape (n_rows, n_classes)
        The least by which each row's own logit exceeds each other logit.
    is_constant : ndarray of bool, shape (n_rows,)
        The rows whose logits cannot change, as when they stay on plateaus.
    """

    def __init__(
        self,
        network: LocalNetwork,
        region: Region,
        labels: np.ndarray,
        decision: Decision,
        output_map: OutputMap | None = None,
    ) -> None:
        self._output_map, self._error = output_map, decision.error
        self._bounds, self._is_linear = Relaxation(network, region), not network.layers
        self.is_constant = self._bounds.is_constant.numpy()
        self._labels, self._link = torch.tensor(labels), decision.link
        self._slack = torch.tensor(decision.slack)
        offsets = torch.tensor(decision.offsets)
        self._eye = torch.eye(len(offsets), dtype=torch.float64)
        self._own = self._eye[self._labels]
        self._is_own = self._own.bool()
        self._needed = offsets - offsets[self._labels, None]
        self.lowest = self._bound_sums(self._own, -self._eye)
        if not self._is_linear:
            self._tune()

    def holds(self) -> Tensor:
        """Return, per row and class, whether that class is proven not to take over."""
        return (self.lowest > self._needed) | self._is_own

    def worst_rivals(self) -> Tensor:
        """Return, for each row, the class that comes nearest to taking over."""
        shortfall = self._needed - self.lowest
        return shortfall.masked_fill(self._is_own, -torch.inf).argmax(dim=1)

    def worst_logits(self) -> np.ndarray:
        """Bound each row's own logit from below, and the others from above."""
        if len(self._eye) == 2:  # the first logit is 0, as is the own class's margin
            second = self.lowest[:, 0] - self.lowest[:, 1]
            return torch.stack([torch.zeros_like(second), second], dim=1).numpy()
        return self._extreme_logits(2 * self._own - 1).numpy()

    def worst_probabilities(self, dtype: np.dtype) -> np.ndarray | None:
        """Bound the probabilities likewise, or return None if that cannot be done."""
        if len(self._eye) == 2 and self._link is not None:
            # In the estimator's dtype, they saturate where its own do.
            return probabilities(self.worst_logits().astype(dtype), self._link)
        if self._link == "softmax":
            return _round_outwards(self._worst_softmax(), self._is_own, dtype)
        if self._link == "logistic":
            return _round_outwards(self._worst_one_vs_rest(), self._is_own, dtype)
        return None

    def _tune(self) -> None:
        """Try each open row's worst rival, and the rest only if that one gives way."""
        is_worst = self._eye[self.worst_rivals()].bool()
        self._tune_margins(is_worst & ~self.holds())
        hopeful = self.holds()[is_worst][:, None]
        self._tune_margins(hopeful & ~self.holds())

    def _tune_margins(self, wanted: Tensor) -> None:
        rows, rivals = wanted.nonzero().T
        weights = self._own[rows] - self._eye[rivals]
        tuned = self._bound(rows, weights, tune=True)
        self.lowest[wanted] = self.lowest[wanted].maximum(tuned)

    def _extreme_logits(self, signs: Tensor) -> Tensor:
        """Bound logits from below where `signs` is 1, and from above where it is -1."""
        rows = torch.arange(len(signs))
        columns = [
            sign * self._bound(rows, sign[:, None] * axis)
            for sign, axis in zip(signs.T, self._eye, strict=True)
        ]
        return torch.stack(columns, dim=1)

    def _worst_softmax(self) -> Tensor:
        """A class's probability is 1 / Σ exp(another logit - its own)."""
        if self._is_linear and len(self._eye) <= MAX_PAIRED_CLASSES:
            differences = (
                self._bound_sums(-axis.expand_as(self._own), self._eye)
                for axis in self._eye
            )
        else:
            # Going by way of the row's own class takes 2K bounds in place of K².
            over_own = self._bound_sums(-self._own, self._eye)
            differences = (
                (over_own + margin[:, None]) * (1 - axis)
                for margin, axis in zip(self.lowest.T, self._eye, strict=True)
            )
        highest = -torch.stack([d.logsumexp(dim=1) for d in differences], dim=1)
        lowest = -(-self.lowest).logsumexp(dim=1, keepdim=True)
        return torch.where(self._is_own, lowest, highest).exp()

    def _worst_one_vs_rest(self) -> Tensor:
        """A class's probability rises with its own logit, and falls with the others."""
        ones = torch.ones_like(self._own)
        low, high = (self._extreme_logits(sign * ones).sigmoid() for sign in (1, -1))
        others = 1 - self._eye
        lowest, highest = low / (low + high @ others), high / (high + low @ others)
        return torch.where(self._is_own, lowest.nan_to_num(0), highest.nan_to_num(1))

    def _bound_sums(self, by_row: Tensor, by_class: Tensor) -> Tensor:
        """Bound (`by_row`[i] + `by_class`[j]) · logits for each row i and class j."""
        bounds = torch.zeros_like(by_row)
        for column, axis in enumerate(by_class):
            weights = by_row + axis
            rows = weights.any(dim=1).nonzero().ravel()
            bounds[rows, column] = self._bound(rows, weights[rows])
        return bounds

    def _bound(self, rows: Tensor, weights: Tensor, tune: bool = False) -> Tensor:
        bound = self._bounds.lowest(rows, weights, tune=tune) - self._slack[rows]
        # An unbounded input can overflow on the way, which proves nothing.
        bound = bound.nan_to_num(*[-_UNBOUNDED] * 3).clamp_min(-_UNBOUNDED)
        if self._output_map is None:
            return bound
        signs = weights[:, 1]
        bound = signs * torch.from_numpy(self._output_map((signs * bound).numpy()))
        return bound - self._error * (1 + bound.abs())


def _round_outwards(proba: Tensor, is_own: Tensor, dtype: np.dtype) -> np.ndarray:
    """Allow for the estimator's probabilities rounding into ties near 0 and 1."""
    info, values = np.finfo(dtype), proba.numpy()
    error = 8 * info.eps * values + info.tiny
    return np.where(is_own.numpy(), values - error, values + error).clip(0, 1)
