"""A head that reads one number, tabulated once for all the rows of a chunk."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from ..._search.goals import Goal

_GRID_POINTS_PER_ROW = 2048
_MAX_GRID_POINTS = 2**15


class ScoreTable:
    """The goal's value, for each class of row, on a fine grid over some intervals.

    The intervals' ends, `low` and `high`, have shape (n_rows, 1).
    """

    def __init__(
        self,
        goal: Goal,
        logits: Callable[[Tensor], Tensor],
        low: Tensor,
        high: Tensor,
        cuts: np.ndarray,
    ) -> None:
        ends = torch.cat([low, high]).unique().numpy()
        if len(cuts):  # one point between each pair of cuts says all
            edges = np.unique([*cuts, ends[0], ends[-1]])
            self.points = np.unique([*ends, *(edges[:-1] + edges[1:]) / 2])
        else:  # half of the points are evenly spaced, and half go where the rows are
            count = min(_GRID_POINTS_PER_ROW * len(low), _MAX_GRID_POINTS) // 2
            shares = np.linspace(0, 1, count)
            even = ends[0] + shares * (ends[-1] - ends[0])
            self.points = np.unique([*ends, *even, *np.quantile(ends, shares)])
        scores = logits(torch.tensor(self.points[:, None]))
        self.labels = goal.labels.tolist()
        self.values = {
            label: replace(goal, labels=torch.full((len(scores),), label))(
                scores
            ).numpy()
            for label in set(self.labels)
        }

    def worst(self, rows: Tensor, low: Tensor, high: Tensor) -> tuple[Tensor, Tensor]:
        """Return the best point for the goal, (n_rows, 1), and its value, (n_rows,)."""
        firsts = self.points.searchsorted(low.numpy()[:, 0])
        lasts = self.points.searchsorted(high.numpy()[:, 0], side="right")
        # An interval between two points of the grid takes the one above it.
        firsts = firsts.clip(max=len(self.points) - 1)
        lasts = lasts.clip(min=firsts + 1)
        found = []
        for row, first, last in zip(rows.tolist(), firsts, lasts, strict=True):
            values = self.values[self.labels[row]][first:last]
            ties = np.flatnonzero(values == values.max())
            # The middle of a flat stretch is safest from rounding.
            found.append((self.points[first + ties[len(ties) // 2]], values.max()))
        points, values = torch.tensor(found, dtype=torch.float64).T
        return points[:, None], values
