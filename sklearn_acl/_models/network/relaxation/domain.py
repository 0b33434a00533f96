"""The set that a relaxation's first layer reads from."""

from typing import Protocol

from torch import Tensor

from ...._search.region import Region


class InputSet(Protocol):
    """For each row, a set of vectors over which linear functions can be bounded.

    In every method, `rows` has shape (n_queries,) and `weights` (n_queries, width).
    """

    def hull(self) -> tuple[Tensor, Tensor]:
        """Return the ends of a box around each row's set, (n_rows, width) each."""

    def lowest(
        self, rows: Tensor, weights: Tensor, *, rough: bool = False, tune: bool = False
    ) -> Tensor:
        """Bound `weights` · x from below, differentiably.

        `rough` is cheaper, and `tune` tighter.
        """

    def minimizer(self, rows: Tensor, weights: Tensor) -> Tensor:
        """Return a perturbation at which `weights` · x comes near its minimum."""


class Perturbations:
    """The legal perturbations themselves."""

    def __init__(self, region: Region) -> None:
        self.region = region

    def hull(self) -> tuple[Tensor, Tensor]:
        return self.region.hull()

    def lowest(
        self, rows: Tensor, weights: Tensor, *, rough: bool = False, tune: bool = False
    ) -> Tensor:
        return -self.region.take(rows).upper_bound(-weights, tight=not rough)

    def minimizer(self, rows: Tensor, weights: Tensor) -> Tensor:
        return self.region.take(rows).maximize(-weights)
