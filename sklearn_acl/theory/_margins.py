"""Proven lower bounds on the margins of attacked tuples."""

from dataclasses import dataclass
from functools import cached_property
from math import prod

import numpy as np
import torch

from .._memory import slices
from .._models.network.relaxation import Relaxation
from .._search import NORMS, LocalNetwork, Region
from .._training import Embedding
from .._translate import Network, PiecewiseLinear, numeric_columns
from ._attacker import Attacker, spectral_norm


@dataclass(frozen=True)
class TupleMargins:
    """The margins f(x + θ) · (f(x⁺) - f(x⁻)), for θ in a ball.

    Attributes
    ----------
    embedding : Embedding
        f, without normalisation.
    attacker : Attacker
    temperature : float or None
        If given, f is scaled to unit length, and the margins are divided by this.
    """

    embedding: Embedding
    attacker: Attacker
    temperature: float | None

    def lowest(self, tuples: np.ndarray) -> np.ndarray:
        """Map rows of shape (n, k + 2, n_features) to bounds of shape (n, k).

        They are exact for a linear map without a temperature.
        """
        parts = slices(len(tuples), self._cells_per_tuple(tuples.shape[1]))
        return np.vstack([self._lowest(tuples[part]) for part in parts])

    def floor(self, max_norm: float) -> float:
        """Return a bound that holds for all rows up to a given length."""
        if self.temperature is not None:
            return -2 / self.temperature
        origin = self.embedding(np.zeros((1, len(self.attacker.budget))))
        lipschitz = prod(map(spectral_norm, self._lipschitz_factors))
        longest = float(np.linalg.norm(origin)) + lipschitz * max_norm
        return -2 * longest * (longest + self._max_shift)

    @cached_property
    def _lipschitz_factors(self) -> list[np.ndarray]:
        """The weights, with each column map's steepest slope folded into the first."""
        first, *rest = (weight for weight, _ in self.embedding.layers)
        slopes = np.ones(first.shape[1])
        if self.embedding.maps is not None:
            positions, knots, values = self.embedding.maps
            slopes[positions] = PiecewiseLinear(knots, values).segments.slope.max(
                axis=1
            )
        return [first * slopes, *rest]

    @cached_property
    def _max_shift(self) -> float:
        """How far the attacker can move an embedding. ReLU is 1-Lipschitz."""
        first, *rest = self._lipschitz_factors
        return self.attacker.radius_after(first) * prod(map(spectral_norm, rest))

    @cached_property
    def _function(self) -> Embedding:
        return self.embedding._replace(normalize=self.temperature is not None)

    @cached_property
    def _network(self) -> Network:
        columns = numeric_columns(len(self.attacker.budget))
        return self._function.translate(columns).compile()

    def _cells_per_tuple(self, n_members: int) -> int:
        widths = [len(weight) for weight, _ in self.embedding.layers]
        return n_members * (len(self.attacker.budget) + sum(widths)) + widths[-1] ** 2

    def _lowest(self, tuples: np.ndarray) -> np.ndarray:
        """Bound the margins, (n, k), of tuples of shape (n, 2 + k, n_features)."""
        n, n_members, n_features = tuples.shape
        embedded = self._function(tuples.reshape(-1, n_features)).reshape(
            n, n_members, -1
        )
        differences = embedded[:, 1:2] - embedded[:, 2:]  # (n, k, n_components)
        rows = torch.arange(n).repeat_interleave(n_members - 2)
        weights = torch.tensor(differences).flatten(0, 1)
        relaxed = self._relax(tuples[:, 0]).lowest(rows, weights).view(n, -1).numpy()
        if self.temperature is not None:
            return relaxed / self.temperature
        # The relaxation is usually the tighter bound, but not for a large ε.
        clean = (embedded[:, :1] * differences).sum(axis=2)
        lengths = np.linalg.norm(differences, axis=2)
        return np.maximum(relaxed, clean - self._max_shift * lengths)

    def _relax(self, anchors: np.ndarray) -> Relaxation:
        ones = torch.ones(anchors.shape, dtype=torch.float64)
        return Relaxation(
            LocalNetwork.around(self._network, anchors, self.attacker.budget),
            Region(NORMS[self.attacker.norm], -ones, ones),
        )
