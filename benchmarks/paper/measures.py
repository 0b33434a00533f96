"""The adversarial contrastive risk, and the adversarial AUC of the nearest class mean.

The attack shares no code with the package's, which the encoder was trained against.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

import numpy as np
import torch
from scipy.stats import rankdata
from torch import Tensor
from torch.nn.functional import normalize

from .network import Embed

_ROWS_PER_ATTACK = 500

# From points for a slice of the anchors, to what the attacker raises at each.
Gain = Callable[[Tensor, slice], Tensor]


class Tuples(NamedTuple):
    """Row numbers. A positive is another row of the anchor's class."""

    anchors: np.ndarray  # (n,)
    positives: np.ndarray  # (n,)
    negatives: np.ndarray  # (n, k): rows of the other classes, as in training
    rivals: np.ndarray  # (n,): another class, towards which the head is attacked


def draw_tuples(y: np.ndarray, n: int, k: int, seed: int) -> Tuples:
    """Take up to n anchors: distinct rows, or else every row equally often."""
    rng, counts = np.random.default_rng(seed), np.bincount(y)
    places = np.tile(rng.permutation(len(y))[:n], max(n // len(y), 1))
    by_class = np.argsort(y, kind="stable")
    own = y[by_class[places]]
    start, count = (np.cumsum(counts) - counts)[own], counts[own]
    positives = start + (places - start + rng.integers(1, count)) % count
    beyond = rng.integers(count, len(y), size=(k, len(own)))
    negatives = (start + beyond).T % len(y)
    rivals = (own + rng.integers(1, len(counts), size=len(own))) % len(counts)
    return Tuples(by_class[places], by_class[positives], by_class[negatives], rivals)


@dataclass(frozen=True)
class Attacker:
    """Signed gradient steps in an ℓ∞ ball, which shrink from ε towards 0.

    The first one reaches a corner, so one step is exact where the gain is linear.
    """

    epsilon: float
    bounds: tuple[np.ndarray, np.ndarray] | None
    n_steps: int

    def worst(self, gain: Gain, X: np.ndarray) -> np.ndarray:
        """Return the highest gain found around each row."""
        starts = range(0, len(X), _ROWS_PER_ATTACK)
        parts = (slice(start, start + _ROWS_PER_ATTACK) for start in starts)
        return torch.cat([self._climb(gain, X, part) for part in parts]).numpy()

    def _climb(self, gain: Gain, X: np.ndarray, part: slice) -> Tensor:
        x = torch.tensor(X[part])
        low, high = x - self.epsilon, x + self.epsilon
        if self.bounds is not None:
            least, most = map(torch.tensor, self.bounds)
            low, high = low.maximum(least), high.minimum(most)
        best, highest = x.clone(), torch.full((len(x),), -torch.inf)
        for step in range(self.n_steps):
            values = gain(x.requires_grad_(), part)
            (slope,) = torch.autograd.grad(values.sum(), x)
            x, is_better = x.detach(), values > highest
            best[is_better], highest = x[is_better], highest.maximum(values.detach())
            size = self.epsilon * (1 - step / self.n_steps)
            x = x.add(slope.sign_(), alpha=size).clamp_(low, high)
        # Score afresh, since a pass that seeks a gradient may be of low precision.
        return gain(best, part).maximum(gain(x, part))


def adversarial_risk(
    embed: Embed, X: np.ndarray, tuples: Tuples, attacker: Attacker, temperature: float
) -> float:
    """Return the mean of max over θ of NT-Xent, where only the anchor moves."""
    keys = normalize(embed(torch.tensor(X))) / temperature
    differences = keys[tuples.negatives] - keys[tuples.positives, None]

    def violation(x: Tensor, part: slice) -> Tensor:
        anchors = normalize(embed(x))[:, None]
        return (anchors @ differences[part].mT)[:, 0].logsumexp(dim=1)

    return float(np.logaddexp(0, attacker.worst(violation, X[tuples.anchors])).mean())


def class_means(embed: Embed, X: np.ndarray, y: np.ndarray) -> Tensor:
    """Return the mean embedding of each class, of shape (n_classes, width)."""
    rows = (torch.tensor(X[y == label]) for label in range(y.max() + 1))
    return torch.stack([embed(own).mean(dim=0) for own in rows])


def adversarial_auc(
    embed: Embed,
    means: Tensor,
    X: np.ndarray,
    y: np.ndarray,
    tuples: Tuples,
    attacker: Attacker,
) -> float:
    """Return the one-versus-one AUC of the nearest class mean.

    Between two classes it ranks rows along the line through their means. Each anchor is
    pushed along that line towards its rival, and counts for that pair alone. So one
    attack for each row estimates the worst case, however many classes there are.
    """
    own, rivals = y[tuples.anchors], tuples.rivals
    directions = means[rivals] - means[own]
    reached = attacker.worst(
        lambda x, part: (embed(x) * directions[part]).sum(dim=1), X[tuples.anchors]
    )
    aucs = []
    for a, b in combinations(range(len(means)), 2):
        # Both are positions along the line from a's mean to b's.
        of_a = reached[(own == a) & (rivals == b)]
        of_b = -reached[(own == b) & (rivals == a)]
        if len(of_a) and len(of_b):
            ranks = rankdata(np.concatenate([of_b, of_a]))[: len(of_b)]
            aucs.append((ranks.mean() - (len(of_b) + 1) / 2) / len(of_a))
    return float(np.mean(aucs))
