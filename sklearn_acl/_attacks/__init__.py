"""The public attacks. They hold settings; each kind of model knows how to run them."""

from typing import TypeAlias

from .gradient import GradientAttack
from .query import QueryAttack
from .tree import TreeAttack

Attack: TypeAlias = GradientAttack | QueryAttack | TreeAttack


def check_attack(attack: object) -> Attack | None:
    if not (attack is None or isinstance(attack, Attack)):
        raise ValueError(
            "attack must be GradientAttack(...), QueryAttack(...), TreeAttack(...) "
            f"or None; got {attack!r}."
        )
    return attack


__all__ = ["Attack", "GradientAttack", "QueryAttack", "TreeAttack", "check_attack"]
