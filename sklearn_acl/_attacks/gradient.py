"""The default attack: projected gradient ascent through the translated estimator."""

from dataclasses import dataclass, field
from itertools import islice
from typing import ClassVar

import torch
from torch import Tensor

from .._progress import Progress
from .._validation import check_count, check_verbose
from .goals import Goal
from .search import Problem, Search
from .task import AttackTask, Chunk

_CLOSE_CALL_RESTARTS = 5  # for each of n_restarts


@dataclass(frozen=True, kw_only=True)
class GradientAttack:
    """Attack a model through its gradient, or in closed form where there is one.

    It ascends the logit margin with a step that adapts to each row: from the clean
    row, towards the nearest rival classes, and from random starts, most of them spent
    on the rows that only just held. It then tries the category switches in turn, and
    refines the best point that it met. For a linear Pipeline, accuracy and binary AUC
    are the exact worst case, whatever the settings.

    Parameters
    ----------
    n_steps : int, default=8
        Gradient steps in each run.
    n_restarts : int, default=2
        Runs from a random start, beside the one from the clean row.
    n_targets : int, default=3
        With three classes or more, how many rival classes get a run of their own.
    random_state : int, default=0
        The seed of the random starts.
    verbose : int, default=0
        Whether to show a progress bar, on stderr.
    """

    n_steps: int = 8
    n_restarts: int = 2
    n_targets: int = 3
    random_state: int = 0
    verbose: int = field(default=0, repr=False)

    _uses_gradients: ClassVar[bool] = True

    def __post_init__(self) -> None:
        check_count(self.n_steps, "n_steps")
        for name in ("n_restarts", "n_targets", "random_state"):
            check_count(getattr(self, name), name, minimum=0)
        check_verbose(self.verbose)

    def _search(
        self, task: AttackTask, chunk: Chunk, goal: Goal, progress: Progress
    ) -> Tensor:
        network = task.network
        dtype = torch.float64 if network.is_linear else torch.float32
        response = network.around(
            chunk.coordinates, task.adversary.unit, dtype, task.device
        )
        search = Search(Problem(response, chunk.region, goal), self.n_steps)
        if not network.is_linear:
            search.warn_if_flat()
        search.run(goal)
        n_targets = None if network.is_linear else self.n_targets
        for targeted, rows in islice(goal.targeted(search.clean_logits), n_targets):
            search.run(targeted, among=rows)
        if not search.is_exact:
            generator = torch.Generator().manual_seed(int(self.random_state))
            for _ in range(self.n_restarts):
                search.run(goal, start=chunk.region.sample(generator))
            search.retry_close_calls(_CLOSE_CALL_RESTARTS * self.n_restarts, generator)
            search.try_switches()
            search.refine()
        progress.advance(len(chunk.rows))
        return search.best.delta
