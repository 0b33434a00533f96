"""A classifier that is differentiable from its raw columns to its logits."""

import torch
from torch import Tensor

from .._attacks import Attack, GradientAttack
from .._devices import CPU, plain_autograd
from .._progress import Progress
from .._solvers import TOLERANCE, Goal, LocalNetwork, check_network
from .._solvers.gradient_search import gradient_search
from .._translate import Columns, Network, lower_classifier, matches
from .base import Model, Proof
from .decision import read_decision
from .margins import bound_rows, check_boundable
from .task import AttackTask, Chunk


def translate_classifier(task: AttackTask) -> Network:
    """Translate a classifier for one table and attacker, and check the result."""
    estimator, adversary = task.estimator, task.adversary
    network = lower_classifier(estimator, Columns.raw(adversary))
    check_network(
        network, adversary, estimator, lambda X, z: matches(estimator, X, z, TOLERANCE)
    )
    return network


class NetworkModel(Model):
    """Attacked by PGD, and certified by linear relaxation."""

    def __init__(self, task: AttackTask, network: Network) -> None:
        super().__init__(task)
        self.network = network

    def default_attack(self) -> Attack:
        return GradientAttack()

    def search(
        self, attack: Attack, chunk: Chunk, goal: Goal, progress: Progress
    ) -> Tensor:
        if not isinstance(attack, GradientAttack):
            return super().search(attack, chunk, goal, progress)
        dtype = torch.float64 if self.network.is_linear else torch.float32
        local = self.around(chunk, dtype, self.task.device)
        delta = gradient_search(local, chunk.region, goal, attack)
        progress.advance(len(chunk.rows))
        return delta

    def certify(self) -> Proof:
        with plain_autograd():
            check_boundable(self)
            return bound_rows(self, read_decision(self))

    def around(
        self,
        chunk: Chunk,
        dtype: torch.dtype = torch.float64,
        device: torch.device = CPU,
    ) -> LocalNetwork:
        unit = self.task.adversary.unit
        return LocalNetwork.around(self.network, chunk.coordinates, unit, dtype, device)

    def _device(self, attack: Attack) -> torch.device:
        return self.task.device if isinstance(attack, GradientAttack) else CPU
