"""What every contrastive loss shares: anchors scored against fixed keys."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

# The offset of a key that is not used. Finite, so that a target of 0 cancels it.
UNUSED = -1e9


@dataclass(frozen=True)
class Contrast:
    """The clean side of a batch, embedded once for all steps of the attack.

    An anchor's score for key c is ``anchor · keys[c] + offsets[c]``. The paper's
    margins are the positive's score less each negative's. A leading model axis, on
    every tensor, is optional.
    """

    keys: Tensor  # (n_keys, width)
    offsets: Tensor  # broadcasts to (n_anchors, n_keys)
    targets: Tensor  # (n_anchors, n_keys): 1 for each anchor's positive, else 0
    hinge: bool = False

    def scores(self, anchors: Tensor) -> Tensor:
        """Return (n_keys, n_anchors): torch is slow to sum along a short last axis."""
        product = torch.baddbmm if anchors.ndim == 3 else torch.addmm
        return product(torch.atleast_2d(self.offsets).mT, self.keys, anchors.mT)

    def loss(self, anchors: Tensor) -> Tensor:
        """Return one loss per anchor. ln(1 + Σ exp(-margin)) is a cross-entropy."""
        if self.hinge:
            return (1 + self.violation(anchors)).relu()
        return -(self.scores(anchors).log_softmax(dim=-2) * self.targets.mT).sum(dim=-2)

    def violation(self, anchors: Tensor) -> Tensor:
        """What the attacker raises: the loss rises with it, but it never goes flat."""
        scores, targets = self.scores(anchors), self.targets.mT
        if scores.shape[-2] == 2:  # the rival is the other key
            return (scores * (1 - 2 * targets)).sum(dim=-2)
        negatives = scores.add(targets, alpha=UNUSED)
        rival = negatives.amax(dim=-2) if self.hinge else negatives.logsumexp(dim=-2)
        return rival - (scores * targets).sum(dim=-2)

    def take(self, anchors: Tensor) -> "Contrast":
        offsets = self.offsets.expand_as(self.targets)[..., anchors, :]
        return replace(self, offsets=offsets, targets=self.targets[..., anchors, :])

    def detach(self) -> "Contrast":
        return replace(self, keys=self.keys.detach())


def choose_negatives(
    candidates: Tensor, n_negatives: int | None, generator: torch.Generator
) -> Tensor:
    """Keep at most `n_negatives` of each row's candidates, at random."""
    if n_negatives is None or n_negatives >= candidates.shape[-1]:
        return candidates
    lots = torch.rand(candidates.shape, generator=generator, dtype=torch.float32)
    drawn = (lots.to(candidates.device) + candidates).topk(n_negatives).indices
    return torch.zeros_like(candidates).scatter(-1, drawn, True) & candidates
