"""A search that only calls the model."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from .._attacks import QueryAttack
from .._progress import Progress
from .goals import Goal
from .pgd import Best
from .region import Region


def random_search(
    logits: Callable[[Tensor, Tensor], Tensor],
    region: Region,
    goal: Goal,
    attack: QueryAttack,
    progress: Progress,
) -> Tensor:
    """Return the best δ found, given `logits(positions of rows, their δ)`."""
    result = region.zeros()
    rows = region.movable().nonzero().ravel()
    progress.advance(len(result) - len(rows))
    if not len(rows):
        return result
    region, goal = region.take(rows), goal.take(rows)
    best = Best(region.zeros(), goal(logits(rows, region.zeros())))
    generator = torch.Generator().manual_seed(int(attack.random_state))
    for spent in np.linspace(0, 1, attack.n_queries):
        delta = _mutate(region, best.delta, spent, generator)
        best.offer(delta, goal(logits(rows, delta)))
        progress.advance(len(rows) / attack.n_queries)
    result[rows] = best.delta
    return result


def _mutate(
    region: Region, delta: Tensor, spent: float, generator: torch.Generator
) -> Tensor:
    """Redraw between one and all of a row's moves; fewer as the queries are spent."""

    def uniform(*shape: int) -> Tensor:
        return torch.rand(shape or delta.shape, generator=generator, dtype=delta.dtype)

    slides = region.high > region.low
    n_groups = 0 if region.switches is None else len(region.switches.coordinates)
    n_moves = (slides.sum(dim=1, keepdim=True) + n_groups).to(delta)
    share = n_moves ** (uniform(len(delta), 1) ** (1 + 5 * spent) - 1)
    ends = torch.where(uniform() < 0.5, region.low, region.high)
    ends = torch.where(ends == delta, region.low + region.high - ends, ends)
    # The worst case of a tree can lie inside the range, so a fifth of the draws do.
    fresh = torch.where(uniform() < 0.8, ends, region.low.lerp(region.high, uniform()))
    position = torch.where(slides & (uniform() < share), fresh, delta)
    if (switches := region.switches) is not None:
        n_changes = min(switches.limit, n_groups)
        for _ in range(n_changes):
            chance = (share * n_groups / n_changes).clamp_max(0.5)
            redraw = uniform(len(delta), 1) < chance
            level = (uniform() * switches.mask).argmax(dim=1, keepdim=True)
            position = torch.where(
                redraw, switches.force_levels(position, level), position
            )
    return region.snap(region.project(position))
