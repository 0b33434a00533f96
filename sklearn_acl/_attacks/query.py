"""An attack that only calls the model."""

from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from .._progress import Progress
from .._threat import Region
from .._translate import class_scores, has_softmax
from .._validation import check_count, check_verbose
from .ascend import Best
from .goals import Goal
from .task import AttackTask, Chunk


@dataclass(frozen=True, kw_only=True)
class QueryAttack:
    """Attack any classifier by random search, without a gradient.

    Each query redraws some of a row's cells, mostly to the ends of their range, and
    keeps the result if the model does no better on it. The share that is redrawn
    shrinks from all the cells to about one.

    With the same effort it is weaker than `GradientAttack`, the more so the wider the
    table, and it is never chosen for you.

    Parameters
    ----------
    n_queries : int, default=500
        Calls to the model per row.
    random_state : int, default=0
        The seed of the search.
    verbose : int, default=0
        Whether to show a progress bar, on stderr.
    """

    n_queries: int = 500
    random_state: int = 0
    verbose: int = field(default=0, repr=False)

    _uses_gradients: ClassVar[bool] = False

    def __post_init__(self) -> None:
        check_count(self.n_queries, "n_queries")
        check_count(self.random_state, "random_state", minimum=0)
        check_verbose(self.verbose)

    def _search(
        self, task: AttackTask, chunk: Chunk, goal: Goal, progress: Progress
    ) -> Tensor:
        result = chunk.region.zeros()
        rows = chunk.region.movable().nonzero().ravel()
        progress.advance(len(chunk.rows) - len(rows))
        if not len(rows):
            return result
        region, goal = chunk.region.take(rows), goal.take(rows)

        def loss(delta: Tensor) -> Tensor:
            X = task.adversary.apply(chunk.rows[rows.numpy()], delta.numpy())
            return goal(torch.tensor(_logits(task.estimator, X), dtype=torch.float64))

        best = Best(region.zeros(), loss(region.zeros()))
        generator = torch.Generator().manual_seed(int(self.random_state))
        for spent in np.linspace(0, 1, self.n_queries):
            delta = _mutate(region, best.delta, spent, generator)
            best.offer(delta, loss(delta))
            progress.advance(len(rows) / self.n_queries)
        result[rows] = best.delta
        return result


def _logits(estimator: Any, X: Any) -> np.ndarray:
    if has_softmax(estimator):
        return np.log(class_scores(estimator, X).astype(np.float64).clip(min=1e-300))
    if hasattr(estimator, "decision_function"):
        return class_scores(estimator, X)
    return (estimator.predict(X)[:, None] == estimator.classes_).astype(np.float64)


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
