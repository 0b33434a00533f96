"""A learned, non-decreasing, piecewise linear map of each column."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from .._translate.embedding import ColumnMaps
from .backbone import InputLayer

# A slope is this many times its parameter, so that one learning rate suits it and the
# network's weights, which are far smaller.
_SLOPE_UNIT = 25.0


class LearnedMaps(InputLayer):
    """A column becomes Σ slope × (the column clipped to a segment), less its mean.

    The models' columns lie side by side, so each model has knots of its own.

    Parameters
    ----------
    initial : sequence of (ColumnMaps, ndarray of shape (n_mapped, n_segments))
        Each model's maps before training, and their centres, from `place_knots`.
    """

    def __init__(
        self,
        initial: Sequence[tuple[ColumnMaps, np.ndarray]],
        n_features: int,
        device: torch.device,
    ) -> None:
        super().__init__()
        parts = [_segments(maps, centres, n_features) for maps, centres in initial]
        column, low, high, centres, slopes = np.vstack(parts).T
        model = np.arange(len(parts)).repeat([len(part) for part in parts])
        column, learned = model * n_features + column.astype(int), np.isfinite(low)

        def floats(array: np.ndarray) -> Tensor:
            return torch.tensor(array, dtype=torch.float32, device=device)

        self.initial, self.owners = initial, np.where(learned, model, -1)
        self.slopes = nn.Parameter(floats(slopes / _SLOPE_UNIT))
        self._units, self._fixed = floats(_SLOPE_UNIT * learned), floats(~learned)
        self._low, self._high, self._centres = (
            floats(array[:, None]) for array in (low, high, centres)
        )
        starts = np.flatnonzero(np.diff(column, prepend=-1))
        self._column, self._order, self._starts = (
            torch.as_tensor(array, device=device)
            for array in (column, np.arange(len(column)), starts)
        )

    def forward(self, x: Tensor) -> Tensor:
        """Map rows of shape (n_models, n_rows, n_features).

        A flat segment would hide from an attack what lies beyond it. So the gradient
        with respect to `x` is that of the identity, which has the right sign.
        """
        if x.requires_grad:
            with torch.no_grad():
                shift = torch.sub(self.forward(x.detach()), x, out=torch.empty_like(x))
            return x + shift
        parts = x.mT.contiguous().flatten(0, 1).index_select(0, self._column)
        parts.clamp_min_(self._low).clamp_max_(self._high).sub_(self._centres)
        # A weighted sum over each column's segments, in one operation.
        mapped = nn.functional.embedding_bag(
            self._order,
            parts,
            self._starts,
            mode="sum",
            per_sample_weights=self._slopes(),
        )
        return mapped.view(len(x), -1, x.shape[1]).mT

    def groups(self) -> list[dict[str, Any]]:
        return [{"params": [self.slopes], "kind": "elements"}]

    @torch.no_grad()
    def project(self) -> None:
        self.slopes.clamp_min_(0)

    def to_numpy(self, model: int) -> ColumnMaps:
        (positions, knots, _), centres = self.initial[model]
        widths, slopes = np.diff(knots), np.zeros_like(centres)
        slopes[widths > 0] = self._slopes().detach().cpu().numpy()[self.owners == model]
        first = (slopes * (knots[:, :-1] - centres)).sum(axis=1, keepdims=True)
        return positions, knots, np.hstack([first, slopes * widths]).cumsum(axis=1)

    def _slopes(self) -> Tensor:
        return torch.addcmul(self._fixed, self._units, self.slopes)


def _segments(maps: ColumnMaps, centres: np.ndarray, n_features: int) -> np.ndarray:
    """List (column, low, high, centre, slope) in order of column.

    A column without a map passes unchanged, as one endless segment of slope 1.
    """
    positions, knots, values = maps
    others = np.setdiff1d(np.arange(n_features), positions)
    segments = [(column, -np.inf, np.inf, 0, 1) for column in others]
    for row, k in np.argwhere(np.diff(knots) > 0):
        low, high = knots[row, k : k + 2]
        slope = (values[row, k + 1] - values[row, k]) / (high - low)
        segments.append((positions[row], low, high, centres[row, k], slope))
    return np.array(sorted(segments))
