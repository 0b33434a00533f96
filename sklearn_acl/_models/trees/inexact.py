"""Go on by queries where the exact search had to hold some features fixed."""

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from ..._attacks import QueryAttack, TreeAttack
from ..._progress import Progress
from ..._solvers import Goal
from ..._solvers.random_search import random_search
from ..base import Model
from ..task import Chunk
from .search import Findings


def refine(
    model: Model, found: Findings, chunk: Chunk, goal: Goal, attack: TreeAttack
) -> Findings:
    """Improve the edits on the estimator's own scores, and withdraw every proof."""
    adversary, estimator = model.task.adversary, model.estimator

    def logits(rows: Tensor, delta: Tensor) -> Tensor:
        X = adversary.apply(chunk.rows[rows.numpy()], delta.numpy())
        return torch.tensor(model.scores.as_logits(X), dtype=torch.float64)

    queries = QueryAttack(n_queries=attack.n_queries)
    start = torch.tensor(found.delta.toarray())
    delta = random_search(logits, chunk.region, goal, queries, Progress())
    rows = torch.arange(len(start))
    is_better = goal(logits(rows, delta)) > goal(logits(rows, start))
    delta = delta.where(is_better[:, None], start).numpy()
    predicted = estimator.predict(adversary.apply(chunk.rows, delta))
    is_wrong = predicted != np.asarray(estimator.classes_)[goal.labels.numpy()]
    is_stuck = ~chunk.region.movable().numpy()
    return Findings(
        sparse.csr_array(delta),
        is_wrong,
        is_stuck & ~is_wrong,
        is_stuck,
        np.full(len(delta), np.inf),
    )
