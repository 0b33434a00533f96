"""The values that come with filling or blanking a numeric cell."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from .._threat import Limits
from .ball import Ball


class Jumps(NamedTuple):
    """The threat's `Gap`s, bound to rows.

    A position holds the jump that a cell would make if it switched. Tensors have shape
    (n_gaps,), and the last three (n_rows, n_gaps).
    """

    columns: Tensor
    coordinates: Tensor
    is_whole: Tensor
    targets: Tensor  # the coordinate of the level that a switch enters
    low: Tensor  # like `high`, 0 where a row cannot switch
    high: Tensor

    @classmethod
    def around(cls, limits: Limits, like: Tensor) -> "Jumps | None":
        gaps = limits.adversary.categories.gaps
        if not gaps:
            return None
        targets, ends = [], []
        for column, gap in gaps.items():
            targets.append(np.where(limits.own[:, gap.group], gap.present, gap.missing))
            ends.append(
                gap.jumps(limits.cells[:, column]) * limits.can_switch[:, gap.group]
            )
        columns, coordinates, is_whole, entered = (
            torch.as_tensor(np.array(values).T, device=like.device)
            for values in (
                list(gaps),
                [gap.jump for gap in gaps.values()],
                [gap.is_whole for gap in gaps.values()],
                targets,
            )
        )
        low, high = torch.as_tensor(np.stack(ends, axis=2)).to(like)
        return cls(columns, coordinates, is_whole, entered, low, high)

    def take(self, rows: Tensor) -> "Jumps":
        return self._replace(
            targets=self.targets[rows], low=self.low[rows], high=self.high[rows]
        )

    def holding(self, switched: Tensor) -> "Jumps":
        """Keep only the jumps of some switches, (n_rows, n_coordinates)."""
        made = self._made(switched)
        return self._replace(low=self.low * made, high=self.high * made)

    def close(self, ball: Ball, switched: Tensor) -> Ball:
        """Stop the slides of the cells that switch."""
        is_open = torch.ones_like(ball.low)
        is_open[:, self.columns] = 1 - self._made(switched).to(is_open)
        return ball._replace(low=ball.low * is_open, high=ball.high * is_open)

    def project(self, position: Tensor) -> Tensor:
        """Return the nearest jumps that are allowed, (n_rows, n_gaps)."""
        return position[:, self.coordinates].clamp(self.low, self.high)

    def put(self, position: Tensor, jumps: Tensor) -> Tensor:
        return position.index_copy(-1, self.coordinates, jumps)

    def complete(self, delta: Tensor, position: Tensor) -> Tensor:
        """Give the switches of `delta` the jumps that a position asks for."""
        jumps = self.project(position)
        jumps = torch.where(self.is_whole, self.low + (jumps - self.low).round(), jumps)
        return self.put(delta, jumps * self._made(delta))

    def redraw(self, positions: Tensor, uniform: Tensor) -> Tensor:
        """Give half the jumps of positions, (..., n_rows, n_coordinates), new values.

        `uniform` has shape (..., n_rows, n_gaps). A quarter of the new values
        go to the low end, and a quarter to the high.
        """
        drawn = self.low.lerp(self.high, (4 * uniform - 0.5).clamp(0, 1).to(self.low))
        kept = positions[..., self.coordinates]
        return self.put(positions, drawn.where(uniform < 0.5, kept))

    def step(
        self, position: Tensor, gradient: Tensor, size: float | Tensor, switched: Tensor
    ) -> Tensor:
        """Ascend by `size` half ranges. A cell yet to switch takes its best jump."""
        move = size * (self.high - self.low) / 2 * gradient[:, self.coordinates].sign()
        jumps = (self.project(position) + move).clamp(self.low, self.high)
        return torch.where(self._made(switched), jumps, self._best(gradient))

    def credit(self, weights: Tensor, jumps: Tensor | None, box: Ball | None) -> Tensor:
        """Add to each level what its jump gains, less the slide in `box` it forgoes.

        The result is a position, which holds `jumps`: by default the best.
        """
        jumps = self._best(weights) if jumps is None else jumps
        gain = weights[:, self.coordinates] * jumps
        if box is not None:
            slope = weights[:, self.columns]
            ends = box.low[:, self.columns], box.high[:, self.columns]
            gain = gain - torch.maximum(slope * ends[0], slope * ends[1])
        return self.put(weights.scatter_add(1, self.targets, gain), jumps)

    def hull(self, low: Tensor, high: Tensor) -> tuple[Tensor, Tensor]:
        least, most = self.low.clamp_max(0), self.high.clamp_min(0)
        return self.put(low, least), self.put(high, most)

    def _best(self, weights: Tensor) -> Tensor:
        return torch.where(weights[:, self.coordinates] > 0, self.high, self.low)

    def _made(self, switched: Tensor) -> Tensor:
        return switched.gather(1, self.targets) > 0
