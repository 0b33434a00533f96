"""Bounds on an embedding z after it is scaled to unit length.

A linear function of z / ‖z‖ is a multiple of the cosine between z and some axis. Lines
around the scaling would be very loose near the origin, which is just where attacked
rows go, so the cosine is bounded through the geometry of z instead.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from ...._search.weights import dense
from ...._translate import MIN_NORM
from .crown import Relaxation

_N_MAJOR_AXES = 3


class _Range(NamedTuple):
    """The least and the most that a length can be, per row."""

    least: Tensor
    most: Tensor

    def take(self, rows: Tensor) -> "_Range":
        return _Range(self.least[rows], self.most[rows])

    def hypot(self, other: "_Range") -> "_Range":
        return _Range(self.least.hypot(other.least), self.most.hypot(other.most))


def _length_of_box(low: Tensor, high: Tensor) -> _Range:
    nearest, farthest = low.clamp_min(0) + high.clamp_max(0), high.maximum(-low)
    return _Range(nearest.norm(dim=1), farthest.norm(dim=1))


def _unit(vectors: Tensor) -> Tensor:
    return torch.nn.functional.normalize(vectors, dim=1, eps=1e-300)


def _across(vectors: Tensor, axes: Tensor) -> Tensor:
    """Return the part of each vector that is perpendicular to its axis."""
    return vectors - (vectors * axes).sum(dim=1, keepdim=True) * axes


class Sphere:
    """The directions that the outputs of a relaxation may point in.

    Parameters
    ----------
    embedding : Relaxation
    main_axis : Tensor of shape (n_outputs,)
        The unit vector that queries are most often parallel to.
    """

    def __init__(self, embedding: Relaxation, main_axis: Tensor) -> None:
        self.embedding, self.main_axis = embedding, main_axis
        self._weight = dense(embedding.last_weight)
        # The other axes of an orthonormal frame, by how much the last layer stretches.
        others = torch.linalg.svd(main_axis[None]).Vh[1:]
        others = torch.linalg.svd(others @ self._weight).U.T @ others
        major, minor = others[:_N_MAJOR_AXES], others[_N_MAJOR_AXES:]
        self._along = self._length_within(main_axis[None])
        self._aside = self._length_within(major).hypot(self._rough_length_within(minor))
        self._length = self._along.hypot(self._aside)

    def lowest(
        self, rows: Tensor, weights: Tensor, needed: Tensor, *, tune: bool = False
    ) -> Tensor:
        """Bound `weights` · z / ‖z‖ from below, most tightly near `needed`."""
        size, axes = weights.norm(dim=1), _unit(weights)
        goal = needed / size.clamp_min(1e-300)
        cosine = self._from_lengths(rows, axes, tune)
        open_ = (cosine <= goal) & (goal < 0)
        tangent = self._from_tangent(rows[open_], axes[open_], goal[open_], tune)
        cosine[open_] = cosine[open_].maximum(tangent)
        return size * cosine

    def _from_lengths(self, rows: Tensor, axes: Tensor, tune: bool) -> Tensor:
        """Set the least that z goes along each axis against how far it strays."""
        along = self.embedding.lowest(rows, axes, tune=tune)
        off_axis, whole = self._distance_from_axis(rows, axes), self._length.take(rows)
        length = torch.where(
            along > 0,
            along.hypot(off_axis.most).minimum(whole.most),
            along.hypot(off_axis.least).maximum(whole.least),
        )
        return along / length.clamp_min(MIN_NORM)

    def _distance_from_axis(self, rows: Tensor, axes: Tensor) -> _Range:
        """Bound z's distance from each axis, given its distance from the main one."""
        sine = _across(self.main_axis.expand_as(axes), axes).norm(dim=1)
        aside, leak = self._aside.take(rows), sine * self._along.most[rows]
        least = aside.least * (axes @ self.main_axis).abs() - leak
        return _Range(least.clamp_min(0), aside.most + leak)

    def _from_tangent(
        self, rows: Tensor, axes: Tensor, goal: Tensor, tune: bool
    ) -> Tensor:
        """Separate z from the cone of cosines below a negative goal, by a plane.

        Any unit u has ‖z‖ ≥ u · z, so axis · z - goal ‖z‖ ≥ (axis - goal u) · z. The
        best u lies on the cone, on the side from which z comes.
        """
        side = _across(self.embedding.outputs_at_minimizer(rows, axes), axes)
        level = goal[:, None]
        touch = _unit(level * axes + (1 - level**2).clamp_min(0).sqrt() * _unit(side))
        excess = self.embedding.lowest(rows, axes - level * touch, tune=tune)
        whole = self._length.take(rows)
        length = torch.where(excess > 0, whole.most, whole.least)
        return goal + excess / length.clamp_min(MIN_NORM)

    def _length_within(self, axes: Tensor) -> _Range:
        """Bound the length of z's projection on some orthonormal axes."""
        n_rows = len(self.embedding.last_low)
        rows = torch.arange(n_rows).repeat_interleave(len(axes))
        low, minus_high = (
            self.embedding.lowest(rows, each.repeat(n_rows, 1)).view(n_rows, len(axes))
            for each in (axes, -axes)
        )
        return _length_of_box(low, -minus_high)

    def _rough_length_within(self, axes: Tensor) -> _Range:
        """Do so cheaply, from nothing but the range of the last layer's inputs."""
        low, high = self.embedding.last_low, self.embedding.last_high
        centre = ((high + low) / 2 @ self._weight.T + self.embedding.last_bias) @ axes.T
        radius, weight = (high - low) / 2, axes @ self._weight
        reach = radius @ weight.abs().T
        box = _length_of_box(centre - reach, centre + reach)
        stretch = torch.linalg.matrix_norm(weight, 2) if len(axes) else 0
        ball = centre.norm(dim=1) + stretch * radius.norm(dim=1)
        return _Range(box.least, box.most.minimum(ball))
