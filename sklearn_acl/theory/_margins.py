"""Proven lower bounds on the margins of attacked tuples."""

from dataclasses import dataclass
from functools import cached_property
from math import prod

import numpy as np
import torch

from .._memory import slices
from .._solvers import NORMS, Region
from .._solvers.network import Activation, Affine, LocalNetwork
from .._solvers.relaxation import Relaxation
from .._training import Embedding, Layer
from .._translate import MIN_NORM
from ._ball import Ball, spectral_norm


@dataclass(frozen=True)
class Margins:
    """f(x + θ) · (f(x⁺) - f(x⁻)) for θ in a ball; of unit vectors, at a temperature."""

    layers: list[Layer]
    ball: Ball
    temperature: float | None

    def lowest(self, tuples: np.ndarray) -> np.ndarray:
        """Map rows of shape (n, k + 2, n_features) to bounds of shape (n, k).

        They are exact for plain products of a linear map.
        """
        parts = slices(len(tuples), self._cells_per_tuple(tuples.shape[1]))
        return np.vstack([self._lowest(tuples[part]) for part in parts])

    def floor(self, max_norm: float) -> float:
        """Return a bound that holds for all rows up to a given length."""
        if self.temperature is not None:
            return -2 / self.temperature
        origin = self._embed(np.zeros((1, len(self.ball.budget))))
        lipschitz = prod(spectral_norm(weight) for weight, _ in self.layers)
        longest = float(np.linalg.norm(origin)) + lipschitz * max_norm
        return -2 * longest * (longest + self._drift)

    @cached_property
    def _drift(self) -> float:
        """How far the attacker can move an embedding; ReLU stretches nothing."""
        first, *rest = (weight for weight, _ in self.layers)
        return self.ball.radius_after(first) * prod(map(spectral_norm, rest))

    def _embed(self, X: np.ndarray) -> np.ndarray:
        return Embedding(self.layers, normalize=False)(X)

    def _cells_per_tuple(self, n_members: int) -> int:
        widths = [len(weight) for weight, _ in self.layers]
        return n_members * (len(self.ball.budget) + sum(widths)) + widths[-1] ** 2

    def _relax(self, anchors: np.ndarray) -> Relaxation:
        (weight, bias), *rest = self.layers
        layers: list[torch.nn.Module] = []
        for layer in rest:
            layers += [Activation("relu", layer[0].shape[1]), Affine(*layer)]
        base, slopes = anchors @ weight.T + bias, weight * self.ball.budget
        ones = torch.ones(anchors.shape, dtype=torch.float64)
        return Relaxation(
            LocalNetwork(torch.tensor(base), torch.tensor(slopes), layers),
            Region(NORMS[self.ball.norm], -ones, ones),
        )

    def _lowest(self, tuples: np.ndarray) -> np.ndarray:
        rows = tuples.reshape(-1, tuples.shape[2])
        embedded = self._embed(rows).reshape(*tuples.shape[:2], -1)
        anchors, others = embedded[:, :1], embedded[:, 1:]
        relaxation = self._relax(tuples[:, 0])
        if self.temperature is None:
            return self._lowest_product(anchors, relaxation, _gaps(others))
        lowest = self._lowest_cosine(anchors, relaxation, _gaps(_unit(others)))
        return lowest / self.temperature

    def _lowest_product(
        self, anchors: np.ndarray, relaxation: Relaxation, gaps: np.ndarray
    ) -> np.ndarray:
        """The relaxation is usually the tighter bound, but not for a large ε."""
        by_drift = (anchors * gaps).sum(axis=2) - self._drift * _lengths(gaps)
        return np.maximum(by_drift, _lowest_along(relaxation, gaps))

    def _lowest_cosine(
        self, anchors: np.ndarray, relaxation: Relaxation, gaps: np.ndarray
    ) -> np.ndarray:
        """Divide the lowest product by the anchor's least favourable length."""
        shortest = self._lowest_product(anchors, relaxation, _unit(anchors))
        axes = np.tile(np.eye(anchors.shape[2]), (len(anchors), 1, 1))
        corner = -np.minimum(
            _lowest_along(relaxation, axes), _lowest_along(relaxation, -axes)
        )
        longest = np.minimum(_lengths(corner[:, None]), _lengths(anchors) + self._drift)
        product = self._lowest_product(anchors, relaxation, gaps)
        length = np.where(product > 0, longest, shortest).clip(min=MIN_NORM)
        return np.maximum(product / length, self._lowest_in_cone(anchors, gaps))

    def _lowest_in_cone(self, anchors: np.ndarray, gaps: np.ndarray) -> np.ndarray:
        """An anchor turns by at most the angle that its ball of drift subtends."""
        length = _lengths(anchors)
        sine = (self._drift / length.clip(min=MIN_NORM)).clip(max=1)
        # An anchor that can reach the origin can point anywhere.
        turn = np.where(length - self._drift > MIN_NORM, np.arcsin(sine), np.pi)
        angle = np.arccos((_unit(anchors) * _unit(gaps)).sum(axis=2).clip(-1, 1))
        return _lengths(gaps) * np.cos((angle + turn).clip(max=np.pi))


def _lowest_along(relaxation: Relaxation, directions: np.ndarray) -> np.ndarray:
    """Bound each anchor's products with its directions, of shape (n, k, width)."""
    n, k, _ = directions.shape
    rows = torch.arange(n).repeat_interleave(k)
    bounds = relaxation.lowest(rows, torch.tensor(directions).flatten(0, 1))
    return bounds.view(n, k).numpy()


def _gaps(others: np.ndarray) -> np.ndarray:
    """Subtract each negative from the positive, which comes first."""
    return others[:, :1] - others[:, 1:]


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / _lengths(vectors).clip(min=MIN_NORM)[..., None]


def _lengths(vectors: np.ndarray) -> np.ndarray:
    return np.linalg.norm(vectors, axis=-1)
