"""`BernoulliNB`, attacked and certified exactly.

Its logits are sums over the variables, so the worst case towards each rival class is a
knapsack of the edits that flip a feature. A relaxation would count one word many times.
"""

from functools import reduce
from itertools import permutations

import numpy as np
import torch
from scipy.special import logsumexp
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.naive_bayes import BernoulliNB
from sklearn.preprocessing import Normalizer

from ..._attacks import Attack, GradientAttack
from ..._data.containers import to_dense
from ..._progress import Progress
from ..._search import Goal
from ..._translate import (
    Columns,
    lower,
    naive_bayes_weights,
    refuse,
    steps_of,
    why_untrusted,
    why_wrappers_untrusted,
)
from ..._typing import TableLike
from ..base import Model
from ..result import Result, is_own_class
from ..task import AttackTask, Chunk
from .flips import Flips

_N_ASCENTS = 3  # on a probability, which is not linear in the logits
_ROUNDING = 1e-9


def is_bernoulli(head: object) -> bool:
    return isinstance(head, BernoulliNB) and head.binarize is not None


class BernoulliModel(Model):
    """Needs each feature to read one variable. Any other Pipeline is a network."""

    has_closed_form = True

    def __init__(self, task: AttackTask) -> None:
        super().__init__(task)
        *self._steps, self._head = steps_of(self.estimator)
        self._weight, self._bias = naive_bayes_weights(self._head)
        self._variables = _variables(task)
        self._readers = self._find_readers()

    def default_attack(self) -> Attack:
        return GradientAttack()

    def search(
        self, attack: Attack, chunk: Chunk, goal: Goal, progress: Progress
    ) -> Result:
        if not isinstance(attack, GradientAttack):
            return super().search(attack, chunk, goal, progress)
        flips, clean = self._flips(chunk)
        best, logits = np.zeros_like(chunk.coordinates), torch.tensor(clean)
        aims: list[Goal] = [aim for aim, _ in goal.targeted(logits)]
        aims += [goal] * (1 if goal.is_linear(len(self._bias)) else _N_ASCENTS)
        for aim in aims:
            (slopes,) = torch.autograd.grad(aim(logits.requires_grad_()).sum(), logits)
            delta, moves, _ = flips.maximize(self._weight, slopes.numpy())
            found = torch.tensor(clean + moves)
            is_better = (goal(found) > goal(logits))[:, None]
            best = np.where(is_better.numpy(), delta, best)
            logits = found.where(is_better, logits.detach())
        progress.advance(len(chunk.rows))
        return Result(best)

    def bound(self, chunk: Chunk) -> Result:
        """Have the estimator decide at the worst case for each pair of classes."""
        (flips, clean), labels = self._flips(chunk), self.task.labels[chunk.rows]
        n_classes = len(self._bias)
        eye, certified = np.eye(n_classes), np.ones(len(labels), dtype=bool)
        # By how much class j can lead class k, at [row, j, k].
        leads = np.zeros((len(labels), n_classes, n_classes))
        attained = np.zeros((len(labels), 1))
        for j, k in permutations(range(n_classes), 2):
            is_rival, direction = labels == k, eye[j] - eye[k]
            directions = np.outer(is_rival | (n_classes > 2), direction)
            delta, moves, is_proven = flips.maximize(self._weight, directions)
            leads[:, j, k] = np.where(is_proven, (clean + moves) @ direction, np.inf)
            answers = self.query(chunk.rows, delta)
            certified &= ~is_rival | (answers.correct & is_proven)
            if n_classes == 2:  # the estimator's own score keeps a tie a tie
                worst = np.where(is_proven, answers.scores[:, 0], j)
                attained[is_rival, 0] = worst[is_rival]
        if n_classes == 2:
            return Result(certified=certified, bounds=attained)
        least = np.exp(-logsumexp(leads, axis=1) - _ROUNDING)
        most = np.exp(-logsumexp(-leads, axis=2) + _ROUNDING).clip(max=1)
        bounds = np.where(is_own_class(labels, least), least, most)
        return Result(certified=certified, bounds=bounds)

    def _flips(self, chunk: Chunk) -> tuple[Flips, np.ndarray]:
        """Return the chunk's flips, and its clean logits."""
        flips = Flips(self.task, chunk, self._features, self._variables, self._readers)
        return flips, flips.clean @ self._weight.T + self._bias

    def _features(self, X: TableLike) -> np.ndarray:
        X = reduce(lambda X, step: step.transform(X), self._steps, X)
        is_narrow = getattr(X, "dtype", None) == np.float32 or all(
            dtype == np.float32 for dtype in getattr(X, "dtypes", [None])
        )
        threshold = (
            np.float32(self._head.binarize) if is_narrow else self._head.binarize
        )
        return (to_dense(X) > threshold).astype(np.int8)

    def _find_readers(self) -> np.ndarray:
        """Return the one variable that each feature reads, or refuse."""
        adversary, head = self.task.adversary, self._head
        columns = signs = Columns.raw(adversary)
        for step in self._steps:
            columns = lower(step, columns)
            # Scaling a row leaves the signs of its cells as they are.
            if head.binarize != 0 or not isinstance(
                step, Normalizer | TfidfTransformer
            ):
                signs = columns
        reads, is_monotone = signs.sources()
        features, read = reads.multiply(adversary.can_change).nonzero()
        readers = np.zeros(len(signs), dtype=np.int64)
        readers[features] = self._variables[read]
        slides = ~adversary.categories.columns[read]
        if (
            columns.circuit.unproven
            or why_untrusted(head, BernoulliNB)
            or why_wrappers_untrusted(self.estimator)
            or adversary.relations
            or not is_monotone.all()
            or (readers[features] != self._variables[read]).any()
            or (np.bincount(read[slides]) > 1).any()
        ):
            refuse(head, "its features do not each follow one column of their own")
        return readers


def _variables(task: AttackTask) -> np.ndarray:
    """Number the variable of each coordinate, by one of its coordinates."""
    categories = task.adversary.categories
    variables = np.arange(categories.n_coordinates)
    for block in categories.blocks:
        variables[block] = block[0]
    for column, (_, block) in categories.appended.items():
        variables[column] = block[0]
    for column, gap in categories.gaps.items():
        variables[[gap.present, gap.missing, gap.jump]] = column
    return variables
