"""Which rows an epoch trains on, and as which class."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
import torch


@dataclass(frozen=True)
class Labels:
    """What is known of the rows, apart from their cells."""

    codes: np.ndarray  # (n_rows,): a class from 0, or -1 for no label
    sample_weight: np.ndarray  # (n_rows,), positive
    class_weight: np.ndarray  # (n_classes,)
    attacked_classes: np.ndarray  # (n_classes,), bool

    @property
    def attacked(self) -> np.ndarray:
        """The rows that the attacker controls. An unlabelled one may be theirs."""
        return np.append(self.attacked_classes, True)[self.codes]


class Draws(NamedTuple):
    """One epoch's anchors in order. Each field has shape (n_rows,)."""

    rows: np.ndarray
    classes: np.ndarray  # without labels, each row is a class of its own
    weights: np.ndarray  # on the loss, with a mean of about 1
    attacked: np.ndarray
    # Whether the row's perturbation is carried to the next epoch: at most once a row.
    carries: np.ndarray


class Sampler(Protocol):
    attacks_all: bool

    def __call__(self) -> Draws: ...


class Shuffler:
    """Every row once, as the pairwise losses need: a copy would be a false negative."""

    def __init__(
        self, labels: Labels, classes: np.ndarray | None, generator: torch.Generator
    ) -> None:
        weights, n_rows = labels.sample_weight, len(labels.codes)
        if classes is not None:
            weights = weights * labels.class_weight[classes]
        self.classes = np.arange(n_rows) if classes is None else classes
        self.weights, self.attacked = weights / weights.mean(), labels.attacked
        self.attacks_all, self.generator = bool(self.attacked.all()), generator

    def __call__(self) -> Draws:
        rows = torch.randperm(len(self.classes), generator=self.generator).numpy()
        fields = self.classes[rows], self.weights[rows], self.attacked[rows]
        return Draws(rows, *fields, carries=np.ones(len(rows), dtype=bool))


class ClassSampler:
    """Draws (row, class) pairs by target probability, weight and the class's rarity.

    A row with a soft target is thus attacked as one class in some epochs, and as
    another in the rest, so its label cannot be memorised.

    Parameters
    ----------
    targets : ndarray of shape (n_rows, n_classes)
        Each row's class probabilities.
    balance : float
        How far towards equal shares the classes are drawn, in log odds: from 0 to 1.
    n_draws : int, default=None
        The length of an epoch; by default, the number of rows.

    Attributes
    ----------
    priors, drawn_priors : ndarray of shape (n_classes,)
        The classes' weighted shares of the table, and of the training loss.
    """

    def __init__(
        self,
        labels: Labels,
        targets: np.ndarray,
        balance: float,
        seed: int,
        n_draws: int | None = None,
    ) -> None:
        self._n_draws = n_draws or len(targets)
        totals = labels.sample_weight @ targets * labels.class_weight
        self.priors = (totals / totals.sum()).clip(min=1e-12)
        boost = self.priors**-balance
        self.drawn_priors = self.priors * boost / (self.priors @ boost)
        masses = targets * (labels.class_weight * boost)
        masses *= labels.sample_weight[:, None]
        masses /= masses.sum() / self._n_draws
        # A row is drawn a power of two times an epoch, and its weight on the loss makes
        # up the rest. Rows of about equal mass are then drawn exactly once.
        row_masses = masses.sum(axis=1).clip(min=1e-30)
        self._weights = row_masses / 2 ** np.log2(row_masses).round()
        masses /= self._weights[:, None]
        self._cumulative = np.cumsum(masses, out=masses.reshape(-1))
        self._weights *= self._cumulative[-1] / self._n_draws
        self._likeliest, self._attacked = (
            targets.argmax(axis=1),
            labels.attacked_classes,
        )
        self.attacks_all = bool(self._attacked.all())
        self._rng = np.random.default_rng(seed)

    def __call__(self) -> Draws:
        n_rows, total = self._n_draws, self._cumulative[-1]
        # Stratified sampling: one draw from each of n equal parts of the total mass.
        points = (np.arange(n_rows) + self._rng.random(n_rows)) * (total / n_rows)
        pairs = self._cumulative.searchsorted(np.minimum(points, total))
        is_first = np.append(True, pairs[1:] != pairs[:-1])
        order = self._rng.permutation(n_rows)
        rows, classes = np.divmod(pairs[order], len(self.priors))
        carries = is_first[order] & (classes == self._likeliest[rows])
        return Draws(
            rows, classes, self._weights[rows], self._attacked[classes], carries
        )
