"""What every kind of model can do."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import cached_property
from itertools import starmap
from typing import NamedTuple, NoReturn, Self

import numpy as np
import torch
from torch import Tensor

from .._attacks import Attack, QueryAttack
from .._data.containers import take_rows
from .._devices import CPU, plain_autograd
from .._exceptions import UnsupportedError
from .._progress import Progress, progress_bar
from .._search import ClassScore, Goal, Misclassify
from .._search.random_search import random_search
from .._translate import steps_of
from .._typing import TableLike
from .scores import Scores
from .task import AttackTask, Chunk, Method


class Proof(NamedTuple):
    """What holds under every legal perturbation."""

    correct: np.ndarray  # (n_rows,): the rows that keep their true class
    # Like `Model.worst_scores`, and never better for the model; None if not proven.
    scores: np.ndarray | None


class Model(ABC):
    """A fitted classifier, read for one task.

    A kind of head supplies `default_attack`, `search` and `certify`. Whatever a search
    finds, the final predictions and scores are the estimator's own.
    """

    def __init__(self, task: AttackTask) -> None:
        self.task, self.estimator = task, task.estimator

    @abstractmethod
    def default_attack(self) -> Attack:
        """Return the attack that `attack=None` means."""

    @abstractmethod
    def certify(self) -> Proof:
        """Prove what no attack can do, or raise `UnsupportedError`."""

    def bind(self, task: AttackTask) -> Self:
        """Reuse this translation for a task derived from its own, as by `take`."""
        model = copy.copy(self)
        model.task = task
        return model

    def search(
        self, attack: Attack, chunk: Chunk, goal: Goal, progress: Progress
    ) -> Tensor:
        """Return the legal δ, (n_rows, n_coordinates), that best serves the goal.

        Any model can be queried. Subclasses add the attacks that read their weights.
        """
        if not isinstance(attack, QueryAttack):
            self._refuse_attack(attack)

        def logits(rows: Tensor, delta: Tensor) -> Tensor:
            X = self.task.adversary.apply(chunk.rows[rows.numpy()], delta.numpy())
            return torch.tensor(self.scores.as_logits(X), dtype=torch.float64)

        return random_search(logits, chunk.region, goal, attack, progress)

    @cached_property
    def scores(self) -> Scores:
        return Scores(self.estimator)

    def adversarial_rows(self, attack: Attack | None) -> TableLike:
        """Return rows attacked to change `predict`, in the container of X."""
        return self.task.assemble(self.perturbations(attack))

    def call_on_attacked(
        self, attack: Attack | None, *methods: Method, goal: Goal | None = None
    ) -> list[np.ndarray]:
        """Call methods on the attacked rows, which are never all held at once."""
        moved = starmap(self.task.adversary.apply, self.perturbations(attack, goal))
        outputs = [[method(take_rows(X)) for method in methods] for X in moved]
        return [np.concatenate(parts) for parts in zip(*outputs, strict=True)]

    def worst_scores(self, attack: Attack | None) -> np.ndarray:
        """Return `scores.for_auc`, each at the worst that the attack finds.

        That is the lowest on the rows of its class and the highest on the others. No
        one perturbation does so for every class, so each gets an attack of its own.
        """
        n_classes, scores = len(self.estimator.classes_), self.scores
        if n_classes == 2:
            return self.call_on_attacked(attack, scores.for_auc)[0]
        worst = np.empty((len(self.task.labels), n_classes))
        for index in range(n_classes):
            goal = ClassScore(self._labels(), index, scores.ranks_by_probability)
            (found,) = self.call_on_attacked(attack, scores.for_auc, goal=goal)
            worst[:, index] = found[:, index]
        return worst

    def perturbations(
        self, attack: Attack | None, goal: Goal | None = None
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield each chunk's row numbers and δ; the default goal is to misclassify."""
        attack = attack or self.default_attack()
        goal = goal or Misclassify(self._labels())
        device = self._device(attack)
        with progress_bar("Attacking", len(self.task.labels), attack.verbose) as bar:
            for chunk in self.task.chunks(device):
                with plain_autograd(device):
                    part = goal.take(torch.tensor(chunk.rows)).to(device)
                    delta = self.search(attack, chunk, part, bar)
                yield chunk.rows, delta.cpu().numpy()

    def _device(self, attack: Attack) -> torch.device:
        return CPU

    def _labels(self) -> Tensor:
        # Unlabelled rows cannot move, so any class will do for them.
        return torch.tensor(self.task.labels.clip(min=0), device=CPU)

    def _refuse_attack(self, attack: Attack) -> NoReturn:
        head = type(steps_of(self.estimator)[-1]).__name__
        raise UnsupportedError(
            f"{type(attack).__name__} cannot attack {head}.",
            f"Pass attack=None, which picks {type(self.default_attack()).__name__}.",
        )
