"""A threat bound to rows."""

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from .adversary import Adversary


class Limits:
    """What the attacker may do to each of some rows. Every search starts from it.

    Parameters
    ----------
    adversary : Adversary
    coordinates : ndarray of shape (n_rows, n_coordinates)
    attacked : ndarray of bool, shape (n_rows,), default=None
        The rows that may move; by default all.
    share : ndarray of shape (n_rows,), default=None
        Gives each row that multiple of ε.

    Attributes
    ----------
    cells, low, high : ndarray of shape (n_rows, n_columns)
        The clean cells, and their least and greatest slides in input units.
    """

    def __init__(
        self,
        adversary: "Adversary",
        coordinates: np.ndarray,
        attacked: np.ndarray | None = None,
        share: np.ndarray | None = None,
    ) -> None:
        self.adversary, self.coordinates, self.share = adversary, coordinates, share
        attacked = np.ones(len(coordinates), bool) if attacked is None else attacked
        self.cells = coordinates[:, : adversary.table.n_columns]
        self.low, self.high = adversary.box(self.cells, attacked, share)
        self._attacked = attacked

    @cached_property
    def own(self) -> np.ndarray:
        """The position of each row's own level, (n_rows, n_groups)."""
        return self._located[0]

    @cached_property
    def can_switch(self) -> np.ndarray:
        """Whether a row may leave that level, and can afford to."""
        return self._located[1] & self._attacked[:, None] & (self.switch_sizes <= 1)

    @cached_property
    def switch_sizes(self) -> np.ndarray:
        """What a switch costs, in budgets, (n_rows or 1, n_groups)."""
        share = np.ones((1, 1)) if self.share is None else self.share[:, None]
        return self.adversary.categories.sizes(share)

    @cached_property
    def radius(self) -> np.ndarray:
        """Each cell's budget in input units, (n_rows or 1, n_columns)."""
        return self.adversary.budgets(self.cells, self.share)

    @cached_property
    def least(self) -> np.ndarray:
        return self._reached(self.low, self.adversary.bounds[0])

    @cached_property
    def greatest(self) -> np.ndarray:
        return self._reached(self.high, self.adversary.bounds[1])

    @cached_property
    def slack(self) -> np.ndarray:
        """How far each constraint's left side may rise, (n_rows, n_constraints)."""
        return self.adversary.relations.slack(self.cells)

    @cached_property
    def _located(self) -> tuple[np.ndarray, np.ndarray]:
        return self.adversary.categories.locate(self.coordinates)

    def _reached(self, move: np.ndarray, bound: np.ndarray) -> np.ndarray:
        # Adding the distance to a bound can round to either side of it.
        with np.errstate(invalid="ignore"):
            return np.where(move == bound - self.cells, bound, self.cells + move)
