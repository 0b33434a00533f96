"""Where each column's monotone map may bend.

A score that rises strictly with a column loses every tie to the attacker, and tables
are full of ties: zeros, counts, grades. So all that a common value can be moved to is
one segment, a plateau, which starts out flat. Further knots lie at quantiles.
"""

import numpy as np
import torch

from .._data.containers import extremes
from .._translate.embedding import ColumnMaps
from .defaults import Defaults
from .job import Job
from .rows import TrainingRows

_MAX_ROWS = 4_000
_MAX_CELLS = 2**20
_MAX_SEGMENTS_PER_COLUMN = 32
_MAX_SEGMENTS = 4_096  # over all columns, since an update pays for each
# A value gets a plateau if it is common. So does a less common one, if most of the rows
# on that plateau would hold it anyway: little is lost by making them equal.
_COMMON_SHARE, _RARE_SHARE, _MIN_PURITY = 0.03, 0.005, 0.7
_MIN_TIES, _MAX_PLATEAUS = 3, 12
_SLACK = 1e-3  # of a plateau's width, so that rounding takes no attacked cell off it
_N_PROBES = 4


def place_knots(job: Job) -> tuple[ColumnMaps, np.ndarray]:
    """Return untrained maps, in standardised units, and their segments' centres.

    A feature gets a map if it follows one movable raw column. Under ℓ∞ it then has an
    interval of its own, which passes through a monotone map exactly. The maps therefore
    cost attacks and certificates nothing.

    A centre is the mean of the column clipped to that segment.
    """
    inputs, attacked = job.rows, job.labels.attacked
    rng = np.random.default_rng(job.seed)
    n_rows = min(_MAX_ROWS, _MAX_CELLS // inputs.n_features, inputs.n_rows)
    rows = np.sort(rng.choice(inputs.n_rows, n_rows, replace=False))
    clean, low, high = _intervals(inputs, rows, attacked[rows], rng)
    columns = np.flatnonzero((high > low).any(axis=0))
    limit = min(_MAX_SEGMENTS // max(len(columns), 1), _MAX_SEGMENTS_PER_COLUMN)
    extent = inputs.standardize(np.stack(extremes(inputs.features)))
    columns, defaults = columns[(extent[1] > extent[0])[columns]], job.recipe.defaults
    maps = [
        _map(clean[:, j], low[:, j], high[:, j], extent[:, j], limit, defaults)
        for j in columns
    ]
    padded = np.empty((2, len(maps), max((part.shape[1] for part in maps), default=1)))
    for row, part in enumerate(maps):
        padded[:, row] = part.take(np.arange(padded.shape[2]), axis=1, mode="clip")
    knots, values = padded
    centres = np.empty_like(knots[:, 1:])
    for k in range(centres.shape[1]):
        centres[:, k] = (
            clean[:, columns].clip(knots[:, k], knots[:, k + 1]).mean(axis=0)
        )
    return (columns, knots, values), centres


@torch.no_grad()
def _intervals(
    inputs: TrainingRows,
    rows: np.ndarray,
    attacked: np.ndarray,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return features, and the least and greatest that they can be moved to.

    Each has shape (n_rows, n_features). The interval is empty for a feature that mixes
    movable columns, which shows as a third value at random corners of the box.
    """
    features, region = inputs.attackable(rows, attacked, torch.device("cpu"))

    def at(position: torch.Tensor) -> np.ndarray:
        return features(region.snap(position)).double().numpy()

    clean, ends = at(region.zeros()), np.stack([at(region.low), at(region.high)])
    low, high = ends.min(axis=0), ends.max(axis=0)
    is_single = np.ones(inputs.n_features, dtype=bool)
    for _ in range(_N_PROBES):
        rises = torch.as_tensor(rng.random(region.low.shape) < 0.5).to(region.low)
        corner = at(region.low.lerp(region.high, rises))
        miss = np.minimum(abs(corner - low), abs(corner - high))
        is_single &= (miss <= _SLACK * (high - low) + 1e-6).all(axis=0)
    return clean, np.where(is_single, low, clean), np.where(is_single, high, clean)


def _map(
    clean: np.ndarray,
    low: np.ndarray,
    high: np.ndarray,
    extent: np.ndarray,
    limit: int,
    defaults: Defaults,
) -> np.ndarray:
    """Cut one column, a sample with its intervals, into `limit` segments or fewer.

    `extent` is the column's least and greatest value. Return the knots and the values
    there, of shape (2, n_knots).
    """
    plateaus = _plateaus(clean, low, high, min(limit // 2, _MAX_PLATEAUS))
    least, greatest = extent
    edges = [edge for plateau in plateaus for edge in plateau]
    # The map is flat beyond all that the training rows can be moved to.
    first = min([least + (low - clean)[clean.argmin()], *edges])
    last = max([greatest + (high - clean)[clean.argmax()], *edges])
    reach = (high - low)[high > low].mean() / 2
    knots = [*edges]
    knots += [end for end in (first, last) if _is_apart(end, edges, 0.01 * reach)]
    # A plateau can grow to the largest budget of training.
    further = (max(defaults.budget_multiples) - 1) * reach
    wider = [end for a, b in plateaus for end in (a - further, b + further)]
    n_quantiles = defaults.n_quantiles
    positions = np.arange(1, n_quantiles) * len(clean) // n_quantiles
    quantiles = np.sort(clean)[positions[np.argsort(abs(positions - len(clean) / 2))]]
    distances = [0.1] * len(wider) + [8.08 / n_quantiles] * len(quantiles)  # in budgets
    for knot, distance in zip([*wider, *quantiles.tolist()], distances, strict=True):
        is_free = first < knot < last and not any(a < knot < b for a, b in plateaus)
        if len(knots) <= limit and is_free and _is_apart(knot, knots, distance * reach):
            knots.append(knot)
    knots.sort()
    starts = {start for start, _ in plateaus}
    slopes = [float(knot not in starts) for knot in knots[:-1]]
    return np.stack([knots, np.cumsum([0, *(slopes * np.diff(knots))])])


def _plateaus(
    clean: np.ndarray, low: np.ndarray, high: np.ndarray, limit: int
) -> list[tuple[float, float]]:
    """List disjoint intervals around tied values, the commonest first."""
    values, counts = np.unique(clean, return_counts=True)
    tied = np.flatnonzero(counts >= max(_RARE_SHARE * len(clean), _MIN_TIES))
    plateaus: list[tuple[float, float]] = []
    for i in tied[np.argsort(-counts[tied], kind="stable")]:
        rows = clean == values[i]
        start, end = float(low[rows].min()), float(high[rows].max())
        start, end = start - _SLACK * (end - start), end + _SLACK * (end - start)
        purity = counts[i] / counts[(start <= values) & (values <= end)].sum()
        if (
            start < end
            and (counts[i] >= _COMMON_SHARE * len(clean) or purity >= _MIN_PURITY)
            and all(end < other[0] or other[1] < start for other in plateaus)
        ):
            plateaus.append((start, end))
        if len(plateaus) >= limit:
            break
    return plateaus


def _is_apart(knot: float, others: list[float], distance: float) -> bool:
    return all(abs(knot - other) > distance for other in others)
