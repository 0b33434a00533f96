"""Starts for PGD that edit one or two columns.

Under ℓ1 and ℓ2 a whole budget can go into one column, far beyond where a gradient
holds. So secants only shortlist the edits, and the network itself judges them. Each
δ and position here has shape (n_rows, n_coordinates).
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from ..._search.pgd import Best
from ..._search.problem import Problem
from ..._search.secants import edit_gains

_MANY_EDITS = 256  # which is all of them, up to 128 columns
_SOME_EDITS = 32
_FEW_EDITS = 8
_N_PAIRED = 12
_N_DONORS = 48
_MAX_GREEDY_ROUNDS = 64


class _RankedMoves(NamedTuple):
    """A column and a move for each row, best first. Both are (n_edits, n_rows)."""

    columns: Tensor
    moves: Tensor

    def written(self, delta: Tensor, chosen: Tensor) -> Tensor:
        """Write the `chosen` edits, (n_copies, n_rows), into stacked copies of a δ."""
        columns, moves = (part.gather(0, chosen).view(-1, 1) for part in self)
        return delta.repeat(chosen.numel() // len(delta), 1).scatter_(1, columns, moves)


def single_edits(problem: Problem, n_kept: int) -> list[Tensor]:
    """Return each row's best edits that take one column to an end of its range."""
    region = problem.region
    return _best_edits(
        problem, region.zeros(), [region.low, region.high], _MANY_EDITS, n_kept
    )


def pairs(problem: Problem, n_kept: int) -> list[Tensor]:
    """Return the best even splits of the budget between two good columns."""
    zeros = problem.region.zeros()
    half = 0.5 ** (1 / problem.region.norm.order)
    edits = _ranked_edits(problem, zeros, _ends(problem, zeros, half), _SOME_EDITS)
    if edits is None or len(edits.columns) < 2:
        return []
    count = min(_N_PAIRED, len(edits.columns))
    first, second = torch.triu_indices(count, count, 1, device=zeros.device)

    def build(chosen: Tensor) -> Tensor:
        return edits.written(edits.written(zeros, first[chosen]), second[chosen])

    return _best_of(problem, build, len(first), n_kept)


def transferred(
    problem: Problem, delta: Tensor, donors: Tensor, labels: Tensor, n_kept: int
) -> list[Tensor]:
    """Return the best of other rows' δs: attacks transfer within a class.

    `donors` holds those δs, and `labels` their classes.
    """
    own, order, sizes = (
        problem.goal.labels,
        labels.argsort(stable=True),
        labels.bincount(),
    )
    first = (sizes.cumsum(dim=0) - sizes)[own]
    count = min(_N_DONORS, int(sizes.max()))
    offsets = count * torch.arange(len(own), device=own.device)

    def build(chosen: Tensor) -> Tensor:
        return donors[order[first + (offsets + chosen) % sizes[own]].ravel()]

    return _best_of(problem, build, count, n_kept)


def swaps(problem: Problem, delta: Tensor, rank: int, n_kept: int) -> list[Tensor]:
    """Undo the move of some rank in length, and spend its budget on any one column."""
    region = problem.region
    radius = 1 if region.radius is None else region.radius
    lengths = (delta / radius).abs() * (region.high > region.low)
    length, column = (
        part[:, -1:] for part in lengths.topk(min(rank + 1, delta.shape[1]))
    )
    rest = torch.where(length > 0, delta.scatter(1, column, 0), delta)
    ends = [end.scatter(1, column, 0) for end in _ends(problem, rest, length)]
    return _best_edits(problem, rest, ends, _SOME_EDITS, n_kept)


def shifts(problem: Problem, delta: Tensor) -> list[Tensor]:
    """Shift a part of the budget to the column that has the most use for it."""
    starts = [_advance(problem, delta, step) for step in (0.5, 0.25)]
    if problem.region.grid is not None:  # whole moves cannot all give way a little
        step = _unit_step(problem)
        starts.append(_advance(problem, _retreat(problem, delta, step), step))
    return starts


def greedy_sums(problem: Problem) -> list[Tensor]:
    """Add up the best steps: as long as bounds allow, and of one whole number."""
    return [_greedy(problem, step) for step in sorted({1.0, _unit_step(problem)})]


def _advance(problem: Problem, delta: Tensor, step: float) -> Tensor:
    """Move the best column by a step. If the budget is spent, the others give way."""
    return _best_edits(problem, delta, _ends(problem, delta, step), _FEW_EDITS, 1)[0]


def _retreat(problem: Problem, delta: Tensor, step: float) -> Tensor:
    """Take a step of the least useful move back, to free that part of the budget."""
    down, up = _ends(problem, delta, step)
    ends = torch.where(delta > 0, down.clamp_min(0), up.clamp_max(0))
    return _best_edits(problem, delta, [ends], _FEW_EDITS, 1)[0]


def _greedy(problem: Problem, step: float) -> Tensor:
    """Start from the clean row, and take the best step until the budget is spent."""
    delta = problem.region.zeros()
    best = Best(delta, problem.loss(delta))
    rows = torch.arange(len(problem), device=delta.device)
    for _ in range(_MAX_GREEDY_ROUNDS):
        moved = _advance(problem, delta, step)
        value = problem.loss(moved)
        goes_on = (value > best.value[rows]) & (problem.region.size(moved) < 1 - 1e-9)
        best.offer(moved, value, rows)
        if not goes_on.any():
            break
        kept = goes_on.nonzero().ravel()
        problem, delta, rows = problem.take(kept), moved[kept], rows[kept]
    return best.delta


def _unit_step(problem: Problem) -> float:
    """Return the least move of an integer column, if a greedy search can afford it."""
    region = problem.region
    if region.grid is None:
        return 1.0
    grid = region.grid if region.radius is None else region.grid * region.radius
    finest = max(float(grid.max()), 1.0)
    return math.ceil(finest / _MAX_GREEDY_ROUNDS) / finest


def _ends(problem: Problem, delta: Tensor, step: float | Tensor) -> list[Tensor]:
    """Return where a step down, and a step up, would take each column."""
    region = problem.region
    size = step if region.radius is None else step * region.radius
    if (grid := region.grid) is not None:
        size = torch.where(
            grid > 0, (size * grid + 1e-9).floor().clamp_min(1) / grid, size
        )
    return [(delta - size).maximum(region.low), (delta + size).minimum(region.high)]


def _best_edits(
    problem: Problem, delta: Tensor, ends: list[Tensor], n_tried: int, n_kept: int
) -> list[Tensor]:
    """Return the best legal δs that put one coordinate at one of its ends."""
    edits = _ranked_edits(problem, delta, ends, n_tried)
    if edits is None:
        return [problem.legal(delta)]
    best = _everywhere(problem, slice(n_kept), len(edits.columns))
    return [problem.legal(edits.written(delta, chosen[None])) for chosen in best]


def _ranked_edits(
    problem: Problem, delta: Tensor, ends: list[Tensor], n_tried: int
) -> _RankedMoves | None:
    """Rank the edits that put one coordinate at one of its ends, if there are any."""
    slides = problem.region.high > problem.region.low
    ends = [torch.where(slides, end, delta) for end in ends]
    ends = [end for end in ends if (end != delta).any()]
    if not ends:
        return None
    moves = torch.cat(ends, dim=1)
    stays = moves == delta.repeat(1, len(ends))
    n_edits = int((~stays).sum(dim=1).max())
    if n_edits > n_tried:
        gains = torch.cat([edit_gains(problem, delta, end) for end in ends], dim=1)
    else:
        gains = torch.zeros_like(moves)
    tried = gains.masked_fill(stays, -torch.inf).topk(min(n_edits, n_tried)).indices
    edits = _RankedMoves((tried % delta.shape[1]).T, moves.gather(1, tried).T)
    order = _ranking(
        problem, lambda chosen: edits.written(delta, chosen), len(edits.moves)
    )
    return _RankedMoves(*(part.gather(0, order) for part in edits))


# From a candidate's number for each row, (n_copies, n_rows), to stacked positions.
Builder = Callable[[Tensor], Tensor]


def _best_of(problem: Problem, build: Builder, count: int, n_kept: int) -> list[Tensor]:
    if not count:
        return []
    best = _ranking(problem, build, count)[:n_kept]
    return [problem.legal(build(chosen[None])) for chosen in best]


def _ranking(problem: Problem, build: Builder, count: int) -> Tensor:
    """Return the numbers of each row's candidates, (count, n_rows), best first."""
    values = [
        copies.loss(copies.legal(build(_everywhere(problem, run, count))))
        for run, copies in problem.stacked(count)
    ]
    return torch.cat(values).view(count, -1).argsort(dim=0, descending=True)


def _everywhere(problem: Problem, run: slice, count: int) -> Tensor:
    """Give every row the same run of the numbers below `count`."""
    numbers = torch.arange(count, device=problem.region.low.device)[run]
    return numbers[:, None].expand(-1, len(problem))
