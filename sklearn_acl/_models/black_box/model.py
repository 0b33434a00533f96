"""A classifier that can only be called."""

from typing import NoReturn

from ..._exceptions import UnsupportedError
from ..base import Model
from ..task import AttackTask, Chunk


class BlackBoxModel(Model):
    """It takes an explicit `QueryAttack`, and answers all else with `refusal`."""

    def __init__(self, task: AttackTask, refusal: UnsupportedError) -> None:
        super().__init__(task)
        self.refusal = refusal

    def default_attack(self) -> NoReturn:
        raise self.refusal

    def check_provable(self) -> NoReturn:
        raise self.refusal

    def bound(self, chunk: Chunk) -> NoReturn:
        raise self.refusal
