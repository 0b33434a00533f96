"""The attacker, as the bounds see it."""

from dataclasses import dataclass
from math import sqrt

import numpy as np


@dataclass(frozen=True)
class Attacker:
    """All θ with ‖θ / budget‖ ≤ 1.

    A threat's bounds, integers, directions, constraints and classes only remove points
    from this ball, so whatever holds for the ball holds for the threat.
    """

    budget: np.ndarray
    norm: float

    @property
    def dimension(self) -> int:
        """The paper's d: a column that cannot move needs no covering."""
        return int(np.count_nonzero(self.budget))

    @property
    def radius(self) -> float:
        """B_ε, the greatest Euclidean length of a perturbation."""
        is_box = self.norm == np.inf
        return float(np.linalg.norm(self.budget) if is_box else self.budget.max())

    def radius_after(self, weight: np.ndarray) -> float:
        """Bound ‖Wθ‖₂. With uneven budgets, either bound can be the tighter."""
        unit_radius = sqrt(self.dimension) if self.norm == np.inf else 1
        return min(
            spectral_norm(weight) * self.radius,
            spectral_norm(weight * self.budget) * unit_radius,
        )


def spectral_norm(weight: np.ndarray) -> float:
    return float(np.linalg.norm(weight, 2))
