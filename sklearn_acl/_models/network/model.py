"""A classifier that is differentiable from its raw columns to its logits."""

from dataclasses import replace
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor

from ..._attacks import Attack, GradientAttack
from ..._devices import CPU
from ..._progress import Progress
from ..._search import TOLERANCE, ClassScore, Goal, LocalNetwork, check_network
from ..._translate import Columns, Network, link_of, lower_classifier, matches
from ..._translate.layers import Affine
from ..base import Model
from ..result import Result
from ..task import AttackTask, Chunk
from .decision import Decision, read_decision
from .gradient_search import FEW_ROWS, gradient_search
from .margins import MAX_PAIRED_CLASSES, Margins
from .output_map import has_output_map, split_output_map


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


def widest_layer(network: Network) -> int:
    layers = network.first, *network.rest
    return max(len(layer.bias) for layer in layers if isinstance(layer, Affine))


class NetworkModel(Model):
    """Attacked by PGD, and certified by linear relaxation."""

    def __init__(self, task: AttackTask, network: Network) -> None:
        super().__init__(task)
        self._whole, self.width = network, widest_layer(network)
        self.network, self._output_map = split_output_map(network)
        self.is_relaxed = not network.is_linear
        # Under ℓ∞, or on few rows, sharing one search with the AUC saves more.
        self.stops_at_boundary = (
            self.is_relaxed
            and len(self.estimator.classes_) == 2
            and task.adversary.threat.norm != np.inf
            and len(task.labels) > FEW_ROWS
            and not (self.rule.has_threshold or network.unproven)
        )

    def default_attack(self) -> Attack:
        return GradientAttack()

    def bind(self, task: AttackTask) -> Self:
        model = super().bind(task)
        if task.table is not self.task.table:
            vars(model).pop("decision", None)  # which holds a slack for each row
        return model

    def search(
        self, attack: Attack, chunk: Chunk, goal: Goal, progress: Progress
    ) -> Result:
        if not isinstance(attack, GradientAttack):
            return super().search(attack, chunk, goal, progress)
        is_precise = self.network.is_linear or has_output_map(self.network)
        dtype = torch.float64 if is_precise else torch.float32
        local = self.around(chunk, dtype, chunk.region.low.device)
        if isinstance(goal, ClassScore) and link_of(self.estimator) == "logistic":
            # One-vs-rest probabilities are the softmax of these.
            link = [torch.nn.LogSigmoid()] if goal.softmax else []
            local = replace(local, layers=[*local.layers, *link])
        delta = gradient_search(local, chunk.region, goal, attack)
        progress.advance(len(chunk.rows))
        return Result(delta.cpu().numpy())

    @cached_property
    def decision(self) -> Decision:
        return read_decision(self, self._whole)

    def check_provable(self) -> None:
        _ = self.decision

    def bound(self, chunk: Chunk) -> Result:
        decision, labels = self.decision, self.task.labels
        decision = decision._replace(slack=decision.slack[chunk.rows])
        local, own = self.around(chunk), labels[chunk.rows]
        margins = Margins(local, chunk.region, own, decision, self._output_map)
        proven = Result(certified=self._survives(chunk, margins).numpy())
        n_classes = len(decision.offsets)
        # With a class absent there is no AUC, and so many bounds would take long.
        if n_classes > MAX_PAIRED_CLASSES and not set(range(n_classes)) <= set(labels):
            return proven
        clean = self.clean.scores[chunk.rows]
        if self.scores.auc_reads_probability:
            worst = margins.worst_probabilities(clean.dtype)
        else:
            worst = margins.worst_logits()
        if worst is None:
            return proven
        varies = ~margins.is_constant[:, None]  # a bound's slack would lose a tie
        worst = worst[:, -clean.shape[1] :].astype(clean.dtype)
        return proven._replace(bounds=np.where(varies, worst, clean))

    def around(
        self,
        chunk: Chunk,
        dtype: torch.dtype = torch.float64,
        device: torch.device = CPU,
    ) -> LocalNetwork:
        unit = self.task.adversary.unit
        return LocalNetwork.around(self.network, chunk.coordinates, unit, dtype, device)

    def _survives(self, chunk: Chunk, margins: Margins) -> Tensor:
        return margins.holds().all(dim=1)

    def _device(self, attack: Attack) -> torch.device:
        return self.task.device if isinstance(attack, GradientAttack) else CPU
