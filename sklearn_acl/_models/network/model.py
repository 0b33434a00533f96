"""A classifier that is differentiable from its raw columns to its logits."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor

from ..._attacks import Attack, GradientAttack
from ..._devices import CPU, plain_autograd
from ..._memory import slices
from ..._progress import Progress
from ..._search import TOLERANCE, ClassScore, Goal, LocalNetwork, check_network
from ..._translate import Columns, Network, link_of, lower_classifier, matches
from ..._translate.layers import Affine
from ..base import Model, Proof
from ..task import AttackTask, Chunk
from .decision import Decision, read_decision
from .gradient_search import gradient_search
from .margins import MAX_PAIRED_CLASSES, Margins

_UNITS_PER_CHUNK = 2**19


def translate_classifier(task: AttackTask) -> Network:
    """Translate a classifier for one table and attacker, and check the result."""
    estimator, adversary = task.estimator, task.adversary
    network = lower_classifier(estimator, Columns.raw(adversary))
    check_network(
        network,
        adversary,
        estimator,
        lambda X, z: matches(estimator, X, z, TOLERANCE),
        task.attacked,
    )
    return network


class NetworkModel(Model):
    """Attacked by PGD, and certified by linear relaxation."""

    def __init__(self, task: AttackTask, network: Network) -> None:
        super().__init__(task)
        self.network = network

    def default_attack(self) -> Attack:
        return GradientAttack()

    def bind(self, task: AttackTask) -> Self:
        model = super().bind(task)
        if task.table is not self.task.table:
            vars(model).pop("decision", None)  # which holds a slack for each row
        return model

    def search(
        self, attack: Attack, chunk: Chunk, goal: Goal, progress: Progress
    ) -> Tensor:
        if not isinstance(attack, GradientAttack):
            return super().search(attack, chunk, goal, progress)
        dtype = torch.float64 if self.network.is_linear else torch.float32
        local = self.around(chunk, dtype, self.task.device)
        if isinstance(goal, ClassScore) and link_of(self.estimator) == "logistic":
            # One-vs-rest probabilities are the softmax of these.
            link = [torch.nn.LogSigmoid()] if goal.softmax else []
            local = replace(local, layers=[*local.layers, *link])
        delta = gradient_search(local, chunk.region, goal, attack)
        progress.advance(len(chunk.rows))
        return delta

    @cached_property
    def decision(self) -> Decision:
        return read_decision(self.task, self.network)

    def certify(self) -> Proof:
        task, decision = self.task, self.decision
        # Rows that cannot move keep the estimator's own answers, ties and all.
        correct = task.is_correct(task.call_on_clean(self.estimator.predict))
        n_classes, scores = len(decision.offsets), None
        # With a class absent there is no AUC, and so many bounds would take long.
        if n_classes <= MAX_PAIRED_CLASSES or set(range(n_classes)) <= set(task.labels):
            scores = task.call_on_clean(self.scores.for_auc)
        with plain_autograd():
            for chunk in self._movable_chunks():
                rule = decision._replace(slack=decision.slack[chunk.rows])
                labels = task.labels[chunk.rows]
                margins = Margins(self.around(chunk), chunk.region, labels, rule)
                correct[chunk.rows] &= self._survives(chunk, margins).numpy()
                if scores is None:
                    continue
                if (worst := self._bound_scores(margins, scores.dtype)) is None:
                    scores = None
                    continue
                varies = ~margins.is_constant  # a bound's slack would lose a tie
                scores[chunk.rows[varies]] = worst[varies, -scores.shape[1] :]
        return Proof(correct, scores)

    def around(
        self,
        chunk: Chunk,
        dtype: torch.dtype = torch.float64,
        device: torch.device = CPU,
    ) -> LocalNetwork:
        unit = self.task.adversary.unit
        return LocalNetwork.around(self.network, chunk.coordinates, unit, dtype, device)

    def _movable_chunks(self) -> Iterator[Chunk]:
        """Yield the rows that can move, few enough at a time for the widest layer."""
        layers = self.network.first, *self.network.rest
        width = max(len(layer.bias) for layer in layers if isinstance(layer, Affine))
        for chunk in self.task.chunks():
            movable = chunk.region.movable().nonzero().ravel()
            for part in slices(len(movable), width, _UNITS_PER_CHUNK):
                at = movable[part].numpy()
                region = chunk.region.take(movable[part])
                yield Chunk(chunk.rows[at], chunk.coordinates[at], region)

    def _survives(self, chunk: Chunk, margins: Margins) -> Tensor:
        return margins.holds().all(dim=1)

    def _bound_scores(self, margins: Margins, dtype: np.dtype) -> np.ndarray | None:
        if self.scores.auc_reads_probability:
            return margins.worst_probabilities(dtype)
        return margins.worst_logits()

    def _device(self, attack: Attack) -> torch.device:
        return self.task.device if isinstance(attack, GradientAttack) else CPU
