"""A learned, non-decreasing, piecewise linear map of each column."""

import numpy as np
import torch
from torch import Tensor, nn

from .._translate.embedding import ColumnMaps
from .knots import Segments

# A slope is this many times its parameter, so that one learning rate suits it and the
# network's weights, which are far smaller.
_SLOPE_UNIT = 25.0


class LearnedMaps(nn.Module):
    """A column becomes Σ slope × (the column clipped to a segment), less its mean.

    Columns without `segments` pass unchanged, as one endless segment of slope 1.
    """

    def __init__(
        self, segments: dict[int, Segments], n_features: int, device: torch.device
    ) -> None:
        super().__init__()
        whole = Segments(np.array([-np.inf, np.inf]), np.ones(1), np.zeros(1))
        parts = [segments.get(j, whole) for j in range(n_features)]
        sizes = [len(part.slopes) for part in parts]
        column = np.arange(n_features).repeat(sizes)
        low = np.concatenate([part.knots[:-1] for part in parts])
        high = np.concatenate([part.knots[1:] for part in parts])
        centres, slopes = np.hstack([_centres_and_slopes(part) for part in parts])
        learned = np.isin(column, list(segments))

        def floats(array: np.ndarray) -> Tensor:
            return torch.tensor(array, dtype=torch.float32, device=device)

        self.segments, self.centres = segments, centres
        self.starts = np.cumsum([0, *sizes])
        self.slopes = nn.Parameter(floats(slopes / _SLOPE_UNIT))
        self._units, self._fixed = floats(_SLOPE_UNIT * learned), floats(~learned)
        self._low, self._high, self._centres = (
            floats(array[:, None]) for array in (low, high, centres)
        )
        self._column, self._order, self._starts = (
            torch.as_tensor(array, device=device)
            for array in (column, np.arange(len(column)), self.starts[:-1])
        )

    def forward(self, x: Tensor) -> Tensor:
        """Map rows of shape (n_rows, n_features).

        A flat segment would hide from an attack what lies beyond it. So the gradient
        with respect to `x` is that of the identity, which has the right sign.
        """
        if x.requires_grad:
            with torch.no_grad():
                shift = self(x.detach()) - x
            return x + shift
        parts = x.T.contiguous().index_select(0, self._column)
        parts.clamp_min_(self._low).clamp_max_(self._high).sub_(self._centres)
        # A weighted sum over each column's segments, in one operation.
        return nn.functional.embedding_bag(
            self._order,
            parts,
            self._starts,
            mode="sum",
            per_sample_weights=self._slopes(),
        ).T

    @torch.no_grad()
    def project(self) -> None:
        """Make the maps monotone again, after an update."""
        self.slopes.clamp_min_(0)

    def to_numpy(self, mean: np.ndarray, scale: np.ndarray) -> ColumnMaps:
        """Return the maps as functions of features that are not standardised."""
        all_slopes = self._slopes().detach().cpu().double().numpy()
        shape = len(self.segments), np.diff(self.starts).max() + 1
        all_knots, all_values = np.empty(shape), np.empty(shape)
        for row, (j, segments) in enumerate(self.segments.items()):
            own = slice(self.starts[j], self.starts[j + 1])
            knots, slopes = segments.knots * scale[j] + mean[j], all_slopes[own]
            first = slopes @ (segments.knots[:-1] - self.centres[own])
            values = np.cumsum([first, *(slopes * np.diff(knots) / scale[j])])
            padded = np.arange(shape[1]).clip(max=len(knots) - 1)
            all_knots[row], all_values[row] = knots[padded], values[padded]
        return np.array(list(self.segments)), all_knots, all_values

    def _slopes(self) -> Tensor:
        return torch.addcmul(self._fixed, self._units, self.slopes)


def _centres_and_slopes(segments: Segments) -> np.ndarray:
    knots, slopes, values = segments
    centres = values.clip(knots[:-1, None], knots[1:, None]).mean(axis=1)
    return np.stack([centres, slopes])
