"""What an attacker maximises, as a function of a model's class scores."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor


def check_scores(scores: Tensor) -> Tensor:
    """Raise on NaN, which loses every comparison and would leave its row unattacked."""
    if scores.isnan().any():
        raise ValueError(
            "The model's score is NaN on some rows, clean or attacked, so they cannot "
            "be attacked. Replace infinite or huge cells of X, and give the threat "
            "bounds that keep each column where the model's steps are defined."
        )
    return scores


def _pick(scores: Tensor, classes: Tensor) -> Tensor:
    return scores.gather(1, classes[:, None]).squeeze(1)


def _without(scores: Tensor, classes: Tensor) -> Tensor:
    return scores.scatter(1, classes[:, None], -torch.inf)


@dataclass(frozen=True)
class Misclassify:
    """The margin by which a rival class, or else the best one, beats the row's own.

    With `labels_only`, nobody will read the scores, and the larger logit is predicted.
    """

    labels: Tensor
    rival: Tensor | None = None
    labels_only: bool = False

    def __call__(self, logits: Tensor) -> Tensor:
        if self.rival is None:
            return _without(logits, self.labels).amax(dim=1) - _pick(
                logits, self.labels
            )
        return _pick(logits, self.rival) - _pick(logits, self.labels)

    def take(self, rows: Tensor) -> "Misclassify":
        rival = None if self.rival is None else self.rival[rows]
        return replace(self, labels=self.labels[rows], rival=rival)

    def is_linear(self, n_classes: int) -> bool:
        return self.rival is not None or n_classes == 2

    def targeted(self, logits: Tensor) -> Iterator[tuple["Misclassify", Tensor]]:
        """Yield a goal per rival class, nearest first, and the rows that it serves."""
        if logits.shape[1] > 2:
            order = _without(logits, self.labels).argsort(dim=1, descending=True)
            for rival in order.T[:-1]:
                yield (
                    replace(self, rival=rival),
                    torch.ones_like(rival, dtype=torch.bool),
                )

    def needs_only_labels(self, n_classes: int) -> bool:
        """A binary AUC reads this goal's scores, on rows that are lost as well."""
        return self.labels_only or n_classes > 2


@dataclass(frozen=True)
class ClassScore:
    """One class's score: lowered on the rows of that class, and raised on the rest."""

    labels: Tensor
    index: int
    softmax: bool

    def __call__(self, logits: Tensor) -> Tensor:
        score = logits[:, self.index]
        if self.softmax:
            # Log odds rank rows as the probability does, and never saturate.
            others = _without(logits, torch.full_like(self.labels, self.index))
            score = score - others.logsumexp(dim=1)
        return torch.where(self.labels == self.index, -score, score)

    def take(self, rows: Tensor) -> "ClassScore":
        return replace(self, labels=self.labels[rows])

    def is_linear(self, n_classes: int) -> bool:
        return not self.softmax

    def targeted(self, logits: Tensor) -> Iterator[tuple[Misclassify, Tensor]]:
        """A probability has a local minimum towards each rival class."""
        if self.softmax:
            for goal, _ in Misclassify(self.labels).targeted(logits):
                yield goal, self.labels == self.index

    def needs_only_labels(self, n_classes: int) -> bool:
        return False


Goal = Misclassify | ClassScore
