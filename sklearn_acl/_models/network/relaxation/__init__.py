"""Proven bounds on a network's outputs, by linear relaxation."""

from typing import Any

from .crown import Relaxation


class LogitBounds:
    def __init__(self, network: Any, region: Any) -> None:
        self._relaxation = Relaxation(network, region)

    def is_constant(self) -> Any:
        return self._relaxation.is_constant

    def lowest(self, rows: Any, weights: Any, needed: Any, *, tune: bool) -> Any:
        return self._relaxation.lowest(rows, weights, tune=tune)


__all__ = ["LogitBounds", "Relaxation"]
