"""Unit balls cut by a box that contains the origin.

Each norm supplies a direction of ascent, a projection, and the maximiser of a linear
function. All are exact, and work on rows of shape (n, d).
"""

import math

import torch
from torch import Tensor


def rounding_error(like: Tensor) -> float:
    """Return the relative error to forgive in a few operations of a tensor's dtype."""
    return 1e-10 if like.dtype == torch.float64 else 1e-5


def _room(vector: Tensor, low: Tensor, high: Tensor) -> Tensor:
    """How far the box lets each coordinate go in the direction of `vector`."""
    sign = vector.sign()
    return (sign * high).maximum(sign * low)


def _argsort(rows: Tensor) -> Tensor:
    """numpy sorts short rows several times as fast as torch does."""
    if rows.device.type != "cpu":
        return rows.argsort(dim=1)
    return torch.from_numpy(rows.numpy(force=True).argsort(axis=1))


def _divide(vector: Tensor, size: Tensor) -> Tensor:
    return vector / size.clamp_min(torch.finfo(vector.dtype).tiny)


def _unblocked(gradient: Tensor, delta: Tensor, low: Tensor, high: Tensor) -> Tensor:
    """Drop what pushes against the box, and scale the largest entry left to 1."""
    gradient = gradient * _room(gradient, low - delta, high - delta).sign().relu()
    return _divide(gradient, gradient.abs().amax(dim=1, keepdim=True))


class LInf:
    """The box already lies inside this ball."""

    order = math.inf

    def direction(
        self, gradient: Tensor, delta: Tensor, low: Tensor, high: Tensor
    ) -> Tensor:
        return gradient.sign()

    def project(self, delta: Tensor, low: Tensor, high: Tensor) -> Tensor:
        return delta.clamp(low, high)

    def maximize(self, weights: Tensor, low: Tensor, high: Tensor) -> Tensor:
        return weights.sign() * _room(weights, low, high)


class L2:
    order = 2

    def direction(
        self, gradient: Tensor, delta: Tensor, low: Tensor, high: Tensor
    ) -> Tensor:
        gradient = _unblocked(gradient, delta, low, high)
        return _divide(gradient, gradient.norm(dim=1, keepdim=True))

    def project(self, delta: Tensor, low: Tensor, high: Tensor) -> Tensor:
        stretch = self._stretch_to_sphere(delta, _room(delta, low, high))
        return (delta * stretch.clamp_max(1)).clamp(low, high)

    def maximize(self, weights: Tensor, low: Tensor, high: Tensor) -> Tensor:
        room = _room(weights, low, high)
        weights = weights * (room > 0)
        weights = _divide(weights, weights.abs().amax(dim=1, keepdim=True))
        return (weights * self._stretch_to_sphere(weights, room)).clamp(low, high)

    @staticmethod
    def _stretch_to_sphere(vector: Tensor, room: Tensor) -> Tensor:
        """Find t such that t * vector, clipped to the box, has norm 1.

        Coordinates hit the box in order of room / |vector|. Guessing how many have
        hit it gives a t that is never too large, and exact for the right guess.
        """
        order = _argsort(_divide(room, vector.abs()))
        squares, caps = vector.gather(1, order) ** 2, room.gather(1, order) ** 2
        spent = caps.cumsum(dim=1) - caps
        free = squares.flip(1).cumsum(dim=1).flip(1)
        stretch = _divide((1 - spent).clamp_min(0), free).sqrt()
        return stretch.amax(dim=1, keepdim=True)


class L1:
    order = 1

    def direction(
        self, gradient: Tensor, delta: Tensor, low: Tensor, high: Tensor
    ) -> Tensor:
        return _unblocked(gradient, delta, low, high)

    def project(self, delta: Tensor, low: Tensor, high: Tensor) -> Tensor:
        """Soft-threshold by the smallest amount that reaches the ball.

        As the threshold falls, the norm grows piecewise linearly: a coordinate joins
        at |delta| and stops growing once it has used its room.
        """
        size, room = delta.abs(), _room(delta, low, high)
        knots, ones = torch.cat([size, size - room], dim=1), torch.ones_like(size)
        order = _argsort(-knots)
        knots = knots.gather(1, order)
        slopes = torch.cat([ones, -ones], dim=1).gather(1, order).cumsum(dim=1)
        growth = slopes[:, :-1] * (knots[:, :-1] - knots[:, 1:])
        norms = torch.nn.functional.pad(growth.cumsum(dim=1), (1, 0))
        last = (norms <= 1).sum(dim=1, keepdim=True) - 1
        slack = _divide(1 - norms.gather(1, last), slopes.gather(1, last))
        threshold = (knots.gather(1, last) - slack).clamp_min(0)
        threshold = threshold * (norms[:, -1:] > 1)
        return delta.sign() * (size - threshold).clamp_min(0).minimum(room)

    def maximize(self, weights: Tensor, low: Tensor, high: Tensor) -> Tensor:
        """Spend the budget on the largest weights first."""
        order = weights.abs().argsort(dim=1, descending=True)
        room = _room(weights, low, high).gather(1, order)
        left = (1 - (room.cumsum(dim=1) - room)).clamp_min(0)
        spent = torch.zeros_like(weights).scatter(1, order, room.minimum(left))
        return weights.sign() * spent


Norm = LInf | L2 | L1
NORMS: dict[float, Norm] = {float("inf"): LInf(), 2: L2(), 1: L1()}
